"""A feature is distributed differently than in the reference."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from imbalance_plugin.arrays import Floats, Mask
from imbalance_plugin.audit.baselines import (
    SummaryCheck,
    feature_pairs,
    reference_of,
    their_summary,
)
from imbalance_plugin.audit.phrases import WITHHELD, percent, segment_name
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.labels import FEW_ROWS
from imbalance_plugin.columns.words import says_time
from imbalance_plugin.errors import listed
from imbalance_plugin.plugin_api.check import Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.distance import (
    PRECISION,
    are_numbers,
    cells,
    cumulative_shares,
    distance,
    same_precision,
    uncovered,
)
from imbalance_plugin.profile.numbers import LARGEST_AVERAGED
from imbalance_plugin.profile.profile import shown_value
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.stats.shares import Share

_BEYOND_DOUBT = 1e-9
_FEWEST_GROUPS = 5
# A shift of d standard deviations makes a distance of about half of d, or less.
_DISTANCE_A_DEVIATION = 0.5
_REMEDY = (
    "If the source has changed, mend it. If the rows were picked unevenly, weight them: "
    ".imbalance.with_weights(reference=...). Resampling the classes does not cure this."
)

_MOST_LEVELS = 50

_MOST_BARS = 8

Bar = tuple[str, float, float]


class CovariateShift(SummaryCheck):
    """A feature is distributed differently than in the reference."""

    yields_to = ("segment_coverage",)
    floors: ClassVar = {"covariate_shift": 0.1, "covariate_distance": 0.05}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        if not subject.shared(their_summary).rows:
            subject.skip("The reference has no rows.")
            return
        compared = subject.shared(feature_pairs)
        _note_limits(subject, compared)
        found = [finding for pair in compared.values() for finding in _judge(subject, *pair)]
        for finding in sorted(found, key=lambda each: -_size(each)):
            pair = compared[str(finding.column)]
            subject.log.shifts[finding.column] = functools.partial(_chart, finding, *pair)
            yield finding


def _only_moved_on(subject: Subject, theirs: Column) -> bool:
    """Tell a counter or a date, which differs from table to table as it should.

    A reference that is small, or was stored by 0.2.0, may have read it as a feature.
    """
    numbers = theirs.numbers
    never_repeats = numbers is not None and numbers.whole and not numbers.repeats
    if not (never_repeats or theirs.dtype in TEXT or says_time(theirs.name)):
        return False
    ours = subject.readings[theirs.name]
    is_time = ours.is_time and not theirs.dtype.is_temporal()
    return theirs.kind != "carried" and (is_time or (never_repeats and ours.identifies == "rows"))


def _note_limits(subject: Subject, compared: dict[str, tuple[Column, Column]]) -> None:
    reference, options = reference_of(subject), subject.options
    known = subject.shared(their_summary).columns
    unlike = [
        name
        for name in reference.features
        if not reference.matches(name) and known[name].kind != "carried"
    ]
    lacking = [name for name in options.choice.candidates if name not in reference.schema]
    pooled = [name for name, pair in compared.items() if _hides_much(subject, *pair)]
    unique = [name for name, (_, theirs) in compared.items() if _lists_nothing(theirs)]
    carried = [name for name, (_, theirs) in compared.items() if theirs.kind == "carried"]
    embeddings = [name for name, (ours, _) in compared.items() if ours.kind == "embedding"]
    for names, note in (
        (unlike, "left out {}, missing here or of another type than in the reference"),
        (lacking, "left out {}, which the reference lacks"),
        (carried, "compared only the nulls of {}, which the reference does not read as a feature"),
        (unique, "compared little but the nulls of {}, whose values are too rare to list"),
        (pooled, "compared the rarer levels of {} only as a whole"),
        (embeddings, "compared the embedding {} by one weighted average of its entries"),
    ):
        if names:
            subject.note(note.format(listed(names)))
    if unlike or pooled or any(_repeats_unlisted(compared[name][1]) for name in unique):
        subject.compared(False)
    if not compared and options.choice.by_default:
        subject.note("found no feature to compare with the reference")
    elif not compared:
        subject.skip("No column in features= can be compared with the reference.")
    for ours, _ in compared.values():
        if FEW_ROWS <= ours.rows < _FEWEST_GROUPS * ours.design_effect:
            subject.skip(
                f"Nearly all rows are in a few groups of {listed(options.group)}, so they tell "
                f"less than {_FEWEST_GROUPS} independent rows would."
            )


def _lists_nothing(column: Column) -> bool:
    return column.levels is not None and column.levels.rest > 0 and not column.levels.counts


def _repeats_unlisted(column: Column) -> bool:
    return column.levels is not None and not column.levels.is_nearly_unique


def _hides_much(subject: Subject, ours: Column, theirs: Column) -> bool:
    """Tell whether the pooled levels hold enough rows to hide a distance past the floor."""
    if theirs.levels is None or not theirs.levels.rest or _lists_nothing(theirs):
        return False
    pooled = cells(ours, theirs).theirs[-1] / theirs.rows
    return bool(pooled > subject.options.floors["covariate_distance"])


def _judge(subject: Subject, ours: Column, theirs: Column) -> Iterator[Finding]:
    floor = subject.options.floors["covariate_shift"]
    means = mean_shift(ours, theirs)
    # The mean of codes says nothing, and that of a flag repeats the share of its level.
    shifts = level_shifts(ours, theirs) + (means if theirs.levels is None else [])
    is_plain = any(abs(each.difference) > floor and each.p_value < _BEYOND_DOUBT for each in shifts)
    if theirs.levels is None and not is_plain:
        shifts += wild_values(ours, theirs)
    gap, gap_floor = distribution_gap(ours, theirs), subject.options.floors["covariate_distance"]
    large = [shift for shift in shifts if abs(shift.difference) > floor]
    if (large or gap.effect > gap_floor) and _only_moved_on(subject, theirs):
        subject.note(f"left out {ours.name!r}, which holds dates or numbers the rows")
        return
    subject.tested([gap.p_value, *(shift.p_value for shift in shifts)])
    subject.compared(
        gap.at_most < gap_floor
        and all(abs(shift.difference) + stats.Z * shift.error < floor for shift in shifts)
    )

    shift = min(large, key=lambda each: (each.p_value, -abs(each.difference)), default=None)
    gap_p_value = gap.p_value if gap.effect > gap_floor else 1.0
    if shift is not None and shift.p_value <= max(gap_p_value, _BEYOND_DOUBT):
        p_value = shift.p_value
        words = (
            f"{shift.words} in the reference, a standardized difference of {shift.difference:.2f}"
        )
    elif gap.effect > gap_floor:
        p_value = gap.p_value
        words = f"is at a distance of {gap.distance:.2f} from the reference: {gap.words}"
        shift = max(shifts, key=lambda each: abs(each.difference), default=None)
    else:
        return
    evidence = dict(means[0].evidence) if means and theirs.dtype.is_numeric() else {}
    evidence |= _evidence(shift) | {"distance": gap.distance, "uncovered": uncovered(ours, theirs)}
    yield Finding(
        column=ours.name,
        message=f"Column {ours.name!r} {words}.",
        remedy=_REMEDY,
        evidence=evidence,
        p_value=p_value,
        bias=True,
    )


def _evidence(shift: StandardizedShift | None) -> dict[str, Any]:
    if shift is None:
        return {}
    interval = [shift.difference + sign * stats.Z * shift.error for sign in (-1, 1)]
    return {
        **shift.evidence,
        "standardized_difference": shift.difference,
        "standardized_difference_interval": interval,
    }


def _size(finding: Finding) -> float:
    difference = abs(finding.evidence.get("standardized_difference", 0))
    return float(max(difference, finding.evidence["distance"] / _DISTANCE_A_DEVIATION))


@dataclass(frozen=True)
class StandardizedShift:
    """A standardized difference, with its standard error, and how to say it."""

    difference: float
    error: float
    p_value: float
    words: str
    evidence: dict[str, Any]


@dataclass(frozen=True)
class DistributionGap:
    """The ``distance`` of two whole distributions, and how to say where it lies.

    ``effect`` is the part of it that neither chance in many levels nor rounding explains, and
    ``at_most`` is the upper end of its interval.
    """

    distance: float
    effect: float
    at_most: float
    p_value: float
    words: str


def mean_shift(ours: Column, theirs: Column) -> list[StandardizedShift]:
    """Compare the means by a t-test, if both sides have numbers enough."""
    from scipy import special

    if ours.numbers is None or theirs.numbers is None:
        return []
    moments = [numbers.moments for numbers in same_precision(ours, theirs)]
    counts, means, variances = np.array([(m.count, m.mean, m.variance) for m in moments]).T
    if counts.min() < 2:
        return []
    variances *= counts / (counts - 1)
    sizes = counts / [column.design_effect for column in (ours, theirs)]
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
    return [StandardizedShift(gap / spread, error, p_value, words, evidence)]


def level_shifts(ours: Column, theirs: Column) -> list[StandardizedShift]:
    """Compare the share of null, and that of each of a category's commonest levels."""
    table = cells(ours, theirs)
    places = [at for at, level in enumerate(table.levels) if at < _MOST_LEVELS or level is None]
    if not places:
        return []
    levels = [table.levels[at] for at in places]
    named = _may_name(levels, ours, theirs)
    words = [
        f"is {segment_name(level) if may else WITHHELD}"
        for level, may in zip(levels, named, strict=True)
    ]
    shares = [
        Share(counts[places], column.rows, column.design_effects(levels))
        for counts, column in ((table.ours, ours), (table.theirs, theirs))
    ]
    return _share_shifts(
        shares,
        words,
        [{"value": level} if may else {} for level, may in zip(levels, named, strict=True)],
    )


def _may_name(levels: list[Any], ours: Column, theirs: Column) -> Mask:
    return ours.may_name(levels) | theirs.may_name(levels)


def _blurred(values: Floats, ours: Column, theirs: Column) -> Floats:
    """Return numbers of either side as a report may hold them."""
    both = replace(ours, numbers=operator.add(*same_precision(ours, theirs)))
    return both.blur(values)


def wild_values(ours: Column, theirs: Column) -> list[StandardizedShift]:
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
        Share(np.array([count]), column.rows, np.array([column.design_effect]))
        for count, column in zip(counts, (ours, theirs), strict=True)
    ]
    evidence = {"reference_range": theirs.blur(finite[[0, -1]])}
    low, high = (shown_value(value, theirs.dtype) for value in evidence["reference_range"])
    return _share_shifts(shares, [f"is far outside {low} to {high}"], [evidence])


def _share_shifts(
    shares: list[Share], words: list[str], evidence: list[dict[str, Any]]
) -> list[StandardizedShift]:
    """Compare our shares of some kinds of rows with the reference's."""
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


def distribution_gap(ours: Column, theirs: Column) -> DistributionGap:
    """Test the distance. No single value can move it by more than one row's share.

    The p-value is the tail bound of Kolmogorov and Smirnov's test. For categories it is
    McDiarmid's, on the distance beyond what chance gives on average.
    """
    found = distance(ours, theirs)
    variance = sum(column.design_effect / column.rows for column in (ours, theirs))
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
    return DistributionGap(found, effect, found + stats.Z * math.sqrt(variance) / 2, p_value, words)


def _widest_gap(ours: Column, theirs: Column) -> str:
    values, our_shares, their_shares = cumulative_shares(ours, theirs)
    gaps = np.abs(our_shares - their_shares)
    line, at = np.unravel_index(gaps.argmax(), gaps.shape)
    value = shown_value(_blurred(values[[at]], ours, theirs)[0], theirs.dtype)
    return (
        f"{percent(our_shares[line, at])} of the rows are {'at most' if line else 'below'} "
        f"{value}, against {percent(their_shares[line, at])}"
    )


def _chart(finding: Finding, ours: Column, theirs: Column) -> dict[str, Any]:
    """Give each range or level its ``name``, our ``share`` and the ``reference_share``."""
    found = _ranges(ours, theirs) if are_numbers(ours, theirs) else _levels(ours, theirs)
    bars = [
        {"name": name, "share": float(a / ours.rows), "reference_share": float(b / theirs.rows)}
        for name, a, b in found
        if a or b
    ]
    return {"column": finding.column, "distance": finding.evidence["distance"], "bars": bars}


def _levels(ours: Column, theirs: Column) -> list[Bar]:
    """Show the levels that differ most, in the order of their sizes."""
    table = cells(ours, theirs)
    gaps = np.abs(table.ours / ours.rows - table.theirs / theirs.rows)[: len(table.levels)]
    order = np.argsort(-gaps, kind="stable")
    shown = np.sort(order[_may_name(table.levels, ours, theirs)[order]][:_MOST_BARS])
    bars = [(segment_name(table.levels[at]), table.ours[at], table.theirs[at]) for at in shown]
    others = ours.rows - table.ours[shown].sum(), theirs.rows - table.theirs[shown].sum()
    return [*bars, ("other values", *others)]


def _ranges(ours: Column, theirs: Column) -> list[Bar]:
    """Cut where both sides have rows, so that one a hundred times too large is still in view."""
    sides = same_precision(ours, theirs)
    cuts = np.union1d(*(side.knots for side in sides))
    is_menu = len(cuts) <= _MOST_BARS and all(side.is_exact for side in sides)
    if is_menu and np.array_equal(cuts, _blurred(cuts, ours, theirs)):
        names, cuts = [shown_value(value, theirs.dtype) for value in cuts], cuts[:-1]
    else:
        mixed = sum(side.ranks(cuts)[1] / side.count for side in sides) / 2
        places = np.searchsorted(mixed, np.arange(1, _MOST_BARS) / _MOST_BARS)
        cuts = _rounded(
            np.unique(_blurred(cuts[places], ours, theirs)), whole=all(side.whole for side in sides)
        )
        edges = [shown_value(cut, theirs.dtype) for cut in cuts]
        names = [f"up to {edge}" for edge in edges] + [f"over {edges[-1]}"]
    counts = (np.diff([0, *side.ranks(cuts)[1], side.count]).clip(0) for side in sides)
    return [*zip(names, *counts, strict=True), ("null", ours.nulls, theirs.nulls)]


def _rounded(cuts: Floats, *, whole: bool) -> Floats:
    """Keep one digit more than it takes to tell each cut from its neighbors."""
    gaps = np.diff(cuts)
    nearest = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps)) if len(gaps) else [1e-6]
    digits = (1 - math.floor(math.log10(gap)) for gap in nearest)
    return np.unique(
        [round(float(cut), min(n, 0) if whole else n) for cut, n in zip(cuts, digits, strict=True)]
    )
