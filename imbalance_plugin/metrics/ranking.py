"""The metrics of scores, and the two tables that they are computed from.

The Brier score and the log loss are means over the rows. Average precision and ROC AUC depend only
on how many negative rows lie between the positive ones. So they come from the *corners* of the
curve, in which a run of negative rows is one line. With a rare class, that is a small table.
"""

from __future__ import annotations

import functools
import sys
from dataclasses import dataclass

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array, Floats, Ints, Mask
from imbalance_plugin.metrics.curve import sorted_rows
from imbalance_plugin.metrics.predictions import Predictions, joined, ratio
from imbalance_plugin.table.names import aggregated

POWERS = {"squares": 2, "cubes": 3}
"""The powers of the weights that intervals need, by the suffix of their columns."""


@dataclass(frozen=True)
class RankedScores:
    """The scored rows of each group, from the highest score down.

    Attributes
    ----------
    rows
        The rows that have weight, with the squared ``error`` of each.
    lines
        The corners of the curve, with the columns ``hits``, ``misses``, ``tp`` and ``fp`` of
        `curve`, and the number of ``rows`` that each stands for. They also have the heaviest weight
        of each class, and for intervals the sums of the weights' `POWERS`.
    """

    rows: pl.LazyFrame
    lines: pl.LazyFrame
    groups: tuple[str, ...]

    @classmethod
    def of(cls, scored: pl.DataFrame, predictions: Predictions, *, intervals: bool) -> RankedScores:
        rows, groups = sorted_rows(scored, predictions), tuple(predictions.groups)
        weights = None
        if predictions.weight is not None:
            # A filter leaves a chunk for each thread, which would change the last digit of a sum.
            rows = rows.filter(rows["weight"] > 0).rechunk()
            weights = rows["weight"].to_numpy()
        is_hit = rows["hit"].to_numpy()
        starts = _corners(rows, is_hit, groups)
        sums = _sums(starts, is_hit, weights, intervals)
        lines = pl.DataFrame({**{name: rows[name].gather(starts) for name in groups}, **sums})
        totals = {"tp": pl.col("hits").cum_sum(), "fp": pl.col("misses").cum_sum()}
        totals |= {name: pl.max(name) for name in ("heaviest_hit", "heaviest_miss")}
        return cls(
            rows.lazy().with_columns(error=(pl.col("hit") - pl.col("score")).pow(2)),
            lines.lazy().with_columns(**over(totals, groups)),
            groups,
        )

    def collected(self) -> RankedScores:
        rows, lines = (each.collect(engine="in-memory").lazy() for each in (self.rows, self.lines))
        return RankedScores(rows, lines, self.groups)

    def measured(self) -> pl.LazyFrame:
        """Return the metrics of each group."""
        of_lines = aggregated(self.lines, self.groups, ranking_metrics())
        of_rows = aggregated(self.rows, self.groups, probability_metrics())
        return joined(of_lines, of_rows, list(self.groups))


@functools.cache
def ranking_metrics() -> dict[str, pl.Expr]:
    """Return the metrics that aggregate the ``lines`` of a `RankedScores`."""
    hits, misses, tp, fp = map(pl.col, ("hits", "misses", "tp", "fp"))
    shares = {
        "average_precision": ratio((hits * tp / (tp + fp)).sum(), hits.sum()),
        # The share of pairs in which the positive row scores higher. A tie counts as half.
        "roc_auc": ratio((misses * (tp - hits / 2)).sum(), hits.sum() * misses.sum()),
    }
    # Sums of weights are rounded, which could put a perfect ranking just above 1.
    return {name: share.clip(upper_bound=1) for name, share in shares.items()}


@functools.cache
def probability_metrics() -> dict[str, pl.Expr]:
    """Return the metrics that aggregate the ``rows`` of a `RankedScores`."""
    score, weight = pl.col("score"), pl.col("weight")
    is_probability = (score.last() >= 0) & (score.first() <= 1)
    likelihood = pl.when("hit").then(score).otherwise(1 - score).clip(sys.float_info.epsilon)
    losses = {"brier": pl.col("error"), "log_loss": likelihood.log().abs()}
    return {
        name: pl.when(is_probability).then((weight * loss).sum() / weight.sum())
        for name, loss in losses.items()
    }


def over(columns: dict[str, pl.Expr], groups: tuple[str, ...]) -> dict[str, pl.Expr]:
    """Compute each column within each group."""
    return {name: each.over(groups) if groups else each for name, each in columns.items()}


def _corners(rows: pl.DataFrame, is_hit: Mask, groups: tuple[str, ...]) -> Ints:
    """Return the position of the first row of each line."""
    scores = rows["score"].to_numpy()
    is_new_group = np.zeros(rows.height + 1, bool)  # The last entry marks the end of the table.
    is_new_group[[0, -1]] = True
    for name in groups:
        is_new_group[:-1] |= rows[name].ne_missing(rows[name].shift()).to_numpy()
    is_new = is_new_group.copy()
    is_new[1:-1] |= scores[1:] != scores[:-1]
    # A negative row that shares its score with no other joins such a row before it.
    is_alone = ~is_hit & is_new[:-1] & is_new[1:]
    is_new[1:-1] &= ~(is_alone[1:] & is_alone[:-1]) | is_new_group[1:-1]
    return np.flatnonzero(is_new[:-1])


def _sums(starts: Ints, is_hit: Mask, weights: Floats | None, intervals: bool) -> dict[str, Array]:
    """Add up the weights of each class's rows in each line."""
    rows = np.diff(starts, append=len(is_hit))
    sums, powers = {"rows": rows}, POWERS if intervals else {}
    for kind, one, is_kind in (("hits", "hit", is_hit), ("misses", "miss", ~is_hit)):
        if weights is None:  # Each power of a weight of 1 is 1.
            count = np.add.reduceat(is_kind, starts, dtype=np.uint32).astype(float)
            sums |= dict.fromkeys([kind, *(f"{kind}_{name}" for name in powers)], count)
            sums[f"heaviest_{one}"] = np.ones(len(starts))
            continue
        own = weights * is_kind
        sums[kind] = np.add.reduceat(own, starts)
        sums[f"heaviest_{one}"] = np.maximum.reduceat(own, starts)
        for name, power in powers.items():  # NumPy squares far faster than it cubes.
            sums[f"{kind}_{name}"] = np.add.reduceat(own ** (power - 1) * own, starts)
    return sums
