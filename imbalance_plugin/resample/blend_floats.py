"""Blend and shift float columns."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.threads import parallel_map

_CACHED_VALUES = 2**15
_BLOCKS_PER_JOB = 16


def blend(parents: Floats, source: Ints, neighbor: Ints, step: Floats) -> Floats:
    """Return one line of new values for each column of ``parents``, which this overwrites."""
    huge = (np.abs(parents) > 1e307).any(axis=0)  # Halved, as their differences could overflow.
    parents[:, huge] /= 2

    def make(rows: slice) -> Floats:
        origin = parents.take(source[rows], axis=0)
        made = parents.take(neighbor[rows], axis=0)
        made -= origin
        made *= step[rows, None]
        made += origin
        return made * (1 + huge) if huge.any() else made

    return _as_columns(make, parents.shape[1], len(source))


def shift(parents: Floats, source: Ints, offsets: Floats, places: Ints) -> Floats:
    """Return one line of new values for each column, which has its offsets at one of ``places``."""

    def make(rows: slice) -> Floats:
        return parents.take(source[rows], axis=0) + offsets[rows].take(places, axis=1)

    return _as_columns(make, parents.shape[1], len(source))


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
