"""Every labelled row is of one class."""

from __future__ import annotations

from collections.abc import Iterator

from imbalance_plugin.errors import counted, quoted
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class SingleClass(Check):
    """Every labelled row is of one class."""

    least_classes = 0
    counts_only = True

    def findings(self, subject: Subject) -> Iterator[Finding]:
        if subject.tally.height == 1:
            [(label, count)] = subject.counts.items()
            yield Finding(
                severity="error",
                column=subject.target,
                message=f"Column {subject.target!r} has one class, {quoted(label)}, in "
                f"{counted(count)}.",
                remedy="Find the filter or join that lost the other classes, or take more rows.",
                evidence={"label": label, "count": count},
            )
