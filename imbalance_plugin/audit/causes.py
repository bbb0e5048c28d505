"""One cause, one finding: mark those that only repeat another. They stay in the report."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from imbalance_plugin.drift import causes
from imbalance_plugin.drift.causes import Links
from imbalance_plugin.drift.statistic import Cause, Violation
from imbalance_plugin.drift.statistics.times import LongestLead
from imbalance_plugin.errors import listed
from imbalance_plugin.phrases import percent
from imbalance_plugin.plugin_api import registry
from imbalance_plugin.plugin_api.check import SEVERITIES, Finding

_MOST_NAMED = 6  # More side effects would bury the cause.
_MISDATED = ("stale_rows", "future_rows")


class _Case(NamedTuple):
    """A finding, and the violation of a control limit that is behind it, if one is."""

    finding: Finding
    violation: Violation | None


def with_repeats_marked(
    findings: Sequence[Finding],
    violations: Mapping[tuple[str, str | None], Violation],
    yields_to: Mapping[str, Collection[str]],
    links: Links,
) -> list[Finding]:
    """Mark the findings, given the violations by code and column."""
    cases = [
        _Case(with_known_evidence(each), violations.get((each.code, each.column)))
        if "statistic" in each.evidence
        else _Case(with_known_evidence(each), None)
        for each in findings
    ]
    leads: dict[int, int] = {}
    order = sorted(range(len(cases)), key=lambda at: _rank(cases[at]))
    mildness = [SEVERITIES.index(each.severity) for each in findings]
    for at in order:
        queue = [] if at in leads else [at]
        for cause in queue:
            for other in order:
                first, second = findings[cause], findings[other]
                is_free = other != at and other not in leads and other not in leads.values()
                if not is_free or mildness[at] > mildness[other]:
                    continue
                is_plainer = first.column == second.column and first.code in yields_to[second.code]
                is_plainer &= not is_searched(cases[cause].finding)
                if is_plainer or _explains(cases[cause], cases[other], links):
                    leads[other] = at
                    queue.append(other)

    marked = list(findings)
    for at in set(leads.values()):
        effects = [cases[other] for other, lead in leads.items() if lead == at]
        marked[at] = _with_effects(findings[at], cases[at].violation, effects)
    for other, lead in leads.items():
        marked[other] = replace(findings[other], repeats=findings[lead].code)
    # Violations trade places among themselves, so that the likeliest cause is first.
    places = [at for at, each in enumerate(cases) if each.violation]
    moved = dict(zip(places, (at for at in order if at in places), strict=True))
    return sorted(
        (marked[moved.get(at, at)] for at in range(len(marked))),
        key=lambda each: bool(each.repeats),
    )


def with_known_evidence(finding: Finding) -> Finding:
    """Return the finding without its evidence, unless it comes from a built-in check.

    Only there do keys such as ``"period"`` have a known meaning. A plugin may use any key.
    """
    return finding if registry.is_built_in("check", finding.code) else replace(finding, evidence={})


def is_searched(finding: Finding) -> bool:
    """Return whether it is about a segment that a search found, and that the user did not name."""
    return finding.code == "segment_coverage" and {"slice_rows", "columns"} <= {*finding.evidence}


def _rank(case: _Case) -> tuple[float, ...]:
    """Put causes before their effects."""
    finding, violation = case
    if finding.code in _MISDATED:
        return (0,)
    if finding.code in ("dependence_shift", "class_shift"):
        # A feature that has moved within a class also goes less with the target.
        is_of_a_class = finding.evidence.get("is_one_feature_of_a_class")
        return Cause.RELATION, 1 if finding.code == "class_shift" else 2 * bool(is_of_a_class)
    if violation is None:
        return (Cause.WHOLE_COLUMN if _is_gross(finding) else Cause.DRIFT,)
    cause, strength = causes.rank(violation)
    return cause, finding.code not in ("broken_key", "missing_class"), strength


def _is_gross(finding: Finding) -> bool:
    return finding.code == "covariate_shift" and finding.severity == "error"


def _explains(cause: _Case, effect: _Case, links: Links) -> bool:
    first, second = cause.finding, effect.finding
    if is_searched(second):
        return _explains_segment(cause, second.evidence["columns"])
    if second.code == "dependence_shift" and first.column in second.evidence["columns"]:
        if first.code == "class_shift":
            return bool(second.evidence["is_one_feature_of_a_class"])
        if first.code != second.code and (cause.violation or _is_gross(first)):
            return True
    if first.code == "dependence_shift":
        partners = (first.column, *first.evidence["partners"])
        return second.code == "class_shift" and second.column in partners
    if effect.violation is None:
        return False
    if cause.violation is None and _is_gross(first):
        return effect.violation.cause == Cause.DUPLICATES
    if first.code in _MISDATED:
        is_its_own = second.evidence.get("period") in first.evidence["periods"]
        is_mix = effect.violation.cause >= Cause.NEW_VALUES or second.column == first.column
        return isinstance(effect.violation.statistic, LongestLead) or (is_its_own and is_mix)
    return cause.violation is not None and causes.explains(cause.violation, effect.violation, links)


def _explains_segment(cause: _Case, columns: Sequence[str]) -> bool:
    """Return whether a finding says why a segment of these columns is too large or too small.

    A column that has merely shifted explains its own levels, and no pair that it is in.
    """
    finding = cause.finding
    if finding.code == "dependence_shift":
        return {*columns} == {*finding.evidence["columns"]}
    if finding.code not in ("covariate_shift", "class_shift") or finding.column not in columns:
        return False
    is_shift = finding.code == "covariate_shift" and not (cause.violation or _is_gross(finding))
    return len(columns) == 1 or not is_shift


def _with_effects(finding: Finding, cause: Violation | None, effects: Sequence[_Case]) -> Finding:
    """Name the side effects of a violation. Extra rows are those that repeat others, if some do."""
    if cause is None:
        return finding
    message, rows, also = finding.message, finding.rows, []
    names: dict[str | None, None] = {}
    for other, violation in effects:
        if violation and causes.are_swapped(cause, violation):
            message += f" It may be swapped with {other.column!r}."
        elif violation and violation.cause == Cause.DUPLICATES:
            message += f" {percent(violation.figure)} of the rows equal another in every column."
            rows = other.rows if cause.cause == Cause.EXTRA_ROWS else rows
        elif other.code == "row_count":
            also = ["the number of rows"]
        elif other.column not in (None, finding.column) and not is_searched(other):
            names[other.column] = None
    if also := [listed(names, _MOST_NAMED)] * bool(names) + also:
        message += f" Also unusual, probably for the same cause: {', and '.join(also)}."
    return replace(finding, message=message, rows=rows)
