"""Two-sample tests of one column: of its mean, its levels, its outliers and its distribution."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from imbalance_plugin.audit.shift_chart import blurred_for_both, may_name_either
from imbalance_plugin.columns.privacy import MANY_LEVELS
from imbalance_plugin.columns.values import LARGEST_AVERAGED
from imbalance_plugin.phrases import WITHHELD, percent, segment_name, shown_value
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.distance import (
    PRECISION,
    are_numbers,
    cells,
    cumulative_shares,
    distance,
    same_precision,
    standardized_gap,
)
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.stats.shares import Share

DEFAULT_FLOOR = 0.1
"""Under this standardized difference, covariates count as balanced by the usual rule."""

# Shares below 5% are compared as ratios, and a threefold one counts as much as the default floor.
_RARE_SHARE, _RARE_RATIO = 0.05, 3


@dataclass(frozen=True)
class StandardizedShift:
    """A standardized difference, with its standard error, and how to say it."""

    difference: float
    error: float
    p_value: float
    words: str
    evidence: dict[str, Any]
    ratio: float = 1

    @property
    def size(self) -> float:
        """What counts toward the floor. A rare share hardly differs in deviations."""
        return max(abs(self.difference), DEFAULT_FLOOR * math.log(self.ratio, _RARE_RATIO))


@dataclass(frozen=True)
class DistributionGap:
    """The ``distance`` of two whole distributions.

    ``effect`` is the part of it that neither chance in many levels nor rounding explains, and
    ``at_most`` is the upper end of its interval.
    """

    distance: float
    effect: float
    at_most: float
    p_value: float


def mean_shift(current: Column, reference: Column) -> list[StandardizedShift]:
    """Compare the means by a t-test, if both sides have numbers enough."""
    if current.numbers is None or reference.numbers is None:
        return []
    first, second = moments = [numbers.moments for numbers in same_precision(current, reference)]
    if min(first.count, second.count) < 2:
        return []
    if current.dtype.is_numeric():
        words = f"has a mean of {first.mean:,.6g}, against {second.mean:,.6g}"
    else:
        words = f"is {'higher' if first.mean > second.mean else 'lower'} on average than"
    found = standardized_gap(moments, [column.design_effect for column in (current, reference)])
    return [StandardizedShift(*found, words, {"mean": first.mean, "reference_mean": second.mean})]


def level_shifts(current: Column, reference: Column) -> list[StandardizedShift]:
    """Compare the share of null, and that of each of a category's commonest levels."""
    table = cells(current, reference)
    places = [at for at, level in enumerate(table.levels) if at < MANY_LEVELS or level is None]
    if not places:
        return []
    levels = [table.levels[at] for at in places]
    named = may_name_either(levels, current, reference)
    words = [
        f"is {segment_name(level) if may else WITHHELD}"
        for level, may in zip(levels, named, strict=True)
    ]
    shares = [
        Share(counts[places], column.rows, column.design_effects(levels))
        for counts, column in ((table.current, current), (table.reference, reference))
    ]
    evidence = [{"value": level} if may else {} for level, may in zip(levels, named, strict=True)]
    ratios = stats.fold_change(stats.ratio(*((each.hits + 1) / each.rows for each in shares)))
    is_rare = np.maximum(*(each.value for each in shares)) < _RARE_SHARE
    return [
        replace(shift, ratio=ratio)
        for shift, ratio in zip(
            _share_shifts(shares, words, evidence), np.where(is_rare, ratios, 1), strict=True
        )
    ]


def wild_values(current: Column, reference: Column) -> list[StandardizedShift]:
    """Compare the share that is infinite, or outside the reference's range by over its width.

    A few such values hardly move the distribution, and they widen the error of the mean as much as
    they move it.
    """
    if current.numbers is None or reference.numbers is None:
        return []
    sides = same_precision(current, reference)
    finite = sides[1].knots[np.abs(sides[1].knots) < LARGEST_AVERAGED]
    if len(finite) < 2:
        return []
    limits = finite[[0, -1]] + np.ptp(finite) * np.array([-1, 1])
    counts = [round(numbers.count_outside(*limits)) for numbers in sides]
    if counts[0] * reference.rows <= counts[1] * current.rows:
        return []
    shares = [
        Share(np.array([count]), column.rows, np.array([column.design_effect]))
        for count, column in zip(counts, (current, reference), strict=True)
    ]
    evidence = {"reference_range": reference.blur(finite[[0, -1]])}
    low, high = (shown_value(value, reference.dtype) for value in evidence["reference_range"])
    return _share_shifts(shares, [f"is far outside {low} to {high}"], [evidence])


def _share_shifts(
    shares: list[Share], words: list[str], evidence: list[dict[str, Any]]
) -> list[StandardizedShift]:
    """Compare the current shares of some kinds of rows with the reference's."""
    first, second = (share.value for share in shares)
    spread = np.sqrt((first * (1 - first) + second * (1 - second)) / 2)
    differences = (first - second) / np.where(spread > 0, spread, 0.5)
    errors = np.sqrt(sum(share.design_effect / share.rows for share in shares))
    p_values = stats.two_share_test(*shares)
    return [
        StandardizedShift(
            differences[at],
            errors[at],
            p_values[at],
            f"{words[at]} in {percent(first[at])} of the rows, against {percent(second[at])}",
            {**evidence[at], "share": first[at], "reference_share": second[at]},
        )
        for at in range(len(words))
    ]


def distribution_gap(current: Column, reference: Column) -> DistributionGap:
    """Test the distance. No single value can move it by more than one row's share.

    The p-value is the tail bound of Kolmogorov and Smirnov's test. For categories it is
    McDiarmid's, on the distance beyond what chance gives on average.
    """
    found = distance(current, reference)
    variance = sum(column.design_effect / column.rows for column in (current, reference))
    if are_numbers(current, reference):
        is_exact = all(numbers.is_exact for numbers in same_precision(current, reference))
        # Thinned curves are a little apart even where their rows are alike.
        by_chance = 0.0 if is_exact else PRECISION
        effect = found if found > by_chance else 0.0
    else:
        table = cells(current, reference)
        shares = (table.current + table.reference) / (current.rows + reference.rows)
        by_chance = float(np.sqrt(shares * (1 - shares).clip(0) * variance).sum() / 2)
        effect = math.sqrt(max(found**2 - by_chance**2, 0))
    p_value = min(1.0, 2 * math.exp(-2 * max(found - by_chance, 0) ** 2 / variance))
    return DistributionGap(found, effect, found + stats.Z * math.sqrt(variance) / 2, p_value)


def where_they_differ(current: Column, reference: Column) -> str:
    """Say what makes the distance: the widest gap between numbers, or the share of other levels."""
    if not are_numbers(current, reference):
        share = percent(distance(current, reference))
        return f"{share} of the rows would have to change their value to match the reference"
    values, current_shares, reference_shares = cumulative_shares(current, reference)
    gaps = np.abs(current_shares - reference_shares)
    line, at = np.unravel_index(gaps.argmax(), gaps.shape)
    value = shown_value(blurred_for_both(values[[at]], current, reference)[0], reference.dtype)
    return (
        f"{percent(current_shares[line, at])} of the rows are {'at most' if line else 'below'} "
        f"{value}, against {percent(reference_shares[line, at])}"
    )
