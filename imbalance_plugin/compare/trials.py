"""Train one candidate on one fold, and score it on the untouched rows."""

from __future__ import annotations

import time
import warnings
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
import polars as pl
from sklearn import metrics
from sklearn.base import clone

from imbalance_plugin.arrays import Ints, Labels
from imbalance_plugin.estimators.tuned_classifier import TunedClassifier
from imbalance_plugin.threads import one_openmp_thread

Metric = Literal["average_precision", "roc_auc", "balanced_accuracy", "f1", "brier"]
METRICS: tuple[Metric, ...] = get_args(Metric)

_TOLD = ("label_variants", "numbers_as_text")  # `compare` has warned of these itself.


@dataclass(frozen=True)
class Trial:
    """The ``scores`` of a trial, or its ``error``, and the first thing that it warned of."""

    seconds: float
    scores: dict[str, float] = field(default_factory=dict)
    error: str | None = None
    warning: str | None = None


def run_trial(
    model: TunedClassifier, frame: pl.DataFrame, labels: Labels, train: Ints, test: Ints
) -> Trial:
    start = time.perf_counter()
    # One thread: n_jobs sets the parallelism, and small fits lose more to threads than they gain.
    with warnings.catch_warnings(record=True) as caught, one_openmp_thread():
        warnings.simplefilter("always")
        try:
            trained = clone(model).fit(frame[train], labels[train])
            scores = _scores(trained, frame[test], labels[test])
        except Exception as error:
            return Trial(time.perf_counter() - start, error=f"{type(error).__name__}: {error}")
    fresh = (each.message for each in caught if getattr(each.message, "code", "") not in _TOLD)
    first_line = str(next(fresh, "")).strip().partition("\n")[0]
    return Trial(time.perf_counter() - start, scores, warning=first_line or None)


def _scores(model: TunedClassifier, rows: pl.DataFrame, labels: Labels) -> dict[str, float]:
    """Score the positive class, or else take the mean over the classes of these rows."""
    predicted, scores = model.predict(rows), model.class_scores(rows)
    chances = model.predict_proba(rows) if hasattr(model, "predict_proba") else scores * np.nan
    places = {label: place for place, label in enumerate(model.classes_.tolist())}
    present = np.unique(labels).tolist()
    by_class = []
    for label in present if model.positive is None else [model.positive]:
        truth = labels == label
        # A class that training never saw gets no chance.
        score, chance = (
            table[:, places[label]] if label in places else np.zeros(len(labels))
            for table in (scores, chances)
        )
        by_class.append(
            {
                "average_precision": metrics.average_precision_score(truth, score),
                "roc_auc": metrics.roc_auc_score(truth, score),
                "f1": metrics.f1_score(truth, predicted == label),
                "brier": np.mean((chance - truth) ** 2),
            }
        )
    recalls = [np.mean(predicted[labels == label] == label) for label in present]
    means = {name: float(np.mean([each[name] for each in by_class])) for name in by_class[0]}
    return {**means, "balanced_accuracy": float(np.mean(recalls))}
