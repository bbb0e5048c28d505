"""The tests by which a feature is compared with the reference's: mean, levels and distribution."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from imbalance_plugin.audit import statistics as stats
from imbalance_plugin.audit.phrases import percent, segment_name
from imbalance_plugin.audit.statistics import Share
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.distance import (
    PRECISION,
    are_numbers,
    cells,
    cumulative_shares,
    distance,
    same_precision,
)
from imbalance_plugin.profile.numbers import LARGEST_AVERAGED
from imbalance_plugin.profile.text import shown_value

_MOST_LEVELS = 50


@dataclass(frozen=True)
class Shift:
    """A standardized difference, with its standard error, and how to say it."""

    difference: float
    error: float
    p_value: float
    words: str
    evidence: dict[str, Any]


@dataclass(frozen=True)
class Gap:
    """The ``distance`` of two whole distributions, and how to say where it lies.

    ``effect`` is the part of it that neither chance in many levels nor rounding explains, and
    ``at_most`` is the upper end of its interval.
    """

    distance: float
    effect: float
    at_most: float
    p_value: float
    words: str


def mean_shift(ours: Column, theirs: Column) -> list[Shift]:
    """Compare the means by a t-test, if both sides have numbers enough."""
    from scipy import special

    if ours.numbers is None or theirs.numbers is None:
        return []
    moments = [numbers.moments for numbers in same_precision(ours, theirs)]
    counts, means, variances = np.array([(m.count, m.mean, m.variance) for m in moments]).T
    if counts.min() < 2:
        return []
    variances *= counts / (counts - 1)
    sizes = counts / [column.clustering.design_effect for column in (ours, theirs)]
    gap, spread = means[0] - means[1], np.sqrt(variances.mean())
    if not spread:
        spread = abs(gap) / 2 or 1.0
    # Welch's test and the pooled one are each too eager in one tail of a skewed column.
    pooled = np.average(variances, weights=sizes) * (1 / sizes).sum()
    error = np.sqrt(max((variances / sizes).sum(), pooled)) / spread
    error = error or float(np.sqrt((1 / sizes).sum()))
    p_value = 2 * special.stdtr(max(sizes.min() - 1, 1), -abs(gap) / spread / error)
    if ours.dtype.is_numeric():
        words = f"has a mean of {means[0]:,.6g}, against {means[1]:,.6g}"
    else:
        words = f"is {'higher' if gap > 0 else 'lower'} on average than"
    evidence = {"mean": means[0], "reference_mean": means[1]}
    return [Shift(gap / spread, error, p_value, words, evidence)]


def level_shifts(ours: Column, theirs: Column) -> list[Shift]:
    """Compare the share of null, and that of each of a category's commonest levels."""
    table = cells(ours, theirs)
    places = [at for at, level in enumerate(table.levels) if at < _MOST_LEVELS or level is None]
    if not places:
        return []
    levels = [table.levels[at] for at in places]
    words = [f"is {segment_name(level)}" for level in levels]
    shares = [
        Share(counts[places], column.rows, column.clustering.design_effects(levels))
        for counts, column in ((table.ours, ours), (table.theirs, theirs))
    ]
    return _share_shifts(shares, words, [{"value": level} for level in levels])


def wild_values(ours: Column, theirs: Column) -> list[Shift]:
    """Compare the share that is infinite, or outside the reference's range by over its width.

    A few such values hardly move the distribution, and they widen the error of the mean as much as
    they move it.
    """
    if ours.numbers is None or theirs.numbers is None:
        return []
    sides = same_precision(ours, theirs)
    finite = sides[1].knots[np.abs(sides[1].knots) < LARGEST_AVERAGED]
    if len(finite) < 2:
        return []
    limits = finite[[0, -1]] + np.ptp(finite) * np.array([-1, 1])
    counts = [round(numbers.count_outside(*limits)) for numbers in sides]
    if counts[0] * theirs.rows <= counts[1] * ours.rows:
        return []
    shares = [
        Share(np.array([count]), column.rows, np.array([column.clustering.design_effect]))
        for count, column in zip(counts, (ours, theirs), strict=True)
    ]
    low, high = (shown_value(value, theirs.dtype) for value in finite[[0, -1]])
    evidence = {"reference_range": finite[[0, -1]]}
    return _share_shifts(shares, [f"is far outside {low} to {high}"], [evidence])


def _share_shifts(
    shares: list[Share], words: list[str], evidence: list[dict[str, Any]]
) -> list[Shift]:
    """Compare our shares of some kinds of rows with the reference's."""
    first, second = (share.value for share in shares)
    spread = np.sqrt((first * (1 - first) + second * (1 - second)) / 2)
    differences = (first - second) / np.where(spread > 0, spread, 0.5)
    errors = np.sqrt(sum(share.design_effect / share.rows for share in shares))
    p_values = stats.two_share_test(*shares)
    return [
        Shift(
            differences[at],
            errors[at],
            p_values[at],
            f"{words[at]} in {percent(first[at])} of the rows, against {percent(second[at])}",
            {**evidence[at], "share": first[at], "reference_share": second[at]},
        )
        for at in range(len(words))
    ]


def distribution_gap(ours: Column, theirs: Column) -> Gap:
    """Test the distance. No single value can move it by more than one row's share.

    The p-value is the tail bound of Kolmogorov and Smirnov's test. For categories it is
    McDiarmid's, on the distance beyond what chance gives on average.
    """
    found = distance(ours, theirs)
    variance = sum(column.clustering.design_effect / column.rows for column in (ours, theirs))
    if are_numbers(ours, theirs):
        is_exact = all(numbers.is_exact for numbers in same_precision(ours, theirs))
        # Thinned curves are a little apart even where their rows are alike.
        by_chance, words = 0.0 if is_exact else PRECISION, _widest_gap(ours, theirs)
        effect = found if found > by_chance else 0.0
    else:
        table = cells(ours, theirs)
        shares = (table.ours + table.theirs) / (ours.rows + theirs.rows)
        by_chance = float(np.sqrt(shares * (1 - shares).clip(0) * variance).sum() / 2)
        effect = math.sqrt(max(found**2 - by_chance**2, 0))
        words = f"{percent(found)} of the rows would need another value to match"
    p_value = min(1.0, 2 * math.exp(-2 * max(found - by_chance, 0) ** 2 / variance))
    return Gap(found, effect, found + stats.Z * math.sqrt(variance) / 2, p_value, words)


def _widest_gap(ours: Column, theirs: Column) -> str:
    values, our_shares, their_shares = cumulative_shares(ours, theirs)
    gaps = np.abs(our_shares - their_shares)
    line, at = np.unravel_index(gaps.argmax(), gaps.shape)
    return (
        f"{percent(our_shares[line, at])} of the rows are {'at most' if line else 'below'} "
        f"{shown_value(values[at], theirs.dtype)}, against {percent(their_shares[line, at])}"
    )
