"""Convert the tables and columns that scikit-learn's users pass to Polars, and back.

Every estimator and `Splitter` converts through this module, so they all read the same values from
Polars, pandas, Arrow and NumPy. pandas is optional, and is never imported here.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from decimal import Decimal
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
from imbalance_plugin.threads import parallel_map

_RANDOM_STRATEGIES_HINT = "The strategies 'random_over' and 'random_under' take it as it is."
_SPARSE_REMEDY = f"Make it dense, or reduce it with TruncatedSVD. {_RANDOM_STRATEGIES_HINT}"
_BLOCK_CELLS = 2**19  # The fastest of the sizes tried, with 10 and with 200 columns.


class _UnreadableError(ImbalanceError, TypeError):
    """The features cannot be read. scikit-learn's own estimators raise a TypeError for that."""


def checked_table(estimator: Any, X: Any, *, reset: bool) -> Any:
    """Validate ``X``, and return it as a Polars frame, a pandas frame or a numeric array.

    With ``reset``, the estimator records the columns, and otherwise they must match those that it
    recorded. Any other input, such as a sparse matrix or a list of texts, is returned unchanged.
    """
    if is_frame(X) and not _is_pandas(X, "DataFrame"):
        X = to_polars(X)
    if is_frame(X) or _why_unreadable(X):
        return validate_data(estimator, X, reset=reset, skip_check_array=True)
    return validate_data(estimator, X, reset=reset, ensure_all_finite="allow-nan")


def checked_labels(y: Any, table: Any, *, fractions: bool = False) -> Labels:
    """Validate ``y``, and return an array with one class label for each row of the table.

    scikit-learn takes labels such as 0.5 for a measurement. With ``fractions``, they pass.
    """
    if y is None:
        raise ImbalanceError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, pa.Array | pa.ChunkedArray):
        y = to_series(y)
    elif is_frame_or_series(y) and y.shape[1:] == (1,):
        y = y.to_series() if isinstance(y, pl.DataFrame) else y.iloc[:, 0]
    nulls = y.null_count() if isinstance(y, pl.Series) else 0
    if nulls := nulls or (int(y.isna().sum()) if _is_pandas(y, "Series") else 0):
        raise ImbalanceError(f"y has no label in {counted(nulls)}. Drop those rows first.")
    labels = column_or_1d(y.to_numpy() if isinstance(y, pl.Series) else y, warn=True)
    labels = without_decimals(labels)
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise ImbalanceError("Input y contains NaN or infinity. Drop those rows first.")
    check_consistent_length(table, labels)
    # scikit-learn's check sorts all labels, which is slow, so it is skipped where it must pass.
    if not (_are_integers_or_text(labels) or (fractions and labels.dtype.kind == "f")):
        check_classification_targets(labels)
    return np.asarray(labels)


def _are_integers_or_text(labels: Labels) -> bool:
    return (
        set(map(type, labels)) == {str} if labels.dtype == object else labels.dtype.kind in "biuU"
    )


def without_decimals(labels: Labels) -> Labels:
    """Convert Decimal labels, which scikit-learn refuses, to the integers or floats they equal."""
    if not (len(labels) and all(isinstance(label, Decimal) for label in labels)):
        return labels
    is_whole = all(label.is_finite() and label == int(label) for label in set(labels))
    return labels.astype(np.int64 if is_whole else np.float64)


def is_frame(X: Any) -> bool:
    """Return whether ``X`` is a Polars, pandas or Arrow table."""
    polars_or_arrow = pl.DataFrame | pl.LazyFrame | pa.Table | pa.RecordBatch
    return isinstance(X, polars_or_arrow) or _is_pandas(X, "DataFrame")


def is_frame_or_series(values: Any) -> bool:
    """Return whether this is an eager frame or a column, and not a NumPy array or a list."""
    is_pandas = _is_pandas(values, "Series") or _is_pandas(values, "DataFrame")
    return is_pandas or isinstance(values, pl.DataFrame | pl.Series | pa.Array | pa.ChunkedArray)


def column_names(X: Any) -> list[str]:
    """Return the names of a frame's columns, as text."""
    if isinstance(X, pl.LazyFrame):
        return X.collect_schema().names()
    names = X.column_names if isinstance(X, pa.Table | pa.RecordBatch) else X.columns
    return [str(name) for name in names]


def to_polars(table: Any) -> pl.DataFrame:
    """Convert a frame or a numeric array. Raise for anything else, such as a sparse matrix."""
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table.collect() if isinstance(table, pl.LazyFrame) else table
    if isinstance(table, pa.Table | pa.RecordBatch):
        return pl.DataFrame({name: to_series(table[name]) for name in table.column_names})
    if reason := _why_unreadable(table):
        raise _UnreadableError(reason)
    if _is_pandas(table, "DataFrame"):
        return pl.DataFrame({str(name): _pandas_feature(values) for name, values in table.items()})
    return pl.DataFrame(table, schema=[f"x{i}" for i in range(table.shape[1])], orient="row")


def to_series(values: Any) -> pl.Series:
    """Convert one column to an unnamed Series. A pandas categorical gives its plain values.

    A column that has no Polars dtype, such as a mix of numbers and text, is converted to text.
    """
    if isinstance(values, pl.Series):
        return values.alias("")
    if isinstance(values, np.ndarray) and values.dtype != object:
        return pl.Series(_in_supported_time_unit(values))
    if _is_sparse_column(values):
        values = np.asarray(values)
    elif _is_pandas(values, "Series") and values.dtype == np.float64:
        return pl.Series(values.to_numpy(), nan_to_null=True)  # Arrow takes ten times as long.
    try:
        is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
        array = values if is_arrow else pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return _from_objects(values)
    if pa.types.is_decimal256(array.type):  # Polars holds decimals of at most 128 bits.
        array = array.cast(pa.string())
    # Polars has no time zone for a fixed offset such as +05:30. UTC holds the same instants.
    if pa.types.is_timestamp(array.type) and (array.type.tz or "").endswith((":30", ":45")):
        array = array.cast(pa.timestamp(array.type.unit, "UTC"))
    return pl.Series(array).alias("")


def readable_columns(X: Any) -> dict[str, pl.Series]:
    """Convert whatever columns ``X`` has. A sparse matrix or a stack of images has none."""
    if is_frame(X):
        return {} if _is_sparse_frame(X) else to_polars(X).to_dict()
    if sparse.issparse(X):
        return {}
    if isinstance(X, list | tuple):
        shapes = {np.shape(row) if isinstance(row, np.ndarray) else _list_shape(row) for row in X}
        if len(shapes) != 1 or len(shapes.pop()) > 1:
            return {}
    cells = _as_array(X)
    if cells.ndim == 2:
        return {f"x{i}": to_series(values) for i, values in enumerate(cells.T)}
    # A flat array of numbers is a placeholder for the rows, as LightGBM and XGBoost pass it.
    is_text = cells.ndim == 1 and any(isinstance(cell, str) for cell in cells)
    return {"text": to_series(cells)} if is_text else {}


def named_columns(X: Any, names: Sequence[str]) -> pl.DataFrame:
    """Convert only these columns of a frame, as `to_polars` would."""
    if isinstance(X, pl.DataFrame) and names and set(names) <= set(X.columns):
        return X[list(dict.fromkeys(names))]
    found = _select(X, "X", names)
    return pl.DataFrame(
        {
            name: _pandas_feature(values) if _is_pandas(values, "Series") else to_series(values)
            for name, values in found.items()
        }
    )


def plain_columns(X: Any, option: str, names: Sequence[str]) -> dict[str, pl.Series]:
    """Convert the columns that ``option`` names, such as a key or a target, by `to_series`."""
    return {name: to_series(values) for name, values in _select(X, option, names).items()}


def from_polars(rows: pl.DataFrame, original: Any, converted: pl.DataFrame, sources: Ints) -> Any:
    """Convert resampled ``rows`` back to the container and the dtypes of the ``original`` table.

    ``converted`` is ``to_polars(original)``. ``sources`` has the position in it of the row that
    each of ``rows`` is, or was generated from.
    """
    if isinstance(original, pl.DataFrame):
        return rows
    if isinstance(original, np.ndarray):
        return _to_matrix(rows)
    columns = {
        name: _to_pandas(series(rows, str(name)), values, series(converted, str(name)), sources)
        for name, values in original.items()
    }
    return sys.modules["pandas"].DataFrame(columns)


def take(values: Any, rows: Ints) -> Any:
    """Select rows of a table or a column by position, and keep its container type."""
    if _is_pandas(values, "Series") or _is_pandas(values, "DataFrame"):
        return values.iloc[rows].reset_index(drop=True)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values.take(rows)
    if sparse.issparse(values):
        return values.tocsr()[rows].asformat(values.format)
    if isinstance(values, list | tuple):
        return [values[row] for row in rows]
    return values[rows]


def _select(X: Any, option: str, names: Sequence[str]) -> dict[str, Any]:
    """Return some columns of a frame, not yet converted, or raise if one is absent."""
    if not is_frame(X):
        subject = "X" if option == "X" else f"{option}= names a column, so X"
        raise ImbalanceError(
            f"{subject} must be a Polars, pandas or Arrow table with named columns; got "
            f"{type_name(X)}."
        )
    schema = pl.Schema(dict.fromkeys(column_names(X), pl.Null))
    if _is_pandas(X, "DataFrame"):
        X = X.rename(columns=str)
    elif isinstance(X, pl.LazyFrame):
        X = X.collect()
    return {name: X[name] for name in all_existing(schema, option, names)}


def _why_unreadable(X: Any) -> str | None:
    """Return why `to_polars` cannot convert ``X`` and what to do about it, or None if it can."""
    if sparse.issparse(X):
        return f"X is a sparse matrix, whose features cannot be read. {_SPARSE_REMEDY}"
    if _is_sparse_frame(X):
        return (
            f"Column {X.columns[0]!r} is sparse, like every column of X, so the features cannot "
            f"be read. {_SPARSE_REMEDY}"
        )
    if is_frame(X):
        return None
    cells = _as_array(X)
    try:
        if cells.dtype.kind in "OSU":
            cells.astype(np.float64)
    except (TypeError, ValueError) as error:
        return (
            f"X holds text or other objects ({error!s:.90}). Pass a Polars or pandas frame, whose "
            "text columns are read as categories, or turn free text into numbers first. "
            + _RANDOM_STRATEGIES_HINT
        )
    return None


def _as_array(X: Any) -> Any:
    # A list is read as objects, since NumPy would pad each text to the length of the longest.
    return np.asarray(X, object if isinstance(X, list | tuple) else None)


def _list_shape(row: Any) -> tuple[int, ...]:
    return (len(row),) if isinstance(row, list | tuple) else ()


def _is_pandas(value: object, kind: str) -> bool:
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], kind))


def _is_sparse_column(values: Any) -> bool:
    return _is_pandas(getattr(values, "dtype", None), "SparseDtype")


def _is_sparse_frame(X: Any) -> bool:
    """Return whether ``X`` is a pandas frame that scikit-learn takes for a sparse matrix."""
    if not _is_pandas(X, "DataFrame") or X.columns.empty:
        return False
    return all(_is_sparse_column(values) for _, values in X.items())


def _from_objects(values: Any) -> pl.Series:
    """Convert Python objects that Arrow refuses: huge integers as such, and the rest as text."""
    cells = [None if _is_missing(cell) else cell for cell in values]
    if all(type(cell) is int for cell in cells if cell is not None):
        for dtype in (pl.UInt64, pl.Int128):
            with contextlib.suppress(OverflowError, TypeError):
                return pl.Series(cells, dtype=dtype)
    return pl.Series([None if cell is None else str(cell) for cell in cells], dtype=pl.String)


def _is_missing(cell: object) -> bool:
    if "pandas" in sys.modules:
        return sys.modules["pandas"].isna(cell) is True
    return cell is None or (isinstance(cell, float) and bool(np.isnan(cell)))


def _in_supported_time_unit(values: Any) -> Any:
    """Refine NumPy's coarse time units, such as seconds or months, to one that Polars has."""
    if values.dtype.kind not in "Mm":
        return values
    is_date = values.dtype.kind == "M" and np.datetime_data(values.dtype)[0] in ("Y", "M", "W", "D")
    coarsest = "datetime64[D]" if is_date else f"{values.dtype.kind}8[ms]"
    return values.astype(np.promote_types(values.dtype, coarsest))


def _pandas_feature(values: Any) -> pl.Series:
    """Convert a pandas column. Categories become text, so that numeric ones are not averaged."""
    if values.dtype != "category":
        return to_series(values)
    categories = pl.Series([None, *map(str, values.cat.categories)], dtype=pl.Categorical)
    return categories.gather(values.cat.codes.to_numpy().astype(np.int64) + 1)


def _to_matrix(rows: pl.DataFrame) -> Any:
    """Return ``rows.to_numpy(order="c")``, about twice as fast by going through cached blocks."""
    matrix = np.empty(rows.shape, rows.clear().to_numpy().dtype)
    height = max(1, _BLOCK_CELLS // rows.width)

    def fill(start: int) -> None:
        matrix[start : start + height] = rows.slice(start, height).to_numpy()

    parallel_map(fill, range(0, rows.height, height))
    return matrix


def _to_pandas(values: pl.Series, original: Any, converted: pl.Series, sources: Ints) -> Any:
    """Convert a resampled column back. Unchanged cells are taken from the ``original`` itself.

    That keeps what a round trip through Polars would alter, such as UUID, date and list objects.
    """
    if isinstance(original.dtype, np.dtype) and original.dtype.kind in "biuf":
        return values.to_pandas().astype(original.dtype)  # Plain numbers survive the round trip.
    is_changed = values.to_physical().ne_missing(converted.to_physical().gather(sources))
    if not is_changed.any():
        return take(original, sources)
    if values.dtype in (pl.String, pl.Categorical):
        # A changed category was copied from some other row, so take the first that has it.
        first_rows = converted.arg_unique()
        donors = values.replace_strict(converted.gather(first_rows), first_rows)
        return take(original, np.where(is_changed, donors, sources))
    if original.dtype == object:
        result = take(original, sources)
        result[is_changed.to_numpy()] = values.filter(is_changed).to_list()
        return result
    # Nullable integers would otherwise pass through floats, and lose digits.
    exact = values.dtype.is_integer() and values.has_nulls()
    return values.to_pandas(use_pyarrow_extension_array=exact).astype(original.dtype)
