"""Measure a score for each class: each class against the rest, and then all of them together."""

from __future__ import annotations

import sys
from collections.abc import Iterator

import polars as pl

from imbalance_plugin.columns import labels
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.metrics.class_scores import ROUNDING
from imbalance_plugin.metrics.clusters import CLUSTER, totals_by
from imbalance_plugin.metrics.predictions import Predictions, joined, ratio, weight_unit
from imbalance_plugin.metrics.score_intervals import WITH_INTERVALS
from imbalance_plugin.table.names import aggregated


def class_rows(frame: AnyFrame, predictions: Predictions) -> pl.DataFrame:
    """Return the complete rows: ``scores``, the ``place`` of the true class, and its ``score``."""
    scores, schema = predictions.class_scores, predictions.schema
    assert scores is not None
    each = scores.each(schema)
    is_complete = pl.all_horizontal(score.is_not_null() for score in each)
    own = pl.when(is_complete).then(scores.of_own_class(schema, predictions.target))
    rows = predictions.rows(frame, scores=pl.concat_arr(each), score=own).collect().rechunk()
    rows = predictions.complete(rows, "score", scores.called, pl.repeat(1, pl.len()))
    if predictions.prediction is None:  # Or else the cells have checked the labels.
        classes, counts = rows["actual"].value_counts().sort("actual")
        labels.check_classes(predictions.target, classes, counts, predictions.caller, "score")
    return rows.with_columns(place=scores.place(pl.col("actual"))).drop("actual")


def against_the_rest(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield the rows for each class in turn, in the form of `curve.scored_rows`."""
    for place in range(rows.schema["scores"].size):  # type: ignore[attr-defined]
        own = rows.with_columns(score=pl.col("scores").arr.get(place), hit=pl.col("place") == place)
        yield own.drop("scores", "place")


def combined(
    rows: pl.DataFrame,
    by_class: list[pl.LazyFrame],
    influences: list[pl.LazyFrame],
    predictions: Predictions,
) -> pl.LazyFrame:
    """Combine the figures of each class, as scikit-learn does. With ``influences``, add intervals.

    Average precision and ROC AUC are means over the classes that occur. The Brier score is their
    sum, or for two classes half of it.
    """
    groups, count = list(predictions.groups), len(by_class)
    table, figures = pl.concat(by_class), dict[str, pl.Expr]()
    if influences:
        table = joined(table, _covariance_factors(influences, predictions), groups)
    for name in WITH_INTERVALS:
        figure, most = pl.col(name), 1
        share = 1 / figure.count()
        if name == "brier":
            share, most = (pl.lit(0.5), 1) if count == 2 else (pl.lit(1.0), 2)
        is_defined = figure.count() == count if name == "brier" else figure.count() > 0
        figures[name] = total = pl.when(is_defined).then(figure.sum() * share)
        for end, sign in (("low", -1), ("high", 1)) if influences else ():
            # The half-widths add in quadrature, times a factor for the covariance of the classes.
            squares = (pl.col(f"{name}_{end}") - figure).pow(2).sum()
            half_width = (squares * pl.col(f"{name}_covariance").first()).sqrt()
            if (name, end) == ("average_precision", "low"):  # A bias does not average out.
                half_width += pl.col("average_precision_bias").sum()
            figures[f"{name}_{end}"] = (total + sign * half_width * share).clip(0, most)
    return joined(aggregated(table, groups, figures), _log_loss(rows, groups, count), groups)


def _covariance_factors(influences: list[pl.LazyFrame], predictions: Predictions) -> pl.LazyFrame:
    """Return the variance of each sum over the classes, over the sum of their variances.

    Each frame has one class's influence of each row, in the same order.
    """
    groups, is_clustered = list(predictions.groups), predictions.cluster is not None
    sums = {name: pl.sum(name) for name in WITH_INTERVALS}
    units = (
        totals_by(each, [*groups, CLUSTER], **sums) if is_clustered else each for each in influences
    )
    first = next(units).collect(engine="in-memory")
    joint = first[list(WITH_INTERVALS)]
    independent = joint * joint
    for each in units:
        own = each.collect(engine="in-memory")[list(WITH_INTERVALS)]
        joint, independent = joint + own, independent + own * own
    columns = [*(first[name] for name in groups), *joint]
    table = pl.DataFrame([*columns, *independent.select(pl.all().name.suffix("_squares"))])
    factors = {
        f"{name}_covariance": ratio(pl.col(name).pow(2).sum(), pl.sum(f"{name}_squares")).fill_null(
            1
        )
        for name in WITH_INTERVALS
    }
    return aggregated(table.lazy(), groups, factors)


def _log_loss(rows: pl.DataFrame, groups: list[str], count: int) -> pl.LazyFrame:
    scores, weight = pl.col("scores").arr, pl.col("weight") / weight_unit(rows)
    in_range = (scores.min() >= 0) & (scores.max() <= 1)
    lines = rows.lazy().select(
        *groups,
        weight,
        loss=-weight * pl.col("score").clip(sys.float_info.epsilon).log(),
        is_probability=in_range & ((scores.sum() - 1).abs() <= ROUNDING * count),
    )
    loss = pl.when(pl.col("is_probability").all()).then(ratio(pl.sum("loss"), pl.sum("weight")))
    return aggregated(
        lines.collect(engine="in-memory").rechunk().lazy(), groups, {"log_loss": loss}
    )
