"""Blend and shift float columns.

Rows are made a block at a time, and each column in place, so that nothing as large as the result
is ever copied.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from imbalance_plugin.arrays import Array, Floats, Ints
from imbalance_plugin.neighbors.kernels import current_kernel
from imbalance_plugin.threads import parallel_map

_BLENDED_ROWS = 2**16  # Shorter calls would leave the threads waiting for the interpreter's lock.
_SHIFTED_VALUES = 2**18


def blend(parents: Sequence[Floats], source: Ints, neighbor: Ints, step: Floats) -> Floats:
    """Return one line of new values for each column of the parents."""
    # These are halved for the while, as their differences could overflow.
    huge = [np.fmax.reduce(np.abs(column), initial=0) > 1e307 for column in parents]
    columns = [
        np.ascontiguousarray(column / 2 if half else column, np.float64)
        for column, half in zip(parents, huge, strict=True)
    ]
    blend_column = _blend_in_numpy if current_kernel() == "numpy" else _blend_compiled

    def fill(rows: slice, lines: Floats) -> None:
        sources, neighbors = source[rows].astype(np.int64), neighbor[rows].astype(np.int64)
        steps = step[rows].astype(np.float64)
        for column, made, half in zip(columns, lines, huge, strict=True):
            blend_column(column, sources, neighbors, steps, made)
            if half:
                made *= 2

    return _filled(fill, len(parents), len(source), _BLENDED_ROWS)


def shift(parents: Sequence[Floats], source: Ints, offsets: Floats, places: Ints) -> Floats:
    """Return one line of new values for each column, which has its offsets at one of ``places``."""

    def fill(rows: slice, lines: Floats) -> None:
        sources = source[rows].astype(np.intp)
        for column, made, place in zip(parents, lines, places, strict=True):
            column.take(sources, out=made, mode="clip")
            made += offsets[rows, place]

    return _filled(fill, len(parents), len(source), max(1024, _SHIFTED_VALUES // offsets.shape[1]))


def _blend_in_numpy(
    column: Floats, sources: Ints, neighbors: Ints, steps: Floats, made: Floats
) -> None:
    origins = column.take(sources, mode="clip")
    # In any mode but the default, take writes straight to its output.
    column.take(neighbors, out=made, mode="clip")
    made -= origins
    made *= steps
    made += origins


def _blend_compiled(*arrays: Array) -> None:
    from imbalance_plugin.neighbors import _kernel

    _kernel.blend(*arrays)


def _filled(fill: Callable[[slice, Floats], None], width: int, height: int, block: int) -> Floats:
    result = np.empty((width, height))

    def fill_block(start: int) -> None:
        rows = slice(start, start + block)
        with np.errstate(over="ignore"):  # Whatever overflows is clipped afterwards.
            fill(rows, result[:, rows])

    parallel_map(fill_block, range(0, height, block))
    return result
