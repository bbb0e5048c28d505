"""One cause, one finding: mark those that only repeat another.

An airport that is missing also changes the number of rows, the carriers and the distances. The
person on call should read that once. A marked finding stays in the report.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from imbalance_plugin.audit.unusual import is_other_unit
from imbalance_plugin.errors import listed
from imbalance_plugin.plugin_api import registry
from imbalance_plugin.plugin_api.check import SEVERITIES, Finding

_MANY_ROWS = 0.05
_MOST_NAMED = 6


def with_repeats_marked(
    findings: Sequence[Finding],
    yields_to: Mapping[str, Collection[str]],
    links: Collection[frozenset[str]],
) -> list[Finding]:
    """Mark the findings. ``links`` holds the pairs of columns that go together in the reference."""
    given, findings = findings, [with_known_evidence(each) for each in findings]
    leads: dict[int, int] = {}
    order = sorted(range(len(findings)), key=lambda at: _rank(findings[at], findings))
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
                if is_plainer or _explains(first, second, links):
                    leads[other] = at
                    queue.append(other)

    marked = list(given)
    for at in set(leads.values()):
        others = [findings[other] for other, lead in leads.items() if lead == at]
        marked[at] = replace(given[at], message=_message_with_effects(findings[at], others))
    for other, lead in leads.items():
        marked[other] = replace(given[other], repeats=findings[lead].code)
    # Findings from a history trade places among themselves, so that the likeliest cause is first.
    places = [at for at, each in enumerate(findings) if "usual" in each.evidence]
    moved = dict(zip(places, (at for at in order if at in places), strict=True))
    return sorted(
        (marked[moved.get(at, at)] for at in range(len(marked))),
        key=lambda each: bool(each.repeats),
    )


def with_known_evidence(finding: Finding) -> Finding:
    """Return the finding without its evidence, unless it comes from a built-in check.

    Only there do keys such as ``"usual"`` have a known meaning. A plugin may use any key.
    """
    return finding if registry.is_built_in("check", finding.code) else replace(finding, evidence={})


def _rank(finding: Finding, findings: Sequence[Finding]) -> tuple[int, float]:
    """Put causes before their effects."""
    evidence = finding.evidence
    if _is_plain_fault(finding):
        return 0, finding.code != "broken_key"
    if _lost_rows(finding) and finding.code != "row_count":
        counts = (each.evidence for each in findings if each.code == "row_count")
        lacking = max((1 - each["figure"] / each["usual"][1] for each in counts), default=0)
        return 1 if evidence["lost_share"] > lacking / 2 else 3, -evidence["lost_share"]
    if evidence.get("statistic") in ("hour", "focus"):
        return 3, 0
    if finding.code == "dependence_shift":
        return 6 if evidence.get("is_one_feature_of_a_class") else 5, 0
    if finding.code in ("class_shift", "missing_class"):
        return (5, 1) if finding.code == "class_shift" else (4, -1)
    return 2 if finding.code == "row_count" else 4, evidence.get("lost_share", 0) > 0


def _is_plain_fault(finding: Finding) -> bool:
    """Tell what no change in the mix of rows would cause."""
    evidence = finding.evidence
    if evidence.get("statistic") == "size":
        return is_other_unit(evidence["ratio"])
    if finding.code == "covariate_shift" and "usual" not in evidence:
        return finding.severity == "error"
    return evidence.get("statistic") in ("nulls", "constant", "unlisted", "spelling")


def _lost_rows(finding: Finding) -> bool:
    evidence = finding.evidence
    is_gone = evidence.get("statistic") == "level" and evidence.get("lost_share", 0) >= _MANY_ROWS
    return finding.code == "row_count" or (is_gone and finding.code != "missing_class")


def _explains(cause: Finding, effect: Finding, links: Collection[frozenset[str]]) -> bool:
    ours, theirs = cause.evidence, effect.evidence
    is_past = "usual" in ours and "usual" in theirs
    if effect.code == "dependence_shift":
        if cause.column in theirs["columns"] and cause.code == "class_shift":
            return bool(theirs["is_one_feature_of_a_class"])
        if cause.column in theirs["columns"] and cause.code != effect.code:
            return is_past or _is_plain_fault(cause)
    if cause.code == "dependence_shift":
        return effect.code == "class_shift" and effect.column in (cause.column, *ours["partners"])
    if not is_past or ours.get("period") != theirs.get("period"):
        return False
    if ours["statistic"] == theirs["statistic"] == "nulls":
        return math.isclose(ours["figure"], theirs["figure"], rel_tol=0.2)
    if _are_swapped(cause, effect):
        return True
    if _is_plain_fault(effect):
        return False
    is_linked = cause.column == effect.column or {cause.column, effect.column} in links
    # Rows of other hours than usual are other rows.
    is_other_mix = _lost_rows(cause) or ours["statistic"] in ("hour", "focus")
    return is_other_mix or (is_linked and effect.code != "row_count")


def _are_swapped(first: Finding, second: Finding) -> bool:
    """Tell two columns of which each has the size that is usual for the other."""
    if not first.evidence["statistic"] == second.evidence["statistic"] == "size":
        return False
    return all(
        b.evidence["usual"][0] / 1.2 < a.evidence["figure"] < b.evidence["usual"][1] * 1.2
        for a, b in ((first, second), (second, first))
    )


def _message_with_effects(cause: Finding, effects: Sequence[Finding]) -> str:
    if "usual" not in cause.evidence:
        return cause.message
    swapped = [x.column for x in effects if "usual" in x.evidence and _are_swapped(cause, x)]
    columns = dict.fromkeys(each.column for each in effects if each.code != "row_count")
    names = [name for name in columns if name not in (None, cause.column, *swapped)]
    also = [listed(names, _MOST_NAMED)] if names else []
    also += ["the number of rows"] * any(each.code == "row_count" for each in effects)
    message = cause.message + (f" It may be swapped with {swapped[0]!r}." if swapped else "")
    if also:
        message += f" Also unusual, probably for the same cause: {', and '.join(also)}."
    return message
