"""Turn an assignment into frames, at once or when a lazy query runs."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, cast

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.frames.columns import Names, refuse_clash
from imbalance_plugin.frames.scan import LocalScan
from imbalance_plugin.frames.spool import Spool
from imbalance_plugin.frames.strata import changed, rows_where
from imbalance_plugin.lazy import Frame, batches, deferred, streamed
from imbalance_plugin.split.assignment import Assignment, assign
from imbalance_plugin.split.request import Request
from imbalance_plugin.split.sizes import Sizes

Read = Callable[[Sequence[str]], Iterable[pl.DataFrame]]


def split(frame: Frame, target: Names, test_size: float, **options: Any) -> tuple[Frame, Frame]:
    request = Request.of(frame.collect_schema(), Sizes.hold_out(test_size), target, **options)
    train, test = _results(frame, request, [_Part(0), _Part(1)])
    return train, test


def with_split(frame: Frame, target: Names, sizes: object, name: str, **options: Any) -> Frame:
    request = Request.of(frame.collect_schema(), Sizes.named(sizes), target, **options)
    names = pl.Series(request.sizes.names, dtype=pl.Enum(request.sizes.names))
    return _results(frame, request, [_Marked.of(frame.collect_schema(), name, names)])[0]


def folds(frame: Frame, target: Names, k: int, **options: Any) -> list[tuple[Frame, Frame]]:
    request = Request.of(frame.collect_schema(), Sizes.folds(k), target, **options)
    train = _Others if request.time is None else _Past
    results = _results(frame, request, [kind(i) for i in range(k) for kind in (train, _Part)])
    return list(zip(results[::2], results[1::2], strict=True))


def with_fold(frame: Frame, target: Names, k: int, name: str, **options: Any) -> Frame:
    request = Request.of(frame.collect_schema(), Sizes.folds(k), target, **options)
    marked = _Marked.of(frame.collect_schema(), name, pl.Series(range(k), dtype=pl.Int32))
    if request.gap is not None:
        request.caller.warn(
            "gap_not_marked",
            "The fold column marks the test windows. It cannot show the gap, whose rows are "
            "tested in one fold and withheld from the next. folds() gives the training parts.",
        )
    return _results(frame, request, [marked])[0]


def sample(
    frame: Frame, target: Names, n: int | None, fraction: float | None, **options: Any
) -> Frame:
    request = Request.of(frame.collect_schema(), Sizes.sample(n, fraction), target, **options)
    return _results(frame, request, [_Part(1)])[0]


@dataclass(frozen=True)
class _Part:
    """The rows of one part. ``rows`` are the wanted columns of ``batch``."""

    number: int

    def __call__(
        self, rows: pl.DataFrame, batch: pl.DataFrame, parts: Ints, assignment: Assignment
    ) -> pl.DataFrame:
        return rows_where(rows, self.mask(batch, parts, assignment))

    def mask(self, batch: pl.DataFrame, parts: Ints, assignment: Assignment) -> Any:
        return parts == self.number


class _Others(_Part):
    def mask(self, batch: pl.DataFrame, parts: Ints, assignment: Assignment) -> Any:
        return parts != self.number


class _Past(_Part):
    def mask(self, batch: pl.DataFrame, parts: Ints, assignment: Assignment) -> Any:
        from imbalance_plugin.split.times import ByTime

        return cast(ByTime, assignment.rule).stages(batch) <= self.number


@dataclass(frozen=True)
class _Marked:
    """All rows, with a column that names their part."""

    marks: pl.Series

    @classmethod
    def of(cls, schema: pl.Schema, name: object, marks: pl.Series) -> _Marked:
        if not isinstance(name, str):
            raise ImbalanceError(f"name must be the name of the new column; got {name!r}.")
        refuse_clash(schema, [name])
        return cls(marks.extend_constant(None, 1).alias(name))

    def __call__(
        self, rows: pl.DataFrame, batch: pl.DataFrame, parts: Ints, assignment: Assignment
    ) -> pl.DataFrame:
        return rows.hstack([self.marks.alias("").gather(parts).alias(self.marks.name)])


def _results(frame: Frame, request: Request, outputs: Sequence[_Part | _Marked]) -> list[Frame]:
    if isinstance(frame, pl.DataFrame):
        deciding = frame[request.schema.names()]
        assignment = assign(LocalScan([deciding]), request)
        parts = assignment.rule.reader()(deciding)
        return [output(frame, deciding, parts, assignment) for output in outputs]
    needs_snapshot = not request.key and request.sizes.kind != "sample"
    source = (_Snapshot if needs_snapshot else _Source)(frame, request)
    results = []
    for output in outputs:
        schema = pl.Schema(frame.collect_schema())
        if isinstance(output, _Marked):
            schema[output.marks.name] = output.marks.dtype
        results.append(deferred(schema, functools.partial(source.plan, schema, output)))
    return results


class _Source:
    """A lazy input that each collect reads twice: to assign its rows, then to give them."""

    def __init__(self, frame: pl.LazyFrame, request: Request) -> None:
        self._frame = frame
        self._request = request
        self._last: tuple[int, Assignment] | None = None

    def plan(self, schema: pl.Schema, output: _Part | _Marked) -> pl.LazyFrame:
        read, assignment = self._prepare()
        own, deciding = self._frame.collect_schema(), self._request.schema
        expected = assignment.placed.sum(axis=0)

        def produce(wanted: list[str]) -> Iterator[pl.DataFrame]:
            place, seen = assignment.rule.reader(), np.zeros_like(expected)
            shown = [name for name in wanted if name in own] or deciding.names()[:1]
            for batch in read(list(dict.fromkeys([*shown, *deciding]))):
                parts = place(batch)
                seen += np.bincount(parts, minlength=len(seen))[: len(seen)]
                yield output(batch[shown], batch, parts, assignment)
            if (seen != expected).any():
                raise changed()

        return streamed(schema, produce)

    def _prepare(self) -> tuple[Read, Assignment]:
        deciding = Spool(batches(self._frame, self._request.schema.names()))
        read = functools.partial(batches, self._frame)
        if not self._request.key:
            return read, self._assign(deciding)
        # The parts of a keyed split need the same rule, unless the rows changed between them.
        digest = sum(LocalScan(deciding).map(_digest)) % 2**64
        last = self._last
        if last is None or last[0] != digest:
            self._last = last = digest, self._assign(deciding)
        return read, last[1]

    def _assign(self, deciding: Spool) -> Assignment:
        if not len(deciding):
            deciding.append(self._request.schema.to_frame())
        return assign(LocalScan(deciding), self._request)


def _digest(batch: pl.DataFrame) -> int:
    """Sum the rows' hashes, which tells other rows from the same rows in another order."""
    return int(batch.hash_rows().to_numpy().sum())


class _Snapshot(_Source):
    """One read of a lazy input, which all parts share.

    Two reads may give the rows in two orders, and parts drawn from each would overlap.
    """

    def __init__(self, frame: pl.LazyFrame, request: Request) -> None:
        super().__init__(frame, request)
        self._lock = threading.Lock()
        self._taken: tuple[Read, Assignment] | None = None

    def _prepare(self) -> tuple[Read, Assignment]:
        with self._lock:
            if self._taken is None:
                rows, deciding = Spool(), Spool()
                for batch in batches(self._frame):
                    rows.append(batch)
                    deciding.append(batch[self._request.schema.names()])
                self._taken = rows.batches, self._assign(deciding)
            return self._taken

    def __reduce__(self) -> NoReturn:
        raise ImbalanceError(
            "The parts of a lazy split share a snapshot that lives in this process, so they "
            "cannot be pickled. Pass key= with a column of unique ids, or collect them first."
        )
