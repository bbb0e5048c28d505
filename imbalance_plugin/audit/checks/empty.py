"""There are no rows, or none has a label."""

from __future__ import annotations

from collections.abc import Iterator

from imbalance_plugin.errors import counted
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class Empty(Check):
    """There are no rows, or none has a label."""

    needs_target = False
    least_classes = 0
    counts_only = True

    def findings(self, subject: Subject) -> Iterator[Finding]:
        if not subject.labelled:
            unlabelled = f"Column {subject.target!r} is null in all of its {counted(subject.rows)}."
            yield Finding(
                severity="error",
                column=subject.target,
                message=unlabelled if subject.rows else "The frame has no rows.",
                remedy="Look at the source, and at the filters and joins before this step.",
                evidence={"rows": subject.rows, "labelled_rows": 0},
            )
