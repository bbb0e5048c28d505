"""A feature is distributed differently than in the reference."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

from imbalance_plugin.audit.gross import gross_change
from imbalance_plugin.audit.judgement import violation_findings
from imbalance_plugin.audit.reference import (
    SummaryCheck,
    feature_pairs,
    history_of,
    reference_of,
    reference_summary,
)
from imbalance_plugin.audit.shift_chart import shift_chart
from imbalance_plugin.audit.two_sample import (
    DEFAULT_FLOOR,
    StandardizedShift,
    distribution_gap,
    level_shifts,
    mean_shift,
    where_they_differ,
    wild_values,
)
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.schema.accumulators import SMALLEST_DATE
from imbalance_plugin.columns.schema.proposals import proposal
from imbalance_plugin.drift.moving_columns import moving_columns
from imbalance_plugin.drift.series import FEWEST_PERIODS
from imbalance_plugin.errors import listed
from imbalance_plugin.plugin_api.check import Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.distance import (
    are_categories,
    cells,
    uncovered,
)
from imbalance_plugin.settings import FEW_ROWS
from imbalance_plugin.stats import shares as stats

# No correction for multiple tests can make a p-value this small insignificant.
_BEYOND_DOUBT = 1e-9
_FEWEST_GROUPS = 5  # With fewer independent rows, no test can reach the 1% level.
# A shift of d standard deviations makes a distance of about half of d, or less.
_DISTANCE_A_DEVIATION = 0.5
_REMEDY = (
    "If the source has changed, mend it. If the rows were picked unevenly, weight them: "
    ".imbalance.with_weights(reference=...). Resampling the classes does not cure this."
)
_BY_PERIOD = (
    "If the data always varies a little over time, use a profile made with time= as the reference, "
    f"with {FEWEST_PERIODS} periods or more. The check then allows for that variation."
)


class CovariateShift(SummaryCheck):
    """A feature is distributed differently than in the reference."""

    yields_to = ("segment_coverage", "broken_key")
    floors: ClassVar = {"covariate_shift": DEFAULT_FLOOR, "covariate_distance": 0.05}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        if not subject.shared(reference_summary).rows:
            subject.skip("The reference has no rows.")
            return
        _note_unnamed_target(subject)
        broken = {x.column: x for x in violation_findings(subject, "covariate_shift")}
        if subject.shared(history_of) is not None:
            yield from broken.values()
            return
        # A broken constraint's distance is the share of the rows that break it.
        least = subject.given_floors.get("covariate_distance", 0)
        broken = {name: each for name, each in broken.items() if each.evidence["share"] > least}
        compared = subject.shared(feature_pairs)
        _note_limits(subject, compared)
        # Even a short history shows which columns change with time, such as the month.
        history = subject.shared(reference_summary).history
        moving = moving_columns(history, math.inf) if history else set()
        found = [
            finding
            for name, pair in compared.items()
            if not (name in moving and pair[0].has_values)
            for finding in _judge(subject, *pair)
        ]
        for finding in sorted(found, key=lambda each: -_size(each)):
            pair = compared[str(finding.column)]
            subject.log.shifts[finding.column] = functools.partial(shift_chart, finding, *pair)
            if (constraint := broken.pop(finding.column, None)) is None:
                yield finding
            elif finding.severity == "error":
                yield replace(finding, rows=constraint.rows)
            else:  # Prefer the broken constraint, which says what happened and in which rows.
                evidence = {**constraint.evidence, **finding.evidence}
                yield replace(constraint, evidence=evidence)
        yield from (each for name, each in broken.items() if name not in moving)


def only_moved_on(subject: Subject, current: Column, reference: Column) -> bool:
    """Return whether the column is a counter, a batch id or a date, and so is meant to differ.

    A reference that is small, or was stored by 0.2.0, may have read such a column as a feature.
    """
    if current.levels and reference.levels and current.has_values:
        is_all_new = not current.levels.counts.keys() & reference.levels.counts.keys()
        if is_all_new and proposal(current.name) == "identifier":
            return True
    numbers = reference.numbers
    never_repeats = numbers is not None and numbers.whole and not numbers.repeats
    may_be_dates = numbers is not None and numbers.knots.max() >= SMALLEST_DATE
    if not (never_repeats or may_be_dates or reference.dtype in TEXT):
        return False
    inferred = subject.readings[reference.name]
    is_time = inferred.is_time and not reference.dtype.is_temporal()
    return reference.kind != "carried" and (
        is_time or (never_repeats and inferred.identifies == "rows")
    )


def _note_unnamed_target(subject: Subject) -> None:
    target = subject.shared(reference_summary).target
    if target in subject.options.choice.candidates and target not in reference_of(subject).features:
        subject.note(f"left out the profile's target {target!r}, which this call does not name")


def _note_limits(subject: Subject, compared: dict[str, tuple[Column, Column]]) -> None:
    reference, options = reference_of(subject), subject.options
    summary = subject.shared(reference_summary)
    known = summary.columns
    unlike = [
        name
        for name in reference.features
        if name not in compared and known[name].kind != "carried" and name != summary.target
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
    for current, _ in compared.values() if options.group else ():
        if FEW_ROWS <= current.rows < _FEWEST_GROUPS * current.design_effect:
            subject.skip(
                f"Nearly all rows are in a few groups of {listed(options.group)}, so they count "
                f"as fewer than {_FEWEST_GROUPS} independent rows, which is too few to compare."
            )


def _lists_nothing(column: Column) -> bool:
    return column.levels is not None and column.levels.rest > 0 and not column.levels.counts


def _repeats_unlisted(column: Column) -> bool:
    levels = column.levels
    return levels is not None and not (levels.is_nearly_unique and column.dtype in TEXT)


def _hides_much(subject: Subject, current: Column, reference: Column) -> bool:
    """Return whether the pooled levels hold enough rows to hide a distance above the floor."""
    if reference.levels is None or not reference.levels.rest or _lists_nothing(reference):
        return False
    table = cells(current, reference)
    pooled = table.reference[len(table.levels) :].sum() / reference.rows
    return bool(pooled > subject.options.floors["covariate_distance"])


def _judge(subject: Subject, current: Column, reference: Column) -> Iterator[Finding]:
    floor = subject.options.floors["covariate_shift"]
    means = mean_shift(current, reference)
    # Skip the mean of a category: it is meaningless for codes, and redundant for a 0/1 column.
    shifts = level_shifts(current, reference) + (means if reference.levels is None else [])
    is_plain = any(abs(each.difference) > floor and each.p_value < _BEYOND_DOUBT for each in shifts)
    if reference.levels is None and not is_plain:
        shifts += wild_values(current, reference)
    gap, gap_floor = (
        distribution_gap(current, reference),
        subject.options.floors["covariate_distance"],
    )
    large = [shift for shift in shifts if shift.size > floor]
    if (large or gap.effect > gap_floor) and only_moved_on(subject, current, reference):
        subject.note(f"left out {current.name!r}, which holds dates or new identifiers")
        return
    subject.tested([gap.p_value, *(shift.p_value for shift in shifts)])
    is_close = gap.at_most < gap_floor and all(
        abs(shift.difference) + stats.Z * shift.error < floor for shift in shifts
    )
    subject.compared(is_close)
    if not is_close:
        subject.log.unsettled.append(current.name)
    elif _differs_as_codes(subject, current, reference):
        subject.compared(False)
        subject.note(
            f"compared {current.name!r} as an amount, but the shares of its single values differ. "
            f"If they are codes, pass kinds={{{current.name!r}: 'category'}}"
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
        where = where_they_differ(current, reference)
        words = f"is at a distance of {gap.distance:.2f} from the reference: {where}"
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


def _differs_as_codes(subject: Subject, current: Column, reference: Column) -> bool:
    """Return whether a column of whole numbers would differ if it were read as a category."""
    numbers = reference.numbers
    if reference.levels is not None or numbers is None or not (numbers.whole and numbers.is_exact):
        return False
    sides = current.as_kind("category"), reference.as_kind("category")
    if current.name in subject.options.choice.kinds or not are_categories(*sides):
        return False
    gap = distribution_gap(*sides)
    return gap.effect > subject.options.floors["covariate_distance"] and gap.p_value < stats.ALPHA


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
