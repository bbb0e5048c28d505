"""A column holds numbers as text."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from imbalance_plugin.audit.identifiers import identifiers
from imbalance_plugin.frames.columns import series
from imbalance_plugin.frames.features import numbers_as_text_message
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class NumbersAsText(Check):
    needs = ("features",)

    def findings(self, subject: Subject) -> Iterator[Finding]:
        options = subject.options
        for name in subject.columns:
            if subject.schema[name] != pl.String or name in (*options.group, *options.segments):
                continue
            warning = numbers_as_text_message(subject.sample().rows, name)
            if warning and name not in subject.shared(identifiers):
                message, convert, how = warning.partition(" Convert it with ")
                yield Finding(
                    column=name,
                    message=message,
                    remedy=convert.lstrip() + how,
                    evidence={"distinct_values": series(subject.sample().rows, name).n_unique()},
                )
