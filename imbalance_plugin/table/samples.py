"""Draw a bounded number of rows from a frame of any size, in one pass."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array, Ints
from imbalance_plugin.lazy import AnyFrame, batches, to_bytes
from imbalance_plugin.options import random_stream
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.names import collected, count_rows, selected, series
from imbalance_plugin.table.spool import survives_ipc
from imbalance_plugin.table.strata import Cursor, Strata, rows_where

_FEWEST_ROWS = 2_000
_MOST_CELLS = 4_000_000

_OF_ANY_SIZE = (pl.String, pl.Binary, pl.List)
_LONG_TEXT = 256
GLANCED_ROWS = 1000


def row_cells(frame: AnyFrame) -> int:
    """Return how many numbers take the room of one row. Text and lists go by the first rows."""
    schema = frame.collect_schema()
    cells = sum(getattr(dtype, "size", 1) for dtype in schema.values())
    if varying := [name for name, dtype in schema.items() if dtype in _OF_ANY_SIZE]:
        first = collected(selected(frame, varying).head(GLANCED_ROWS))
        sizes = row_bytes(first).mean() if first.height else 0
        cells += int(sizes) // _LONG_TEXT * _LONG_TEXT // 8
    return max(1, cells)


def row_bytes(rows: pl.DataFrame) -> Ints:
    """Return about how many bytes each row holds in text and lists, however it is stored."""
    sizes = np.zeros(rows.height, np.int64)
    for name, dtype in rows.schema.items():
        if dtype in _OF_ANY_SIZE:
            values = series(rows, name)
            own = 8 * values.list.len() if dtype == pl.List else values.cast(pl.Binary).bin.size()
            sizes += own.fill_null(0).to_numpy()
    return sizes


def sample_size(frame: AnyFrame, columns: Sequence[str]) -> int:
    """Return how many rows of these columns a sample may hold."""
    rows = _MOST_CELLS // row_cells(selected(frame, columns))
    return max(_FEWEST_ROWS, min(capacity.sample_rows, rows))


def uniform_sample(frame: AnyFrame, columns: Sequence[str], seed: int) -> tuple[pl.DataFrame, int]:
    """Return rows that all had the same chance, and the number of rows in the frame."""
    total = count_rows(frame)
    marks = np.zeros(total, bool)
    size = min(total, sample_size(frame, columns))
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
    copyable = [name for name, dtype in rows.schema.items() if survives_ipc(dtype)]
    return rows.with_columns(pl.read_ipc(bytes(to_bytes(rows[copyable])))) if copyable else rows
