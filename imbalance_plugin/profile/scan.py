"""Summarize each column of a table, in bounded memory."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.columns.choice import Kind
from imbalance_plugin.columns.dtypes import TEXT, unpacked_names
from imbalance_plugin.columns.roles import group_key
from imbalance_plugin.columns.row_weights import (
    RowWeights,
)
from imbalance_plugin.columns.values import as_floats
from imbalance_plugin.lazy import AnyFrame, batches
from imbalance_plugin.profile.column import (
    Clustering,
    Column,
    SquaredWeights,
    correlation_of_numbers,
)
from imbalance_plugin.profile.frequent_items import STORED_LEVELS, LevelCounter
from imbalance_plugin.profile.quantile_sketch import QuantileSketch, with_batch
from imbalance_plugin.profile.summary import Summary
from imbalance_plugin.related.grouping import Grouping
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.names import known_values, series, unused_name
from imbalance_plugin.table.samples import row_bytes, sample_rows
from imbalance_plugin.table.table import FrameTable, Table
from imbalance_plugin.threads import one_blas_thread, parallel_map

# A batch holds up to 32 MB of numbers.
_BATCH_CELLS = 2**22
_BATCH_BYTES = 2**24  # And up to 16 MB of text.
_FEWEST_ROWS = 2**12  # A judgement: with fewer rows, a batch is not worth its overhead.


@dataclass(frozen=True)
class SummaryPlan:
    """What to summarize. ``kinds`` names every column, including the target and the segments.

    ``tie`` is an inferred grouping, which is used if no ``group`` was given. The ``declared``
    columns are those that the user calls categories.
    """

    kinds: Mapping[str, Kind]
    target: str | None = None
    segments: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    weights: RowWeights | None = None
    tie: Grouping | None = None
    declared: frozenset[str] = frozenset()


@one_blas_thread()  # Or the threads of each batch would set that limit anew.
def summarize(
    frame: AnyFrame,
    plan: SummaryPlan,
    *,
    watch: Callable[[pl.DataFrame], None] | None = None,
    also: Sequence[str] = (),
) -> Summary:
    """Read a frame, or one piece of a table. Rows that weigh nothing are left out.

    ``watch`` gets each batch, which holds the columns in ``also`` too.
    """
    schema = frame.collect_schema()
    readers = [
        _ColumnReader(name, schema[name], kind, plan.weights is not None)
        for name, kind in plan.kinds.items()
    ]
    crossed = [plan.target] if plan.target is not None and plan.segments else []
    pairs = {each: LevelCounter() for each in itertools.combinations([*plan.segments, *crossed], 2)}
    weighed = [plan.weights.column] if plan.weights else []
    names = list(dict.fromkeys([*plan.kinds, *weighed, *also]))
    rows = 0
    for batch in _equal_batches(frame, names or schema.names()[:1]):
        weights = None
        if plan.weights is not None:
            weights = pl.Series(plan.weights.of(batch))
            batch, weights = batch.filter(weights > 0), weights.filter(weights > 0)
        rows += batch.height
        jobs = [functools.partial(_add_pairs, *each, batch, weights) for each in pairs.items()]
        jobs += (functools.partial(reader.add, batch, weights) for reader in readers)
        parallel_map(operator.call, jobs)
        # Not on a worker: what it keeps would stop that thread's freed memory from being returned.
        if watch is not None:
            watch(batch)
    summary = Summary(
        rows,
        {x.name: replace(x.column(), is_declared=x.name in plan.declared) for x in readers},
        plan.target,
        plan.segments,
        {names: counter.levels() for names, counter in pairs.items()},
        plan.group,
        plan.weights.mean if plan.weights else None,
    )
    if not (rows and (plan.group or plan.tie)):
        return summary
    are_people = plan.tie is None or plan.tie.kind == "entity"
    summary = _with_clustering(summary, *with_groups(frame, plan.group, plan.tie), are_people)
    return replace(summary, tie=plan.tie.column if plan.tie and are_people else None)


def with_groups(
    frame: AnyFrame, group: tuple[str, ...], tie: Grouping | None
) -> tuple[AnyFrame, tuple[str, ...]]:
    """Return the frame and its group columns. An inferred grouping is added as a column."""
    if group or tie is None:
        return frame, group
    name = unused_name("tie", frame.collect_schema())
    return frame.with_columns(tie.key.alias(name)), (name,)


class _ColumnReader:
    def __init__(self, name: str, dtype: pl.DataType, kind: Kind, is_weighted: bool) -> None:
        self.name, self._dtype, self._kind = name, dtype, kind
        self._rows: float = 0
        self._nulls: float = 0
        self._numbers: QuantileSketch | None = None
        self._levels = LevelCounter() if kind == "category" else None
        self._squares = LevelCounter()
        self._weighing = SquaredWeights(0, {}, 0) if is_weighted else None

    def add(self, batch: pl.DataFrame, weights: pl.Series | None) -> None:
        column = series(batch, self.name)
        if self._kind == "carried" or self._dtype in TEXT:
            is_null = _nan_as_null(column).is_null().to_numpy()
        else:
            floats = as_floats(column)
            is_null = np.isnan(floats)
            if not is_null.all():
                known = ~is_null if is_null.any() else slice(None)
                sizes = None if weights is None else weights.to_numpy()[known]
                self._numbers = with_batch(self._numbers, floats[known], sizes)
        if self._levels is not None:
            self._levels.add(_nan_as_null(column), weights)
        if weights is None or self._weighing is None:
            self._rows += batch.height
            self._nulls += int(np.count_nonzero(is_null))
            return
        each = weights.to_numpy()
        self._rows += float(each.sum())
        self._nulls += float(each[is_null].sum())
        of_nulls = {None: float((each[is_null] ** 2).sum())}
        self._weighing += SquaredWeights(
            float((each**2).sum()), of_nulls, float(each.max(initial=0))
        )
        if self._levels is not None:
            self._squares.add(_nan_as_null(column), weights * weights)

    def column(self) -> Column:
        return Column(
            self.name,
            bare(self._dtype),
            self._kind,
            self._rows,
            self._nulls,
            self._numbers,
            None if self._levels is None else self._levels.levels(),
            weighing=self._weighing
            and self._weighing + SquaredWeights(0, self._squares.levels().counts, 0),
        )


def bare(dtype: pl.DataType) -> pl.DataType:
    """Drop the details of a dtype that a profile does not store."""
    if dtype == pl.Enum:
        return pl.Enum([])
    return dtype if dtype.is_nested() else dtype.base_type()()


def _nan_as_null(column: pl.Series) -> pl.Series:
    return column.fill_nan(None) if column.dtype.is_float() else column


def _add_pairs(
    names: tuple[str, str], counter: LevelCounter, batch: pl.DataFrame, weights: pl.Series | None
) -> None:
    first, second = names
    both = batch.select(
        first=known_values(batch.schema, first), second=known_values(batch.schema, second)
    )
    pairs = pl.when(pl.all_horizontal(pl.all().is_not_null())).then(pl.struct(pl.all()))
    counter.add(both.select(pairs).to_series(), weights)


def _equal_batches(frame: AnyFrame, names: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Yield batches that end where their rows or their bytes of text reach a limit.

    The cuts depend only on the values, so the result never depends on how the rows are stored.
    """
    schema = frame.collect_schema()
    width = sum(len(unpacked_names(name, schema[name])) for name in names)
    size = min(capacity.profile_rows, max(_FEWEST_ROWS, _BATCH_CELLS // max(width, 1)))
    waiting, text = None, np.empty(0, np.int64)
    for part in (part for batch in batches(frame, names) for part in batch.iter_slices(size)):
        waiting = part if waiting is None else pl.concat([waiting, part])
        text = np.append(text, row_bytes(part))
        while (rows := min(size, int(text.cumsum().searchsorted(_BATCH_BYTES)) + 1)) <= len(text):
            yield waiting.head(rows)
            waiting, text = waiting.slice(rows), text[rows:]
    if waiting is not None and waiting.height:
        yield waiting


def _with_clustering(
    summary: Summary, frame: AnyFrame, group: Sequence[str], are_people: bool
) -> Summary:
    """Add the size of the groups, and each column's intraclass correlation.

    The target and the segments are measured on all rows, since they may have rare levels. The
    features are measured on a sample.
    """
    schema, found = frame.collect_schema(), {}
    for name in summary.columns.keys() & {summary.target, *summary.segments}:
        key, levels = known_values(schema, name), _listed(summary.columns[name])
        rows = frame.lazy().filter(key.is_not_null()) if name == summary.target else frame
        found[name] = Clustering.of_levels(rows, key, group, levels, summary.rows)
    if features := [name for name in summary.columns if name not in found]:
        size = Clustering.of_levels(frame, pl.lit(0), group, [0], summary.rows).group_size
        sample = sample_rows(FrameTable(frame), list(dict.fromkeys([*features, *group]))).rows
        for name in features:
            clustering = _in_sample(summary.columns[name], sample, group)
            found[name] = replace(clustering, group_size=size)
    columns = {
        name: replace(each, clustering=replace(found[name], are_people=are_people))
        for name, each in summary.columns.items()
    }
    return replace(summary, columns=columns)


def _in_sample(column: Column, sample: pl.DataFrame, group: Sequence[str]) -> Clustering:
    key = known_values(sample.schema, column.name)
    if column.levels is None:
        key = pl.when(key.is_not_null()).then(True)
    found = Clustering.of_levels(sample, key, group, _listed(column), sample.height)
    if column.levels is not None or column.numbers is None:
        return found
    groups = sample.select(group_key(sample.schema, group)).to_series().to_numpy()
    numbers = as_floats(series(sample, column.name))
    return replace(found, correlation=correlation_of_numbers(numbers, groups))


def _listed(column: Column) -> list[Any]:
    return [*itertools.islice(column.levels.counts if column.levels else (), STORED_LEVELS), None]


def summarize_table(table: Table, plan: SummaryPlan) -> Summary:
    pieces: Iterable[Summary] = table.map(functools.partial(summarize, plan=plan))
    return functools.reduce(operator.add, pieces).with_kinds(plan.kinds)
