"""The one way to draw rows by key, by chance or up to a total size.

Each row gets a *lot*: a hash of its key, or else a random number that goes with its position.
The rows are lined up by stratum, and within that by lot, and a draw takes each stratum's first
rows. That needs only the *cut* at which they end, so nothing is sorted, and batches cannot matter.
A row's lot never changes, so a new row moves a cut by one place at most.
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
from imbalance_plugin.table.ranks import Covering, covering, totals_of
from imbalance_plugin.table.spool import Spool
from imbalance_plugin.table.strata import changed
from imbalance_plugin.table.table import Table, in_parallel
from imbalance_plugin.threads import parallel_map

Result = TypeVar("Result")
Describe = Callable[[pl.DataFrame, Words], tuple[Ints, Words, dict[str, np.ndarray]]]
"""Given some rows and their lots, returns their strata, the numbers that they are lined up by,
and further columns to keep. A column ``length`` says how many ranks each row takes up. With a
column ``row``, only the rows at those positions join the line, and all else describes just them."""

BLOCK_ROWS = 2**16  # NumPy is fastest on what fits in the cache.


@dataclass(frozen=True)
class Lots:
    """``stream`` names the purpose and the seed, so that equal seeds draw unrelated lots."""

    key: tuple[str, ...]
    stream: str

    def of(self, batch: pl.DataFrame, first: int) -> Words:
        if self.key:
            return hashed(batch, self.key, self.stream)
        generator = np.random.PCG64DXSM(list(self.stream.encode()))
        return np.asarray(generator.advance(first).random_raw(batch.height))

    def spare(self, count: int) -> Words:
        """Return lots that belong to no row."""
        return Lots((), f"spare {self.stream}").of(pl.DataFrame({"row": np.arange(count)}), 0)


class Line:
    """The rows of a table, each with a ``place`` whose first bits are its stratum.

    On one machine the places are worked out once, and kept. On a cluster, each pass does that anew.
    """

    def __init__(self, table: Table, counts: Ints, lots: Lots, describe: Describe) -> None:
        """``table`` has just the columns that decide, and ``counts`` the rows of each stratum."""
        self._table, self._counts = table, counts
        self._rows, self._bits = int(counts.sum()), len(counts).bit_length()
        if lots.key:
            require_unique(table, lots.key, self._rows)
        self._place = functools.partial(_placed, self._bits, lots, describe)
        self._blocks: Sequence[pl.DataFrame] | Spool | None = None
        if isinstance(frame := table.frame, pl.DataFrame):
            starts = range(0, frame.height, BLOCK_ROWS)
            placed = parallel_map(lambda at: self._place(frame.slice(at, BLOCK_ROWS), at), starts)
            self._blocks = list(joined(iter(placed)))
            self._rows = sum(map(len, placed))
        elif frame is not None:
            self._blocks = Spool(joined(self._streamed(frame)))
            self._rows = sum(self._blocks.heights)
        else:
            self._firsts = [0, *itertools.accumulate(table.map(count_rows))]

    def map_batches(self, summarize: Callable[[pl.DataFrame], Result]) -> Iterable[Result]:
        """Summarize the places and the further columns of the rows, in the table's order."""
        if (blocks := self._blocks) is None:
            summarize_piece = functools.partial(_on_piece, self._place, summarize)
            return self._table.map(summarize_piece, self._firsts)
        return in_parallel(
            lambda at: summarize(blocks[at]), len(blocks), 64 * pl.thread_pool_size()
        )

    def totals(self) -> Ints:
        """Return the total length of each stratum. By default, a row has a length of 1."""
        summarize = functools.partial(_totals, self._bits, len(self._counts))
        return functools.reduce(np.add, self.map_batches(summarize))

    def covering(self, strata: Ints, ranks: Ints, totals: Ints | None = None) -> Covering:
        """Find the row at each rank of these strata. Given their `totals`, lengths count."""
        sizes, length = (self._counts, None) if totals is None else (totals, _lengths)
        return covering(self, _places, length, self._rows, (sizes.cumsum() - sizes)[strata] + ranks)

    def empty_draw(self) -> Draw:
        """Return a draw of no rows, whose cuts are yet to be moved."""
        strata = np.arange(len(self._counts), dtype=np.uint64)
        return Draw(self._bits, strata << np.uint64(64 - self._bits))

    def first_rows(self, sizes: Ints) -> Draw:
        """Draw so many rows of each stratum."""
        draw, strata = self.empty_draw(), np.flatnonzero(sizes)
        draw.cuts[strata] = self.covering(strata, sizes[strata] - 1).values + 1
        return draw

    def _streamed(self, frame: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        first = 0
        for batch in batches(frame):
            yield self._place(batch, first)
            first += batch.height
        if first != self._rows:
            raise changed()


@dataclass(frozen=True)
class Draw:
    """The rows that lie before the cut of their stratum."""

    bits: int
    cuts: Words

    def of(self, placed: pl.DataFrame) -> tuple[Ints, Mask]:
        """Return the stratum of each row of a batch of a `Line`, and whether it is drawn."""
        places = _places(placed)
        if len(self.cuts) == 1:
            return np.zeros(len(places), np.uint8), places < self.cuts[0]
        codes = _codes(self.bits, places)
        return codes.astype(np.min_scalar_type(len(self.cuts))), places < self.cuts[codes]


def _placed(
    bits: int, lots: Lots, describe: Describe, batch: pl.DataFrame, first: int
) -> pl.DataFrame:
    codes, numbers, columns = describe(batch, lots.of(batch, first))
    if "row" in columns:
        columns["row"] += first
    places = numbers >> bits
    if bits > 1:
        places |= codes.astype(np.uint64) << (64 - bits)
    return pl.DataFrame({"place": places, **columns})


def _on_piece(
    place: Callable[[pl.DataFrame, int], pl.DataFrame],
    summarize: Callable[[pl.DataFrame], Result],
    piece: AnyFrame,
    first: int,
) -> Result:
    return summarize(place(collected(piece), first))


def _places(placed: pl.DataFrame) -> Words:
    return placed["place"].to_numpy()


def _lengths(placed: pl.DataFrame) -> Ints:
    return placed["length"].to_numpy() if "length" in placed else np.ones(placed.height, np.int64)


def _codes(bits: int, places: Words) -> Ints:
    return (places >> (64 - bits)).view(np.int64)


def _totals(bits: int, strata: int, placed: pl.DataFrame) -> Ints:
    return totals_of(_codes(bits, _places(placed)), _lengths(placed), strata)
