"""Class sizes as expressions. Inside ``over`` or ``agg`` they describe the group."""

from __future__ import annotations

import polars as pl

from imbalance_plugin.frames.columns import quotient
from imbalance_plugin.frames.labels import nan_as_null
from imbalance_plugin.lazy import by_dtype


def share(expr: pl.Expr) -> pl.Expr:
    label = as_label(expr)
    return quotient(class_size(label), label.count())


def is_minority(expr: pl.Expr) -> pl.Expr:
    label = as_label(expr)
    return class_size(label).cast(pl.Int64) * label.drop_nulls().n_unique() < label.count()


def ratio(expr: pl.Expr) -> pl.Expr:
    # Not `unique_counts`, which the streaming engine of Polars 2.2 cannot reduce after a filter.
    sizes = as_label(expr).drop_nulls().value_counts(name=" count").struct[1]
    return pl.when(sizes.count() > 1).then(sizes.max() / sizes.min()).name.keep()


def as_label(expr: pl.Expr) -> pl.Expr:
    return by_dtype(expr, nan_as_null)


def class_size(label: pl.Expr) -> pl.Expr:
    """The number of rows in each row's class, or null where it has none."""
    return pl.when(label.is_not_null()).then(label.count().over(label))
