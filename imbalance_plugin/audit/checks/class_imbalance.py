"""The largest class far outnumbers the smallest."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import polars as pl

from imbalance_plugin.audit import statistics as stats
from imbalance_plugin.audit.baselines import baselines
from imbalance_plugin.audit.phrases import percent, times
from imbalance_plugin.describe.summary import level
from imbalance_plugin.errors import counted, quoted
from imbalance_plugin.plugins.check import ALPHA, Check, Finding, Severity
from imbalance_plugin.plugins.subject import Subject

_AS_IN = {"expected": "as expected", "reference": "as in the reference"}


class ClassImbalance(Check):
    """The largest class far outnumbers the smallest."""

    least_classes = 2
    counts_only = True

    def findings(self, subject: Subject) -> Iterator[Finding]:
        (majority, most), *_, (minority, fewest) = subject.counts.items()
        ratio, limit = most / fewest, subject.options.max_ratio
        degree = pl.select(level(pl.lit(ratio))).item()
        severity: Severity
        if limit is not None and ratio > limit:
            severity, verdict = "error", f"past max_ratio={limit:g}"
        elif degree == "balanced":
            return
        elif limit is not None:
            severity, verdict = "info", f"within max_ratio={limit:g}"
        elif source := _foreseen_by(subject, minority):
            severity, verdict = "info", f"{degree}, {_AS_IN[source]}"
        else:
            severity, verdict = "info" if degree == "mild" else "warning", degree

        target, accuracy = subject.target, most / subject.labelled
        yield Finding(
            severity=severity,
            column=target,
            message=f"Class {quoted(majority)} has {counted(most)} and class {quoted(minority)} "
            f"has {fewest:,}, a ratio of {times(ratio)} ({verdict}). Always guessing "
            f"{quoted(majority)} is {percent(accuracy)} accurate.",
            remedy="Find out why the ratio is so high, or raise max_ratio=."
            if severity == "error"
            else "Judge models by recall and precision, not accuracy. To see whether weights or "
            f"resampling help, run .imbalance.compare({target!r}).",
            evidence={
                "majority": majority,
                "minority": minority,
                "majority_count": most,
                "minority_count": fewest,
                "ratio": ratio,
                "level": degree,
                "majority_accuracy": accuracy,
            },
        )


def _foreseen_by(subject: Subject, minority: Any) -> str | None:
    """Name the baseline that has the same imbalance. It would otherwise warn on every run."""
    floor = subject.options.floors["prevalence_mismatch"]
    for baseline in subject.shared(baselines)[:1]:
        far = stats.fold_change(baseline.odds_ratios) >= floor
        covered = minority in baseline.labels or len(subject.counts) == 2
        if covered and not (far & (baseline.p_values <= ALPHA / len(far))).any():
            return baseline.source
    return None
