"""A class that should be there has no rows."""

from __future__ import annotations

from collections.abc import Iterator

from imbalance_plugin.audit.baselines import baselines
from imbalance_plugin.audit.phrases import percent
from imbalance_plugin.errors import counted, listed, quoted
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject

_REMEDY = "Look for a filter or join that dropped it, or a label that was renamed."


class MissingClass(Check):
    counts_only = True

    def findings(self, subject: Subject) -> Iterator[Finding]:
        required = subject.options.classes or ()
        if absent := [label for label in required if label not in subject.counts]:
            yield Finding(
                severity="error",
                column=subject.target,
                message=f"No row has the label {listed(absent)}, which classes names. The labels "
                f"found are {listed(subject.counts)}.",
                remedy=_REMEDY,
                evidence={"labels": absent, "source": "classes"},
            )
        for baseline in subject.shared(baselines):
            # No rows is the only way to be missing, so one tail of the test counts.
            p_values = baseline.p_values / 2
            for label, share, p in zip(baseline.labels, baseline.theirs, p_values, strict=True):
                if share and label not in subject.counts and label not in absent:
                    yield Finding(
                        severity="error",
                        column=subject.target,
                        message=f"No row has the label {quoted(label)}. Its share in "
                        f"{baseline.source}, {percent(share)}, would give about "
                        f"{counted(round(share * subject.labelled))}. The labels found are "
                        f"{listed(subject.counts)}.",
                        remedy=_REMEDY,
                        evidence={
                            "labels": [label],
                            "source": baseline.source,
                            "expected_share": share,
                            "expected_count": share * subject.labelled,
                        },
                        p_value=p,
                        bias=True,
                    )
