"""A feature is distributed differently than in the reference."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, ClassVar

from imbalance_plugin.audit import statistics as stats
from imbalance_plugin.audit.both_sides import (
    SummaryCheck,
    feature_pairs,
    reference_of,
    their_summary,
)
from imbalance_plugin.audit.shifts import (
    Shift,
    distribution_gap,
    level_shifts,
    mean_shift,
    wild_values,
)
from imbalance_plugin.errors import listed
from imbalance_plugin.frames.columns import column_code
from imbalance_plugin.frames.labels import FEW_ROWS
from imbalance_plugin.plugins.check import Finding
from imbalance_plugin.plugins.subject import Subject
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.distance import cells, uncovered

_BEYOND_DOUBT = 1e-9
_FEWEST_GROUPS = 5
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# A shift of d standard deviations makes a distance of about half of d, or less.
_DISTANCE_A_DEVIATION = 0.5
_REMEDY = (
    "If the source has changed, mend it. If the rows were picked unevenly, weight them: "
    ".imbalance.with_weights(reference=...). Resampling the classes does not cure this."
)


class CovariateShift(SummaryCheck):
    """A feature is distributed differently than in the reference."""

    floors: ClassVar = {"covariate_shift": 0.1, "covariate_distance": 0.05}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        if not subject.shared(their_summary).rows:
            subject.skip("The reference has no rows.")
            return
        pairs = subject.shared(feature_pairs)
        counters = [name for name, pair in pairs.items() if _is_counter(subject, *pair)]
        compared = {name: pair for name, pair in pairs.items() if name not in counters}
        _note_limits(subject, compared, counters)
        found = [finding for pair in compared.values() for finding in _judge(subject, *pair)]
        yield from sorted(found, key=lambda each: -_size(each))


def _is_counter(subject: Subject, *sides: Column) -> bool:
    """Tell a row number with no telling name, which differs from table to table as it should."""
    numbers = [side.numbers for side in sides if side.kind == "whole" and side.numbers is not None]
    return (
        sides[0].name not in subject.options.choice.kinds
        and len(numbers) == len(sides)
        and all(each.whole and not each.repeats for each in numbers)
        and any(each.counts_rows for each in numbers)  # The other may be a thin sample.
    )


def _note_limits(
    subject: Subject, compared: dict[str, tuple[Column, Column]], counters: list[str]
) -> None:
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
    embeddings = [name for name, (ours, _) in compared.items() if ours.kind == "embedding"]
    for names, note in (
        (unlike, "left out {}, missing here or of another type than in the reference"),
        (lacking, "left out {}, which the reference lacks"),
        (counters, "left out {}, which seems to number the rows"),
        (unique, "compared little but the nulls of {}, whose values are nearly unique"),
        (pooled, "compared the rarer levels of {} only as a whole"),
        (embeddings, "compared the embedding {} by one weighted average of its entries"),
    ):
        if names:
            subject.note(note.format(listed(names)))
    if unlike or pooled:
        subject.compared(False)
    if not compared and options.choice.by_default:
        subject.note("found no feature to compare with the reference")
    elif not compared:
        subject.skip("No column in features= can be compared with the reference.")
    for ours, _ in compared.values():
        if FEW_ROWS <= ours.rows < _FEWEST_GROUPS * ours.clustering.design_effect:
            subject.skip(
                f"Nearly all rows are in a few groups of {listed(options.group)}, so they tell "
                f"less than {_FEWEST_GROUPS} independent rows would."
            )


def _lists_nothing(column: Column) -> bool:
    return column.levels is not None and column.levels.rest > 0 and not column.levels.counts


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
    gap, gap_floor = distribution_gap(ours, theirs), _distance_floor(subject, shifts)
    subject.tested([gap.p_value, *(shift.p_value for shift in shifts)])
    subject.compared(
        gap.at_most < gap_floor
        and all(abs(shift.difference) + stats.Z * shift.error < floor for shift in shifts)
    )

    large = [shift for shift in shifts if abs(shift.difference) > floor]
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
        remedy=_remedy(ours),
        evidence=evidence,
        p_value=p_value,
        bias=True,
    )


def _remedy(ours: Column) -> str:
    commonest = next(iter(ours.levels.counts), None) if ours.levels else None
    if isinstance(commonest, str) and _DATE.match(commonest):
        return (
            "It seems to hold dates as text. Dates are not compared, so parse it on both sides: "
            f"{column_code(ours.name)}.str.to_datetime()."
        )
    return _REMEDY


def _distance_floor(subject: Subject, shifts: list[Shift]) -> float:
    """A shift that the user's own ``covariate_shift`` floor lets pass must not fail as a distance.

    That allowance ends once the user sets ``covariate_distance`` too.
    """
    floors, defaults = subject.options.floors, CovariateShift.floors
    if floors["covariate_distance"] != defaults["covariate_distance"]:
        return floors["covariate_distance"]
    largest = max((abs(shift.difference) for shift in shifts), default=0)
    allowed = max(0, min(largest, floors["covariate_shift"]) - defaults["covariate_shift"])
    return float(floors["covariate_distance"] + _DISTANCE_A_DEVIATION * allowed)


def _evidence(shift: Shift | None) -> dict[str, Any]:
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
