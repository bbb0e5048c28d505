"""Labels differ only in letter case or spacing."""

from __future__ import annotations

from collections.abc import Iterator

from imbalance_plugin.audit.phrases import class_sizes
from imbalance_plugin.frames import labels
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class LabelVariants(Check):
    counts_only = True

    def findings(self, subject: Subject) -> Iterator[Finding]:
        for alike in labels.variants(subject.counts):
            counts = {label: subject.counts[label] for label in alike}
            merge = dict.fromkeys(alike[1:], alike[0])
            yield Finding(
                column=subject.target,
                message=f"The labels {class_sizes(counts)} differ only in case or spacing, and "
                "each counts as its own class.",
                remedy=f"If they mean the same, merge them: pl.col({subject.target!r})"
                f".cast(pl.String).replace({merge!r}).",
                evidence={"labels": alike, "counts": list(counts.values())},
            )
