"""Turn any score into a probability, without changing the order of the rows.

This is Platt scaling (1999): a logistic regression of the label on the score. It is fitted to three
increasing transforms of the score at once, called *views*: its log odds, the score itself, and the
logarithm of its rank from the top. Each view suits another kind of model. No slope may be negative,
so the probability never falls as the score rises.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from imbalance_plugin.arrays import Floats, Mask
from imbalance_plugin.errors import ImbalanceError, Warn, counted
from imbalance_plugin.stats.design_effect import effective_size
from imbalance_plugin.threads import one_blas_thread

_FEW_ROWS = 10  # The usual rule of ten events for a parameter of a logistic regression.
# The mean of the prior on each slope, in log odds per standard deviation. With few rows, the slopes
# stay near it. benchmarks/calibration.py measures the result.
_GENTLE_SLOPE = 0.5
_LEAST_SLOPE = 1e-3  # Above 0, so that distinct scores stay distinct.
# Smaller scores count as 0. The slope between two of them could overflow a float.
_TINY = 1e-290
_RANK_KNOTS = 500  # Two floats for each keep a calibrator under 10 KB.


@dataclass(frozen=True, eq=False)
class Calibrator:
    """A rising curve from scores to probabilities. It holds under 10 KB, and can be pickled.

    Examples
    --------
    >>> scores = np.arange(100)
    >>> calibrator = Calibrator.fit(scores, scores % 10 < scores // 20, None, warn=print)
    >>> calibrator.probabilities([10, 50, 90]).round(1).tolist()
    [0.1, 0.2, 0.4]
    """

    views: _Views
    intercept: float
    slopes: Floats
    trust: float
    """The share of the result that is the score itself. High if it was calibrated already."""

    @classmethod
    def fit(
        cls, scores: ArrayLike, is_positive: ArrayLike, weights: ArrayLike | None, warn: Warn
    ) -> Calibrator:
        """Learn from rows that the model never saw. Those without a score or weight are unused."""
        scores, is_positive = np.asarray(scores, np.float64), np.asarray(is_positive, np.bool_)
        weights = np.ones(len(scores)) if weights is None else np.asarray(weights, np.float64)
        scores = np.where(np.abs(scores) < _TINY, 0, scores)
        used = np.isfinite(scores) & (weights > 0)
        if not used.any():
            raise ImbalanceError(
                "There is no row to calibrate on. Pass rows that have a label, a finite score, "
                "and a weight above 0."
            )
        scores = scores.clip(scores[used].min(), scores[used].max())
        used = ~np.isnan(scores) & (weights > 0)
        scores, is_positive = scores[used], is_positive[used]
        _warn_of_few_rows(int(is_positive.sum()), int((~is_positive).sum()), warn)

        weights = _scaled_to_effective_size(weights[used], is_positive)
        distinct, places = np.unique(scores, return_inverse=True)
        hits, misses = (
            np.bincount(places, weights * kind).astype(np.float64)
            for kind in (is_positive, ~is_positive)
        )
        views = _Views.fit(distinct, hits + misses)
        columns = views.of(distinct)
        intercept, slopes = _logistic_fit(columns, hits, misses)
        trust = 0.0
        if views.of_probabilities:
            # The curve cannot beat a score that is right already, so weigh the two by likelihood.
            log_odds = _log_odds(columns, intercept, slopes)
            of_curve = hits * special.log_expit(log_odds) + misses * special.log_expit(-log_odds)
            of_score = special.xlogy(hits, distinct) + special.xlogy(misses, 1 - distinct)
            trust = float(special.expit(of_score.sum() - of_curve.sum()))
        return cls(views, intercept, slopes, trust)

    def probabilities(self, scores: ArrayLike) -> Floats:
        """Return the chance that each row is positive. NaN stays NaN."""
        scores = np.ascontiguousarray(scores, np.float64)
        curve = special.expit(_log_odds(self.views.of(scores), self.intercept, self.slopes))
        return np.asarray((1 - self.trust) * curve + self.trust * scores.clip(0, 1))


@dataclass(frozen=True, eq=False)
class _Views:
    """The three increasing transforms of a score, standardized on the rows that were fitted."""

    knots: Floats
    heights: Floats
    """At each knot, minus the logarithm of the share of the rows that score higher."""
    center: float
    spread: float
    margin: float
    """Keeps the log odds of 0 and 1 finite, and near those of the other scores."""
    means: Floats
    deviations: Floats

    @classmethod
    def fit(cls, distinct: Floats, rows: Floats) -> _Views:
        so_far = rows.cumsum()
        heights = -np.log((so_far[-1] - so_far + rows / 2 + 0.5) / (so_far[-1] + 1))
        steps = np.linspace(heights[0], heights[-1], _RANK_KNOTS)
        knots = np.unique(np.searchsorted(heights, steps))
        center = float(distinct[np.searchsorted(so_far, so_far[-1] / 2)])
        distances = np.abs(distinct[distinct != center] - center)
        spread = float(np.median(distances)) if len(distances) else 1.0
        gaps = np.minimum(distinct, 1 - distinct)
        margin = max(float(gaps.min(where=gaps > 0, initial=0.5)) / 2, 1e-15)
        shape = distinct[knots], heights[knots], center, spread, margin
        columns = cls(*shape, np.zeros(3), np.ones(3)).of(distinct)
        means = np.average(columns, axis=1, weights=rows)
        variances = np.average((columns - means[:, None]) ** 2, axis=1, weights=rows)
        varies = (np.ptp(columns, axis=1) > 0) & (variances > 0)
        return cls(*shape, means, np.where(varies, np.sqrt(variances), 1))

    @property
    def of_probabilities(self) -> bool:
        return bool(self.knots[0] >= 0 and self.knots[-1] <= 1)

    def of(self, scores: Floats) -> Floats:
        if self.of_probabilities:
            plain = scores.clip(0, 1)
            stretched = np.log(plain + self.margin) - np.log(1 - plain + self.margin)
        else:
            with np.errstate(over="ignore"):
                plain = ((scores - self.center) / self.spread).clip(-1e100, 1e100)
            stretched = np.arcsinh(plain)  # A logarithm in both tails.
        columns = np.stack([stretched, plain, np.interp(scores, self.knots, self.heights)])
        return (columns - self.means[:, None]) / self.deviations[:, None]


def _warn_of_few_rows(positives: int, negatives: int, warn: Warn) -> None:
    rows, kind = min((positives, "positive row"), (negatives, "negative row"))
    if rows < _FEW_ROWS:
        warn(
            "few_calibration_rows",
            f"Calibration had only {counted(rows, kind)} to learn from, so it leans on a gentle "
            "default curve. The order of the scores is kept, but the probabilities are rough. "
            "Calibrate on 30 or more rows of each class.",
        )


def _scaled_to_effective_size(weights: Floats, is_positive: Mask) -> Floats:
    """Scale the weights so that, read as counts, they give the log odds its true variance."""
    weights = weights / weights.max()
    classes = [each for each in (weights[is_positive], weights[~is_positive]) if len(each)]
    claimed = sum(1 / each.sum() for each in classes)
    actual = sum(1 / effective_size(each.sum(), (each**2).sum()) for each in classes)
    return np.asarray(weights * (claimed / actual))


def _log_odds(columns: Floats, intercept: float, slopes: Floats) -> Floats:
    # No matrix product here or below: its last bits depend on the number of threads.
    return np.asarray(intercept + (slopes[:, None] * columns).sum(axis=0))


def _logistic_fit(columns: Floats, hits: Floats, misses: Floats) -> tuple[float, Floats]:
    rows, positives, negatives = hits + misses, hits.sum(), misses.sum()
    # Half a row of each class is held to be mislabelled, so that no probability becomes 0 or 1.
    targets = hits * (1 - 0.5 / (positives + 1)) + misses * 0.5 / (negatives + 1)
    scale = min(positives, negatives) + 1

    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        log_odds = _log_odds(columns, parameters[0], parameters[1:])
        errors, stray = rows * special.expit(log_odds) - targets, parameters[1:] - _GENTLE_SLOPE
        loss = (rows * np.logaddexp(0, log_odds) - targets * log_odds).sum() + (stray**2).sum() / 2
        gradient = np.append(errors.sum(), (columns * errors).sum(axis=1) + stray)
        return loss / scale, gradient / scale

    start = [special.logit(targets.sum() / rows.sum()), *[_GENTLE_SLOPE] * len(columns)]
    bounds = [(None, None), *[(_LEAST_SLOPE, None)] * len(columns)]
    with one_blas_thread():  # The solver's tiny matrices would wake all threads at each step.
        fit = optimize.minimize(
            loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds
        )
    return float(fit.x[0]), fit.x[1:]
