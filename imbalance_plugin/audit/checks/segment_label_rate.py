"""A class is more or less common in one segment than in the rest."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from imbalance_plugin.audit.breakdown import MOST_LEVELS, by_segment, differing_rates
from imbalance_plugin.audit.phrases import percent, segment_name
from imbalance_plugin.errors import counted, quoted
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class SegmentLabelRate(Check):
    """A class is more or less common in one segment than in the rest."""

    needs = ("segments",)
    least_classes = 2
    floors: ClassVar = {"segment_label_rate": 1.25}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        floor = subject.options.floors["segment_label_rate"]
        for name in subject.options.segments:
            table = subject.shared(by_segment, name)
            if table.left_out:
                subject.note(f"tested the {MOST_LEVELS:,} commonest values of {name!r}")
            first = int(len(table.levels) == 2)  # Each of two segments is the other's rest.
            for line, p_value, evidence in differing_rates(
                subject, table.counts[first:], table.group_sizes[first:], table.totals, floor
            ):
                segment = table.levels[first + line]
                yield Finding(
                    severity="info",
                    column=name,
                    message=f"Class {quoted(evidence['label'])} is {percent(evidence['rate'])} of "
                    f"the {counted(evidence['rows'])} where {name!r} is {segment_name(segment)}, "
                    f"against {percent(evidence['rate_elsewhere'])} elsewhere.",
                    remedy="This may be real signal. Make sure that each segment was labelled "
                    f"the same way, and score each apart with by={name!r}.",
                    evidence={"segment": segment, **evidence},
                    p_value=p_value,
                )
