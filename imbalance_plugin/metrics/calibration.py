"""Set probabilities beside how often their rows turned out positive."""

from __future__ import annotations

from typing import Any

import polars as pl

from imbalance_plugin.frames.columns import Names, refuse_clash
from imbalance_plugin.lazy import AnyFrame, Frame
from imbalance_plugin.metrics.curve import (
    curve,
    has_weight,
    scored_rows,
    step,
    weight_spread,
)
from imbalance_plugin.metrics.predictions import Predictions, ratio, weight_unit
from imbalance_plugin.metrics.share_intervals import Weights, share_interval
from imbalance_plugin.options import whole_number

# The bins grow by the odds against a positive row, to this power, from the first to the last. The
# first then holds about a tenth as many rows as there are positives.
_GROWTH = 1.5
_ROWS_FOR_GROWTH = 20  # And they grow less on few rows, so that the first is not nearly empty.


def calibration(
    frame: Frame,
    target: str,
    score: str,
    *,
    n_bins: int,
    positive: Any,
    weight: str | None,
    by: Names | None,
) -> Frame:
    predictions: Predictions = Predictions.checked(
        frame, target, score=score, positive=positive, weight=weight, by=by
    )
    rates = dict.fromkeys(["predicted", "observed", "observed_low", "observed_high"], pl.Float64)
    columns = {"count": predictions.count_dtype, **rates}
    refuse_clash(predictions.groups.values(), columns)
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
    rows, groups = scored_rows(frame, predictions), list(predictions.groups)
    if not rows["score"].is_between(0, 1).all():
        least, most = rows.select(least=pl.min("score"), most=pl.max("score")).row(0)
        predictions.caller.warn(
            "not_probabilities",
            f"Column {predictions.score!r} runs from {least:g} to {most:g}, so it holds no "
            "probabilities, and 'predicted' is only its mean. To get probabilities, use "
            "with_probability.",
        )
    hits, misses = Weights.named("hits"), Weights.named("misses")
    weight = hits.total + misses.total
    return (
        binned_curve(rows, predictions, n_bins, **weight_spread())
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
        .sort(*groups, "bin", descending=True)
        .select(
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
            ),
        )
    )
