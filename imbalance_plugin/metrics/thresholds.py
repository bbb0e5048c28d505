"""List the scores at which a row could count as positive, and choose one."""

from __future__ import annotations

import decimal
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from numbers import Integral, Real
from typing import Any, Literal, cast, get_args

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Mask
from imbalance_plugin.columns.dtypes import is_number
from imbalance_plugin.columns.row_weights import WeightOption, is_amount
from imbalance_plugin.errors import ImbalanceError, counted
from imbalance_plugin.lazy import AnyFrame, Frame
from imbalance_plugin.metrics.clusters import CLUSTER, ClusteredShare
from imbalance_plugin.metrics.curve import curve, has_weight, scored_rows, weight_moments
from imbalance_plugin.metrics.predictions import Predictions, ratio
from imbalance_plugin.options import one_of, proportion, whole_number
from imbalance_plugin.stats.share_intervals import WeightSums, exact_bound, share_at_least
from imbalance_plugin.table.names import Names, column, existing, quotient, refuse_clash

_FEW_FLAGGED = 20  # On fewer rows, a precision is uncertain by some 20 points.

# Trying every threshold for a precision is like this many separate tries, for each factor of e in
# the number of positives. That follows from how often a random walk crosses a square-root boundary.
_TRIES = 3

ThresholdMetric = Literal["f1", "balanced_accuracy", "mcc"]
Cost = float | str | pl.Expr

_MOST_BETA = 1e50  # Past it, the F-score is the recall to the last bit.
_CAN_COST = {"fp": ~pl.col("hit"), "fn": pl.col("hit")}


def thresholds(
    frame: Frame, target: str, score: str, *, positive: Any, weight: WeightOption, by: Names | None
) -> Frame:
    predictions: Predictions = Predictions.checked(
        frame, target, score=score, positive=positive, weight=weight, by=by
    )
    columns = {"threshold": pl.Float64, "flagged": pl.get_index_type()}
    columns |= dict.fromkeys(["precision", "recall", "lift"], pl.Float64)
    refuse_clash(predictions.groups.values(), columns)
    return predictions.answer(frame, _thresholds, columns)


def best_threshold(
    frame: AnyFrame,
    target: str,
    score: str,
    *,
    metric: ThresholdMetric | None,
    beta: float | None,
    min_recall: float | None,
    min_precision: float | None,
    costs: Mapping[str, Cost] | None,
    budget: float | None,
    confidence: float | None,
    **options: Any,
) -> float:
    predictions = Predictions.checked(
        frame, target, score=score, intervals=confidence is not None, **options
    )
    limits = Limits.checked(min_recall, min_precision, budget, confidence)
    predictions = predictions.ready(frame)
    goals, is_default = [_objective(metric or "f1", beta)], metric is None and beta is None
    if costs is None:
        rows = scored_rows(frame, predictions)
        points = operating_points(rows, predictions, **limits.sums(predictions))
        if is_default and (budget is not None or list(limits.floors) == ["precision"]):
            goals.insert(0, pl.col("recall"))
        elif is_default and list(limits.floors) == ["recall"]:
            goals.insert(0, pl.col("precision"))
    elif is_default:
        prices = Costs.checked(frame, costs)
        rows = scored_rows(frame, predictions, **prices.by_row)
        points = operating_points(
            rows, predictions, **limits.sums(predictions), **prices.sums(rows)
        )
        goals = [prices.savings]
    else:
        raise ImbalanceError("costs= says what is best, so leave out metric= and beta=.")

    if points.height == 1:
        predictions.caller.warn(
            "constant_score",
            f"Column {score!r} is {points['score'][0]:g} in every row, so a threshold flags all "
            "rows or none. Check that it holds the model's scores.",
        )
    if costs is not None and not limits.floors:  # It may be cheapest to call no row positive.
        points = pl.concat([_flagging_nothing(points), points])
    best = _best(limits.allowed(points, rows.height, score, predictions.likeness), goals)
    if min_precision is not None and confidence is None and best["flagged"] < _FEW_FLAGGED:
        predictions.caller.warn(
            "few_flagged",
            f"The threshold meets min_precision={limits.floors['precision']:g} on just "
            f"{counted(best['flagged'])}, which may be luck. Pass confidence=0.95 to get one that "
            "holds on new rows, or to learn what these rows can support.",
        )
    return float(best["score"])


def tuned_threshold(
    is_positive: Mask, scores: Floats, metric: ThresholdMetric, weights: Floats | None = None
) -> float:
    """Return the best threshold, moved halfway down to the next score to leave a margin."""
    frame = pl.DataFrame({"y": is_positive, "p": scores, "w": 1.0 if weights is None else weights})
    predictions = Predictions.checked(
        frame, "y", score="p", positive=is_positive.any() or None, weight="w"
    )
    points = operating_points(scored_rows(frame, predictions), predictions)
    best = float(_best(points, [_objective(metric, None)])["score"])
    below = scores[scores < best]
    return max((best + below.max()) / 2, np.nextafter(below.max(), best)) if len(below) else best


def operating_points(rows: pl.DataFrame, predictions: Predictions, **sums: pl.Expr) -> pl.DataFrame:
    """Return the curve with the four counts, precision and recall at each threshold."""
    tp, fp = pl.col("tp"), pl.col("fp")
    points = (
        curve(rows, predictions, **sums)
        .filter(has_weight())
        .with_columns(fn=tp.last() - tp, tn=fp.last() - fp)
        .with_columns(precision=tp / (tp + fp), recall=quotient(tp, tp.last()))
        .collect(engine="in-memory")
    )
    for kind, count in (("positive", "tp"), ("negative", "fp")):
        if not points[count].max():
            raise ImbalanceError(
                f"Column {predictions.target!r} has no {kind} row with a score, and a threshold "
                "needs rows of both kinds. Use more rows, or a stratified split."
            )
    return points


def _thresholds(frame: AnyFrame, predictions: Predictions) -> pl.LazyFrame:
    tp, fp, precision = map(pl.col, ("tp", "fp", "precision"))
    return (
        curve(scored_rows(frame, predictions.ready(frame)), predictions)
        .with_columns(precision=ratio(tp, tp + fp))
        .select(
            *predictions.groups,
            "score",
            "flagged",
            precision,
            recall=ratio(tp, predictions.per_group(tp.last())),
            lift=ratio(precision, predictions.per_group(precision.last())),
        )
    )


def _flagging_nothing(points: pl.DataFrame) -> pl.DataFrame:
    top = points.head(1)
    nothing = top.clear(1).fill_null(strategy="zero")
    return nothing.with_columns(score=math.inf, fn=top["tp"] + top["fn"])


def _best(points: pl.DataFrame, goals: list[pl.Expr]) -> dict[str, Any]:
    """Return the point that maximizes the first goal. Later goals, then the score, break ties."""
    for goal in goals:
        points = points.filter(goal == goal.max())
    return points.row(0, named=True)


@dataclass(frozen=True)
class Limits:
    """What a threshold must meet: a least precision or recall, and a budget of flagged rows."""

    floors: dict[str, float]
    budget: int | Fraction | None
    confidence: float | None

    @classmethod
    def checked(
        cls,
        min_recall: float | None,
        min_precision: float | None,
        budget: float | None,
        confidence: float | None,
    ) -> Limits:
        floors = {
            name: float(proportion(f"min_{name}", floor, allow_one=True))
            for name, floor in (("recall", min_recall), ("precision", min_precision))
            if floor is not None
        }
        if confidence is not None:
            confidence = float(proportion("confidence", confidence))
            if not floors:
                raise ImbalanceError(
                    "confidence= says how surely a precision or a recall must hold on new rows. "
                    "Pass min_precision= or min_recall= too."
                )
        return cls(floors, None if budget is None else _checked_budget(budget), confidence)

    def sums(self, predictions: Predictions) -> dict[str, pl.Expr]:
        """Return the cumulative sums that `curve` must compute to check these limits."""
        if self.confidence is None:
            return {}
        sums = weight_moments() | {"positives": pl.col("hit").sum()}
        return sums if predictions.cluster is None else sums | _running_clusters()

    def allowed(self, points: pl.DataFrame, rows: int, score: str, likeness: float) -> pl.DataFrame:
        """Keep the operating points that meet every limit, or raise and say what is reachable."""
        candidates = (
            points
            if self.confidence is None
            else self._lower_bounds(points, self.confidence, likeness)
        )
        met = []
        if self.budget is not None:
            most = self.budget if isinstance(self.budget, int) else math.floor(self.budget * rows)
            if (fewest := points["flagged"][0]) > most:
                raise ImbalanceError(
                    f"budget= allows {counted(most)}, but the highest threshold on {score!r} flags "
                    f"{counted(fewest)} already. Raise budget=, or break the ties among the top "
                    "scores."
                )
            candidates = candidates.filter(pl.col("flagged") <= most)
            met.append(f" within a budget of {counted(most)}")
        for name, floor in self.floors.items():
            best = cast(float, candidates[name].max() or 0)
            if best < floor:
                raise ImbalanceError(self._shortfall(score, name, "".join(met), best))
            candidates = candidates.filter(pl.col(name) >= floor)
            met.append(f" at a {name} of {floor:g}")
        if self.confidence is None:
            return candidates
        return points.filter(pl.col("score").is_in(candidates["score"].implode()))

    def _lower_bounds(
        self, points: pl.DataFrame, confidence: float, likeness: float
    ) -> pl.DataFrame:
        """Replace each measure by a lower confidence bound that holds at all thresholds at once."""
        tp, fp = WeightSums.named("tp"), WeightSums.named("fp")
        risk = (1 - confidence) / len(self.floors)
        # Recall only grows as the threshold falls, so a search for it is a single try.
        risks = {
            "recall": risk,
            "precision": risk / (1 + _TRIES * math.log(points["positives"][-1])),
        }
        points = points.with_columns(fn_squares=tp.squares.last() - tp.squares)
        rests = {
            "recall": (WeightSums.named("fn"), pl.col("heaviest_hit")),
            "precision": (fp, pl.col("heaviest_miss")),
        }
        bounds = {}
        for name in self.floors:
            (rest, unseen), clustered = rests[name], ClusteredShare.named(name)
            effect = (
                clustered.effect(tp, rest, likeness)
                if f"{name}_clustered_part" in points
                else pl.lit(1.0)
            )
            points = points.with_columns(effect.alias(f"{name}_effect"))
            bound = functools.partial(exact_bound, risk=risks[name])
            bounds[name] = share_at_least(tp, rest, unseen, pl.col(f"{name}_effect"), bound)
        # A threshold that adds no positive is never better than the one above it.
        return points.filter(pl.col("hits") > 0).select("score", "flagged", **bounds)

    def _shortfall(self, score: str, name: str, met: str, best: float) -> str:
        # Rounded down, so that the figure in the message can be asked for.
        shown = decimal.Context(3, decimal.ROUND_DOWN).create_decimal(repr(best))
        reason = f"No threshold on {score!r} reaches a {name} of {self.floors[name]:g}{met}"
        if self.confidence is None:
            return f"{reason}; the best is {shown}. Lower min_{name}=, or improve the model."
        return (
            f"{reason} with confidence={self.confidence:g}; the most that these rows support is "
            f"{shown}. Lower min_{name}= or confidence=, or label more rows."
        )


def _running_clusters() -> dict[str, pl.Expr]:
    """Return the `ClusteredShare` sums of precision and recall at each threshold, for `curve`."""
    weight = pl.col("weight")
    hit, miss = weight * pl.col("hit"), weight * ~pl.col("hit")
    # The weight of the row's own cluster above the threshold, once it is flagged, and below it.
    tp, fp = hit.cum_sum().over(CLUSTER), miss.cum_sum().over(CLUSTER)
    fn = (hit.cum_sum(reverse=True) - hit).over(CLUSTER)
    found = (hit * (2 * tp - hit)).cum_sum()
    missed = (hit * (2 * fn + hit)).cum_sum(reverse=True).shift(-1, fill_value=0)
    return {
        "precision_clustered_part": found,
        "precision_clustered_rest": (miss * (2 * fp - miss)).cum_sum(),
        "precision_clustered_product": (hit * fp + miss * tp).cum_sum(),
        "recall_clustered_part": found,
        "recall_clustered_rest": missed,
        "recall_clustered_product": (hit * (fn - tp + hit)).cum_sum(),
    }


def _checked_budget(budget: float) -> int | Fraction:
    try:
        if isinstance(budget, Integral):
            return whole_number("budget", budget)
        return proportion("budget", budget, allow_one=True)
    except ImbalanceError:
        raise ImbalanceError(
            "budget= must be a number of rows, such as 200, or a fraction of the rows, such as "
            f"0.01; got {budget!r}."
        ) from None


def _objective(metric: str, beta: float | None) -> pl.Expr:
    """Return a function of the four counts that ranks thresholds as the metric does."""
    one_of("metric", metric, get_args(ThresholdMetric))
    tp, fp, fn, tn = map(pl.col, ("tp", "fp", "fn", "tn"))
    if metric == "f1":
        if beta is not None and not (_is_amount(beta) and beta):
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
        """Return running costs for `curve`. A row needs a cost only for the error it risks."""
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
