"""Statistics of a numeric column: its malformed rows, its extremes and its distribution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns.privacy import on_grid
from imbalance_plugin.columns.values import LARGEST, LARGEST_AVERAGED
from imbalance_plugin.drift.expressions import Defect, Extreme, RowCondition, as_number
from imbalance_plugin.drift.measure import Measured, SampleStatistic
from imbalance_plugin.drift.sample import PeriodSample
from imbalance_plugin.drift.series import PeriodSeries
from imbalance_plugin.drift.statistic import (
    Cause,
    Field,
    Limit,
    Scale,
    Statistic,
    Violation,
    Wording,
)
from imbalance_plugin.errors import counted
from imbalance_plugin.phrases import multiple, percent, shown_value

QUANTILES = {
    0.05: "5th percentile",
    0.25: "lower quartile",
    0.5: "median",
    0.75: "upper quartile",
    0.95: "95th percentile",
    0.99: "99th percentile",
}
OTHER_UNIT = 1.5
"""Miles and kilometers, at 1.6, are the closest units that are often confused."""

# A quantile is the mean of the values whose ranks are this near. It then moves smoothly as the
# shares of a few distinct values change.
_BAND = 0.04
_TAIL_ROWS = 500  # With fewer rows, under five of them lie beyond the 99th percentile.
_FEW_STEPS = 10  # In a narrower range, one step is over a third of a standard deviation.
# The preferred numbers R10 (ISO 3). An extreme is one row's value, so for privacy it is rounded
# outward to these.
_GRID = np.array([1, 1.25, 1.6, 2, 2.5, 3.15, 4, 5, 6.3, 8, 10])


class _NumberCondition(RowCondition):
    """A condition on numbers, which whole-number identifiers have too."""

    values = as_number

    @classmethod
    def of_field(cls, field: Field) -> Sequence[Self]:
        applies = field.role in ("number", "identifier") and field.dtype.is_numeric()
        return [cls(field.column, None, field.path)] if applies else []


class Zeros(_NumberCondition):
    topic = "zeros"
    state = "is 0"
    is_defect = True
    must_persist = True
    floor = 0.1  # Zero is a level of many counts, so it has the floor of a level.
    remedy = "Look for a default that stands in for missing values, or for a failed conversion."

    def expression(self, values: pl.Expr) -> pl.Expr:
        return values == 0

    def is_constraint(self, history: PeriodSeries) -> bool:
        """Return whether a 0 is a fault. It is not in a column that usually has negative values."""
        is_signed = self.sibling(Negatives) in history.series and history.typical(
            self.sibling(Negatives)
        )
        return not is_signed and super().is_constraint(history)


class Negatives(_NumberCondition, Defect):
    topic = "negative"
    state = "is negative"
    remedy = "Look for refunds or reversals, a flipped sign, or a code such as -1 for 'missing'."

    def expression(self, values: pl.Expr) -> pl.Expr:
        return values < 0


class Fractions(_NumberCondition):
    topic = "fractions"
    state = "has decimals"
    is_defect = True
    must_persist = True
    floor = Zeros.floor

    def expression(self, values: pl.Expr) -> pl.Expr:
        return values != values.floor()

    def diagnose(self, violation: Violation, periods: PeriodSeries, history: PeriodSeries) -> Cause:
        if violation.ratio < 1 / 4:
            return Cause.DAMAGED_ROWS
        return super().diagnose(violation, periods, history)

    def rows_behind(
        self, violation: Violation, schema: pl.Schema, history: PeriodSeries
    ) -> pl.Expr:
        has_decimals = self.on(schema, history)
        return (has_decimals if violation.is_high else ~has_decimals).fill_null(False)

    def advice(self, violation: Violation) -> str:
        if violation.is_high:
            return "Look for a division, an average, or another column in this one's place."
        return "Look for a cast to whole numbers, or for rounding in an export."


class Largest(Extreme):
    topic = "largest"
    aggregate = "max"
    values = as_number
    # In the benchmark's tables, a valid new extreme is seldom five times the usual one.
    floor = math.log(5)
    cause = Cause.DAMAGED_ROWS
    remedy = "Look for rows in another unit, such as cents, or for a code that means 'missing'."

    @classmethod
    def of_field(cls, field: Field) -> Sequence[Self]:
        applies = field.role == "number" and field.dtype.is_numeric()
        return [cls(field.column, None, field.path)] if applies else []

    @property
    def needs_no_history(self) -> bool:
        return True  # Quarantine needs it to find outliers.

    def rounded(self, periods: PeriodSeries) -> Floats:
        return self._outward(periods.figures(self))

    def scale(self, history: PeriodSeries) -> Scale:
        unit = self.unit(history)
        return Scale(
            lambda values: np.arcsinh(np.clip(values, -LARGEST_AVERAGED, LARGEST_AVERAGED) / unit),
            lambda scaled: np.sinh(scaled) * unit,
        )

    def unit(self, history: PeriodSeries) -> float:
        """Return the size below which the scale is linear, and above which it is logarithmic."""
        ends = [np.abs(history.known(self.sibling(kind))) for kind in (Largest, Smallest)]
        typical = max((float(np.median(each)) for each in ends if len(each)), default=0)
        if not typical:
            # Most periods have only zeros, so the few other values give just a rough size.
            return 10 * max((each.max(initial=0) for each in ends), default=0) or 1.0
        size = history.typical(self.sibling(GeometricMean))
        return size if size > 0 else typical

    def bound(self, limit: Limit, history: PeriodSeries) -> float:
        """Return twice the most extreme usual value, or the control limit if that is nearer."""
        if limit.has_trend or history.is_pooled:
            return super().bound(limit, history)
        scale, sign = self.scale(history), 1 if self.aggregate == "max" else -1
        seen = max(sign * each for each in (limit.usual, limit.least_seen, limit.most_seen))
        twice = float(scale.inverse(scale.forward(seen) + math.log(2)))
        return sign * min(twice, sign * super().bound(limit, history))

    def name(self, wording: Wording) -> str:
        return f"the {self.topic} value of {self.field_name}"

    def text(self, figure: float, wording: Wording) -> str:
        return shown_value(figure, pl.Float64())

    def shown(self, figure: float, violation: Violation) -> float:
        return float(self._outward(np.array([figure]))[0])

    def clause(self, violation: Violation, wording: Wording) -> str:
        hits, figure = violation.hits or 0, self.shown(violation.figure, violation)
        about = "about " * (abs(figure) < LARGEST)
        return (
            f"column {self.field_name} is far outside its usual range in {counted(hits)} "
            f"({percent(min(1, hits / violation.rows))}). {self.furthest} is {about}"
            f"{self.text(figure, wording)}"
        )

    @property
    def furthest(self) -> str:
        return f"Its {self.topic} value"

    def _outward(self, figures: Floats) -> Floats:
        sizes = np.abs(figures).clip(1 / LARGEST, LARGEST)
        powers = 10 ** np.floor(np.log10(sizes))
        digits = (sizes / powers).round(9)
        is_up = (figures > 0) == (self.aggregate == "max")
        steps = np.where(is_up, _GRID.searchsorted(digits), _GRID.searchsorted(digits, "right") - 1)
        grid = np.sign(figures) * _GRID.take(steps, mode="clip") * powers
        return np.array([float(f"{each:.3g}") for each in grid.clip(-LARGEST, LARGEST)])


class Smallest(Largest):
    topic = "smallest"
    aggregate = "min"


class Amount(Statistic):
    """A figure in the units of its column, which is saved and shown with few digits."""

    is_amount = True

    def rounded(self, periods: PeriodSeries) -> Floats:
        figures = periods.figures(self)
        spread = np.nanstd(figures) if np.isfinite(figures).any() else 0
        # Figures that differ only by rounding errors may all be one person's value.
        steps = np.where(spread > 1e-9 * np.abs(figures), spread / 10, 0)
        return _rounded_by_step(figures, np.minimum(np.abs(figures) / 200, steps))

    def scale(self, history: PeriodSeries) -> Scale:
        """Return a scale in standard deviations, which turns logarithmic far from the median."""
        center, spread = history.typical(self), self.spread(history)
        return Scale(
            lambda values: np.arcsinh((values - center) / spread),
            lambda scaled: center + np.sinh(scaled) * spread,
        )

    def spread(self, history: PeriodSeries) -> float:
        """Return about the column's standard deviation, from its 5th and 95th percentiles."""
        low, high = (history.typical(self.sibling(Quantile, share)) for share in (0.05, 0.95))
        return (high - low) / 3.3

    def effect(self, violation: Violation, history: PeriodSeries) -> float:
        spread = self.spread(history)
        return abs(violation.figure - violation.limit.usual) / spread if spread > 0 else math.inf

    def text(self, figure: float, wording: Wording) -> str:
        return shown_value(figure, wording.dtypes.get(str(self.column), pl.Float64()))

    def shown(self, figure: float, violation: Violation) -> float:
        """Round a figure to hide any row's exact value, but keep it distinct from the usual one."""
        gap = abs(violation.figure - violation.limit.usual)
        return on_grid(figure, min(gap / 20, abs(figure) / 100) or gap / 20)


class _Shape(SampleStatistic):
    """A statistic of a numeric feature's sorted sample. All of them share one sort."""

    @classmethod
    def of_field(cls, field: Field) -> Sequence[Self]:
        return [cls(field.column)] if field.role == "number" and not field.path else []

    def can_measure(self, sample: PeriodSample) -> bool:
        return self.column in sample.places and self.column not in sample.categories

    @staticmethod
    def measure(statistics: Sequence[Any], sample: PeriodSample, periods: range) -> Measured:
        names = list(dict.fromkeys(each.column for each in statistics))
        lines = np.array([sample.places[name] for name in names], np.intp)
        kinds = {(type(each), each.detail): each for each in statistics}
        found: dict[Any, list[Any]] = {key: [] for key in kinds}
        for period in periods:
            values = sample.values.take(np.sort(sample.fair(period)), axis=1)[lines]
            ordered = np.sort(values if values.size else np.full((len(names), 1), np.nan))
            known = np.count_nonzero(ordered == ordered, axis=1)
            for key, each in kinds.items():
                found[key].append(each.of_sorted(ordered, known))
        stacked = {key: np.stack(parts, axis=-1) for key, parts in found.items()}
        places = {name: at for at, name in enumerate(names)}
        for each in statistics:
            figures, rows = stacked[type(each), each.detail][:, places[each.column]]
            yield each, figures, rows

    def of_sorted(self, ordered: Floats, known: Any) -> tuple[Any, Any]:
        """Return the figure and its sample size for each row of ``ordered``.

        Each row holds one column's sorted values: first the ``known`` ones, and then NaN.
        """
        raise NotImplementedError


class GeometricMean(_Shape, Amount):
    """The geometric mean of the absolute values, without 0. It shows a change of unit."""

    topic = "size"
    floor = math.log(1.13)  # A tax or a fee of 20% must show, and a usual price rise must not.
    # For a column that varies more, the spread of the past periods sets the limits.
    deviation = 0.3
    may_drift = True

    def of_sorted(self, ordered: Floats, known: Any) -> tuple[Any, Any]:
        sizes = np.abs(ordered)
        has_size = (sizes > 0) & (sizes < LARGEST_AVERAGED)
        logs = np.log(sizes, out=np.zeros_like(sizes), where=has_size).sum(axis=1)
        rows = has_size.sum(axis=1)
        return np.exp(logs / np.maximum(rows, 1)), rows

    def scale(self, history: PeriodSeries) -> Scale:
        return Scale(lambda sizes: np.log(np.maximum(sizes, 1 / LARGEST)), np.exp)

    def diagnose(
        self, violation: Violation, periods: PeriodSeries, history: PeriodSeries
    ) -> Cause | None:
        """Report a change of unit only if the quartiles have moved by about the same factor.

        If they have not, a large change is drift. A small one is ignored, since it comes from an
        ordinary change in the mix of rows.
        """
        change = math.log(violation.ratio)
        is_large = abs(change) > math.log(OTHER_UNIT)
        level = violation.figure / history.typical(self)  # It includes season and trend.
        for share in (0.25, 0.5, 0.75):
            quantile = self.sibling(Quantile, share)
            now, usual = periods.figures(quantile)[violation.at], history.typical(quantile)
            if now * usual > 0 and abs(math.log(now / usual / level)) > abs(change) / 2:
                return Cause.DRIFT if is_large else None
        return Cause.WHOLE_COLUMN if is_large else Cause.DRIFT

    def may_follow_from_lost_rows(
        self, violation: Violation, kept: float, periods: PeriodSeries, history: PeriodSeries
    ) -> bool:
        """Return whether the median is still an ordinary value, as in a file cut off at noon."""
        low, high = (history.typical(self.sibling(Quantile, share)) for share in (0.05, 0.95))
        return bool(low <= periods.figures(self.sibling(Quantile, 0.5))[violation.at] <= high)

    def name(self, wording: Wording) -> str:
        return f"the geometric mean of {self.field_name}"

    def text(self, figure: float, wording: Wording) -> str:
        return shown_value(figure, pl.Float64())

    def comment(self, violation: Violation) -> str:
        ratio = violation.ratio
        if max(ratio, 1 / ratio) > OTHER_UNIT:
            return f"That is {multiple(ratio)} the usual."
        return f"That is {abs(ratio - 1):.0%} {'more' if ratio > 1 else 'less'} than usual."

    def advice(self, violation: Violation) -> str:
        if violation.cause == Cause.WHOLE_COLUMN:
            return "Look for a change of unit or currency, or another column in this one's place."
        return self.remedy

    def evidence(self, violation: Violation, wording: Wording) -> dict[str, Any]:
        return {"ratio": violation.ratio}


class Quantile(_Shape, Amount):
    """The value that has the share ``detail`` of the rows below it."""

    topic = "quantile"
    # In standard deviations. In the flights table, a new schedule moves a quartile by 0.5.
    floor = 0.7
    # For a normal column, it is 1.25 for the median and 2.1 for the 95th percentile.
    deviation = 1.5

    @classmethod
    def of_field(cls, field: Field) -> Sequence[Self]:
        return [cls(field.column, share) for _ in super().of_field(field) for share in QUANTILES]

    def of_sorted(self, ordered: Floats, known: Any) -> tuple[Any, Any]:
        band = min(_BAND, 0.8 * (1 - self.detail))
        ranks = self.detail + np.linspace(-band, band, 17)
        values = np.take_along_axis(ordered, np.outer(known, ranks).astype(np.intp), axis=1)
        return values.mean(axis=1), known * ((known >= _TAIL_ROWS) | (self.detail < 0.99))

    def rounded(self, periods: PeriodSeries) -> Floats:
        low, high = (periods.figures(self.sibling(Quantile, share)) for share in (0.05, 0.95))
        return _rounded_by_step(periods.figures(self), (high - low) / 100)

    def judged_as(self, history: PeriodSeries) -> Sequence[Statistic]:
        return [self] if self.spread(history) > 0 and not _is_a_small_count(self, history) else []

    def name(self, wording: Wording) -> str:
        return f"the {QUANTILES[self.detail]} of {self.field_name}"


class Constant(_Shape):
    """Whether all values are equal, as 1 or 0."""

    topic = "constant"
    side = "above"
    floor = 0.5
    deviation = 0
    fewest_rows = 20  # If the quartiles differ, 20 values are equal by chance once in 300 times.
    cause = Cause.WHOLE_COLUMN
    remedy = "Look for a default that stands in for all values, or a sensor that is stuck."

    def of_sorted(self, ordered: Floats, known: Any) -> tuple[Any, Any]:
        return ordered[:, 0] == np.take_along_axis(ordered, known[:, None] - 1, axis=1)[:, 0], known

    def judged_as(self, history: PeriodSeries) -> Sequence[Statistic]:
        low, high = (history.typical(self.sibling(Quantile, share)) for share in (0.25, 0.75))
        return [self] if low < high and not _is_a_small_count(self, history) else []

    def name(self, wording: Wording) -> str:
        return f"whether {self.field_name} has only one value"

    def text(self, figure: float, wording: Wording) -> str:
        return "one value" if figure == 1 else "a range of values"

    def clause(self, violation: Violation, wording: Wording) -> str:
        return f"column {self.field_name} has only one value"


def _is_a_small_count(statistic: Statistic, history: PeriodSeries) -> bool:
    """Return whether a column has only a few whole values, so that its quantiles jump."""
    low, high = (history.typical(statistic.sibling(Quantile, share)) for share in (0.05, 0.95))
    return (
        high - low < _FEW_STEPS
        and not history.typical(statistic.sibling(Fractions)) > 0
        and (statistic.column in history.levels)
    )


def _rounded_by_step(figures: Floats, steps: Floats) -> Floats:
    """Round each figure to a multiple of the largest power of ten that is at most its step.

    A figure without a positive step is rounded to three significant digits.
    """
    steps = np.where(steps > 0, steps, np.abs(figures) / 100)
    powers = np.floor(np.log10(np.where(steps > 1e-300, steps, 1)))
    # Dividing by a whole power of ten gives the float that is shortest to write.
    up, down = 10 ** np.maximum(-powers, 0), 10 ** np.maximum(powers, 0)
    return np.asarray(np.rint(figures * up / down) * down / up + 0.0)
