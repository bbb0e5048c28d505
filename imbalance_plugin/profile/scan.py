"""Make the profile of a table: read the kinds, then summarize the rows in bounded memory."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns import labels
from imbalance_plugin.columns.choice import FeatureChoice, Features, Kind, Kinds
from imbalance_plugin.columns.dtypes import TEXT, as_matrix, unpacked_names
from imbalance_plugin.columns.reading import read_columns
from imbalance_plugin.columns.roles import group_key, grouping, segment_columns
from imbalance_plugin.columns.row_weights import (
    RowWeights,
    WeightOption,
    weight_column,
    weight_in_force,
)
from imbalance_plugin.errors import Caller, ImbalanceError
from imbalance_plugin.lazy import AnyFrame, batches
from imbalance_plugin.profile.column import Clustering, Column, Weighing, correlation_of_numbers
from imbalance_plugin.profile.levels import STORED_LEVELS, WORKING_LEVELS, LevelCounter
from imbalance_plugin.profile.numbers import Numbers, with_batch
from imbalance_plugin.profile.profile import Profile
from imbalance_plugin.profile.summary import Summary
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.names import Names, known_values, series
from imbalance_plugin.table.samples import row_bytes, uniform_sample
from imbalance_plugin.table.table import FrameTable, Table
from imbalance_plugin.threads import parallel_map

_BATCH_CELLS = 2**22

_BATCH_BYTES = 2**24
_FEWEST_ROWS = 2**12
_TICKS_A_SECOND = {"ns": 1e9, "us": 1e6, "ms": 1e3}


@dataclass(frozen=True)
class SummaryPlan:
    """What to summarize. ``kinds`` names every column, the target and the segments too."""

    kinds: Mapping[str, Kind]
    target: str | None = None
    segments: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    weights: RowWeights | None = None


def summarize(frame: AnyFrame, plan: SummaryPlan) -> Summary:
    """Read a frame, or one piece of a table. Rows that weigh nothing are left out."""
    schema = frame.collect_schema()
    readers = [
        _ColumnReader(name, schema[name], kind, plan.weights is not None)
        for name, kind in plan.kinds.items()
    ]
    pairs = {name: LevelCounter() for name in plan.segments if plan.target is not None}
    names = list(dict.fromkeys([*plan.kinds, *([plan.weights.column] if plan.weights else [])]))
    rows = 0
    for batch in _equal_batches(frame, names or schema.names()[:1]):
        weights = None
        if plan.weights is not None:
            weights = pl.Series(plan.weights.of(batch))
            batch, weights = batch.filter(weights > 0), weights.filter(weights > 0)
        rows += batch.height
        parallel_map(functools.partial(_ColumnReader.add, batch=batch, weights=weights), readers)
        for name, counter in pairs.items():
            counter.add(_pairs(batch, name, str(plan.target)), weights)
    summary = Summary(
        rows,
        {reader.name: reader.column() for reader in readers},
        plan.target,
        plan.segments,
        {name: counter.levels() for name, counter in pairs.items()},
        plan.group,
        plan.weights.mean if plan.weights else None,
    )
    return _with_clustering(summary, frame) if plan.group and rows else summary


def as_floats(column: pl.Series) -> Floats:
    """Return the numbers that a profile keeps of a column that is not text, with NaN for null.

    Times are in seconds, and dates in days. An embedding gives a weighted average of its entries:
    a plain average, or its length, is the same in every row of one that is normalized.
    """
    dtype = column.dtype
    if isinstance(dtype, pl.Array):
        weights = 1 + np.cos(np.arange(dtype.size))
        with np.errstate(invalid="ignore", over="ignore"):
            fraction, exponent = np.frexp((as_matrix(column) * weights).sum(axis=1) / weights.sum())
        # Rounded, so that equal vectors stay equal in another dtype or on another machine.
        return np.asarray(np.ldexp(np.rint(fraction * 2**16), exponent - 16))
    physical = column.to_physical() if dtype.is_temporal() else column
    numbers = (physical if dtype == pl.Float64 else physical.cast(pl.Float64)).to_numpy()
    if isinstance(dtype, pl.Datetime | pl.Duration | pl.Time):
        return np.asarray(numbers / _TICKS_A_SECOND[getattr(dtype, "time_unit", "ns")])
    return numbers


class _ColumnReader:
    def __init__(self, name: str, dtype: pl.DataType, kind: Kind, is_weighted: bool) -> None:
        self.name, self._dtype, self._kind = name, dtype, kind
        self._rows: float = 0
        self._nulls: float = 0
        self._numbers: Numbers | None = None
        self._levels = LevelCounter() if kind == "category" else None
        self._squares = LevelCounter()
        self._weighing = Weighing(0, {}, 0) if is_weighted else None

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
        self._weighing += Weighing(float((each**2).sum()), of_nulls, float(each.max(initial=0)))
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
            and self._weighing + Weighing(0, self._squares.levels().counts, 0),
        )


def bare(dtype: pl.DataType) -> pl.DataType:
    """Drop the details of a dtype that a profile does not store."""
    if dtype == pl.Enum:
        return pl.Enum([])
    return dtype if dtype.is_nested() else dtype.base_type()()


def _nan_as_null(column: pl.Series) -> pl.Series:
    return column.fill_nan(None) if column.dtype.is_float() else column


def _pairs(batch: pl.DataFrame, segment: str, target: str) -> pl.Series:
    both = batch.select(
        level=known_values(batch.schema, segment), label=known_values(batch.schema, target)
    )
    return both.select(
        pl.when(pl.all_horizontal(pl.all().is_not_null())).then(pl.struct(pl.all()))
    ).to_series()


def _equal_batches(frame: AnyFrame, names: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Cut the rows where their number or their text reaches a limit.

    The places follow from the values, so the result never depends on how the rows are stored.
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


def _with_clustering(summary: Summary, frame: AnyFrame) -> Summary:
    """Add how large the groups are, and how alike their rows are in each column.

    A rare class or segment needs every row for that. For a feature, a sample will do.
    """
    schema, group, found = frame.collect_schema(), summary.group, {}
    for name in summary.columns.keys() & {summary.target, *summary.segments}:
        key, levels = known_values(schema, name), _listed(summary.columns[name])
        rows = frame.lazy().filter(key.is_not_null()) if name == summary.target else frame
        found[name] = Clustering.of_levels(rows, key, group, levels, summary.rows)
    if features := [name for name in summary.columns if name not in found]:
        size = Clustering.of_levels(frame, pl.lit(0), group, [0], summary.rows).group_size
        sample, _ = uniform_sample(frame, list(dict.fromkeys([*features, *group])), seed=0)
        for name in features:
            clustering = _in_sample(summary.columns[name], sample, group)
            found[name] = replace(clustering, group_size=size)
    columns = {
        name: replace(each, clustering=found[name]) for name, each in summary.columns.items()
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


def profile(frame: AnyFrame | Table, target: str | None, **options: Any) -> Profile:
    """Read a table, and refuse a target that holds no classes."""
    table = frame if isinstance(frame, Table) else FrameTable(frame)
    summary = ProfileRequest.checked(table.schema, target, **options).summary(table)
    if summary.target is not None:
        _check_classes(summary, summary.target)
    return Profile(summary)


@dataclass(frozen=True)
class ProfileRequest:
    """The options of a profile, checked against the schema."""

    choice: FeatureChoice
    segments: tuple[str, ...]
    group: tuple[str, ...]
    weight: WeightOption
    caller: Caller

    @classmethod
    def checked(
        cls,
        schema: pl.Schema,
        target: str | None,
        *,
        features: Features | None,
        kinds: Kinds | None,
        segments: Names | None,
        group: Names | None,
        weight: WeightOption,
    ) -> ProfileRequest:
        target = None if target is None else labels.label_column(schema, target)
        groups = grouping(schema, "group", group, target)
        choice = FeatureChoice.checked(
            schema,
            target=target,
            features=features,
            kinds=kinds,
            excluded=[*groups, weight_column(schema, weight, target)],
        )
        return cls(choice, segment_columns(schema, segments, target), groups, weight, Caller.find())

    def summary(self, table: Table) -> Summary:
        """Read the table into what its profile holds."""
        choice, target = self.choice, self.choice.target
        readings = read_columns(table, choice)
        kinds: dict[str, Kind] = dict.fromkeys(
            self.segments if target is None else (target, *self.segments), "category"
        )
        for name, dtype in choice.schema.items():
            if name in choice.candidates:
                kinds.setdefault(name, readings[name].kind)
            elif dtype == pl.Null and choice.by_default and name not in self.group:
                kinds.setdefault(name, "continuous")  # It may be a feature on another day.
        weights = weight_in_force(table, self.weight, target, self.caller)
        plan = SummaryPlan(kinds, target, self.segments, self.group, weights)
        return summarize_table(table, plan).shrunk()


def summarize_table(table: Table, plan: SummaryPlan) -> Summary:
    pieces: Iterable[Summary] = table.map(functools.partial(summarize, plan=plan))
    return functools.reduce(operator.add, pieces).with_kinds(plan.kinds)


def _check_classes(summary: Summary, target: str) -> None:
    levels = summary.columns[target].levels
    assert levels is not None
    if levels.rest:
        raise ImbalanceError(
            f"Column {target!r} has over {WORKING_LEVELS:,} different values, so it is an id or a "
            "measurement and not a class label. Leave out the target to profile it as a feature."
        )
    if summary.columns[target].dtype != pl.Enum:
        found, counts = (
            pl.Series([*levels.counts]),
            pl.Series([*levels.counts.values()], strict=False),
        )
        labels.check_classes(target, found, counts, Caller.find(), "count")
