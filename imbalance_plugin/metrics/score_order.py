"""Test whether the scores of an Array, which has no labels, belong to the labels that we assume.

If a frame lacks one of a model's classes and has a new one, the number of labels is right, but
each label between those two is matched to its neighbor's score. A model that numbers its classes
in another order mixes up most of them.

How well a score fits a class is measured by Savage scores, as in the log-rank test: a row in the
top 1/x of a score gets log(x). Unlike a ROC AUC, that tells the top hundredth from the top tenth,
so a few rows of a rare class can show which score is theirs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import NormalDist

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats

_ROWS_OF_A_CLASS = 100  # This many give a class's fit to about 0.1.
_SHIFTS = (1, 2)  # A judgement: more classes are seldom exchanged at once.
# A judgement: a poor model can take one class for another, but hardly this share of its classes.
_MIXED_UP = 0.25
# The next three were chosen on 1,600 sets of held-out scores, from six kinds of model on tables of
# the corpus. A weak model can really fit a class's neighbor a little better, above all if the
# classes are ordered. So another score must lead by a margin, which no number of rows makes up for.
_MARGIN = 0.25
_MOST_COUNTED_ROWS = 50  # The rows of one class may be related, and be mistaken together.
_ALPHA = 0.1  # For a lead that equals the margin. One of 0 is refused far less often.


def misplaced_label(
    frame: pl.LazyFrame, place: pl.Expr, scores: Sequence[pl.Expr]
) -> tuple[int, int] | None:
    """If the scores are clearly out of order, return one label's place, and that of its score."""
    count, columns = len(scores), {str(at): score for at, score in enumerate(scores)}
    drawn = pl.int_range(pl.len()).shuffle(seed=0).over("place") < _ROWS_OF_A_CLASS
    rows = frame.select(place=place, **columns).drop_nulls().filter(drawn)
    savage = -(pl.exclude("place").rank(descending=True) - 0.5).log()
    by_class = rows.with_columns(savage - savage.mean()).group_by("place")
    classes = by_class.agg(pl.all().mean(), rows=pl.len()).sort("place").collect()
    if classes.height < count:
        return None
    sizes = classes["rows"].to_numpy().astype(np.float64)
    others = 1 - sizes / sizes.sum()
    # For each label and score, the mean of the label's rows less the mean of the other rows.
    fits = classes.select(list(columns)).to_numpy() / others[:, None]
    # The inverse variance of the difference between two fits of a label, if both scores are noise.
    weights = np.minimum(sizes, _MOST_COUNTED_ROWS) * others / 2
    clear = -NormalDist().inv_cdf(_ALPHA / count**2)
    if pair := _mixed_up(fits, weights, clear):
        return pair
    z, label, score = max(_shifted_runs(fits, weights))
    return (label, score) if z > clear else None


def _own_fits(fits: Floats) -> Floats:
    """Return each label's fit to its assumed score. One below chance shows no other to be right."""
    return np.maximum(fits.diagonal(), 0)


def _mixed_up(fits: Floats, weights: Floats, clear: float) -> tuple[int, int] | None:
    """If many labels each fit another score clearly better, return the clearest pair."""
    # A score is another label's only if it fits that label better than either assumed pair fits.
    leads = fits - np.maximum.outer(_own_fits(fits), _own_fits(fits))
    z = (leads - _MARGIN) * np.sqrt(weights)[:, None]
    if (z.max(axis=1) > clear).sum() < max(2, _MIXED_UP * len(fits)):
        return None
    return divmod(int(z.argmax()), len(fits))


def _shifted_runs(fits: Floats, weights: Floats) -> Iterator[tuple[float, int, int]]:
    """For each shift, yield the z-score of the run that it fits best, and the run's clearest pair.

    The labels of a run gain the scores of their neighbors. The labels just past its end are then
    new to the model, and lose theirs. So a rare class that a model takes for a neighbor makes no
    run, as long as that neighbor fits its own score.
    """
    count = len(fits)
    for order in (np.arange(count), np.arange(count)[::-1]):
        own, weight = _own_fits(fits)[order], weights[order]
        totals = np.append(0, weight.cumsum())
        lost = np.append(0, (weight * own).cumsum())
        for shift in (each for each in _SHIFTS if each < count):
            labels, scores = order[:-shift], order[shift:]
            gains = (fits[labels, scores] - own[:-shift] - _MARGIN) * weight[:-shift]
            gained = np.append(0, gains.cumsum())
            first, end = np.triu_indices(len(gained), 1)
            net = gained[end] - gained[first] - (lost[end + shift] - lost[end])
            z = net / np.sqrt(totals[end + shift] - totals[first])
            best = int(z.argmax())
            at = first[best] + gains[first[best] : end[best]].argmax()
            yield float(z[best]), int(labels[at]), int(scores[at])
