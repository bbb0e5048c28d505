"""Rows with equal features have different labels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from imbalance_plugin.audit.duplicates import row_code, unexplained_duplicates
from imbalance_plugin.audit.phrases import every_column_but, percent
from imbalance_plugin.errors import quoted
from imbalance_plugin.frames.columns import column_code
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class ConflictingLabels(Check):
    """Equal rows have different labels, more often than chance explains."""

    needs = ("features",)
    least_classes = 2
    floors: ClassVar = {"conflicting_labels": 0.01}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        floor = subject.options.floors["conflicting_labels"]
        for p_value, evidence in unexplained_duplicates(subject, floor, conflicting=True):
            yield Finding(
                column=subject.target,
                message=f"In class {quoted(evidence['label'])}, {percent(evidence['share'])} of "
                f"the rows ({evidence['count']:,}) equal a row of another class in "
                f"{every_column_but(evidence['ignored_columns'])}, beyond what chance explains.",
                remedy="Look for rows that were labelled twice, and keep the label that you trust. "
                f"See them: .filter({column_code(subject.target)}.n_unique()"
                f".over({row_code(subject, with_target=False)}) > 1).",
                evidence=evidence,
                p_value=p_value,
            )
