"""Measure statistics in each period of a table, both for a profile's history and for the gate.

A `RowStatistic` is counted as the rows stream by, and its counters add up over batches and pieces.
A statistic that needs a sort, or two columns at once, is a `SampleStatistic`.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Words
from imbalance_plugin.columns.row_weights import RowWeights
from imbalance_plugin.drift.periods import Periods, slices
from imbalance_plugin.drift.sample import PeriodSample
from imbalance_plugin.drift.series import PeriodSeries
from imbalance_plugin.drift.shares import RowShare
from imbalance_plugin.drift.statistic import KINDS, Statistic
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.stats.design_effect import effective_size
from imbalance_plugin.table.hashing import hashed
from imbalance_plugin.table.table import Table

Measured = Iterator[tuple[Statistic, Any, Any]]
"""Statistics, each with its figure in each period and the rows that the figure rests on."""


@dataclass(frozen=True, eq=False)
class Measurements(PeriodSeries):
    """Newly measured figures. ``support`` has the effective sample size of each.

    ``checksums`` show whether two periods hold the same rows. The ``exact`` statistics are shares
    that counted every row once.
    """

    support: Mapping[Statistic, Floats]
    checksums: Floats
    exact: frozenset[Statistic] = frozenset()

    def including(self, measured: Measured) -> Measurements:
        series, support = dict(self.series), dict(self.support)
        for statistic, figures, rows in measured:
            support[statistic] = rows = rows + np.zeros(len(self.rows))
            series[statistic] = np.where(rows > 0, figures, np.nan)
        return replace(self, series=series, support=support)

    def with_undated(self, share: float) -> Measurements:
        """Add the table's share of rows with no time to every period, as they may belong to any."""
        if self.clock is None:
            return self
        return self.including(iter([(KINDS["nulls"](self.clock.time), share, self.rows)]))

    def with_sample(self, sample: PeriodSample, statistics: Iterable[Statistic]) -> Measurements:
        """Add those of the statistics that are measured on a sample."""
        groups: dict[Any, list[SampleStatistic]] = defaultdict(list)
        for each in statistics:
            if isinstance(each, SampleStatistic) and each.can_measure(sample) and len(self.rows):
                groups[type(each).measure].append(each)
        periods = range(len(self.rows))
        return self.including(
            found for measure, own in groups.items() for found in measure(own, sample, periods)
        )


class SampleStatistic(Statistic):
    """A statistic that is measured on the sample of each period."""

    def can_measure(self, sample: PeriodSample) -> bool:
        return all(name in sample.places for name in self.columns)

    @staticmethod
    def measure(statistics: Sequence[Any], sample: PeriodSample, periods: range) -> Measured:
        """Measure at once all the statistics that share this method."""
        raise NotImplementedError


class RowStatistic(Statistic):
    """A statistic that its ``counter`` counts as the rows stream by."""

    counter: ClassVar[type[RowCounter]]


@dataclass(frozen=True)
class MeasurePlan:
    """Which ``statistics`` to count in the ``periods`` of a table with so many ``rows``.

    The ``marked`` columns make up each period's checksum.
    """

    schema: pl.Schema
    periods: Periods
    rows: float
    weights: RowWeights | None
    statistics: Sequence[Statistic]
    marked: Sequence[str] = ()

    @property
    def columns(self) -> list[str]:
        """The columns that it reads."""
        counted = [each for each in self.statistics if isinstance(each, RowStatistic)]
        if any(each.column is None for each in counted):
            return [name for name, dtype in self.schema.items() if dtype != pl.Object]
        weighed = [self.weights.column] if self.weights else []
        own = (name for each in counted for name in each.columns)
        return list(dict.fromkeys([*own, *self.marked, *self.periods.columns, *weighed]))

    def count(self, table: Table) -> Tally:
        """Count the statistics in a separate pass over the table."""
        return functools.reduce(Tally.merge, table.map(self._count_piece))

    def _count_piece(self, piece: AnyFrame) -> Tally:
        tally = Tally(self)
        for batch in slices(piece, self.columns) if self.columns else ():
            tally.add(batch)
        return tally


class PlacedRows(NamedTuple):
    """A batch, with each row's period, its weight if any, and the hash of its marked columns."""

    rows: pl.DataFrame
    places: Ints
    weights: Floats | None
    hashes: Words | None = None


class RowCounter(ABC):
    """Counts some statistics over batch after batch. It must survive pickling."""

    def __init__(self, statistics: Sequence[Any], plan: MeasurePlan) -> None:
        self.statistics, self.plan = statistics, plan

    def is_exact(self, statistic: Any) -> bool:
        """Return whether the share times the number of rows is an exact count."""
        return self.plan.weights is None

    @abstractmethod
    def add(self, batch: PlacedRows) -> None:
        """Count a batch."""

    @abstractmethod
    def merge(self, other: Self) -> None:
        """Take in the counts of another piece."""

    @abstractmethod
    def measured(self, rows_per_weight: Floats) -> Measured:
        """Yield the figures. ``rows_per_weight`` converts weights to effective sample sizes."""


class Tally:
    """All the counters of a plan, for one piece of a table or for several."""

    def __init__(self, plan: MeasurePlan) -> None:
        groups = defaultdict(list)
        for each in plan.statistics:
            if isinstance(each, RowStatistic):
                groups[each.counter].append(each)
        self._plan = plan
        self._counters = [counter(own, plan) for counter, own in groups.items()]
        # For each period: the row count, the sum of weights, the sum of their squares, the
        # checksum.
        self._sums = np.zeros((4, plan.periods.count))

    def add(self, rows: pl.DataFrame) -> None:
        plan, places = self._plan, self._plan.periods.of(rows)
        if (places < 0).any():
            rows, places = rows.filter(places >= 0), places[places >= 0]
        if not rows.height:
            return
        weights = plan.weights.of(rows) if plan.weights else None
        total = functools.partial(np.bincount, places, minlength=plan.periods.count)
        counts = total()
        self._sums[0] += counts
        self._sums[1:3] += counts if weights is None else [total(weights), total(weights**2)]
        hashes = hashed(rows, plan.marked, "checksum") if plan.marked else None
        if hashes is not None:  # Sums of 20 bits stay exact in a float.
            self._sums[3] += total((hashes >> 44).astype(float))
        for counter in self._counters:
            counter.add(PlacedRows(rows, places, weights, hashes))

    def merge(self, other: Tally) -> Tally:
        self._sums += other._sums
        for counter, same in zip(self._counters, other._counters, strict=True):
            counter.merge(same)
        return self

    def measured(self) -> Measured:
        _, weight, squares, _ = self._sums
        rows_per_weight = share(effective_size(weight, np.maximum(squares, 1e-300)), weight)
        for counter in self._counters:
            yield from counter.measured(rows_per_weight)

    def measurements(self, starts: Floats) -> Measurements:
        rows, *_, checksums = self._sums
        counted = (each for one in self._counters for each in one.statistics if one.is_exact(each))
        exact = frozenset(each for each in counted if isinstance(each, RowShare))
        empty = Measurements(self._plan.periods.clock, starts, rows, {}, {}, checksums, exact)
        return empty.including(self.measured())


def share(part: Any, whole: Any) -> Floats:
    """Return ``part / whole``, where 0 / 0 is 0."""
    return np.asarray(part / np.where(whole > 0, whole, 1))
