"""What ``expected`` and ``reference`` say of the population, beside the same of this table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array
from imbalance_plugin.audit.reference import grouping_of, history_of, reference_summary
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.profile.column import Clustering, Column
from imbalance_plugin.profile.scan import SummaryPlan, summarize_table
from imbalance_plugin.related.grouping import Grouping
from imbalance_plugin.stats import shares as stats
from imbalance_plugin.stats.shares import Share


@dataclass(frozen=True)
class Baseline:
    """For each label that a ``source`` names: the table's share, the source's, and their odds.

    A baseline is ``complete`` if its shares add up to 1, so that it rules out other labels.
    """

    source: str
    labels: list[Any]
    complete: bool
    current: Share
    expected: Array
    p_values: Array
    odds_interval: Array

    @property
    def odds_ratios(self) -> Array:
        return stats.ratio(stats.odds(self.current.value), stats.odds(self.expected))


def baselines(subject: Subject) -> list[Baseline]:
    options, found = subject.options, []
    if options.expected is not None:
        names, shares = list(options.expected), np.array(list(options.expected.values()))
        current = class_shares(subject, names)
        interval = stats.ratio(stats.odds(current.interval()), stats.odds(shares)[:, None])
        p_values = stats.binomial_test(current, shares)
        complete = math.isclose(shares.sum(), 1)
        found.append(Baseline("expected", names, complete, current, shares, p_values, interval))
    if options.population is not None:
        summary = subject.shared(reference_summary)
        if counts := summary.counts_of(subject.target):
            names, hits = list(counts), np.array(list(counts.values()))
            current = class_shares(subject, names)
            effects = summary.columns[subject.target].design_effects(names, are_classes=True)
            other = Share(hits, hits.sum(), effects)
            interval = stats.ratio_interval(current, other, of_odds=True)
            p_values = stats.two_share_test(current, other)
            if subject.shared(history_of) is not None:  # It judges the shares itself.
                p_values = np.ones(len(names))
            found.append(
                Baseline("reference", names, True, current, other.value, p_values, interval)
            )
    return found


def class_column(subject: Subject, tie: Grouping | None) -> Column:
    target, group = subject.target, subject.options.group
    plan = SummaryPlan({target: "category"}, target, (), group, subject.weights, tie)
    return summarize_table(subject.table, plan).columns[target]


def class_clustering(subject: Subject) -> tuple[float, Array]:
    """Return the typical group size, and the correlation in a group of each class's rows."""
    # That days differ is what a test of periods is there to find, so only an entity counts.
    is_grouped = subject.options.group or subject.entity_tie
    found = (
        subject.shared(class_column, subject.entity_tie).clustering if is_grouped else Clustering()
    )
    return found.group_size, found.correlations(list(subject.counts))


def class_shares(subject: Subject, names: Sequence[Any]) -> Share:
    """Return the shares of some classes, by weight if there is any."""
    tie = subject.shared(grouping_of)
    if not (subject.options.group or subject.weights or tie):
        hits = np.array([subject.counts.get(name, 0) for name in names])
        return Share(hits, subject.labelled, np.ones(len(names)))
    classes = subject.shared(class_column, tie)
    counts = classes.levels.counts if classes.levels else {}
    hits = np.array([counts.get(name, 0) for name in names])
    return Share(hits, sum(counts.values()), classes.design_effects(names, are_classes=True))


def level_counts(frame: AnyFrame, key: pl.Expr) -> dict[Any, int]:
    """Count each value of ``key``, null included, commonest first."""
    table = frame.lazy().group_by(key.alias("level")).len().collect()
    return dict(table.sort("len", "level", descending=[True, False]).iter_rows())
