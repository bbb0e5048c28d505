"""Bring what scikit-learn's users pass into Polars, and give it back as the kind that came in."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, column_or_1d, validate_data

from imbalance_plugin.arrays import Ints, Labels
from imbalance_plugin.errors import ImbalanceError, counted, type_name
from imbalance_plugin.table.names import all_existing, series

_UNREAD_STRATEGIES = "The strategies 'random_over' and 'random_under' take it as it is."
_SPARSE_REMEDY = f"Make it dense, or reduce it with TruncatedSVD. {_UNREAD_STRATEGIES}"


class _UnreadableError(ImbalanceError, TypeError):
    """scikit-learn's own estimators raise a TypeError for such input."""


def checked_table(estimator: Any, X: Any, *, reset: bool) -> Any:
    """Note or check the columns of ``X``, and return it as a frame or a numeric array.

    What is neither, such as a sparse matrix or a list of texts, comes back as it is.
    """
    if isinstance(X, pl.LazyFrame | pa.Table | pa.RecordBatch):
        X = _polars_frame(X)
    if isinstance(X, pl.DataFrame) or _is_pandas(X, "DataFrame") or _why_unreadable(X):
        return validate_data(estimator, X, reset=reset, skip_check_array=True)
    return validate_data(estimator, X, reset=reset, ensure_all_finite="allow-nan")


def checked_labels(y: Any, table: Any) -> Labels:
    """Return one class label for each row of a table."""
    if y is None:
        raise ImbalanceError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, pa.Array | pa.ChunkedArray):
        y = pl.Series(y)
    elif is_named(y) and y.shape[1:] == (1,):
        y = y.to_series() if isinstance(y, pl.DataFrame) else y.iloc[:, 0]
    nulls = y.null_count() if isinstance(y, pl.Series) else 0
    if nulls := nulls or (int(y.isna().sum()) if _is_pandas(y, "Series") else 0):
        raise ImbalanceError(f"y has no label in {counted(nulls)}. Drop those rows first.")
    labels = column_or_1d(y.to_numpy() if isinstance(y, pl.Series) else y, warn=True)
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise ImbalanceError("Input y contains NaN or infinity. Drop those rows first.")
    check_consistent_length(table, labels)
    check_classification_targets(labels)
    return np.asarray(labels)


def to_polars(table: Any) -> pl.DataFrame:
    """Convert the result of `checked_table`."""
    if isinstance(table, pl.DataFrame):
        return table
    if _is_pandas(table, "DataFrame"):
        return pl.DataFrame({str(name): _from_pandas(values) for name, values in table.items()})
    if reason := _why_unreadable(table):
        raise _UnreadableError(reason)
    return pl.DataFrame(table, schema=[f"x{i}" for i in range(table.shape[1])], orient="row")


def from_polars(frame: pl.DataFrame, like: Any) -> Any:
    """Undo `to_polars`, for other rows of the same columns."""
    if isinstance(like, pl.DataFrame):
        return frame
    if isinstance(like, np.ndarray):
        return frame.to_numpy(order="c", writable=True)
    columns = {name: _to_pandas(series(frame, str(name)), values) for name, values in like.items()}
    return sys.modules["pandas"].DataFrame(columns)


def take(values: Any, rows: Ints) -> Any:
    """Return some rows of a table or a column, without reading them, as the kind it is."""
    if _is_pandas(values, "Series") or _is_pandas(values, "DataFrame"):
        return values.iloc[rows].reset_index(drop=True)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.take(rows)
    if sparse.issparse(values):
        return values.tocsr()[rows].asformat(values.format)
    if isinstance(values, list | tuple):
        return [values[row] for row in rows]
    return values[rows]


def is_named(values: Any) -> bool:
    """Tell a frame or a column of Polars, pandas or Arrow from a bare array or list."""
    is_pandas = _is_pandas(values, "Series") or _is_pandas(values, "DataFrame")
    return is_pandas or isinstance(values, pl.DataFrame | pl.Series | pa.Array | pa.ChunkedArray)


def named_columns(X: Any, names: Sequence[str]) -> pl.DataFrame:
    """Convert these columns of a table whose columns have names."""
    if _is_pandas(X, "DataFrame"):
        all_existing(pl.Schema(dict.fromkeys(map(str, X.columns), pl.Null)), "X", names)
        return to_polars(X.rename(columns=str)[list(dict.fromkeys(names))])
    if not isinstance(X, pl.DataFrame | pl.LazyFrame | pa.Table | pa.RecordBatch):
        raise ImbalanceError(
            f"X must be a Polars, pandas or Arrow table with named columns; got {type_name(X)}."
        )
    frame = _polars_frame(X)
    return pl.DataFrame({name: frame[name] for name in all_existing(frame.schema, "X", names)})


def _polars_frame(X: Any) -> pl.DataFrame:
    return X.collect() if isinstance(X, pl.LazyFrame) else pl.DataFrame(X)


def _why_unreadable(X: Any) -> str | None:
    """Say why something that is no frame cannot be read as an array of numbers, and what to do."""
    if sparse.issparse(X):
        return f"X is a sparse matrix, whose features cannot be read. {_SPARSE_REMEDY}"
    # As objects, since NumPy would pad each text of a list to the length of the longest.
    cells = np.asarray(X, object if isinstance(X, list | tuple) else None)
    try:
        if cells.dtype.kind in "OSU":
            cells.astype(np.float64)
    except (TypeError, ValueError) as error:
        return (
            f"X holds text or other objects ({error!s:.90}). Pass a Polars or pandas frame, whose "
            "text columns are read as categories, or turn free text into numbers first. "
            + _UNREAD_STRATEGIES
        )
    return None


def _is_pandas(value: object, kind: str) -> bool:
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], kind))


def _from_pandas(values: Any) -> pl.Series:
    if isinstance(values.dtype, sys.modules["pandas"].SparseDtype):
        raise _UnreadableError(
            f"Column {values.name!r} is sparse, so its values cannot be read. {_SPARSE_REMEDY}"
        )
    if values.dtype != "category":
        try:
            return pl.Series(pa.array(values, from_pandas=True))
        except pa.ArrowException as error:
            raise _UnreadableError(
                f"Column {values.name!r} holds values of several types, or Python objects "
                f"({error!s:.90}). Give it one type, such as with .astype(str), or drop it."
            ) from None
    # Categories may be numbers or intervals, which must not be blended.
    categories = pl.Series([None, *map(str, values.cat.categories)], dtype=pl.Categorical)
    return categories.gather(values.cat.codes.to_numpy().astype(np.int64) + 1)


def _to_pandas(values: pl.Series, like: Any) -> Any:
    if like.dtype != "category":
        # Nullable integers would otherwise pass through floats.
        exact = values.dtype.is_integer() and values.has_nulls()
        return values.to_pandas(use_pyarrow_extension_array=exact).astype(like.dtype)
    codes = {str(category): code for code, category in enumerate(like.cat.categories)}
    found = values.cast(pl.String).replace_strict(codes, default=-1).to_numpy()
    return sys.modules["pandas"].Categorical.from_codes(found, dtype=like.dtype)
