"""Which thresholds may be chosen: those within a budget, that reach a precision or a recall."""

from __future__ import annotations

import decimal
import functools
import math
from dataclasses import dataclass
from fractions import Fraction
from numbers import Integral
from typing import cast

import polars as pl

from imbalance_plugin.errors import ImbalanceError, counted
from imbalance_plugin.metrics.curve import weight_spread
from imbalance_plugin.metrics.share_intervals import Weights, share_at_least
from imbalance_plugin.options import proportion, whole_number

# Trying every threshold for a precision is like this many separate tries, for each factor of e in
# the number of positives. That follows from how often a random walk crosses a square-root boundary.
_TRIES = 3


@dataclass(frozen=True)
class Limits:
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

    @property
    def sums(self) -> dict[str, pl.Expr]:
        """What the curve must total."""
        if self.confidence is None:
            return {}
        return weight_spread() | {"positives": pl.col("hit").sum()}

    def allowed(self, points: pl.DataFrame, rows: int, score: str) -> pl.DataFrame:
        """Keep the operating points that meet every limit, or say what can be had."""
        assured = points if self.confidence is None else self._assured(points, self.confidence)
        met = []
        if self.budget is not None:
            most = self.budget if isinstance(self.budget, int) else math.floor(self.budget * rows)
            if (fewest := points["flagged"][0]) > most:
                raise ImbalanceError(
                    f"budget= allows {counted(most)}, but the highest threshold on {score!r} flags "
                    f"{counted(fewest)} already. Raise budget=, or break the ties among the top "
                    "scores."
                )
            assured = assured.filter(pl.col("flagged") <= most)
            met.append(f" within a budget of {counted(most)}")
        for name, floor in self.floors.items():
            best = cast(float, assured[name].max() or 0)
            if best < floor:
                raise ImbalanceError(self._shortfall(score, name, "".join(met), best))
            assured = assured.filter(pl.col(name) >= floor)
            met.append(f" at a {name} of {floor:g}")
        if self.confidence is None:
            return assured
        return points.filter(pl.col("score").is_in(assured["score"].implode()))

    def _assured(self, points: pl.DataFrame, confidence: float) -> pl.DataFrame:
        """Replace each measure by a bound from below, which holds at all thresholds at once."""
        tp, fp = Weights.named("tp"), Weights.named("fp")
        risk = (1 - confidence) / len(self.floors)
        # Recall only grows as the threshold falls, so a search for it is a single try.
        risks = {
            "recall": risk,
            "precision": risk / (1 + _TRIES * math.log(points["positives"][-1])),
        }
        points = points.with_columns(fn_squares=tp.squares.last() - tp.squares)
        rest = {
            "recall": (Weights.named("fn"), pl.col("heaviest_hit")),
            "precision": (fp, pl.col("heaviest_miss")),
        }
        bounds = {
            name: share_at_least(tp, *rest[name], functools.partial(_exact_bound, risks[name]))
            for name in self.floors
        }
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


def _exact_bound(risk: float, inside: pl.Expr, outside: pl.Expr) -> pl.Expr:
    """Clopper and Pearson's (1934) one-sided bound."""
    from scipy import special

    return pl.map_batches(
        [inside, outside + 1],
        lambda pair: pl.Series(special.betaincinv(pair[0].to_numpy(), pair[1].to_numpy(), risk)),
        return_dtype=pl.Float64,
        is_elementwise=True,
    )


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
