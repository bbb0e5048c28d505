"""Turn a generator of batches into a LazyFrame, and a LazyFrame into a generator of batches."""

from __future__ import annotations

import atexit
import contextvars
import functools
import itertools
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from queue import SimpleQueue

import polars as pl

from imbalance_plugin.lazy import polars_api
from imbalance_plugin.lazy.blocking_threads import on_polars_thread
from imbalance_plugin.lazy.polars_api import AnyFrame
from imbalance_plugin.settings import capacity

OUR_NAME = "imbalance"
"""The name of our streams, and the prefix of our steps, in the output of ``explain``."""

_STREAM = "_imbalance_stream"
_BATCHES = "_imbalance_batches"
_FALLBACK_BATCH_ROWS = 2**17  # About the size of a batch of Polars' streaming engine.
_SECONDS_TO_END_READS = 10  # A stuck read delays the exit of the process by no more than this.

Producer = Callable[[list[str]], Iterator[pl.DataFrame]]

_readers: dict[threading.Thread, Callable[[], None]] = {}  # Each with the way to abandon it.


def streamed(schema: pl.Schema, produce: Producer) -> pl.LazyFrame:
    """Return a LazyFrame of the batches that ``produce`` yields, called anew on each read.

    ``produce`` is told which columns are wanted, never none. It may yield more of them.
    """
    if not polars_api.CAN_STREAM:
        names = schema.names()
        return pl.concat([schema.to_frame(), *(batch[names] for batch in produce(names))]).lazy()
    return python_source(schema, lambda columns, *asked: cut(produce(columns), *asked))


def concatenated(*frames: pl.LazyFrame, parallel: bool = True) -> pl.LazyFrame:
    """Concatenate queries of one schema. Streams become one stream, since Polars buffers each."""
    if not all(map(is_stream, frames)):
        return pl.concat(frames, parallel=parallel)

    def read(
        columns: list[str], predicate: pl.Expr | None, limit: int | None
    ) -> Iterator[pl.DataFrame]:
        # A limit counts the rows before the filter, so the filter must then wait.
        early, late = (predicate, None) if limit is None else (None, predicate)
        streams = (getattr(frame, _STREAM)(columns, early, None) for frame in frames)
        return cut(itertools.chain.from_iterable(streams), late, limit)

    return python_source(frames[0].collect_schema(), read)


def cut(
    produced: Iterator[pl.DataFrame], predicate: pl.Expr | None, limit: int | None
) -> Iterator[pl.DataFrame]:
    """Apply the row limit and the filter that Polars pushed down to a stream."""
    while limit != 0 and (batch := next(produced, None)) is not None:
        if limit is not None:
            batch = batch.head(limit)
            limit -= batch.height
        yield batch if predicate is None else batch.filter(predicate)


def python_source(schema: pl.Schema, read: Callable[..., Iterator[pl.DataFrame]]) -> pl.LazyFrame:
    """Make a LazyFrame of the batches that ``read(columns, predicate, limit)`` yields."""
    context = contextvars.copy_context()

    def source(
        wanted: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        wanted = schema.names() if wanted is None else wanted
        needed = {*wanted, *(() if predicate is None else predicate.meta.root_names())}
        columns = [name for name in schema if name in needed] or schema.names()[:1]
        in_context = context.copy().run
        resume = functools.partial(next, read(columns, predicate, limit), None)
        while (batch := in_context(on_polars_thread, resume)) is not None:
            # Polars buffers a number of batches after each stage, whatever their size.
            rows = max(
                1, int(batch.height * capacity.joined_bytes / max(batch.estimated_size(), 1))
            )
            for part in batch.iter_slices(rows):
                yield part[wanted] if wanted else part.drop("*")

    frame = polars_api.register_io_source(source, schema=schema, explain_name=OUR_NAME)
    vars(frame)[_STREAM] = read
    return with_batches(frame, lambda columns: read(columns, None, None))


def with_batches(frame: pl.LazyFrame, produce: Producer) -> pl.LazyFrame:
    """Let `batches` take the rows of this very frame from ``produce``, and not from a query."""
    vars(frame)[_BATCHES] = produce
    return frame


def is_stream(frame: pl.LazyFrame) -> bool:
    """Return whether this very frame is one of our streams."""
    return hasattr(frame, _STREAM)


def batches(
    frame: AnyFrame, columns: Sequence[str] | None = None, *, joins: bool = True
) -> Generator[pl.DataFrame]:
    """Yield a frame's rows in order, holding a few batches at most. A DataFrame is one batch.

    With ``joins=False``, the batches of a query are yielded as they come, however small.
    """
    if isinstance(frame, pl.DataFrame):
        yield frame if columns is None else frame[list(columns)]
        return
    if produce := getattr(frame, _BATCHES, None):
        names = list(frame.collect_schema() if columns is None else columns)
        yield from joined(batch[names] for batch in produce(names) if batch.height)
        return
    query = frame if columns is None else frame.select(pl.selectors.by_name(columns))
    if not polars_api.CAN_STREAM:
        yield from query.collect().iter_slices(_FALLBACK_BATCH_ROWS)
        return
    with closing(_read(query, joins)) as stream:
        yield from stream


def joined(stream: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Join small batches, as text files give, because a step pays a fixed cost for each."""
    pending = _Pending()
    for batch in stream:
        if pending.add(batch):
            yield pending.take()
    if pending.batches:
        yield pending.take()


class _Pending:
    """Small batches that wait to be joined."""

    def __init__(self) -> None:
        self.batches: list[pl.DataFrame] = []
        self._rows, self._bytes = 0, 0.0

    def add(self, batch: pl.DataFrame) -> bool:
        """Add a batch, and return whether there are now enough to join."""
        self.batches.append(batch)
        self._rows += batch.height
        self._bytes += batch.estimated_size()
        return self._rows >= capacity.joined_rows or self._bytes >= capacity.joined_bytes

    def take(self) -> pl.DataFrame:
        # Without a rechunk, which would copy every column for a step that keeps only a few rows.
        whole = pl.concat(self.batches, rechunk=False)
        self.batches, self._rows, self._bytes = [], 0, 0.0
        return whole


def _read(query: pl.LazyFrame, joins: bool) -> Generator[pl.DataFrame]:
    """Run a query on another thread, and yield its batches one at a time.

    Small batches are joined on that thread, since handing one over costs two switches of thread.
    """
    # Not a Queue of size one: Ctrl-C can leave its lock held, and the cleanup would wait for it.
    handover: SimpleQueue[pl.DataFrame | BaseException | None] = SimpleQueue()
    room: SimpleQueue[None] = SimpleQueue()
    room.put(None)
    abandoned, pending = threading.Event(), _Pending()

    def hand_over(item: pl.DataFrame | BaseException | None) -> bool:
        if not abandoned.is_set():
            room.get()
            handover.put(item)
        return abandoned.is_set()

    def take(batch: pl.DataFrame) -> bool:
        if not pending.add(batch) and joins:
            return abandoned.is_set()
        whole = pending.take()
        return on_polars_thread(hand_over, whole) if room.empty() else hand_over(whole)

    def abandon() -> None:
        abandoned.set()
        room.put(None)

    def read() -> None:
        try:
            query.sink_batches(take)
            if pending.batches:
                hand_over(pending.take())
        except BaseException as error:
            hand_over(error)
        else:
            hand_over(None)
        finally:
            del _readers[reader]

    # `collect_batches` would plan on a thread of its own, which lacks our context.
    reader = threading.Thread(target=contextvars.copy_context().run, args=(read,), daemon=True)
    _readers[reader] = abandon
    try:
        reader.start()
        while (item := handover.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            room.put(None)
            yield item
    finally:
        abandon()


@atexit.register
def _end_reads() -> None:
    """Stop unfinished reads at exit: a thread that is still in Polars would abort the process."""
    deadline = time.monotonic() + _SECONDS_TO_END_READS
    while running := [each for each in [*_readers.items()] if each[0].is_alive()]:
        for _, abandon in running:
            abandon()
        running[0][0].join(0.05)
        if time.monotonic() > deadline:
            return
