"""Run a resample on a DataFrame or a LazyFrame: the rows that stay, followed by the new rows.

The input is read up to three times: to count the classes, to hold the rows that the strategy needs,
and to pass on the rows that stay. In a lazy query, the first two reads happen during planning.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from imbalance_plugin.lazy import AnyFrame, Frame, concatenated, deferred, step_name, streamed
from imbalance_plugin.plugin_api.strategy import Chain, Strategy
from imbalance_plugin.related.resampled import mark, mark_of
from imbalance_plugin.resample.parts import refuse_marked_parts
from imbalance_plugin.resample.plan import ResamplePlan
from imbalance_plugin.resample.request import ResampleRequest, checked_requests
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.inputs import row_step
from imbalance_plugin.table.names import collected, selected
from imbalance_plugin.table.samples import fixed_cells, row_cells
from imbalance_plugin.table.table import FrameTable


def resample(frame: Frame, target: str, strategy: str | Strategy | Chain, **options: Any) -> Frame:
    requests = checked_requests(frame.collect_schema(), target, strategy, **options)
    first: ResampleRequest = requests[0]
    refuse_marked_parts(frame, (target, *first.by), first.caller)
    result = _result(frame, target, requests)
    # Mark the result, so that splits and metrics can refuse to test a model on it.
    leaky = (each.strategy_name for each in requests if not _is_unbiased_sample(each))
    if name := next(leaky, mark_of(frame)):
        mark(result, name)
    return result


def _is_unbiased_sample(request: ResampleRequest) -> bool:
    """Return whether a step only drops rows at random: uniformly, or with correcting weights."""
    needs = request.strategy.needs
    is_weighted = needs == "batches" and request.reweight
    return request.strategy.effect == "shrink" and (needs == "counts" or is_weighted)


def _result(frame: Frame, target: str, requests: list[ResampleRequest]) -> Frame:
    if isinstance(frame, pl.DataFrame):
        return _in_memory(frame, requests)
    name = step_name("+".join(each.strategy_name for each in requests), target, requests[0].seed[1])
    holds_all_rows = len(requests) > 1 or requests[0].strategy.needs == "all"
    if holds_all_rows:  # It reads its input once anyway.
        return deferred(name, requests[-1].result_schema, _lazily, frame, requests)
    return row_step(name, requests[-1].result_schema, _lazily, frame, requests)


def _in_memory(frame: pl.DataFrame, requests: list[ResampleRequest]) -> pl.DataFrame:
    extra_columns, inferred = requests[0].extra_columns, None
    frame = frame.with_columns(extra_columns) if extra_columns else frame.clone()
    with requests[0].caller.gathering() as warn:
        for request in requests:
            plan = ResamplePlan.of(FrameTable(frame), request, warn, None, inferred)
            schema = request.result_schema if request is requests[-1] else request.working_schema
            staying = selected(_staying(frame, request, plan), schema.names())
            frame = pl.concat([collected(staying), *_new_rows(plan, schema.names())], rechunk=False)
            inferred = plan.inferred
    return frame


def _lazily(frame: pl.LazyFrame, requests: list[ResampleRequest]) -> pl.LazyFrame:
    if len(requests) > 1:
        return _in_memory(frame.collect(), requests).lazy()
    (request,) = requests
    rows: AnyFrame = frame.with_columns(request.extra_columns) if request.extra_columns else frame
    rows = collected(rows) if request.strategy.needs == "all" else rows
    with request.caller.gathering() as warn:
        # Measuring the text takes a read, which a step that builds no rows can do without.
        cells = fixed_cells(request.schema) if _is_unbiased_sample(request) else row_cells(rows)
        batch_rows = max(1, capacity.built_cells // cells)
        plan = ResamplePlan.of(FrameTable(rows), request, warn, batch_rows)
    schema = request.result_schema
    staying = selected(_staying(rows.lazy(), request, plan), schema.names()).lazy()
    if not plan.recipes:
        return staying
    return concatenated(staying, streamed(schema, functools.partial(_new_rows, plan)))


def _staying(frame: Frame, request: ResampleRequest, plan: ResamplePlan) -> Frame:
    (piece,) = plan.pieces
    return piece.staying(frame, plan.factors, numbered=request.adds_provenance)


def _new_rows(plan: ResamplePlan, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
    for recipes in plan.recipes.batches():
        yield plan.builder.rows(recipes, columns)
