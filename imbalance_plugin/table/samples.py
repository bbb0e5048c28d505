"""Draw a bounded number of rows from a frame of any size, in one pass."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array
from imbalance_plugin.lazy import AnyFrame, batches, to_bytes
from imbalance_plugin.options import random_stream
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.names import count_rows
from imbalance_plugin.table.strata import Cursor, Strata, rows_where

_FEWEST_ROWS = 2_000
_MOST_CELLS = 4_000_000


def sample_size(width: int) -> int:
    """Return how many rows of so many columns a sample may hold."""
    return max(_FEWEST_ROWS, min(capacity.sample_rows, _MOST_CELLS // max(width, 1)))


def uniform_sample(frame: AnyFrame, columns: Sequence[str], seed: int) -> tuple[pl.DataFrame, int]:
    """Return rows that all had the same chance, and the number of rows in the frame."""
    total = count_rows(frame)
    marks = np.zeros(total, bool)
    size = min(total, sample_size(len(columns)))
    marks[random_stream("sample", seed).choice(total, size, replace=False)] = True
    return marked_rows(frame, columns, None, marks)[0], total


def marked_rows(
    frame: AnyFrame, columns: Sequence[str], strata: Strata | None, marks: Array
) -> tuple[pl.DataFrame, Array]:
    """Gather these columns of the rows whose mark is not 0, in their order, and those marks.

    ``marks`` has one for each row, stratum by stratum. Without strata, they follow the rows.
    """
    cursor, start = strata and Cursor(strata), 0
    rows, found = [frame.collect_schema().to_frame()[list(columns)]], [marks[:0]]
    for batch in batches(
        frame, list(dict.fromkeys([*columns, *(strata.columns if strata else ())]))
    ):
        own = cursor.look_up(batch, marks) if cursor else marks[start : start + batch.height]
        rows.append(detached(rows_where(batch[list(columns)], own != 0)))
        found.append(own[own != 0])
        start += batch.height
    if cursor:
        cursor.finish()
    return pl.concat(rows, rechunk=True), np.concatenate(found)


def detached(rows: pl.DataFrame) -> pl.DataFrame:
    """Copy text out of its batch, whose buffers a few chosen rows would otherwise keep alive."""
    if all(dtype.is_numeric() or dtype.is_temporal() for dtype in rows.dtypes):
        return rows
    return pl.read_ipc(bytes(to_bytes(rows)))
