"""One resample from start to end.

The input is read to count the classes, to hold the rows that the strategy needs, and to pass on
the rows that stay. Only that last read happens while a lazy query runs.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from imbalance_plugin.lazy import AnyFrame, Frame, deferred, streamed
from imbalance_plugin.plugin_api.strategy import Chain, Strategy
from imbalance_plugin.resample.plan import ResamplePlan
from imbalance_plugin.resample.request import ResampleRequest, checked_requests
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.names import collected
from imbalance_plugin.table.strata import count_strata
from imbalance_plugin.table.table import FrameTable


def resample(frame: Frame, target: str, strategy: str | Strategy | Chain, **options: Any) -> Frame:
    requests = checked_requests(frame.collect_schema(), target, strategy, **options)
    if extra_columns := requests[0].extra_columns:
        frame = frame.with_columns(extra_columns)
    if isinstance(frame, pl.LazyFrame):
        return deferred(requests[-1].result_schema, _lazily, frame, requests)
    return _in_memory(frame, requests)


def _in_memory(frame: pl.DataFrame, requests: list[ResampleRequest]) -> pl.DataFrame:
    readings = None
    with requests[0].caller.gathering() as warn:
        for request in requests:
            plan = ResamplePlan.of(FrameTable(frame), request, warn, None, readings)
            schema = request.result_schema if request is requests[-1] else request.working_schema
            frame = pl.concat(_batches(frame, request, plan, schema.names()), rechunk=False)
            readings = plan.readings
    return frame


def _lazily(frame: pl.LazyFrame, requests: list[ResampleRequest]) -> pl.LazyFrame:
    if len(requests) > 1:
        return _in_memory(frame.collect(), requests).lazy()
    (request,) = requests
    table, batch_rows = _table(frame, request), max(1, capacity.built_cells // request.row_cells)
    with request.caller.gathering() as warn:
        plan = ResamplePlan.of(table, request, warn, batch_rows)
    return streamed(request.result_schema, functools.partial(_batches, table.frame, request, plan))


def _table(frame: pl.LazyFrame, request: ResampleRequest) -> FrameTable:
    """Fix the input to a single read where that is cheap or called for."""
    table = FrameTable(frame)
    if request.strategy.needs != "all":
        table = table.read_once() if _relies_on_row_order(request) else table
        strata, _ = table.once(count_strata, request.strata_columns)
        if strata.counts.sum() * request.row_cells > capacity.built_cells:
            return table
    return FrameTable(collected(table.frame))


def _relies_on_row_order(request: ResampleRequest) -> bool:
    """Tell whether the result would be wrong if each read of the input had an order of its own."""
    sums_kept_rows = request.reweight and request.has_weights and request.strategy.effect != "grow"
    return request.adds_provenance or request.strategy.needs == "batches" or sums_kept_rows


def _batches(
    frame: AnyFrame, request: ResampleRequest, plan: ResamplePlan, columns: Sequence[str]
) -> Iterator[pl.DataFrame]:
    """Yield these columns of the rows that stay, and then of the new rows."""
    (piece,) = plan.pieces
    yield from piece.staying(frame, columns, plan.factors, numbered=request.adds_provenance)
    for recipes in plan.recipes.batches():
        yield plan.builder.rows(recipes, columns)
