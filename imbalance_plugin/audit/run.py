"""Run the checks on a table, and gather what they find into a report."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from imbalance_plugin.audit.report import Report, Verdict, plain
from imbalance_plugin.audit.request import AuditRequest
from imbalance_plugin.columns.row_weights import weight_in_force
from imbalance_plugin.errors import PluginError
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.plugin_api.check import Check, Finding, worst_first
from imbalance_plugin.plugin_api.subject import Log, Subject, tally_table
from imbalance_plugin.stats.shares import holm_cutoff
from imbalance_plugin.table.table import FrameTable, Table

_MOST_ALIKE = 10

_MOST_SHIFTS = 6
_INPUTS = {
    "baseline": "the true class shares as expected=, or a reference= that holds the target,",
    "profile": "a Profile or a frame as reference=",
    "reference": "a frame (not a Profile) as reference=",
    "test": "a held-out frame as test=",
}


@dataclasses.dataclass(frozen=True)
class Inspection:
    """A report, with the checks that ``crashed`` and those that the data made ``impossible``."""

    report: Report
    crashed: Mapping[str, Exception]
    impossible: tuple[str, ...]


def audit(frame: AnyFrame, target: str | None, **options: Any) -> Report:
    request = AuditRequest.of(frame.collect_schema(), target, **options)
    outcome = inspect_table(
        FrameTable(frame), request, skip_reasons(request, {*request.named, "features"})
    )
    for code in outcome.crashed:
        message = f"The check {code!r} is left out of the report. {outcome.report.skipped[code]}"
        request.caller.warn("check_crashed", message)
    return outcome.report


def skip_reasons(request: AuditRequest, inputs: Iterable[str]) -> dict[str, str]:
    """Say why each check that is ignored, or needs more than these inputs, will not run."""
    reasons = {}
    for code, factory in request.checks.items():
        lacking = [need for need in _trait(factory, "needs") if need not in inputs]
        if code in request.ignore:
            reasons[code] = "It is in ignore=."
        elif "target" not in inputs and _trait(factory, "needs_target"):
            reasons[code] = "Pass a target to run this check."
        elif lacking:
            wanted = " and ".join(_INPUTS.get(need, f"{need}=") for need in lacking)
            reasons[code] = f"Pass {wanted} to run this check."
    return reasons


def inspect_table(table: Table, request: AuditRequest, left_out: Mapping[str, str]) -> Inspection:
    """Run each check that is not ``left_out`` for a reason."""
    target = request.options.target
    weights = weight_in_force(table, request.options.weight, target, request.caller)
    if (population := request.options.population) and population.frame is not None:
        # A check would take a refusal of these weights for its own crash.
        theirs = target if target in population.schema else None
        weight_in_force(FrameTable(population.frame), population.weight, theirs, request.caller)
    subject = Subject(table, request.options, tally_table(table, target), weights)
    guarded = any(
        _trait(check, "_guards_classes")
        for code, check in request.checks.items()
        if code not in request.ignore
    )
    classes = 0 if guarded and subject.why_not_categorical else subject.tally.height
    skipped = dict(left_out)
    found: list[Finding] = []
    logs: dict[str, Log] = {}
    crashed: dict[str, Exception] = {}
    for code, factory in request.checks.items():
        if table.frame is None and not (
            _trait(factory, "counts_only") or _trait(factory, "_summaries_only")
        ):
            skipped.setdefault(code, "It needs the rows themselves, which lie on a cluster.")
        if classes < (least := _trait(factory, "least_classes")):
            wanted = "rows" if subject.options.target is None else f"{least} or more classes"
            skipped.setdefault(code, f"It needs {wanted}.")
        if code in skipped:
            continue
        subject.log = Log()
        subject.options = dataclasses.replace(subject.options, floors=request.floors[code])
        try:
            check = factory if isinstance(factory, Check) else factory()
            findings = [_named(code, finding) for finding in check.findings(subject) or ()]
        except Exception as error:
            crashed[code] = error
            skipped[code] = f"It failed with {type(error).__name__}: {error}"
            continue
        if not subject.log.p_values:
            subject.tested([each.p_value for each in findings if each.p_value is not None])
        logs[code] = subject.log
        found += findings

    impossible = {code: log.skipped for code, log in logs.items() if log.skipped}
    cutoff = holm_cutoff([p for log in logs.values() for p in log.p_values])
    sure = [each for each in found if each.p_value is None or each.p_value <= cutoff]
    notes = {code: list(log.notes) for code, log in logs.items() if log.notes}
    kept = worst_first(_thinned(_with_repeats_marked(sure, request), notes))
    charts = (logs[each.code].shifts.get(each.column) for each in kept)
    report = Report(
        target=subject.options.target,
        rows=subject.rows,
        findings=kept,
        sampling_bias=_verdict(kept, logs.values(), request, bool(crashed)),
        skipped=skipped | impossible,
        notes=notes,
        classes=subject.counts if classes and "target" in request.named else {},
        rates=tuple(
            sorted(
                (each for log in logs.values() for each in log.rates),
                key=lambda chart: chart["kind"] == "period",
            )
        ),
        shifts=tuple(chart() for chart in itertools.islice(filter(None, charts), _MOST_SHIFTS)),
    )
    return Inspection(report, crashed, tuple(impossible))


def _trait(factory: object, name: str) -> Any:
    """Read a class attribute of a check. A factory that is a function has the defaults."""
    return getattr(factory, name, getattr(Check, name))


def _with_repeats_marked(findings: list[Finding], request: AuditRequest) -> list[Finding]:
    said = {(each.code, each.column) for each in findings}

    def marked(finding: Finding) -> Finding:
        plainer = _trait(request.checks[finding.code], "yields_to")
        first = next((code for code in plainer if (code, finding.column) in said), None)
        return dataclasses.replace(finding, repeats=first)

    return list(map(marked, findings))


def _named(code: str, finding: object) -> Finding:
    if not isinstance(finding, Finding):
        raise PluginError(f"a check must yield Finding objects; got {type(finding).__name__}.")
    p_value = None if finding.p_value is None else float(finding.p_value)
    evidence = plain(dict(finding.evidence))
    return dataclasses.replace(finding, code=code, evidence=evidence, p_value=p_value)


def _thinned(findings: list[Finding], notes: dict[str, list[str]]) -> list[Finding]:
    """Keep the strongest few findings of one check about one column, and note the rest."""
    kept: list[Finding] = []
    for (code, column, _), run in itertools.groupby(
        findings, key=lambda each: (each.code, each.column, each.severity)
    ):
        alike = list(run)
        kept += alike[:_MOST_ALIKE]
        if len(alike) > _MOST_ALIKE:
            about = "" if column is None else f" about {column!r}"
            note = f"kept the strongest {_MOST_ALIKE} of {len(alike):,} findings{about}"
            notes.setdefault(code, []).append(note)
    return kept


def _verdict(
    findings: Iterable[Finding], logs: Iterable[Log], request: AuditRequest, crashed: bool
) -> Verdict:
    if not request.named & {"expected", "profile"}:
        return "undetermined"
    if any(finding.bias for finding in findings):
        return "differs"
    within = [inside for log in logs for inside in log.within_floor]
    return "consistent" if within and all(within) and not crashed else "undetermined"
