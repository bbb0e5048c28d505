"""Turn an assignment into frames, at once or when a lazy query runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl

from imbalance_plugin.lazy import Frame, deferred
from imbalance_plugin.split.assignment import assign
from imbalance_plugin.split.lazy_input import Reread, Snapshot
from imbalance_plugin.split.outputs import EarlierRows, Marked, OtherParts, Output, Part
from imbalance_plugin.split.request import SplitRequest
from imbalance_plugin.split.sizes import Sizes
from imbalance_plugin.table.names import Names, new_column
from imbalance_plugin.table.table import FrameTable


def split(frame: Frame, target: Names, test_size: float, **options: Any) -> tuple[Frame, Frame]:
    request = SplitRequest.of(frame.collect_schema(), Sizes.hold_out(test_size), target, **options)
    train, test = _results(frame, request, [Part(0), Part(1)])
    return train, test


def with_split(frame: Frame, target: Names, sizes: object, name: str, **options: Any) -> Frame:
    request = SplitRequest.of(frame.collect_schema(), Sizes.named(sizes), target, **options)
    names = pl.Series(request.sizes.names, dtype=pl.Enum(request.sizes.names))
    return _results(frame, request, [Marked(new_column(frame.collect_schema(), name), names)])[0]


def folds(frame: Frame, target: Names, k: int, **options: Any) -> list[tuple[Frame, Frame]]:
    request = SplitRequest.of(frame.collect_schema(), Sizes.folds(k), target, **options)
    train = OtherParts if request.time is None else EarlierRows
    results = _results(frame, request, [kind(i) for i in range(k) for kind in (train, Part)])
    return list(zip(results[::2], results[1::2], strict=True))


def with_fold(frame: Frame, target: Names, k: int, name: str, **options: Any) -> Frame:
    request = SplitRequest.of(frame.collect_schema(), Sizes.folds(k), target, **options)
    marked = Marked(new_column(frame.collect_schema(), name), pl.Series(range(k), dtype=pl.Int32))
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
    sizes = Sizes.sample(n, fraction)
    request = SplitRequest.of(frame.collect_schema(), sizes, target, time=None, gap=None, **options)
    return _results(frame, request, [Part(1)])[0]


def _results(frame: Frame, request: SplitRequest, outputs: Sequence[Output]) -> list[Frame]:
    if isinstance(frame, pl.DataFrame):
        deciding = frame[request.schema.names()]
        rule = assign(FrameTable(deciding), request).rule
        parts = rule.reader()(deciding)
        return [output.select(frame, deciding, parts, rule) for output in outputs]
    needs_snapshot = not request.key and request.sizes.kind != "sample"
    source = Snapshot(request) if needs_snapshot else Reread(request)
    schemas = [pl.Schema({**frame.collect_schema(), **output.added}) for output in outputs]
    return [
        deferred(schema, source.plan, frame, schema, output)
        for schema, output in zip(schemas, outputs, strict=True)
    ]
