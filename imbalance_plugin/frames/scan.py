"""Passes over the rows of a table that is too large to hold.

A pass turns each batch into a small summary, and the summaries merge in any order. So the batches
may as well be files on other machines: anything with the methods of `Scan` will do.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Words
from imbalance_plugin.frames.spool import Spool
from imbalance_plugin.threads import parallel_map

Summary = TypeVar("Summary")
Measure = Callable[[pl.DataFrame], Words]

HELD_VALUES = 2**20


class Scan(Protocol):
    def map(self, summarize: Callable[[pl.DataFrame], Summary]) -> Iterable[Summary]:
        """Summarize each batch, of which there is at least one. ``summarize`` can be pickled."""

    def repeats(self, hashes: Measure, rows: int) -> Words:
        """Return the hashes that occur more than once in all the batches' ``rows`` rows."""


class LocalScan:
    def __init__(self, batches: Spool | Sequence[pl.DataFrame]) -> None:
        self._batches = batches

    def map(self, summarize: Callable[[pl.DataFrame], Summary]) -> Iterator[Summary]:
        def summarize_one(index: int) -> Summary:
            return summarize(self._batches[index])

        return _in_parallel(summarize_one, len(self._batches), 4 * pl.thread_pool_size())

    def repeats(self, hashes: Measure, rows: int) -> Words:
        """Set the hashes aside in piles by their first bits, then search a pile at a time."""
        piles = min(2**16, 2 * rows // HELD_VALUES + 1)
        pieces = Spool()
        for run in _runs(self.map(functools.partial(_piled, hashes, piles))):
            for pile in zip(*run, strict=True):
                pieces.append(pl.DataFrame({"hash": np.concatenate(pile)}))

        def search(pile: int) -> Words:
            own = range(pile, len(pieces), piles)
            return repeated(np.concatenate([pieces[i]["hash"].to_numpy() for i in own]))

        return np.concatenate(list(_in_parallel(search, piles, 2)))


def repeated(hashes: Words) -> Words:
    """Return the hashes that occur more than once, several times faster than a sort.

    Each is written to a slot of a table. Only those that share their slot can be repeats.
    """
    for shift in (0, 16):
        slots = (hashes >> shift).view(np.int64) & (2 ** len(hashes).bit_length() * 2 - 1)
        numbers = np.arange(len(hashes), dtype=np.uint32)
        table = np.empty(2 ** len(hashes).bit_length() * 2, np.uint32)
        table[slots] = numbers
        winners = table[slots]
        contested = winners != numbers
        contested[winners[contested]] = True
        hashes = hashes[contested]
    hashes.sort()
    return np.unique(hashes[1:][hashes[1:] == hashes[:-1]])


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


def _in_parallel(job: Callable[[int], Summary], count: int, at_once: int) -> Iterator[Summary]:
    for first in range(0, count, at_once):
        yield from parallel_map(job, range(first, min(first + at_once, count)))


def _piled(hashes: Measure, piles: int, batch: pl.DataFrame) -> list[Words]:
    values = hashes(batch)
    numbers = ((values >> 48) * piles >> 16).astype(np.min_scalar_type(piles - 1))
    ends = np.bincount(numbers, minlength=piles).cumsum()
    return np.split(values[numbers.argsort(kind="stable")], ends[:-1])


def _runs(piled: Iterable[list[Words]]) -> Iterator[list[list[Words]]]:
    """Gather batches, so that the pieces that are set aside are not too small."""
    pending, size = [], 0
    for piles in piled:
        pending.append(piles)
        size += sum(map(len, piles))
        if size >= 2 * HELD_VALUES:
            yield pending
            pending, size = [], 0
    if pending:
        yield pending
