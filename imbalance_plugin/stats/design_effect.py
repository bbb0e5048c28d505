"""Design effects: how much less weighted or grouped rows tell than independent rows would.

Counts are divided by the design effect before any test or interval, which gives the effective
sample size (Kish, 1965). For groups, the effect is ``1 + (size - 1) * correlation``. There ``size``
is that of the average row's group, and the correlation is the intraclass correlation: that of two
rows in one group.

There are two ways to estimate it. A profile stores the correlation, so that it can be applied to
other rows. An interval for a metric has the rows at hand, so `cluster_effect` takes the ratio of
two variances, which needs no model of the correlation.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array
from imbalance_plugin.columns.roles import group_key
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.stats.share_intervals import Z
from imbalance_plugin.table.table import shards

Summed = TypeVar("Summed", float, Array, pl.Expr)

_NO_FREEDOM = 1e-6  # It stands for zero degrees of freedom, and keeps a quotient finite.
# A sample of few clusters tends to lack the largest, so the effect may exceed the clusters' size by
# up to this factor. With 1, a precision covers only 90% in benchmarks/intervals.py.
_MOST_ALLOWANCE = 3


def effective_size(total: Summed, squares: Summed) -> Summed:
    """Return how many rows of equal weight are as informative as these weighted rows (Kish, 1965).

    It takes the ``total`` of the weights and the sum of their ``squares``, as numbers, arrays or
    Polars expressions.

    Examples
    --------
    >>> effective_size(total=1 + 1 + 4, squares=1 + 1 + 16)
    2.0
    """
    size: Summed = total * total / squares
    return size


def design_effect(size: Any, correlation: Any) -> Array:
    """Return the design effect of groups with this mean size and intraclass correlation."""
    return np.asarray(1 + (np.maximum(size, 1) - 1) * correlation)


def cluster_effect(
    clustered: pl.Expr,
    independent: pl.Expr,
    *,
    size: pl.Expr,
    likeness: float,
    clusters: pl.Expr,
    informative: pl.Expr,
) -> pl.Expr:
    """Return the design effect for a 95% interval, from two variances of a figure.

    It includes the factor by which Student's interval is wider than the normal one. With no
    degrees of freedom, as when no prediction is wrong, the rows of a cluster are taken to be as
    alike as they may be. Rows that stand alone have an effect of 1.

    Parameters
    ----------
    clustered, independent
        The variance if the rows are counted by cluster, and if they are counted singly.
    size, clusters
        The mean size of a cluster, and the effective number of clusters.
    likeness
        The highest intraclass correlation to allow for. With 1, the rows may be duplicates.
    informative
        The effective number of the clusters that contribute to the variance. It bounds the degrees
        of freedom, as in Satterthwaite's approximation.
    """
    observed, spare = (clustered / independent).fill_nan(1).clip(1), clusters.fill_nan(0) - 1
    freedom = pl.min_horizontal(informative.fill_nan(0), spare).clip(_NO_FREEDOM)
    allowance = student_factor(freedom).pow(2)
    # Distances from the clusters' own mean understate the variance, as they do in any sample.
    unbiased = observed * (1 + 1 / spare.clip(_NO_FREEDOM))
    at_worst = pl.max_horizontal(observed, 1 + (size.fill_nan(1) - 1) * likeness)
    most = 1 + (at_worst - 1) * allowance.clip(1, _MOST_ALLOWANCE)
    return pl.min_horizontal(unbiased * allowance, most)


def student_factor(freedom: pl.Expr) -> pl.Expr:
    """Return the 97.5% point of Student's t, divided by that of the normal distribution.

    This is the Cornish-Fisher series in the degrees of freedom. It is within 1% from two on.
    """
    terms = (
        (Z**2 + 1) / 4,
        (5 * Z**4 + 16 * Z**2 + 3) / 96,
        (3 * Z**6 + 19 * Z**4 + 17 * Z**2 - 15) / 384,
        (79 * Z**8 + 776 * Z**6 + 1482 * Z**4 - 1920 * Z**2 - 945) / 92160,
    )
    series = pl.lit(0.0)
    for term in reversed(terms):
        series = (series + term) / freedom
    return 1 + series


def weight_effect(hits: Any, squares: Any, total: Any, all_squares: Any, unseen: Any) -> Array:
    """Return the design effect that weights with a mean of 1 have on the share of some rows.

    Those rows have the total weight ``hits``, and the sum of squared weights ``squares``. For all
    rows, these are ``total`` and ``all_squares``. A sample tends to lack a few heavy rows, so one
    more that weighs ``unseen`` is included.
    """
    share = hits / np.maximum(total, 1e-12)
    own = (squares + unseen**2) / (hits + unseen)
    others = np.maximum(all_squares - squares, 0) / np.maximum(total - hits, 1e-12)
    return np.asarray((1 - share) * own + share * np.where(others > 1e-9, others, own))


def level_clustering(
    frame: AnyFrame, key: pl.Expr, group: Sequence[str], levels: Sequence[Any], rows: int
) -> tuple[float, Array]:
    """Return the mean group size, and the intraclass correlation of each level of ``key``.

    A level with no rows gets the highest correlation of the others.
    """
    if not group or any(name not in frame.collect_schema() for name in group):
        return 1.0, np.zeros(len(levels))
    hits = pl.col("hits")
    all_sizes, all_sums = [], []
    for cells in _cells(frame, key, group, rows):
        all_sizes.append(cells.group_by("group").agg(hits.sum())["hits"].to_numpy())
        weighted = cells.with_columns(squares=hits * hits / hits.sum().over("group"))
        all_sums.append(weighted.group_by("level").agg(pl.sum("hits", "squares")))
    sizes = np.concatenate(all_sizes)
    sums = pl.concat(all_sums).group_by("level").agg(pl.sum("hits", "squares").round(6))
    total, squares = sums["hits"].to_numpy(), sums["squares"].to_numpy()
    found = _intraclass_correlation(
        squares - total**2 / max(sizes.sum(), 1), total - squares, sizes
    )
    known = dict(zip(sums["level"], found, strict=True))
    highest = found.max() if len(found) else 1.0
    return mean_group_size(sizes), np.array([known.get(level, highest) for level in levels])


def typical_sizes(frame: AnyFrame, key: pl.Expr, group: Sequence[str], rows: int) -> pl.DataFrame:
    """Return each ``level`` of ``key`` with the mean ``size`` of the groups within that level."""
    hits = pl.col("hits")
    sums = pl.concat(
        cells.group_by("level").agg(hits.sum(), squares=(hits * hits).sum())
        for cells in _cells(frame, key, group, rows)
    )
    return sums.group_by("level").agg(size=pl.sum("squares") / hits.sum())


def mean_correlation(values: Array, groups: Array) -> float:
    """Return the intraclass correlation of some numbers, given the group of each."""
    _, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    sizes = counts.astype(float)
    centered = values - values.mean()
    between = (np.bincount(codes, centered) ** 2 / sizes).sum()
    return float(_intraclass_correlation(between, (centered**2).sum() - between, sizes))


def _cells(
    frame: AnyFrame, key: pl.Expr, group: Sequence[str], rows: int
) -> Iterator[pl.DataFrame]:
    """Count the ``hits`` of each ``group`` in each ``level``, some whole groups at a time."""
    keys = frame.lazy().select(group_key(frame.collect_schema(), group), key.alias("level"))
    for shard in shards(keys, pl.col("group"), rows):
        yield shard.group_by("group", "level").agg(hits=pl.len().cast(pl.Float64)).collect()


def mean_group_size(sizes: Array) -> float:
    """Return the size of the average row's group, which counts each group once for each row."""
    return float((sizes**2).sum() / max(sizes.sum(), 1))


def _intraclass_correlation(between: Any, within: Any, sizes: Array) -> Array:
    """Estimate the correlation from the sums of squares of a one-way analysis of variance.

    It uses an upper confidence bound on the variance between groups, so that it errs on the high
    side where groups are few.
    """
    from scipy import special

    groups, rows = len(sizes), sizes.sum()
    if groups < 2 or rows == groups:
        return np.ones(np.shape(between))
    between = between / special.chdtri(groups - 1, 0.95)
    within = within / (rows - groups)
    size = (rows - mean_group_size(sizes)) / (groups - 1)
    spread = between + (size - 1) * within
    estimate = np.divide(between - within, spread, out=np.ones_like(spread), where=spread > 0)
    return np.asarray(estimate.clip(0, 1))
