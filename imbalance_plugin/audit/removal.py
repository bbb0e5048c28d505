"""Tell the user when a finding about the good rows comes from setting the bad ones aside.

If every row of one small source is bad, the good rows lack that source. They are then a biased
sample, so the finding stands. But its usual advice, to look for a feed that did not arrive, would
send the user the wrong way.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from imbalance_plugin.audit.gate import Gate
from imbalance_plugin.audit.report import Report
from imbalance_plugin.audit.run import inspect_table
from imbalance_plugin.errors import counted
from imbalance_plugin.plugin_api.check import Finding
from imbalance_plugin.table.names import column
from imbalance_plugin.table.table import Table

REASON = "imb_reason"

_MOST_REASONS = 3  # A message names so many, and its evidence has them all.


def main_reasons(reasons: Mapping[str, int]) -> str:
    """List the first few reasons, each with its number of rows."""
    first = list(reasons.items())[:_MOST_REASONS]
    return ", ".join(f"{reason} ({counted(rows)})" for reason, rows in first)


def with_removal_named(gate: Gate, all_rows: Table, bad: pl.LazyFrame, report: Report) -> Report:
    """Reword each finding of the good rows that ``all_rows`` do not have."""
    codes = {each.code for each in report.findings if each.severity != "info"}
    if not codes:
        return report
    request = replace(gate.request, caller=gate.request.caller.silent())
    left_out = {code: "It found nothing." for code in request.checks if code not in codes}
    before = set(map(_topic_of, inspect_table(all_rows, request, left_out).report.findings))
    findings = (
        each if each.severity == "info" else _reworded(each, bad, _topic_of(each) in before)
        for each in report.findings
    )
    return replace(report, findings=tuple(findings))


def _topic_of(finding: Finding) -> tuple[Any, ...]:
    return finding.code, finding.column, repr(_level_of(finding)), finding.evidence.get("period")


def _level_of(finding: Finding) -> Any:
    return finding.evidence.get("value", finding.evidence.get("label"))


def _reworded(finding: Finding, bad: pl.LazyFrame, was_there: bool) -> Finding:
    name, level = finding.column, _level_of(finding)
    is_of_a_level = level is not None and name in bad.collect_schema()
    values = column(str(name)) if is_of_a_level else pl.lit(None)
    counts = bad.select(REASON, value=values).group_by(REASON, "value").len().collect()
    reasons, of_column = Counter[str](), Counter[str]()
    for reason, value, rows in counts.sort(REASON).iter_rows():
        if not is_of_a_level or value == level:
            reasons[reason] += rows
        elif reason.partition(":")[2] == name:
            of_column[reason] += rows

    if was_there or not reasons:
        if not (of_column and "lost_share" in finding.evidence):
            return finding
        # The missing rows may have come with a null or another spelling in that column.
        hint = f"Its rows may be among those set aside for {main_reasons(of_column)}."
        return replace(finding, message=f"{finding.message} {hint}")

    ranked = dict(reasons.most_common())
    which = " with that value" if is_of_a_level else ""
    ignored = finding.code if name is None else f"{finding.code}:{name}"
    return replace(
        finding,
        message=f"{finding.message} That is because quarantine set aside "
        f"{counted(reasons.total())} that arrived{which}, for {main_reasons(ranked)}.",
        remedy="Fix those rows at the source, since the rows that are left would be a biased "
        f"sample. To go on without them even so, pass ignore={ignored!r}.",
        evidence={**finding.evidence, "reasons": ranked},
    )
