"""Decide which differences between candidates are real, and who wins.

Folds share most of their training rows, so their scores agree more than fresh samples would. The
variance is therefore widened as in Nadeau and Bengio (2003), "Inference for the Generalization
Error". Many candidates give many chances of luck, so the tests follow Holm (1979).
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from imbalance_plugin.arrays import Floats
from imbalance_plugin.compare.candidates import Candidate

ALPHA = 0.05
_NOISE = 1e-9  # Differences this small come from rounding.


@dataclass(frozen=True)
class Difference:
    """The mean of paired differences, with its corrected standard error."""

    mean: float
    error: float
    freedom: int

    @classmethod
    def of(cls, by_fold: Floats, test_over_train: float) -> Difference:
        variance = by_fold.var(ddof=1) * (1 / len(by_fold) + test_over_train)
        return cls(float(by_fold.mean()), max(float(np.sqrt(variance)), _NOISE), len(by_fold) - 1)

    @property
    def p_value(self) -> float:
        return float(2 * stats.t.sf(abs(self.mean) / self.error, self.freedom))

    def interval(self, alpha: float) -> tuple[float, float]:
        reach = float(stats.t.isf(alpha / 2, self.freedom)) * self.error
        return self.mean - reach, self.mean + reach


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
    """The ``merits`` of each candidate on each fold, simplest first. Higher is better."""

    merits: Mapping[Candidate, Floats]
    test_over_train: float

    @cached_property
    def baselines(self) -> list[Candidate]:
        return [candidate for candidate in self.merits if candidate.is_baseline]

    @cached_property
    def gains(self) -> dict[Candidate, Gain]:
        """Set each remedy against its own model's baseline, and the rest against the best one."""
        if not self.baselines:
            return {}
        own = {baseline.model: baseline for baseline in self.baselines}
        best = max(self.baselines, key=self.mean)
        against = {
            candidate: best if candidate.alone else own.get(candidate.model, best)
            for candidate in self.merits
            if not candidate.is_baseline
        }
        differences = {each: self.difference(each, other) for each, other in against.items()}
        gains = {}
        p_value, alpha = 0.0, ALPHA
        ordered = sorted(differences.items(), key=lambda pair: pair[1].p_value)
        for rank, (candidate, difference) in enumerate(ordered):
            left = len(ordered) - rank
            # After the first test that fails, the level stays. So an interval leaves out 0
            # exactly when Holm's procedure finds a difference.
            alpha = ALPHA / left if p_value < ALPHA else alpha
            p_value = min(1, max(p_value, left * difference.p_value))
            low, high = difference.interval(alpha)
            gains[candidate] = Gain(against[candidate], difference.mean, low, high, p_value)
        return gains

    @cached_property
    def proven(self) -> list[Candidate]:
        """The candidates that really beat their baseline, simplest first."""
        return [each for each in self.merits if each in self.gains and self.gains[each].low > 0]

    @cached_property
    def leaders(self) -> list[Candidate]:
        """The simplest candidate, then each baseline or proven one that really beats the last."""
        field = self.baselines + self.proven or list(self.merits)
        leaders = field[:1]
        for rival in field[1:]:
            if self._beats(rival, leaders[-1], rivals=len(field) - 1):
                leaders.append(rival)
        return leaders

    @property
    def winner(self) -> Candidate | None:
        return self.leaders[-1] if self.leaders else None

    def mean(self, candidate: Candidate) -> float:
        return float(self.merits[candidate].mean())

    def difference(self, first: Candidate, second: Candidate) -> Difference:
        return Difference.of(self.merits[first] - self.merits[second], self.test_over_train)

    def _beats(self, first: Candidate, second: Candidate, rivals: int) -> bool:
        if first in self.gains and self.gains[first].against is second:
            return self.gains[first].low > 0
        return self.difference(first, second).interval(ALPHA / rivals)[0] > 0
