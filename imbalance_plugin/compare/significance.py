"""Decide which differences between candidates are real, and who wins.

Folds share most of their training rows, so their scores agree more than fresh samples would. The
variance is therefore widened as in Nadeau and Bengio (2003), "Inference for the Generalization
Error". Many candidates give many chances of luck, so the tests follow Holm (1979).
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.compare.candidates import Candidate
from imbalance_plugin.stats.shares import holm_adjusted

ALPHA = 0.05  # The customary level, which gives 95% intervals.
_NOISE = 1e-9  # Differences this small come from rounding.


@dataclass(frozen=True)
class Difference:
    """The mean of paired differences, with its corrected standard error."""

    mean: float
    error: float
    degrees_of_freedom: int

    @classmethod
    def of(cls, by_fold: Floats, test_over_train: float) -> Difference:
        variance = by_fold.var(ddof=1) * (1 / len(by_fold) + test_over_train)
        return cls(float(by_fold.mean()), max(float(np.sqrt(variance)), _NOISE), len(by_fold) - 1)

    @property
    def p_value(self) -> float:
        return float(2 * stats.t.sf(abs(self.mean) / self.error, self.degrees_of_freedom))

    def interval(self, alpha: float) -> tuple[float, float]:
        half_width = float(stats.t.isf(alpha / 2, self.degrees_of_freedom)) * self.error
        # Every metric runs from 0 to 1, so no difference can be larger.
        return max(self.mean - half_width, -1), min(self.mean + half_width, 1)


def size_ratio(folds: Sequence[tuple[Ints, Ints]]) -> float:
    """Return the mean ratio of test rows to training rows, which the correction needs."""
    return sum(len(test) / len(train) for train, test in folds) / max(1, len(folds))


def best_possible_p_value(gains: Floats, folds: int, test_over_train: float) -> float:
    """Return the least p-value that a positive gain can reach, given those of the first folds."""
    # The t statistic is largest if the other gains are all equal, and calculus gives their value.
    # If the gains so far add up to no more than 0, it only grows with that value.
    best = min((gains**2).sum() / gains.sum(), 1.0) if gains.sum() > 0 else 1.0
    difference = Difference.of(np.append(gains, [best] * (folds - len(gains))), test_over_train)
    return difference.p_value if difference.mean > 0 else 1.0


@dataclass(frozen=True)
class Gain:
    """How much better a candidate is than a baseline, corrected for all the candidates."""

    against: Candidate
    mean: float
    low: float
    high: float
    p_value: float


@dataclass(frozen=True)
class PairedScores:
    """Each candidate's score on each fold, simplest first, signed so that higher is better.

    ``dropped`` counts the candidates that were stopped early. Each counts as a test that failed.
    """

    by_candidate: Mapping[Candidate, Floats]
    test_over_train: float
    dropped: int = 0

    @cached_property
    def baselines(self) -> list[Candidate]:
        return [candidate for candidate in self.by_candidate if candidate.is_baseline]

    @cached_property
    def gains(self) -> dict[Candidate, Gain]:
        """Set each remedy against its own model's baseline, and the rest against the best one."""
        if not self.baselines:
            return {}
        means = {baseline: self.mean(baseline) for baseline in self.baselines}
        against = {
            candidate: candidate.baseline_among(means)
            for candidate in self.by_candidate
            if not candidate.is_baseline
        }
        differences = {each: self.difference(each, other) for each, other in against.items()}
        ordered = sorted(differences, key=lambda each: differences[each].p_value)
        tests = [differences[each].p_value for each in ordered] + [1.0] * self.dropped
        p_values = holm_adjusted(tests)[: len(ordered)]
        # Holm's level rises with each test that passes, and stays after the first that fails. At
        # that level, an interval leaves out 0 exactly when the procedure finds a difference.
        passed = int((p_values < ALPHA).sum())
        gains = {}
        for rank, (candidate, p_value) in enumerate(zip(ordered, p_values.tolist(), strict=True)):
            difference = differences[candidate]
            low, high = difference.interval(ALPHA / (len(tests) - min(rank, passed)))
            gains[candidate] = Gain(against[candidate], difference.mean, low, high, p_value)
        return gains

    @cached_property
    def proven(self) -> list[Candidate]:
        """The candidates that really beat their baseline, simplest first."""
        return [
            each for each in self.by_candidate if each in self.gains and self.gains[each].low > 0
        ]

    @cached_property
    def leaders(self) -> list[Candidate]:
        """The simplest candidate, then each baseline or proven one that beats the last."""
        contenders = self.baselines + self.proven or list(self.by_candidate)
        leaders = contenders[:1]
        for rival in contenders[1:]:
            if self._beats(rival, leaders[-1], rivals=len(contenders) - 1):
                leaders.append(rival)
        return leaders

    @property
    def winner(self) -> Candidate | None:
        return self.leaders[-1] if self.leaders else None

    def mean(self, candidate: Candidate) -> float:
        return float(self.by_candidate[candidate].mean())

    def difference(self, first: Candidate, second: Candidate) -> Difference:
        return Difference.of(
            self.by_candidate[first] - self.by_candidate[second], self.test_over_train
        )

    def _beats(self, first: Candidate, second: Candidate, rivals: int) -> bool:
        if first in self.gains and self.gains[first].against is second:
            return self.gains[first].low > 0
        difference = self.difference(first, second)
        if first.is_baseline:
            # One of the plain models must be chosen, so it takes less to overturn the simpler one.
            # This is the one-standard-error rule of model selection.
            return difference.mean > difference.error
        return difference.interval(ALPHA / rivals)[0] > 0
