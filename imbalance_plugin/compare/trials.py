"""Train one candidate on one fold, and let it score the untouched rows."""

from __future__ import annotations

import time
import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.base import clone

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.compare.rows import Rows
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.estimators.fitting import class_scores, for_classes, weights_at
from imbalance_plugin.estimators.tuned_classifier import TunedClassifier
from imbalance_plugin.threads import one_openmp_thread

_ALREADY_GIVEN = ("label_variants", "numbers_as_text")  # `compare` has warned of these itself.
_UNWEIGHTED = (
    "This model takes no sample_weight, so it was fitted to the sample as it is, in which the rare "
    "classes are more common than in the table."
)


@dataclass(frozen=True)
class Trial:
    """The outcome on a fold's test rows, or the ``error``, and the first warning.

    ``scores`` has a column for each class. ``chances`` is the same array if they are
    probabilities, and None if the model gives none.
    """

    seconds: float
    scores: Floats | None = None
    chances: Floats | None = None
    threshold: float | None = None
    error: str | None = None
    warning: str | None = None


def run_trial(
    model: TunedClassifier, takes_weights: bool, rows: Rows, train: Ints, test: Ints
) -> Trial:
    start = time.perf_counter()
    # One thread: n_jobs sets the parallelism, and small fits lose more to threads than they gain.
    with warnings.catch_warnings(record=True) as caught, one_openmp_thread():
        warnings.simplefilter("always")
        unweighted = rows.weights_optional and not takes_weights
        weights = None if unweighted else weights_at(rows.weights, train)
        try:
            trained = clone(model).train(rows.frame[train], rows.labels[train], weights)
            scores, chances = _scores_and_chances(trained, rows, test)
        except Exception as error:
            return Trial(time.perf_counter() - start, error=f"{type(error).__name__}: {error}")
    fresh = (w.message for w in caught if getattr(w.message, "code", "") not in _ALREADY_GIVEN)
    warning = _UNWEIGHTED if unweighted else str(next(fresh, "")).strip().partition("\n")[0]
    seconds = time.perf_counter() - start
    return Trial(seconds, scores, chances, trained.threshold_, warning=warning or None)


def _scores_and_chances(
    trained: TunedClassifier, rows: Rows, test: Ints
) -> tuple[Floats, Floats | None]:
    model, features = trained.estimator_, rows.frame[test, list(trained.features)]
    scores = class_scores(model, features, rows.classes)
    if not np.isfinite(scores).all():
        raise ImbalanceError("The model gave a score that is NaN or infinite.")
    if hasattr(model, "anomaly_score"):
        return scores, for_classes(model.predict_proba(features), model, rows.classes)
    return scores, scores if hasattr(model, "predict_proba") else None
