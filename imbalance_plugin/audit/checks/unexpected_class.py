"""A label is outside those that the caller named, or only the test frame has it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import polars as pl

from imbalance_plugin.audit.baselines import baselines, level_counts
from imbalance_plugin.audit.phrases import class_sizes
from imbalance_plugin.errors import listed
from imbalance_plugin.frames import labels
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class UnexpectedClass(Check):
    """A label is outside those that the caller named, or only the test frame has it."""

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
                    message=f"Column {subject.target!r} has labels that are not in {source}=: "
                    f"{class_sizes(strays)}.",
                    remedy=f"Map or drop those rows, or add the labels to {source}=.",
                    evidence={"labels": [*strays], "counts": [*strays.values()], "source": source},
                )
        yield from _new_in_test(subject)


def _new_in_test(subject: Subject) -> Iterator[Finding]:
    """A model cannot predict a label that it never saw."""
    test, target = subject.options.test, subject.target
    if test is None or target not in (schema := test.collect_schema()):
        return
    if schema[target].is_nested() or schema[target] == pl.Object:
        return
    counts = level_counts(test, labels.values(schema, target))
    strays = {
        label: count
        for label, count in counts.items()
        if label is not None and label not in subject.counts
    }
    if strays:
        yield Finding(
            column=target,
            message=f"The test frame has labels that this frame lacks: {class_sizes(strays)}. "
            f"Here they are {listed(subject.counts)}.",
            remedy="If they are the same classes, spell them alike in both frames. If not, a model "
            f"will never predict them, so split again: .imbalance.split({target!r}).",
            evidence={"labels": [*strays], "counts": [*strays.values()], "source": "test"},
        )
