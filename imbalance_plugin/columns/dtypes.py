"""Classify Polars dtypes: which are numbers, categories or embeddings, and which are comparable.

An *embedding* is a flat Array of floats, which counts as one feature with many coordinates.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    from imbalance_plugin.arrays import Floats

TEXT = (pl.String, pl.Categorical, pl.Enum)

MOMENTS = (pl.Date, pl.Datetime, pl.Time)

_NAMED = {
    dtype.base_type().__name__: dtype
    for dtype in (
        *(pl.Int8(), pl.Int16(), pl.Int32(), pl.Int64(), pl.Int128()),
        *(pl.UInt8(), pl.UInt16(), pl.UInt32(), pl.UInt64(), pl.UInt128()),
        *(pl.Float16(), pl.Float32(), pl.Float64(), pl.Decimal(), pl.Boolean(), pl.Null()),
        *(pl.String(), pl.Categorical(), pl.Enum([])),
        *(pl.Date(), pl.Datetime(), pl.Time(), pl.Duration()),
    )
}


def comparable(one: pl.DataType, other: pl.DataType) -> bool:
    """Return whether equal values of two dtypes mean the same thing."""
    return pl.Null in (one, other) or family(one) == family(other)


def family(dtype: pl.DataType) -> object:
    """Return ``"text"``, ``"number"``, or a dtype without the details that change no value."""
    if dtype in TEXT:
        return "text"
    if dtype.is_numeric() or dtype == pl.Boolean:
        return "number"
    if isinstance(dtype, pl.Array) and is_embedding(dtype):
        return pl.Array(pl.Float64, dtype.size)
    return dtype if dtype.is_nested() else dtype.base_type()


def dtype_name(dtype: pl.DataType) -> str:
    """Name a dtype briefly. An Enum's own text would list all its categories."""
    if isinstance(dtype, pl.Array):
        return f"Array({dtype.inner}, {dtype.size})"
    return dtype.base_type().__name__


def dtype_named(name: str) -> pl.DataType | None:
    """Return the dtype that has this `dtype_name`, unless it is one that no feature can have."""
    if array := re.fullmatch(r"Array\((Float(?:16|32|64)), (\d{1,9})\)", name):
        return pl.Array(_NAMED[array[1]], int(array[2]))
    return _NAMED.get(name)


def storage_dtype(dtype: pl.DataType) -> pl.DataType:
    """Return the dtype that an Extension wraps, or any other dtype as it is."""
    return dtype.ext_storage() if isinstance(dtype, pl.BaseExtension) else dtype  # type: ignore[return-value]


def is_category(dtype: pl.DataType) -> bool:
    return dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean)


def is_measurable(dtype: pl.DataType) -> bool:
    """Return whether there is a distance between two values of this dtype."""
    return dtype.is_numeric() or dtype.is_temporal() or is_category(dtype)


def has_order(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype.is_temporal()


def is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)


def is_embedding(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Array) and dtype.inner.is_float() and dtype.size > 0


def unpacked_names(name: str, dtype: pl.DataType) -> list[str]:
    """Return the names under which a strategy sees a column: ``name[0]`` and on, for an Array."""
    return [f"{name}[{i}]" for i in range(dtype.size)] if isinstance(dtype, pl.Array) else [name]


def as_matrix(embedding: pl.Series) -> Floats:
    """Return an embedding as a matrix of floats, with NaN for null. It may be read-only."""
    import numpy as np  # Importing the package loads this module, and must not load NumPy.

    assert isinstance(embedding.dtype, pl.Array)
    size = embedding.dtype.size
    matrix = embedding.cast(pl.Array(pl.Float64, size)).to_numpy().reshape(-1, size)
    if embedding.has_nulls():  # The floats stored for a null row are arbitrary.
        return np.where(embedding.is_null().to_numpy()[:, None], np.nan, matrix)
    return matrix
