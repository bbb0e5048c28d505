"""Make the profile of a table: read the kinds, summarize the rows, and measure the periods."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Literal

import numpy as np
import polars as pl

from imbalance_plugin.columns import labels
from imbalance_plugin.columns.choice import ADDED_COLUMNS, FeatureChoice, Features, Kind, Kinds
from imbalance_plugin.columns.dtypes import MOMENTS, TIMES_OF_DAY, dtype_name, is_measurable
from imbalance_plugin.columns.periods import Clock, validate_time
from imbalance_plugin.columns.privacy import MANY_LEVELS
from imbalance_plugin.columns.roles import grouping, segment_columns
from imbalance_plugin.columns.row_weights import WeightOption, weight_column, weight_in_force
from imbalance_plugin.columns.schema.inference import InferredColumn, InferredSchema
from imbalance_plugin.columns.schema.proposals import names_individuals, proposal
from imbalance_plugin.errors import Caller, ImbalanceError
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.profile.frequent_items import WORKING_LEVELS
from imbalance_plugin.profile.history import (
    FEWEST_PERIODS,
    FEWEST_ROWS,
    MOST_PERIODS,
    History,
    Statistic,
    marks_of,
)
from imbalance_plugin.profile.measures import Counting, class_means, measure_sample
from imbalance_plugin.profile.pairs import find_pairs
from imbalance_plugin.profile.profile import Profile
from imbalance_plugin.profile.relations import Relations, notable_labels
from imbalance_plugin.profile.scan import SummaryPlan, summarize_table
from imbalance_plugin.profile.stratified_sample import (
    NotableClasses,
    PeriodCounts,
    Periods,
    Sample,
    class_counts,
    surveyed,
)
from imbalance_plugin.profile.summary import ColumnSchema, Summary
from imbalance_plugin.related.features import infer_features
from imbalance_plugin.related.search import find_group_column
from imbalance_plugin.table.names import Names
from imbalance_plugin.table.table import FrameTable, Table

WHOLE_TABLE = Periods(None, np.empty(0), np.zeros(1, np.int64))

_MARKED_COLUMNS = 3
_FEW_FLOATS = 100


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
    time: str | None = None
    every: str | timedelta | float | None = None
    looks_for_tie: bool = False

    @classmethod
    def checked(
        cls,
        schema: pl.Schema,
        target: str | None,
        *,
        features: Features | None,
        kinds: Kinds | None,
        segments: Names | None,
        group: Names | Literal[False] | None,
        weight: WeightOption,
        time: str | None = None,
        every: str | timedelta | float | None = None,
    ) -> ProfileRequest:
        target = None if target is None else labels.label_column(schema, target)
        validate_time(schema, time, every, target)
        groups = grouping(schema, "group", group or None, target)
        choice = FeatureChoice.checked(
            schema,
            target=target,
            features=features,
            kinds=kinds,
            excluded=[*groups, time, weight_column(schema, weight, target)],
        )
        chosen = segment_columns(schema, segments, target)
        return cls(choice, chosen, groups, weight, Caller.find(), time, every, group is None)

    def columns(self, table: Table) -> Summary:
        """Read only what is known of each feature alone."""
        plan = self._plan(table, infer_features(table, self.choice))
        return _with_exact_integers(table, plan, summarize_table(table, plan)).shrunk()

    def summary(self, table: Table) -> Summary:
        """Read the table into all that its profile holds."""
        schema, target = table.schema, self.choice.target
        inferred = infer_features(table, self.choice)
        plan = self._plan(table, inferred)
        clock = None if self.time is None else Clock.of(table, self.time, self.every)
        classes = NotableClasses(target, notable_labels(class_counts(table, target)))
        census = PeriodCounts.of(table, clock, classes, MOST_PERIODS)
        times = [name for name in self._outlined(schema) if schema[name] in MOMENTS]
        moments = [name for name in times if schema[name] in TIMES_OF_DAY and clock]
        tie = (
            table.once(find_group_column, target)
            if self.looks_for_tie and target is not None
            else None
        )
        # A history shows how days differ. An entity still decides what may be saved.
        has_history = np.count_nonzero(census.rows >= FEWEST_ROWS) >= FEWEST_PERIODS
        if tie and not (self.group or (has_history and tie.kind == "day")):
            plan = replace(plan, tie=tie)
        summary, sample = surveyed(table, plan, census, census.periods(), moments)
        summary = _with_exact_integers(table, plan, summary)

        features = [name for name in sample.places if name in plan.kinds and name != target]
        means = class_means(sample, summary.class_statistics())
        summary = replace(summary, relations=Relations(find_pairs(sample, target, features), means))
        keys = self._keys(inferred, plan)
        times = list(dict.fromkeys([*times, *census.periods().columns]))
        counting = Counting(WHOLE_TABLE, plan.weights, [*keys, *times], {}, keys)
        found = counting.measure(table, census.totals.sum())[0].figures
        known = {key: float(each[0]) for key, each in found.items() if np.isfinite(each[0])}
        known |= {
            Statistic("nulls", name): column.nulls / column.rows
            for name, column in summary.columns.items()
            if column.rows
        }
        outlines = {
            name: ColumnSchema(
                dtype_name(schema[name]),
                *(known.get(Statistic(topic, name)) for topic in ("nulls", "repeats")),
            )
            for name in self._outlined(schema)
        }
        summary = replace(summary, outlines=outlines)
        if clock is not None:
            summary = replace(summary, history=_history(table, plan, summary, census, sample))
        return summary.shrunk()

    def _plan(self, table: Table, inferred: InferredSchema) -> SummaryPlan:
        choice, target = self.choice, self.choice.target
        kinds: dict[str, Kind] = dict.fromkeys(
            self.segments if target is None else (target, *self.segments), "category"
        )
        for name, dtype in choice.schema.items():
            if name in choice.candidates:
                # An embedding with an infinite entry has no distance, but it has a distribution.
                kind = "embedding" if dtype == pl.Array else inferred[name].kind
                kinds.setdefault(name, "carried" if self._is_key(inferred[name]) else kind)
            elif dtype == pl.Null and choice.by_default and name not in self.group:
                kinds.setdefault(name, "continuous")  # It may be a feature on another day.
        weights = weight_in_force(table, self.weight, target, self.caller)
        declared = frozenset(name for name, kind in choice.kinds.items() if kind == "category")
        return SummaryPlan(kinds, target, self.segments, self.group, weights, declared=declared)

    def _is_key(self, column: InferredColumn) -> bool:
        """Return whether it is an identifier with so many values that each table has new ones."""
        has_many = column.levels is None or column.levels > MANY_LEVELS
        return self.choice.by_default and column.identifies is not None and has_many

    def _outlined(self, schema: pl.Schema) -> list[str]:
        return [name for name in schema if name not in (*ADDED_COLUMNS, self.weight)]

    def _keys(self, inferred: InferredSchema, plan: SummaryPlan) -> list[str]:
        """Return the identifiers that are not compared as features."""
        return [
            name
            for name in self._outlined(self.choice.schema)
            if plan.kinds.get(name, "carried") == "carried"
            and name not in (self.time, *self.choice.declined)
            and is_measurable(self.choice.schema[name])
            and (
                (name in inferred.columns and inferred[name].identifies)
                or (name not in self.choice.candidates and proposal(name) == "identifier")
                or name in self.group
            )
        ]


def _with_exact_integers(table: Table, plan: SummaryPlan, summary: Summary) -> Summary:
    """Count as levels the few whole numbers that are so large that floats would merge them."""
    coarse: dict[str, Kind] = {
        name: "category"
        for name, column in summary.columns.items()
        if column.levels is None
        and column.dtype.is_integer()
        and column.numbers is not None
        and len(column.numbers.knots) <= _FEW_FLOATS
        and np.abs(column.numbers.knots).max() >= 2**53
    }
    if not coarse:
        return summary
    exact = summarize_table(table, replace(plan, kinds=coarse, target=None, segments=()))
    return replace(summary, columns={**summary.columns, **exact.columns})


def _history(
    table: Table, plan: SummaryPlan, summary: Summary, census: PeriodCounts, sample: Sample
) -> History:
    assert census.clock is not None
    outlines, rows = summary.outlines, census.rows
    keys = summary.identifiers
    nulls = [name for name, outline in outlines.items() if outline.nulls]
    levels = summary.followed_levels()
    repeating = [name for name in keys if outlines[name].repeats]
    # The levels of these may not be saved, and their repeats still tell how many there are.
    people = [*summary.grouped_by, *filter(names_individuals, summary.listed_levels())]
    repeating += [name for name in dict.fromkeys(people) if name not in keys]
    marked = _telling(keys, plan.kinds)
    counting = Counting(census.periods(), plan.weights, nulls, levels, repeating, marked)
    measures, checksums = counting.measure(table, rows.sum())
    for name, outline in outlines.items():
        # Rows without a time are in no period, so each period gets their share of the whole.
        if outline.nulls == 0 or name == census.clock.time:
            measures.put([Statistic("nulls", name)], outline.nulls or 0, rows)
        if name in keys and name not in repeating:
            measures.put([Statistic("repeats", name)], 0, rows)
    related = [*summary.relations.pairs, *summary.class_statistics(1), *summary.bucket_statistics()]
    measure_sample(measures, sample, plan.target, related)
    marks = marks_of(checksums, rows * bool(counting.marked))
    return History(census.clock, census.starts, rows, measures.figures, marks).rounded()


def _telling(keys: Sequence[str], kinds: Mapping[str, Kind]) -> list[str]:
    """Choose a few columns that tell one lot of rows from another."""
    order = ["continuous", "whole", "discrete", "category", "carried", "embedding"]
    others = sorted(kinds, key=lambda name: (order.index(kinds[name]), name))
    return list(dict.fromkeys([*sorted(keys)[:1], *others]))[:_MARKED_COLUMNS]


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
