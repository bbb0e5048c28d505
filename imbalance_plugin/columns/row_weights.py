"""The ``weight`` option, and whether a frame's ``sample_weight`` should count unasked.

Weights that say how many rows each one stands for belong in every figure. Weights that balance the
classes are a means of training, and would make a score far too good.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns.dtypes import is_number
from imbalance_plugin.columns.roles import number_column, refuse_target
from imbalance_plugin.errors import Caller, ImbalanceError, counted
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.table.exact_sums import exact_sums, line_total
from imbalance_plugin.table.names import existing, known_values, quotient
from imbalance_plugin.table.table import Table

WEIGHT = "sample_weight"

WeightOption = str | Literal[False] | None

_ABOUT_EQUAL = math.log(1.25)
# Totals are much more even than counts if this share of the imbalance is left, on a log scale, and
# it has at least halved.
_MUCH_MORE_EVEN = 0.4


@dataclass(frozen=True)
class RowWeights:
    """A column of weights that count, and the ``mean`` of those above 0."""

    column: str
    mean: float

    def of(self, rows: pl.DataFrame) -> Floats:
        """Return the weights in multiples of their mean, with 0 for one that is no amount."""
        return rows.select(self.relative(rows.schema)).to_series().to_numpy()

    def relative(self, schema: pl.Schema) -> pl.Expr:
        weights = number_column(schema, "weight", self.column)
        return pl.when(is_amount(weights)).then(quotient(weights, pl.lit(self.mean))).otherwise(0.0)


def weight_column(schema: pl.Schema, weight: WeightOption, target: str | None) -> str | None:
    """Return the column that may say how many rows each one stands for."""
    if weight is None and target != WEIGHT and schema.get(WEIGHT, pl.Null) != pl.Null:
        if not is_number(schema[WEIGHT]):
            raise ImbalanceError(
                f"Column {WEIGHT!r} is {schema[WEIGHT]}. Cast it to numbers, or pass weight=False."
            )
        return WEIGHT
    if weight is None or weight is False:
        return None
    refuse_target("weight", existing(schema, "weight", weight), target)
    number_column(schema, "weight", weight)
    return weight


def weight_in_force(
    table: Table, weight: WeightOption, target: str | None, caller: Caller
) -> RowWeights | None:
    """Return the weights that count, once they have proved sound.

    A row without a label needs no weight.
    """
    name = weight_column(table.schema, weight, target)
    if name is None:
        return None
    lines = pl.concat(table.map(functools.partial(_sums, name, target)))
    lines = lines if target is None else lines.drop_nulls("label")
    refuse_bad_weights(name, int(lines.filter(pl.col("power").is_null())["rows"].sum()))
    rows, total = lines.select(pl.sum("positive"), line_total().sort().sum()).row(0)
    weights = RowWeights(name, total / rows if total else 1.0)
    if weight is not None or target is None:
        return weights
    classes = lines.group_by("label").agg(
        pl.sum("rows"),
        total=line_total().sort().sum(),
        is_constant=pl.max("heaviest") <= pl.min("lightest") * (1 + 1e-6),
    )
    classes = classes.filter(pl.col("total") > 0).sort("rows", "total", descending=True)
    return None if classes.height > 1 and _only_balance(classes, target, caller) else weights


def _sums(name: str, target: str | None, piece: AnyFrame) -> pl.DataFrame:
    schema = piece.collect_schema()
    label = pl.lit(0) if target is None else known_values(schema, target)
    rows = piece.lazy().select(label=label, weight=number_column(schema, "weight", name))
    others = {"lightest": pl.min("weight"), "positive": (pl.col("weight") > 0).sum()}
    return exact_sums(rows, ["label"], **others).collect()


def _only_balance(classes: pl.DataFrame, target: str, caller: Caller) -> bool:
    """Tell class weights, given each class's ``rows`` and ``total``, largest first."""
    rows, totals = classes["rows"].cast(pl.Float64).to_numpy(), np.log(classes["total"].to_numpy())
    of_counts, of_totals = np.ptp(np.log(rows)), np.ptp(totals)
    # In a part of their table, class weights give totals that differ by chance.
    are_equal = (np.abs(totals - totals[0]) <= _ABOUT_EQUAL + 2 / np.sqrt(rows)).all()
    if classes["is_constant"].all() and are_equal and of_totals <= of_counts / 2:
        return True
    if of_totals < min(_MUCH_MORE_EVEN * of_counts, of_counts - math.log(2)):
        caller.refuse(
            "balancing_weights",
            f"The classes of {target!r} are {math.exp(of_counts):,.1f} to 1 by rows, but "
            f"{math.exp(of_totals):,.1f} to 1 by {WEIGHT!r}. If those weights balance the classes "
            "for training, they distort every figure: pass weight=False. If they say how many "
            f"rows each one stands for, pass weight={WEIGHT!r}.",
        )
    return False


def is_amount(values: pl.Expr) -> pl.Expr:
    """Tell which values can be a weight or a cost."""
    return (values.is_finite() & (values >= 0)).fill_null(False)


def refuse_bad_weights(name: str, rows: int) -> None:
    """Raise if any ``rows`` that count have a weight that is no amount."""
    if rows:
        raise ImbalanceError(
            f"The weight {name!r} is null, negative or infinite in {counted(rows)}. Give those "
            "rows a weight of 0 or more, as with fill_null(0), or filter them away."
        )
