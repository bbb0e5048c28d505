"""Passes over the rows that decide a split.

A pass turns each batch into a small summary, and the summaries merge in any order. So the batches
may as well be files on other machines: anything with the methods of `Scan` will do.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin.frames.spool import Spool

Summary = TypeVar("Summary")
Words = NDArray[np.uint64]
Measure = Callable[[pl.DataFrame], Words]

HELD_VALUES = 2**21


class Scan(Protocol):
    def map(self, summarize: Callable[[pl.DataFrame], Summary]) -> Iterable[Summary]:
        """Summarize each batch, of which there is at least one. ``summarize`` can be pickled."""

    def repeats(self, hashes: Measure, rows: int) -> Words:
        """Return the hashes that occur more than once in all the batches' ``rows`` rows."""


class LocalScan:
    def __init__(self, batches: Callable[[], Iterable[pl.DataFrame]]) -> None:
        self._batches = batches

    def map(self, summarize: Callable[[pl.DataFrame], Summary]) -> Iterator[Summary]:
        return map(summarize, self._batches())

    def repeats(self, hashes: Measure, rows: int) -> Words:
        """Sort the hashes in runs, set the runs aside, then compare them a range at a time."""
        ranges = rows // HELD_VALUES + 1
        edges = np.array([(i << 64) // ranges for i in range(1, ranges)], np.uint64)
        pieces = Spool()
        for run in _runs(self.map(hashes)):
            for piece in np.split(run, run.searchsorted(edges)):
                pieces.append(pl.DataFrame({"hash": piece}))
        found = []
        for first in range(ranges):
            within = [pieces[i]["hash"].to_numpy() for i in range(first, len(pieces), ranges)]
            found.append(repeated(np.concatenate(within)))
        return np.concatenate(found)


def repeated(values: Words) -> Words:
    """Sort values in place, and return those that occur more than once."""
    values.sort()
    return np.unique(values[1:][values[1:] == values[:-1]])


def merged(tables: Iterable[pl.DataFrame], total: pl.Expr) -> pl.DataFrame:
    """Merge tables by ``total`` of one column, over rows that agree in the others. Sorts them."""

    def merge(pending: list[pl.DataFrame]) -> pl.DataFrame:
        return pl.concat(pending).group_by(pl.exclude(total.meta.output_name())).agg(total)

    pending: list[pl.DataFrame] = []
    rows = 0
    for table in tables:
        pending.append(table)
        rows += table.height
        if rows > 2 * pending[0].height + HELD_VALUES:
            pending = [merge(pending)]
            rows = pending[0].height
    whole = merge(pending) if len(pending) > 1 else pending[0]
    return whole.sort(whole.columns[:-1], nulls_last=True)


def _runs(arrays: Iterable[Words]) -> Iterator[Words]:
    pending, size = [np.empty(0, np.uint64)], 0
    for array in arrays:
        pending.append(array)
        size += len(array)
        if size >= HELD_VALUES:
            yield np.sort(np.concatenate(pending))
            pending, size = pending[:1], 0
    yield np.sort(np.concatenate(pending))
