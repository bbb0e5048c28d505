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
from imbalance_plugin.audit.request import schema_of
from imbalance_plugin.audit.statistics import Share
from imbalance_plugin.frames import labels
from imbalance_plugin.frames.design_effect import design_effect, level_clustering
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.plugins.subject import Subject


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
    if options.reference is not None and subject.target in schema_of(options.reference):
        key = labels.values(schema_of(options.reference), subject.target)
        labelled = options.reference.lazy().filter(key.is_not_null())
        counts = level_counts(labelled, key)
        if names := list(counts):
            ours = class_shares(subject, names)
            other = shares(labelled, key, options.group, counts, names)
            interval = stats.ratio_interval(ours, other, of_odds=True)
            p_values = stats.two_share_test(ours, other)
            found.append(Baseline("reference", names, True, ours, other.value, p_values, interval))
    return found


def class_clustering(subject: Subject) -> tuple[float, Array]:
    """Return the typical group size, and the correlation in a group of each class's rows."""
    key = labels.values(subject.schema, subject.target)
    labelled, group = subject.frame.lazy().filter(key.is_not_null()), subject.options.group
    return level_clustering(labelled, key, group, list(subject.counts), subject.labelled)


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


def shares(
    frame: AnyFrame, key: pl.Expr, group: Sequence[str], counts: dict[Any, int], levels: list[Any]
) -> Share:
    """Return the share that each of some ``levels`` has of a frame's ``counts``."""
    rows = sum(counts.values())
    effect = design_effect(*level_clustering(frame, key, group, levels, rows))
    return Share(np.array([counts.get(level, 0) for level in levels]), rows, effect)
