"""The interval for a share, such as a precision, a recall or a class's rate in a segment.

It is Wilson's, which covers what it says on average. Only a promise, as in ``confidence=``, needs
a bound that holds for every true share, and takes the wider `exact_bound`.

With weights, a share sets one sum against another. Each sum is turned into a number of rows of
equal weight, the interval is found for those rows, and its odds are scaled back by the two weights.
With one weight for each class, that is exactly the interval of the unweighted rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import polars as pl

Z = NormalDist().inv_cdf(0.975)
"""The half-width of a 95% interval, in standard errors."""

_FEW_ROWS = 3.5  # Wilson's bound is too tight for one to three rows.

LowerBound = Callable[[pl.Expr, pl.Expr], pl.Expr]
"""Bounds a share from below, given the numbers of rows inside and outside of it."""


@dataclass(frozen=True)
class WeightSums:
    """The ``total`` weight of some rows, and the sum of the ``squares`` of their weights."""

    total: pl.Expr
    squares: pl.Expr

    @classmethod
    def named(cls, total: str) -> WeightSums:
        return cls(pl.col(total), pl.col(f"{total}_squares"))

    @property
    def effective_weight(self) -> pl.Expr:
        """The total weight divided by the effective sample size."""
        return self.squares / self.total

    def clustered(self, effect: pl.Expr) -> WeightSums:
        """Divide the effective sample size by a design effect, and keep the total weight."""
        return WeightSums(self.total, self.squares * effect)

    def with_one_more(self, weight: pl.Expr) -> WeightSums:
        """Add one row of this weight."""
        return WeightSums(self.total + weight, self.squares + weight * weight)


def share_interval(
    name: str,
    part: WeightSums,
    rest: WeightSums,
    *,
    unseen_part: pl.Expr,
    unseen_rest: pl.Expr,
    effect: pl.Expr,
) -> dict[str, pl.Expr]:
    """Return the 95% interval of ``part / (part + rest)``.

    ``unseen_part`` and ``unseen_rest`` are the weights of a row on each side that the sample may
    have missed. ``effect`` is the design effect of clustered rows.
    """
    share = part.total / (part.total + rest.total)
    low = share_at_least(part, rest, unseen_rest, effect, wilson_bound)
    high = 1 - share_at_least(rest, part, unseen_part, effect, wilson_bound)
    defined = part.total + rest.total > 0
    return {
        f"{name}_low": pl.when(defined).then(pl.min_horizontal(low, share)),
        f"{name}_high": pl.when(defined).then(pl.max_horizontal(high, share)),
    }


def share_at_least(
    part: WeightSums, rest: WeightSums, unseen: pl.Expr, effect: pl.Expr, bound: LowerBound
) -> pl.Expr:
    """Return a lower bound on ``part / (part + rest)``, given the design ``effect``.

    A sample tends to lack the few heavy rows that would enlarge the rest. So the rest is given the
    effective weight that it would have with one more row, which weighs ``unseen``, and with the
    ordinary rows of that row's cluster.
    """
    unseen += (effect - 1) * pl.when(rest.total > 0).then(rest.effective_weight).otherwise(unseen)
    part, rest = part.clustered(effect), rest.clustered(effect)
    inside = part.effective_weight
    outside = rest.with_one_more(
        pl.when(unseen > 0).then(unseen).otherwise(inside)
    ).effective_weight
    low = bound(part.total / inside, rest.total / outside)
    odds_against = (1 / low - 1) * outside / inside
    return pl.when(part.total > 0).then(1 / (1 + odds_against)).otherwise(0.0)


def wilson_bound(inside: pl.Expr, outside: pl.Expr, level: float = 0.95) -> pl.Expr:
    """Return the lower end of Wilson's (1927) interval, or Poisson's bound for a few rows.

    That repair is from Brown, Cai and DasGupta (2001). The cube is Wilson and Hilferty's
    approximation of the Poisson bound.
    """
    z, one_sided_z = NormalDist().inv_cdf((1 + level) / 2), NormalDist().inv_cdf(level)
    rows = inside + outside
    wilson = (inside + z**2 / 2 - z * (inside * outside / rows + z**2 / 4).sqrt()) / (rows + z**2)
    root = 1 - 1 / (9 * inside) - one_sided_z / (3 * inside.sqrt())
    return pl.min_horizontal(
        wilson, pl.when(inside < _FEW_ROWS).then(inside * root.clip(0).pow(3) / rows)
    )


def exact_bound(inside: pl.Expr, outside: pl.Expr, risk: float) -> pl.Expr:
    """Return Clopper and Pearson's (1934) lower bound, which is too high with this ``risk``."""
    from scipy import special

    return pl.map_batches(
        [inside, outside + 1],
        lambda pair: pl.Series(special.betaincinv(pair[0].to_numpy(), pair[1].to_numpy(), risk)),
        return_dtype=pl.Float64,
        is_elementwise=True,
    )
