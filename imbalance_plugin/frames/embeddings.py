"""Flat Arrays of floats, which count as one feature with many coordinates."""

from __future__ import annotations

from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    from imbalance_plugin.arrays import Floats


def is_embedding(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Array) and dtype.inner.is_float() and dtype.size > 0


def unpacked_names(name: str, dtype: pl.DataType) -> list[str]:
    """Return the names under which a strategy sees a column: ``name[0]`` and on, for an Array."""
    return [f"{name}[{i}]" for i in range(dtype.size)] if isinstance(dtype, pl.Array) else [name]


def as_matrix(embedding: pl.Series) -> Floats:
    """Return a line of floats for each row, with NaN for null. It may be read-only."""
    import numpy as np  # Importing the package loads this module, and must not load NumPy.

    assert isinstance(embedding.dtype, pl.Array)
    size = embedding.dtype.size
    matrix = embedding.cast(pl.Array(pl.Float64, size)).to_numpy().reshape(-1, size)
    if embedding.has_nulls():  # What lies under a null row is arbitrary.
        return np.where(embedding.is_null().to_numpy()[:, None], np.nan, matrix)
    return matrix
