"""Statistics of a category: each level's share, new levels, and the mix of unlisted levels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns.dtypes import TEXT, is_number
from imbalance_plugin.columns.privacy import BUCKETS, MANY_LEVELS, SHARE_AMONG_MANY, buckets_of
from imbalance_plugin.columns.values import level_codes
from imbalance_plugin.drift.measure import (
    Measured,
    MeasurePlan,
    PlacedRows,
    RowCounter,
    RowStatistic,
    SampleStatistic,
    share,
)
from imbalance_plugin.drift.sample import PeriodSample
from imbalance_plugin.drift.series import PeriodSeries
from imbalance_plugin.drift.shares import FEWEST_HITS, RowShare
from imbalance_plugin.drift.statistic import Cause, Statistic, Violation, Wording
from imbalance_plugin.drift.statistics.numbers import Quantile
from imbalance_plugin.table.names import known_values, series

WARM_UP = 7
"""A level that first appears within this many periods is not new, as it may occur only weekly."""

# A judgement: a level with this share of the rows, such as one of three airports, is a source of
# data. Losing it changes the other columns too.
_SOURCE_SHARE = 0.1
# A judgement: a real new level, such as a new shop, may start with up to this share and still pass.
_NEW_LEVEL_SHARE = 0.04


class LevelShareCounter(RowCounter):
    """Counts all listed levels of a column at once. The code 0 is for the unlisted ones."""

    def __init__(self, statistics: Sequence[Statistic], plan: MeasurePlan) -> None:
        super().__init__(statistics, plan)
        self._levels: dict[str, list[Any]] = defaultdict(list)
        for each in statistics:
            self._levels[str(each.column)] += [each.detail] * isinstance(each, Level)
        shapes = {name: (len(own) + 1, plan.periods.count) for name, own in self._levels.items()}
        self._counts = {name: np.zeros(shape) for name, shape in shapes.items()}

    def add(self, batch: PlacedRows) -> None:
        rows, places, weights, _ = batch
        for name, counts in self._counts.items():
            values = series(rows, name)
            values = values.fill_nan(None) if values.dtype.is_float() else values
            cells = level_codes(values, self._levels[name]) * counts.shape[1] + places
            if values.has_nulls():
                cells[values.is_null().to_numpy()] = counts.size
            counts += np.bincount(cells, weights, counts.size + 1)[:-1].reshape(counts.shape)

    def merge(self, other: Self) -> None:
        for name, counts in other._counts.items():
            self._counts[name] += counts

    def measured(self, rows_per_weight: Floats) -> Measured:
        for name, counts in self._counts.items():
            known = counts.sum(axis=0)
            own = [NewValues(name), *(Level(name, level) for level in self._levels[name])]
            for each, shares in zip(own, share(counts, known), strict=True):
                yield each, shares, known * rows_per_weight


class Level(RowShare, RowStatistic):
    """The share of the level ``detail``. In a numeric column, only its absence is a violation."""

    topic = "level"
    counter = LevelShareCounter
    must_persist = True
    floor = 0.1  # From none to 1% of the rows, or from 50% to 60%.

    def read(self, periods: PeriodSeries) -> Floats:
        """Return the shares. A missing one is 0 in a period that had no unlisted levels."""
        figures, unlisted = periods.figures(self), periods.figures(self.sibling(NewValues))
        return np.where(np.isnan(figures) & (unlisted == 0), 0.0, figures)

    def judged_as(self, history: PeriodSeries) -> Sequence[Statistic]:
        """Skip a rare level among many, such as one product, since it may come and go."""
        is_among_many = len(history.levels[str(self.column)]) > MANY_LEVELS
        return [] if is_among_many and history.typical(self) < SHARE_AMONG_MANY else [self]

    def accepts(self, violation: Violation, history: PeriodSeries) -> bool:
        return _is_number(self, history)

    def breaks_constraint(
        self, history: PeriodSeries, figure: float, rows: float, design_effect: float
    ) -> bool:
        """Check only for a level that is gone. If one has all rows, the others are reported."""
        return not figure and super().breaks_constraint(history, figure, rows, design_effect)

    def diagnose(self, violation: Violation, periods: PeriodSeries, history: PeriodSeries) -> Cause:
        is_lost = not violation.figure and violation.limit.usual >= _SOURCE_SHARE
        return Cause.LOST_SOURCE if is_lost and not _is_number(self, history) else Cause.DRIFT

    def matching(self, schema: pl.Schema, history: PeriodSeries) -> pl.Expr | None:
        found = is_one_of(schema, str(self.column), [self.detail])
        return None if found is None else found.fill_null(False)

    def state_of(self, wording: Wording) -> str:
        return f"is {wording.level(str(self.column), self.detail)}"

    def advice(self, violation: Violation) -> str:
        if violation.figure:
            return self.remedy
        if isinstance(self.detail, bool):
            return "Look at how the column is computed, and for a filter that dropped those rows."
        return (
            "Look for a feed that did not arrive, a filter that dropped it, or a new name for it."
        )

    def evidence(self, violation: Violation, wording: Wording) -> dict[str, Any]:
        named = {"value": self.detail} if wording.may_name(str(self.column), self.detail) else {}
        return super().evidence(violation, wording) | named


class NewValues(RowShare, RowStatistic):
    """The share of the values that no earlier period listed. It is saved as the unlisted share."""

    topic = "unlisted"
    counter = LevelShareCounter
    state = "has a new or rare value"
    side = "above"
    must_persist = True
    floor = Level.floor
    cause = Cause.NEW_VALUES
    remedy = "Look for a new spelling, encoding or code at the source, or text that was cut short."

    def judged_as(self, history: PeriodSeries) -> Sequence[Statistic]:
        return [] if _is_number(self, history) else [self]

    def past(self, history: PeriodSeries) -> Floats:
        """Return the unlisted shares, plus each listed level's share in its first period."""
        figures = self.read(history).copy()
        for first, shares in arrivals(history, str(self.column)):
            figures[first] += shares[first]
        return figures

    def breaks_constraint(
        self, history: PeriodSeries, figure: float, rows: float, design_effect: float
    ) -> bool:
        if figure >= _NEW_LEVEL_SHARE and round(figure * rows) >= FEWEST_HITS:
            is_closed = self.is_constraint(history) and not (self.reliable_past(history) > 0).any()
            return is_closed or (figure == 1 and super().breaks_constraint(history, 1, rows, 1))
        return False

    def is_constraint(self, history: PeriodSeries) -> bool:
        """Return whether the column is text with a closed set of levels, so a new one is a fault.

        A numeric column never is, since a count can always reach a new value. Nor is a column with
        levels too rare to list, since a new level cannot be distinguished from those.
        """
        if (self.read(history) > 0).any():
            return False
        levels = history.levels.get(str(self.column), [])
        is_text = bool(levels) and isinstance(levels[0], str)
        return is_text and len(levels) <= MANY_LEVELS and self.has_been_zero(history)

    def matching(self, schema: pl.Schema, history: PeriodSeries) -> pl.Expr | None:
        name = str(self.column)
        found = is_one_of(schema, name, history.levels.get(name, []))
        return None if found is None else ~found.fill_null(True)


def arrivals(history: PeriodSeries, name: str) -> list[tuple[int, Floats]]:
    """Return the first period and the shares of each level that came after the first week."""
    series = (history.figures(Level(name, level)) for level in history.levels.get(name, []))
    firsts = ((int(np.argmax(shares > 0)), shares) for shares in series)
    return [(first, shares) for first, shares in firsts if first >= WARM_UP]


def _is_number(statistic: Statistic, history: PeriodSeries) -> bool:
    """Return whether the column is numeric, so that its quantiles are checked instead."""
    return statistic.sibling(Quantile, 0.5) in history.series


def is_one_of(schema: pl.Schema, name: str, levels: Sequence[Any]) -> pl.Expr | None:
    """Return whether each value is one of some levels, which may come from another dtype."""
    values = known_values(schema, name)
    if schema[name] in TEXT:
        return values.cast(pl.String).is_in(pl.Series(map(str, levels), dtype=pl.String).implode())
    if is_number(schema[name]) and not any(isinstance(level, str) for level in levels):
        wanted = pl.Series(map(float, levels), dtype=pl.Float64)
        return values.cast(pl.Float64).is_in(wanted.implode())
    return None


class HashBucket(SampleStatistic):
    """The share of the hash bucket ``detail``, in a column with too many levels to name."""

    topic = "bucket"

    def can_measure(self, sample: PeriodSample) -> bool:
        return self.column in sample.categories

    @staticmethod
    def measure(statistics: Sequence[Any], sample: PeriodSample, periods: range) -> Measured:
        for name in sorted({each.column for each in statistics}):
            values = series(sample.rows, name)
            levels = values.drop_nulls().unique().to_list()
            codes = np.append(BUCKETS, buckets_of(levels))[level_codes(values, levels)]
            lines = [np.bincount(codes[sample.fair(at)], minlength=BUCKETS + 1) for at in periods]
            counts = np.array(lines).T[:BUCKETS]  # The last line counts the nulls.
            known = counts.sum(axis=0)
            for bucket, shares in enumerate(share(counts, known)):
                yield HashBucket(name, bucket), shares, known

    def judged_as(self, history: PeriodSeries) -> Sequence[Statistic]:
        return [] if self.detail else [BucketDistance(self.column)]


class BucketDistance(Statistic):
    """The total variation distance of the hash buckets from their usual mix."""

    topic = "mix"
    side = "above"
    # Replacing all of 200 equally common levels moves about a fifth of the rows to other buckets.
    floor = 0.1
    deviation = 0.3  # That of the distance between two samples from one distribution.
    fewest_rows = MANY_LEVELS
    cause = Cause.DRIFT
    remedy = NewValues.remedy

    @property
    def basis(self) -> Statistic:
        return self.sibling(HashBucket, 0)

    def past(self, history: PeriodSeries) -> Floats:
        return np.asarray(self._distances(history, history).min(axis=0))

    def current(self, periods: PeriodSeries, history: PeriodSeries) -> Floats:
        """Return the distance to the nearest past mix, including that of the latest period.

        The latest period counts because it may be a change that the user accepted.
        """
        return np.asarray(self._distances(periods, history, latest_too=True).min(axis=0))

    def _distances(
        self, periods: PeriodSeries, history: PeriodSeries, *, latest_too: bool = False
    ) -> Floats:
        buckets = [self.sibling(HashBucket, bucket) for bucket in range(BUCKETS)]
        known = np.array([history.known(each) for each in buckets])
        if not known.size:
            return np.full((1, len(periods.rows)), np.nan)
        # Compare with the median mix of each 14 periods, since one median over the whole history
        # would blur the mixes before and after an accepted change.
        parts = np.array_split(known, max(1, known.shape[1] // (2 * WARM_UP)), axis=1)
        mixes = [np.median(part, axis=1) for part in parts] + [known[:, -1]] * latest_too
        shares = np.array([periods.figures(each) for each in buckets])
        return np.array([np.abs(shares - mix[:, None]).sum(axis=0) / 2 for mix in mixes])

    def name(self, wording: Wording) -> str:
        return f"the distance of the values of {self.field_name} from their usual mix"

    def evidence(self, violation: Violation, wording: Wording) -> dict[str, Any]:
        return {"statistic": HashBucket.topic}
