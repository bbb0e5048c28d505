"""Set aside the rows that break a rule or a constraint, and let the gate judge the others."""

from __future__ import annotations

import functools
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.audit.gate import Gate, with_marks_of
from imbalance_plugin.audit.removal import REASON, main_reasons, with_removal_named
from imbalance_plugin.audit.row_constraints import Requirement, first_broken, row_constraints
from imbalance_plugin.drift.shares import RowShare
from imbalance_plugin.drift.statistic import Statistic
from imbalance_plugin.errors import ImbalanceError, counted, quoted
from imbalance_plugin.lazy import Frame, by_position, deferred, step_name
from imbalance_plugin.options import number
from imbalance_plugin.phrases import percent
from imbalance_plugin.plugin_api.check import Finding
from imbalance_plugin.plugin_api.subject import Subject, tally_table
from imbalance_plugin.stats.shares import BEYOND_CHANCE, Share, binomial_test
from imbalance_plugin.table.inputs import FixedInput
from imbalance_plugin.table.names import refuse_clash
from imbalance_plugin.table.strata import rows_where
from imbalance_plugin.table.table import FrameTable

_CODE = "too_many_bad_rows"


def quarantine(
    frame: Frame, target: str | None, max_share: float, **options: Any
) -> tuple[Frame, Frame]:
    schema = frame.collect_schema()
    refuse_clash(schema, [REASON])
    max_share = number("max_share", max_share, least=0)
    if max_share > 1:
        raise ImbalanceError(f"max_share= must be a share from 0 to 1; got {max_share:g}.")
    gate = Gate.of(schema, target, is_quarantine=True, **options)
    if isinstance(frame, pl.DataFrame):
        sorting = _sorted(frame, gate, max_share)
        good, bad = sorting.good(frame), sorting.bad(frame)
    else:
        # Parts that are collected one after another must see the same rows, as those of a split do.
        rows, shared = FixedInput(frame, lasting=True), _SharedSorting(gate, max_share)
        name = step_name("quarantine", target, gate.request.options.seed)
        good = deferred(name, schema, rows.run, shared.plan, frame, True)
        with_reason = pl.Schema({**schema, REASON: pl.String()})
        bad = deferred(name, with_reason, rows.run, shared.plan, frame, False)
    return with_marks_of(frame, good), with_marks_of(frame, bad)


@dataclass(frozen=True)
class _Sorting:
    """For each row, the number from 1 of the first of the ``reasons`` that it breaks, or 0."""

    broken: Ints
    reasons: pl.Series

    def good(self, frame: Frame) -> Frame:
        if not self.broken.any():
            return frame
        return rows_where(frame, self.broken == 0)

    def bad(self, frame: Frame) -> Frame:
        def with_reasons(rows: pl.DataFrame, at: slice) -> pl.DataFrame:
            own = self.broken[at]
            return rows_where(rows, own > 0).hstack([self.reasons.gather(own[own > 0] - 1)])

        # With no bad row, there is nothing to read.
        rows = frame if self.broken.any() else frame.clear()
        return by_position(rows, with_reasons, {REASON: pl.String()})


def _sorted(frame: Frame, gate: Gate, max_share: float) -> _Sorting:
    """Find the bad rows, and run the gate. If they are too many, it judges all rows to say why."""
    table, options = FrameTable(frame), gate.request.options
    subject = Subject(table, options, tally_table(table, options.target), None)
    constraints = row_constraints(subject, gate.request.ignore)
    broken, bad_labels = first_broken(subject, constraints)
    sorting = _Sorting(broken, pl.Series(REASON, [each.reason for each in constraints], pl.String))
    excess = None
    if _CODE not in gate.request.ignore:
        excess = _too_many(subject, constraints, broken, bad_labels, max_share)
    if excess is not None:
        gate.with_options(quarantine_findings=(excess,)).judge(table)
    else:
        enforced = frozenset(each.statistic for each in constraints if each.statistic)
        gate = gate.with_options(enforced=enforced, rules={})
        explain = functools.partial(with_removal_named, gate, table, sorting.bad(frame.lazy()))
        gate.judge(FrameTable(sorting.good(frame)), explain if broken.any() else None)
    return sorting


def _too_many(
    subject: Subject,
    constraints: list[Requirement],
    broken: Ints,
    bad_labels: dict[Any, int],
    max_share: float,
) -> Finding | None:
    bad, rows, whose, about = int(np.count_nonzero(broken)), subject.rows, "rows", {}
    if bad <= max_share * rows:
        biased = [
            label
            for label, count in subject.counts.items()
            if (own := bad_labels.get(label, 0)) > max_share * count
            and binomial_test(Share(own, count), np.array(max_share)) / 2 < BEYOND_CHANCE
        ]
        if not biased:
            return None
        label = max(biased, key=lambda each: bad_labels[each] / subject.counts[each])
        bad, rows = bad_labels[label], subject.counts[label]
        whose, about = f"rows of class {quoted(label)}", {"label": label}
    counts = pl.DataFrame(
        {
            "reason": [each.reason for each in constraints],
            "rows": np.bincount(broken, minlength=len(constraints) + 1)[1:],
        }
    )
    totals = counts.filter(pl.col("rows") > 0).group_by("reason").sum()
    reasons = dict(totals.sort("rows", "reason", descending=[True, False]).iter_rows())
    commonest = int(counts["rows"].to_numpy().argmax())
    return Finding(
        severity="error",
        column=subject.target if about else None,
        message=f"{bad:,} of the {rows:,} {whose} ({percent(bad / rows)}) would be set aside, "
        f"which is over max_share={max_share:g}. The main reasons are {main_reasons(reasons)}."
        + _what_is_wrong(constraints[commonest].statistic, counts["rows"][commonest]),
        remedy="Mend the source, since the rows that are left would be a biased sample. To go on "
        "without them even so, raise max_share=.",
        evidence={"count": bad, "rows": rows, "share": bad / rows, "reasons": reasons, **about},
        rows=pl.any_horizontal(each.rows for each in constraints).alias("rows"),
    )


def _what_is_wrong(statistic: Statistic | None, rows: int) -> str:
    """Return a sentence to append, where a reason names only the column."""
    if statistic is None or statistic.column is None:
        return ""
    state = statistic.state if isinstance(statistic, RowShare) else "is far outside its usual range"
    return f" Column {statistic.field_name} {state} in {counted(rows)}."


class _SharedSorting:
    """Sorts the rows of a lazy input once, for both parts."""

    def __init__(self, gate: Gate, max_share: float) -> None:
        self._arguments = gate, max_share
        self._lock = threading.Lock()
        self._sorting: _Sorting | None = None

    def plan(self, frame: pl.LazyFrame, wants_good: bool) -> pl.LazyFrame:
        with self._lock:
            if self._sorting is None:
                self._sorting = _sorted(frame, *self._arguments)
        return self._sorting.good(frame) if wants_good else self._sorting.bad(frame)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments
