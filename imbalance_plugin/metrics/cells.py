"""Reduce predictions to the *cells*: the count of each pair of label and prediction."""

from __future__ import annotations

import polars as pl

from imbalance_plugin.errors import ImbalanceError, counted, listed
from imbalance_plugin.frames import labels
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.metrics.predictions import Predictions, is_amount, weight_unit


def cells(frame: AnyFrame, predictions: Predictions) -> pl.LazyFrame:
    """Return each pair that occurs, and its ``count``: of rows, or their total weight.

    That ``total``, the sum of the weights' ``squares``, and the ``heaviest`` weight follow in
    multiples of `weight_unit`.
    """
    name = predictions.prediction
    assert name is not None
    rows = predictions.rows(frame, predicted=labels.values(predictions.schema, name))
    keys = [*predictions.groups, "actual", "predicted"]
    if predictions.weight is None:
        query = rows.group_by(keys).agg(rows=pl.len(), count=pl.len(), squares=pl.len())
        query = query.with_columns(weight=1.0, heaviest=1.0)
    else:
        query = _weighed(rows, keys)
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


def _weighed(rows: pl.LazyFrame, keys: list[str]) -> pl.LazyFrame:
    """Total the weights of each key, in a line for each power of two.

    Streamed sums of floats differ in their last bits from run to run. Weights of one binary
    exponent are whole multiples of one unit, so they can be summed as integers, in any order.
    A line's ``weight`` is its power of two, and its ``squares`` are in multiples of that, squared.
    """
    weight, power, step = pl.col("weight"), pl.col("power"), 2**52
    exponent_bits = weight.reinterpret(dtype=pl.Int64) & (0x7FF * step)
    lines = rows.with_columns(
        power=pl.when(is_amount(weight)).then(
            exponent_bits.clip(step).reinterpret(dtype=pl.Float64)
        )
    )
    sums = {
        name: ((weight / power).pow(degree) * step).cast(pl.Int64).cast(pl.Int128).sum()
        for name, degree in (("count", 1), ("squares", 2))
    }
    return (
        lines.group_by(*keys, "power")
        .agg(rows=pl.len(), heaviest=weight.max(), **sums)
        .with_columns(
            count=pl.col("count").cast(pl.Float64) / step * power,
            squares=pl.col("squares").cast(pl.Float64) / step,
            weight=power,
        )
    )
