"""Some rows have no label."""

from __future__ import annotations

from collections.abc import Iterator

from imbalance_plugin.audit.phrases import percent
from imbalance_plugin.errors import counted
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class NullLabels(Check):
    """Some rows have no label."""

    counts_only = True

    def findings(self, subject: Subject) -> Iterator[Finding]:
        if count := subject.rows - subject.labelled:
            target, share = subject.target, count / subject.rows
            nans = f".drop_nans({target!r})" if subject.schema[target].is_float() else ""
            yield Finding(
                column=target,
                message=f"Column {target!r} has no label in {counted(count)} ({percent(share)}). "
                "Class shares leave those rows out.",
                remedy=f"Label them, or drop them: .drop_nulls({target!r}){nans}.",
                evidence={"count": count, "rows": subject.rows, "share": share},
            )
