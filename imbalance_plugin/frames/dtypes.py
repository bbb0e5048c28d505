"""Tell whether a column means the same in two tables that store it in different dtypes."""

from __future__ import annotations

import polars as pl

from imbalance_plugin.frames.embeddings import is_embedding
from imbalance_plugin.frames.labels import TEXT


def comparable(ours: pl.DataType, theirs: pl.DataType) -> bool:
    """Tell whether equal values of two dtypes mean the same thing."""
    return pl.Null in (ours, theirs) or family(ours) == family(theirs)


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
