"""Statistics that a Polars expression defines: a share of rows, a mean, or an extreme."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.columns.periods import Clock
from imbalance_plugin.columns.values import LARGEST
from imbalance_plugin.drift.measure import (
    Measured,
    MeasurePlan,
    PlacedRows,
    RowCounter,
    RowStatistic,
    share,
)
from imbalance_plugin.drift.series import PeriodSeries
from imbalance_plugin.drift.shares import RowShare
from imbalance_plugin.drift.statistic import Limit, Statistic, Violation, field_of
from imbalance_plugin.options import random_stream
from imbalance_plugin.table.names import nan_as_null

# This many rows give a share a standard error of at most 0.7 percentage points.
_SAMPLED_ROWS_A_PERIOD = 5000
_COMBINE = {"mean": np.add, "max": np.fmax, "min": np.fmin}


def as_number(statistic: Statistic, schema: pl.Schema, clock: Clock | None) -> pl.Expr:
    values, dtype = field_of(statistic, schema)
    return nan_as_null(values, dtype).cast(pl.Float64, strict=False)


def as_text(statistic: Statistic, schema: pl.Schema, clock: Clock | None) -> pl.Expr:
    return field_of(statistic, schema)[0].cast(pl.String, strict=False)


class ExpressionCounter(RowCounter):
    """Evaluates all expressions of a batch in one query, and aggregates them by period."""

    def __init__(self, statistics: Sequence[ExpressionStatistic], plan: MeasurePlan) -> None:
        super().__init__(statistics, plan)
        shape = len(statistics), plan.periods.count
        self._weights, self._totals = np.zeros(shape), np.zeros(shape)
        self._totals[[each.aggregate != "mean" for each in statistics]] = np.nan
        # Each field is converted once, however many statistics read it.
        names: dict[Any, str] = {}
        self._inputs: list[pl.Expr] = []
        self._terms: list[pl.Expr] = []
        for place, each in enumerate(statistics):
            key = each.column, each.path, type(each).values
            if key not in names:
                names[key] = str(len(names))
                self._inputs.append(each.values(plan.schema, plan.periods.clock).alias(names[key]))
            self._terms.append(each.expression(pl.col(names[key])).alias(str(place)))

    def add(self, batch: PlacedRows) -> None:
        rows, places, weights, _ = batch
        evaluated = rows.select(self._inputs).select(self._terms)
        periods, totals, known = _aggregated(evaluated, self.statistics, places, weights)
        self._weights[:, periods] += known
        self._combine(totals, periods)

    def merge(self, other: Self) -> None:
        self._weights += other._weights
        self._combine(other._totals, slice(None))

    def measured(self, rows_per_weight: Floats) -> Measured:
        for each, total, weight in zip(self.statistics, self._totals, self._weights, strict=True):
            figures = (
                share(total, weight) if each.aggregate == "mean" else total.clip(-LARGEST, LARGEST)
            )
            yield each, figures, weight * rows_per_weight

    def _combine(self, totals: Floats, periods: Ints | slice) -> None:
        for line, new, each in zip(self._totals, totals, self.statistics, strict=True):
            line[periods] = _COMBINE[each.aggregate](line[periods], new)


def _aggregated(
    terms: pl.DataFrame, statistics: Sequence[Any], places: Ints, weights: Floats | None
) -> tuple[Ints, Floats, Floats]:
    """Return the periods in a batch, and each term's total and weight of known rows in them."""
    weight = pl.col("weight")
    wanted = {"all": pl.len() if weights is None else weight.sum()}
    for values, each in zip(terms, statistics, strict=True):
        name, term = values.name, pl.col(values.name)
        if each.aggregate != "mean":
            wanted[name] = term.max() if each.aggregate == "max" else term.min()
        elif values.dtype != pl.Boolean or values.any():  # Most conditions hold for no row.
            wanted[name] = (term if weights is None else term * weight).sum()
        if values.has_nulls():
            known = term.count() if weights is None else (term.is_not_null() * weight).sum()
            wanted[f"{name} known"] = known
    if weights is not None:
        terms = terms.with_columns(weight=weights)
    if places.min() == places.max():
        periods, found = places[:1], terms.select(**wanted)
    else:
        keys = pl.Series("period", places)
        keys = keys.set_sorted() if (np.diff(places) >= 0).all() else keys
        found = terms.with_columns(keys).group_by("period").agg(**wanted)
        periods = found.drop_in_place("period").to_numpy()
    lines = dict(zip(wanted, found.to_numpy().astype(float).T, strict=True))
    names, none = terms.columns[: len(statistics)], np.zeros(len(periods))
    totals = [lines.get(name, none) for name in names]
    return (
        periods,
        np.array(totals),
        np.array([lines.get(f"{x} known", lines["all"]) for x in names]),
    )


class SamplingCounter(ExpressionCounter):
    """Evaluates the expressions on a random part of a large table, which is enough for them."""

    def __init__(self, statistics: Sequence[ExpressionStatistic], plan: MeasurePlan) -> None:
        super().__init__(statistics, plan)
        self._chance = _SAMPLED_ROWS_A_PERIOD * plan.periods.count / max(plan.rows, 1)
        self._rng = random_stream("sample", 1)

    def is_exact(self, statistic: Any) -> bool:
        return self._chance >= 1 and super().is_exact(statistic)

    def add(self, batch: PlacedRows) -> None:
        rows, places, weights, _ = batch
        if self._chance >= 1:
            super().add(batch)
        elif len(kept := np.flatnonzero(self._rng.random(rows.height) < self._chance)):
            own = None if weights is None else weights[kept]
            super().add(PlacedRows(rows[kept], places[kept], own))


class ExpressionStatistic(RowStatistic):
    """The mean, the largest or the smallest value of an `expression`, over the rows that have one.

    It reads the field's `values`. A subclass may set those to a function such as `as_text`.
    """

    counter: ClassVar[type[RowCounter]] = ExpressionCounter
    aggregate: ClassVar[str] = "mean"  # Or "max", or "min".

    def values(self, schema: pl.Schema, clock: Clock | None) -> pl.Expr:
        return nan_as_null(*field_of(self, schema))

    def expression(self, values: pl.Expr) -> pl.Expr:
        """Return the value to aggregate for each row, from that row alone. Nulls are left out."""
        return values

    def on(self, schema: pl.Schema, history: PeriodSeries) -> pl.Expr:
        return self.expression(self.values(schema, history.clock))

    def merged(self, figures: Floats, rows: Floats) -> Floats:
        if self.aggregate == "mean":
            return super().merged(figures, rows)
        return np.asarray(_COMBINE[self.aggregate].reduce(figures))


class RowCondition(RowShare, ExpressionStatistic):
    """The share of rows for which the `expression` is true."""

    def matching(self, schema: pl.Schema, history: PeriodSeries) -> pl.Expr:
        return self.on(schema, history).fill_null(False)


class Defect(RowCondition):
    """The share of rows that are malformed in some way. Only a rise is a violation."""

    side = "above"
    is_defect = True


class Extreme(ExpressionStatistic):
    """The largest or the smallest value, so that one row can break the limit.

    Attributes
    ----------
    fewest_hits
        How many rows must lie beyond the `bound`.
    """

    deviation = 0
    is_amount = True
    fewest_hits: ClassVar[int] = 1

    def bound(self, limit: Limit, history: PeriodSeries) -> float:
        """Return the value beyond which a row counts as an outlier."""
        return limit.high if self.aggregate == "max" else limit.low

    def accepts(self, violation: Violation, history: PeriodSeries) -> bool:
        return violation.is_high != (self.aggregate == "max")

    def effect(self, violation: Violation, history: PeriodSeries) -> float:
        # About the effect size of a share that rises from 0 to that of the outliers.
        return math.sqrt(2 * (violation.hits or 0) / violation.rows)

    def rows_behind(
        self, violation: Violation, schema: pl.Schema, history: PeriodSeries
    ) -> pl.Expr:
        return self.constraint(schema, history, lambda: violation.limit)

    def constraint(
        self, schema: pl.Schema, history: PeriodSeries, limit: Callable[[], Limit]
    ) -> pl.Expr:
        terms, bound = self.on(schema, history), self.bound(limit(), history)
        return (terms > bound if self.aggregate == "max" else terms < bound).fill_null(False)
