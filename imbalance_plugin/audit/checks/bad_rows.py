"""A quarantine would set aside so many rows that the rest no longer stand for the table."""

from __future__ import annotations

from collections.abc import Iterator

from imbalance_plugin.audit.reference import SummaryCheck
from imbalance_plugin.plugin_api.check import Finding
from imbalance_plugin.plugin_api.subject import Subject


class TooManyBadRows(SummaryCheck):
    """Over ``max_share`` of the rows, or of one class, break a rule or a constraint."""

    needs = ("quarantine",)
    least_classes = 0

    def findings(self, subject: Subject) -> Iterator[Finding]:
        return iter(subject.options.quarantine_findings)
