"""Test whether the scores of an Array, which has no labels, belong to the labels that we assume.

If a frame lacks one of a model's classes and has a new one, the number of labels is right, but
each label between those two is matched to its neighbor's score. A model that numbers its classes
in another order mixes up most of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.stats.shares import BEYOND_CHANCE

_ROWS_OF_A_CLASS = 100  # This many give a class's ROC AUC to about 0.03.
_SHIFTS = (-2, -1, 1, 2)  # A judgement: more classes are seldom exchanged at once.
# A judgement: a poor model can take one class for another, but hardly this share of its classes.
_MIXED_UP = 0.25


def misplaced_label(
    frame: pl.LazyFrame, place: pl.Expr, scores: Sequence[pl.Expr]
) -> tuple[int, int] | None:
    """If the scores are clearly out of order, return one label's place, and that of its score."""
    count, columns = len(scores), {str(at): score for at, score in enumerate(scores)}
    drawn = pl.int_range(pl.len()).shuffle(seed=0).over("place") < _ROWS_OF_A_CLASS
    rows = frame.select(place=place, **columns).drop_nulls().filter(drawn)
    ranks = rows.with_columns(pl.exclude("place").rank()).group_by("place")
    classes = ranks.agg(pl.all().mean(), rows=pl.len()).sort("place").collect()
    if classes.height < count:
        return None
    sizes = classes["rows"].to_numpy().astype(np.float64)[:, None]
    others = sizes.sum() - sizes
    auc = (classes.select(list(columns)).to_numpy() - (sizes + 1) / 2) / others  # Label by score.
    # A score is another label's only if it fits that label better than either assumed pair fits.
    lead = auc - np.maximum.outer(auc.diagonal(), auc.diagonal())
    z = lead / np.sqrt(2 * (sizes + others + 1) / (12 * sizes * others))
    clear = -NormalDist().inv_cdf(BEYOND_CHANCE / count**2)
    if (z.max(axis=1) > clear).sum() >= max(2, _MIXED_UP * count):
        label, score = divmod(int(z.argmax()), count)
        return label, score
    for shift in _SHIFTS:
        if (at := _clear_run(z.diagonal(shift), clear)) is not None:
            return at + max(0, -shift), at + max(0, shift)
    return None


def _clear_run(z: Floats, clear: float) -> int | None:
    """If a run of two or more z-scores is ``clear`` as a whole, return the place of its largest."""
    capped = np.minimum(z, clear)  # One class is never enough on its own.
    totals = np.append(0, capped.cumsum())
    for length in range(2, len(z) + 1):
        sums = totals[length:] - totals[:-length]
        if sums[start := int(sums.argmax())] > clear * np.sqrt(length):
            return start + int(z[start : start + length].argmax())
    return None
