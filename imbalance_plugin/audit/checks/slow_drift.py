"""A statistic has moved far in steps that were each too small to stop the gate."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from imbalance_plugin.audit.judgement import judgement
from imbalance_plugin.audit.reference import SummaryCheck, history_of, reference_summary
from imbalance_plugin.drift.slow_drift import slow_drifts
from imbalance_plugin.drift.statistics.levels import Level
from imbalance_plugin.phrases import multiple
from imbalance_plugin.plugin_api.check import Finding
from imbalance_plugin.plugin_api.subject import Subject


class SlowDrift(SummaryCheck):
    """An amount, a share of nulls or a class's rate has gradually doubled or halved."""

    needs = ("history",)
    yields_to = ("covariate_shift", "prevalence_mismatch", "null_labels")
    floors: ClassVar = {"slow_drift": 2.0}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        if subject.shared(history_of) is None:
            return
        judged, target = subject.shared(judgement), subject.shared(reference_summary).target
        statistics = [
            each
            for each in judged.statistics
            if each.may_drift or (isinstance(each, Level) and each.column == target)
        ]
        floor, wording = subject.options.floors["slow_drift"], judged.messages.wording
        drifts = slow_drifts(judged.history, statistics, judged.current, floor)
        for name, drift in {each.statistic.column: each for each in drifts}.items():
            statistic = drift.statistic
            first, latest = (float(f"{x:.3g}") for x in (drift.first, drift.latest))
            yield Finding(
                column=name,
                message=f"Step by step, {statistic.name(wording)} has gone from "
                f"{statistic.text(first, wording)} in the baseline's first weeks to "
                f"{statistic.text(latest, wording)}, which is {multiple(drift.ratio)} that.",
                remedy="Find out whether the change is real, and whether models that learned from "
                "the earlier rows still hold. If the change is real, start a new baseline from "
                "recent rows.",
                evidence={
                    "statistic": statistic.topic,
                    "figure": latest,
                    "first_figure": first,
                    "ratio": drift.ratio,
                },
                bias=True,
            )
