"""A label is outside those that the caller named."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from imbalance_plugin.audit.baselines import baselines
from imbalance_plugin.audit.phrases import class_sizes
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class UnexpectedClass(Check):
    counts_only = True

    def findings(self, subject: Subject) -> Iterator[Finding]:
        allowed: dict[str, set[Any]] = {}
        if subject.options.classes is not None:
            allowed["classes"] = set(subject.options.classes)
        for baseline in subject.shared(baselines):
            if baseline.complete:
                allowed[baseline.source] = set(baseline.labels)

        unreported = dict(subject.counts)
        for source, known in allowed.items():
            strays = {label: unreported.pop(label) for label in [*unreported] if label not in known}
            if strays:
                yield Finding(
                    column=subject.target,
                    message=f"Column {subject.target!r} has labels that are not in {source}: "
                    f"{class_sizes(strays)}.",
                    remedy=f"Map or drop those rows, or add the labels to {source}.",
                    evidence={"labels": [*strays], "counts": [*strays.values()], "source": source},
                )
