"""Draw the rows that stand for a large table: whole groups, with plenty of each rare class."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.frames import labels

# This much of the sample is shared equally between the classes, and the rest goes by their size.
_EVEN_SHARE = 0.4


def sample_rows(
    frame: pl.DataFrame,
    classes: Ints,
    weights: Floats | None,
    *,
    group: Sequence[str],
    max_rows: int,
    least_groups: int,
    seed: int,
) -> tuple[Ints, Floats]:
    """Return the sample's rows, in order, and weights that give each class its share back.

    ``classes`` numbers each row's class, from 0 for the largest. A group is drawn for the sake of
    the rarest class that it holds, so groups fall into one stratum for each class.
    """
    groups = _group_numbers(frame, group)
    group_sizes = np.bincount(groups)
    group_strata = np.zeros(len(group_sizes), np.int64)
    np.maximum.at(group_strata, groups, classes)
    strata = group_strata[groups]

    rng = np.random.default_rng(seed)
    group_weights = np.zeros(len(group_sizes))
    for stratum, quota in enumerate(_quotas(strata, classes, max_rows)):
        members = rng.permutation(np.flatnonzero((group_strata == stratum) & (group_sizes > 0)))
        if len(members):
            so_far = group_sizes[members].cumsum()
            taken = min(max(int((so_far <= quota).sum()), least_groups), len(members))
            group_weights[members[:taken]] = so_far[-1] / so_far[taken - 1]
    rows = np.flatnonzero(group_weights[groups])

    weights = np.ones(len(classes)) if weights is None else weights
    drawn = weights[rows] * group_weights[groups[rows]]
    wanted = np.bincount(classes, weights) * len(rows) / len(classes)
    return rows, drawn * wanted[classes[rows]] / np.bincount(classes[rows], drawn)[classes[rows]]


def _group_numbers(frame: pl.DataFrame, group: Sequence[str]) -> Ints:
    """Number each row's group. As in a split, a row with no group is a group of its own."""
    own = np.arange(frame.height)
    if not group:
        return own
    keys = [labels.values(frame.schema, name).alias(str(i)) for i, name in enumerate(group)]
    rows = frame.select(keys).with_row_index("row")
    first, is_null = rows.select(
        pl.col("row").min().over(pl.exclude("row")), pl.all_horizontal(pl.exclude("row").is_null())
    )
    return np.where(is_null.to_numpy(), own, first.to_numpy())


def _quotas(strata: Ints, classes: Ints, max_rows: int) -> Floats:
    """Return how many rows each stratum may give. Its groups may hold other classes too."""
    count = int(classes.max()) + 1
    rows = np.bincount(strata, minlength=count)
    own_rows = np.bincount(strata[strata == classes], minlength=count).clip(1)
    even = np.minimum(rows, max_rows / count * np.minimum(1, _EVEN_SHARE * rows / own_rows))
    quotas = even + (rows - even) * (max_rows - even.sum()) / (rows - even).sum()
    ends: Floats = np.floor(quotas.cumsum() + 0.5)  # Rounded, with the total kept.
    return np.diff(ends, prepend=0)
