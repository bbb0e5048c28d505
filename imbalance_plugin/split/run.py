"""Turn an assignment into frames, at once or when a lazy query runs."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints, Mask
from imbalance_plugin.lazy import (
    AnyFrame,
    Frame,
    batches,
    by_position,
    computed,
    deferred,
    step_name,
)
from imbalance_plugin.related.resampled import by_mark, mark_of, mark_parts, refuse_to_split
from imbalance_plugin.split.assignment import assign
from imbalance_plugin.split.request import SplitRequest
from imbalance_plugin.split.rules import Rule
from imbalance_plugin.split.sizes import Sizes
from imbalance_plugin.table.inputs import FixedInput
from imbalance_plugin.table.names import Names, new_column, with_computed
from imbalance_plugin.table.strata import rows_where
from imbalance_plugin.table.table import FrameTable

if TYPE_CHECKING:
    from imbalance_plugin.split.times import ByTime


def split(frame: Frame, target: Names, test_size: float, **options: Any) -> tuple[Frame, Frame]:
    request = SplitRequest.of(frame.collect_schema(), Sizes.hold_out(test_size), target, **options)
    train, test = _results("split", frame, request, [_Part(0), _Part(1)])
    return train, test


def with_split(frame: Frame, target: Names, sizes: object, name: str, **options: Any) -> Frame:
    request = SplitRequest.of(frame.collect_schema(), Sizes.named(sizes), target, **options)
    names = pl.Series(request.sizes.names, dtype=pl.Enum(request.sizes.names))
    marked = _Marked(new_column(frame.collect_schema(), name), names)
    return mark_parts(_results("with_split", frame, request, [marked])[0], name)


def folds(frame: Frame, target: Names, k: int, **options: Any) -> list[tuple[Frame, Frame]]:
    request = SplitRequest.of(frame.collect_schema(), Sizes.folds(k), target, **options)
    results = _results("folds", frame, request, _fold_parts(request))
    return list(zip(results[::2], results[1::2], strict=True))


def fold_rows(
    frame: pl.DataFrame, target: Names, k: int, **options: Any
) -> list[tuple[Ints, Ints]]:
    """Return the numbers of each fold's training and test rows."""
    request = SplitRequest.of(frame.schema, Sizes.folds(k), target, **options)
    places = _Places(frame, request)
    rows = [np.flatnonzero(part.marks(frame, places)) for part in _fold_parts(request)]
    return list(zip(rows[::2], rows[1::2], strict=True))


def _fold_parts(request: SplitRequest) -> list[_Part]:
    train = np.not_equal if request.time is None else np.less_equal
    return [_Part(i, keep) for i in range(len(request.sizes)) for keep in (train, np.equal)]


def with_fold(frame: Frame, target: Names, k: int, name: str, **options: Any) -> Frame:
    request = SplitRequest.of(frame.collect_schema(), Sizes.folds(k), target, **options)
    marked = _Marked(new_column(frame.collect_schema(), name), pl.Series(range(k), dtype=pl.Int32))
    if request.gap is not None:
        request.caller.refuse(
            "gap_not_marked",
            "The fold column marks the test windows. It cannot show the gap, whose rows are "
            "tested in one fold and withheld from the next. Use folds() for the training parts.",
        )
    return mark_parts(_results("with_fold", frame, request, [marked])[0], name)


def sample(
    frame: Frame, target: Names, n: int | None, fraction: float | None, **options: Any
) -> Frame:
    sizes = Sizes.sample(n, fraction)
    request = SplitRequest.of(frame.collect_schema(), sizes, target, time=None, gap=None, **options)
    return _results("sample", frame, request, [_Part(1)])[0]


@dataclass(frozen=True)
class _Part:
    """Selects the rows for which ``keep(part, number)`` is true.

    The training part of a fold by time compares the row's stage instead: the first fold that may
    train on it.
    """

    number: int
    keep: np.ufunc = np.equal

    def of(self, frame: Frame, places: _Places) -> Frame:
        read = places.stages if self.keep is np.less_equal else places.parts
        if (held := places.held) is not None and self.keep is not np.less_equal:
            return rows_where(frame, self.keep(held, self.number))
        marks = computed(
            lambda rows: pl.Series(self.keep(read(rows), self.number)), places.columns, pl.Boolean()
        )
        return frame.filter(marks)

    def marks(self, frame: pl.DataFrame, places: _Places) -> Mask:
        found = places.stages(frame) if self.keep is np.less_equal else places.held
        return np.asarray(self.keep(found, self.number))


@dataclass(frozen=True, eq=False)
class _Marked:
    """All rows, with a column that names their part. It is null for a row that is left out."""

    name: str
    marks: pl.Series

    def of(self, frame: Frame, places: _Places) -> Frame:
        marks = self.marks.extend_constant(None, 1).alias(self.name)
        if (held := places.held) is not None:
            added = {self.name: marks.dtype}
            return by_position(frame, lambda rows, at: rows.hstack([marks.gather(held[at])]), added)
        return with_computed(
            frame,
            self.name,
            lambda rows: marks.gather(places.parts(rows)),
            places.columns,
            marks.dtype,
        )


class _Places:
    """Gives the part of each row.

    The parts are ``held`` in memory, unless a lazy query can compute them from an id or a time.
    """

    def __init__(self, frame: AnyFrame, request: SplitRequest) -> None:
        assignment = assign(FrameTable(frame), request)
        self.columns = request.schema.names()
        self.held: Ints | None = None
        self._rule: Rule | None = assignment.rule
        is_told = request.key or request.stable or request.time is not None
        if isinstance(frame, pl.DataFrame) or not is_told or assignment.request.found:
            parts = map(assignment.rule.reader(), batches(cast(FrameTable, assignment.table).frame))
            self.held = np.concatenate([np.empty(0, np.uint8), *parts])
            if request.time is None:
                self._rule = None  # It may hold another byte for each row.

    def parts(self, rows: pl.DataFrame) -> Ints:
        return cast(Rule, self._rule).reader()(rows)

    def stages(self, rows: pl.DataFrame) -> Ints:
        return cast("ByTime", self._rule).stages(rows)


class _SharedPlaces:
    """Fits the rule of a lazy split. If the input is ``lasting``, all parts share one fit."""

    def __init__(self, request: SplitRequest, lasting: bool) -> None:
        self._arguments = request, lasting
        self._lock = threading.Lock()
        self._places: _Places | None = None

    def plan(self, frame: pl.LazyFrame, output: _Part | _Marked) -> pl.LazyFrame:
        request, lasting = self._arguments
        with self._lock:
            if self._places is None or not lasting:
                self._places = _Places(frame, request)
            return output.of(frame, self._places)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments


def _results(
    method: str, frame: Frame, request: SplitRequest, outputs: Sequence[_Part | _Marked]
) -> list[Frame]:
    if method != "sample" and (evidence := by_mark(mark_of(frame))):
        refuse_to_split(request.caller, evidence)
        request = replace(request, is_resampled=True)
    added = {each.name: each.marks.dtype for each in outputs if isinstance(each, _Marked)}
    schema = pl.Schema({**frame.collect_schema(), **added})
    if isinstance(frame, pl.DataFrame):
        places = _Places(frame, request)
        return [output.of(frame, places) for output in outputs]
    # Parts that are collected one after another must see the same rows, or they would overlap.
    lasting = method != "sample"
    rows = FixedInput(frame, lasting=lasting)
    if request.stable and rows.is_plain:
        # A stable part depends only on the id, so the input need not stay fixed.
        rows, lasting = FixedInput(frame), False
    plan = _SharedPlaces(request, lasting).plan
    targets = request.targets[0] if len(request.targets) == 1 else list(request.targets)
    name = step_name(method, targets, request.seed)
    return [deferred(name, schema, rows.run, plan, frame, output) for output in outputs]
