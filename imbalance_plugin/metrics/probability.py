"""Add calibrated probabilities to a frame of scores."""

from __future__ import annotations

import functools
from typing import Any

import polars as pl

from imbalance_plugin.errors import counted
from imbalance_plugin.frames.columns import new_column
from imbalance_plugin.frames.conversion import other_frame
from imbalance_plugin.lazy import AnyFrame, Frame, deferred, passed_through
from imbalance_plugin.metrics.calibrator import Calibrator
from imbalance_plugin.metrics.curve import scored_rows
from imbalance_plugin.metrics.predictions import Predictions, number_column


def with_probability(
    frame: Frame,
    target: str,
    score: str,
    *,
    fit_on: AnyFrame,
    positive: Any,
    weight: str | None,
    name: str,
) -> Frame:
    schema, fit_on = frame.collect_schema(), other_frame("fit_on", fit_on)
    labelled = Predictions.of_fit_on(fit_on, target, score, positive=positive, weight=weight)
    scores, name = number_column(schema, "score", score), new_column(schema, name)
    if isinstance(frame, pl.DataFrame):
        return frame.with_columns(_probabilities(frame, fit_on, labelled, scores).alias(name))
    result = pl.Schema({**schema, name: pl.Float64()})
    return deferred(result, _plan, frame, fit_on, labelled, scores, name)


def _plan(
    frame: pl.LazyFrame, fit_on: AnyFrame, labelled: Predictions, scores: pl.Expr, name: str
) -> pl.LazyFrame:
    probabilities = _probabilities(frame, fit_on, labelled, scores)
    return passed_through(frame).with_columns(probabilities.alias(name))


def _probabilities(
    frame: AnyFrame, fit_on: AnyFrame, labelled: Predictions, scores: pl.Expr
) -> pl.Expr:
    rows, warn = scored_rows(fit_on, labelled), labelled.caller.warn
    calibrator = Calibrator.fit(rows["score"], rows["hit"], rows["weight"], warn)
    counts = frame.lazy().select(null=scores.null_count(), odd=(~scores.is_between(0, 1)).sum())
    nulls, outside = counts.collect().row(0)
    if nulls:
        warn(
            "null_predictions",
            f"Column {labelled.score!r} is null in {counted(nulls)}, whose probability is null.",
        )
    if outside and calibrator.views.of_probabilities:
        warn(
            "not_probabilities",
            f"Column {labelled.score!r} lies from 0 to 1 in fit_on, but not in {counted(outside)} "
            "of this frame, which count as 0 or 1. Check that both hold the same kind of score.",
        )
    convert = functools.partial(_converted, calibrator)
    return scores.map_batches(convert, pl.Float64, is_elementwise=True)


def _converted(calibrator: Calibrator, scores: pl.Series) -> pl.Series:
    return pl.Series(calibrator.probabilities(scores.to_numpy()), nan_to_null=True)
