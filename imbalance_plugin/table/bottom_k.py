"""Bottom-k sampling: give each row a random number, and take the rows with the smallest numbers.

``sample(chance=)``, ``mix`` and ``resample(key=)`` all draw this way. With a key, a row's number is
a hash of that key, which survey sampling calls a permanent random number. It never changes, so
adding a row to the table displaces at most one row of the sample.

Each row has a 64-bit sort key, whose first bits are its stratum and whose other bits are its random
number. A sample is described by one threshold for each stratum, and holds the rows whose sort key
is below it. `ranks.py` finds the thresholds without a sort, and batches do not affect them.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints, Mask, Words
from imbalance_plugin.lazy import AnyFrame, batches, joined
from imbalance_plugin.table.hashing import hashed
from imbalance_plugin.table.keys import require_unique
from imbalance_plugin.table.names import collected, count_rows
from imbalance_plugin.table.ranks import RankedValues, totals_of, weighted_values_at
from imbalance_plugin.table.spool import Spool
from imbalance_plugin.table.strata import changed
from imbalance_plugin.table.table import Table, in_parallel
from imbalance_plugin.threads import parallel_map

Result = TypeVar("Result")
Ranker = Callable[[pl.DataFrame, Words], tuple[Ints, Words, dict[str, np.ndarray]]]
"""Takes a batch and its random numbers. Returns each row's stratum, the number to order it by, and
further columns to keep.

Two such columns have a meaning. ``length`` is how many ranks a row takes up, which is otherwise 1.
``row`` has positions in the batch: only those rows are ordered, and the result describes just them.
"""

_BLOCK_ROWS = 2**16  # One thread's job on a DataFrame. NumPy is fastest on what fits in the cache.


@dataclass(frozen=True)
class RandomNumbers:
    """Gives each row a random number, which depends on its ``key``, or else on its position.

    ``stream`` names the purpose and the seed, so that two steps with one seed are independent.
    """

    key: tuple[str, ...]
    stream: str

    def of(self, batch: pl.DataFrame, first: int) -> Words:
        """Return the numbers of a batch that begins at position ``first`` of its table."""
        if self.key:
            return hashed(batch, self.key, self.stream)
        generator = np.random.PCG64DXSM(list(self.stream.encode()))
        return np.asarray(generator.advance(first).random_raw(batch.height))

    def spare(self, count: int) -> Words:
        """Return random numbers that are independent of those of the rows."""
        spare = RandomNumbers((), f"spare {self.stream}")
        return spare.of(pl.DataFrame({"row": np.arange(count)}), 0)


class RandomOrder:
    """The rows of a table, ordered by stratum and then at random, by a ``sort_key`` for each.

    On one machine the sort keys are computed once and kept. On a cluster, each pass computes them.
    """

    def __init__(self, table: Table, counts: Ints, numbers: RandomNumbers, ranker: Ranker) -> None:
        """``table`` has only the columns that are needed. ``counts`` has each stratum's rows."""
        self._table, self._counts = table, counts
        self._rows, self._stratum_bits = int(counts.sum()), len(counts).bit_length()
        if numbers.key:
            require_unique(table, numbers.key, self._rows)
        self._add_sort_keys = functools.partial(
            _with_sort_keys, self._stratum_bits, numbers, ranker
        )
        self._blocks: Sequence[pl.DataFrame] | Spool | None = None
        if isinstance(frame := table.frame, pl.DataFrame):
            starts = range(0, frame.height, _BLOCK_ROWS)
            keyed = parallel_map(
                lambda at: self._add_sort_keys(frame.slice(at, _BLOCK_ROWS), at), starts
            )
            self._blocks = list(joined(iter(keyed)))
            self._rows = sum(map(len, keyed))
        elif frame is not None:
            self._blocks = Spool(joined(self._streamed(frame)))
            self._rows = sum(self._blocks.heights)
        else:
            self._piece_starts = [0, *itertools.accumulate(table.map(count_rows))]

    def map_batches(self, summarize: Callable[[pl.DataFrame], Result]) -> Iterable[Result]:
        """Summarize each batch of sort keys and further columns, in the table's own order."""
        if (blocks := self._blocks) is None:
            summarize_piece = functools.partial(_on_piece, self._add_sort_keys, summarize)
            return self._table.map(summarize_piece, self._piece_starts)
        at_once = 64 * pl.thread_pool_size()  # Enough to keep each thread busy, in little memory.
        return in_parallel(lambda at: summarize(blocks[at]), len(blocks), at_once)

    def totals(self) -> Ints:
        """Return the total ``length`` of the rows of each stratum."""
        summarize = functools.partial(_totals, self._stratum_bits, len(self._counts))
        return functools.reduce(np.add, self.map_batches(summarize))

    def at_ranks(self, strata: Ints, ranks: Ints, totals: Ints | None = None) -> RankedValues:
        """Return the sort key at each of these ranks, which count from 0 within their strata.

        If `totals` are given, each row takes up as many ranks as its ``length``.
        """
        sizes, length = (self._counts, None) if totals is None else (totals, _lengths)
        overall = (sizes.cumsum() - sizes)[strata] + ranks
        return weighted_values_at(self, _sort_keys, length, self._rows, overall)

    def empty_sample(self) -> BottomK:
        """Return a sample of no rows. Raising its thresholds adds rows to it."""
        strata = np.arange(len(self._counts), dtype=np.uint64)
        return BottomK(self._stratum_bits, strata << np.uint64(64 - self._stratum_bits))

    def first_rows(self, sizes: Ints) -> BottomK:
        """Return the sample that has the first ``sizes[i]`` rows of stratum ``i``."""
        sample, strata = self.empty_sample(), np.flatnonzero(sizes)
        sample.thresholds[strata] = self.at_ranks(strata, sizes[strata] - 1).values + 1
        return sample

    def _streamed(self, frame: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        first = 0
        for batch in batches(frame):
            yield self._add_sort_keys(batch, first)
            first += batch.height
        if first != self._rows:
            raise changed()


@dataclass(frozen=True)
class BottomK:
    """A sample of a `RandomOrder`: the rows whose sort key is below their stratum's threshold."""

    stratum_bits: int
    thresholds: Words

    def of(self, keyed: pl.DataFrame) -> tuple[Ints, Mask]:
        """Return the stratum of each row of a batch of sort keys, and whether it is sampled."""
        keys = _sort_keys(keyed)
        if len(self.thresholds) == 1:
            return np.zeros(len(keys), np.uint8), keys < self.thresholds[0]
        codes = _strata(self.stratum_bits, keys)
        return codes.astype(np.min_scalar_type(len(self.thresholds))), keys < self.thresholds[codes]


def _with_sort_keys(
    stratum_bits: int, numbers: RandomNumbers, ranker: Ranker, batch: pl.DataFrame, first: int
) -> pl.DataFrame:
    codes, order_by, columns = ranker(batch, numbers.of(batch, first))
    if "row" in columns:
        columns["row"] += first
    keys = order_by >> stratum_bits
    if stratum_bits > 1:
        keys |= codes.astype(np.uint64) << (64 - stratum_bits)
    return pl.DataFrame({"sort_key": keys, **columns})


def _on_piece(
    with_sort_keys: Callable[[pl.DataFrame, int], pl.DataFrame],
    summarize: Callable[[pl.DataFrame], Result],
    piece: AnyFrame,
    first: int,
) -> Result:
    return summarize(with_sort_keys(collected(piece), first))


def _sort_keys(keyed: pl.DataFrame) -> Words:
    return keyed["sort_key"].to_numpy()


def _lengths(keyed: pl.DataFrame) -> Ints:
    return keyed["length"].to_numpy() if "length" in keyed else np.ones(keyed.height, np.int64)


def _strata(stratum_bits: int, keys: Words) -> Ints:
    return (keys >> (64 - stratum_bits)).view(np.int64)


def _totals(stratum_bits: int, strata: int, keyed: pl.DataFrame) -> Ints:
    return totals_of(_strata(stratum_bits, _sort_keys(keyed)), _lengths(keyed), strata)
