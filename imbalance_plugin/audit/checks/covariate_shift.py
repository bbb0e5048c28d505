"""A feature is distributed differently than in the reference."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from imbalance_plugin.audit.baselines import (
    SummaryCheck,
    feature_pairs,
    history_of,
    reference_of,
    their_summary,
)
from imbalance_plugin.audit.gross import gross_change, respelling
from imbalance_plugin.audit.phrases import WITHHELD, percent, segment_name
from imbalance_plugin.audit.shift_chart import blurred_for_both, may_name_either, shift_chart
from imbalance_plugin.audit.unusual import unusual
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.schema.accumulators import SMALLEST_DATE
from imbalance_plugin.columns.values import LARGEST_AVERAGED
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
    standardized_gap,
    uncovered,
)
from imbalance_plugin.profile.history import FEWEST_PERIODS
from imbalance_plugin.profile.profile import shown_value
from imbalance_plugin.settings import FEW_ROWS
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.stats.shares import Share

_BEYOND_DOUBT = 1e-9
_FEWEST_GROUPS = 5
_A_FEW = 0.1
# Rare shares are compared as ratios, and this one counts as much as the default floor.
_RARE_RATIO, _DEFAULT_FLOOR = 3, 0.1
# A shift of d standard deviations makes a distance of about half of d, or less.
_DISTANCE_A_DEVIATION = 0.5
_REMEDY = (
    "If the source has changed, mend it. If the rows were picked unevenly, weight them: "
    ".imbalance.with_weights(reference=...). Resampling the classes does not cure this."
)
_BY_PERIOD = (
    "If every period differs a little, learn by how much: make the reference a profile with time=, "
    f"of {FEWEST_PERIODS} periods or more."
)

_MOST_LEVELS = 50


class CovariateShift(SummaryCheck):
    """A feature is distributed differently than in the reference."""

    yields_to = ("segment_coverage", "broken_key")
    floors: ClassVar = {"covariate_shift": 0.1, "covariate_distance": 0.05}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        if not subject.shared(their_summary).rows:
            subject.skip("The reference has no rows.")
            return
        compared = subject.shared(feature_pairs)
        _note_limits(subject, compared)
        history = subject.shared(their_summary).history
        # A history that is still short can tell the month from a measurement.
        compared = {
            name: pair
            for name, pair in compared.items()
            if not (history and history.follows_the_clock(name) and pair[0].has_values)
        }
        if subject.shared(history_of) is not None:
            yield from _by_history(subject, compared)
            return
        found = [finding for pair in compared.values() for finding in _judge(subject, *pair)]
        for finding in sorted(found, key=lambda each: -_size(each)):
            pair = compared[str(finding.column)]
            subject.log.shifts[finding.column] = functools.partial(shift_chart, finding, *pair)
            yield finding


def _by_history(subject: Subject, compared: dict[str, tuple[Column, Column]]) -> Iterator[Finding]:
    """Add what no statistic of a period shows: new spellings, and a few wild values."""
    found = {each.column: each for each in unusual(subject, "covariate_shift")}
    floor = subject.given_floors.get("covariate_shift", 0)
    for name, (current, reference) in compared.items():
        if spelling := respelling(current, reference, subject.shared(history_of)):
            first = found.get(name) or Finding(
                severity="error", column=name, message="", remedy=_REMEDY, bias=True
            )
            evidence = {**first.evidence, "statistic": "spelling"}
            found[name] = replace(
                first, message=f"{spelling} {first.message}".strip(), evidence=evidence
            )
        elif reference.levels is None and (
            name not in found or found[name].evidence["statistic"] == "quantile"
        ):
            for shift in wild_values(current, reference):
                # Many such values are a drift, which the periods have found to be usual.
                is_few = shift.evidence["share"] < _A_FEW
                is_sure = shift.p_value < _BEYOND_DOUBT and shift.difference > floor
                if is_few and is_sure and not _only_moved_on(subject, reference):
                    subject.log.histories.pop(name, None)
                    found[name] = Finding(
                        severity="error",
                        column=name,
                        message=f"Column {name!r} {shift.words} in the reference.",
                        remedy=_REMEDY,
                        evidence=_evidence(shift),
                        bias=True,
                    )
    yield from found.values()


def _only_moved_on(subject: Subject, reference: Column) -> bool:
    """Tell a counter or a date, which differs from table to table as it should.

    A reference that is small, or was stored by 0.2.0, may have read it as a feature.
    """
    numbers = reference.numbers
    never_repeats = numbers is not None and numbers.whole and not numbers.repeats
    may_be_dates = numbers is not None and numbers.knots.max() >= SMALLEST_DATE
    if not (never_repeats or may_be_dates or reference.dtype in TEXT):
        return False
    current = subject.readings[reference.name]
    is_time = current.is_time and not reference.dtype.is_temporal()
    return reference.kind != "carried" and (
        is_time or (never_repeats and current.identifies == "rows")
    )


def _note_limits(subject: Subject, compared: dict[str, tuple[Column, Column]]) -> None:
    reference, options = reference_of(subject), subject.options
    known = subject.shared(their_summary).columns
    unlike = [
        name
        for name in reference.features
        if name not in compared and known[name].kind != "carried"
    ]
    lacking = [name for name in options.choice.candidates if name not in reference.schema]
    pooled = [name for name, pair in compared.items() if _hides_much(subject, *pair)]
    unique = [name for name, (_, reference) in compared.items() if _lists_nothing(reference)]
    carried = [name for name in compared if name in known and known[name].kind == "carried"]
    embeddings = [name for name, (current, _) in compared.items() if current.kind == "embedding"]
    for names, note in (
        (unlike, "left out {}, missing here or of another type than in the reference"),
        (lacking, "left out {}, which the reference lacks"),
        (carried, "compared only the nulls of {}, which the reference does not read as a feature"),
        (unique, "compared the values of {} only as a whole, since they are too rare to list"),
        (pooled, "compared the rarer levels of {} only as a whole"),
        (embeddings, "compared the embedding {} by one weighted average of its entries"),
    ):
        if names:
            subject.note(note.format(listed(names)))
    if unlike or pooled or any(_repeats_unlisted(compared[name][1]) for name in unique):
        subject.compared(False)
    if not compared.keys() & known.keys() and options.choice.by_default:
        subject.note("found no feature to compare with the reference")
    elif not compared.keys() & known.keys():
        subject.skip("No column in features= can be compared with the reference.")
    for current, _ in compared.values() if options.group and not subject.shared(history_of) else ():
        if FEW_ROWS <= current.rows < _FEWEST_GROUPS * current.design_effect:
            subject.skip(
                f"Nearly all rows are in a few groups of {listed(options.group)}, so they tell "
                f"less than {_FEWEST_GROUPS} independent rows would."
            )


def _lists_nothing(column: Column) -> bool:
    return column.levels is not None and column.levels.rest > 0 and not column.levels.counts


def _repeats_unlisted(column: Column) -> bool:
    levels = column.levels
    return levels is not None and not (levels.is_nearly_unique and column.dtype in TEXT)


def _hides_much(subject: Subject, current: Column, reference: Column) -> bool:
    """Tell whether the pooled levels hold enough rows to hide a distance past the floor."""
    if reference.levels is None or not reference.levels.rest or _lists_nothing(reference):
        return False
    table = cells(current, reference)
    pooled = table.reference[len(table.levels) :].sum() / reference.rows
    return bool(pooled > subject.options.floors["covariate_distance"])


def _judge(subject: Subject, current: Column, reference: Column) -> Iterator[Finding]:
    floor = subject.options.floors["covariate_shift"]
    means = mean_shift(current, reference)
    # The mean of codes says nothing, and that of a flag repeats the share of its level.
    shifts = level_shifts(current, reference) + (means if reference.levels is None else [])
    is_plain = any(abs(each.difference) > floor and each.p_value < _BEYOND_DOUBT for each in shifts)
    if reference.levels is None and not is_plain:
        shifts += wild_values(current, reference)
    gap, gap_floor = (
        distribution_gap(current, reference),
        subject.options.floors["covariate_distance"],
    )
    large = [shift for shift in shifts if shift.size > floor]
    if (large or gap.effect > gap_floor) and _only_moved_on(subject, reference):
        subject.note(f"left out {current.name!r}, which holds dates or numbers the rows")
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
    evidence = dict(means[0].evidence) if means and reference.dtype.is_numeric() else {}
    evidence |= _evidence(shift) | {
        "distance": gap.distance,
        "uncovered": uncovered(current, reference),
    }
    gross = gross_change(current, reference, gap.effect)
    yield Finding(
        severity="error" if gross else "warning",
        column=current.name,
        message=f"Column {current.name!r} {words}. {gross}".strip(),
        remedy=_REMEDY if gross else f"{_REMEDY} {_BY_PERIOD}",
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
    ratio: float = 1

    @property
    def size(self) -> float:
        """What counts toward the floor. A rare share hardly differs in deviations."""
        return max(abs(self.difference), _DEFAULT_FLOOR * math.log(self.ratio, _RARE_RATIO))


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
    places = [at for at, level in enumerate(table.levels) if at < _MOST_LEVELS or level is None]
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
    is_rare = np.maximum(*(each.value for each in shares)) < _A_FEW / 2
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
        by_chance, words = 0.0 if is_exact else PRECISION, _widest_gap(current, reference)
        effect = found if found > by_chance else 0.0
    else:
        table = cells(current, reference)
        shares = (table.current + table.reference) / (current.rows + reference.rows)
        by_chance = float(np.sqrt(shares * (1 - shares).clip(0) * variance).sum() / 2)
        effect = math.sqrt(max(found**2 - by_chance**2, 0))
        words = f"{percent(found)} of the rows would need another value to match"
    p_value = min(1.0, 2 * math.exp(-2 * max(found - by_chance, 0) ** 2 / variance))
    return DistributionGap(found, effect, found + stats.Z * math.sqrt(variance) / 2, p_value, words)


def _widest_gap(current: Column, reference: Column) -> str:
    values, current_shares, reference_shares = cumulative_shares(current, reference)
    gaps = np.abs(current_shares - reference_shares)
    line, at = np.unravel_index(gaps.argmax(), gaps.shape)
    value = shown_value(blurred_for_both(values[[at]], current, reference)[0], reference.dtype)
    return (
        f"{percent(current_shares[line, at])} of the rows are {'at most' if line else 'below'} "
        f"{value}, against {percent(reference_shares[line, at])}"
    )
