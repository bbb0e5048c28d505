"""Stop a pipeline on what an audit finds."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import polars as pl

from imbalance_plugin.audit.report import Report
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
from imbalance_plugin.table.inputs import row_step
from imbalance_plugin.table.names import Names
from imbalance_plugin.table.table import FrameTable, Table

_MOST_TOLD = 10


def check(frame: Frame, target: str | None, **options: Any) -> Frame:
    schema = frame.collect_schema()
    gate = Gate.of(schema, target, **options)
    if isinstance(frame, pl.DataFrame):
        gate.judge(FrameTable(frame))
        return frame
    return row_step(
        step_name("check", target, gate.request.options.seed), schema, _plan, frame, gate
    )


@dataclasses.dataclass(frozen=True)
class Gate:
    """Which checks to leave out, and which severities and codes fail."""

    request: AuditRequest
    skipped: dict[str, str]
    severities: frozenset[str]
    codes: frozenset[str]
    on_report: Callable[[Report], object] | None

    @classmethod
    def of(cls, schema: pl.Schema, target: str | None, *, fail_on: Names, **options: Any) -> Gate:
        on_report = options.pop("on_report", None)
        if on_report is not None and not callable(on_report):
            raise ImbalanceError(
                f"on_report= must be a function that takes the report; got {on_report!r}. For "
                "example: on_report=lambda report: report.to_json('report.json')."
            )
        request = AuditRequest.of(schema, target, **options)
        chosen = known_codes("fail_on", fail_on, ["error", "warning", *request.checks])
        codes = chosen - {"error", "warning"}
        # A check in fail_on or checks was asked for, so the default features will do for it.
        unable = skip_reasons(request, {*request.named, "features"})
        for code in sorted(codes & set(unable)):
            raise ImbalanceError(f"fail_on= names {code!r}, which would never run. {unable[code]}")
        asked_for = (codes | _given_codes(request)) - set(unable)
        skipped = skip_reasons(request, request.named)
        skipped = {code: reason for code, reason in skipped.items() if code not in asked_for}
        return cls(request, skipped, (chosen - codes) | {"error"}, codes, on_report)

    def judge(self, table: Table) -> None:
        """Warn of what the checks find, or raise."""
        outcome = inspect_table(table, self.request, self.skipped)
        report, caller = outcome.report, self.request.caller
        # The gate cannot vouch for what it failed to look at.
        unchecked = [code for code in report.skipped if code in {*outcome.crashed, *self.codes}]
        errors = [_unchecked(code, report.skipped[code]) for code in unchecked]
        report = dataclasses.replace(report, findings=worst_first([*report.findings, *errors]))
        if self.on_report is not None:
            self.on_report(report)
        failures = [finding for finding in report.findings if self._fails(finding)]
        if failures:
            cause = next(iter(outcome.crashed.values()), None)
            raise CheckError(_explained(report.target, failures), report) from cause

        for finding in report.findings:
            if finding.severity == "warning" and not finding.repeats:
                caller.issue(_warning(finding, finding.code))
        given = _given_codes(self.request) - self.request.ignore
        for code, reason in report.skipped.items():
            if code in outcome.impossible or code in given:
                finding = dataclasses.replace(_unchecked(code, reason), severity="warning")
                caller.issue(_warning(finding, "check_skipped"))

    def _fails(self, finding: Finding) -> bool:
        is_severe = finding.severity in self.severities and not finding.repeats
        return is_severe or finding.code in self.codes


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
