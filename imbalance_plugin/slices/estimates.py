"""Count slices in a whole table, and bound their shares, though each was chosen for being extreme.

A slice that barely passed the search has probably been lucky, which is known as the winner's curse.
So the bound on the side of the expected share is worked out on condition that the slice passed
(Zhong and Prentice, 2008). It is never wider than a bound that holds for all slices at once.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Mask
from imbalance_plugin.columns.row_weights import RowWeights
from imbalance_plugin.slices.search import LOG_ALPHA, MORE, Found
from imbalance_plugin.slices.significance import Marker, critical_deviate
from imbalance_plugin.stats.design_effect import student_factor
from imbalance_plugin.stats.share_intervals import WeightSums, share_at_least, wilson_bound
from imbalance_plugin.table.exact_sums import STREAMED_DIGITS
from imbalance_plugin.table.table import Table
from imbalance_plugin.threads import one_blas_thread

# On the side that the choice flatters, the risk is this fraction of the other side's, since a slice
# has also beaten its neighbors with other cuts. benchmarks/slices.py measures the coverage.
_FLATTERED_RISK = 0.2
_MOST_DEVIATE = 7.0  # Beyond this, a confidence level rounds to 1 as a float.


@dataclass(frozen=True)
class Count:
    """The number of ``rows`` that meet a condition, and their total ``weight``."""

    rows: int
    weight: float


def count(
    table: Table, conditions: Sequence[pl.Expr], names: Sequence[str], weights: RowWeights | None
) -> list[Count]:
    """Count the rows that meet each condition, in one pass over the columns with these names."""
    weight = None if weights is None else weights.relative(table.schema)
    table = table.select([*dict.fromkeys([*names, *([weights.column] if weights else [])])])
    sums = sum(table.map_batches(functools.partial(_sums, list(conditions), weight)))
    return [
        Count(int(rows), float(f"{total:.{STREAMED_DIGITS}g}"))
        for rows, total in np.asarray(sums).T
    ]


def _sums(conditions: list[pl.Expr], weight: pl.Expr | None, batch: pl.DataFrame) -> Floats:
    """Return a line with the rows of each condition, and one with their weight."""
    figures = [each.sum() for each in conditions]
    figures += [] if weight is None else [(weight * each).sum() for each in conditions]
    sums = batch.select(each.cast(pl.Float64).alias(str(at)) for at, each in enumerate(figures))
    return np.array([sums.row(0)[: len(conditions)], sums.row(0)[-len(conditions) :]])


def class_interval(found: Found, marker: Marker, share: float, risk: float) -> tuple[float, float]:
    """Bound the ``share`` of a slice's rows that are marked."""
    return _interval(found, marker, share, risk, among=found.rows, part=marker.marked)


def size_interval(found: Found, marker: Marker, share: float, risk: float) -> tuple[float, float]:
    """Bound the ``share`` of the marked rows that lie in a slice."""
    return _interval(found, marker, share, risk, among=marker.marked, part=found.rows)


@one_blas_thread()
def _interval(
    found: Found, marker: Marker, share: float, risk: float, *, among: Mask, part: Mask
) -> tuple[float, float]:
    """Return an interval around the table's exact share, which misses with this ``risk``.

    It is as wide as the sample calls for.
    """
    weights = marker.weights * among
    total, effect = weights.sum(), 1.0
    if marker.groups is not None:
        clustering = marker.clustering(weights, part - weights @ part / total)
        widening = pl.select(student_factor(pl.lit(max(clustering.freedom, 1.0)))).item()
        effect = clustering.effect * widening**2
    sums = {"effect": effect}
    for name, side, its_share in (("part", part, share), ("rest", ~part, 1 - share)):
        # A side that the sample lacks gets the weight that such rows have elsewhere.
        own = marker.weights[side & among] if (side & among).any() else marker.weights[side]
        typical, weight = own @ own / own.sum(), its_share * total
        sums |= {name: weight, f"{name}_squares": weight * typical, f"{name}_unseen": typical}

    flattered, plain = _flattered_deviate(found, risk), critical_deviate(math.log(risk))
    below, above = (flattered, plain) if found.direction == MORE else (plain, flattered)
    line = pl.DataFrame([sums])
    low, high = _at_least(line, "part", "rest", below), 1 - _at_least(line, "rest", "part", above)
    return min(low, share), max(high, share)


def _at_least(sums: pl.DataFrame, part: str, rest: str, deviate: float) -> float:
    def bound(inside: pl.Expr, outside: pl.Expr) -> pl.Expr:
        # Wilson's formula reads each count many times, so work them out first.
        inside, outside = map(pl.lit, sums.select(inside=inside, outside=outside))
        return wilson_bound(inside, outside, level=2 * NormalDist().cdf(deviate) - 1)

    sides = WeightSums.named(part), WeightSums.named(rest)
    low = share_at_least(*sides, pl.col(f"{rest}_unseen"), pl.col("effect"), bound)
    return float(sums.select(low).item())


def _flattered_deviate(found: Found, risk: float) -> float:
    """Return by how many standard errors the choice may have overstated a slice's difference."""
    from scipy import optimize, special

    seen, needed = math.sqrt(found.statistic), critical_deviate(LOG_ALPHA - found.cost)
    most = min(_MOST_DEVIATE, critical_deviate(math.log(risk) - found.cost))

    def excess_risk(luck: float) -> float:
        """Compare with the chance of so much luck, among slices like it that passed."""
        chance = special.log_ndtr(-luck) - special.log_ndtr(seen - luck - needed)
        return float(chance - math.log(_FLATTERED_RISK * risk / 2))

    return most if excess_risk(most) >= 0 else float(optimize.brentq(excess_risk, 0, most))
