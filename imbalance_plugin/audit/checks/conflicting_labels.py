"""Rows with equal features have different labels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from imbalance_plugin.audit.duplicates import unexplained_duplicates
from imbalance_plugin.audit.phrases import percent
from imbalance_plugin.errors import quoted
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class ConflictingLabels(Check):
    needs = ("features",)
    least_classes = 2
    floors: ClassVar = {"conflicting_labels": 0.01}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        floor = subject.options.floors["conflicting_labels"]
        for p_value, evidence in unexplained_duplicates(subject, floor, conflicting=True):
            yield Finding(
                column=subject.target,
                message=f"In class {quoted(evidence['label'])}, {percent(evidence['share'])} of "
                f"the rows ({evidence['count']:,}) equal a row of another class in every feature, "
                "beyond what chance explains.",
                remedy="Look for rows that were labelled twice, and keep the label that you trust.",
                evidence=evidence,
                p_value=p_value,
            )
