"""List the scores at which a row could count as positive, and choose one."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Mask
from imbalance_plugin.errors import ImbalanceError, counted
from imbalance_plugin.frames.columns import Names, quotient, refuse_clash
from imbalance_plugin.lazy import AnyFrame, Frame
from imbalance_plugin.metrics.curve import curve, has_weight, scored_rows
from imbalance_plugin.metrics.limits import Limits
from imbalance_plugin.metrics.merit import Cost, Costs, merit_of
from imbalance_plugin.metrics.merit import ThresholdMetric as ThresholdMetric
from imbalance_plugin.metrics.predictions import Predictions, ratio

_FEW_FLAGGED = 20


def thresholds(
    frame: Frame, target: str, score: str, *, positive: Any, weight: str | None, by: Names | None
) -> Frame:
    predictions: Predictions = Predictions.checked(
        frame, target, score=score, positive=positive, weight=weight, by=by
    )
    columns = {"threshold": pl.Float64, "flagged": pl.get_index_type()}
    columns |= dict.fromkeys(["precision", "recall", "lift"], pl.Float64)
    refuse_clash(predictions.groups.values(), columns)
    return predictions.answer(frame, _thresholds, columns)


def best_threshold(
    frame: AnyFrame,
    target: str,
    score: str,
    *,
    metric: ThresholdMetric,
    beta: float | None,
    min_recall: float | None,
    min_precision: float | None,
    costs: Mapping[str, Cost] | None,
    budget: float | None,
    confidence: float | None,
    positive: Any,
    weight: str | None,
) -> float:
    predictions = Predictions.checked(frame, target, score=score, positive=positive, weight=weight)
    limits = Limits.checked(min_recall, min_precision, budget, confidence)
    goals, is_default = [merit_of(metric, beta)], metric == "f1" and beta is None
    if costs is None:
        rows = scored_rows(frame, predictions)
        points = operating_points(rows, predictions, **limits.sums)
        if is_default and (budget is not None or list(limits.floors) == ["precision"]):
            goals.insert(0, pl.col("recall"))
        elif is_default and list(limits.floors) == ["recall"]:
            goals.insert(0, pl.col("precision"))
    elif is_default:
        prices = Costs.checked(frame, costs)
        rows = scored_rows(frame, predictions, **prices.by_row)
        points = operating_points(rows, predictions, **limits.sums, **prices.sums(rows))
        goals = [prices.savings]
    else:
        raise ImbalanceError("costs= says what is best, so leave out metric= and beta=.")

    if points.height == 1:
        predictions.caller.warn(
            "constant_score",
            f"Column {score!r} is {points['score'][0]:g} in every row, so a threshold flags all "
            "rows or none. Check that it holds the model's scores.",
        )
    if costs is not None and not limits.floors:  # It may be cheapest to call no row positive.
        points = pl.concat([_flagging_nothing(points), points])
    best = _best(limits.allowed(points, rows.height, score), goals)
    if min_precision is not None and confidence is None and best["flagged"] < _FEW_FLAGGED:
        predictions.caller.warn(
            "few_flagged",
            f"The threshold meets min_precision={limits.floors['precision']:g} on just "
            f"{counted(best['flagged'])}, which may be luck. Pass confidence=0.95 to get one that "
            "holds on new rows, or to learn what these rows can support.",
        )
    return float(best["score"])


def tuned_threshold(
    is_positive: Mask, scores: Floats, metric: ThresholdMetric, weights: Floats | None = None
) -> float:
    """Return the best threshold, moved halfway down to the next score to leave a margin."""
    frame = pl.DataFrame({"y": is_positive, "p": scores, "w": 1.0 if weights is None else weights})
    predictions = Predictions.checked(frame, "y", score="p", weight="w")
    points = operating_points(scored_rows(frame, predictions), predictions)
    best = float(_best(points, [merit_of(metric, None)])["score"])
    below = scores[scores < best]
    return max((best + below.max()) / 2, np.nextafter(below.max(), best)) if len(below) else best


def operating_points(rows: pl.DataFrame, predictions: Predictions, **sums: pl.Expr) -> pl.DataFrame:
    """Return the curve with the four counts, precision and recall at each threshold."""
    tp, fp = pl.col("tp"), pl.col("fp")
    points = (
        curve(rows, predictions, **sums)
        .filter(has_weight())
        .with_columns(fn=tp.last() - tp, tn=fp.last() - fp)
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


def _thresholds(frame: AnyFrame, predictions: Predictions) -> pl.LazyFrame:
    tp, fp, precision = map(pl.col, ("tp", "fp", "precision"))
    return (
        curve(scored_rows(frame, predictions), predictions)
        .with_columns(precision=ratio(tp, tp + fp))
        .select(
            *predictions.groups,
            "score",
            "flagged",
            precision,
            recall=ratio(tp, predictions.per_group(tp.last())),
            lift=ratio(precision, predictions.per_group(precision.last())),
        )
    )


def _flagging_nothing(points: pl.DataFrame) -> pl.DataFrame:
    top = points.head(1)
    nothing = top.clear(1).fill_null(strategy="zero")
    return nothing.with_columns(score=math.inf, fn=top["tp"] + top["fn"])


def _best(points: pl.DataFrame, goals: list[pl.Expr]) -> dict[str, Any]:
    """Return the point with most of the first goal. Later goals, then the score, break ties."""
    for goal in goals:
        points = points.filter(goal == goal.max())
    return points.row(0, named=True)
