"""Class sizes as expressions. Inside ``over`` or ``agg`` they describe the group."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from datetime import date, datetime
from typing import Any

import polars as pl

from imbalance_plugin.columns.dtypes import TEXT, family
from imbalance_plugin.columns.labels import from_text
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.lazy import by_dtype
from imbalance_plugin.options import whole_number
from imbalance_plugin.table.names import nan_as_null, quotient


def share(expr: pl.Expr) -> pl.Expr:
    label = as_label(expr)
    return quotient(class_size(label), label.count())


def is_minority(expr: pl.Expr) -> pl.Expr:
    label = as_label(expr)
    return class_size(label).cast(pl.Int64) * label.drop_nulls().n_unique() < label.count()


def ratio(expr: pl.Expr, classes: Iterable[Any] | None) -> pl.Expr:
    label = as_label(expr).drop_nulls()
    # Not `unique_counts`, which the streaming engine of Polars 2.2 cannot reduce after a filter.
    sizes = label.value_counts(name=" count").struct[1]
    found = pl.when(sizes.count() > 1).then(sizes.max() / sizes.min()).name.keep()
    if classes is None:
        return found
    if isinstance(classes, str) or not isinstance(classes, Iterable):
        raise ImbalanceError(f"classes= must be a list of labels; got {classes!r}.")
    present = [by_dtype(label.unique(), functools.partial(_equals, each)).any() for each in classes]
    # Without `first`, Polars 2.0 repeats the ratio for each row if a query asks for two of them.
    return pl.when(pl.all_horizontal(True, *present)).then(found).otherwise(math.inf).first()


def _equals(listed: Any, label: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Compare with a label of any type. Polars refuses some, such as a level that an Enum lacks."""
    value = from_text(listed, dtype)
    if dtype in TEXT or isinstance(value, str):
        return label.cast(pl.String) == str(value)
    return label.eq(value)


def lump(expr: pl.Expr, min_count: int, other: Any) -> pl.Expr:
    least = whole_number("min_count", min_count)
    if not isinstance(other, str | int | float | date | None) or isinstance(other, datetime):
        raise ImbalanceError(f"other= must be one label, such as 'other' or -1; got {other!r}.")
    stays = (class_size(as_label(expr)) >= least).fill_null(True)
    own, merged = (by_dtype(expr, functools.partial(each, other)) for each in (_own, _merged))
    return pl.when(stays).then(own).otherwise(merged)


def _own(other: Any, label: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    return label if _fits(other, dtype) else nan_as_null(label, dtype).cast(pl.String)


def _merged(other: Any, label: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    return pl.when(label.is_not_null()).then(
        pl.lit(other).cast(dtype if _fits(other, dtype) else pl.String)
    )


def _fits(label: Any, dtype: pl.DataType) -> bool:
    """Return whether a column of this dtype can hold the label as it is."""
    if label is None:
        return True
    given = pl.Series([label])
    if family(given.dtype) != family(dtype) or (given.dtype == pl.Boolean) != (dtype == pl.Boolean):
        return False
    stored = given.cast(dtype, strict=False).item()
    return stored is not None and (dtype.is_float() or stored == label)


def as_label(expr: pl.Expr) -> pl.Expr:
    return by_dtype(expr, nan_as_null)


def class_size(label: pl.Expr) -> pl.Expr:
    """The number of rows in each row's class, or null where it has none."""
    return pl.when(label.is_not_null()).then(label.count().over(label))
