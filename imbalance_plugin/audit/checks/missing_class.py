"""A class that should be there has no rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from imbalance_plugin.audit.baselines import baselines
from imbalance_plugin.audit.phrases import percent
from imbalance_plugin.errors import counted, listed, quoted
from imbalance_plugin.frames import labels
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject

_REMEDY = "Look for a filter or join that dropped it, or a label that was renamed."


class MissingClass(Check):
    """A class that should be there has no rows."""

    counts_only = True

    def findings(self, subject: Subject) -> Iterator[Finding]:
        required = subject.options.classes or ()
        if absent := [label for label in required if label not in subject.counts]:
            yield Finding(
                severity="error",
                column=subject.target,
                message=f"No row has the label {listed(absent)}, which classes= names. The labels "
                f"found are {listed(subject.counts)}.",
                remedy=_REMEDY,
                evidence={"labels": absent, "source": "classes"},
            )
        for baseline in subject.shared(baselines):
            # No rows is the only way to be missing, so one tail of the test counts.
            p_values = baseline.p_values / 2
            for label, share, p in zip(baseline.labels, baseline.theirs, p_values, strict=True):
                if share and label not in subject.counts and label not in absent:
                    yield _absence(subject, baseline.source, label, share, p)


def _absence(subject: Subject, source: str, label: Any, share: float, p_value: float) -> Finding:
    # Chance does not explain a label in expected that the frame spells another way.
    spellings = labels.variants([label, *subject.counts]) if source == "expected" else []
    misspelt = any(label in alike for alike in spellings)
    return Finding(
        severity="error",
        column=subject.target,
        message=f"No row has the label {quoted(label)}, where the {source} share of "
        f"{percent(share)} would give about {counted(round(share * subject.labelled))}. The "
        f"labels found are {listed(subject.counts)}.",
        remedy="Spell the label as the frame does." if misspelt else _REMEDY,
        evidence={
            "labels": [label],
            "source": source,
            "expected_share": share,
            "expected_count": share * subject.labelled,
        },
        p_value=None if misspelt else p_value,
        bias=not misspelt,
    )
