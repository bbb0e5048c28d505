"""Checks that compare the classes, the segments and the schema with those of the population."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np
import polars as pl

from imbalance_plugin.audit.baselines import baselines
from imbalance_plugin.audit.judgement import history_findings
from imbalance_plugin.audit.reference import (
    SummaryCheck,
    compared_kinds,
    has_values,
    history_of,
    reference_of,
    reference_summary,
    unlike_columns,
    whole_scan,
)
from imbalance_plugin.audit.slice_coverage import uneven_slices
from imbalance_plugin.columns.dtypes import dtype_name
from imbalance_plugin.columns.privacy import are_common
from imbalance_plugin.drift.history import most_periods
from imbalance_plugin.drift.periods import NotableClasses, PeriodCounts
from imbalance_plugin.drift.statistics.missing import Nulls
from imbalance_plugin.errors import counted, listed, quoted, suggestion
from imbalance_plugin.phrases import percent, segment_name
from imbalance_plugin.plugin_api.check import Check, Finding
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.distance import cells
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.stats.shares import Share

_MOST_LEVELS = 2000  # This bounds the number of exact tests for one segment column.
_GROSS = 5  # A judgement, which the manual states: a class rate that is off fivefold is an error.


class PrevalenceMismatch(Check):
    """A class is more or less common than in the population."""

    needs = ("baseline",)
    counts_only = True
    floors: ClassVar = {"prevalence_mismatch": 1.25}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        floor = subject.options.floors["prevalence_mismatch"]
        if not subject.shared(baselines):
            subject.skip(f"The reference has no labels in {subject.target!r}.")
        yield from history_findings(subject, "prevalence_mismatch")
        for baseline in subject.shared(baselines):
            if baseline.source == "reference" and subject.shared(history_of) is not None:
                continue
            current, ratios, p_values = baseline.current, baseline.odds_ratios, baseline.p_values
            possible = (baseline.expected > 0) | (current.hits > 0)
            accounted = not baseline.complete or np.isclose(current.hits.sum(), current.rows, 1e-12)
            within = stats.fold_change(baseline.odds_interval[possible]) < floor
            subject.compared(accounted and within.all())
            if not within.all():
                subject.log.unsettled.append(subject.target)

            tested = np.ones(len(ratios), bool)
            if baseline.complete and accounted and len(tested) == 2:
                # Of two classes, testing the smaller is enough.
                tested[baseline.expected.argmax()] = False
            subject.tested(p_values[tested])
            # A class with no rows is for missing_class to report.
            effects = np.where(tested & (current.hits > 0), stats.fold_change(ratios), 0)
            for (at,) in stats.strongest_first(effects, floor, p_values):
                label, share = baseline.labels[at], current.value[at]
                count, rows = subject.counts[label], subject.labelled
                is_gross = stats.fold_change(stats.ratio(share, baseline.expected[at])) >= _GROSS
                yield Finding(
                    severity="error" if is_gross else "warning",
                    column=subject.target,
                    message=f"Class {quoted(label)} is {percent(share)} of the "
                    f"{'weight' if subject.weights else 'rows'} ({count:,} of {rows:,}"
                    f"{' rows' if subject.weights else ''}), against "
                    f"the {baseline.source} share of {percent(baseline.expected[at])}.",
                    remedy="Find out how the rows were picked. If it was by class alone, weight "
                    f"them back: .imbalance.with_weights({subject.target!r}, expected=...).",
                    evidence={
                        "label": label,
                        "source": baseline.source,
                        "count": count,
                        "rows": rows,
                        "share": share,
                        "share_interval": current.interval()[at],
                        "expected_share": baseline.expected[at],
                        "odds_ratio": ratios[at],
                        "odds_ratio_interval": baseline.odds_interval[at],
                    },
                    p_value=p_values[at],
                    bias=True,
                )


class SegmentCoverage(SummaryCheck):
    """A segment, or a slice that a search finds, is more or less common than in the reference."""

    needs = ("segmentation", "profile")
    floors: ClassVar = {"segment_coverage": 1.25}

    def findings(self, subject: Subject) -> Iterator[Finding]:
        reference, segments = subject.shared(reference_summary).columns, subject.options.segments
        shared = [
            name for name in segments if name in reference and reference[name].levels is not None
        ]
        if lacking := [name for name in segments if name not in shared]:
            if shared:
                subject.note(f"left out {listed(lacking)}, which the reference lacks")
            else:
                subject.skip(f"The reference lacks {listed(lacking)} as a segment.")
        if subject.shared(history_of) is not None:
            yield from history_findings(subject, "segment_coverage")
            return
        current = subject.shared(whole_scan).summary.columns
        found = [
            each for name in shared for each in _compare(subject, current[name], reference[name])
        ]
        yield from found
        # Skip a segment column that differs on its own, since all its combinations would too.
        even = [name for name in shared if all(each.column != name for each in found)]
        for names in itertools.combinations(even, 2):
            yield from _compare_crossed(subject, names)
        if subject.options.reference is not None:
            for each in uneven_slices(subject):
                subject.tested(each.p_value or 0)
                yield each


def _compare(
    subject: Subject, current_column: Column, reference_column: Column
) -> Iterator[Finding]:
    floor, name = subject.options.floors["segment_coverage"], current_column.name
    table = cells(current_column, reference_column)
    levels = table.levels[:_MOST_LEVELS]
    if table.current[len(levels) :].any() or table.reference[len(levels) :].any():
        subject.note(f"compared only the {len(levels):,} commonest values of {name!r}")
        subject.compared(False)
    current, reference = (
        Share(counts[: len(levels)], side.rows, side.design_effects(levels))
        for counts, side in ((table.current, current_column), (table.reference, reference_column))
    )
    subject.compared((stats.fold_change(stats.ratio_interval(current, reference)) < floor).all())
    remedy = f"or weight them: .imbalance.with_weights(reference=..., features={name!r})"
    for at, finding in _uneven(subject, current, reference, remedy):
        yield replace(
            finding,
            column=name,
            message=f"Segment {segment_name(levels[at])} of {name!r} is {finding.message}",
            evidence={"segment": levels[at], **finding.evidence},
        )


def _compare_crossed(subject: Subject, names: tuple[str, str]) -> Iterator[Finding]:
    """Compare the combinations of two segment columns, which can differ when neither does."""
    sides = subject.shared(whole_scan).summary, subject.shared(reference_summary)
    first, second = (side.crossing(*names) for side in sides)
    if first is None or second is None:
        return
    pairs = list(second.counts)[:_MOST_LEVELS]
    current, reference = (
        Share(
            np.array([found.counts.get(pair, 0) for pair in pairs]),
            side.rows,
            max(side.columns[name].design_effect for name in names),
        )
        for found, side in zip((first, second), sides, strict=True)
    )
    for at, finding in _uneven(
        subject, current, reference, "or weight them by a column of both values"
    ):
        if are_common(max(current.hits[at], reference.hits[at]), len(pairs)):
            where = (f"{n!r} is {segment_name(x)}" for n, x in zip(names, pairs[at], strict=True))
            yield replace(
                finding,
                column=names[0],
                message=f"The segment where {' and '.join(where)} is {finding.message}",
                evidence={"columns": names, "segment": pairs[at], **finding.evidence},
            )


def _uneven(
    subject: Subject, current: Share, reference: Share, remedy: str
) -> Iterator[tuple[int, Finding]]:
    """Yield the index of each segment that differs, and a finding that the caller completes."""
    p_values, ratios = (
        stats.two_share_test(current, reference),
        stats.ratio(current.value, reference.value),
    )
    intervals, floor = (
        stats.ratio_interval(current, reference),
        subject.options.floors["segment_coverage"],
    )
    subject.tested(p_values)
    found = stats.strongest_first(stats.fold_change(ratios), floor, p_values)
    for (at,) in sorted(found, key=lambda at: current.hits[at] > 0):
        count = current.hits[at]
        size = f"{percent(current.value[at])} of the rows" if count else "absent"
        finding = Finding(
            message=f"{size}, against {percent(reference.value[at])} in the reference.",
            remedy=f"Collect rows in the right mix, {remedy}."
            if count
            else "Collect rows from that segment. No weight can stand in for absent rows.",
            evidence={
                "count": round(count),
                "share": current.value[at],
                "reference_share": reference.value[at],
                "ratio": ratios[at],
                "ratio_interval": intervals[at],
            },
            p_value=p_values[at],
            bias=True,
        )
        yield at, finding


class SchemaMismatch(SummaryCheck):
    """A column of the reference is missing, or has a type or zone that means something else."""

    least_classes = 0

    def findings(self, subject: Subject) -> Iterator[Finding]:
        for name, dtype in subject.shared(unlike_columns).items():
            subject.compared(False)
            yield _mismatch(subject, name, dtype)
        yield from _other_time_zone(subject)
        # A column whose drift the user ignores must still have values.
        for name in subject.shared(compared_kinds):
            is_unwatched = f"covariate_shift:{name}" in subject.options.ignore
            if is_unwatched and subject.rows and _is_lost(subject, name):
                yield Finding(
                    severity="error",
                    column=name,
                    message=f"Column {name!r} is null in all {counted(subject.rows)}, and the "
                    "reference has values.",
                    remedy="Look for a join that found no match, or a failed cast. If that is as "
                    f"intended, pass ignore={f'schema_mismatch:{name}'!r} too.",
                    evidence={"dtype": "Null", "rows": subject.rows},
                )


def _other_time_zone(subject: Subject) -> Iterator[Finding]:
    """Report a zone of the time column with which the table's profile cannot join the baseline."""
    history = subject.shared(reference_summary).history
    if history is None or (known := history.clock) is None:
        return
    dtype = subject.schema.get(known.time)
    if not isinstance(dtype, pl.Datetime) or known.time in subject.shared(unlike_columns):
        return
    current = replace(known, zone=dtype.time_zone)
    # No periods are added to a model's history, so it is enough that the moments are known.
    if current == known or (current.zone and known.zone and not history.is_delivered):
        return
    starts = PeriodCounts.of(subject.table, current, NotableClasses(), most_periods(known)).starts
    if not known.agrees_with(current, starts):
        message, remedy = known.about_zone_of(current)
        yield Finding(
            severity="error",
            column=known.time,
            message=message,
            remedy=remedy,
            evidence={"time_zone": current.zone, "reference_time_zone": known.zone},
        )


def _is_lost(subject: Subject, name: str) -> bool:
    """Return whether a column is all null, and the reference's share of nulls cannot explain it."""
    nulls = subject.shared(reference_summary).baseline.known(Nulls(name))
    if not len(nulls) or nulls[-1] == 1 or nulls.mean() ** subject.rows > stats.BEYOND_CHANCE:
        return False
    return not has_values(subject, name)


def _mismatch(subject: Subject, name: str, reference: str) -> Finding:
    schema = reference_of(subject).columns
    current = dtype_name(subject.schema[name]) if name in subject.schema else None
    if current is None:
        hint = suggestion(name, [each for each in subject.schema if each not in schema])
        renamed = f" {hint}" if hint.startswith("Did you mean") else ""
        message = f"Column {name!r} of the reference is missing.{renamed}"
        remedy = "Look for a step that dropped or renamed it."
    else:
        message = f"Column {name!r} is {current}, and {reference} in the reference."
        remedy = "Look for a change in the source, or in how it is read, and cast the column back."
    return Finding(
        severity="error",
        column=name,
        message=message,
        remedy=f"{remedy} If that is as intended, pass ignore={f'schema_mismatch:{name}'!r}, or "
        "leave this column out of the reference.",
        evidence={"dtype": current, "reference_dtype": reference},
    )
