"""Test whether a marker is more or less common in some rows than in others.

The test is the G-test of a 2 by 2 table. For weighted or related rows its statistic is divided by a
design effect, as Rao and Scott (1981) do. It rests on the odds ratio, which stays the same when the
marked and the unmarked rows are sampled at different rates.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from imbalance_plugin.arrays import Array, Floats, Ints, Mask
from imbalance_plugin.stats.design_effect import effective_size, mean_correlation

LEAST_ODDS_RATIO = 1.25
"""A smaller difference is not reported, however sure. It is the audit's floor for a share."""

_TINY = 1e-12  # It stands for 0 in a logarithm or a divisor.


@dataclass(frozen=True)
class SampleClustering:
    """The design ``effect`` of related rows on one figure, and its degrees of ``freedom``."""

    effect: float = 1.0
    freedom: float = math.inf

    def as_normal(self, statistic: float) -> float:
        """Turn the square of Student's t into that of a normal deviate (Wallace, 1959)."""
        if math.isinf(self.freedom):
            return statistic
        freedom = max(self.freedom, _TINY)
        shrinkage = (8 * freedom + 1) / (8 * freedom + 3)
        return freedom * math.log1p(statistic / freedom) * shrinkage**2


@dataclass(frozen=True)
class Outcome:
    """A test's ``statistic``, as the square of a normal deviate, and the design ``effect``."""

    statistic: float
    effect: float = 1.0


@dataclass(frozen=True, eq=False)
class Marker:
    """Which rows of a sample are marked.

    Attributes
    ----------
    weights
        How many rows each one stands for, by the user's weights and by the sampling.
    groups
        For related rows, the number of each row's group, from 0.
    """

    marked: Mask
    weights: Floats
    groups: Ints | None = None

    @cached_property
    def relative_weights(self) -> Floats | None:
        """The weights with a mean of 1 among the marked rows and the others, or None if even."""
        sides = self.marked.view(np.uint8)
        means = np.bincount(sides, self.weights, 2) / np.bincount(sides, minlength=2).clip(1)
        relative = self.weights / means[sides]
        return None if np.allclose(relative, 1) else relative

    @cached_property
    def mass(self) -> Floats:
        """What each row counts for in a test."""
        return np.ones(len(self.marked)) if self.relative_weights is None else self.relative_weights

    @cached_property
    def correlation(self) -> float:
        """The intraclass correlation of the marker."""
        assert self.groups is not None
        return mean_correlation(self.marked.astype(float), self.groups)

    def test(self, inside: Mask, among: Mask | None = None) -> Outcome:
        """Compare the rows ``inside`` with the others ``among`` some rows, or among all."""
        mass = self.mass if among is None else self.mass * among
        cells = 2 * inside.view(np.uint8) + self.marked
        table = np.bincount(cells, mass, 4).reshape(2, 2)
        sides, marks, total = table.sum(axis=1), table.sum(axis=0), table.sum()
        if not (sides.all() and marks.all()):
            return Outcome(0.0)

        # A row moves the difference by its leverage times its residual.
        leverages = np.repeat([-sides[1], sides[0]], 2) / total
        effect, clustering = 1.0, SampleClustering()
        if self.relative_weights is not None:
            squares = np.bincount(cells, mass * mass, 4)
            residuals = np.tile([-marks[1], marks[0]], 2) / total
            # The first is what the weights let us expect, and the second what the marks show.
            effect = max(
                float(terms @ squares / (terms @ table.ravel()))
                for terms in (leverages**2, (leverages * residuals) ** 2)
            )
        if self.groups is not None:
            own_residuals = np.array([0, 1, 0, 1]) - np.repeat(table[:, 1] / sides, 2)
            clustering = self.clustering(mass * leverages[cells], own_residuals[cells])
        effect *= clustering.effect

        # Moving half a row toward the expected count (Yates, 1934) comes close to Fisher's test.
        rows, hits, all_rows, all_hits = np.array([sides[1], table[1, 1], total, marks[1]]) / effect
        excess = hits - rows * all_hits / all_rows
        hits -= math.copysign(min(0.5, abs(excess)), excess)
        statistic = float(g_statistic(hits, rows - hits, all_hits, all_rows - all_hits))
        return Outcome(clustering.as_normal(statistic), effect)

    def clustering(self, leverages: Floats, residuals: Floats) -> SampleClustering:
        """Return the design effect of the groups on the sum of ``leverages * residuals``.

        It is the larger of two estimates. The intraclass correlation gives one even where no row
        is marked. The sandwich estimate also sees an effect that differs from group to group.
        """
        assert self.groups is not None
        by_correlation = self.correlation * np.bincount(self.groups, leverages) ** 2
        by_correlation += (1 - self.correlation) * np.bincount(self.groups, leverages**2)
        influences = leverages * residuals
        by_sandwich = np.bincount(self.groups, influences) ** 2
        effect = max(
            by_correlation.sum() / max((leverages**2).sum(), _TINY),
            by_sandwich.sum() / max((influences**2).sum(), _TINY),
        )
        if effect <= 1 + _TINY:
            return SampleClustering()
        # Satterthwaite's approximation. Only the part of the variance that groups add is uncertain.
        groups = effective_size(by_correlation.sum(), (by_correlation**2).sum())
        return SampleClustering(float(effect), float(max(groups - 1, 0) / (1 - 1 / effect) ** 2))


def g_statistic(hits: Any, misses: Any, all_hits: Any, all_misses: Any) -> Array:
    """Return the G statistic of some rows against the rest of all rows."""
    rows, all_rows = hits + misses, all_hits + all_misses
    cells = _x_log_x(hits) + _x_log_x(misses) + _x_log_x(all_hits - hits)
    cells += _x_log_x(all_misses - misses) - _x_log_x(rows) - _x_log_x(all_rows - rows)
    margins = _x_log_x(all_rows) - _x_log_x(all_hits) - _x_log_x(all_misses)
    return np.asarray(np.maximum(2 * (cells + margins), 0))


def directions(hits: Any, misses: Any, all_hits: Any, all_misses: Any) -> Array:
    """Return 1 where the odds are far above those of the rest, -1 where far below, or else 0."""
    inside, outside = hits * (all_misses - misses), misses * (all_hits - hits)
    is_above, is_below = inside > LEAST_ODDS_RATIO * outside, outside > LEAST_ODDS_RATIO * inside
    return np.asarray(np.subtract(is_above, is_below, dtype=np.int8))


def log_p_value(statistic: float) -> float:
    """Return the logarithm of the two-sided p-value for the square of a normal deviate."""
    from scipy import special

    return float(math.log(2) + special.log_ndtr(-math.sqrt(statistic)))


def critical_deviate(log_p: float) -> float:
    """Return the normal deviate whose two-sided p-value has this logarithm."""
    from scipy import special

    return float(-special.ndtri_exp(log_p - math.log(2)))


def _x_log_x(counts: Any) -> Any:
    return counts * np.log(np.maximum(counts, _TINY))
