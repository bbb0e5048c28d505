"""The 95% intervals of average precision, ROC AUC and the Brier score from formulas.

Each row has an *influence*: how far the figure moves when that row is added. The squares of the
influences add up to the figure's variance, which for ROC AUC is DeLong's (1988). With few
positives, that variance is smallest just when the sample is luckiest. So, as in Wilson's interval
for a share, each end uses the variance that the figure would have *at that end*. The cubes of the
influences tell how fast it grows on the way, and one harmful row that the sample may have missed is
counted among them. Where it would shrink, it is left as it is.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from imbalance_plugin.metrics.clusters import CLUSTER, totals_by
from imbalance_plugin.metrics.predictions import Predictions, joined, ratio
from imbalance_plugin.metrics.ranking import (
    POWERS,
    RankedScores,
    over,
    probability_metrics,
    ranking_metrics,
)
from imbalance_plugin.stats.design_effect import cluster_effect, effective_size
from imbalance_plugin.stats.share_intervals import Z
from imbalance_plugin.table.names import aggregated

WITH_INTERVALS = ("average_precision", "roc_auc", "brier")

# The weight that a missed cluster is set against: that of the positives, or of all rows.
_AVERAGED_OVER = {"average_precision": "hits", "roc_auc": "hits", "brier": "weight"}
# The row that the sample may have missed is taken to do this share of the most harm that one row
# could do. benchmarks/intervals.py measures the coverage that results.
_HARM = 0.5
# Average precision is too high in a sample that lacks a cluster of high-scoring negatives. So its
# lower end drops by this share of the harm of such a cluster. Without it, ten patients whose errors
# agree cover 88% in benchmarks/intervals.py.
_PRECISION_OPTIMISM = 0.3


@dataclass(frozen=True)
class _Influence:
    of_hit: pl.Expr
    of_miss: pl.Expr
    """For each line of the curve: the influence of a positive or a negative row, per weight."""
    most_drop: pl.Expr
    most_rise: pl.Expr
    """For the whole curve: how far one more row could move the figure."""


def with_intervals(ranking: RankedScores, predictions: Predictions) -> pl.LazyFrame:
    """Return the figures of each group, and their ``_low`` and ``_high``."""
    ranking, groups = _with_influences(ranking), list(ranking.groups)
    if predictions.cluster is not None:  # They are read twice.
        ranking = ranking.collected()
    of_lines = aggregated(ranking.lines, groups, _line_sums())
    table = joined(of_lines, aggregated(ranking.rows, groups, _row_sums()), groups)
    table = table.with_columns(**_most_moves_of_brier()).with_columns(**_ends())
    if predictions.cluster is None:
        return table
    likeness = predictions.likeness
    effects = {f"{name}_effect": _effect(name, likeness) for name in WITH_INTERVALS}
    table = joined(table, _cluster_sums(ranking), groups).with_columns(**effects)
    return table.with_columns(
        end for name in WITH_INTERVALS for end in _clustered_ends(name, likeness)
    )


def row_influences(ranking: RankedScores) -> pl.LazyFrame:
    """Return each row's influence on each figure, in the order of their column ``position``."""
    rows = _of_each_row(_with_influences(ranking)).sort("position")
    return rows.with_columns(pl.col(*WITH_INTERVALS).fill_nan(0).fill_null(0))


def _with_influences(ranking: RankedScores) -> RankedScores:
    """Add the influences: on the Brier score to each row, and on the others to each line."""
    groups = ranking.groups
    figures = ranking_metrics() | {"positives": pl.last("tp"), "negatives": pl.last("fp")}
    influences = dict[str, pl.Expr]()
    for name, each in _influences().items():
        influences |= {f"{name}_hit": each.of_hit, f"{name}_miss": each.of_miss}
    lines = ranking.lines.with_columns(**over(figures, groups))
    # A row contributes its own squared error.
    weight, brier = pl.col("weight"), probability_metrics()["brier"]
    rows = ranking.rows.with_columns(**over({"brier": brier, "total": weight.sum()}, groups))
    influence = weight * (pl.col("error") - pl.col("brier")) / pl.col("total")
    return RankedScores(
        rows.with_columns(influence=influence),
        lines.with_columns(**over(influences, groups)),
        groups,
    )


@functools.cache
def _influences() -> dict[str, _Influence]:
    return {"average_precision": _influence_on_precision(), "roc_auc": _influence_on_auc()}


@functools.cache
def _line_sums() -> dict[str, pl.Expr]:
    """Return the aggregations of the lines that the ends are computed from."""
    # Each positive row counts itself among those that are flagged, which raises its precision. In
    # its place we count a row that is right as often as the average precision says.
    hits, squares, tp, fp = map(pl.col, ("hits", "hits_squares", "tp", "fp"))
    own_miss = ratio(squares, hits) * (1 - pl.col("average_precision"))
    bias = ratio((squares * (fp + own_miss) / (tp + fp).pow(2)).sum(), hits.sum())
    parts = {name: pl.first(name) for name in ("heaviest_hit", "heaviest_miss", *_influences())}
    parts["average_precision_bias"] = bias
    for name, influence in _influences().items():
        parts |= {f"{name}_drop": influence.most_drop, f"{name}_rise": influence.most_rise}
        for sums, power in POWERS.items():
            of_hit, of_miss = (pl.col(f"{name}_{kind}").pow(power) for kind in ("hit", "miss"))
            total = pl.col(f"hits_{sums}") * of_hit + pl.col(f"misses_{sums}") * of_miss
            parts[f"{name}_{sums}"] = total.sum()
    return parts


@functools.cache
def _row_sums() -> dict[str, pl.Expr]:
    """Return the aggregations of the rows that the ends are computed from."""
    return {
        **probability_metrics(),
        **{name: pl.first(name) for name in ("brier", "total")},
        **{f"brier_{sums}": pl.col("influence").pow(power).sum() for sums, power in POWERS.items()},
        "highest": pl.first("score"),
        "lowest": pl.last("score"),
    }


@functools.cache
def _most_moves_of_brier() -> dict[str, pl.Expr]:
    """Return how far one more row could move the Brier score. It would have an extreme score."""
    brier, total = pl.col("brier"), pl.col("total")
    moves = [
        ((label - pl.col(score)).pow(2) - brier) * weight / (total + weight)
        for label, weight in ((1, pl.col("heaviest_hit")), (0, pl.col("heaviest_miss")))
        for score in ("highest", "lowest")
    ]
    return {"brier_drop": -pl.min_horizontal(moves), "brier_rise": pl.max_horizontal(moves)}


def _of_each_row(ranking: RankedScores) -> pl.LazyFrame:
    """Give each row its influence on each figure, in a column with that figure's name."""
    names = [f"{name}_{kind}" for name in _influences() for kind in ("hit", "miss")]
    lines = ranking.lines.select("rows", *names).collect(engine="in-memory")
    own_line = np.arange(lines.height).repeat(lines["rows"].to_numpy())
    rows = ranking.rows.collect(engine="in-memory").hstack(lines[names][own_line])
    weight, is_hit = pl.col("weight"), pl.when("hit")
    of_lines = {
        name: weight * is_hit.then(f"{name}_hit").otherwise(f"{name}_miss")
        for name in _influences()
    }
    kept = [name for name in (*ranking.groups, CLUSTER, "position") if name in rows.columns]
    return rows.lazy().select(*kept, weight, "hit", brier="influence", **of_lines)


def _cluster_sums(ranking: RankedScores) -> pl.LazyFrame:
    """Add up the influences within each cluster, and sum their powers over the clusters."""
    weight, hit, groups = pl.col("weight"), pl.col("hit"), list(ranking.groups)
    rows = _of_each_row(ranking).with_columns(
        weight_squares=weight.pow(2), hits=weight * hit, hits_squares=weight.pow(2) * hit
    )
    totals = {name: pl.sum(name) for name in ("weight", "weight_squares", "hits", "hits_squares")}
    sums = totals | {name: pl.sum(name) for name in WITH_INTERVALS}
    powers = {
        f"{name}_clustered{power}": pl.col(name).pow(power).sum()
        for name in WITH_INTERVALS
        for power in (2, 3, 4)
    }
    totals |= {f"{name}_clustered": pl.col(name).pow(2).sum() for name in ("weight", "hits")}
    return aggregated(totals_by(rows, [*groups, CLUSTER], **sums), groups, powers | totals)


def _effect(name: str, likeness: float) -> pl.Expr:
    averaged_over = _AVERAGED_OVER[name]
    squares, hits = pl.col(f"{name}_clustered2"), pl.col("hits_clustered")
    return cluster_effect(
        squares,
        pl.col(f"{name}_squares"),
        size=pl.col(f"{averaged_over}_clustered") / pl.col(f"{averaged_over}_squares"),
        likeness=likeness,
        clusters=effective_size(pl.col("hits"), hits),
        informative=effective_size(squares, pl.col(f"{name}_clustered4")),
    )


def _clustered_ends(name: str, likeness: float) -> list[pl.Expr]:
    """Widen the interval for independent rows, to allow for clusters.

    What the sample may have missed is then a whole cluster of positives, and not a single row.
    That holds even if the sample's clusters look alike, since a model may fail on a rare kind.
    With a ``likeness`` below 1, it fails on only that share of the cluster.
    """
    figure, effect = pl.col(name), pl.col(f"{name}_effect")
    variance = pl.col(f"{name}_squares") * effect
    # The effect already allows for some of the skew.
    cubes = (pl.col(f"{name}_clustered3") * variance / pl.col(f"{name}_clustered2") / 2).fill_nan(0)
    missed = likeness * pl.col("hits_clustered") / pl.col("hits")
    leverage = (missed / (pl.col(_AVERAGED_OVER[name]) + missed)).fill_nan(0)
    low = figure - _half_width(variance, -cubes, leverage * figure)
    if name == "average_precision":
        low -= _PRECISION_OPTIMISM * pl.col(f"{name}_drop") * (effect - 1)
    high = figure + _half_width(variance, cubes, leverage * (1 - figure))
    return [
        pl.min_horizontal(f"{name}_low", low).clip(0, 1),
        pl.max_horizontal(f"{name}_high", high).clip(0, 1),
    ]


@functools.cache
def _ends() -> dict[str, pl.Expr]:
    """Return the ends of the intervals for independent rows."""
    ends = dict[str, pl.Expr]()
    for name in WITH_INTERVALS:
        figure, variance, cubes = pl.col(name), pl.col(f"{name}_squares"), pl.col(f"{name}_cubes")
        low = figure - _half_width(variance, -cubes, pl.col(f"{name}_drop"))
        high = figure + _half_width(variance, cubes, pl.col(f"{name}_rise"))
        ends |= {f"{name}_low": low.clip(0, 1), f"{name}_high": high.clip(0, 1)}
    return ends


def _half_width(variance: pl.Expr, cubes: pl.Expr, most: pl.Expr) -> pl.Expr:
    """Return the distance from a figure to one end of its interval.

    It solves ``width² = Z² (variance + growth * width)``, where ``growth`` is how fast the variance
    rises toward that end. ``most`` is the furthest that one more row could move the figure.
    """
    harm = _HARM * most
    growth = ((cubes + harm.pow(3)) / (variance + harm.pow(2))).replace(math.nan, 0).clip(0)
    half = Z**2 * growth / 2
    return half + (Z**2 * variance + half.pow(2)).sqrt()


def _influence_on_precision() -> _Influence:
    """A row changes the precision at each positive row that scores no higher than it does."""
    hits, tp, fp, positives = map(pl.col, ("hits", "tp", "fp", "positives"))
    figure, hit, miss = map(pl.col, ("average_precision", "heaviest_hit", "heaviest_miss"))
    flagged = tp + fp
    gained, lost = ((hits * each / flagged.pow(2)).cum_sum(reverse=True) for each in (fp, tp))
    with_last_hit = (figure * positives / (positives + hit)).first()
    with_first_miss = (hits * tp / (flagged + miss) / positives).sum()
    with_first_hit = ((hits * (tp + hit) / (flagged + hit)).sum() + hit.first()) / (
        (positives + hit).first()
    )
    return _Influence(
        of_hit=(tp / flagged - figure + gained) / positives,
        of_miss=-lost / positives,
        most_drop=figure.first() - pl.min_horizontal(with_last_hit, with_first_miss),
        most_rise=with_first_hit - figure.first(),
    )


def _influence_on_auc() -> _Influence:
    """A row contributes the share of the other class that it is correctly ranked against."""
    hits, misses, tp, fp, figure = map(pl.col, ("hits", "misses", "tp", "fp", "roc_auc"))
    positives, negatives = pl.col("positives"), pl.col("negatives")
    hit, miss = pl.col("heaviest_hit"), pl.col("heaviest_miss")
    leverage = pl.max_horizontal(hit / (positives + hit), miss / (negatives + miss))
    return _Influence(
        of_hit=(1 - (fp - misses / 2) / negatives - figure) / positives,
        of_miss=((tp - hits / 2) / positives - figure) / negatives,
        most_drop=(leverage * figure).first(),
        most_rise=(leverage * (1 - figure)).first(),
    )
