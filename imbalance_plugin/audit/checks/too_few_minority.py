"""A class is too small to learn from or to measure."""

from __future__ import annotations

from collections.abc import Iterator

from imbalance_plugin.audit.phrases import class_sizes
from imbalance_plugin.errors import counted
from imbalance_plugin.frames import labels
from imbalance_plugin.plugins.check import Check, Finding, Severity
from imbalance_plugin.plugins.subject import Subject


class TooFewMinority(Check):
    """A class is too small to learn from or to measure."""

    counts_only = True

    def findings(self, subject: Subject) -> Iterator[Finding]:
        required = subject.options.min_count or 0
        limits: list[tuple[Severity, int, int, str]] = [
            ("error", 0, required, f"min_count={required}"),
            ("warning", required, labels.FEW_ROWS, str(labels.FEW_ROWS)),
        ]
        for severity, low, high, limit in limits:
            small = {label: n for label, n in reversed(subject.counts.items()) if low <= n < high}
            if small:
                have = "has" if len(small) == 1 else "have"
                yield Finding(
                    severity=severity,
                    column=subject.target,
                    message=f"{counted(len(small), 'class')} {have} fewer rows than {limit}: "
                    f"{class_sizes(small)}. Any score for so few rows is mostly noise.",
                    remedy="Collect more rows, or merge small classes. Resampling adds no "
                    f"information. Score on .imbalance.folds({subject.target!r}), not one split.",
                    evidence={"labels": [*small], "counts": [*small.values()], "limit": high},
                )
