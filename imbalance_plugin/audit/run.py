"""Run the checks on a table, and gather what they find into a report."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Container, Iterable, Mapping
from typing import Any

import polars as pl

from imbalance_plugin.audit.both_sides import SummaryCheck
from imbalance_plugin.audit.report import Report, Verdict
from imbalance_plugin.audit.report.chart_data import counts_for_charts, shifts_for_charts
from imbalance_plugin.audit.report.json_values import plain
from imbalance_plugin.audit.request import Request
from imbalance_plugin.audit.statistics import holm_cutoff
from imbalance_plugin.audit.tally import tally
from imbalance_plugin.errors import PluginError
from imbalance_plugin.frames.distinct import EachPiece, in_one_piece
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.plugins.check import Check, Finding, worst_first
from imbalance_plugin.plugins.subject import AuditOptions, Log, Subject
from imbalance_plugin.profile.profile import Profile

_MOST_ALIKE = 10
_INPUTS = {
    "baseline": "the true class shares as expected=, or a reference= that holds the target,",
    "profile": "a Profile or a frame as reference=",
    "reference": "a frame (not a Profile) as reference=",
    "test": "a held-out frame as test=",
}


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A report, with the checks that ``crashed`` and those that the data made ``impossible``."""

    report: Report
    crashed: Mapping[str, Exception]
    impossible: tuple[str, ...]


def audit(frame: AnyFrame, target: str | None, **options: Any) -> Report:
    request = Request.of(frame.collect_schema(), target, **options)
    outcome = inspect_frame(frame, request, skip_reasons(request, {*request.named, "features"}))
    for code in outcome.crashed:
        message = f"The check {code!r} is left out of the report. {outcome.report.skipped[code]}"
        request.caller.warn("check_crashed", message)
    return outcome.report


def skip_reasons(request: Request, inputs: Iterable[str]) -> dict[str, str]:
    """Say why each check that is ignored, or needs more than these inputs, will not run."""
    reasons = {}
    for code, factory in request.checks.items():
        lacking = [need for need in getattr(factory, "needs", ()) if need not in inputs]
        if code in request.ignore:
            reasons[code] = "It is in ignore=."
        elif "target" not in inputs and getattr(factory, "needs_target", True):
            reasons[code] = "Pass a target to run this check."
        elif lacking:
            wanted = " and ".join(_INPUTS.get(need, f"{need}=") for need in lacking)
            reasons[code] = f"Pass {wanted} to run this check."
    return reasons


def inspect_frame(frame: AnyFrame, request: Request, skipped: Mapping[str, str]) -> Outcome:
    counts = tally(frame, request.options.target)
    options = _for_this_run(request, in_one_piece(frame), skipped)
    return _inspect(Subject(frame, options, counts), request, dict(skipped))


def inspect_pieces(each_piece: EachPiece, request: Request, skipped: Mapping[str, str]) -> Outcome:
    """Run the checks that read only class counts or summaries, on a table that lies in pieces."""
    tallies = pl.concat(each_piece(functools.partial(tally, target=request.options.target)))
    counts = tallies.group_by("label").agg(pl.sum("count"))
    reasons = {
        code: "It needs the rows themselves, which lie on a cluster."
        for code, check in request.checks.items()
        if not (getattr(check, "counts_only", False) or _reads_summaries(check))
    } | dict(skipped)
    options = _for_this_run(request, each_piece, reasons)
    return _inspect(Subject(options.choice.schema.to_frame(), options, counts), request, reasons)


def _reads_summaries(check: object) -> bool:
    return issubclass(check if isinstance(check, type) else type(check), SummaryCheck)


def _for_this_run(request: Request, each_piece: EachPiece, skipped: Container[str]) -> AuditOptions:
    """Profile a reference frame anew, and its features only if a check is going to read them."""
    options, reference = request.options, request.reference
    profile = None if reference is None else reference.source
    if reference is not None and reference.frame is not None:
        readers = {
            code
            for code, check in request.checks.items()
            if code not in skipped and "profile" in getattr(check, "needs", ())
        }
        if readers <= {"schema_mismatch", "segment_coverage"}:
            reference = dataclasses.replace(reference, features=())
        profile = Profile(reference.summary(options.segments, options.group))
    return dataclasses.replace(options, profile=profile, each_piece=each_piece)


def _inspect(subject: Subject, request: Request, skipped: dict[str, str]) -> Outcome:
    unusable = subject.why_not_categorical and "target_not_categorical" not in request.ignore
    classes = 0 if unusable else subject.tally.height
    found: list[Finding] = []
    logs: dict[str, Log] = {}
    crashed: dict[str, Exception] = {}
    for code, factory in request.checks.items():
        least = getattr(factory, "least_classes", Check.least_classes)
        if classes < least:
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
    kept = worst_first(_thinned(sure, notes))
    report = Report(
        target=subject.options.target,
        rows=subject.rows,
        findings=kept,
        sampling_bias=_verdict(kept, logs.values(), request, bool(crashed)),
        skipped=skipped | impossible,
        notes=notes,
        **counts_for_charts(subject, logs if classes and "target" in request.named else None),
        shifts=shifts_for_charts(subject, kept),
    )
    return Outcome(report, crashed, tuple(impossible))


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
    findings: Iterable[Finding], logs: Iterable[Log], request: Request, crashed: bool
) -> Verdict:
    if not request.named & {"expected", "profile"}:
        return "undetermined"
    if any(finding.bias for finding in findings):
        return "differs"
    within = [inside for log in logs for inside in log.within_floor]
    return "consistent" if within and all(within) and not crashed else "undetermined"
