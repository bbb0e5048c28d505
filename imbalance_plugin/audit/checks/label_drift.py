"""A class is more or less common at one time than at others."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from imbalance_plugin.audit.baselines import class_clustering
from imbalance_plugin.audit.breakdown import by_period, differing_rates
from imbalance_plugin.audit.phrases import percent
from imbalance_plugin.errors import counted, quoted
from imbalance_plugin.frames.periods import period_name
from imbalance_plugin.plugins.check import Check, Finding
from imbalance_plugin.plugins.subject import Subject


class LabelDrift(Check):
    """A class is more or less common at one time than at others."""

    needs = ("time",)
    least_classes = 2
    floors: ClassVar = {"label_drift": 1.5}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        time, table = subject.options.time, subject.shared(by_period)
        periods = len(table.levels)
        if periods < 2:
            subject.skip(f"Column {time!r} spans {counted(periods, 'period')}, and it takes two.")
            return
        if undated := subject.labelled - table.totals.sum():
            subject.note(f"left out {counted(undated)} with no {time!r}")

        # A lasting change raises the rest that each later period is compared with, and so hides
        # itself. The periods from each one to the last are therefore tested together as well.
        singles = [(at, at + 1) for at in range(periods == 2, periods)]
        spans = singles + [(at, periods) for at in range(2, periods - 1)]
        counts = np.array([table.counts[start:stop].sum(axis=0) for start, stop in spans])
        overall, _ = subject.shared(class_clustering)
        sizes = np.array([table.group_sizes[a] if b == a + 1 else overall for a, b in spans])

        floor = subject.options.floors["label_drift"]
        told: dict[Any, bool] = {}
        for line, p_value, evidence in differing_rates(subject, counts, sizes, table.totals, floor):
            start, stop = spans[line]
            lasting, label = stop > start + 1, evidence["label"]
            # A lasting change explains the single periods that differ, and the other way round.
            if label in told and (lasting or told[label]):
                continue
            told[label] = lasting
            name = period_name(table.levels[start])
            when = f"from {name} on" if lasting else f"in the period that starts at {name}"
            yield Finding(
                column=time,
                message=f"Class {quoted(label)} is {percent(evidence['rate'])} of the "
                f"{counted(evidence['rows'])} {when}, against "
                f"{percent(evidence['rate_elsewhere'])} at other times.",
                remedy="Find out what changed, or whether recent labels are still to come. Test "
                f"on the latest rows: .imbalance.split({subject.target!r}, time={time!r}).",
                evidence={"start": table.levels[start], "periods": stop - start, **evidence},
                p_value=p_value,
            )
