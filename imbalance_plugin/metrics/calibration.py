"""Set probabilities beside how often their rows turned out positive, and add calibrated ones."""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import Any, cast

import numpy as np
import polars as pl

from imbalance_plugin.columns.dtypes import as_matrix
from imbalance_plugin.columns.roles import number_column
from imbalance_plugin.columns.row_weights import WeightOption
from imbalance_plugin.errors import counted
from imbalance_plugin.lazy import AnyFrame, Frame, step_name
from imbalance_plugin.metrics.calibrator import Calibrator
from imbalance_plugin.metrics.class_calibration import ClassCalibration
from imbalance_plugin.metrics.class_scores import Score
from imbalance_plugin.metrics.clusters import CLUSTER, ClusteredShare, totals_by
from imbalance_plugin.metrics.curve import (
    curve,
    has_weight,
    scored_rows,
    step,
    weight_moments,
)
from imbalance_plugin.metrics.one_vs_rest import against_the_rest, class_rows
from imbalance_plugin.metrics.predictions import Predictions, ratio, weight_unit
from imbalance_plugin.options import whole_number
from imbalance_plugin.stats.share_intervals import WeightSums, share_interval
from imbalance_plugin.stats.shares import BEYOND_CHANCE
from imbalance_plugin.table.inputs import row_step
from imbalance_plugin.table.names import array_items, known_values, new_column, refuse_clash
from imbalance_plugin.table.table import other_frame

# The bins grow by the odds against a positive row, to this power, from the first to the last. The
# first then holds about a tenth as many rows as there are positives.
_GROWTH = 1.5
_ROWS_FOR_GROWTH = 20  # And they grow less on few rows, so that the first is not nearly empty.
_FAR_OFF = 0.01  # A judgement: fewer scores far outside 0 to 1 are outliers, and no other scale.
_FEW_SCORES = 10  # A judgement: fewer fractions may lie between 0 and 1 on any scale.


def calibration(frame: Frame, target: str, score: Score, *, n_bins: int, **options: Any) -> Frame:
    predictions: Predictions = Predictions.checked(
        frame, target, score=score, takes_class_scores=True, **options
    )
    rates = dict.fromkeys(["predicted", "observed", "observed_low", "observed_high"], pl.Float64)
    columns = {"count": predictions.count_dtype, **rates}
    refuse_clash(predictions.groups.values(), columns)
    if predictions.class_scores:
        refuse_clash([target], columns)
        columns = {target: predictions.schema[target], **columns}
    return predictions.answer(frame, _calibration, columns, whole_number("n_bins", n_bins))


def binned_curve(
    rows: pl.DataFrame, predictions: Predictions, n_bins: int, **running: pl.Expr
) -> pl.LazyFrame:
    """Return the curve with the ``bin`` of each line, from 0 at the top.

    Each bin has a fixed multiple of the rows of the one before, so that they are smallest where
    the rare class is. Only the labels' total counts, or the bins would chase their noise.
    """
    flagged, positives = pl.col("flagged").cast(pl.Float64), pl.col("positives").first()
    total = flagged.last()
    most = (total / _ROWS_FOR_GROWTH).clip(1)
    growth = ((total - positives) / positives).pow(_GROWTH).clip(1 / most, most)
    rank = (flagged + flagged.shift(fill_value=0)) / 2 / total
    place = (((growth - 1) * rank).log1p() / growth.log()).fill_nan(rank)
    return curve(rows, predictions, positives=pl.col("hit").sum(), **running).with_columns(
        bin=predictions.per_group((place * float(n_bins)).floor())
    )


def _calibration(frame: AnyFrame, predictions: Predictions, n_bins: int) -> pl.LazyFrame:
    predictions = predictions.ready(frame)
    if (scores := predictions.class_scores) is None:
        rows = scored_rows(frame, predictions)
        _warn_unless_probabilities(rows["score"], predictions.score, predictions)
        return _bins(rows, predictions, n_bins)
    rows = class_rows(frame, predictions)
    _warn_unless_probabilities(rows["scores"].explode(), scores.called, predictions)
    assert scores.found is not None
    of_classes, tables = list(against_the_rest(rows)), []
    for at, place in enumerate(scores.places or [0]):
        label = pl.lit(scores.found.slice(at, 1)).first().alias("label")
        bins = _bins(of_classes[place], predictions, n_bins)
        tables.append(bins.select(label, pl.all()))
    return pl.concat(tables)


def _warn_unless_probabilities(
    scores: pl.Series, name: str | None, predictions: Predictions
) -> None:
    if not scores.is_between(0, 1).all():
        predictions.caller.warn(
            "not_probabilities",
            f"Column {name!r} runs from {scores.min():g} to {scores.max():g}, so it holds no "  # type: ignore[str-bytes-safe]
            "probabilities, and 'predicted' is only its mean. To get probabilities, use "
            "with_probability.",
        )


def _bins(rows: pl.DataFrame, predictions: Predictions, n_bins: int) -> pl.LazyFrame:
    groups = list(predictions.groups)
    hits, misses = WeightSums.named("hits"), WeightSums.named("misses")
    weight = hits.total + misses.total
    lines = binned_curve(rows, predictions, n_bins, **weight_moments()).collect(engine="in-memory")
    bins = (
        lines.lazy()
        .with_columns(
            hits_squares=step("tp_squares", predictions),
            misses_squares=step("fp_squares", predictions),
        )
        .filter(has_weight())
        .with_columns(scores=pl.col("score") * weight)
        .group_by(*groups, "bin")
        .agg(
            pl.col("scores", "hits", "misses", "hits_squares", "misses_squares").sum(),
            pl.col("heaviest_hit", "heaviest_miss").first(),
        )
    )
    effect = pl.lit(1.0)
    if predictions.cluster is not None:
        bins = bins.join(_cluster_sums(rows, lines, groups), on=[*groups, "bin"], nulls_equal=True)
        effect = ClusteredShare.named("observed").effect(hits, misses, predictions.likeness)
    bins = bins.with_columns(effect=effect)
    return bins.sort(*groups, "bin", descending=True).select(
        *groups,
        count=(weight * weight_unit(rows)).cast(predictions.count_dtype),
        predicted=ratio(pl.col("scores"), weight),
        observed=ratio(hits.total, weight),
        **share_interval(
            "observed",
            hits,
            misses,
            unseen_part=pl.col("heaviest_hit"),
            unseen_rest=pl.col("heaviest_miss"),
            effect=pl.col("effect"),
        ),
    )


def _cluster_sums(rows: pl.DataFrame, lines: pl.DataFrame, groups: list[str]) -> pl.LazyFrame:
    """Total the `ClusteredShare` of each bin."""
    weight, hit, keys = pl.col("weight") / weight_unit(rows), pl.col("hit"), [*groups, "bin"]
    binned = rows.lazy().join(
        lines.lazy(), on=[*groups, "score"], nulls_equal=True, maintain_order="left"
    )
    clusters = totals_by(
        binned, [*keys, CLUSTER], hits=(weight * hit).sum(), misses=(weight * ~hit).sum()
    )
    return totals_by(clusters, keys, **ClusteredShare.sums("observed", "hits", "misses"))


def with_probability(
    frame: Frame,
    target: str,
    score: Score,
    *,
    fit_on: AnyFrame,
    positive: Any,
    weight: WeightOption,
    name: str,
) -> Frame:
    schema, fit_on = frame.collect_schema(), other_frame("fit_on", fit_on)
    labelled = Predictions.of_fit_on(
        fit_on, target, score, positive=positive, weight=weight, takes_class_scores=True
    )
    added: dict[str, Any] = {name: pl.Float64()}
    if (scores := labelled.class_scores) is None:
        number_column(schema, "score", cast(str, score))
    else:
        added = {name: pl.Array(pl.Float64, len(scores.each(schema)))}
        if scores.labels is not None:
            added = {f"{name}_{label}": pl.Float64() for label in scores.labels}
    names = [new_column(schema, each) for each in added]
    if isinstance(frame, pl.DataFrame):
        return _with_probabilities(frame, fit_on, labelled, names)
    step, result = step_name("with_probability", target), pl.Schema({**schema, **added})
    return row_step(step, result, _with_probabilities, frame, fit_on, labelled, names)


def _with_probabilities(
    frame: Frame, fit_on: AnyFrame, labelled: Predictions, names: list[str]
) -> Frame:
    if labelled.score is not None:
        scores = number_column(frame.collect_schema(), "score", labelled.score)
        return frame.with_columns(_probabilities(frame, fit_on, labelled, scores).alias(names[0]))
    together = _class_probabilities(frame, fit_on, labelled.ready(fit_on)).alias(names[0])
    if len(names) == 1:
        return frame.with_columns(together)
    each = map(pl.Expr.alias, array_items(names[0], len(names)), names)
    return frame.with_columns(together).with_columns(each)


def _plan(frame: Frame, fit_on: AnyFrame, labelled: Predictions, _: pl.Expr, name: str) -> Frame:
    """The step as the pickles of 0.3.0 call it."""
    return _with_probabilities(frame, fit_on, labelled, [name])


def _class_probabilities(frame: AnyFrame, fit_on: AnyFrame, labelled: Predictions) -> pl.Expr:
    """Return an Array of probabilities that add up to 1, or null where a score is missing."""
    scores = labelled.class_scores
    assert scores is not None
    rows, each = class_rows(fit_on, labelled), scores.each(frame.collect_schema())[: scores.size]
    if scores.unseen:  # The result has only the model's own classes.
        rows = rows.filter(pl.col("place") < scores.size)
        rows = rows.with_columns(pl.col("scores").arr.head(scores.size, as_array=True))
    called = replace(labelled, score=scores.called)
    with labelled.caller.gathering() as warn:
        fitted = as_matrix(rows["scores"]), rows["place"].to_numpy(), rows["weight"].to_numpy()
        calibration = ClassCalibration(*fitted, warn)
    _refuse_balanced_classes(fit_on, next(against_the_rest(rows)), labelled)
    _refuse_other_scale(frame, pl.concat(each), rows["scores"].explode(), called)
    _warn_of_nulls(frame, pl.sum_horizontal(each, ignore_nulls=False), called)
    convert = functools.partial(_converted_together, calibration)
    dtype = pl.Array(pl.Float64, len(each))
    return pl.concat_arr(each).map_batches(convert, dtype, is_elementwise=True)


def _converted_together(calibration: ClassCalibration, scores: pl.Series) -> pl.Series:
    matrix = as_matrix(scores)
    is_complete = pl.Series(np.isnan(matrix).sum(axis=1) == 0)
    probabilities = pl.Series(calibration.probabilities(matrix), dtype=scores.dtype)
    return pl.select(pl.when(is_complete).then(probabilities)).to_series()


def _probabilities(
    frame: AnyFrame, fit_on: AnyFrame, labelled: Predictions, scores: pl.Expr
) -> pl.Expr:
    rows, warn = scored_rows(fit_on, labelled.ready(fit_on)), labelled.caller.warn
    calibrator = Calibrator.fit(rows["score"], rows["hit"], rows["weight"], warn)
    _refuse_balanced_classes(fit_on, rows, labelled)
    _refuse_other_scale(frame, scores, rows["score"], labelled)
    _warn_of_nulls(frame, scores, labelled)
    convert = functools.partial(_converted, calibrator)
    return scores.map_batches(convert, pl.Float64, is_elementwise=True)


def _warn_of_nulls(frame: AnyFrame, scores: pl.Expr, labelled: Predictions) -> None:
    if nulls := frame.lazy().select(scores.null_count()).collect().item():
        labelled.caller.warn(
            "null_predictions",
            f"Column {labelled.score!r} is null in {counted(nulls)}, whose probability is null.",
        )


def _refuse_balanced_classes(fit_on: AnyFrame, rows: pl.DataFrame, labelled: Predictions) -> None:
    """Refuse classes of exactly equal size, unless weights restore their true shares."""
    hit, weight = pl.col("hit"), pl.col("weight") / weight_unit(rows)
    shares = rows.select(by_rows=hit.mean(), by_weight=(hit * weight).sum() / weight.sum())
    # The tolerance is that of weights which were stored as Float32.
    if isinstance(labelled.weight_option, str) or not math.isclose(*shares.row(0), rel_tol=1e-6):
        return
    labels = fit_on.lazy().select(label=known_values(labelled.schema, labelled.target))
    sizes = labels.drop_nulls().group_by("label").len().collect()["len"]
    if len(sizes) > 1 and sizes.n_unique() == 1:
        labelled.caller.refuse(
            "resampled_rows",
            f"Each class of {labelled.target!r} has exactly {counted(sizes[0])} in fit_on=, as "
            "after undersampling, so the probabilities would take the classes to be equally "
            "common. Pass rows that were not resampled, or undersample with reweight=True, or "
            "name weights that restore the true shares in weight=.",
        )


def _refuse_other_scale(
    frame: AnyFrame, scores: pl.Expr, fitted: pl.Series, labelled: Predictions
) -> None:
    """Refuse scores that lie from 0 to 1 on one side alone, as beside percentages or log odds."""
    counts = frame.lazy().select(
        rows=scores.count(),
        outside=(~scores.is_between(0, 1)).sum(),
        far=(~scores.is_between(-0.5, 1.5)).sum(),
        fractions=scores.is_between(0, 1, closed="none").sum(),
    )
    rows, outside, far, fractions = counts.collect().row(0)
    inside = cast(float, fitted.filter(fitted.is_finite()).is_between(0, 1).mean())
    name, remedy = repr(labelled.score), "Give both the same kind of score."
    if inside == 1 and outside:
        tell = labelled.caller.refuse if far > _FAR_OFF * rows else labelled.caller.warn
        tell(
            "not_probabilities",
            f"Column {name} lies from 0 to 1 in fit_on, but not in {counted(outside)} of this "
            f"frame, which count as 0 or 1. {remedy}",
        )
    elif not outside and fractions >= _FEW_SCORES and inside**rows < BEYOND_CHANCE**2:
        labelled.caller.refuse(
            "not_probabilities",
            f"Column {name} lies from 0 to 1 in all {counted(rows)} of this frame, but in only "
            f"{inside:.0%} of fit_on, "
            f"where it reaches {cast(float, fitted.abs().max()):.3g}. {remedy}",
        )


def _converted(calibrator: Calibrator, scores: pl.Series) -> pl.Series:
    return pl.Series(calibrator.probabilities(scores.to_numpy()), nan_to_null=True)
