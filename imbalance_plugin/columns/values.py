"""Turn the values of a column into NumPy arrays: numbers as floats, and levels as codes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.columns.dtypes import TEXT, as_matrix
from imbalance_plugin.table.time_units import ticks_per_second

LARGEST = 1e300
"""Infinity is saved as this, so that JSON can hold it and a gap between two values is finite."""
LARGEST_AVERAGED = 1e100
"""A larger number counts as infinite in a mean, so that a sum of squares cannot overflow."""


def as_floats(column: pl.Series) -> Floats:
    """Return the numbers that a profile keeps of a column that is not text, with NaN for null.

    Times are in seconds, and dates in days. An embedding gives a weighted average of its entries:
    a plain average, or its length, is the same in every row of one that is normalized.
    """
    dtype = column.dtype
    if isinstance(dtype, pl.Array):
        weights = 1 + np.cos(np.arange(dtype.size))
        with np.errstate(invalid="ignore", over="ignore"):
            fraction, exponent = np.frexp((as_matrix(column) * weights).sum(axis=1) / weights.sum())
        # Rounded, so that equal vectors stay equal in another dtype or on another machine.
        return np.asarray(np.ldexp(np.rint(fraction * 2**16), exponent - 16))
    physical = column.to_physical() if dtype.is_temporal() else column
    numbers = (physical if dtype == pl.Float64 else physical.cast(pl.Float64)).to_numpy()
    if isinstance(dtype, pl.Datetime | pl.Duration | pl.Time):
        return np.asarray(numbers / ticks_per_second(dtype))
    return numbers


def level_codes(values: pl.Series, levels: Sequence[Any]) -> Ints:
    """Number each value by its place in ``levels``, from 1. Any other value and null are 0."""
    if values.dtype in TEXT:
        texts = values if values.dtype == pl.String else values.cast(pl.String)
        codes = texts.cast(pl.Enum(list(map(str, levels))), strict=False).to_physical()
        if codes.has_nulls():
            codes = codes.cast(pl.Int64).fill_null(-1)
        return np.asarray(np.add(codes.to_numpy(), 1, dtype=np.int64))
    # Levels from another table may not fit this dtype, so Python compares the distinct values.
    numbers = {level: at for at, level in enumerate(levels, start=1)}
    distinct = values.drop_nulls().unique()
    places = pl.Series([numbers.get(each, 0) for each in distinct], dtype=pl.Int64)
    if len(distinct) > 2:
        return values.replace_strict(distinct, places, default=0).to_numpy()
    found = np.zeros(len(values), np.int64)
    for at, place in enumerate(places):
        if place:
            found += place * values.eq_missing(distinct.slice(at, 1)).to_numpy()
    return found


def commonest_first(counts: Mapping[Any, float]) -> dict[Any, float]:
    """Order levels by their counts. Ties go by level, so the order of the rows plays no part."""
    return dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])))
