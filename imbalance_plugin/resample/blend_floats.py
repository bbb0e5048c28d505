"""Blend and shift float columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.threads import parallel_map

_CACHED_VALUES = 2**15
_BLOCKS_PER_JOB = 16


def blend(columns: Sequence[pl.Series], source: Ints, neighbor: Ints, step: Floats) -> Floats:
    """Return one line of new values for each column."""
    parents = _as_rows(columns)
    huge = (np.abs(parents) > 1e307).any(axis=0)  # Halved, as their differences could overflow.
    parents[:, huge] /= 2

    def make(rows: slice) -> Floats:
        origin = parents.take(source[rows], axis=0)
        made = parents.take(neighbor[rows], axis=0)
        made -= origin
        made *= step[rows, None]
        made += origin
        return made * (1 + huge) if huge.any() else made

    return _as_columns(make, len(columns), len(source))


def shift(columns: Sequence[pl.Series], source: Ints, offsets: Floats, places: Ints) -> Floats:
    """Return one line of new values for each column, which has its offsets at one of ``places``."""
    parents = _as_rows(columns)

    def make(rows: slice) -> Floats:
        return parents.take(source[rows], axis=0) + offsets[rows].take(places, axis=1)

    return _as_columns(make, len(columns), len(source))


def as_series(made: Floats, dtype: pl.DataType, bounds: pl.Series | None) -> pl.Series:
    if bounds is not None:
        made.clip(*bounds.cast(pl.Float64).to_numpy(), out=made)
    return pl.Series(made).cast(dtype)


def _as_rows(columns: Sequence[pl.Series]) -> Floats:
    arrays = [values.cast(pl.Float64).to_numpy() for values in columns]
    return np.column_stack(arrays) if arrays else np.empty((0, 0))


def _as_columns(make: Callable[[slice], Floats], width: int, height: int) -> Floats:
    """Make rows a cache-sized block at a time, and turn them into columns.

    That takes half the time of fetching each column's values apart.
    """
    result = np.empty((width, height))
    block_rows = max(64, _CACHED_VALUES // max(1, width))
    starts = range(0, height if width else 0, block_rows)

    def fill(first: int) -> None:
        with np.errstate(over="ignore"):  # Whatever overflows is clipped afterwards.
            for start in starts[first : first + _BLOCKS_PER_JOB]:
                rows = slice(start, start + block_rows)
                result[:, rows] = make(rows).T

    parallel_map(fill, range(0, len(starts), _BLOCKS_PER_JOB))
    return result
