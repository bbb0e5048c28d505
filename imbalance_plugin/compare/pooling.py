"""Score several classes on the held-out rows of all folds together.

One fold holds a few rows of a rare class, or none, or all of them if they form one group. Its
average precision and F1 are then too high: the class is scored only where it is common, and its
false alarms in the other folds are never counted. So the folds are pooled, as Forman and Scholz
(2010) advise for F1. The tests between candidates still need a figure for each fold, and the
jackknife gives one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from imbalance_plugin.arrays import Floats, Ints

Measure = Callable[[Sequence[Ints]], Mapping[str, Floats]]
"""Takes some sets of rows, and gives each metric by set and class. NaN marks an absent class."""


def fold_by_fold(measure: Measure, folds: Ints) -> dict[str, Floats]:
    """Return each metric of each fold on its own, as a mean over the classes."""
    figures = measure([np.flatnonzero(folds == fold) for fold in np.unique(folds)])
    return {name: mean_over_classes(each) for name, each in figures.items()}


def pooled(measure: Measure, folds: Ints) -> dict[str, Floats]:
    """Return each metric as a figure for each fold, whose mean is that of the pooled rows.

    With average precision comes ``average_precision_bias``, whose mean is the jackknife's estimate
    of how much too high that figure is.
    """
    numbers = np.unique(folds)
    if len(numbers) == 1:
        return fold_by_fold(measure, folds)
    alone = [np.flatnonzero(folds == fold) for fold in numbers]
    without = [np.flatnonzero(folds != fold) for fold in numbers]
    figures = measure([np.arange(len(folds)), *without, *alone])
    by_fold = {name: _pseudo_values(each[: -len(alone)]) for name, each in figures.items()}
    if "average_precision" in figures:
        # Each row counts itself among those that are flagged, which favors a class of few rows.
        whole, *others = mean_over_classes(figures["average_precision"][: -len(alone)])
        by_fold["average_precision_bias"] = (len(others) - 1) * (np.array(others) - whole)
    if "roc_auc" in figures:
        # ROC AUC does not depend on a class's share, so it needs no pooling. Pooling would lower
        # it, since a class scores least in the fold that took most of its rows out of training.
        by_fold["roc_auc"] = mean_over_classes(figures["roc_auc"][-len(alone) :])
    return by_fold


def mean_over_classes(figures: Floats) -> Floats:
    """Average each row. A class that a row lacks counts with its mean over the other rows.

    Leaving it out would overrate a model, since the rarest classes are also the hardest.
    """
    figures = figures[:, ~np.isnan(figures).all(axis=0)]
    return np.asarray(
        np.where(np.isnan(figures), np.nanmean(figures, axis=0), figures).mean(axis=1)
    )


def _pseudo_values(figures: Floats) -> Floats:
    """Return the jackknife's pseudo-values, centered on the figure of all rows.

    The first row of ``figures`` is that of all rows, and each further one leaves out one fold.
    """
    means = mean_over_classes(figures)
    whole, without = means[0], means[1:]
    return np.asarray(whole + (len(without) - 1) * (without.mean() - without))
