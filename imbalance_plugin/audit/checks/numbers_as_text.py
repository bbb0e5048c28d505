"""A column holds numbers as text."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from imbalance_plugin.audit.identifiers import identifiers
from imbalance_plugin.frames.columns import series
from imbalance_plugin.frames.text_numbers import conversion_to_numbers, why_numbers_as_text
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class NumbersAsText(Check):
    """A column holds numbers as text."""

    needs = ("features",)
    needs_target = False

    def findings(self, subject: Subject) -> Iterator[Finding]:
        codes = (*subject.options.group, *subject.options.segments)
        reasons = {
            name: reason
            for name in subject.columns
            if subject.schema[name] == pl.String
            and name not in codes
            and (reason := why_numbers_as_text(subject.sample().rows, name))
            and name not in subject.shared(identifiers)
        }
        remedy = conversion_to_numbers(subject.sample().rows, list(reasons)) if reasons else ""
        for name, reason in reasons.items():
            distinct = series(subject.sample().rows, name).n_unique()
            yield Finding(
                column=name, message=reason, remedy=remedy, evidence={"distinct_values": distinct}
            )
