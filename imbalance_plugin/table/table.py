"""`Table`: one interface to the input rows, whether in a DataFrame, a lazy query or on a cluster.

A table is divided into *pieces*: one for a frame, and many on a cluster. A *pass* is one read of
the table. It turns each piece, or each batch of rows, into a small summary, and the caller merges
the summaries (map and reduce). Code that is written as passes over a `Table` gives the same result
in memory, lazily and on Dask.
"""

from __future__ import annotations

import functools
import math
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar, cast

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints, Words
from imbalance_plugin.errors import ImbalanceError, type_name
from imbalance_plugin.lazy import AnyFrame, batches, detached, detached_batches, numbered
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.names import collected, selected, unused_name
from imbalance_plugin.table.spool import Spool
from imbalance_plugin.threads import parallel_map

Result = TypeVar("Result")
Measure = Callable[[pl.DataFrame], Words]
"""Gives a 64-bit value, such as a hash, for each row of a batch."""


class Batched(Protocol):
    """Anything that can be read in batches. Finding a value by its rank needs no more."""

    def map_batches(self, summarize: Callable[[pl.DataFrame], Result]) -> Iterable[Result]: ...


class Table(ABC):
    """The input rows of one call. Functions that are passed to it must be picklable, for Dask.

    Attributes
    ----------
    frame
        All rows as one frame or query, or None if they lie on a cluster.
    """

    frame: AnyFrame | None = None

    def __init__(self, schema: pl.Schema) -> None:
        self.schema = schema
        self._known: dict[Hashable, Any] = {}

    @abstractmethod
    def map(self, function: Callable[..., Result], *each: Iterable[Any]) -> Iterable[Result]:
        """Call ``function(piece, ...)`` on each piece in order, with one item of ``each``."""

    @abstractmethod
    def map_batches(self, summarize: Callable[[pl.DataFrame], Result]) -> Iterable[Result]:
        """Summarize each batch in order. There is at least one, even if it has no rows."""

    @abstractmethod
    def take(self, rows: Ints, columns: Sequence[str]) -> pl.DataFrame:
        """Read these columns of the rows at these positions, which must be sorted and distinct."""

    @abstractmethod
    def select(self, columns: Sequence[str]) -> Table:
        """Keep only these columns."""

    @abstractmethod
    def with_columns(self, columns: Sequence[pl.Expr]) -> Table:
        """Add columns. On a cluster, a row's value must follow from that row alone."""

    def read_once(self) -> Table:
        """Return these rows in a form that is cheap to read again, and keeps its order."""
        return self

    def once(self, compute: Callable[..., Result], *arguments: Hashable) -> Result:
        """Return ``compute(table, *arguments)``, which runs once for this table."""
        key = (compute, arguments)
        if key not in self._known:
            self._known[key] = compute(self, *arguments)
        return cast(Result, self._known[key])

    def repeats(self, hashes: Measure, rows: int) -> Words:
        """Return the hashes that occur more than once in the table, which has this many ``rows``.

        To bound memory, they are partitioned by their first bits into a spool, and searched one
        partition at a time.
        """
        partitions = min(2**16, 2 * rows // capacity.held_values + 1)
        pieces = Spool()
        for run in _runs(self.map_batches(functools.partial(_partitioned, hashes, partitions))):
            for partition in zip(*run, strict=True):
                pieces.append(pl.DataFrame({"hash": np.concatenate(partition)}))

        def search(partition: int) -> Words:
            own = range(partition, len(pieces), partitions)
            return repeated(np.concatenate([pieces[i]["hash"].to_numpy() for i in own]))

        return np.concatenate(list(in_parallel(search, partitions, 2)))


class FrameTable(Table):
    """The table of a DataFrame, or of a lazy query that each pass runs again."""

    frame: AnyFrame

    def __init__(self, frame: AnyFrame) -> None:
        super().__init__(frame.collect_schema())
        self.frame = frame

    def map(self, function: Callable[..., Result], *each: Iterable[Any]) -> list[Result]:
        return list(map(function, [self.frame], *each))

    def map_batches(self, summarize: Callable[[pl.DataFrame], Result]) -> Iterator[Result]:
        stream = batches(self.frame)
        first = next(stream, None)
        yield summarize(no_rows(self) if first is None else first)
        del first  # A large batch must not stay in memory for the whole pass.
        yield from map(summarize, stream)

    def take(self, rows: Ints, columns: Sequence[str]) -> pl.DataFrame:
        return rows_at(self.frame, rows, columns)

    def select(self, columns: Sequence[str]) -> FrameTable:
        return FrameTable(selected(self.frame, columns))

    def with_columns(self, columns: Sequence[pl.Expr]) -> FrameTable:
        return FrameTable(self.frame.with_columns(columns))

    def read_once(self) -> FrameTable:
        if isinstance(self.frame, pl.DataFrame):
            return self
        return SpooledTable(self.schema, Spool(batches(self.frame)))


class SpooledTable(FrameTable):
    """The table of a lazy query that was read once, into a `Spool`."""

    def __init__(self, schema: pl.Schema, spool: Spool) -> None:
        self._spool = spool or Spool([schema.to_frame()])
        super().__init__(self._spool.lazy(schema))

    def map_batches(self, summarize: Callable[[pl.DataFrame], Result]) -> Iterator[Result]:
        def summarize_one(index: int) -> Result:
            return summarize(self._spool[index])

        return in_parallel(summarize_one, len(self._spool), 4 * pl.thread_pool_size())

    def take(self, rows: Ints, columns: Sequence[str]) -> pl.DataFrame:
        parts = by_piece(rows, self._spool.heights)
        taken = (detached(rows_at(self._spool[at], inside, columns)) for at, inside in parts)
        return pl.concat(taken, rechunk=True)

    def read_once(self) -> FrameTable:
        return self


def no_rows(table: Table) -> pl.DataFrame:
    """Return a table's columns without rows. Clearing a DataFrame is far faster than making one."""
    return table.frame.clear() if isinstance(table.frame, pl.DataFrame) else table.schema.to_frame()


def rows_at(frame: AnyFrame, positions: Ints, columns: Sequence[str]) -> pl.DataFrame:
    """Read these columns of the rows at these sorted positions, and hold no other rows."""
    if not columns:
        return pl.DataFrame()
    start, stop = (int(positions[0]), int(positions[-1]) + 1) if len(positions) else (0, 0)
    span = selected(frame.slice(start, stop - start), columns)
    if len(positions) == stop - start:
        rows = collected(span)
    elif isinstance(span, pl.DataFrame):
        rows = span[positions - start]
    else:
        row = unused_name("row", span.collect_schema())
        is_wanted = pl.col(row).is_in(
            pl.Series(positions - start, dtype=pl.get_index_type()).implode()
        )
        wanted = numbered(span, row).lazy().filter(is_wanted).drop(row)
        parts = [span.collect_schema().to_frame(), *detached_batches(wanted)]
        rows = pl.concat(parts, rechunk=True)
    if rows.height != len(positions):
        raise ImbalanceError(
            "The input gave different numbers of rows on two reads, so the result would be wrong. "
            "Run it again once its files are complete, or write the input to a file and scan that."
        )
    return rows


def by_piece(positions: Ints, heights: Sequence[int]) -> list[tuple[int, Ints]]:
    """Divide sorted row positions among pieces of these heights.

    Return the index of each piece that holds some, with their positions inside it. If there are no
    positions, return the first piece, so that the caller still gets a schema.
    """
    starts = np.cumsum(heights) - heights
    parts = enumerate(np.split(positions, np.searchsorted(positions, starts[1:])))
    return [(at, part - starts[at]) for at, part in parts if len(part)] or [(0, positions)]


def repeated(hashes: Words) -> Words:
    """Return the hashes that occur more than once, several times faster than a sort.

    Each is written to a slot of a hash table, and only those that collide can be repeats. Two such
    rounds, on different bits, leave few enough to sort.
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
    """Merge the summaries of many batches into one sorted table.

    Rows that agree in all other columns are combined by ``total``, an aggregation of the last
    column.
    """

    def merge(pending: list[pl.DataFrame]) -> pl.DataFrame:
        return pl.concat(pending).group_by(pl.exclude(total.meta.output_name())).agg(total)

    pending: list[pl.DataFrame] = []
    rows = 0
    for table in tables:
        pending.append(table)
        rows += table.height
        if rows > 2 * pending[0].height + capacity.held_values:
            pending = [merge(pending)]
            rows = pending[0].height
    whole = merge(pending) if len(pending) > 1 else pending[0]
    return whole.sort(whole.columns[:-1], nulls_last=True)


def shards(frame: pl.LazyFrame, hashed: pl.Expr, rows: int) -> list[pl.LazyFrame]:
    """Divide a frame of about so many ``rows``, so that equal hashes stay together.

    Aggregating one shard at a time bounds the memory for a key with millions of values.
    """
    count = math.ceil(rows / capacity.shard_rows)
    if count < 2:
        return [frame]
    return [frame.filter(hashed % count == shard) for shard in range(count)]


def other_frame(option: str, frame: object, *, or_profile: bool = False) -> AnyFrame:
    """Return an option that takes a second table as a Polars frame, or raise.

    ``or_profile`` makes the error message say that the option also takes a `Profile`.
    """
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame
    pyarrow = sys.modules.get("pyarrow")  # Not imported here: a user who has such a table did so.
    if pyarrow and isinstance(frame, pyarrow.Table | pyarrow.RecordBatch):
        return pl.DataFrame(frame)
    if or_profile and isinstance(frame, str | os.PathLike) and str(frame).endswith(".json"):
        hint = "Load a saved profile with imb.Profile.from_json."
    else:
        hint = "Convert it with pl.from_pandas, or read it with pl.scan_parquet."
    takes = f"{'a Profile, ' * or_profile}a Polars frame or a PyArrow table"
    raise ImbalanceError(f"{option}= must be {takes}; got {type_name(frame)}. {hint}")


def in_parallel(job: Callable[[int], Result], count: int, at_once: int) -> Iterator[Result]:
    """Yield ``job(i)`` for each ``i`` below ``count``, holding ``at_once`` results at most."""
    for first in range(0, count, at_once):
        yield from parallel_map(job, range(first, min(first + at_once, count)))


def _partitioned(hashes: Measure, partitions: int, batch: pl.DataFrame) -> list[Words]:
    """Return a batch's hashes, divided into partitions by their first 16 bits."""
    values = hashes(batch)
    numbers = ((values >> 48) * partitions >> 16).astype(np.min_scalar_type(partitions - 1))
    ends = np.bincount(numbers, minlength=partitions).cumsum()
    return np.split(values[numbers.argsort(kind="stable")], ends[:-1])


def _runs(partitioned: Iterable[list[Words]]) -> Iterator[list[list[Words]]]:
    """Gather batches into runs, so that what is written to the spool is not too small."""
    pending, size = [], 0
    for partitions in partitioned:
        pending.append(partitions)
        size += sum(map(len, partitions))
        if size >= 2 * capacity.held_values:
            yield pending
            pending, size = [], 0
    if pending:
        yield pending
