"""Turn scores into predicted classes, by a rule that is tuned on held-out rows.

With two classes, the rule is a threshold. With more, each probability is divided by its class's
share raised to a power, and the largest result wins. This is post-hoc logit adjustment. A power of
0 picks the most probable class, and 1 gives the best balanced accuracy if the probabilities are
true. It has one parameter, so a few rare rows can tune it.
"""

from __future__ import annotations

import numpy as np

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.metrics.thresholds import ThresholdMetric

# Gentlest first, since the first of equal scores wins. A negative power undoes a remedy that went
# too far. Steps of 0.1 change the odds of classes of 1% and 90% by about half.
_POWERS = sorted(np.arange(-10, 11) / 10, key=abs)


def chosen_classes(
    scores: Floats, positive: int | None, threshold: float | None, factors: Floats | None
) -> Ints:
    """Return the index of each row's class: by the threshold, or the top score times its factor."""
    if positive is not None and threshold is not None:
        return np.where(scores[:, positive] >= threshold, positive, 1 - positive)
    return np.asarray((scores if factors is None else scores * factors).argmax(axis=1))


def tuned_factors(
    actual: Ints, probabilities: Floats, metric: ThresholdMetric, weights: Floats | None
) -> Floats:
    """Return the factor of each class that gives the best balanced accuracy, or else macro F1."""
    count = probabilities.shape[1]
    support = np.bincount(actual, weights, count)
    shares = support.clip(support[support > 0].min()) / support.sum()

    def score(factors: Floats) -> float:
        predicted = chosen_classes(probabilities, None, None, factors)
        recall, f1 = recall_and_f1(actual, predicted, weights, count)
        return float(np.nanmean(recall if metric == "balanced_accuracy" else f1))

    return np.asarray(max((shares**-power for power in _POWERS), key=score))


def recall_and_f1(
    actual: Ints, predicted: Ints, weights: Floats | None, classes: int
) -> tuple[Floats, Floats]:
    """Return the recall and the F1 of each class, with NaN for a class that no row has."""
    is_right = actual == predicted
    right = np.bincount(actual, is_right if weights is None else is_right * weights, classes)
    support, called = (np.bincount(each, weights, classes) for each in (actual, predicted))
    known = np.where(support > 0, support, np.nan)
    return right / known, 2 * right / (known + called)
