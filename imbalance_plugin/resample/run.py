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
from imbalance_plugin.frames.kinds import Readings, columns_to_tally
from imbalance_plugin.frames.strata import Strata
from imbalance_plugin.frames.value_tally import RunningTallies
from imbalance_plugin.lazy import Frame, deferred, streamed
from imbalance_plugin.plugins.strategy import Chain, Strategy
from imbalance_plugin.resample import safeguards
from imbalance_plugin.resample.class_sizes import ClassSizes
from imbalance_plugin.resample.plan import Plan, hold_for_strategy, read_features
from imbalance_plugin.resample.request import Request, checked_requests
from imbalance_plugin.resample.source import FrameSource, Held, SpooledSource

BATCH_CELLS = 2**21
"""A lazy query builds this many values at a time, and holds an input this small whole."""


def resample(frame: Frame, target: str, strategy: str | Strategy | Chain, **options: Any) -> Frame:
    requests = checked_requests(frame.collect_schema(), target, strategy, **options)
    if extra_columns := requests[0].extra_columns:
        frame = frame.with_columns(extra_columns)
    if isinstance(frame, pl.LazyFrame):
        return deferred(requests[-1].result_schema, _lazily, frame, requests)
    return _in_memory(frame, requests)


def _in_memory(frame: pl.DataFrame, requests: list[Request]) -> pl.DataFrame:
    readings = None
    with requests[0].caller.gathering() as warn:
        for request in requests:
            source = FrameSource(frame, Strata.of(frame, request.strata_columns))
            class_sizes = _class_sizes(source, request, warn)
            safeguards.refuse_too_much_memory(frame, class_sizes)
            if readings is None:
                readings = read_features(source, requests)
                warn = safeguards.minding_amounts(source.strata, request, warn)
            held = hold_for_strategy(source, request, class_sizes)
            plan = Plan.of(source, request, class_sizes, held, readings, warn, batch_rows=None)
            schema = request.result_schema if request is requests[-1] else request.working_schema
            frame = pl.concat(_batches(source, request, plan, schema.names()), rechunk=False)
    return frame


def _lazily(frame: pl.LazyFrame, requests: list[Request]) -> pl.LazyFrame:
    if len(requests) > 1:
        return _in_memory(frame.collect(), requests).lazy()
    (request,) = requests
    source = _counted(frame, request)
    batch_rows = max(1, BATCH_CELLS // request.row_cells)
    with request.caller.gathering() as warn:
        class_sizes = _class_sizes(source, request, warn)
        warn = safeguards.minding_amounts(source.strata, request, warn)
        held, readings = _held_and_readings(source, request, class_sizes)
        plan = Plan.of(source, request, class_sizes, held, readings, warn, batch_rows)
    return streamed(request.result_schema, functools.partial(_batches, source, request, plan))


def _held_and_readings(
    source: FrameSource, request: Request, class_sizes: ClassSizes
) -> tuple[Held | None, Readings]:
    """Hold the rows that the strategy needs, and learn the kinds in that same read."""
    if request.strategy.needs == "grown" and len(growing := class_sizes.growing()):
        running = RunningTallies(*columns_to_tally(request.choice))
        held = source.hold(growing, running)
        return held, read_features(source, [request], running.tallies)
    return hold_for_strategy(source, request, class_sizes), read_features(source, [request])


def _counted(frame: pl.LazyFrame, request: Request) -> FrameSource:
    """Count the strata, and fix the input to a single read where that is cheap or called for."""
    if request.strategy.needs != "all":
        if _relies_on_row_order(request):
            source: FrameSource = SpooledSource.of(frame, request.strata_columns)
        else:
            source = FrameSource(frame, Strata.of(frame, request.strata_columns))
        if source.strata.counts.sum() * request.row_cells > BATCH_CELLS:
            return source
        frame = source.frame.lazy()
    table = frame.collect()
    return FrameSource(table, Strata.of(table, request.strata_columns))


def _relies_on_row_order(request: Request) -> bool:
    """Tell whether the result would be wrong if each read of the input had an order of its own."""
    sums_kept_rows = request.reweight and request.has_weights and request.strategy.effect != "grow"
    return request.adds_provenance or request.strategy.needs == "batches" or sums_kept_rows


def _class_sizes(source: FrameSource, request: Request, warn: Warn) -> ClassSizes:
    class_sizes = ClassSizes.of(source.strata, request, warn)
    safeguards.refuse_too_many_rows(class_sizes)
    return class_sizes


def _batches(
    source: FrameSource, request: Request, plan: Plan, columns: Sequence[str]
) -> Iterator[pl.DataFrame]:
    """Yield these columns of the rows that stay, and then of the new rows."""
    yield from source.staying(columns, plan.kept, plan.factors, numbered=request.adds_provenance)
    for recipes in plan.recipes.batches():
        yield plan.builder.rows(recipes, columns)
