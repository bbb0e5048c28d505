"""Validate the ``weight`` option, and decide whether to use a ``sample_weight`` column by default.

Sampling weights say how many rows each row stands for, and belong in every figure. Class weights
only balance the classes for training, and would make a score look far too good. The two are told
apart by whether they make the classes' totals more even.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns.dtypes import is_number
from imbalance_plugin.columns.roles import number_column, refuse_target
from imbalance_plugin.errors import Caller, ImbalanceError, counted
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.table.exact_sums import exact_sums, subtotal
from imbalance_plugin.table.names import existing, known_values, quotient
from imbalance_plugin.table.table import Table

WEIGHT = "sample_weight"

WeightOption = str | Literal[False] | None

TrueShares = Callable[[], Mapping[Any, float]]
"""Gives the class shares of the population, or none. It may read rows, so it is called late."""

# Weights that change the ratio of the classes by under 1% change no figure by more than that.
_NEGLIGIBLE = math.log(1.01)
# In a random part of their table, balanced weights give totals that differ by chance. They differ
# by more than this many standard errors in 3 parts of 1,000.
_STANDARD_ERRORS = 3
# Survey weights vary within a class, and may well even the classes out a little. So such weights
# are doubted only if they leave less than this share of the imbalance, and at least halve it.
_MUCH_MORE_EVEN = 0.4
# Weights that match a label as one of the features leave its share off by a percent or two of
# itself. This allows for that, and is far inside the audit's floor of 25%.
_SAME_SHARE = 0.05


@dataclass(frozen=True)
class RowWeights:
    """A column of weights that are in use, and the ``mean`` of those above 0."""

    column: str
    mean: float

    def of(self, rows: pl.DataFrame) -> Floats:
        """Return the weights in multiples of their mean, with 0 in place of an invalid one."""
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


def weight_for_other(option: str, schema: pl.Schema, weight: WeightOption) -> WeightOption:
    """Return what ``weight`` means for a second table, which was passed as ``option``.

    A named column counts there too. If that table lacks it, its ``sample_weight`` is the default.
    """
    if not isinstance(weight, str):
        return weight
    if weight not in schema:
        return None
    if not is_number(schema[weight]):
        raise ImbalanceError(
            f"The weight {weight!r} is {schema[weight]} in {option}=. Cast it to numbers there, "
            "or drop it to count each of those rows once."
        )
    return weight


def weight_in_force(
    table: Table,
    weight: WeightOption,
    target: str | None,
    caller: Caller,
    true_shares: TrueShares = dict,
) -> RowWeights | None:
    """Check the weights, and return them unless there are none or they only balance the classes.

    A row without a label needs no weight. Weights that give the classes their ``true_shares`` are
    sampling weights, however even those shares are.
    """
    name = weight_column(table.schema, weight, target)
    if name is None:
        return None
    sums = pl.concat(table.map(functools.partial(_sums, name, target)))
    sums = sums if target is None else sums.drop_nulls("label")
    refuse_bad_weights(name, int(sums.filter(pl.col("power").is_null())["rows"].sum()))
    rows, total = sums.select(pl.sum("positive"), subtotal().sort().sum()).row(0)
    weights = RowWeights(name, total / rows if total else 1.0)
    if weight is not None or target is None:
        return weights
    classes = sums.group_by("label").agg(
        pl.sum("rows"),
        total=subtotal().sort().sum(),
        # The tolerance allows for weights that were stored as float32.
        is_constant=pl.max("heaviest") <= pl.min("lightest") * (1 + 1e-6),
    )
    classes = classes.filter(pl.col("total") > 0).sort("rows", "total", descending=True)
    only_balance = classes.height > 1 and _are_class_weights(classes, target, caller, true_shares)
    return None if only_balance else weights


def _sums(name: str, target: str | None, piece: AnyFrame) -> pl.DataFrame:
    schema = piece.collect_schema()
    label = pl.lit(0) if target is None else known_values(schema, target)
    rows = piece.lazy().select(label=label, weight=number_column(schema, "weight", name))
    others = {"lightest": pl.min("weight"), "positive": (pl.col("weight") > 0).sum()}
    return exact_sums(rows, ["label"], **others).collect()


def _are_class_weights(
    classes: pl.DataFrame,
    target: str,
    caller: Caller,
    true_shares: TrueShares,
) -> bool:
    """Return whether the weights only balance the classes, and refuse if that is unclear.

    ``classes`` has the ``rows`` and the ``total`` weight of each class, largest class first.
    """
    rows = classes["rows"].cast(pl.Float64).to_numpy()
    log_totals = np.log(classes["total"].to_numpy())
    # An imbalance is the logarithm of the ratio of the largest class to the smallest.
    by_rows, by_weight = np.ptp(np.log(rows)), np.ptp(log_totals)
    is_constant = classes["is_constant"].all()
    if is_constant:
        are_more_even = by_weight < by_rows - _NEGLIGIBLE
    else:
        are_more_even = by_weight < min(_MUCH_MORE_EVEN * by_rows, by_rows - math.log(2))
    if not are_more_even or _have_shares(classes, true_shares()):
        return False

    if_representative = f"If they say how many rows each one stands for, pass weight={WEIGHT!r}."
    chance = _STANDARD_ERRORS * np.sqrt(1 / rows + 1 / rows[0])
    are_equal = (np.abs(log_totals - log_totals[0]) <= chance).all() and by_weight <= by_rows / 2
    if is_constant and are_equal:
        caller.warn(
            "balancing_weights",
            f"The weights in {WEIGHT!r} give each class of {target!r} the same total, as weights "
            f"for training do, so they are left out. {if_representative} To leave them out "
            "without this warning, pass weight=False.",
        )
        return True
    caller.refuse(
        "balancing_weights",
        f"The classes of {target!r} are {math.exp(by_rows):,.1f} to 1 by rows, but "
        f"{math.exp(by_weight):,.1f} to 1 by {WEIGHT!r}. If those weights balance the classes "
        f"for training, they distort every figure: pass weight=False. {if_representative}",
    )
    return False


def _have_shares(classes: pl.DataFrame, shares: Mapping[Any, float]) -> bool:
    """Return whether some shares are known, and the classes have them by weight."""
    found = dict(classes.select("label", pl.col("total") / pl.sum("total")).iter_rows())
    return bool(shares) and all(
        abs(found.get(label, 0) - share) <= _SAME_SHARE * min(share, 1 - share)
        for label, share in shares.items()
    )


def is_amount(values: pl.Expr) -> pl.Expr:
    """Return which values are valid as a weight or a cost: finite, and not negative."""
    return (values.is_finite() & (values >= 0)).fill_null(False)


def refuse_bad_weights(name: str, rows: int) -> None:
    """Raise unless ``rows``, the number of rows with an invalid weight, is 0."""
    if rows:
        raise ImbalanceError(
            f"The weight {name!r} is null, negative or infinite in {counted(rows)}. Give those "
            "rows a weight of 0 or more, as with fill_null(0), or filter them away."
        )
