"""Compare the class shares with those that ``expected`` or ``reference`` gives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array
from imbalance_plugin.audit import statistics as stats
from imbalance_plugin.audit.both_sides import our_columns, their_summary
from imbalance_plugin.audit.statistics import Share
from imbalance_plugin.frames.design_effect import design_effect
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.plugins.subject import Subject
from imbalance_plugin.profile.clustering import Clustering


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
    if options.profile is not None:
        summary = subject.shared(their_summary)
        if counts := summary.counts_of(subject.target):
            names, hits = list(counts), np.array(list(counts.values()))
            ours = class_shares(subject, names)
            effects = summary.columns[subject.target].clustering.design_effects(names)
            other = Share(hits, hits.sum(), effects)
            interval = stats.ratio_interval(ours, other, of_odds=True)
            p_values = stats.two_share_test(ours, other)
            found.append(Baseline("reference", names, True, ours, other.value, p_values, interval))
    return found


def class_clustering(subject: Subject) -> tuple[float, Array]:
    """Return the typical group size, and the correlation in a group of each class's rows."""
    found = Clustering()
    if subject.options.group:
        found = our_columns(subject, {subject.target: "category"})[subject.target].clustering
    return found.group_size, found.correlations(list(subject.counts))


def class_shares(subject: Subject, names: Sequence[Any]) -> Share:
    size, correlations = subject.shared(class_clustering)
    known = dict(zip(subject.counts, correlations, strict=True))
    effect = design_effect(size, np.array([known.get(name, correlations.max()) for name in names]))
    hits = np.array([subject.counts.get(name, 0) for name in names])
    return Share(hits, subject.labelled, effect)


def level_counts(frame: AnyFrame, key: pl.Expr) -> dict[Any, int]:
    """Count each value of ``key``, null included, commonest first."""
    table = frame.lazy().group_by(key.alias("level")).len().collect()
    return dict(table.sort("len", "level", descending=[True, False]).iter_rows())
