"""Put violations into words, evidence and charts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from imbalance_plugin.drift.series import PeriodSeries
from imbalance_plugin.drift.statistic import Cause, Violation, Wording
from imbalance_plugin.drift.statistics.levels import Level
from imbalance_plugin.errors import counted

ACCEPT = (
    "If the data has changed for good, add these rows to the baseline with "
    "baseline.update(profile), and run them again with period=."
)


@dataclass(frozen=True)
class Messages:
    """Writes the messages for violations. ``periods`` has each judged period's name, or None."""

    history: PeriodSeries
    wording: Wording
    periods: Sequence[str | None]

    def sentence(self, violation: Violation) -> str:
        """Say what happened, in how many rows, and what is usual."""
        statistic = violation.statistic
        low, high = (statistic.text(each, self.wording) for each in self._usual(violation))
        clause = statistic.clause(violation, self.wording)
        if self.history.is_pooled:
            sentence = f"{clause}, against {low} in the reference."
        else:
            sentence = f"{clause}, where {low if low == high else f'{low} to {high}'} is usual."
        period = self.periods[violation.at]
        sentence = f"For {period}, {sentence}" if period else sentence[0].upper() + sentence[1:]
        return f"{sentence} {statistic.comment(violation)}".strip()

    def message(self, violations: Sequence[Violation]) -> str:
        """Describe the first of some violations that have one cause, and count the others."""
        first, gone = violations[0], _gone(violations)
        sentences = [self.sentence(first)]
        if first in gone and len(gone) > 1:
            sentences.append(f"{counted(len(gone) - 1, 'other value')} did not come either.")
        elif gone and first.cause == Cause.NEW_VALUES:
            # The new value may be the missing level under a new name.
            sentences.append(f"Also, {gone[0].statistic.clause(gone[0], self.wording)}.")
        if others := {each.at for each in violations} - {first.at}:
            sentences.append(f"It is unusual in {counted(len(others), 'more period')} too.")
        return " ".join(sentences)

    def remedy(self, violation: Violation) -> str:
        advice = violation.statistic.advice(violation)
        return advice if self.history.is_pooled else f"{advice} {ACCEPT}"

    def evidence(self, violations: Sequence[Violation]) -> dict[str, Any]:
        first = violations[0]
        evidence: dict[str, Any] = {"statistic": first.statistic.topic}
        if not self.history.is_pooled:
            figure = first.statistic.shown(first.figure, first)
            evidence |= {"figure": figure, "usual": self._usual(first)}
        if period := self.periods[first.at]:
            evidence["period"] = period
        if first.hits is not None:
            evidence["count"] = first.hits
        if gone := _gone(violations):
            evidence["lost_share"] = sum(each.limit.usual for each in gone)
        return evidence | first.statistic.evidence(first, self.wording)

    def chart(self, violation: Violation) -> dict[str, Any]:
        """Return a chart's data: the past ``periods``, the ``usual`` range and the new figure."""
        statistic, history = violation.statistic, self.history
        assert history.clock is not None

        def point(figure: float) -> dict[str, Any]:
            return {"value": float(figure), "text": statistic.text(figure, self.wording)}

        past, name = statistic.reliable_past(history), statistic.name(self.wording)
        tonight = point(statistic.shown(violation.figure, violation))
        return {
            "title": name[0].upper() + name[1:],
            "periods": [
                {"period": history.clock.name(history.starts[at]), **point(past[at])}
                for at in np.flatnonzero(np.isfinite(past))
            ],
            "tonight": {"period": self.periods[violation.at] or "these rows", **tonight},
            "usual": list(map(point, self._usual(violation))),
        }

    def _usual(self, violation: Violation) -> list[float]:
        ends = violation.limit.least_seen, violation.limit.most_seen
        return [violation.statistic.shown(each, violation) for each in ends]


def _gone(violations: Sequence[Violation]) -> list[Violation]:
    """Return the levels that have no row in the period of the first violation."""
    return [
        each
        for each in violations
        if isinstance(each.statistic, Level) and not each.figure and each.at == violations[0].at
    ]
