"""A lazy table of which several uniform samples are wanted, and are read together."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.table.names import selected
from imbalance_plugin.table.samples import (
    MOST_SAMPLED_CELLS,
    count_table,
    row_cells,
    sample_positions,
)
from imbalance_plugin.table.table import FrameTable


class SampledTable(FrameTable):
    """A table that expects `sample_rows` to ask for these ``sizes``, with its default seed.

    A sample has rows in every page of a file, and so costs as much as a full read. The first one
    that is asked for therefore reads them all, and they are held if the rows are narrow enough.
    Any other rows are read as usual, so a wrong expectation changes no result.
    """

    def __init__(self, frame: AnyFrame, sizes: Sequence[int]) -> None:
        super().__init__(frame)
        self._sizes = sizes
        self._columns = [name for name, dtype in self.schema.items() if dtype != pl.Object]

    def take(self, rows: Ints, columns: Sequence[str]) -> pl.DataFrame:
        is_costly = isinstance(self.frame, pl.LazyFrame) and len(rows) and columns
        if is_costly and {*columns} <= {*self._columns} and np.isin(rows, self._positions).all():
            return self._held[list(columns)][self._positions.searchsorted(rows)]
        return super().take(rows, columns)

    @cached_property
    def _positions(self) -> Ints:
        if sum(self._sizes) * row_cells(selected(self.frame, self._columns)) > MOST_SAMPLED_CELLS:
            return np.empty(0, np.int64)
        total = self.once(count_table)
        return np.unique(np.concatenate([sample_positions(total, size) for size in self._sizes]))

    @cached_property
    def _held(self) -> pl.DataFrame:
        return super().take(self._positions, self._columns)
