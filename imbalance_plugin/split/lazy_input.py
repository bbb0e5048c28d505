"""Give the parts of a lazy input, which may come in another order on each read."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NoReturn

import numpy as np
import polars as pl

from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.frames.scan import LocalScan
from imbalance_plugin.frames.spool import Spool
from imbalance_plugin.frames.strata import changed, sizes_of
from imbalance_plugin.lazy import batches, streamed
from imbalance_plugin.split.assignment import Assignment, assign
from imbalance_plugin.split.input_changes import Fingerprint, InputChanges
from imbalance_plugin.split.outputs import Output
from imbalance_plugin.split.request import Request

Read = Callable[[Sequence[str]], Iterable[pl.DataFrame]]


class Reread:
    """A lazy input that each collect reads twice: to assign its rows, then to give them."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._changes = InputChanges(request)
        self._last: tuple[Fingerprint, Assignment] | None = None

    def plan(self, frame: pl.LazyFrame, schema: pl.Schema, output: Output) -> pl.LazyFrame:
        request, changes = self._request, self._changes
        if not request.key:
            assignment = _fit(request, Spool(batches(frame, request.schema.names())))
            return _stream(request, schema, output, functools.partial(batches, frame), assignment)
        is_repeat = changes.begin(output)
        deciding, fingerprint = Spool(), Fingerprint()
        for batch in batches(frame, request.schema.names()):
            deciding.append(batch)
            fingerprint += changes.fingerprint(batch)
        changes.compare_parts(output, is_repeat, fingerprint)
        # All parts need the same rule, and fitting it again would repeat its warnings.
        last = self._last
        if last is None or last[0] != fingerprint:
            self._last = last = fingerprint, _fit(request, deciding)
        read = functools.partial(changes.watched_read, frame, fingerprint)
        return _stream(request, schema, output, read, last[1])


class Snapshot:
    """One read of a lazy input, which all parts share.

    Two reads may give the rows in two orders, and parts drawn from each would overlap.
    """

    def __init__(self, request: Request) -> None:
        self._request = request
        self._lock = threading.Lock()
        self._taken: tuple[Read, Assignment] | None = None

    def plan(self, frame: pl.LazyFrame, schema: pl.Schema, output: Output) -> pl.LazyFrame:
        with self._lock:
            if self._taken is None:
                rows, deciding = Spool(), Spool()
                for batch in batches(frame):
                    rows.append(batch)
                    deciding.append(batch[self._request.schema.names()])
                self._taken = rows.batches, _fit(self._request, deciding)
        return _stream(self._request, schema, output, *self._taken)

    def __reduce__(self) -> NoReturn:
        raise ImbalanceError(
            "The parts of a lazy split share a snapshot that lives in this process, so they "
            "cannot be pickled. Pass key= with a column of unique ids, or collect them first."
        )


def _fit(request: Request, deciding: Spool) -> Assignment:
    return assign(LocalScan(deciding or [request.schema.to_frame()]), request)


def _stream(
    request: Request, schema: pl.Schema, output: Output, read: Read, assignment: Assignment
) -> pl.LazyFrame:
    deciding, expected = request.schema.names(), assignment.placed.sum(axis=0)

    def produce(wanted: list[str]) -> Iterator[pl.DataFrame]:
        place, seen = assignment.rule.reader(), np.zeros_like(expected)
        shown = [name for name in wanted if name not in output.added] or deciding[:1]
        for batch in read(list(dict.fromkeys([*shown, *deciding]))):
            parts = place(batch)
            seen += sizes_of(parts, len(seen))[: len(seen)]
            yield output.select(batch[shown], batch, parts, assignment.rule)
        if (seen != expected).any():
            raise changed()

    return streamed(schema, produce)
