"""What ``expected`` and ``reference`` say of the population, beside the same of this table."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array
from imbalance_plugin.audit.delivery import Delivery
from imbalance_plugin.audit.usual import UsualRows
from imbalance_plugin.columns.choice import Kind
from imbalance_plugin.columns.dtypes import TIMES_OF_DAY, comparable, dtype_name
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.plugin_api.check import Check, Severity
from imbalance_plugin.plugin_api.subject import AuditOptions, Subject
from imbalance_plugin.profile.column import Clustering, Column
from imbalance_plugin.profile.frequent_items import FrequentItems
from imbalance_plugin.profile.history import FEWEST_PERIODS, PAIRS, History, Statistic
from imbalance_plugin.profile.json_format import dtype_named
from imbalance_plugin.profile.reference import Reference
from imbalance_plugin.profile.relations import notable_labels
from imbalance_plugin.profile.scan import SummaryPlan, summarize_table
from imbalance_plugin.profile.stratified_sample import (
    NotableClasses,
    PeriodCounts,
    Periods,
    Sample,
    surveyed,
)
from imbalance_plugin.profile.summary import Summary
from imbalance_plugin.related.grouping import Grouping
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.stats.shares import Share
from imbalance_plugin.table.names import column, known_values

_MOST_PERIODS = 1000
_ROWS_FLOOR = 1.25


@dataclass(frozen=True)
class Baseline:
    """For each label that a ``source`` names: our share, theirs, and how the odds differ.

    A baseline is ``complete`` if its shares add up to 1, so that it rules out other labels.
    """

    source: str
    labels: list[Any]
    complete: bool
    ours: Share
    theirs: Array
    p_values: Array
    odds_interval: Array

    @property
    def odds_ratios(self) -> Array:
        return stats.ratio(stats.odds(self.ours.value), stats.odds(self.theirs))


def baselines(subject: Subject) -> list[Baseline]:
    options, found = subject.options, []
    if options.expected is not None:
        names, theirs = list(options.expected), np.array(list(options.expected.values()))
        ours = class_shares(subject, names)
        interval = stats.ratio(stats.odds(ours.interval()), stats.odds(theirs)[:, None])
        p_values = stats.binomial_test(ours, theirs)
        complete = math.isclose(theirs.sum(), 1)
        found.append(Baseline("expected", names, complete, ours, theirs, p_values, interval))
    if options.population is not None:
        summary = subject.shared(their_summary)
        if counts := summary.counts_of(subject.target):
            names, hits = list(counts), np.array(list(counts.values()))
            ours = class_shares(subject, names)
            effects = summary.columns[subject.target].design_effects(names, are_classes=True)
            other = Share(hits, hits.sum(), effects)
            interval = stats.ratio_interval(ours, other, of_odds=True)
            p_values = stats.two_share_test(ours, other)
            if subject.shared(history_of) is not None:  # It judges the shares itself.
                p_values = np.ones(len(names))
            found.append(Baseline("reference", names, True, ours, other.value, p_values, interval))
    return found


def our_classes(subject: Subject, tie: Grouping | None) -> Column:
    target, group = subject.target, subject.options.group
    plan = SummaryPlan({target: "category"}, target, (), group, subject.weights, tie)
    return summarize_table(subject.table, plan).columns[target]


def class_clustering(subject: Subject) -> tuple[float, Array]:
    """Return the typical group size, and the correlation in a group of each class's rows."""
    # That days differ is what a test of periods is there to find, so only an entity counts.
    is_grouped = subject.options.group or subject.entity_tie
    found = (
        subject.shared(our_classes, subject.entity_tie).clustering if is_grouped else Clustering()
    )
    return found.group_size, found.correlations(list(subject.counts))


def class_shares(subject: Subject, names: Sequence[Any]) -> Share:
    """Return the shares of some classes, by weight if there is any."""
    tie = subject.shared(_tie)
    if not (subject.options.group or subject.weights or tie):
        hits = np.array([subject.counts.get(name, 0) for name in names])
        return Share(hits, subject.labelled, np.ones(len(names)))
    classes = subject.shared(our_classes, tie)
    counts = classes.levels.counts if classes.levels else {}
    hits = np.array([counts.get(name, 0) for name in names])
    return Share(hits, sum(counts.values()), classes.design_effects(names, are_classes=True))


def level_counts(frame: AnyFrame, key: pl.Expr) -> dict[Any, int]:
    """Count each value of ``key``, null included, commonest first."""
    table = frame.lazy().group_by(key.alias("level")).len().collect()
    return dict(table.sort("len", "level", descending=[True, False]).iter_rows())


class SummaryCheck(Check):
    """A check that reads the table only through summaries, and so also runs on Dask."""

    needs: ClassVar[tuple[str, ...]] = ("profile",)
    needs_target = False
    _summaries_only = True


def reference_of(subject: Subject) -> Reference:
    assert subject.options.population is not None
    return subject.options.population


def their_summary(subject: Subject) -> Summary:
    reference, options = reference_of(subject), subject.options
    time = options.time if may_learn_history(options) else None
    summary = reference.summary(
        options.segments,
        options.group,
        whole=True,
        looks_for_tie=options.looks_for_tie,
        time=time,
        every=options.every,
    )
    if reference.frame is not None and (history := summary.history) and history.is_long_enough:
        ours = PeriodCounts.of(subject.table, history.clock, NotableClasses(), _MOST_PERIODS)
        if np.count_nonzero(ours.starts <= history.starts[-1]) >= FEWEST_PERIODS:
            return replace(summary, history=None)  # They are two samples of the same time.
    return summary


def may_learn_history(options: AuditOptions) -> bool:
    """Tell whether the reference is a frame that ``time`` cuts into periods."""
    reference, time = options.population, options.time
    if reference is None or reference.frame is None or time is None:
        return False
    return reference.matches(time) and reference.schema[time] != pl.Null


def history_of(subject: Subject) -> History | None:
    """Return the reference's history, if it is long enough to tell what is usual."""
    if subject.options.population is None:
        return None
    history = subject.shared(their_summary).history
    return history if history is not None and history.is_long_enough else None


def usual_rows(subject: Subject, floor: float) -> UsualRows:
    history = subject.shared(history_of)
    assert history is not None
    return UsualRows(history, floor)


def their_column(subject: Subject, name: str) -> Column | None:
    """Return what the reference, if there is one, knows of a column."""
    return subject.shared(their_summary).columns.get(name) if subject.options.population else None


def as_in_reference(subject: Subject, name: str, values: Iterable[Any]) -> Severity:
    """Give the severity of some odd values in a column: what the reference had too is no news."""
    known = their_column(subject, name)
    if known is not None and known.levels is not None:
        return "info" if all(value in known.levels.counts for value in values) else "warning"
    if known is not None and known.numbers is not None:
        return "info" if all(value in known.numbers.knots for value in values) else "warning"
    return "warning"


def unlike_columns(subject: Subject) -> dict[str, str]:
    """Give the reference's dtype of each column that we lack, or hold in a type that differs.

    A column with no value has no type, since a CSV reader makes it text.
    """
    theirs, ours = subject.shared(their_summary), subject.schema
    names = {name: each.dtype for name, each in theirs.outlines.items() if each.nulls != 1}
    for name in {*reference_of(subject).features, *theirs.segments} & theirs.columns.keys():
        if theirs.columns[name].has_values:
            names[name] = dtype_name(theirs.columns[name].dtype)

    def is_unlike(name: str) -> bool:
        if name not in ours:
            return names[name] != "Null"
        dtype = dtype_named(names[name])
        if names[name] == dtype_name(ours[name]) or comparable(ours[name], dtype or pl.Object()):
            return False
        return any(subject.table.map(functools.partial(_has_values, name)))

    order = dict.fromkeys([*theirs.outlines, *theirs.columns])
    return {n: names[n] for n in order if n in names and n != theirs.target and is_unlike(n)}


def _has_values(name: str, piece: AnyFrame) -> bool:
    return bool(piece.lazy().select(column(name).is_not_null().any()).collect().item())


@dataclass(frozen=True)
class OurReading:
    """One read of the table under audit, in the terms of the reference.

    Attributes
    ----------
    comparable
        The columns of which something can be compared, if only the nulls.
    delivery
        How the rows fall into ``periods``, if there is a history.
    """

    summary: Summary
    sample: Sample
    comparable: frozenset[str]
    periods: Periods
    delivery: Delivery | None

    def measurable(self, keys: Iterable[Statistic]) -> list[Statistic]:
        """Return those of the reference's pairs and class means whose columns we have."""
        known = self.sample.places
        return [
            key
            for key in keys
            if key.column in known
            and (key.topic not in PAIRS or key.detail in known)
            and (
                key.topic not in PAIRS
                or key.column != self.summary.target
                or self.sample.labels[1:]
            )
        ]


def our_reading(subject: Subject) -> OurReading:
    theirs, history = subject.shared(their_summary), subject.shared(history_of)
    reference, options, schema = reference_of(subject), subject.options, subject.schema
    unlike = subject.shared(unlike_columns)
    target = options.target if options.target == theirs.target else None
    segments = tuple(name for name in options.segments if name in theirs.columns)
    kinds: dict[str, Kind] = {
        name: theirs.columns[name].kind if reference.matches(name) else "carried"
        for name in (*filter(None, [target]), *segments, *reference.features)
        if name in schema and name not in unlike
    }
    others = [
        name
        for name, outline in theirs.outlines.items()
        if name in schema and name not in (*unlike, *theirs.columns, options.target)
        if outline.nulls is not None
    ]
    kinds |= dict.fromkeys((name for name in others if name not in theirs.identifiers), "carried")

    clock = history.clock if history and history.clock.fits(schema) else None
    classes = NotableClasses(target, notable_labels(theirs.counts_of(target)))
    census = PeriodCounts.of(subject.table, clock, classes, _MOST_PERIODS)
    delivery = None
    if history is not None:
        delivery = Delivery.of(census, history, subject.shared(usual_rows, _ROWS_FLOOR))
    periods = census.periods(delivery.places if delivery else None)
    moments = [name for name in others if schema[name] in TIMES_OF_DAY and history]
    declared = frozenset(name for name, each in theirs.columns.items() if each.is_declared)
    plan = SummaryPlan(
        kinds, target, segments, options.group, subject.weights, subject.shared(_tie), declared
    )
    summary, sample = surveyed(subject.table, plan, census, periods, moments)
    sample = replace(sample, categories=sample.categories - reference.stored_numbers)
    return OurReading(summary, sample, frozenset([*kinds, *others]), periods, delivery)


def _tie(subject: Subject) -> Grouping | None:
    """Return our tie, or else the entity that the reference found. A history needs neither."""
    if subject.shared(history_of) is not None and subject.options.expected is None:
        return None
    known = subject.options.population and subject.shared(their_summary).tie
    if subject.tie is None and subject.options.looks_for_tie and known in subject.schema:
        return Grouping(str(known), "entity", known_values(subject.schema, str(known)))
    return subject.tie


def feature_pairs(subject: Subject) -> dict[str, tuple[Column, Column]]:
    """Return our column and the reference's for each feature that both have.

    Of a column that the reference only carries, both hold just the nulls.
    """
    theirs, pairs = subject.shared(their_summary), {}
    for name, ours in subject.shared(our_reading).summary.columns.items():
        if name in reference_of(subject).features:
            known = theirs.columns[name]
            if not (ours.has_values or reference_of(subject).matches(name)):
                ours = replace(
                    ours,
                    dtype=known.dtype,
                    kind=known.kind,
                    levels=known.levels and FrequentItems(),
                )
            pairs[name] = ours, known
        elif name not in theirs.columns:
            nulls = round((theirs.outlines[name].nulls or 0) * theirs.rows, 6)
            pairs[name] = ours, Column(name, ours.dtype, "carried", theirs.rows, nulls)
    return pairs
