"""An identifier predicts the label."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from imbalance_plugin.audit.identifiers import identifiers
from imbalance_plugin.audit.predictive_columns import predictors
from imbalance_plugin.frames.columns import series
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class IdentifierLeak(Check):
    """An identifier predicts the label."""

    needs = ("features",)
    least_classes = 2
    floors: ClassVar = {"identifier_leak": 0.3}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        floor = subject.options.floors["identifier_leak"]
        for found in predictors(subject, subject.shared(identifiers), floor):
            name = found.column
            remedy = f"Keep it out of every model: .drop({name!r})."
            values = series(subject.sample().rows, name).drop_nulls()
            if values.n_unique() <= values.len() / 2:
                remedy += f" Its values repeat, so split with group={name!r} first."
            yield Finding(
                column=name,
                message=f"Column {name!r} looks like an identifier, yet it predicts the label "
                f"with {found.summary}.",
                remedy=remedy,
                evidence=found.evidence,
                p_value=found.p_value,
            )
