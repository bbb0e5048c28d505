"""Choose the score at which a row counts as positive."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Mask
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.frames.columns import quotient
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.metrics.predictions import Predictions
from imbalance_plugin.options import one_of, proportion

ThresholdMetric = Literal["f1", "fbeta", "balanced_accuracy", "mcc"]


def best_threshold(
    frame: AnyFrame,
    target: str,
    score: str,
    *,
    metric: ThresholdMetric = "f1",
    beta: float | None = None,
    min_recall: float | None = None,
    min_precision: float | None = None,
    costs: Mapping[str, float] | None = None,
    positive: Any = None,
    weight: str | None = None,
) -> float:
    predictions = Predictions.checked(frame, target, score=score, positive=positive, weight=weight)
    floors = {
        name: float(proportion(f"min_{name}", floor, allow_one=True))
        for name, floor in (("recall", min_recall), ("precision", min_precision))
        if floor is not None
    }
    goals = [_merit(metric, beta, costs)]
    if len(floors) == 1 and (metric, beta, costs) == ("f1", None, None):
        goals.insert(0, pl.col("precision" if "recall" in floors else "recall"))

    points = operating_points(frame, predictions)
    if costs is not None and not floors:  # It may be cheapest to call no row positive.
        nothing = points.head(1).with_columns(
            score=math.inf, tp=0.0, fp=0.0, fn=pl.col("tp") + pl.col("fn")
        )
        points = pl.concat([nothing, points])
    allowed = points
    for name, floor in floors.items():
        reach = allowed[name].max()
        allowed = allowed.filter(pl.col(name) >= floor)
        if allowed.is_empty():
            also = f" at a recall of {floors['recall']:g}" if len(floors) > 1 else ""
            raise ImbalanceError(
                f"No threshold on {score!r} reaches a {name} of {floor:g}{also}; the best is "
                f"{reach!s:.5}. Lower min_{name}, or improve the model."
            )
    for goal in goals:
        allowed = allowed.filter(goal == goal.max())
    return float(allowed["score"][0])


def tuned_threshold(
    is_positive: Mask, scores: Floats, metric: ThresholdMetric, weights: Floats | None = None
) -> float:
    """Return the best threshold, moved halfway down to the next score to leave a margin."""
    rows = pl.DataFrame({"y": is_positive, "p": scores, "w": 1.0 if weights is None else weights})
    best = best_threshold(rows, "y", "p", metric=metric, weight="w")
    below = scores[scores < best]
    return max((best + below.max()) / 2, np.nextafter(below.max(), best)) if len(below) else best


def operating_points(frame: AnyFrame, predictions: Predictions) -> pl.DataFrame:
    """Return the four counts, precision and recall at each threshold, from the highest down."""
    tp, fp = pl.col("tp"), pl.col("fp")
    points = (
        predictions.curve(frame)
        .select("score", tp, fp, fn=tp.last() - tp, tn=fp.last() - fp)
        .with_columns(precision=tp / (tp + fp), recall=quotient(tp, tp.last()))
        .collect(engine="in-memory")
    )
    for kind, count in (("positive", "tp"), ("negative", "fp")):
        if not points[count].max():
            raise ImbalanceError(
                f"Column {predictions.target!r} has no {kind} row with a score, and a threshold "
                "needs rows of both kinds. Use more rows, or a stratified split."
            )
    return points


def _merit(metric: str, beta: float | None, costs: Mapping[str, float] | None) -> pl.Expr:
    """Return what the best threshold has most of."""
    one_of("metric", metric, get_args(ThresholdMetric))
    tp, fp, fn, tn = map(pl.col, ("tp", "fp", "fn", "tn"))
    if costs is not None:
        if metric != "f1" or beta is not None:
            raise ImbalanceError("costs says what is best, so leave out metric and beta.")
        pair = isinstance(costs, Mapping) and set(costs) == {"fp", "fn"}
        if not (pair and all(map(_is_amount, costs.values())) and any(costs.values())):
            raise ImbalanceError(
                "costs must give the cost, 0 or more, of a false positive and of a false "
                f"negative, such as {{'fp': 1, 'fn': 20}}; got {costs!r}."
            )
        return -(fp * costs["fp"] + fn * costs["fn"])
    if metric in ("f1", "fbeta"):
        if (beta is not None or metric == "fbeta") and not (beta and _is_amount(beta)):
            raise ImbalanceError(f"beta must be a number above 0; got {beta!r}.")
        favor = (beta or 1) ** 2
        return tp * (1 + favor) / (tp * (1 + favor) + fn * favor + fp)
    if beta is not None:
        raise ImbalanceError(f"beta belongs to the F-score, not to metric={metric!r}.")
    if metric == "balanced_accuracy":
        return tp / (tp + fn) + tn / (tn + fp)
    spread = (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
    return ((tp * tn - fp * fn) / spread.sqrt()).fill_nan(0)


def _is_amount(value: object) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < math.inf
