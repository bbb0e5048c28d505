"""Calibrate a classifier's probabilities on its out-of-fold scores."""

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

# Rounds of iterative proportional fitting. On four simulated classes that lie 1 to 4 standard
# deviations apart, 20 rounds left every class's share within 2% of the truth.
_SCALING_ROUNDS = 20
# Prevents 0 / 0 where every isotonic curve gives 0. It is close to the precision of a float64.
_EPSILON = 1e-15


def held_out_scores(
    fit: Callable[[Ints], Any], table: Any, labels: Labels, folds: Iterable[tuple[Ints, Ints]]
) -> Floats:
    """Score each fold's test rows by a model that ``fit`` trains on its training rows.

    A row has NaN if no fold tests it, or if its fold's training rows lack a class.
    """
    classes, codes = np.unique(labels, return_inverse=True)
    scores = np.full((len(labels), len(classes)), np.nan)
    with warnings.catch_warnings():  # The fit on all rows gives the same warnings.
        warnings.simplefilter("ignore", ImbalanceWarning)
        for train, test in folds:
            if len(test) and len(np.unique(codes[train])) == len(classes):
                scores[test] = class_scores(fit(train), containers.take(table, test), classes)
    return scores


class ClassCalibration:
    """One-vs-rest calibration: a monotone curve for each class, or a single one for two classes."""

    def __init__(
        self, scores: Floats, labels: Labels, weights: Floats | None, *, isotonic: bool
    ) -> None:
        classes = np.unique(labels)
        # The calibrator resolves high scores best, so of two classes the minority is calibrated.
        is_first_rare = 2 * np.count_nonzero(labels == classes[0]) < len(labels)
        columns = [0 if is_first_rare else 1] if len(classes) == 2 else range(len(classes))
        self._curves: dict[int, Callable[[Floats], Floats]] = {}
        with Caller.find().gathering() as warn:
            for column in columns:
                rows = scores[:, column], labels == classes[column], weights
                self._curves[column] = (
                    IsotonicRegression(out_of_bounds="clip").fit(*rows).predict
                    if isotonic
                    else Calibrator.fit(*rows, warn).probabilities
                )
        # One-vs-rest probabilities do not add up to 1, and normalizing them shifts the class
        # shares. A factor for each class restores those shares.
        self._factors = np.ones(len(classes))
        if len(classes) > 2:
            shares = np.average(labels[:, None] == classes, axis=0, weights=weights)
            one_vs_rest = self._one_vs_rest(scores)
            for _ in range(_SCALING_ROUNDS):
                found = np.average(self._normalized(one_vs_rest), axis=0, weights=weights)
                self._factors *= (shares + _EPSILON) / (found + _EPSILON)

    def probabilities(self, scores: Floats) -> Floats:
        """Convert scores, with a column for each class, to probabilities that add up to 1."""
        one_vs_rest = self._one_vs_rest(scores)
        if len(self._curves) > 1:
            return self._normalized(one_vs_rest)
        (column,) = self._curves
        return np.column_stack(
            [one_vs_rest, 1 - one_vs_rest] if column == 0 else [1 - one_vs_rest, one_vs_rest]
        )

    def _one_vs_rest(self, scores: Floats) -> Floats:
        return np.column_stack([curve(scores[:, column]) for column, curve in self._curves.items()])

    def _normalized(self, probabilities: Floats) -> Floats:
        scaled = (probabilities + _EPSILON) * self._factors
        return np.asarray(scaled / scaled.sum(axis=1, keepdims=True))
