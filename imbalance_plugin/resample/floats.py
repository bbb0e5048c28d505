"""Blend and shift float columns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from imbalance_plugin.frames.strata import Ints
from imbalance_plugin.neighbors.points import Floats
from imbalance_plugin.threads import parallel_map

_CACHED_VALUES = 2**15
_BLOCKS_PER_JOB = 32


def blend(columns: Sequence[pl.Series], source: Ints, neighbor: Ints, step: Floats) -> Floats:
    """Return one line of new values for each column.

    Fetching whole rows and turning them into columns afterwards takes half the time of fetching
    each column's values apart.
    """
    result = np.empty((len(columns), len(source)))
    if not columns:
        return result
    parents = np.column_stack([values.cast(pl.Float64).to_numpy() for values in columns])
    huge = (np.abs(parents) > 1e307).any(axis=0)  # Halved, as their differences could overflow.
    parents[:, huge] /= 2
    block_rows = max(64, _CACHED_VALUES // len(columns))
    blocks = range(0, len(source), block_rows)

    def fill(first_block: int) -> None:
        for start in blocks[first_block : first_block + _BLOCKS_PER_JOB]:
            rows = slice(start, start + block_rows)
            origin = parents.take(source[rows], axis=0)
            made = parents.take(neighbor[rows], axis=0)
            with np.errstate(over="ignore"):
                made -= origin
                made *= step[rows, None]
                made += origin
            result[:, rows] = made.T

    parallel_map(fill, range(0, len(blocks), _BLOCKS_PER_JOB))
    with np.errstate(over="ignore"):
        result[huge] *= 2
    return result


def shift(values: pl.Series, source: Ints, offset: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.asarray(values.cast(pl.Float64).to_numpy()[source] + offset)


def as_series(made: Floats, dtype: pl.DataType, bounds: pl.Series | None) -> pl.Series:
    if bounds is not None:
        made.clip(*bounds.cast(pl.Float64).to_numpy(), out=made)
    return pl.Series(made).cast(dtype)
