"""What the best threshold has most of: a metric, or savings."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, get_args

import polars as pl

from imbalance_plugin.errors import ImbalanceError, counted
from imbalance_plugin.frames.columns import column, existing
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.metrics.predictions import is_amount, is_number
from imbalance_plugin.options import one_of

ThresholdMetric = Literal["f1", "fbeta", "balanced_accuracy", "mcc"]
Cost = float | str | pl.Expr

_MOST_BETA = 1e50  # Past it, the F-score is the recall to the last bit.
_CAN_COST = {"fp": ~pl.col("hit"), "fn": pl.col("hit")}


def merit_of(metric: str, beta: float | None) -> pl.Expr:
    """Return a function of the four counts that ranks thresholds as the metric does."""
    one_of("metric", metric, get_args(ThresholdMetric))
    tp, fp, fn, tn = map(pl.col, ("tp", "fp", "fn", "tn"))
    if metric in ("f1", "fbeta"):
        if (beta is not None or metric == "fbeta") and not (_is_amount(beta) and beta):
            raise ImbalanceError(f"beta= must be a finite number above 0; got {beta!r}.")
        favor = min(max(float(beta or 1), 1 / _MOST_BETA), _MOST_BETA) ** 2
        return -(fn * favor + fp) / tp
    if beta is not None:
        raise ImbalanceError(f"beta= belongs to the F-score, not to metric={metric!r}.")
    if metric == "balanced_accuracy":
        return tp / (tp + fn) + tn / (tn + fp)
    spread = (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
    return ((tp * tn - fp * fn) / spread.sqrt()).fill_nan(0)


@dataclass(frozen=True)
class Costs:
    """The cost of ``fp`` and of ``fn``. Each is either ``fixed``, or differs ``by_row``."""

    fixed: dict[str, float]
    by_row: dict[str, pl.Expr]

    @classmethod
    def checked(cls, frame: AnyFrame, costs: Mapping[str, Cost]) -> Costs:
        if isinstance(costs, Mapping) and set(costs) == set(_CAN_COST):
            given: dict[str, Any] = dict(costs)
            fixed = {error: float(cost) for error, cost in given.items() if _is_amount(cost)}
            by_row = {
                error: _cost_column(frame, error, cost)
                for error, cost in given.items()
                if isinstance(cost, str | pl.Expr)
            }
            if len(fixed) + len(by_row) == len(costs) and (by_row or any(fixed.values())):
                return cls(fixed, by_row)
        raise ImbalanceError(
            "costs= must give the cost of a false positive and of a false negative, each as a "
            "number of 0 or more, a column's name or an expression, such as "
            f"{{'fp': 5, 'fn': 'amount'}}; got {costs!r}."
        )

    def sums(self, rows: pl.DataFrame) -> dict[str, pl.Expr]:
        """Return what the curve must total. A row needs a cost only for the error that it risks."""
        sums = {}
        for error in self.by_row:
            cost, at_risk = pl.col(error), _CAN_COST[error]
            if bad := rows.select((at_risk & ~is_amount(cost)).sum()).item():
                kind = "negative row" if error == "fp" else "positive row"
                raise ImbalanceError(
                    f"costs[{error!r}] is null, below 0 or infinite in {counted(bad, kind)}. Give "
                    "those rows a cost of 0 or more, for example with fill_null(0) or clip(0)."
                )
            weighted = pl.when(at_risk).then(cost * pl.col("weight")).otherwise(0)
            sums[f"{error}_cost"] = weighted.cum_sum()
        return sums

    @property
    def savings(self) -> pl.Expr:
        """Minus the total cost, up to a constant and a scale at which it cannot overflow."""
        scale = math.ldexp(1, -math.frexp(max([1, *self.fixed.values()]))[1])
        terms = [-pl.col(error) * (cost * scale) for error, cost in self.fixed.items()]
        # Flagging a negative row spends its cost. Flagging a positive one saves it.
        signs = {"fp": -scale, "fn": scale}
        terms += [pl.col(f"{error}_cost") * signs[error] for error in self.by_row]
        return terms[0] + terms[1]


def _cost_column(frame: AnyFrame, error: str, cost: str | pl.Expr) -> pl.Expr:
    option = f"costs[{error!r}]"
    if isinstance(cost, str):
        cost = column(existing(frame.collect_schema(), option, cost))
    try:
        dtypes = frame.lazy().select(cost).collect_schema().dtypes()
    except pl.exceptions.PolarsError as failure:
        reason = str(failure).partition("\n")[0]
        raise ImbalanceError(f"{option} cannot be computed on this frame: {reason}") from failure
    if len(dtypes) != 1 or not is_number(dtypes[0]):
        raise ImbalanceError(f"{option} must give one column of numbers; it gives {dtypes}.")
    return cost.cast(pl.Float64)


def _is_amount(value: object) -> bool:
    try:
        return isinstance(value, Real) and 0 <= float(value) < math.inf
    except OverflowError:
        return False
