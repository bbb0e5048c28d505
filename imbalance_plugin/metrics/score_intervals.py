"""The 95% intervals of average precision, ROC AUC and the Brier score, from the curve alone.

Each row has an *influence*: how far the figure moves when that row is added. The squares of the
influences add up to the figure's variance, which for ROC AUC is DeLong's (1988). With few
positives, that variance is smallest just when the sample is luckiest. So, as in Wilson's interval
for a share, each end uses the variance that the figure would have *at that end*. The cubes of the
influences tell how fast it grows on the way, and one harmful row that the sample may have missed is
counted among them. Where it would shrink, it is left as it is.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import polars as pl

from imbalance_plugin.metrics.clusters import CLUSTER, totals_by
from imbalance_plugin.metrics.curve import step, weight_moments, weight_sums
from imbalance_plugin.metrics.predictions import Predictions, joined, ratio, weight_unit
from imbalance_plugin.stats.design_effect import cluster_effect, effective_size
from imbalance_plugin.stats.share_intervals import Z
from imbalance_plugin.table.names import aggregated

WITH_INTERVALS = ("average_precision", "roc_auc", "brier")

_POWERS = {"squares": 2, "cubes": 3}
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
    averaged_over: str = "hits"
    """The weight that a missed cluster is set against: that of positives or of all rows."""
    optimism: float = 0.0
    """The share of a missed cluster's harm by which the figure tends to be too high."""


def sums_for_intervals(predictions: Predictions) -> dict[str, pl.Expr]:
    """Return the cumulative sums that `curve` must compute for `with_intervals`."""
    if predictions.weight is None:
        return dict.fromkeys(["heaviest_hit", "heaviest_miss"], pl.col("weight").max())
    return weight_moments() | weight_sums(3, "tp_cubes", "fp_cubes")


def with_intervals(
    curve: pl.LazyFrame, rows: pl.DataFrame, figures: dict[str, pl.Expr], predictions: Predictions
) -> pl.LazyFrame:
    """Reduce the rows' curve to the figures of each group, and their ``_low`` and ``_high``."""
    curve, influences = _with_influences(curve, figures, predictions)
    # Each positive row counts itself among those that are flagged, which raises its precision. In
    # its place we count a row that is right as often as the average precision says.
    hits, squares, tp, fp = map(pl.col, ("hits", "hits_squares", "tp", "fp"))
    own_miss = ratio(squares, hits) * (1 - pl.col("average_precision"))
    bias = ratio((squares * (fp + own_miss) / (tp + fp).pow(2)).sum(), hits.sum())
    parts, ends = {**figures, "average_precision_bias": bias}, dict[str, pl.Expr]()
    for name, influence in influences.items():
        parts |= {
            name: pl.col(name).first(),
            **{f"{name}_{sums}": _total(name, sums) for sums in _POWERS},
            f"{name}_drop": influence.most_drop,
            f"{name}_rise": influence.most_rise,
        }
        ends |= _ends(name)
    if predictions.cluster is None:
        return aggregated(curve, predictions.groups, parts).with_columns(**ends)
    curve, groups = curve.collect(engine="in-memory").lazy(), list(predictions.groups)
    table = joined(aggregated(curve, groups, parts), _cluster_sums(curve, rows, groups), groups)
    effects = {
        f"{name}_effect": _effect(name, each.averaged_over, predictions.likeness)
        for name, each in influences.items()
    }
    table = table.with_columns(**ends, **effects)
    return table.with_columns(
        end
        for name, each in influences.items()
        for end in _clustered_ends(name, each, predictions.likeness)
    )


def row_influences(
    curve: pl.LazyFrame, rows: pl.DataFrame, figures: dict[str, pl.Expr], predictions: Predictions
) -> pl.LazyFrame:
    """Return each row's influence on each figure, in the order of the rows. It may be 0."""
    lines = _on_curve(_with_influences(curve, figures, predictions)[0], rows, [*predictions.groups])
    return lines.with_columns(pl.col(*WITH_INTERVALS).fill_nan(0).fill_null(0))


def _with_influences(
    curve: pl.LazyFrame, figures: dict[str, pl.Expr], predictions: Predictions
) -> tuple[pl.LazyFrame, dict[str, _Influence]]:
    """Add the influence of a positive and of a negative row to each line of the curve."""
    per_group, unweighted = predictions.per_group, predictions.weight is None
    curve = curve.with_columns(
        **{name: per_group(figures[name]) for name in WITH_INTERVALS},
        **{
            f"{steps}_{sums}": steps if unweighted else step(f"{total}_{sums}", predictions)
            for steps, total in (("hits", "tp"), ("misses", "fp"))
            for sums in _POWERS
        },
        positives=per_group(pl.col("tp").last()),
        negatives=per_group(pl.col("fp").last()),
    )
    influences = {
        "average_precision": _influence_on_precision(),
        "roc_auc": _influence_on_auc(),
        "brier": _influence_on_brier(),
    }
    lines = {}
    for name, influence in influences.items():
        lines[f"{name}_hit"] = per_group(influence.of_hit)
        lines[f"{name}_miss"] = per_group(influence.of_miss)
    return curve.with_columns(**lines), influences


def _on_curve(curve: pl.LazyFrame, rows: pl.DataFrame, groups: list[str]) -> pl.LazyFrame:
    """Give each row its weights and its influences, from its line of the curve."""
    weight, hit = pl.col("weight") / weight_unit(rows), pl.col("hit")
    lines = rows.lazy().join(
        curve, on=[*groups, "score"], how="left", nulls_equal=True, maintain_order="left"
    )
    return lines.select(
        *groups,
        *([CLUSTER] if CLUSTER in rows.columns else []),
        weight=weight,
        weight_squares=weight.pow(2),
        hits=weight * hit,
        hits_squares=weight.pow(2) * hit,
        **{
            name: weight * pl.when(hit).then(f"{name}_hit").otherwise(f"{name}_miss")
            for name in WITH_INTERVALS
        },
    )


def _cluster_sums(curve: pl.LazyFrame, rows: pl.DataFrame, groups: list[str]) -> pl.LazyFrame:
    """Add up the influences within each cluster, and sum their powers over the clusters."""
    lines = _on_curve(curve, rows, groups)
    totals = {name: pl.sum(name) for name in ("weight", "weight_squares", "hits", "hits_squares")}
    sums = totals | {name: pl.sum(name) for name in WITH_INTERVALS}
    powers = {
        f"{name}_clustered{power}": pl.col(name).pow(power).sum()
        for name in WITH_INTERVALS
        for power in (2, 3, 4)
    }
    totals |= {f"{name}_clustered": pl.col(name).pow(2).sum() for name in ("weight", "hits")}
    return aggregated(totals_by(lines, [*groups, CLUSTER], **sums), groups, powers | totals)


def _effect(name: str, averaged_over: str, likeness: float) -> pl.Expr:
    squares, hits = pl.col(f"{name}_clustered2"), pl.col("hits_clustered")
    return cluster_effect(
        squares,
        pl.col(f"{name}_squares"),
        size=pl.col(f"{averaged_over}_clustered") / pl.col(f"{averaged_over}_squares"),
        likeness=likeness,
        clusters=effective_size(pl.col("hits"), hits),
        informative=effective_size(squares, pl.col(f"{name}_clustered4")),
    )


def _clustered_ends(name: str, influence: _Influence, likeness: float) -> list[pl.Expr]:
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
    leverage = (missed / (pl.col(influence.averaged_over) + missed)).fill_nan(0)
    low = figure - _half_width(variance, -cubes, leverage * figure)
    low -= influence.optimism * pl.col(f"{name}_drop") * (effect - 1)
    high = figure + _half_width(variance, cubes, leverage * (1 - figure))
    return [
        pl.min_horizontal(f"{name}_low", low).clip(0, 1),
        pl.max_horizontal(f"{name}_high", high).clip(0, 1),
    ]


def _total(name: str, sums: str) -> pl.Expr:
    hits, misses = (pl.col(f"{name}_{kind}").pow(_POWERS[sums]) for kind in ("hit", "miss"))
    return (pl.col(f"hits_{sums}") * hits + pl.col(f"misses_{sums}") * misses).sum()


def _ends(name: str) -> dict[str, pl.Expr]:
    figure, variance, cubes = pl.col(name), pl.col(f"{name}_squares"), pl.col(f"{name}_cubes")
    return {
        f"{name}_low": (figure - _half_width(variance, -cubes, pl.col(f"{name}_drop"))).clip(0, 1),
        f"{name}_high": (figure + _half_width(variance, cubes, pl.col(f"{name}_rise"))).clip(0, 1),
    }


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
        optimism=_PRECISION_OPTIMISM,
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


def _influence_on_brier() -> _Influence:
    """A row contributes its own squared error."""
    score, figure = pl.col("score"), pl.col("brier")
    total = pl.col("positives") + pl.col("negatives")
    hit, miss = pl.col("heaviest_hit"), pl.col("heaviest_miss")
    of_hit, of_miss = (1 - score).pow(2) - figure, score.pow(2) - figure
    moves = of_hit * hit / (total + hit), of_miss * miss / (total + miss)
    return _Influence(
        of_hit=of_hit / total,
        of_miss=of_miss / total,
        most_drop=-pl.min_horizontal(moves).min(),
        most_rise=pl.max_horizontal(moves).max(),
        averaged_over="weight",
    )
