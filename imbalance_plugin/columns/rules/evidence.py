"""The bounded sample that rules are learned from, and what it takes to call something a rule.

The sample is chosen by row number alone, so eager frames, lazy ones and clusters get the same.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask, Words
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.samples import MOST_SAMPLED_CELLS, row_cells

EXCEPTIONS = 0.01
"""The share of rows that may break a rule."""

_FEWEST_ROWS = 500
_SHUFFLED_TIMES, _SHUFFLED_SHARE, _SURPRISE = 10, 0.05, 5
_MOST_COPIES = 4

Line = Callable[[str], Floats]
"""Gives the values of a column, as `as_line` does."""


def rule_sample_size(schema: pl.Schema) -> int:
    """Return how many rows of a table, or of one class, rules are learned from."""
    cells = row_cells(schema.to_frame())
    return min(capacity.rule_rows, max(_FEWEST_ROWS, MOST_SAMPLED_CELLS // cells))


def as_line(values: pl.Series) -> Floats:
    """Return a column as floats, with NaN for what is null or infinite, and a hash for text."""
    if values.dtype in TEXT:
        values = (values.cast(pl.String).hash() // 2**11).set(values.is_null(), None)
    elif values.dtype.is_temporal():
        values = values.to_physical()
    line = (values if values.dtype == pl.Float64 else values.cast(pl.Float64)).to_numpy()
    return np.where(np.isinf(line), np.nan, line) if np.isinf(line).any() else line


def fingerprints(lines: Sequence[Floats] | Floats) -> Words:
    """Hash the values that each row has in these lines."""
    state = np.zeros(len(lines[0]), np.uint64)
    for line in lines:
        state += (line + 0.0).view(np.uint64)  # Adding turns -0.0 into 0.0.
        state ^= state >> 32
        state *= 0xBF58476D1CE4E5B9
    return state


def distinct_rows(features: Sequence[Floats]) -> Ints:
    """Put rows in an order that owes nothing to the table's, and leave out the copies.

    Copies would make every column follow from every other. But where rows repeat many times over,
    as with a few coarse columns, that is what the table is like.
    """
    hashes = fingerprints(features)
    order = hashes.argsort()
    is_first = np.append(True, np.diff(hashes[order]) > 0)
    if _MOST_COPIES * is_first.sum() < len(order):
        return hashes.argsort(kind="stable")[np.random.default_rng(0).permutation(len(order))]
    return np.minimum.reduceat(order, np.flatnonzero(is_first))


def is_telling(breaks: Any, shuffled_breaks: Any, rows: int, tries: int) -> Any:
    """Tell whether shuffled columns break a rule far more often, beyond the luck of many tries."""
    least = max(_SHUFFLED_SHARE * rows, math.log(tries) + _SURPRISE)
    return shuffled_breaks >= np.maximum(least, _SHUFFLED_TIMES * breaks)


@dataclass(frozen=True)
class Evidence:
    """Some rows in random order, as a line for each column.

    Attributes
    ----------
    lines
        The values, with NaN for a placeholder too.
    is_number
        Which columns have an order and can be added, though they may be flags or carried.
    moves
        Which columns are blended. All others come from a real row.
    has_levels
        Which columns are categories, carried or discrete.
    """

    names: tuple[str, ...]
    lines: Floats
    is_number: Mask
    moves: Mask
    has_levels: Mask

    def __len__(self) -> int:
        return int(self.lines.shape[1])

    def __getitem__(self, rows: Ints) -> Evidence:
        return replace(self, lines=self.lines.take(rows, axis=1))

    def line(self, name: str) -> Floats:
        return np.asarray(self.lines[self._places[name]])

    def at(self, rows: Ints, columns: Ints) -> Floats:
        """Return some cells, row by row. The copy on the way is of whichever are fewer."""
        if len(rows) * len(self.lines) < len(columns) * len(self):
            return self._rows.take(rows, axis=0).take(columns, axis=1)
        return self.lines.take(columns, axis=0).take(rows, axis=1).T

    @cached_property
    def repeats(self) -> Ints:
        """How many rows of each column hold a value that an earlier one holds."""
        ordered = np.sort(self.lines, axis=1)
        return np.asarray(np.count_nonzero(ordered[:, 1:] == ordered[:, :-1], axis=1))

    @cached_property
    def _rows(self) -> Floats:
        return np.ascontiguousarray(self.lines.T)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}
