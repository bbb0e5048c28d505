"""What the checks know of the reference, and the one read of the table in the reference's terms."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from imbalance_plugin.columns.choice import Kind
from imbalance_plugin.columns.dtypes import comparable, dtype_name, dtype_named
from imbalance_plugin.drift.history import History
from imbalance_plugin.drift.measure import MeasurePlan
from imbalance_plugin.drift.periods import (
    MOST_JUDGED_PERIODS,
    NotableClasses,
    PeriodCounts,
    Periods,
)
from imbalance_plugin.drift.series import FEWEST_PERIODS
from imbalance_plugin.drift.statistic import Statistic
from imbalance_plugin.drift.statistics.missing import Nulls
from imbalance_plugin.drift.violations import without_history
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.plugin_api.check import Check, Severity
from imbalance_plugin.plugin_api.subject import AuditOptions, Subject
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.fields import marked_columns
from imbalance_plugin.profile.frequent_items import FrequentItems
from imbalance_plugin.profile.reference import Reference
from imbalance_plugin.profile.relations import notable_labels
from imbalance_plugin.profile.scan import SummaryPlan
from imbalance_plugin.profile.stratified_sample import TableScan, scan_table
from imbalance_plugin.profile.summary import Summary
from imbalance_plugin.related.grouping import Grouping
from imbalance_plugin.settings import capacity
from imbalance_plugin.slices.samples import SIDES
from imbalance_plugin.table.names import known_values
from imbalance_plugin.table.sampled_table import SampledTable
from imbalance_plugin.table.table import FrameTable


class SummaryCheck(Check):
    """A check that reads the table only through summaries, and so also runs on Dask."""

    needs: ClassVar[tuple[str, ...]] = ("profile",)
    needs_target = False
    _summaries_only = True


def reference_of(subject: Subject) -> Reference:
    assert subject.options.population is not None
    return subject.options.population


def audited_table(frame: AnyFrame) -> FrameTable:
    """Return a table that reads at once the samples of the searches for groups and for slices."""
    return SampledTable(frame, [capacity.related_rows, capacity.sample_rows // SIDES])


def reference_table(subject: Subject) -> FrameTable | None:
    """Return the rows of the reference, or None for a profile. Use ``subject.shared``."""
    reference = reference_of(subject)
    return None if reference.frame is None else audited_table(reference.rows().frame)


def reference_summary(subject: Subject) -> Summary:
    reference, options = reference_of(subject), subject.options
    summary = reference.summary(
        options.segments,
        options.group,
        whole=True,
        infers_groups=options.infers_groups,
        time=options.time if may_learn_history(options) else None,
        every=options.every,
        rows=subject.shared(reference_table),
    )
    if (history := summary.history) is None:
        return summary
    if reference.frame is None:
        return replace(summary, history=history.on_calendar())
    if history.is_long_enough:
        current = PeriodCounts.of(
            subject.table, history.clock, NotableClasses(), MOST_JUDGED_PERIODS
        )
        if np.count_nonzero(current.starts <= history.starts[-1]) >= FEWEST_PERIODS:
            # They are two samples of the same time.
            return replace(summary, history=None, totals=history.pooled())
    return summary


def may_learn_history(options: AuditOptions) -> bool:
    """Return whether the reference is a frame that ``time`` cuts into periods."""
    reference, time = options.population, options.time
    if reference is None or reference.frame is None or time is None:
        return False
    return reference.matches(time) and reference.schema[time] != pl.Null


def history_of(subject: Subject) -> History | None:
    """Return the reference's history, if it is long enough to tell what is usual."""
    if subject.options.population is None:
        return None
    history = subject.shared(reference_summary).history
    return history if history is not None and history.is_long_enough else None


def reference_column(subject: Subject, name: str) -> Column | None:
    """Return what the reference, if there is one, knows of a column."""
    if subject.options.population is None:
        return None
    return subject.shared(reference_summary).columns.get(name)


def as_in_reference(subject: Subject, name: str, values: Iterable[Any]) -> Severity:
    """Give the severity of some odd values in a column: what the reference had too is no news."""
    known = reference_column(subject, name)
    if known is not None and known.levels is not None:
        return "info" if all(value in known.levels.counts for value in values) else "warning"
    if known is not None and known.numbers is not None:
        return "info" if all(value in known.numbers.knots for value in values) else "warning"
    return "warning"


def unlike_columns(subject: Subject) -> dict[str, str]:
    """Give the reference's dtype of each column that the table lacks, or holds in another type.

    A column with no value has no type, since a CSV reader makes it text.
    """
    return {
        name: dtype
        for name, dtype in subject.shared(_other_dtypes).items()
        if name not in subject.schema or has_values(subject, name)
    }


def _other_dtypes(subject: Subject) -> dict[str, str]:
    reference, schema = subject.shared(reference_summary), subject.schema
    names = {name: each.dtype for name, each in reference.outlines.items() if each.nulls != 1}
    for name in {*reference_of(subject).features, *reference.segments} & reference.columns.keys():
        if reference.columns[name].has_values:
            names[name] = dtype_name(reference.columns[name].dtype)

    def differs(name: str) -> bool:
        if name not in schema:
            return names[name] != "Null"
        dtype = dtype_named(names[name]) or pl.Object()
        return not (names[name] == dtype_name(schema[name]) or comparable(schema[name], dtype))

    order = dict.fromkeys([*reference.outlines, *reference.columns])
    return {n: names[n] for n in order if n in names and n != reference.target and differs(n)}


def has_values(subject: Subject, name: str) -> bool:
    return any(subject.table.map(functools.partial(_has_values, name)))


def _has_values(name: str, piece: AnyFrame) -> bool:
    is_known = known_values(piece.collect_schema(), name).is_not_null()
    return bool(piece.lazy().select(is_known.any()).collect().item())


def compared_kinds(subject: Subject) -> dict[str, Kind]:
    """Return each column of which something can be compared, with its kind in the reference."""
    known, reference = subject.shared(reference_summary), reference_of(subject)
    options, unlike = subject.options, subject.shared(unlike_columns)
    target = [options.target] if options.target and options.target == known.target else []
    segments = [name for name in options.segments if name in known.columns]
    kinds: dict[str, Kind] = {
        name: known.columns[name].kind if reference.matches(name) else "carried"
        for name in (*target, *segments, *reference.features)
    }
    left_out = {*known.columns, options.target, *options.choice.declined}
    for name, each in known.outlines.items():
        if name not in left_out and each.nulls is not None:
            kinds[name] = "carried"
    for name in known.identifiers:
        kinds.setdefault(name, "carried")
    return {
        name: kind for name, kind in kinds.items() if name in subject.schema and name not in unlike
    }


def comparable_statistics(subject: Subject, statistics: Iterable[Statistic]) -> list[Statistic]:
    """Keep the statistics that apply. An empty column of another type has only its nulls."""
    compared, reference = subject.shared(compared_kinds), reference_of(subject)
    mistyped = {*subject.shared(_other_dtypes)}
    mistyped |= {name for name in reference.schema if not reference.matches(name)}
    return [
        each
        for each in statistics
        if compared.keys() >= {*each.columns}
        and (each == Nulls(each.column) or not mistyped.intersection(each.columns))
    ]


def notable_classes(subject: Subject) -> NotableClasses:
    known, target = subject.shared(reference_summary), subject.options.target
    target = target if target == known.target else None
    return NotableClasses(target, notable_labels(known.counts_of(target)))


def scan_like_reference(
    subject: Subject, counts: PeriodCounts, periods: Periods, measuring: MeasurePlan
) -> TableScan:
    """Read the table. Its columns are summarized only if there is no history to judge them."""
    known, options = subject.shared(reference_summary), subject.options
    kinds, summarizes = subject.shared(compared_kinds), subject.shared(history_of) is None
    plan = SummaryPlan(
        {
            name: kind
            for name, kind in kinds.items()
            if name in known.columns or not (name in known.identifiers or _is_nested(subject, name))
        },
        counts.classes.target,
        tuple(name for name in options.segments if name in known.columns),
        options.group,
        subject.weights,
        subject.shared(grouping_of) if summarizes else None,
        frozenset(name for name, each in known.columns.items() if each.is_declared),
    )
    scan = scan_table(subject.table, plan, counts, periods, measuring, summarizes=summarizes)
    categories = scan.sample.categories - reference_of(subject).stored_numbers
    return scan._replace(sample=replace(scan.sample, categories=categories))


def _is_nested(subject: Subject, name: str) -> bool:
    return subject.schema[name].is_nested()


def whole_scan(subject: Subject) -> TableScan:
    """Read the table as one sample, for a reference that has no history."""
    known = subject.shared(reference_summary)
    baseline = known.baseline
    statistics = without_history(list(baseline.series), baseline, known.identifiers)
    statistics = comparable_statistics(subject, statistics)
    clock = baseline.clock if baseline.clock and baseline.clock.fits(subject.schema) else None
    measuring = MeasurePlan(
        subject.schema,
        Periods.whole_table(clock),
        subject.rows,
        subject.weights,
        [each for each in statistics if each not in subject.options.enforced],
        marked_columns(
            [],
            {n: kind for n, kind in subject.shared(compared_kinds).items() if n in known.columns},
        ),
    )
    counts = PeriodCounts.of(subject.table, None, subject.shared(notable_classes), 1)
    return scan_like_reference(subject, counts, counts.periods(), measuring)


def grouping_of(subject: Subject) -> Grouping | None:
    """Return the table's inferred groups, or else the reference's. A history needs neither."""
    if subject.shared(history_of) is not None and subject.options.expected is None:
        return None
    known = subject.options.population and subject.shared(reference_summary).tie
    if subject.tie is None and subject.options.infers_groups and known in subject.schema:
        return Grouping(str(known), "entity", known_values(subject.schema, str(known)))
    return subject.tie


def feature_pairs(subject: Subject) -> dict[str, tuple[Column, Column]]:
    """Return the current column and the reference's for each feature that both have.

    Of a column that the reference only carries, both hold just the nulls.
    """
    reference, pairs = subject.shared(reference_summary), {}
    for name, current in subject.shared(whole_scan).summary.columns.items():
        if name == reference.target and not current.has_values:
            continue  # The rows have not been labelled yet.
        if name in reference_of(subject).features:
            known = reference.columns[name]
            if not (current.has_values or reference_of(subject).matches(name)):
                levels = known.levels and FrequentItems()
                current = replace(current, dtype=known.dtype, kind=known.kind, levels=levels)
            pairs[name] = current, known
        elif name not in reference.columns:
            nulls = round((reference.outlines[name].nulls or 0) * reference.rows, 6)
            pairs[name] = current, Column(name, current.dtype, "carried", reference.rows, nulls)
    return pairs
