"""One resample from start to end. Eager and lazy frames take the same steps.

The input is read up to three times: to count the classes, to hold the rows that the strategy
needs, and to pass on the rows that stay. Only the last read happens while a lazy query runs.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.frames.columns import collected, column
from imbalance_plugin.frames.spool import Spool
from imbalance_plugin.frames.strata import Cursor, Strata, rows_where
from imbalance_plugin.lazy import AnyFrame, Frame, batches, deferred, streamed
from imbalance_plugin.neighbors.settings import searching
from imbalance_plugin.plugins.strategy import Chain, Strategy
from imbalance_plugin.resample import cautions, lineage
from imbalance_plugin.resample.builder import Builder
from imbalance_plugin.resample.census import Census
from imbalance_plugin.resample.decision import Decision, Held, decide
from imbalance_plugin.resample.notes import Notes
from imbalance_plugin.resample.recipes import Recipes
from imbalance_plugin.resample.request import Request, checked_requests

BATCH_CELLS = 2**21
"""A lazy query builds this many values at a time, and holds an input this small whole."""


def resample(frame: Frame, target: str, strategy: str | Strategy | Chain, **options: Any) -> Frame:
    requests = checked_requests(frame.collect_schema(), target, strategy, **options)
    if isinstance(frame, pl.LazyFrame):
        return deferred(requests[-1].result_schema, functools.partial(_plan, frame, requests))
    return _in_memory(frame, requests)


def _in_memory(frame: pl.DataFrame, requests: list[Request]) -> pl.DataFrame:
    notes = Notes()
    for request in requests:
        result = _Result.of(frame, request, notes, batch_rows=None)
        frame = pl.concat(result.batches(request.result_schema.names()), rechunk=False)
    notes.warn(request.caller)
    return frame


def _plan(frame: pl.LazyFrame, requests: list[Request]) -> pl.LazyFrame:
    if len(requests) > 1:
        return _in_memory(frame.collect(), requests).lazy()
    (request,), notes = requests, Notes()
    result = _Result.of(frame, request, notes, max(1, BATCH_CELLS // len(request.schema)))
    notes.warn(request.caller)
    return streamed(request.result_schema, result.batches)


@dataclass(frozen=True)
class _Result:
    source: AnyFrame
    request: Request
    strata: Strata
    decision: Decision
    builder: Builder | None

    @classmethod
    def of(cls, frame: AnyFrame, request: Request, notes: Notes, batch_rows: int | None) -> _Result:
        """Decide everything, and find every warning and refusal, without building a row."""
        source, strata = _counted(frame, request)
        census = Census.of(strata, request, notes)
        cautions.refuse_too_many_rows(census)
        if isinstance(frame, pl.DataFrame):
            cautions.refuse_too_much_memory(frame, census)
        cautions.note_mixed_parts(source, request, notes)

        held = _hold(source, request, census)
        with searching(approximate=request.approximate, caller=request.caller):
            decision = decide(request, census, held, Recipes(batch_rows), notes)
        builder = None
        if held is not None:
            cautions.note_numbers_as_text(held.frame, request, notes)
            numbers = decision.encoding.numbers
            bounds = (
                _bounds(source, numbers) if numbers and decision.recipes.leaves_parents else None
            )
            builder = Builder(_parents(held, request), decision.encoding, bounds)
        return cls(source, request, strata, decision, builder)

    def batches(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Yield these columns of the rows that stay, and then of the new rows."""
        for batch in self._staying({*columns, *self.strata.columns}):
            yield batch[list(columns)]
        for recipes in self.decision.recipes.batches():
            assert self.builder is not None
            yield self.builder.rows(recipes, columns)

    def _staying(self, needed: set[str]) -> Iterator[pl.DataFrame]:
        kept = self.decision.kept
        may_change = isinstance(self.source, pl.LazyFrame)
        cursor = Cursor(self.strata)
        start = 0
        for batch in batches(self.source, [name for name in self.request.schema if name in needed]):
            if self.request.adds_provenance:
                numbers = pl.int_range(start, start + batch.height, eager=True)
                batch = lineage.as_originals(batch, numbers)
            start += batch.height
            if kept is not None:
                in_row_order = self.request.strategy.needs == "all"
                batch = rows_where(batch, kept if in_row_order else cursor.look_up(batch, kept))
            elif may_change:
                cursor.advance(batch)
            yield batch
        if may_change:
            cursor.finish()


def _counted(frame: AnyFrame, request: Request) -> tuple[AnyFrame, Strata]:
    """Count the strata. Return them with the input, fixed to one read where that is called for."""
    columns = [*request.by, request.target]
    if isinstance(frame, pl.LazyFrame) and request.strategy.needs != "all":
        if request.adds_provenance:  # Row numbers mean nothing if each read has its own order.
            frame = Spool(batches(frame)).lazy(request.schema)
        strata = Strata.of(frame, columns)
        if strata.counts.sum() * len(request.schema) > BATCH_CELLS:
            return frame, strata
    frame = collected(frame)
    return frame, Strata.of(frame, columns)


def _hold(source: AnyFrame, request: Request, census: Census) -> Held | None:
    """Gather the rows that the strategy looks at or copies."""
    if request.strategy.needs == "all":
        frame = collected(source)
        return Held(frame, census.strata.codes(frame))
    growing = np.flatnonzero(census.growing()).astype(np.min_scalar_type(len(census.strata)))
    if not len(growing):
        return None
    cursor = Cursor(census.strata)
    frames, strata, numbers = [], [], []
    start = 0
    for batch in batches(source):
        codes = cursor.advance(batch)
        rows = np.flatnonzero(np.isin(codes, growing, kind=None if len(growing) > 8 else "sort"))
        frames.append(batch.gather(rows))
        strata.append(codes[rows])
        numbers.append(rows + start)
        start += batch.height
    cursor.finish()
    return Held(pl.concat(frames, rechunk=True), np.concatenate(strata), np.concatenate(numbers))


def _parents(held: Held, request: Request) -> pl.DataFrame:
    if not request.adds_provenance:
        return held.frame
    numbers = np.arange(held.frame.height) if held.numbers is None else held.numbers
    return lineage.as_originals(held.frame, pl.Series(numbers))


def _bounds(source: AnyFrame, names: Sequence[str]) -> pl.DataFrame:
    """Return each column's least value in one row, and its greatest in a second."""
    plain = source.lazy().select(column(name).alias(str(i)) for i, name in enumerate(names))
    ends = plain.select(least=pl.struct(pl.all().min()), most=pl.struct(pl.all().max())).collect()
    return pl.concat(ends.get_columns()).struct.rename_fields(names).struct.unnest()
