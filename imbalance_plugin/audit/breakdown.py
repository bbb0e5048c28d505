"""Count the classes in each segment or period, and compare each with the rest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array
from imbalance_plugin.audit import statistics as stats
from imbalance_plugin.audit.baselines import class_clustering
from imbalance_plugin.audit.statistics import Share
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.frames import labels
from imbalance_plugin.frames.design_effect import design_effect, typical_sizes
from imbalance_plugin.frames.periods import period_start
from imbalance_plugin.plugins.subject import Subject

MOST_LEVELS = 1000


@dataclass(frozen=True)
class Breakdown:
    """``counts`` has a line for each of ``levels``, and a column for each class, largest first.

    ``totals`` also counts the ``left_out`` levels. ``group_sizes`` holds the size of the average
    row's group within each level.
    """

    levels: list[Any]
    counts: Array
    totals: Array
    group_sizes: Array
    left_out: int = 0


def by_segment(subject: Subject, name: str) -> Breakdown:
    """Break the classes down by the commonest values of a column. Null is a segment."""
    cells, levels = _count(subject, labels.values(subject.schema, name))
    levels = levels.sort("rows", "level", descending=[True, False], nulls_last=True)
    return _breakdown(subject, cells, levels)


def by_period(subject: Subject) -> Breakdown:
    """Break the classes down by period, in order. Rows without a time are left out."""
    time, every = subject.options.time, subject.options.every
    assert time is not None
    cells, levels = _count(subject, period_start(subject.frame, time, every))
    cells, levels = cells.drop_nulls("level"), levels.drop_nulls("level").sort("level")
    if levels.height > MOST_LEVELS:
        raise ImbalanceError(
            f"every={every!r} cuts {time!r} into {levels.height:,} periods, and the limit is "
            f"{MOST_LEVELS:,}. Pass a longer one."
        )
    return _breakdown(subject, cells, levels)


def rates(subject: Subject, counts: Array, group_sizes: Any) -> Share:
    """Return each class's share in each line of ``counts``."""
    _, correlations = subject.shared(class_clustering)
    effect = design_effect(np.reshape(group_sizes, (-1, 1)), correlations)
    return Share(counts, counts.sum(axis=1, keepdims=True), effect)


def differing_rates(
    subject: Subject, counts: Array, group_sizes: Array, totals: Array, floor: float
) -> Iterator[tuple[int, float, dict[str, Any]]]:
    """Test each line of ``counts`` against the rest. Yield a line, its p-value and the evidence."""
    inside = rates(subject, counts, group_sizes)
    rest = rates(subject, totals - counts, subject.shared(class_clustering)[0])
    p_values = stats.two_share_test(inside, rest)
    ratios = stats.ratio(inside.value, rest.value)
    effects = stats.fold_change(ratios)
    if len(totals) == 2:  # Both classes tell the same story, so the smaller one tells it if it can.
        effects[effects[:, 1] >= floor, 0] = 0
    subject.tested(p_values[:, 1] if len(totals) == 2 else p_values)

    names: Sequence[Any] = list(subject.counts)
    if found := stats.strongest_first(effects, floor, p_values):
        intervals, ratio_intervals = inside.interval(), stats.ratio_interval(inside, rest)
        ours, others = inside.value, rest.value
    for at in found:
        evidence = {
            "label": names[at[1]],
            "count": counts[at],
            "rows": inside.rows[at[0], 0],
            "rate": ours[at],
            "rate_interval": intervals[at],
            "rate_elsewhere": others[at],
            "ratio": ratios[at],
            "ratio_interval": ratio_intervals[at],
        }
        yield at[0], p_values[at], evidence


def _count(subject: Subject, key: pl.Expr) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Count the ``rows`` of each label in each level, and of each level with its group ``size``."""
    label = labels.values(subject.schema, subject.target)
    labelled = subject.frame.lazy().filter(label.is_not_null())
    cells = labelled.group_by(level=key, label=label).agg(rows=pl.len().cast(pl.Int64)).collect()
    levels = cells.group_by("level").agg(pl.sum("rows"))
    if not subject.options.group:
        return cells, levels.with_columns(size=1.0)
    sizes = typical_sizes(labelled, key, subject.options.group, subject.labelled)
    return cells, levels.join(sizes, on="level", nulls_equal=True)


def _breakdown(subject: Subject, cells: pl.DataFrame, levels: pl.DataFrame) -> Breakdown:
    shown = levels.head(MOST_LEVELS)
    placed = cells.join(subject.tally.select("label").with_row_index("class"), on="label").join(
        shown.select("level").with_row_index("line"), on="level", how="left", nulls_equal=True
    )
    counts = np.zeros((shown.height + 1, subject.tally.height), np.int64)
    lines = placed["line"].fill_null(shown.height).to_numpy()
    np.add.at(counts, (lines, placed["class"].to_numpy()), placed["rows"].to_numpy())
    return Breakdown(
        shown["level"].to_list(),
        counts[:-1],
        counts.sum(axis=0),
        shown["size"].to_numpy(),
        left_out=levels.height - shown.height,
    )
