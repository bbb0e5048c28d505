"""Rows that repeat an earlier row of their period, in an identifier or in every column."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import ClassVar, Self

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Mask, Words
from imbalance_plugin.columns.choice import ADDED_COLUMNS
from imbalance_plugin.drift.measure import (
    Measured,
    MeasurePlan,
    PlacedRows,
    RowCounter,
    RowStatistic,
    share,
)
from imbalance_plugin.drift.series import PeriodSeries
from imbalance_plugin.drift.shares import RowShare
from imbalance_plugin.drift.statistic import Cause, Violation, Wording, period_of
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.hashing import hashed
from imbalance_plugin.table.names import column, known_values

_ROW_COST = 4  # About how many times as long a row takes to hash as a key.
_PERIOD_BITS = 15  # Enough bits for the number of any period, which leaves 49 for the hash.


class RepeatCounter(RowCounter):
    """Counts repeats by keeping a hash of each row's key and period, and sorting them at the end.

    In a large table it samples the keys, and keeps all rows of each sampled key. That preserves the
    share of repeats.
    """

    def __init__(self, statistics: Sequence[Repeats], plan: MeasurePlan) -> None:
        super().__init__(statistics, plan)
        self._chance = capacity.held_values / max(plan.rows, 1) / max(1, len(statistics) / 4)
        self._hashes: dict[Repeats, list[Words]] = defaultdict(list)

    def is_exact(self, statistic: Repeats) -> bool:
        return self._chance_of(statistic) >= 1

    def add(self, batch: PlacedRows) -> None:
        clock = self.plan.periods.clock if self.plan.periods.mixes_starts else None
        for each in self.statistics:
            keys, places = batch.rows[each.key_columns(batch.rows.schema)], batch.places
            starts = batch.rows.select(period_of(batch.rows.schema, clock)) if clock else None
            if not (is_kept := self._kept(each, keys, batch.hashes)).all():
                kept = np.flatnonzero(is_kept)
                keys, places = keys[kept], places[kept]
                starts = None if starts is None else starts[kept]
            hashes = keys.hash_rows().to_numpy()
            hashes = hashes if starts is None else hashes + starts.hash_rows().to_numpy()
            self._hashes[each].append(hashes << np.uint64(_PERIOD_BITS) | places.astype(np.uint64))

    def _chance_of(self, statistic: Repeats) -> float:
        """Return the share of the keys to sample. It is lower for whole rows, which hash slowly."""
        return self._chance / (1 if statistic.column else _ROW_COST)

    def _kept(self, statistic: Repeats, keys: pl.DataFrame, row_hashes: Words | None) -> Mask:
        name, chance = statistic.column, self._chance_of(statistic)
        is_kept = np.ones(keys.height, bool)
        if name is not None:
            is_kept = keys.select(known_values(keys.schema, name).is_not_null())[:, 0].to_numpy()
        if chance < 1:
            # Polars' hash changes between its releases, so the sample is drawn with our own.
            hashes = (
                hashed(keys, keys.columns, "repeats") if name or row_hashes is None else row_hashes
            )
            is_kept = is_kept & (hashes < np.uint64(chance * 2.0**64))
        return np.asarray(is_kept)

    def merge(self, other: Self) -> None:
        for each, parts in other._hashes.items():
            self._hashes[each] += parts

    def measured(self, rows_per_weight: Floats) -> Measured:
        for each, parts in self._hashes.items():
            hashes = np.sort(np.concatenate(parts))
            periods = (hashes & np.uint64(2**_PERIOD_BITS - 1)).astype(np.intp)
            seen = np.bincount(periods, minlength=len(rows_per_weight))
            is_repeat = np.append(False, hashes[1:] == hashes[:-1])[: len(hashes)]
            yield each, share(np.bincount(periods[is_repeat], minlength=len(seen)), seen), seen
            if isinstance(each, RepeatedRows):
                has_twin = is_repeat | np.roll(is_repeat, -1)
                yield (
                    Twins(),
                    share(np.bincount(periods[has_twin], minlength=len(seen)), seen),
                    seen,
                )


class Repeats(RowShare, RowStatistic):
    """The share of an identifier's values that an earlier row of the period has too."""

    topic = "repeats"
    roles: ClassVar[Collection[str]] = ("identifier",)
    counter = RepeatCounter
    state = "repeats another row's value"
    side = "above"
    is_defect = True
    concerns_values = False
    remedy = (
        "Look for a join that multiplied rows, a file loaded twice, or ids that were cut short."
    )

    def key_columns(self, schema: pl.Schema) -> list[str]:
        return [str(self.column)]

    def key(self, schema: pl.Schema, history: PeriodSeries) -> pl.Expr:
        """Return what a repeat shares with an earlier row. It is null for a row with no value."""
        parts = [*map(column, self.key_columns(schema)), *period_of(schema, history.clock)]
        key = pl.struct(part.alias(str(at)) for at, part in enumerate(parts))
        if self.column is None:
            return key
        return pl.when(known_values(schema, self.column).is_not_null()).then(key)

    def matching(self, schema: pl.Schema, history: PeriodSeries) -> pl.Expr:
        key = self.key(schema, history)
        return ~key.is_first_distinct() & key.is_not_null()

    def rows_seen(self, history: PeriodSeries, rows: float) -> float:
        """Discount a smaller reference, since the share of chance repeats grows with the rows."""
        return super().rows_seen(history, rows) * min(1, float(history.rows.max()) / rows)

    def accepts(self, violation: Violation, history: PeriodSeries) -> bool:
        if not history.is_pooled:
            return not violation.is_high
        # The share of chance repeats grows with the number of rows. If repeats are common, as with
        # the ids of customers, their share depends on how each table was drawn, and is not judged.
        usual = violation.limit.usual
        allowed = (usual + 1 / history.rows[0]) * max(1, violation.rows / history.rows[0])
        return bool(usual > self.floor or violation.figure <= 2 * allowed)


class RepeatedRows(Repeats):
    """The share of rows that equal an earlier row of the period in every column."""

    topic = "duplicates"
    roles = ()
    tolerance = 3  # Equal rows are mostly chance, which has no heavy tail.
    remedy = "Look for a file that was loaded twice, or a join that multiplied rows."

    def key_columns(self, schema: pl.Schema) -> list[str]:
        names = [name for name, dtype in schema.items() if dtype != pl.Object]
        return [name for name in names if name not in ADDED_COLUMNS] or names

    def diagnose(self, violation: Violation, periods: PeriodSeries, history: PeriodSeries) -> Cause:
        return Cause.DUPLICATES

    def name(self, wording: Wording) -> str:
        return "the share of rows that repeat another row"

    def clause(self, violation: Violation, wording: Wording) -> str:
        return f"{self.how_many(violation)} repeat another row in every column"


class Twins(RowShare):
    """The share of rows that equal some other row. It is counted along with `RepeatedRows`.

    It shows a double load in a table that normally has many duplicates, because only a double load
    makes this share 1.
    """

    topic = "twins"
    must_persist = True
    cause = Cause.DUPLICATES
    remedy = RepeatedRows.remedy

    def accepts(self, violation: Violation, history: PeriodSeries) -> bool:
        return True

    def breaks_constraint(
        self, history: PeriodSeries, figure: float, rows: float, design_effect: float
    ) -> bool:
        return figure == 1 and super().breaks_constraint(history, figure, rows, design_effect)

    def matching(self, schema: pl.Schema, history: PeriodSeries) -> pl.Expr:
        return RepeatedRows().matching(schema, history)

    def name(self, wording: Wording) -> str:
        return "the share of rows that equal another row"

    def clause(self, violation: Violation, wording: Wording) -> str:
        return f"{self.how_many(violation)} equal another row in every column"
