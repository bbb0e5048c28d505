"""Tests and intervals for shares (proportions). They take arrays, and allow for design effects.

SciPy is imported where it is used: a plain gate needs none of it, and it is slow to load.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from imbalance_plugin.arrays import Array
from imbalance_plugin.stats.share_intervals import wilson_bound

ALPHA = 0.01
"""The level at which a report's tests are corrected. Findings with no p-value are not covered."""

BEYOND_CHANCE = 0.001
"""A test stops a call only if chance would give its result more seldom than this."""

Z = NormalDist().inv_cdf(1 - ALPHA / 2)

# The G-test is an approximation, and Fisher's exact test is slow. So the exact one is used only if
# a cell has fewer rows than this, and the G-test's p-value is within ten times of `ALPHA`.
_SMALL_CELL = 1000
_MIGHT_MATTER = 10 * ALPHA


@dataclass(frozen=True)
class Share:
    """``hits`` out of ``rows``, of which ``design_effect`` rows are worth one independent row."""

    hits: Any
    rows: Any
    design_effect: Any = 1.0

    @property
    def value(self) -> Array:
        return np.asarray(self.hits / np.where(self.rows > 0, self.rows, 1))

    @property
    def cells(self) -> tuple[Array, Array]:
        """The effective numbers of hits and of misses."""
        misses = np.maximum(self.rows - self.hits, 0)
        return np.asarray(self.hits / self.design_effect), np.asarray(misses / self.design_effect)

    def interval(self) -> Array:
        """Return the interval at the level ``1 - ALPHA``, along a last axis."""
        hits, misses = np.broadcast_arrays(*self.cells)
        cells = pl.DataFrame({"hits": hits.ravel(), "misses": misses.ravel()}).cast(pl.Float64)

        def low(inside: str, outside: str) -> pl.Expr:
            bound = wilson_bound(pl.col(inside), pl.col(outside), 1 - ALPHA)
            return pl.when(pl.col(inside) > 0).then(bound).otherwise(0.0)

        ends = cells.select(low=low("hits", "misses"), high=1 - low("misses", "hits"))
        return ends.to_numpy(writable=True).reshape(*hits.shape, 2)


def binomial_test(share: Share, expected: Array) -> Array:
    """The exact two-sided test of a share against a known one."""
    from scipy import special

    hits, misses = share.cells
    above = np.where(hits > 0, special.betainc(hits, misses + 1, expected), 1)
    below = np.where(misses > 0, special.betainc(misses, hits + 1, 1 - expected), 1)
    return np.asarray(np.minimum(1, 2 * np.minimum(above, below)))


def two_share_test(first: Share, second: Share) -> Array:
    """The two-sided test that two shares are equal: Fisher's if counts are small, else a G-test."""
    from scipy import special

    cells = np.rint(np.broadcast_arrays(*first.cells, *second.cells))
    shape = cells.shape[1:]
    a, b, c, d = cells = cells.reshape(4, -1)
    total = a + b + c + d
    margins = np.array([a + b, c + d, a + c, b + d])
    g = (
        special.xlogy(cells, cells).sum(0)
        - special.xlogy(margins, margins).sum(0)
        + special.xlogy(total, total)
    )
    p = special.chdtrc(1, np.maximum(2 * g, 0))
    exact = (cells.min(0) < _SMALL_CELL) & (p < _MIGHT_MATTER)
    if exact.any():
        rows, hits, total, a = (a + b)[exact], (a + c)[exact], total[exact], a[exact]
        above = at_least(a, total, hits, rows)
        below = at_least(rows - a, total, total - hits, rows)
        p[exact] = np.minimum(1, 2 * np.minimum(above, below))
    return np.asarray(p.reshape(shape))


def at_least(hits: ArrayLike, total: ArrayLike, marked: ArrayLike, drawn: ArrayLike) -> Array:
    """Return the chance of ``hits`` or more marked rows among rows drawn without replacement."""
    from scipy import stats

    return np.asarray(stats.hypergeom.sf(np.asarray(hits) - 1, total, marked, drawn))


def ratio(first: ArrayLike, second: ArrayLike) -> Array:
    """Divide, taking two zeros or two infinities as equal."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.equal(first, second), 1.0, np.divide(first, second))


def odds(share: ArrayLike) -> Array:
    return ratio(share, 1 - np.asarray(share))


def fold_change(ratios: ArrayLike) -> Array:
    """Return each ratio or its inverse, whichever is at least 1."""
    return np.asarray(np.maximum(ratios, ratio(1.0, ratios)))


def ratio_interval(first: Share, second: Share, *, of_odds: bool = False) -> Array:
    """Bound the ratio of two shares or odds on the log scale, with half a row added to cells."""
    a, b, c, d = (cell + 0.5 for cell in (*first.cells, *second.cells))
    if of_odds:
        center, variance = a * d / (b * c), 1 / a + 1 / b + 1 / c + 1 / d
    else:
        center = a * (c + d) / (c * (a + b))
        variance = 1 / a - 1 / (a + b) + 1 / c - 1 / (c + d)
    factor = np.exp(Z * np.sqrt(variance))
    low = np.where((a == 0.5) | (of_odds & (d == 0.5)), 0, center / factor)
    high = np.where((c == 0.5) | (of_odds & (b == 0.5)), np.inf, center * factor)
    return np.stack([low, high], axis=-1)


def strongest_first(effects: Array, floor: float, p_values: Array) -> list[tuple[int, ...]]:
    """Return the indices of significant tests whose effect reaches ``floor``, by rising p-value."""
    places = np.argwhere((effects >= floor * (1 - 1e-9)) & (p_values <= ALPHA))
    return sorted(map(tuple, places.tolist()), key=lambda at: (p_values[at], -effects[at]))


def holm_cutoff(p_values: Sequence[float]) -> float:
    """Return the largest p-value that Holm's method rejects, or -1 if it rejects none."""
    return float(np.asarray(p_values)[holm_adjusted(p_values) <= ALPHA].max(initial=-1))


def holm_adjusted(p_values: ArrayLike) -> Array:
    """Raise each p-value to allow for the number of tests (Holm, 1979). NaN counts as 1."""
    values = np.nan_to_num(np.asarray(p_values, np.float64), nan=1.0)
    order = np.argsort(values, kind="stable")
    adjusted = np.empty(len(values))
    adjusted[order] = np.maximum.accumulate(values[order] * np.arange(len(values), 0, -1))
    return np.minimum(adjusted, 1)
