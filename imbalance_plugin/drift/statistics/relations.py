"""Statistics of two columns: their association, and a feature's mean within a rare class."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns.values import LARGEST_AVERAGED
from imbalance_plugin.drift.dependence import strengths
from imbalance_plugin.drift.measure import Measured, SampleStatistic
from imbalance_plugin.drift.sample import PeriodSample
from imbalance_plugin.drift.series import FEWEST_ROWS, PeriodSeries
from imbalance_plugin.drift.shares import ANGULAR
from imbalance_plugin.drift.statistic import Cause, Scale, Statistic, Violation, Wording
from imbalance_plugin.drift.statistics.numbers import Amount
from imbalance_plugin.errors import quoted
from imbalance_plugin.phrases import percent

FEWEST_IN_CLASS = 20
"""The mean of fewer rows is too far from normal for its standard error to mean much."""

_WEAKEST = 0.2  # By the usual rule of thumb, a weaker correlation is negligible.


class Pair(SampleStatistic):
    """The association of a column with the column ``detail``. Losing half of it is a violation."""

    cause = Cause.RELATION
    fewest_rows = FEWEST_IN_CLASS
    remedy = (
        "Look for a join on the wrong key, a column that was sorted by itself, or a code whose "
        "meaning changed."
    )

    @property
    def columns(self) -> tuple[str, ...]:
        return str(self.column), self.detail

    def can_measure(self, sample: PeriodSample) -> bool:
        has_classes = self.column != sample.target or len(sample.labels) > 1
        return has_classes and super().can_measure(sample)

    @staticmethod
    def measure(statistics: Sequence[Any], sample: PeriodSample, periods: range) -> Measured:
        figures, rows = np.stack([strengths(sample, statistics, at) for at in periods], axis=-1)
        return zip(statistics, figures, rows, strict=True)

    def judged_as(self, history: PeriodSeries) -> Sequence[Statistic]:
        """Judge the pair only if it is strong, and was measured in nearly all periods.

        A profile omits its weak pairs. So in a sum of profiles, the periods that have a figure
        overstate the pair's strength.
        """
        is_complete = len(history.known(self)) >= 0.9 * history.is_substantial.sum()
        return [self] if is_complete and abs(history.typical(self)) >= _WEAKEST else []

    def floor_in(self, history: PeriodSeries) -> float:
        return abs(history.typical(self)) / 2

    def accepts(self, violation: Violation, history: PeriodSeries) -> bool:
        return violation.ratio > 1 / 2

    def effect(self, violation: Violation, history: PeriodSeries) -> float:
        return abs(violation.figure - violation.limit.usual)

    def name(self, wording: Wording) -> str:
        return f"the {self.topic} of {self.column!r} and {self.detail!r}"

    def evidence(self, violation: Violation, wording: Wording) -> dict[str, Any]:
        return {"columns": list(self.columns)}


class Correlation(Pair):
    """The correlation of ranks."""

    topic = "correlation"


class Association(Pair):
    """Cramér's V."""

    topic = "association"


class ClassMean(SampleStatistic, Amount):
    """The mean of a number within a class, or the share of a level there.

    The ``detail`` is the class's label and that level, which is None for a number.
    """

    topic = "class_mean"
    floor = 0.25  # In standard deviations, as without a history.
    deviation = 1.2  # A rare class often varies more than the whole column.
    fewest_rows = FEWEST_IN_CLASS
    cause = Cause.RELATION
    remedy = (
        "Find out whether the class has changed, or the way that it is labelled. A model that "
        "learned the reference may now miss it."
    )

    def can_measure(self, sample: PeriodSample) -> bool:
        return self.detail[0] in sample.labels and super().can_measure(sample)

    @staticmethod
    def measure(statistics: Sequence[Any], sample: PeriodSample, periods: range) -> Measured:
        for own, number, values in class_values(sample, statistics):
            each = [class_moments(values[:, sample.fair(at, number)]) for at in periods]
            counts, means, _ = np.stack(each, axis=-1)
            yield from zip(own, means, np.where(counts >= FEWEST_ROWS, counts, 0), strict=True)

    def judged_as(self, history: PeriodSeries) -> Sequence[Statistic]:
        return [self] if self.spread(history) > 0 else []

    def spread(self, history: PeriodSeries) -> float:
        return super().spread(history) if self.detail[1] is None else 0.5

    def scale(self, history: PeriodSeries) -> Scale:
        if self.detail[1] is None:
            return super().scale(history)
        return Scale(lambda x: 2 * ANGULAR.forward(x), lambda x: ANGULAR.inverse(x / 2))

    def name(self, wording: Wording) -> str:
        label, level = self.detail
        what = "mean of"
        if level is not None:
            what = f"share of {wording.level(str(self.column), level)} in"
        return f"the {what} {self.field_name} within class {quoted(label)}"

    def text(self, figure: float, wording: Wording) -> str:
        return super().text(figure, wording) if self.detail[1] is None else percent(figure)

    def evidence(self, violation: Violation, wording: Wording) -> dict[str, Any]:
        label, level = self.detail
        is_named = level is not None and wording.may_name(str(self.column), level)
        return {"label": label, **({"value": level} if is_named else {})}


def class_values(
    sample: PeriodSample, statistics: Sequence[ClassMean]
) -> Iterator[tuple[list[ClassMean], int, Floats]]:
    """Yield each class's statistics, its number, and a matrix with a row for each statistic."""
    for number, label in enumerate(sample.labels, start=1):
        own = [each for each in statistics if each.detail[0] == label]
        lines = [
            sample.values[sample.places[str(each.column)]]
            if each.detail[1] is None
            else sample.marks(str(each.column), each.detail[1])
            for each in own
        ]
        if own:
            yield own, number, np.array(lines, float)


def class_moments(values: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the count, mean and variance of the finite values in each row of a matrix."""
    known = np.abs(values) < LARGEST_AVERAGED
    counts = known.sum(axis=1)
    means = np.where(known, values, 0).sum(axis=1) / np.maximum(counts, 1)
    squares = np.where(known, values - means[:, None], 0) ** 2
    return counts.astype(float), means, squares.sum(axis=1) / np.maximum(counts, 1)
