"""Run the checks on a table, and gather what they find into a report."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from imbalance_plugin.audit.report import Report, Verdict
from imbalance_plugin.audit.report.chart_data import counts_for_charts
from imbalance_plugin.audit.report.json_values import plain
from imbalance_plugin.audit.request import Request
from imbalance_plugin.audit.statistics import holm_cutoff
from imbalance_plugin.audit.tally import tally
from imbalance_plugin.errors import ImbalanceError, PluginError
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.plugins.check import Check, Finding, worst_first
from imbalance_plugin.plugins.subject import Log, Subject

_MOST_ALIKE = 10
_INPUTS = {"baseline": "expected, or a reference that holds the target"}


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A report, with the checks that ``crashed`` and those that the data made ``impossible``."""

    report: Report
    crashed: Mapping[str, Exception]
    impossible: tuple[str, ...]


def audit(frame: AnyFrame, target: str, **options: Any) -> Report:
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
            reasons[code] = "It is in ignore."
        elif lacking:
            reasons[code] = f"It needs {' and '.join(_INPUTS.get(n, n) for n in lacking)}."
    return reasons


def inspect_frame(frame: AnyFrame, request: Request, skipped: Mapping[str, str]) -> Outcome:
    subject = Subject(frame, request.options, tally(frame, request.options.target))
    return _inspect(subject, request, dict(skipped))


def inspect_counts(counts: pl.DataFrame, request: Request, skipped: Mapping[str, str]) -> Outcome:
    """Run the checks that read only class counts, on counts that were made elsewhere.

    ``counts`` has the ``count`` of each ``label``, null included, as `label_counts` gives it.
    """
    options = request.options
    if options.group:
        raise ImbalanceError("group needs the rows themselves, and only class counts are at hand.")
    reasons = {
        code: "It needs more than class counts."
        for code, factory in request.checks.items()
        if not getattr(factory, "counts_only", False)
    }
    reasons |= skipped
    no_rows = pl.DataFrame(schema={options.target: counts["label"].dtype})
    return _inspect(Subject(no_rows, options, counts), request, reasons)


def _inspect(subject: Subject, request: Request, skipped: dict[str, str]) -> Outcome:
    unusable = subject.why_not_categorical and "target_not_categorical" not in request.ignore
    classes = 0 if unusable else subject.tally.height
    found: list[Finding] = []
    logs: dict[str, Log] = {}
    crashed: dict[str, Exception] = {}
    for code, factory in request.checks.items():
        least = getattr(factory, "least_classes", Check.least_classes)
        if classes < least:
            skipped.setdefault(code, f"It needs {least} or more classes.")
        if code in skipped:
            continue
        subject.log = Log()
        subject.options = dataclasses.replace(subject.options, floors=request.floors[code])
        try:
            findings = [_named(code, finding) for finding in factory().findings(subject) or ()]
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
        target=subject.target,
        rows=subject.rows,
        findings=kept,
        sampling_bias=_verdict(kept, logs.values(), request, bool(crashed)),
        skipped=skipped | impossible,
        notes=notes,
        **counts_for_charts(subject, logs if classes else None),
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
    if not request.named & {"expected", "reference"}:
        return "undetermined"
    if any(finding.bias for finding in findings):
        return "differs"
    within = [inside for log in logs for inside in log.within_floor]
    return "consistent" if within and all(within) and not crashed else "undetermined"
