"""Stop a pipeline on what an audit finds."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import polars as pl

from imbalance_plugin.audit.report import Report, failures_of
from imbalance_plugin.audit.request import AuditRequest, known_codes
from imbalance_plugin.audit.run import inspect_table, skip_reasons
from imbalance_plugin.errors import (
    ImbalanceError,
    ImbalanceWarning,
    SamplingBiasWarning,
    counted,
)
from imbalance_plugin.lazy import Frame, step_name
from imbalance_plugin.plugin_api.check import Check, Finding, worst_first
from imbalance_plugin.related.resampled import mark, mark_of, mark_parts, marked_part_column
from imbalance_plugin.table.inputs import row_step
from imbalance_plugin.table.names import Names
from imbalance_plugin.table.table import FrameTable, Table

_MOST_TOLD = 10  # More findings would not fit on a screen.
_COMPARED = frozenset(
    ["baseline", "profile", "reference", "history", "classes", "expected", "test"]
)


def check(frame: Frame, target: str | None, **options: Any) -> Frame:
    schema = frame.collect_schema()
    gate = Gate.of(schema, target, **options)
    if isinstance(frame, pl.DataFrame):
        gate.judge(FrameTable(frame))
        return frame
    name = step_name("check", target, gate.request.options.seed)
    return with_marks_of(frame, row_step(name, schema, _plan, frame, gate))


def with_marks_of(frame: Frame, result: Frame) -> Frame:
    """Pass on the marks that say that a frame was resampled, or has a column of parts."""
    if strategy := mark_of(frame):
        mark(result, strategy)
    if parts := marked_part_column(frame):
        mark_parts(result, parts)
    return result


@dataclasses.dataclass(frozen=True)
class Gate:
    """Which checks to leave out, and which ``codes`` fail beside those of errors."""

    request: AuditRequest
    skipped: dict[str, str]
    codes: frozenset[str]
    is_watching: bool
    on_report: Callable[[Report], object] | None

    @classmethod
    def of(
        cls,
        schema: pl.Schema,
        target: str | None,
        *,
        fail_on: Names,
        is_quarantine: bool = False,
        **options: Any,
    ) -> Gate:
        on_report = options.pop("on_report", None)
        if on_report is not None and not callable(on_report):
            raise ImbalanceError(
                f"on_report= must be a function that takes the report; got {on_report!r}. For "
                "example: on_report=lambda report: report.to_json('report.json')."
            )
        request = AuditRequest.of(schema, target, True, **options)
        if is_quarantine:
            request = dataclasses.replace(request, named=request.named | {"quarantine"})
        chosen = known_codes("fail_on", fail_on, ["error", "warning", *request.checks])
        codes = chosen - {"error", "warning"}
        # A check in fail_on or checks was asked for, so the default features will do for it.
        unable = skip_reasons(request, {*request.named, "features"})
        for code in sorted(codes & set(unable)):
            raise ImbalanceError(f"fail_on= names {code!r}, which would never run. {unable[code]}")
        asked_for = (codes | _given_codes(request)) - set(unable)
        skipped = skip_reasons(request, request.named)
        skipped = {code: reason for code, reason in skipped.items() if code not in asked_for}
        request = dataclasses.replace(request, call={"fail_on": sorted(chosen), **request.call})
        is_watching = fail_on is not None and not chosen
        return cls(request, skipped, codes, is_watching, on_report)

    def with_options(self, **changes: Any) -> Gate:
        options = dataclasses.replace(self.request.options, **changes)
        return dataclasses.replace(self, request=dataclasses.replace(self.request, options=options))

    def judge(self, table: Table, explain: Callable[[Report], Report] | None = None) -> None:
        """Warn of what the checks find, or raise. ``explain`` may first reword the findings."""
        outcome = inspect_table(table, self.request, self.skipped)
        report, caller = outcome.report, self.request.caller
        report = report if explain is None else explain(report)
        # The gate cannot vouch for what it failed to look at.
        comparisons = filter(self._is_comparison, outcome.impossible)
        needed = {*outcome.crashed, *self.codes, *comparisons}
        unchecked = [code for code in report.skipped if code in needed]
        errors = [_unchecked(code, report.skipped[code]) for code in unchecked]
        report = dataclasses.replace(report, findings=worst_first([*report.findings, *errors]))
        if self.on_report is not None:
            self.on_report(report)
        if (failures := failures_of(report)) and not self.is_watching:
            cause = next(iter(outcome.crashed.values()), None)
            raise CheckError(_explained(report.target, failures), report) from cause

        for finding in report.findings:
            if finding.severity != "info" and not finding.repeats:
                caller.issue(_warning(finding, finding.code))
        given = _given_codes(self.request) - self.request.ignore
        for code, reason in report.skipped.items():
            if code not in needed and (code in outcome.impossible or code in given):
                finding = dataclasses.replace(_unchecked(code, reason), severity="warning")
                caller.issue(_warning(finding, "check_skipped"))

    def _is_comparison(self, code: str) -> bool:
        return bool(_COMPARED.intersection(getattr(self.request.checks[code], "needs", ())))


def _given_codes(request: AuditRequest) -> set[str]:
    return {code for code, check in request.checks.items() if isinstance(check, Check)}


def _warning(finding: Finding, code: str) -> ImbalanceWarning:
    category = SamplingBiasWarning if finding.bias else ImbalanceWarning
    warning = category(f"{finding.message} {finding.remedy}", code)
    warning.finding = finding
    return warning


def _plan(frame: pl.LazyFrame, gate: Gate) -> pl.LazyFrame:
    gate.judge(FrameTable(frame))
    return frame


def _unchecked(code: str, reason: str) -> Finding:
    return Finding(
        code=code,
        severity="error",
        message=f"The check {code!r} could not run. {reason}",
        remedy=f"Remove the cause, or go without the check: ignore=[{code!r}].",
    )


def _explained(target: str | None, failures: list[Finding]) -> str:
    about = "" if target is None else f" of {target!r}"
    failures = [each for each in failures if not each.repeats] or failures
    lines = [f"The check{about} failed on {counted(len(failures), 'finding')}:"]
    lines += [f"- {each.code}: {each.message} {each.remedy}" for each in failures[:_MOST_TOLD]]
    if len(failures) > _MOST_TOLD:
        lines.append("The others are in this error's .report.")
    return "\n".join(lines)


class CheckError(ImbalanceError):
    """A table failed the gate that ``check`` set. ``report`` holds all that was found."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.report), vars(self)
