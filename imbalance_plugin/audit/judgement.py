"""Judge the table under audit by the control limits of the reference, and make findings of that."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.audit.reference import (
    comparable_statistics,
    history_of,
    notable_classes,
    reference_summary,
    scan_like_reference,
    whole_scan,
)
from imbalance_plugin.columns.periods import Clock
from imbalance_plugin.drift.causes import rank
from imbalance_plugin.drift.delivery import Delivery
from imbalance_plugin.drift.history import History
from imbalance_plugin.drift.measure import Measurements, MeasurePlan
from imbalance_plugin.drift.messages import Messages
from imbalance_plugin.drift.periods import MOST_JUDGED_PERIODS, NotableClasses, PeriodCounts
from imbalance_plugin.drift.statistic import Cause, Statistic, Violation, Wording
from imbalance_plugin.drift.statistics.duplicates import RepeatedRows, Repeats, Twins
from imbalance_plugin.drift.statistics.levels import NewValues
from imbalance_plugin.drift.statistics.missing import Nulls
from imbalance_plugin.drift.statistics.numbers import Zeros
from imbalance_plugin.drift.statistics.relations import ClassMean, Pair
from imbalance_plugin.drift.statistics.volume import RowCount
from imbalance_plugin.drift.violations import (
    find_violations,
    judged_statistics,
    with_outliers_counted,
)
from imbalance_plugin.plugin_api.check import Finding
from imbalance_plugin.plugin_api.subject import Subject

_CODES_OF_KINDS = {
    RowCount: "row_count",
    RepeatedRows: "duplicate_rows",
    Twins: "duplicate_rows",
    Pair: "dependence_shift",
    ClassMean: "class_shift",
}
_RATIO_FLOORS = ("row_count", "prevalence_mismatch", "segment_coverage")
_NO_BIAS = ("row_count", "duplicate_rows", "broken_key", "null_labels")


@dataclass(frozen=True)
class DatedParts:
    """The ``counts`` of the table by period, and the ``delivery`` that they make for a history."""

    history: History
    counts: PeriodCounts
    delivery: Delivery


def dated_parts(subject: Subject) -> DatedParts | None:
    """Cut the table into periods, if the reference or ``period=`` gives a reason to."""
    options = subject.options
    history = subject.shared(reference_summary).history if options.population else None
    if history is None and options.period is not None and options.time is not None:
        clock = Clock.of(subject.table, options.time, options.every)
        history = History(clock, np.empty(0), np.empty(0), {}, ())
    if history is None or history.clock is None:
        return None
    clock = history.clock
    classes = subject.shared(notable_classes) if options.population else NotableClasses()
    fitting = clock if clock.fits(subject.schema) else None
    counts = PeriodCounts.of(subject.table, fitting, classes, MOST_JUDGED_PERIODS)
    period = None if options.period is None else clock.start_of("period=", options.period)
    return DatedParts(history, counts, Delivery.of(counts, history, period))


@dataclass(frozen=True)
class Judgement:
    """The ``violations`` among the ``statistics`` that the ``history`` can judge."""

    history: History
    statistics: Sequence[Statistic]
    current: Measurements
    violations: Sequence[Violation]
    messages: Messages


def judgement(subject: Subject) -> Judgement:
    return _as_one_sample(subject) if subject.shared(history_of) is None else _by_period(subject)


def _by_period(subject: Subject) -> Judgement:
    parts, known = subject.shared(dated_parts), subject.shared(reference_summary)
    assert parts is not None
    history, counts, spans = parts.history, parts.counts, parts.delivery.spans
    periods = counts.periods(parts.delivery.places)
    saved = comparable_statistics(subject, history.series)
    # The rows that are left after a quarantine need no second look for what it took out.
    saved = [x for x in saved if x not in subject.options.enforced or isinstance(x, NewValues)]
    can_mark = all(name in subject.schema for name in history.marked)
    measuring = MeasurePlan(
        subject.schema, periods, subject.rows, subject.weights, saved, history.marked * can_mark
    )
    _, sample, tally = scan_like_reference(subject, counts, periods, measuring)
    starts = np.array([span[0] if span else math.nan for span in spans])
    current = (
        tally.measurements(starts).with_undated(counts.undated_share).with_sample(sample, saved)
    )

    latest = counts.last[~parts.delivery.is_future].max(initial=history.starts[0])
    statistics = judged_statistics(history, known.target, latest)
    statistics = [x for x in statistics if history.is_delivered or not isinstance(x, RowCount)]
    found = find_violations(history, statistics, current, spans)
    found = with_outliers_counted(found, subject.table, periods, history)
    assert history.clock is not None
    names = [history.clock.name(span[0]) if span else None for span in spans]
    return Judgement(
        history, statistics, current, found, Messages(history, _wording(subject), names)
    )


def _as_one_sample(subject: Subject) -> Judgement:
    known, scan = subject.shared(reference_summary), subject.shared(whole_scan)
    current, baseline = scan.tally.measurements(np.zeros(1)), known.baseline
    statistics = [
        each
        for each in current.series
        if each.column not in (known.target, subject.target) or each.column is None
    ]
    # A defect may be that of one whole group, which then counts as one row.
    columns = [*scan.summary.columns.values(), *known.columns.values()]
    group_size = max((each.clustering.group_size for each in columns), default=1)
    # An identifier's faults are those of single rows, but 0 may be the id of one ordinary group.
    effects = {
        each: group_size
        for each in statistics
        if each.column not in known.identifiers or isinstance(each, Zeros)
    }
    found = find_violations(baseline, statistics, current, [()], effects) if known.rows else []
    return Judgement(
        baseline, statistics, current, found, Messages(baseline, _wording(subject), [None])
    )


def _wording(subject: Subject) -> Wording:
    known = subject.shared(reference_summary)

    def may_name(name: str, level: Any) -> bool:
        if name in (known.target, *subject.options.segments) or known.is_withheld:
            return True
        return bool(known.columns[name].as_kind("category").may_name([level])[0])

    return Wording(known.schema, may_name)


def code_of(subject: Subject, statistic: Statistic, figure: float = 1) -> str:
    """Return the code under which a statistic with this figure is reported."""
    for kind, code in _CODES_OF_KINDS.items():
        if isinstance(statistic, kind):
            return code
    known, name = subject.shared(reference_summary), statistic.column
    if name == known.target:
        if isinstance(statistic, Nulls | NewValues):
            return "null_labels" if isinstance(statistic, Nulls) else "unexpected_class"
        return "prevalence_mismatch" if figure else "missing_class"
    if name in known.identifiers:
        return "broken_key"
    is_segment = name in subject.options.segments and subject.shared(history_of) is not None
    return "segment_coverage" if is_segment else "covariate_shift"


def violations_of(subject: Subject, code: str) -> list[Violation]:
    """Return the violations of one check, causes first. A floor counts where the user raised it."""
    if subject.options.population is None or not subject.rows:
        return []
    judged = subject.shared(judgement)
    found = [x for x in judged.violations if code_of(subject, x.statistic, x.figure) == code]
    if code == "class_shift":  # A class's mean is news only where the whole column hides it.
        moved = {x.statistic.column for x in judged.violations if x.cause != Cause.RELATION}
        found = [each for each in found if each.statistic.column not in moved]
    if not judged.history.is_pooled and code not in _NO_BIAS:
        subject.compared(not found)
    if (floor := subject.given_floors.get(code)) is not None:
        found = [each for each in found if _effect(each, judged.history, code, floor) >= floor]
    return sorted(found, key=rank)


def _effect(violation: Violation, history: History, code: str, floor: float) -> float:
    if code in _RATIO_FLOORS and floor > 1:
        return max(violation.ratio, 1 / violation.ratio) if violation.ratio else math.inf
    return violation.statistic.effect(violation, history)


def violation_findings(subject: Subject, code: str) -> Iterator[Finding]:
    """Yield one finding for each column that has violations under this code."""
    by_column = defaultdict(list)
    for each in violations_of(subject, code):
        by_column[each.statistic.column].append(each)
    for name, own in by_column.items():
        yield finding_of(subject, code, name, own)


def history_findings(subject: Subject, code: str) -> Iterator[Finding]:
    """As `violation_findings`, but only if the reference has a history."""
    if subject.shared(history_of) is not None:
        yield from violation_findings(subject, code)


def finding_of(
    subject: Subject, code: str, column: str | None, violations: Sequence[Violation]
) -> Finding:
    """Word some violations that have one cause, which is the first."""
    judged, first = subject.shared(judgement), violations[0]
    messages, evidence = judged.messages, judged.messages.evidence(violations)
    if "value" in evidence and column == subject.options.target:
        evidence["label"] = evidence.pop("value")
    subject.log.violations[column] = first
    if not judged.history.is_pooled:
        subject.log.histories[column] = functools.partial(messages.chart, first)
    return Finding(
        severity="warning" if judged.history.is_pooled and code != "broken_key" else "error",
        column=column,
        message=messages.message(violations),
        remedy=messages.remedy(first),
        evidence=evidence,
        bias=code not in _NO_BIAS,
        rows=_rows_behind(subject, violations),
    )


def _rows_behind(subject: Subject, violations: Sequence[Violation]) -> pl.Expr | None:
    """Select the rows of the first violation, and those with any other damage in its column."""
    judged, first = subject.shared(judgement), violations[0]
    is_damage = first.cause in (Cause.DAMAGED_ROWS, Cause.NEW_VALUES)
    marks = []
    for each in violations:
        if each.statistic == first.statistic or (is_damage and _is_malformed(each)):
            rows = each.statistic.rows_behind(each, subject.schema, judged.history)
            marks += [] if rows is None else [rows & in_period(subject, each.at)]
    return pl.any_horizontal(marks).alias("rows") if marks else None


def _is_malformed(violation: Violation) -> bool:
    return violation.cause == Cause.DAMAGED_ROWS and not isinstance(violation.statistic, Repeats)


def in_period(subject: Subject, at: int) -> pl.Expr:
    """Select the rows of the judged period with this number."""
    parts = subject.shared(dated_parts) if subject.shared(history_of) else None
    if parts is None or len(parts.delivery.spans) == 1:
        return pl.lit(True)
    is_own = parts.delivery.places == at
    return in_parts(subject, parts, is_own[:-1], undated=bool(is_own[-1]))


def in_parts(subject: Subject, parts: DatedParts, chosen: Any, *, undated: bool = False) -> pl.Expr:
    """Select the rows of some of the table's periods, and perhaps those with no time."""
    assert parts.counts.clock is not None
    starts = pl.Series(parts.counts.starts[chosen]).implode()
    return parts.counts.clock.starts(subject.schema).is_in(starts).fill_null(undated).alias("rows")
