"""Bring what scikit-learn's users pass into Polars, and give it back as the kind that came in."""

from __future__ import annotations

import sys
from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, column_or_1d, validate_data

from imbalance_plugin.arrays import Labels
from imbalance_plugin.errors import ImbalanceError, counted
from imbalance_plugin.frames.columns import series


def checked_table(estimator: Any, X: Any, *, reset: bool) -> Any:
    """Return a Polars or pandas frame, or a numeric array, and note or check its columns."""
    if isinstance(X, pl.LazyFrame | pa.Table | pa.RecordBatch):
        X = named_frame(X)
    if isinstance(X, pl.DataFrame) or _is_pandas(X, "DataFrame"):
        return validate_data(estimator, X, reset=reset, skip_check_array=True)
    return validate_data(estimator, X, reset=reset, ensure_all_finite="allow-nan")


def checked_labels(y: Any, table: Any) -> Labels:
    """Return one class label for each row of a table."""
    if y is None:
        raise ImbalanceError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, pa.Array | pa.ChunkedArray):
        y = pl.Series(y)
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
    if isinstance(table, np.ndarray):
        return pl.DataFrame(table, schema=[f"x{i}" for i in range(table.shape[1])], orient="row")
    return pl.DataFrame({str(name): _from_pandas(values) for name, values in table.items()})


def from_polars(frame: pl.DataFrame, like: Any) -> Any:
    """Undo `to_polars`, for other rows of the same columns."""
    if isinstance(like, pl.DataFrame):
        return frame
    if isinstance(like, np.ndarray):
        return frame.to_numpy(order="c", writable=True)
    columns = {name: _to_pandas(series(frame, str(name)), values) for name, values in like.items()}
    return sys.modules["pandas"].DataFrame(columns)


def take(values: Any, rows: NDArray[Any], checked: Labels) -> Any:
    """Return some rows of a column as the kind it is, or else those of its ``checked`` array."""
    if isinstance(values, pl.Series):
        return values.gather(rows)
    if _is_pandas(values, "Series"):
        return values.iloc[rows].reset_index(drop=True)
    return values.take(rows) if isinstance(values, pa.Array | pa.ChunkedArray) else checked[rows]


def named_frame(X: Any) -> pl.DataFrame:
    """Convert a table whose columns have names."""
    if isinstance(X, pl.LazyFrame):
        return X.collect()
    if isinstance(X, pl.DataFrame | pa.Table | pa.RecordBatch):
        return pl.DataFrame(X)
    if not _is_pandas(X, "DataFrame"):
        raise ImbalanceError(
            f"X must be a Polars, pandas or Arrow table with named columns; got {type(X).__name__}."
        )
    return to_polars(X)


def unused(name: str, taken: Collection[str]) -> str:
    """Return a name for a working column."""
    while name in taken:
        name += "_"
    return name


def _is_pandas(value: object, kind: str) -> bool:
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], kind))


def _from_pandas(values: Any) -> pl.Series:
    if values.dtype != "category":
        return pl.Series(pa.array(values, from_pandas=True))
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
