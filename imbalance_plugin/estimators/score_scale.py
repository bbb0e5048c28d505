"""Relate the scores of a model that learned from all periods to those of folds by time.

A fold by time learns only from the periods before its test rows. The early folds have few rows, and
the class shares of those periods, so their scores lie on another scale than the final model's. A
threshold that is chosen on them would flag too many rows, or too few.

To find the final model's scale, each fold's test rows are scored again, by a model that learns from
the later periods too. Its scores on its own training rows would not do, since they are overfitted.
Only the distribution of the new scores is used: among all rows, and for ``min_recall`` among the
positive ones. No reported score rests on them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from imbalance_plugin.arrays import Floats, Ints

# The quantiles are evenly spaced in log odds, so that the tails, where thresholds lie, get as many
# as the middle. With 10,000 rows, neighbors are a factor of 1.3 apart in the share that they flag.
_QUANTILES = 51
# The outermost quantiles have this many rows beyond them, so their shares are known within a third.
_TAIL_ROWS = 10


def with_later_periods(folds: Sequence[tuple[Ints, Ints]], groups: Ints) -> list[tuple[Ints, Ints]]:
    """Return all folds by time but the last, each with the other periods as its training rows.

    ``groups`` numbers the group of each row. A group that a fold tests stays out of its training.
    """
    rows = np.union1d(*folds[-1])
    return [(rows[~np.isin(groups[rows], groups[test])], test) for _, test in folds[:-1]]


@dataclass(frozen=True, eq=False)
class QuantileMap:
    """A rising curve for each class, from one model's scores to another's at the same quantile."""

    sources: Sequence[Floats]
    targets: Sequence[Floats]

    @classmethod
    def between(cls, source: Floats, target: Floats, weights: Floats | None) -> QuantileMap:
        """Learn from two sets of scores of the same rows, each with a column for each class."""
        knots = [_knots(*pair, weights) for pair in zip(source.T, target.T, strict=True)]
        return cls([each for each, _ in knots], [each for _, each in knots])

    def inverse(self) -> QuantileMap:
        return QuantileMap(self.targets, self.sources)

    def of(self, scores: Floats) -> Floats:
        """Convert scores. Beyond the last knot they keep their distance, and so their order."""
        return np.column_stack(
            [
                np.interp(column, source, target) + (column - column.clip(source[0], source[-1]))
                for column, source, target in zip(scores.T, self.sources, self.targets, strict=True)
            ]
        )


def _knots(source: Floats, target: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """Return the same quantiles of both scores. Probabilities also keep 0 and 1 in place."""
    ranked = [_mid_ranks(each, weights) for each in (source, target)]
    reach = special.logit(min(_TAIL_ROWS / len(source), 0.5))
    lowest, highest = max(r[0] for r, _ in ranked), min(r[-1] for r, _ in ranked)
    levels = np.unique(special.expit(np.linspace(reach, -reach, _QUANTILES)).clip(lowest, highest))
    knots = np.array([np.interp(levels, ranks, values) for ranks, values in ranked])
    if all(values[0] >= 0 and values[-1] <= 1 for _, values in ranked):
        inside = knots[:, ((knots > 0) & (knots < 1)).all(axis=0)]
        knots = np.column_stack([np.zeros(2), inside, np.ones(2)])
    return knots[0], knots[1]


def _mid_ranks(scores: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """Return the share of rows below each distinct score, with half of its own, and the scores."""
    used = np.isfinite(scores) if weights is None else np.isfinite(scores) & (weights > 0)
    distinct, places = np.unique(scores[used], return_inverse=True)
    rows = np.bincount(places, None if weights is None else weights[used])
    return (rows.cumsum() - rows / 2) / rows.sum(), distinct
