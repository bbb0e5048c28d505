"""Learn true probabilities from the scores that a model gives to rows that it never saw."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from sklearn.isotonic import IsotonicRegression

from imbalance_plugin.arrays import Floats, Ints, Labels
from imbalance_plugin.errors import Caller, ImbalanceWarning
from imbalance_plugin.estimators import containers
from imbalance_plugin.estimators.fitting import class_scores
from imbalance_plugin.metrics.calibrator import Calibrator

_SCALING_ROUNDS = 20
_TINY = 1e-15  # Isotonic curves can all be at 0.


def held_out_scores(
    fit: Callable[[Ints], Any], table: Any, labels: Labels, folds: Iterable[tuple[Ints, Ints]]
) -> Floats:
    """Score each fold's test rows by a model that ``fit`` trains on its training rows.

    A row has NaN if no fold tests it, or if its fold's training rows lack a class.
    """
    classes, codes = np.unique(labels, return_inverse=True)
    scores = np.full((len(labels), len(classes)), np.nan)
    with warnings.catch_warnings():  # The fit on all rows gives those that matter.
        warnings.simplefilter("ignore", ImbalanceWarning)
        for train, test in folds:
            if len(test) and len(np.unique(codes[train])) == len(classes):
                scores[test] = class_scores(fit(train), containers.take(table, test), classes)
    return scores


class ClassCalibration:
    """A rising curve for each class against the rest. Two classes share one."""

    def __init__(
        self, scores: Floats, labels: Labels, weights: Floats | None, *, isotonic: bool
    ) -> None:
        classes = np.unique(labels)
        # The calibrator looks hardest at the top of a ranking, so the rarer class goes there.
        is_first_rare = 2 * np.count_nonzero(labels == classes[0]) < len(labels)
        places = [0 if is_first_rare else 1] if len(classes) == 2 else range(len(classes))
        self._curves: dict[int, Callable[[Floats], Floats]] = {}
        with Caller.find().gathering() as warn:
            for place in places:
                rows = scores[:, place], labels == classes[place], weights
                self._curves[place] = (
                    IsotonicRegression(out_of_bounds="clip").fit(*rows).predict
                    if isotonic
                    else Calibrator.fit(*rows, warn).probabilities
                )
        # Curves that are learned apart do not add up to 1, and dividing by their sum shifts the
        # classes' shares. A factor for each class brings those back.
        self._factors = np.ones(len(classes))
        if len(classes) > 2:
            shares = np.average(labels[:, None] == classes, axis=0, weights=weights)
            apart = self._apart(scores)
            for _ in range(_SCALING_ROUNDS):
                found = np.average(self._normalized(apart), axis=0, weights=weights)
                self._factors *= (shares + _TINY) / (found + _TINY)

    def probabilities(self, scores: Floats) -> Floats:
        apart = self._apart(scores)
        if len(self._curves) > 1:
            return self._normalized(apart)
        (place,) = self._curves
        return np.column_stack([apart, 1 - apart] if place == 0 else [1 - apart, apart])

    def _apart(self, scores: Floats) -> Floats:
        return np.column_stack([curve(scores[:, place]) for place, curve in self._curves.items()])

    def _normalized(self, chances: Floats) -> Floats:
        scaled = (chances + _TINY) * self._factors
        return np.asarray(scaled / scaled.sum(axis=1, keepdims=True))
