"""Values that are missing: nulls, and empty lists."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

import polars as pl

from imbalance_plugin.columns.periods import Clock
from imbalance_plugin.drift.expressions import Defect
from imbalance_plugin.drift.series import PeriodSeries
from imbalance_plugin.drift.statistic import Cause, Field, Statistic, Violation, field_of


class Nulls(Defect):
    topic = "nulls"
    state = "is null"
    # Nulls in a third of the rows must stop the gate, even after a month with many cancelled
    # flights.
    margin = 0.3
    must_persist = True
    concerns_values = False
    may_drift = True

    @classmethod
    def of_field(cls, field: Field) -> Sequence[Self]:
        return [cls(field.column, None, field.path)]

    def expression(self, values: pl.Expr) -> pl.Expr:
        return values.is_null()

    def diagnose(self, violation: Violation, periods: PeriodSeries, history: PeriodSeries) -> Cause:
        if violation.figure == 1:
            return Cause.WHOLE_COLUMN
        return Cause.DAMAGED_ROWS if violation.is_high else Cause.NEW_VALUES

    def effect(self, violation: Violation, history: PeriodSeries) -> float:
        return math.inf if violation.figure == 1 else super().effect(violation, history)

    def advice(self, violation: Violation) -> str:
        if violation.is_high:
            return (
                "Look for a join that found no match, a failed cast, or a field that was renamed."
            )
        return "Look for a step that fills nulls with a default."


def as_list_length(statistic: Statistic, schema: pl.Schema, clock: Clock | None) -> pl.Expr:
    values, dtype = field_of(statistic, schema)
    return values.list.len() if dtype == pl.List else pl.repeat(None, pl.len(), dtype=pl.UInt32)


class EmptyLists(Defect):
    topic = "empty"
    state = "is an empty list"
    values = as_list_length
    must_persist = True
    remedy = "Look for a join or an aggregation that found nothing to put in the lists."

    @classmethod
    def of_field(cls, field: Field) -> Sequence[Self]:
        return [cls(field.column, None, field.path)] if field.dtype == pl.List else []

    def expression(self, values: pl.Expr) -> pl.Expr:
        return values == 0
