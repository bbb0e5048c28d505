"""Reduce predictions to the *cells*: the count of each pair of label and prediction."""

from __future__ import annotations

import polars as pl

from imbalance_plugin.columns import labels
from imbalance_plugin.errors import ImbalanceError, counted, listed
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.metrics.predictions import Predictions, weight_unit
from imbalance_plugin.stats.exact_sums import exact_sums, line_squares, line_total
from imbalance_plugin.table.names import known_values


def cells(frame: AnyFrame, predictions: Predictions) -> pl.LazyFrame:
    """Return each pair that occurs, and its ``count``: of rows, or their total weight.

    That ``total``, the sum of the weights' ``squares``, and the ``heaviest`` weight follow in
    multiples of `weight_unit`.
    """
    name = predictions.prediction
    assert name is not None
    rows = predictions.rows(frame, predicted=known_values(predictions.schema, name))
    keys = [*predictions.groups, "actual", "predicted"]
    if predictions.weight is None:
        query = rows.group_by(keys).agg(rows=pl.len(), count=pl.len(), squares=pl.len())
        query = query.with_columns(weight=1.0, heaviest=1.0)
    else:
        query = exact_sums(rows, keys)
        query = query.with_columns(count=line_total(), squares=line_squares(), weight="power")
    table = predictions.complete(query.collect(), "predicted", name, pl.col("rows"))
    total = int(table["rows"].sum())
    labels.check_classes(predictions.target, table["actual"], total, predictions.caller.warn)
    if reason := labels.why_not_categorical(name, table["predicted"].unique(), total):
        raise ImbalanceError(f"{reason} If it is a score, pass it to metrics as score=.")
    table = table.cast({"actual": predictions.label_dtype, "predicted": predictions.label_dtype})
    _warn_of_other_labels(table, predictions)
    unit = weight_unit(table)
    scale = pl.col("weight") / unit
    return (
        table.sort(*keys, "weight")
        .lazy()
        .with_columns(squares=pl.col("squares") * scale * scale)
        .group_by(keys, maintain_order=True)
        .agg(pl.col("count", "squares").sum(), pl.col("heaviest").max() / unit)
        .with_columns(total=pl.col("count") / unit)
    )


def _warn_of_other_labels(table: pl.DataFrame, predictions: Predictions) -> None:
    """Warn if the predictions seem to name the classes in another way than the labels do."""
    target, name = predictions.target, predictions.prediction
    actual = table["actual"].unique().sort()
    known, found = set(actual), pl.concat([actual, table["predicted"]]).unique().sort()
    unknown = table.join(actual.to_frame("predicted"), on="predicted", how="anti")
    if alike := [each for each in labels.variants(found) if not known.issuperset(each)]:
        predictions.caller.warn(
            "label_variants",
            f"Columns {target!r} and {name!r} have labels that differ only in case, spacing or "
            f"punctuation, and each counts as its own class: {listed(alike[0])}. If they mean the "
            "same, merge them first.",
        )
    elif (rows := int(unknown["rows"].sum())) > int(table["rows"].sum()) / 2:
        predictions.caller.warn(
            "unknown_predictions",
            f"In {counted(rows)}, the prediction in {name!r} is no label of {target!r}, so it "
            f"counts as wrong. Those predictions are {listed(unknown['predicted'].unique().sort())}"
            f", and the labels are {listed(actual)}. If they stand for the same classes, map one "
            "column to the other's values with replace_strict.",
        )
