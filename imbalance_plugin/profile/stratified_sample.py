"""Count a table's rows by period and class, and then draw a bounded sample of each.

Counts, nulls and levels come from every row. What takes a sort, or two columns at once, comes from
the sample, which is drawn while the columns are summarized.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.periods import Clock
from imbalance_plugin.columns.row_weights import RowWeights
from imbalance_plugin.columns.values import (
    LARGEST_AVERAGED,
    as_floats,
    commonest_first,
    level_codes,
)
from imbalance_plugin.lazy import AnyFrame, batches
from imbalance_plugin.options import random_stream
from imbalance_plugin.profile.entities import Entities, can_identify, keys_of, with_sharing
from imbalance_plugin.profile.scan import SummaryPlan, summarize
from imbalance_plugin.profile.summary import Summary
from imbalance_plugin.table.names import series
from imbalance_plugin.table.spool import detached
from imbalance_plugin.table.strata import count_strata
from imbalance_plugin.table.table import Table

_SLICE_ROWS = 2**18
_MOST_ROWS, _USUAL_ROWS, _FEWEST_ROWS = 20_000, 1000, 100
_ONE_IN = 16
_MOST_CELLS = 4_000_000
_CODED_LEVELS = 11


@dataclass(frozen=True)
class NotableClasses:
    """Some ``labels`` of a ``target``, which are numbered from 1. Any other row is in class 0."""

    target: str | None = None
    labels: tuple[Any, ...] = ()

    def of(self, rows: pl.DataFrame) -> Ints:
        if self.target is None or not self.labels:
            return np.zeros(rows.height, np.int64)
        return level_codes(series(rows, self.target), self.labels)


@dataclass(frozen=True)
class Periods:
    """Which period each row belongs to, as a number, or -1 for none.

    ``places`` gives that for the rows from each of ``starts`` on, and then for those with no time.
    """

    clock: Clock | None
    starts: Floats
    places: Ints

    @property
    def count(self) -> int:
        return int(self.places.max()) + 1

    @property
    def columns(self) -> list[str]:
        return [] if self.clock is None else [self.clock.time]

    def of(self, rows: pl.DataFrame) -> Ints:
        if self.clock is None:
            return np.full(rows.height, self.places[-1])
        moments = rows.select(self.clock.moments(rows.schema)).to_series().to_numpy()
        # NaN sorts last, so a row with no time lands past an added start at infinity.
        found = np.append(self.starts, np.inf).searchsorted(moments, "right")
        return np.asarray(np.append(-1, self.places)[found])


@dataclass(frozen=True)
class PeriodCounts:
    """The rows of each class in the latest periods, and in the whole table.

    Attributes
    ----------
    starts, first, last
        Each period's start, and its earliest and latest moment.
    counts
        A line for each period and then one for the rows with no time, with a column for each class.
    """

    clock: Clock | None
    classes: NotableClasses
    starts: Floats
    first: Floats
    last: Floats
    counts: Floats
    totals: Floats

    @classmethod
    def of(
        cls, table: Table, clock: Clock | None, classes: NotableClasses, most: int
    ) -> PeriodCounts:
        pieces = list(table.map(functools.partial(_counted, clock, classes, most)))
        lines = _latest(pl.concat(lines for lines, _ in pieces), most)
        spans = lines.drop_nulls("start").group_by("start").agg(pl.min("first"), pl.max("last"))
        starts, first, last = spans.sort("start").to_numpy().reshape(-1, 3).T
        counts = np.zeros((len(starts) + 1, len(classes.labels) + 1))
        cells = starts.searchsorted(lines["start"].to_numpy()), lines["class"].to_numpy()
        np.add.at(counts, cells, lines["rows"].to_numpy())
        totals = np.sum([each for _, each in pieces], axis=0)
        if clock is None:
            counts[-1] = totals
        return cls(clock, classes, starts, first, last, counts, totals)

    @property
    def rows(self) -> Floats:
        return np.asarray(self.counts[:-1].sum(axis=1))

    def periods(self, places: Ints | None = None) -> Periods:
        """By default, each period stands alone, and a row with no time is in none."""
        alone = np.append(np.arange(len(self.starts)), -1)
        return Periods(self.clock, self.starts, alone if places is None else places)

    def by_period(self, periods: Periods) -> Floats:
        counts = np.zeros((periods.count + 1, self.counts.shape[1]))
        np.add.at(counts, periods.places, self.counts)
        return counts[:-1]


def class_counts(table: Table, target: str | None) -> dict[Any, float]:
    """Count each class. The count is shared with the reading of the columns."""
    if target is None:
        return {}
    strata, _ = table.once(count_strata, (target,))
    labels = strata.keys.to_series().drop_nulls()
    largest = np.argsort(-strata.counts[: len(labels)], kind="stable")[:1000]
    return dict(zip(labels.gather(largest), strata.counts[largest].tolist(), strict=True))


def slices(piece: AnyFrame, names: Sequence[str]) -> Iterator[pl.DataFrame]:
    for batch in batches(piece, list(dict.fromkeys(names))):
        yield from batch.iter_slices(_SLICE_ROWS)


def _counted(
    clock: Clock | None, classes: NotableClasses, most: int, piece: AnyFrame
) -> tuple[pl.DataFrame, Floats]:
    schema, totals = piece.collect_schema(), np.zeros(len(classes.labels) + 1)
    names = [name for name in (clock.time if clock else None, classes.target) if name is not None]
    lines = pl.DataFrame(schema=dict.fromkeys(["start", "class", "rows", "first", "last"], float))
    lines = lines.cast({"class": pl.Int64})
    for rows in slices(piece, names or schema.names()[:1]):
        codes = classes.of(rows)
        totals += np.bincount(codes, minlength=len(totals))
        if clock is not None:
            times = {"start": clock.starts(schema), "moment": clock.moments(schema)}
            cells = rows.select(pl.Series("class", codes), **times).group_by("start", "class")
            new = cells.agg(
                rows=pl.len().cast(pl.Float64), first=pl.min("moment"), last=pl.max("moment")
            )
            lines = _latest(pl.concat([lines, new]), most)
    return lines, totals


def _latest(lines: pl.DataFrame, most: int) -> pl.DataFrame:
    start = pl.col("start")
    lines = lines.filter(start.is_null() | (start.rank("dense", descending=True) <= most))
    return lines.group_by("start", "class").agg(pl.sum("rows"), pl.min("first"), pl.max("last"))


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows of each period and class, and of the whole table, which counts as the period -1.

    Each row has a random ``lot`` from 0 to 1. ``chances`` has a line for each period, and a column
    for each class. The rows whose lot is under such a chance are a fair sample of that class in
    that period, or for column 0 of all its rows.
    """

    rows: pl.DataFrame
    lots: Floats
    periods: Ints
    classes: Ints
    weights: Floats | None
    chances: Floats
    labels: tuple[Any, ...]
    categories: frozenset[str]

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.rows.columns)}

    @cached_property
    def values(self) -> Floats:
        """A line for each column, with NaN for null. A category's levels are numbered in order."""
        lines = np.empty((self.rows.width, self.rows.height))
        for name, at in self.places.items():
            column = series(self.rows, name)
            if name in self.categories:
                lines[at] = level_codes(column, self._common_levels[name])
            else:
                lines[at] = as_floats(column).clip(-LARGEST_AVERAGED, LARGEST_AVERAGED)
        return lines

    def marks(self, name: str, level: Any) -> Mask:
        """Mark the rows that have a level."""
        if level in (common := self._common_levels.get(name, [])):
            return np.asarray(self.values[self.places[name]] == common.index(level) + 1)
        return np.asarray(level_codes(series(self.rows, name), [level]) == 1)

    @cached_property
    def _common_levels(self) -> dict[str, list[Any]]:
        found, fair = {}, self.rows[self.fair()]
        for name in self.categories:
            counts = series(fair, name).alias("level").value_counts().iter_rows()
            common = commonest_first({x: count for x, count in counts if x is not None and x == x})
            found[name] = sorted(itertools.islice(common, _CODED_LEVELS))
        return found

    @cached_property
    def is_category(self) -> Mask:
        return np.array([name in self.categories for name in self.places], bool)

    def fair(self, period: int = -1, number: int = 0) -> Ints:
        """Return the places of a fair sample of a period, or of the class with this number in it.

        They come in random order. Rows with weights are drawn again to make them equal.
        """
        rows = self._by_period[period]
        rows = rows[self.lots[rows] < self.chances[period, number]]
        rows = rows[self.classes[rows] == number] if number else rows
        if self.weights is None or not len(rows):
            return np.asarray(rows)
        weights = self.weights[rows]
        size = round(weights.sum() ** 2 / (weights**2).sum())  # Kish (1965).
        marks = (np.arange(size) + 0.5) * weights.sum() / size
        return np.asarray(rows[weights.cumsum().searchsorted(marks)])

    @cached_property
    def _by_period(self) -> list[Ints]:
        shuffled = np.argsort(self.lots, kind="stable")
        order = shuffled[np.argsort(self.periods[shuffled].astype(np.int16), kind="stable")]
        ends = self.periods[order].searchsorted(np.arange(len(self.chances)))
        return [*np.split(order, ends)[1:-1], shuffled]


def surveyed(
    table: Table,
    plan: SummaryPlan,
    census: PeriodCounts,
    periods: Periods,
    extra: Sequence[str] = (),
) -> tuple[Summary, Sample]:
    """Summarize a table, and sample its features and some ``extra`` columns in the same read."""
    measured = (name for name, kind in plan.kinds.items() if kind != "carried")
    names = list(dict.fromkeys([*measured, *extra]))
    counts = census.by_period(periods)
    sizes = [_size(counts.sum(), len(counts), len(names))] * len(counts)
    sizes.append(_size(0, 1, len(names)))
    counts = np.vstack([counts, census.totals])
    counts[:, 0] = counts.sum(axis=1)
    shares = np.array([1] + [0.5] * len(census.classes.labels))
    chances = np.minimum(1, np.outer(sizes, shares) / np.maximum(counts, 1))
    candidates = {
        name: dtype
        for name, dtype in table.schema.items()
        if can_identify(dtype) and name not in (plan.target, *periods.columns)
    }
    others = [name for name in candidates if name not in names]
    drawing = _Drawing(names, others, periods, census.classes, chances, plan.weights)
    pieces = table.map(functools.partial(drawing.read, plan))
    summary, drawn = functools.reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), pieces)
    drawn = drawn or [drawing.nothing(table.schema)]
    rows = pl.concat((rows for rows, _ in drawn), rechunk=True)
    lots, places, classes, weights = np.hstack([facts for _, facts in drawn])
    sample = Sample(
        pl.DataFrame({name: series(rows, name) for name in names}),
        lots,
        places.astype(np.int64),
        classes.astype(np.int64),
        weights if plan.weights else None,
        chances,
        census.classes.labels,
        frozenset(name for name in names if plan.kinds.get(name) == "category"),
    )
    summary = summary.with_kinds(plan.kinds)
    fair = np.flatnonzero(lots < chances[-1, 0])
    shuffled = rows[fair[np.argsort(lots[fair])]]
    keys = {name: series(shuffled, name).to_numpy() for name in others}
    keys |= {name: keys_of(series(shuffled, name)) for name in names if candidates}
    features = {name: each for name, each in summary.columns.items() if name != plan.target}
    shared = with_sharing(table, features, shuffled, Entities(keys, candidates, summary.rows))
    return replace(summary, columns={**summary.columns, **shared}), sample


def _size(rows: float, periods: int, columns: int) -> float:
    """Choose the rows for each period, so that the work is a small part of reading them all."""
    periods = max(periods, 1)
    wanted = max(_USUAL_ROWS, _MOST_ROWS / periods, rows / periods / _ONE_IN)
    return max(_FEWEST_ROWS, min(wanted, _MOST_ROWS, _MOST_CELLS / periods / max(columns, 1)))


@dataclass(frozen=True)
class _Drawing:
    """Draws the values of ``names``, and of the ``others`` only keys that tell them apart."""

    names: list[str]
    others: list[str]
    periods: Periods
    classes: NotableClasses
    chances: Floats
    weights: RowWeights | None

    def read(
        self, plan: SummaryPlan, piece: AnyFrame
    ) -> tuple[Summary, list[tuple[pl.DataFrame, Floats]]]:
        rng, drawn = random_stream("sample", 0), []
        # A row is kept if any of the four samples that it might be in wants it.
        limits = np.maximum(self.chances, self.chances[:, :1])
        limits = np.maximum(limits, limits[-1])

        def draw(batch: pl.DataFrame) -> None:
            lots, classes = rng.random(batch.height), self.classes.of(batch)
            kept = np.flatnonzero(lots < limits.max(axis=0)[classes])
            places = self.periods.of(batch[self.periods.columns or batch.columns[:1]][kept])
            wanted = lots[kept] < limits[places, classes[kept]]
            kept, rows = kept[wanted], batch[kept[wanted]]
            weights = self.weights.of(rows) if self.weights else np.ones(len(kept))
            facts = np.array([lots[kept], places[wanted], classes[kept], weights])
            drawn.append((self._compact(rows), facts))

        also = [*self.names, *self.others, *self.periods.columns]
        also += filter(None, [self.classes.target])
        return summarize(piece, plan, watch=draw, also=also), drawn

    def nothing(self, schema: Mapping[str, pl.DataType]) -> tuple[pl.DataFrame, Floats]:
        return self._compact(pl.DataFrame(schema=schema)), np.empty((4, 0))

    def _compact(self, rows: pl.DataFrame) -> pl.DataFrame:
        columns = {name: series(rows, name) for name in self.names}
        plain = {name: as_floats(x) if x.dtype == pl.Array else x for name, x in columns.items()}
        keys = {name: keys_of(series(rows, name)) for name in self.others}
        return detached(pl.DataFrame({**plain, **keys}))
