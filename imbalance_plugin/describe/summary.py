"""One row that says how imbalanced a target is."""

from __future__ import annotations

import polars as pl

from imbalance_plugin.describe.distribution import ClassCounter
from imbalance_plugin.frames.bins import CutPoints
from imbalance_plugin.frames.columns import Names, aggregated, like, refuse_clash
from imbalance_plugin.lazy import Frame

LEVELS = pl.Enum(["balanced", "mild", "moderate", "extreme"])


def summary(frame: Frame, target: str, *, by: Names | None, bins: int | CutPoints | None) -> Frame:
    counter = ClassCounter.of(frame.collect_schema(), target, by, bins)
    groups, measures = counter.groups, _measures()
    refuse_clash(groups.values(), measures)

    table = aggregated(counter.table(frame), groups, measures)
    return like(frame, table.rename(groups))


def level(ratio: pl.Expr) -> pl.Expr:
    """Name the degree of imbalance that a ratio stands for."""
    return (
        pl.when(ratio < 1.5)
        .then(pl.lit("balanced"))
        .when(ratio < 4)
        .then(pl.lit("mild"))
        .when(ratio <= 99)
        .then(pl.lit("moderate"))
        .when(ratio > 99)
        .then(pl.lit("extreme"))
        .cast(LEVELS)
    )


def _measures() -> dict[str, pl.Expr]:
    label = pl.col("label")
    sizes = pl.col("count").filter(label.is_not_null()).cast(pl.Int64)
    classes = label.count()
    ratio = pl.when(classes > 1).then(sizes.max() / sizes.min())
    # Rounded, since a sum of floats moves in its last bits with the order of its terms.
    entropy = (sizes.cast(pl.Float64).entropy() / classes.log()).round(12)
    return {
        "rows": pl.col("rows").sum(),
        "classes": classes,
        "null_labels": pl.col("count").filter(label.is_null()).sum(),
        "majority": label.drop_nulls().first(),
        "minority": label.drop_nulls().last(),
        "imbalance_ratio": ratio,
        "entropy": pl.when(classes > 1).then(entropy).when(classes == 1).then(0.0),
        "imbalance_degree": pl.when(classes > 1).then(_imbalance_degree(sizes, classes)),
        "level": level(ratio),
    }


def _imbalance_degree(sizes: pl.Expr, classes: pl.Expr) -> pl.Expr:
    """Ortigosa-Hernández, Inza and Lozano (2017), with the total variation distance.

    With m of K classes below an equal share, the distance from balance is at most m / K. The
    degree is m - 1, plus the part of that distance which is reached.
    """
    shortfall = (sizes.sum() - sizes * classes).clip(lower_bound=0)
    minorities = (shortfall > 0).sum().cast(pl.Int64)
    reached = shortfall.sum() / (sizes.sum() * minorities)
    return pl.when(minorities > 0).then(minorities - 1 + reached).otherwise(0.0)
