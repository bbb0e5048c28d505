"""Count a table's rows by period and class, and find the period of each row."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.columns.periods import Clock
from imbalance_plugin.columns.values import level_codes
from imbalance_plugin.lazy import AnyFrame, batches
from imbalance_plugin.table.names import series
from imbalance_plugin.table.table import Table

MOST_JUDGED_PERIODS = 30_000
"""Of a longer table, only the latest periods are judged. Their numbers must fit in 15 bits."""

_SLICE_ROWS = 2**18  # The working arrays of so many rows take a few MB each.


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
    """Maps each row to the number of its period, or to -1 for none.

    ``places`` has that number for the rows from each of ``starts`` on. Its last entry is for the
    rows with no time.
    """

    clock: Clock | None
    starts: Floats
    places: Ints

    @classmethod
    def whole_table(cls, clock: Clock | None = None) -> Periods:
        """Put all rows in one period."""
        return cls(clock, np.array([-np.inf]), np.zeros(2, np.int64))

    @property
    def mixes_starts(self) -> bool:
        """Whether one of these periods may combine several periods of the clock."""
        own = self.places[:-1]
        return self.clock is not None and (len(set(own)) < len(own) or -np.inf in self.starts)

    @property
    def count(self) -> int:
        return int(self.places.max()) + 1

    @property
    def columns(self) -> list[str]:
        return [] if self.clock is None else [self.clock.time]

    def of(self, rows: pl.DataFrame) -> Ints:
        is_whole_table = -np.inf in self.starts and np.ptp(self.places) == 0
        if self.clock is None or is_whole_table:
            return np.full(rows.height, self.places[-1])
        moments = rows.select(self.clock.moments(rows.schema).fill_null(np.inf)).to_series()
        # A row with no time lands past an added start at infinity.
        starts = pl.Series(np.append(self.starts, np.inf))
        found = starts.search_sorted(moments, side="right").to_numpy()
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

    @property
    def undated_share(self) -> float:
        """The share of the table's rows that have no time."""
        return float(self.counts[-1].sum() / max(self.totals.sum(), 1))

    def periods(self, places: Ints | None = None) -> Periods:
        """Return the `Periods`. By default none is merged, and rows with no time are left out."""
        alone = np.append(np.arange(len(self.starts)), -1)
        return Periods(self.clock, self.starts, alone if places is None else places)

    def by_period(self, periods: Periods) -> Floats:
        counts = np.zeros((periods.count + 1, self.counts.shape[1]))
        np.add.at(counts, periods.places, self.counts)
        return counts[:-1]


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
            cells = _of_latest_periods(rows.select(pl.Series("class", codes), **times), most)
            new = cells.group_by("start", "class").agg(
                rows=pl.len().cast(pl.Float64), first=pl.min("moment"), last=pl.max("moment")
            )
            lines = _latest(pl.concat([lines, new]), most)
    return lines, totals


def _latest(lines: pl.DataFrame, most: int) -> pl.DataFrame:
    cells = _of_latest_periods(lines, most).group_by("start", "class")
    return cells.agg(pl.sum("rows"), pl.min("first"), pl.max("last"))


def _of_latest_periods(lines: pl.DataFrame, most: int) -> pl.DataFrame:
    """Keep the rows whose ``start`` is null, or is one of the ``most`` latest."""
    starts = lines["start"].drop_nulls().unique().sort()
    if len(starts) <= most:
        return lines
    return lines.filter((pl.col("start") >= starts[-most]).fill_null(True))
