"""Make the profile of a table: read the kinds, summarize the rows, and measure the periods."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Literal

import numpy as np
import polars as pl

from imbalance_plugin.columns import labels
from imbalance_plugin.columns.choice import ADDED_COLUMNS, FeatureChoice, Features, Kind, Kinds
from imbalance_plugin.columns.dtypes import dtype_name, is_measurable
from imbalance_plugin.columns.periods import Clock, validate_time
from imbalance_plugin.columns.privacy import MANY_LEVELS
from imbalance_plugin.columns.roles import grouping, segment_columns
from imbalance_plugin.columns.row_weights import WeightOption, weight_column, weight_in_force
from imbalance_plugin.columns.schema.inference import InferredColumn, InferredSchema
from imbalance_plugin.columns.schema.proposals import names_individuals, proposal
from imbalance_plugin.drift.history import History, most_periods
from imbalance_plugin.drift.measure import MeasurePlan
from imbalance_plugin.drift.periods import NotableClasses, PeriodCounts, Periods
from imbalance_plugin.drift.series import FEWEST_PERIODS, FEWEST_ROWS
from imbalance_plugin.drift.statistic import Statistic
from imbalance_plugin.drift.statistics.duplicates import RepeatedRows, Repeats
from imbalance_plugin.drift.statistics.missing import Nulls
from imbalance_plugin.errors import Caller, ImbalanceError
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.profile.fields import guarded_fields, marked_columns, statistics_of
from imbalance_plugin.profile.frequent_items import WORKING_LEVELS
from imbalance_plugin.profile.pairs import find_pairs
from imbalance_plugin.profile.profile import Profile
from imbalance_plugin.profile.relations import Relations, class_means, notable_labels
from imbalance_plugin.profile.scan import SummaryPlan, summarize_table
from imbalance_plugin.profile.stratified_sample import class_counts, scan_table
from imbalance_plugin.profile.summary import ColumnSchema, Summary
from imbalance_plugin.related.features import infer_features
from imbalance_plugin.related.search import find_group_column
from imbalance_plugin.table.names import Names
from imbalance_plugin.table.table import FrameTable, Table

_FEW_FLOATS = 100  # A sketch with up to this many values is exact, so the values may be codes.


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
    infers_groups: bool = False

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
        """Summarize each feature on its own, with no pairs and no history."""
        plan = self._plan(table, infer_features(table, self.choice))
        return _with_exact_integers(table, plan, summarize_table(table, plan)).shrunk()

    def summary(self, table: Table) -> Summary:
        """Read the table into all that its profile holds."""
        target = self.choice.target
        inferred = infer_features(table, self.choice)
        plan = self._plan(table, inferred)
        clock = None if self.time is None else Clock.of(table, self.time, self.every)
        classes = NotableClasses(target, notable_labels(class_counts(table, target)))
        counts = PeriodCounts.of(table, clock, classes, most_periods(clock))
        tie = (
            table.once(find_group_column, target)
            if self.infers_groups and target is not None
            else None
        )
        # A history already shows how days vary, so days are not used as groups then. Entities still
        # are, since they decide which values may be saved.
        has_history = np.count_nonzero(counts.rows >= FEWEST_ROWS) >= FEWEST_PERIODS
        if tie and not (self.group or (has_history and tie.kind == "day")):
            plan = replace(plan, tie=tie)
        keys = self._keys(inferred, plan)
        measuring = self._measure_plan(counts, inferred, plan, keys)
        summary, sample, tally = scan_table(table, plan, counts, counts.periods(), measuring)
        summary = _with_exact_integers(table, plan, summary)
        pairs = find_pairs(sample, [name for name in sample.places if name != target])
        relations = Relations(pairs, class_means(sample, summary.class_statistics()))
        summary = replace(summary, relations=relations)
        if clock is None:
            totals = History.of(tally.measurements(np.zeros(1)))
            return replace(summary, totals=totals, outlines=self._outlines(totals, keys)).shrunk()

        # The levels to follow are known only from the summary, so counting them takes another pass.
        levels = replace(measuring, statistics=summary.level_statistics(), marked=())
        sampled = [*pairs, *summary.class_statistics(1), *summary.bucket_statistics()]
        measured = (
            tally.measurements(counts.starts)
            .with_undated(counts.undated_share)
            .including(levels.count(table).measured())
            .with_sample(sample, [*measuring.statistics, *sampled])
        )
        history = History.of(measured, measuring.marked)
        outlines = self._outlines(history.pooled(), keys)
        return replace(summary, history=history, outlines=outlines).shrunk()

    def _measure_plan(
        self, counts: PeriodCounts, inferred: InferredSchema, plan: SummaryPlan, keys: list[str]
    ) -> MeasurePlan:
        schema, rows = self.choice.schema, counts.totals.sum()
        names = self._outlined(schema)
        fields = list(guarded_fields(names, self.choice, inferred, plan.kinds, keys, self.time))
        statistics = [RepeatedRows()] * self.choice.by_default + statistics_of(fields)
        marked = marked_columns(keys, plan.kinds)
        if counts.clock is None:
            statistics = [each for each in statistics if each.needs_no_history]
            return MeasurePlan(
                schema, Periods.whole_table(), rows, plan.weights, statistics, marked
            )
        # These columns' levels may be too private to save. Their share of repeats still shows how
        # many people a period has.
        categories = (name for name, kind in plan.kinds.items() if kind == "category")
        people = [*self.group, *filter(names_individuals, categories)]
        people += [plan.tie.column] if plan.tie and plan.tie.kind == "entity" else []
        statistics += [Repeats(name) for name in dict.fromkeys(people) if name not in keys]
        return MeasurePlan(schema, counts.periods(), rows, plan.weights, statistics, marked)

    def _outlines(self, totals: History, keys: Sequence[str]) -> dict[str, ColumnSchema]:
        def share(statistic: Statistic) -> float | None:
            [figure] = totals.figures(statistic).tolist()
            return None if math.isnan(figure) else round(figure, 6)

        return {
            name: ColumnSchema(
                dtype_name(self.choice.schema[name]),
                share(Nulls(name)),
                share(Repeats(name)) if name in keys else None,
            )
            for name in self._outlined(self.choice.schema)
        }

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
