"""The target is an id or a measurement."""

from __future__ import annotations

from collections.abc import Iterator

from imbalance_plugin.frames.labels import binning_advice
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class TargetNotCategorical(Check):
    """The target is an id or a measurement."""

    least_classes = 0
    counts_only = True

    def findings(self, subject: Subject) -> Iterator[Finding]:
        if subject.why_not_categorical:
            yield Finding(
                severity="error",
                column=subject.target,
                message=subject.why_not_categorical,
                remedy=binning_advice(subject.target, subject.schema[subject.target]),
                evidence={"distinct_values": subject.tally.height, "rows": subject.labelled},
            )
