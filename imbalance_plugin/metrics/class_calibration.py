"""Calibrate a score for each class, so that together they are probabilities that add up to 1."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.errors import Warn
from imbalance_plugin.metrics.calibrator import Calibrator

# Rounds of iterative proportional fitting. On four simulated classes that lie 1 to 4 standard
# deviations apart, 20 rounds left every class's share within 2% of the truth.
_SCALING_ROUNDS = 20
# Prevents 0 / 0 where every isotonic curve gives 0. It is close to the precision of a float64.
_EPSILON = 1e-15


class ClassCalibration:
    """One-vs-rest calibration: a monotone curve for each class, or a single one for two classes."""

    def __init__(
        self,
        scores: Floats,
        actual: Ints,
        weights: Floats | None,
        warn: Warn,
        *,
        isotonic: bool = False,
    ) -> None:
        """Learn from held-out rows. ``actual`` has the column of ``scores`` of each row's class."""
        classes = np.arange(scores.shape[1])
        # The calibrator resolves high scores best, so of two classes the minority is calibrated.
        is_first_rare = 2 * np.count_nonzero(actual == 0) < len(actual)
        columns = [0 if is_first_rare else 1] if len(classes) == 2 else range(len(classes))
        self._curves: dict[int, Callable[[Floats], Floats]] = {}
        for column in columns:
            rows = scores[:, column], actual == column, weights
            self._curves[column] = (
                _isotonic_curve(*rows) if isotonic else Calibrator.fit(*rows, warn).probabilities
            )
        # One-vs-rest probabilities do not add up to 1, and normalizing them shifts the class
        # shares. A factor for each class restores those shares.
        self._factors = np.ones(len(classes))
        if len(classes) > 2:
            shares = np.average(actual[:, None] == classes, axis=0, weights=weights)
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


def _isotonic_curve(
    scores: Floats, is_positive: Mask, weights: Floats | None
) -> Callable[[Floats], Floats]:
    from sklearn import isotonic  # The metrics do not load scikit-learn otherwise.

    curve = isotonic.IsotonicRegression(out_of_bounds="clip").fit(scores, is_positive, weights)
    return curve.predict  # type: ignore[no-any-return]
