"""Checks of the extract as a whole: how many rows came, of which periods, and under which ids."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from imbalance_plugin.audit.baselines import (
    SummaryCheck,
    history_of,
    our_reading,
    their_summary,
    usual_rows,
)
from imbalance_plugin.audit.delivery import Delivery
from imbalance_plugin.audit.phrases import percent
from imbalance_plugin.audit.unusual import ACCEPT, chart, unusual
from imbalance_plugin.errors import counted
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.plugin_api.check import Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.profile.history import History, Statistic
from imbalance_plugin.profile.measures import Counting
from imbalance_plugin.profile.run import WHOLE_TABLE
from imbalance_plugin.profile.summary import ColumnSchema
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.stats.shares import Share
from imbalance_plugin.table.names import known_values

_HARDLY = 0.05
_KEY_REMEDY = (
    "Look for a join that failed or multiplied rows, or a file that was loaded twice. If that is "
    "as intended, pass ignore={!r}."
)


class DeliveryCheck(SummaryCheck):
    """A check of the periods that came. Without a history there is nothing to find."""

    needs = ("history",)

    def findings(self, subject: Subject) -> Iterator[Finding]:
        history = subject.shared(history_of)
        if history is not None and history.is_delivered:
            delivery = subject.shared(our_reading).delivery
            assert delivery is not None
            yield from self.judge(subject, history, delivery)

    def judge(self, subject: Subject, history: History, delivery: Delivery) -> Iterator[Finding]:
        raise NotImplementedError


class RowCount(DeliveryCheck):
    """A period has far more or fewer rows than usual."""

    floors: ClassVar = {"row_count": 1.25}

    def judge(self, subject: Subject, history: History, delivery: Delivery) -> Iterator[Finding]:
        odd = [
            each for each in (*delivery.absent, *delivery.periods) if each.usual.excess(each.rows)
        ]
        if floor := subject.given_floors.get("row_count"):
            wider = subject.shared(usual_rows, floor)
            odd = [each for each in odd if wider.at(each.start).excess(each.rows)]
        if not odd:
            return
        start, rows, usual = max(odd, key=lambda each: each.usual.excess(each.rows))
        low, high = round(usual.low), round(usual.high)
        period = {"period": history.clock.name(start)} if math.isfinite(start) else {}
        which = f"The period {period['period']}" if period else "The frame"
        more = f" So it is with {counted(len(odd) - 1, 'more period')}." if odd[1:] else ""
        cause = "a filter, a join or a file that is missing"
        if rows > usual.center:
            cause = "a file that was loaded twice, or a join that multiplied rows"
        subject.log.histories[None] = lambda: chart(
            subject, "The number of rows", history.rows, start, rows, [low, high], "{:,.0f}".format
        )
        yield Finding(
            severity="error",
            message=f"{which} has {counted(int(rows))}, where "
            f"{f'{low:,} to ' * (low < high)}{high:,} is usual.{more}",
            remedy=f"Look for {cause}. {ACCEPT}",
            evidence={"statistic": "rows", "figure": int(rows), "usual": [low, high], **period},
        )


class StaleRows(DeliveryCheck):
    """A period is one that the baseline already holds, or is older."""

    def judge(self, subject: Subject, history: History, delivery: Delivery) -> Iterator[Finding]:
        if not delivery.stale:
            return
        start = max(delivery.stale, key=lambda each: each.rows).start
        rows, name = int(sum(each.rows for each in delivery.stale)), history.clock.name
        more = f" and {counted(len(delivery.stale) - 1, 'other')}" if delivery.stale[1:] else ""
        relation = "already holds" if start in history.starts else "has passed"
        yield Finding(
            severity="error",
            column=history.clock.time,
            message=f"Column {history.clock.time!r} puts {counted(rows)} in the period "
            f"{name(start)}{more}, which the baseline {relation}. It runs to "
            f"{name(history.starts[-1])}.",
            remedy="Look for a source that sent an old extract again. To load the past on "
            "purpose, pass ignore='stale_rows', and do not add it to the baseline twice.",
            evidence={
                "rows": rows,
                "periods": [name(each.start) for each in delivery.stale],
                "latest_period": name(history.starts[-1]),
            },
        )


class BrokenKey(SummaryCheck):
    """An identifier has nulls or repeats that it did not have."""

    def findings(self, subject: Subject) -> Iterator[Finding]:
        theirs, reading = subject.shared(their_summary), subject.shared(our_reading)
        names = [name for name in theirs.identifiers if name in reading.comparable]
        by_history = {each.column: each for each in unusual(subject, "broken_key")}
        yield from by_history.values()
        names = [name for name in names if name not in by_history]
        # A history counts repeats within each period, since ids may start again each day.
        periods = reading.periods if reading.delivery else WHOLE_TABLE
        measures, _ = Counting(periods, None, names, {}, names).measure(subject.table, subject.rows)
        for name in names if measures.figures else ():
            shares = {}
            for topic in ("nulls", "repeats"):
                rows = measures.rows[Statistic(topic, name)]
                hits = np.nansum(measures.figures[Statistic(topic, name)] * rows)
                shares[topic] = Share(round(hits), rows.sum())
            if found := _new_fault(subject, name, theirs.outlines[name], shares):
                yield found


def _new_fault(
    subject: Subject, name: str, known: ColumnSchema, shares: dict[str, Share]
) -> Finding | None:
    theirs, has_history = subject.shared(their_summary), subject.shared(history_of) is not None
    message, evidence, p_value = "", {}, None
    for topic, ours in shares.items():
        usual = getattr(known, topic) or 0
        # Ids that repeat do so more often among more rows.
        allowed = usual * (max(1, subject.rows / max(theirs.rows, 1)) if topic == "repeats" else 1)
        if ours.value <= 2 * allowed or (
            usual and (has_history or (topic == "repeats" and usual > _HARDLY))
        ):
            continue
        rows = theirs.rows * min(1, theirs.rows / subject.rows if topic == "repeats" else 1)
        chance = float(stats.two_share_test(ours, Share(min(allowed, 1) * rows, rows)))
        if chance < _HARDLY:
            state = "is null" if topic == "nulls" else "repeats another row's value"
            message = (
                f"The identifier {name!r} {state} in {percent(ours.value)} of the rows, against "
                f"{percent(usual) if usual else 'none'} in the reference."
            )
            evidence = {"statistic": topic, "share": ours.value, "reference_share": usual}
            p_value = chance if usual else None
            break
    may_be_other = not message and "Int" in known.dtype and subject.schema[name].is_float()
    if may_be_other and any(subject.table.map(functools.partial(_fractions, name))):
        message = f"The identifier {name!r} holds fractions, and it was whole numbers."
    if not message:
        return None
    remedy = _KEY_REMEDY.format(f"broken_key:{name}")
    return Finding(
        severity="error",
        column=name,
        message=message,
        remedy=remedy,
        evidence=evidence,
        p_value=p_value,
    )


def _fractions(name: str, piece: AnyFrame) -> int:
    values = known_values(piece.collect_schema(), name)
    return int(piece.lazy().select((values != values.floor()).sum()).collect().item())
