"""A class is more or less common than in the population."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from imbalance_plugin.audit import statistics as stats
from imbalance_plugin.audit.baselines import baselines
from imbalance_plugin.audit.phrases import percent
from imbalance_plugin.errors import quoted
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class PrevalenceMismatch(Check):
    """A class is more or less common than in the population."""

    needs = ("baseline",)
    counts_only = True
    floors: ClassVar = {"prevalence_mismatch": 1.25}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        floor = subject.options.floors["prevalence_mismatch"]
        if not subject.shared(baselines):
            subject.skip(f"The reference has no labels in {subject.target!r}.")
        for baseline in subject.shared(baselines):
            ours, ratios, p_values = baseline.ours, baseline.odds_ratios, baseline.p_values
            possible = (baseline.theirs > 0) | (ours.hits > 0)
            accounted = not baseline.complete or ours.hits.sum() == ours.rows
            within = stats.fold_change(baseline.odds_interval[possible]) < floor
            subject.compared(accounted and within.all())

            tested = np.ones(len(ratios), bool)
            if baseline.complete and accounted and len(tested) == 2:
                tested[baseline.theirs.argmax()] = False  # It mirrors the smaller class.
            subject.tested(p_values[tested])
            # A class with no rows is for missing_class to report.
            effects = np.where(tested & (ours.hits > 0), stats.fold_change(ratios), 0)
            for (at,) in stats.strongest_first(effects, floor, p_values):
                label, share = baseline.labels[at], ours.value[at]
                yield Finding(
                    column=subject.target,
                    message=f"Class {quoted(label)} is {percent(share)} of the rows "
                    f"({ours.hits[at]:,} of {ours.rows:,}), against "
                    f"the {baseline.source} share of {percent(baseline.theirs[at])}.",
                    remedy="Find out how the rows were picked. If it was by class alone, weight "
                    f"them back: .imbalance.with_weights({subject.target!r}, expected=...).",
                    evidence={
                        "label": label,
                        "source": baseline.source,
                        "count": ours.hits[at],
                        "rows": ours.rows,
                        "share": share,
                        "share_interval": ours.interval()[at],
                        "expected_share": baseline.theirs[at],
                        "odds_ratio": ratios[at],
                        "odds_ratio_interval": baseline.odds_interval[at],
                    },
                    p_value=p_values[at],
                    bias=True,
                )
