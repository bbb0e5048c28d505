"""The new rows of a resample, written down as a few numbers each until they are built.

A lazy query records them all while it is planned, so that a strategy can fail or warn before a
sink opens its file. They wait in a spool, and become rows a batch at a time.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.resample.edit_checks import Additions
from imbalance_plugin.table.spool import Spool

_ROW_NUMBERS = ("source", "neighbor", "donors")


class Recipes:
    """Frames of `Additions`, whose row numbers point into the held rows.

    With ``batch_rows``, they are spooled in batches of that size. Without, they stay in memory.
    """

    def __init__(self, batch_rows: int | None) -> None:
        self._batch_rows = batch_rows
        # One for each set of columns. Many small groups thus still make few batches.
        self._kinds: dict[tuple[str, ...], _Kind] = {}
        self.leaves_parents = False
        """Whether any new row may lie outside the span of its parents."""
        self._parents: Ints | None = None

    def add(self, additions: Additions, held_rows: Ints | None) -> None:
        """Record new rows, given where each row of their task is held, unless that is the same."""
        if not len(additions["source"]):
            return
        steps = additions.get("step", np.zeros(1))
        if "offsets" in additions or steps.min() < 0 or steps.max() > 1:
            self.leaves_parents = True
        recipes = pl.DataFrame(
            {
                name: _positions(values, held_rows) if name in _ROW_NUMBERS else values
                for name, values in additions.items()
            }
        )
        kind = self._kinds.setdefault(tuple(additions), _Kind())
        kind.waiting.append(recipes)
        kind.waiting_rows += recipes.height
        if self._batch_rows and kind.waiting_rows >= self._batch_rows:
            for batch in pl.concat(kind.waiting, rechunk=True).iter_slices(self._batch_rows):
                kind.spool.append(batch)
            kind.waiting, kind.waiting_rows = [], 0

    def close(self) -> None:
        for kind in self._kinds.values():
            kind.waiting = [pl.concat(kind.waiting, rechunk=True)] if kind.waiting else []

    def __bool__(self) -> bool:
        return bool(self._kinds)

    @property
    def moves_numbers(self) -> bool:
        """Whether any new row is blended or shifted."""
        return any("step" in columns or "offsets" in columns for columns in self._kinds)

    def narrow_to_parents(self) -> Ints:
        """Return the rows that any recipe names, which from now on are taken to be those held."""
        named = np.empty(0, np.uint32)
        for batch in self.batches():
            parts = [batch[name].to_numpy().ravel() for name in _ROW_NUMBERS if name in batch]
            named = np.union1d(named, np.concatenate(parts))
        self._parents = named
        return named

    def batches(self) -> Iterator[pl.DataFrame]:
        for kind in self._kinds.values():
            yield from map(self._renumbered, itertools.chain(kind.spool.batches(), kind.waiting))

    def _renumbered(self, batch: pl.DataFrame) -> pl.DataFrame:
        if self._parents is None:
            return batch
        return batch.with_columns(
            pl.Series(name, np.searchsorted(self._parents, batch[name].to_numpy()))
            for name in _ROW_NUMBERS
            if name in batch
        )


def _positions(rows: Ints, held_rows: Ints | None) -> Ints:
    return rows.astype(np.uint32) if held_rows is None else held_rows.take(rows)


class _Kind:
    def __init__(self) -> None:
        self.spool = Spool()
        self.waiting: list[pl.DataFrame] = []
        self.waiting_rows = 0
