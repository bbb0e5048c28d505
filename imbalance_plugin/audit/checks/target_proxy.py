"""One column alone all but gives the label away."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from imbalance_plugin.audit.identifiers import identifiers
from imbalance_plugin.audit.predictive_columns import predictors
from imbalance_plugin.frames.features import is_measurable
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class TargetProxy(Check):
    """One column alone all but gives the label away."""

    needs = ("features",)
    least_classes = 2
    floors: ClassVar = {"target_proxy": 0.95}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        ids = subject.shared(identifiers)
        names = [n for n in subject.columns if is_measurable(subject.schema[n]) and n not in ids]
        for found in predictors(subject, names, subject.options.floors["target_proxy"]):
            yield Finding(
                column=found.column,
                message=f"Column {found.column!r} alone predicts the label with {found.summary}.",
                remedy="Unless its value is known before the outcome, leave it out: "
                f".drop({found.column!r}).",
                evidence=found.evidence,
                p_value=found.p_value,
            )
