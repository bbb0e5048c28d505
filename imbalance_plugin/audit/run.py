"""Run the checks on a table, and gather what they find into a report."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from imbalance_plugin.audit.causes import with_known_evidence, with_repeats_marked
from imbalance_plugin.audit.locating import with_slices
from imbalance_plugin.audit.reference import audited_table, reference_summary
from imbalance_plugin.audit.report import Report, Verdict, plain
from imbalance_plugin.audit.request import AuditRequest, floors_of
from imbalance_plugin.columns.row_weights import weight_in_force
from imbalance_plugin.describe.distribution import ClassCounter
from imbalance_plugin.errors import PluginError, listed
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.plugin_api import registry
from imbalance_plugin.plugin_api.check import Check, Finding, worst_first
from imbalance_plugin.plugin_api.subject import Log, Subject, UnlabelledSubject, tally_table
from imbalance_plugin.stats.shares import holm_cutoff
from imbalance_plugin.table.table import Table

# So many findings of one check and column, and so many charts of a kind, keep a report readable.
_MOST_ALIKE, _MOST_SHIFTS = 10, 6
_NO_TARGET = "Pass a target to run this check."
_INPUTS = {
    "baseline": "the true class shares as expected=, or a reference= that holds the target,",
    "profile": "a Profile or a frame as reference=",
    "reference": "a frame (not a Profile) as reference=",
    "segmentation": "a frame as reference=, or a Profile and segments=,",
    "history": "a reference= with a history, such as a Profile made with time=,",
    "periods": "period=, or a reference= that is a Profile made with time=,",
    "quarantine": "the rows to quarantine()",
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
        audited_table(frame), request, skip_reasons(request, {*request.named, "features"})
    )
    for code in outcome.crashed:
        message = f"The check {code!r} is left out of the report. {outcome.report.skipped[code]}"
        request.caller.warn("check_crashed", message)
    return outcome.report


def skip_reasons(request: AuditRequest, inputs: Iterable[str]) -> dict[str, str]:
    """Say why each check that is ignored, or needs more than these inputs, will not run."""
    reasons = {}
    for code, factory in request.checks.items():
        at_hand = {*inputs, "time"} if request.options_for(code).time else inputs
        lacking = [need for need in _trait(factory, "needs") if need not in at_hand]
        if code in request.ignore:
            reasons[code] = "It is in ignore=."
        elif "target" not in inputs and _needs_target(code, factory):
            reasons[code] = _NO_TARGET
        elif lacking:
            wanted = " and ".join(_INPUTS.get(need, f"{need}=") for need in lacking)
            reasons[code] = f"Pass {wanted} to run this check."
    return reasons


def inspect_table(table: Table, request: AuditRequest, left_out: Mapping[str, str]) -> Inspection:
    """Run each check that is not ``left_out`` for a reason."""
    target = request.options.target
    true_shares = functools.partial(_true_shares, request)
    weights = weight_in_force(table, request.options.weight, target, request.caller, true_shares)
    if (population := request.options.population) and population.frame is not None:
        # A check would take a refusal of these weights for its own crash.
        population.weighted_rows(target, request.caller)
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
            factory = _trait(factory, "_stand_in")
            if not (factory and population and subject.rows) or code in request.ignore:
                continue
        is_on_trial = target is None and _needs_target(code, factory) is None
        view = UnlabelledSubject(subject) if is_on_trial else subject
        try:
            findings = _findings_of(code, factory, view, request)
        except Exception as error:
            if is_on_trial:
                skipped[code] = f"{_NO_TARGET} Without one it failed: {error}."
                continue
            crashed[code] = error
            skipped[code] = f"It failed with {type(error).__name__}: {error}"
            continue
        if not view.log.p_values:
            view.tested([each.p_value for each in findings if each.p_value is not None])
        logs[code] = view.log
        found += findings

    impossible = {code: log.skipped for code, log in logs.items() if log.skipped}
    cutoff = holm_cutoff([p for log in logs.values() for p in log.p_values])
    sure = [each for each in found if each.p_value is None or each.p_value <= cutoff]
    sure = _not_ignored(sure, request)
    notes = {code: list(log.notes) for code, log in logs.items() if log.notes}
    violations = {
        (code, name): each for code, log in logs.items() for name, each in log.violations.items()
    }
    # Only a reference that some check has read can have given a violation.
    pairs = subject.shared(reference_summary).relations.pairs if violations else ()
    yields_to = {code: _trait(check, "yields_to") for code, check in request.checks.items()}
    marked = with_repeats_marked(
        _thinned(sure, notes), violations, yields_to, {frozenset(key.columns) for key in pairs}
    )
    kept = worst_first(with_slices(worst_first(marked), subject, violations))
    charts = (logs[each.code].shifts.get(each.column) for each in kept)
    histories = (
        {"code": each.code, "column": each.column, **logs[each.code].histories[each.column]()}
        for each in kept
        if each.column in logs[each.code].histories and not each.repeats
    )
    verdict = _verdict(kept, logs.values(), request, bool(crashed))
    for code, log in logs.items() if verdict == "undetermined" else ():
        if log.unsettled:
            names = listed(dict.fromkeys(log.unsettled))
            note = f"needs more rows to rule out a difference in {names}"
            notes.setdefault(code, []).append(note)
    has_classes = classes and "target" in request.named
    report = Report(
        target=subject.options.target,
        rows=subject.rows,
        findings=kept,
        sampling_bias=verdict,
        skipped=skipped | impossible,
        notes=notes,
        classes=subject.counts if has_classes else {},
        rates=tuple(
            sorted(
                (each for log in logs.values() for each in log.rates),
                key=lambda chart: chart["kind"] == "period",
            )
        ),
        shifts=tuple(chart() for chart in itertools.islice(filter(None, charts), _MOST_SHIFTS)),
        histories=tuple(itertools.islice(histories, _MOST_SHIFTS)),
        version=importlib.import_module("imbalance_plugin").__version__,
        options=request.call,
        weighted_shares=_weighted_shares(subject) if has_classes else None,
    )
    return Inspection(report, crashed, tuple(impossible))


def _true_shares(request: AuditRequest) -> Mapping[Any, float]:
    """Return the class shares of the population, as far as the call gives them."""
    options = request.options
    if options.expected is not None or options.population is None:
        return options.expected or {}
    return options.population.class_shares(str(options.target))


def _weighted_shares(subject: Subject) -> dict[Any, float] | None:
    if subject.weights is None:
        return None
    counter = ClassCounter.of(subject.schema, subject.target, None, None, subject.weights.column)
    counter = dataclasses.replace(counter, caller=counter.caller.silent())
    classes = counter.of_table(subject.table).drop_nulls("label").collect()
    if not (total := math.fsum(classes["total"])):
        return None
    return {label: weight / total for label, weight in classes.select("label", "total").rows()}


def _trait(factory: object, name: str) -> Any:
    """Read a class attribute of a check. A factory that is a function has the defaults."""
    return getattr(factory, name, getattr(Check, name))


def _needs_target(code: str, factory: object) -> bool | None:
    """Return whether a check needs a target, or None if only running it can tell."""
    declared: bool | None = _trait(factory, "needs_target")
    return True if declared is None and registry.is_built_in("check", code) else declared


def _findings_of(code: str, factory: Any, subject: Subject, request: AuditRequest) -> list[Finding]:
    """Run a check, and once more for each column to which the caller gave it another floor."""
    check = factory if isinstance(factory, Check) else factory()

    def run(column: str | None) -> list[Finding]:
        subject.log, subject.given_floors = Log(), request.given_floors[column]
        floors = floors_of(code, request.checks, subject.given_floors)
        subject.options = dataclasses.replace(request.options_for(code), floors=floors)
        return [_named(code, finding) for finding in check.findings(subject) or ()]

    common = request.given_floors[None]
    apart = {
        name: ([each for each in run(name) if name in _columns(each)], subject.log)
        for name, own in request.given_floors.items()
        if any(own.get(key) != common.get(key) for key in check.floors)
    }
    found = [each for each in run(None) if not _columns(each) & apart.keys()]
    for own, log in apart.values():
        found += own
        subject.log.shifts = log.shifts | subject.log.shifts
        subject.log.histories = log.histories | subject.log.histories
        subject.log.violations = log.violations | subject.log.violations
    return found


def _not_ignored(findings: list[Finding], request: AuditRequest) -> list[Finding]:
    """Drop what ``"code:column"`` names, and what would only have repeated it."""
    ignored = {
        (each.code, each.column)
        for each in findings
        if any(f"{each.code}:{name}" in request.ignore for name in _columns(each))
    }

    def is_ignored(finding: Finding) -> bool:
        codes = (finding.code, *_trait(request.checks[finding.code], "yields_to"))
        if finding.code == "broken_rule":  # One column may have several rules.
            return any(f"broken_rule:{name}" in request.ignore for name in _columns(finding))
        return any((code, finding.column) in ignored for code in codes)

    return list(itertools.filterfalse(is_ignored, findings))


def _columns(finding: Finding) -> set[str | None]:
    """Return the columns that a finding is about: both of a pair, and the name of a rule."""
    evidence = with_known_evidence(finding).evidence
    if "rule" in evidence:
        return {finding.column, evidence["rule"]}
    if "slice_rows" in evidence:
        return {finding.column, *evidence.get("columns", ())}
    partners = evidence.get("partners", [])
    return {finding.column, *(partners if len(partners) == 1 else ())}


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
    findings: Sequence[Finding], logs: Iterable[Log], request: AuditRequest, crashed: bool
) -> Verdict:
    if any(finding.code == "selective_labels" and finding.bias for finding in findings):
        return "differs"  # The table's own unlabelled rows show it.
    if not request.named & {"expected", "profile"}:
        return "undetermined"
    if any(finding.bias for finding in findings):
        return "differs"
    within = [inside for log in logs for inside in log.within_floor]
    return "consistent" if within and all(within) and not crashed else "undetermined"
