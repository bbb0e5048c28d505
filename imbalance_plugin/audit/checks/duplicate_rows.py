"""Rows of a class repeat each other."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from imbalance_plugin.audit.duplicates import unexplained_duplicates
from imbalance_plugin.audit.phrases import percent
from imbalance_plugin.errors import quoted
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class DuplicateRows(Check):
    needs = ("features",)
    floors: ClassVar = {"duplicate_rows": 0.01}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        floor = subject.options.floors["duplicate_rows"]
        for p_value, evidence in unexplained_duplicates(subject, floor, conflicting=False):
            yield Finding(
                column=subject.target,
                message=f"In class {quoted(evidence['label'])}, {percent(evidence['share'])} of "
                f"the rows ({evidence['count']:,}) repeat another row in every feature, beyond "
                "what chance explains.",
                remedy="Copies on both sides of a split inflate scores. Look for a join that "
                "multiplied rows, or a file loaded twice, and drop the copies with .unique(...). "
                "Resample only after splitting.",
                evidence=evidence,
                p_value=p_value,
            )
