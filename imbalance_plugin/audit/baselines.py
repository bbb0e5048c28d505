"""What ``expected`` and ``reference`` say of the population, beside the same of this table."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array
from imbalance_plugin.columns.choice import Kind
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.plugin_api.check import Check
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.profile.column import Clustering, Column
from imbalance_plugin.profile.reference import Reference
from imbalance_plugin.profile.scan import SummaryPlan, summarize_table
from imbalance_plugin.profile.summary import Summary
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.stats.shares import Share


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
        summary = subject.shared(their_levels)
        if counts := summary.counts_of(subject.target):
            names, hits = list(counts), np.array(list(counts.values()))
            ours = class_shares(subject, names)
            effects = summary.columns[subject.target].design_effects(names, are_classes=True)
            other = Share(hits, hits.sum(), effects)
            interval = stats.ratio_interval(ours, other, of_odds=True)
            p_values = stats.two_share_test(ours, other)
            found.append(Baseline("reference", names, True, ours, other.value, p_values, interval))
    return found


def our_classes(subject: Subject) -> Column:
    return our_columns(subject, {subject.target: "category"})[subject.target]


def class_clustering(subject: Subject) -> tuple[float, Array]:
    """Return the typical group size, and the correlation in a group of each class's rows."""
    found = subject.shared(our_classes).clustering if subject.options.group else Clustering()
    return found.group_size, found.correlations(list(subject.counts))


def class_shares(subject: Subject, names: Sequence[Any]) -> Share:
    """Return the shares of some classes, by weight if there is any."""
    if not (subject.options.group or subject.weights):
        hits = np.array([subject.counts.get(name, 0) for name in names])
        return Share(hits, subject.labelled, np.ones(len(names)))
    column = subject.shared(our_classes)
    counts = column.levels.counts if column.levels else {}
    hits = np.array([counts.get(name, 0) for name in names])
    return Share(hits, sum(counts.values()), column.design_effects(names, are_classes=True))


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
    return reference_of(subject).summary(subject.options.segments, subject.options.group)


def their_levels(subject: Subject) -> Summary:
    """Summarize the reference's target and segments alone, which reads far less of a frame."""
    reference = replace(reference_of(subject), features=())
    return reference.summary(subject.options.segments, subject.options.group)


def our_columns(subject: Subject, kinds: Mapping[str, Kind]) -> Mapping[str, Column]:
    options = subject.options
    plan = SummaryPlan(
        kinds,
        options.target if options.target in kinds else None,
        tuple(name for name in options.segments if name in kinds),
        options.group,
        subject.weights,
    )
    return summarize_table(subject.table, plan).columns if kinds else {}


def feature_pairs(subject: Subject) -> dict[str, tuple[Column, Column]]:
    """Return our column and the reference's for each feature that both have.

    Of a column that the reference only carries, both hold just the nulls.
    """
    theirs = subject.shared(their_summary).columns
    kinds = {name: theirs[name].kind for name in reference_of(subject).shared_features}
    return {name: (ours, theirs[name]) for name, ours in our_columns(subject, kinds).items()}
