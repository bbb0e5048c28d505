"""Labels differ only in case, spacing or stray punctuation."""

from __future__ import annotations

from collections.abc import Iterator

from imbalance_plugin.audit.phrases import class_sizes
from imbalance_plugin.frames import labels
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class LabelVariants(Check):
    """Labels differ only in case, spacing or stray punctuation."""

    counts_only = True

    def findings(self, subject: Subject) -> Iterator[Finding]:
        for alike in labels.variants(subject.counts):
            counts = {label: subject.counts[label] for label in alike}
            yield Finding(
                column=subject.target,
                message=f"The labels {class_sizes(counts)} differ only in case, spacing or "
                "punctuation, and each counts as its own class.",
                remedy="If they mean the same, merge them: "
                f"{labels.merging_code(subject.target, [alike])}.",
                evidence={"labels": alike, "counts": list(counts.values())},
            )
