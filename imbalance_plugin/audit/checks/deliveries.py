"""Checks of a delivery as a whole: its number of rows, its periods and its identifiers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from imbalance_plugin.arrays import Mask
from imbalance_plugin.audit.judgement import (
    DatedParts,
    dated_parts,
    history_findings,
    in_parts,
    judgement,
    violation_findings,
)
from imbalance_plugin.audit.reference import SummaryCheck, history_of
from imbalance_plugin.drift.history import marks_of
from imbalance_plugin.errors import counted
from imbalance_plugin.plugin_api.check import Finding
from imbalance_plugin.plugin_api.subject import Subject

# A judgement: if over this share of the past periods repeat another, the table is a snapshot, and
# an unchanged period is no fault.
_SNAPSHOT_SHARE = 0.05


class UnusualRowCount(SummaryCheck):
    """A period has far more or fewer rows than usual."""

    needs = ("history",)
    floors: ClassVar = {"row_count": 1.25}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        return history_findings(subject, "row_count")


class BrokenKey(SummaryCheck):
    """An identifier has nulls, repeats or a form that it did not have."""

    def findings(self, subject: Subject) -> Iterator[Finding]:
        return violation_findings(subject, "broken_key")


class StaleRows(SummaryCheck):
    """Rows are of a period that the baseline holds or precedes, or that the run is not for."""

    needs = ("periods",)

    def findings(self, subject: Subject) -> Iterator[Finding]:
        if (parts := subject.shared(dated_parts)) is None:
            return
        if parts.delivery.is_stale.any():
            yield _stale(subject, parts)
        elif subject.shared(history_of) is not None and parts.history.is_delivered:
            yield from _sent_again(subject, parts)


class FutureRows(SummaryCheck):
    """Rows lie further ahead of the clock than those of the baseline ever did."""

    needs = ("periods",)

    def findings(self, subject: Subject) -> Iterator[Finding]:
        parts = subject.shared(dated_parts)
        if parts is not None and parts.delivery.is_future.any():
            yield _misdated(
                subject,
                parts,
                parts.delivery.is_future,
                "which is in the future",
                "Look for a wrong clock, a wrong century, or a default date. Keep these rows out "
                "of the baseline, or take them out with baseline.without(periods).",
            )


def _stale(subject: Subject, parts: DatedParts) -> Finding:
    history, is_stale, period = parts.history, parts.delivery.is_stale, subject.options.period
    assert history.clock is not None
    start = _largest(parts, is_stale)
    remedy = (
        "Look for a source that sent an old extract again. To run a period again on purpose, name "
        "it in period=, and replace it in the baseline with baseline.update(profile)."
    )
    if period is not None:
        wanted = history.clock.name(history.clock.start_of("period=", period))
        reason = f"but this run is for {wanted}"
        remedy = "Look for a source that sent the wrong extract, or for a wrong date filter."
    elif start in history.starts:
        reason = (
            f"which the baseline already holds. It runs to {history.clock.name(history.starts[-1])}"
        )
    else:
        reason = f"before the baseline begins in {history.clock.name(history.starts[0])}"
        remedy = (
            "Look for a missing date that became a default, or a timestamp read in the wrong unit. "
            "To load an old period on purpose, name it in period=."
        )
    return _misdated(subject, parts, is_stale, reason, remedy)


def _largest(parts: DatedParts, chosen: Mask) -> float:
    return float(parts.counts.starts[np.where(chosen, parts.counts.rows, -1).argmax()])


def _misdated(subject: Subject, parts: DatedParts, chosen: Mask, why: str, remedy: str) -> Finding:
    clock, starts = parts.history.clock, parts.counts.starts[chosen]
    assert clock is not None
    rows, name = int(parts.counts.rows[chosen].sum()), clock.name(_largest(parts, chosen))
    more = f" and {counted(len(starts) - 1, 'other')}" if len(starts) > 1 else ""
    evidence = {"rows": rows, "periods": list(map(clock.name, starts))}
    if len(parts.history.starts):
        evidence["latest_period"] = clock.name(parts.history.starts[-1])
    return Finding(
        severity="error",
        column=clock.time,
        message=f"Column {clock.time!r} puts {counted(rows)} in the period {name}{more}, {why}.",
        remedy=remedy,
        evidence=evidence,
        rows=in_parts(subject, parts, chosen),
    )


def _sent_again(subject: Subject, parts: DatedParts) -> Iterator[Finding]:
    """Report a period whose rows are those of another period, with a new date."""
    history, current = parts.history, subject.shared(judgement).current
    assert history.clock is not None
    pairs = zip(history.marks, history.starts, strict=True)
    past = [(mark, start) for marks, start in pairs for mark in marks]
    repeated = len(past) - len(Counter(mark for mark, _ in past))
    if not current.checksums.any() or repeated > _SNAPSHOT_SHARE * len(past):
        return
    known = dict(past)
    for at, marks in enumerate(marks_of(current)):
        start, rows = current.starts[at], int(current.rows[at])
        if marks and known.get(marks[0], start) != start and not np.isnan(start):
            name, other = map(history.clock.name, (start, known[marks[0]]))
            yield Finding(
                severity="error",
                column=history.clock.time,
                message=f"The {counted(rows)} of the period {name} are those of {other} again, "
                "under a new date.",
                remedy="Look for a source that was not refreshed, and was stamped with a new date.",
                evidence={"rows": rows, "periods": [name], "same_as": other},
                rows=in_parts(subject, parts, parts.delivery.places[:-1] == at),
            )
            return
        known.update(dict.fromkeys(marks, start))


RowCount = UnusualRowCount  # Pickles of 0.3.0 use this name.
