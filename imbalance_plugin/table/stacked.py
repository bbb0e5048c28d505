"""The rows of several frames as one table, of which each frame is a piece."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.table.names import count_rows
from imbalance_plugin.table.table import FrameTable, Result, Table, by_piece


class StackedTable(Table):
    """Tables with equal schemas, which a pass reads one after another.

    A lazy ``pl.concat`` would read ahead in the later ones, and hold their rows meanwhile.
    """

    def __init__(self, pieces: Sequence[FrameTable]) -> None:
        super().__init__(pieces[0].schema)
        self._pieces = pieces

    def map(self, function: Callable[..., Result], *each: Iterable[Any]) -> list[Result]:
        return list(map(function, (piece.frame for piece in self._pieces), *each))

    def map_batches(self, summarize: Callable[[pl.DataFrame], Result]) -> Iterator[Result]:
        for piece in self._pieces:
            yield from piece.map_batches(summarize)

    def take(self, rows: Ints, columns: Sequence[str]) -> pl.DataFrame:
        parts = by_piece(rows, self._heights)
        taken = (self._pieces[at].take(inside, columns) for at, inside in parts)
        return pl.concat(taken, rechunk=True)

    def select(self, columns: Sequence[str]) -> StackedTable:
        return StackedTable([piece.select(columns) for piece in self._pieces])

    def with_columns(self, columns: Sequence[pl.Expr]) -> StackedTable:
        return StackedTable([piece.with_columns(columns) for piece in self._pieces])

    @cached_property
    def _heights(self) -> list[int]:
        return self.map(count_rows)
