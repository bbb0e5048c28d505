"""One resample from start to end. Eager and lazy frames take the same steps.

The input is read to count the classes, to hold the rows that the strategy needs, and to pass on
the rows that stay. Only that last read happens while a lazy query runs.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from imbalance_plugin.errors import Warn
from imbalance_plugin.frames.spool import Spool
from imbalance_plugin.frames.strata import Strata
from imbalance_plugin.lazy import Frame, batches, deferred, streamed
from imbalance_plugin.plugins.strategy import Chain, Strategy
from imbalance_plugin.resample import safeguards
from imbalance_plugin.resample.class_sizes import ClassSizes
from imbalance_plugin.resample.plan import Plan
from imbalance_plugin.resample.request import Request, checked_requests
from imbalance_plugin.resample.source import FrameSource

BATCH_CELLS = 2**21
"""A lazy query builds this many values at a time, and holds an input this small whole."""


def resample(frame: Frame, target: str, strategy: str | Strategy | Chain, **options: Any) -> Frame:
    requests = checked_requests(frame.collect_schema(), target, strategy, **options)
    if isinstance(frame, pl.LazyFrame):
        return deferred(requests[-1].result_schema, functools.partial(_lazily, frame, requests))
    return _in_memory(frame, requests)


def _in_memory(frame: pl.DataFrame, requests: list[Request]) -> pl.DataFrame:
    with requests[0].caller.gathering() as warn:
        for request in requests:
            source = FrameSource(frame, Strata.of(frame, request.strata_columns))
            class_sizes = _class_sizes(source, request, warn)
            safeguards.refuse_too_much_memory(frame, class_sizes)
            plan = Plan.of(source, request, class_sizes, warn, batch_rows=None)
            result = _batches(source, request, plan, request.result_schema.names())
            frame = pl.concat(result, rechunk=False)
    return frame


def _lazily(frame: pl.LazyFrame, requests: list[Request]) -> pl.LazyFrame:
    if len(requests) > 1:
        return _in_memory(frame.collect(), requests).lazy()
    (request,) = requests
    source = _counted(frame, request)
    batch_rows = max(1, BATCH_CELLS // len(request.schema))
    with request.caller.gathering() as warn:
        plan = Plan.of(source, request, _class_sizes(source, request, warn), warn, batch_rows)
    return streamed(request.result_schema, functools.partial(_batches, source, request, plan))


def _counted(frame: pl.LazyFrame, request: Request) -> FrameSource:
    """Count the strata, and fix the input to a single read where that is cheap or called for."""
    if request.strategy.needs != "all":
        if request.adds_provenance:  # Row numbers mean nothing if each read has its own order.
            frame = Spool(batches(frame)).lazy(request.schema)
        strata = Strata.of(frame, request.strata_columns)
        if strata.counts.sum() * len(request.schema) > BATCH_CELLS:
            return FrameSource(frame, strata)
    table = frame.collect()
    return FrameSource(table, Strata.of(table, request.strata_columns))


def _class_sizes(source: FrameSource, request: Request, warn: Warn) -> ClassSizes:
    class_sizes = ClassSizes.of(source.strata, request, warn)
    safeguards.refuse_too_many_rows(class_sizes)
    return class_sizes


def _batches(
    source: FrameSource, request: Request, plan: Plan, columns: Sequence[str]
) -> Iterator[pl.DataFrame]:
    """Yield these columns of the rows that stay, and then of the new rows."""
    holds_all = request.strategy.needs == "all"
    yield from source.staying(
        columns, plan.kept, in_row_order=holds_all, numbered=request.adds_provenance
    )
    for recipes in plan.recipes.batches():
        yield plan.builder.rows(recipes, columns)
