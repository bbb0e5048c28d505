"""Train a candidate on each fold, and measure it with the code of ``df.imbalance.metrics``."""

from __future__ import annotations

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import polars as pl
from sklearn.base import clone

from imbalance_plugin.arrays import Array, Floats, Ints
from imbalance_plugin.compare.rows import Rows
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.estimators.fitting import class_scores, for_classes, weights_at
from imbalance_plugin.estimators.tuned_classifier import TunedClassifier, chosen_classes
from imbalance_plugin.metrics import measures
from imbalance_plugin.metrics.thresholds import ThresholdMetric, tuned_threshold
from imbalance_plugin.threads import one_openmp_thread

_ALREADY_GIVEN = ("label_variants", "numbers_as_text")  # `compare` has warned of these itself.
_UNWEIGHTED = (
    "This model takes no sample_weight, so it was fitted to the sample as it is, in which the rare "
    "classes are more common than in the table."
)

Metric = Literal["average_precision", "roc_auc", "balanced_accuracy", "f1", "brier"]
METRICS: tuple[Metric, ...] = get_args(Metric)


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


@dataclass(frozen=True)
class CandidateScores:
    """Each metric of a candidate, fold by fold, and what its trials cost and said."""

    by_fold: dict[str, Floats]
    seconds: float
    error: str | None
    warning: str | None


class Scoring:
    """Scores the ``positive`` class, or else takes the mean over the classes of each fold."""

    def __init__(
        self, rows: Rows, tests: Sequence[Ints], positive: int | None, tuned_for: ThresholdMetric
    ) -> None:
        tested = np.concatenate([np.empty(0, np.int64), *tests])
        self._folds = np.arange(len(tests)).repeat(list(map(len, tests)))
        self._actual = np.searchsorted(rows.classes, rows.labels[tested])
        self._weights = weights_at(rows.weights, tested)
        self._positive, self._tuned_for = positive, tuned_for

    def outcome(self, trials: Sequence[Trial]) -> CandidateScores:
        by_fold = dict.fromkeys(map(str, METRICS), np.full(len(trials), np.nan))
        error = next((trial.error for trial in trials if trial.error), None)
        if trials and not error:
            by_fold |= {name: each.to_numpy() for name, each in self._measured(trials).items()}
        warning = next((trial.warning for trial in trials if trial.warning), None)
        return CandidateScores(by_fold, sum(trial.seconds for trial in trials), error, warning)

    def _measured(self, trials: Sequence[Trial]) -> dict[str, pl.Series]:
        scores = np.concatenate([trial.scores for trial in trials])
        predicted = [
            chosen_classes(scores[self._folds == fold], self._positive, threshold)
            for fold, threshold in enumerate(self._thresholds(trials, scores))
        ]
        table = self._table(actual=self._actual, predicted=np.concatenate(predicted))
        report = measures.class_report(table, "actual", "predicted", **self._options)
        report = report.filter(pl.col("support") > 0)
        recalls = report.group_by("fold").agg(balanced_accuracy=pl.col("recall").mean())

        classes = np.unique(self._actual) if self._positive is None else [self._positive]
        ranked = [self._of_class(place, trials, scores) for place in classes]
        by_class = report.select("fold", "actual", "f1").join(
            pl.concat(ranked), on=["fold", "actual"], maintain_order="left"
        )
        means = by_class.drop("actual").group_by("fold").mean()
        return means.join(recalls, on="fold").sort("fold").drop("fold").to_dict()

    def _thresholds(self, trials: Sequence[Trial], scores: Floats) -> list[float | None]:
        """Where a trial has tuned no threshold, tune one on the test rows of the other folds."""
        thresholds = [trial.threshold for trial in trials]
        if self._positive is not None and None in thresholds:
            for fold in range(len(trials)):
                others = self._folds != fold
                thresholds[fold] = tuned_threshold(
                    self._actual[others] == self._positive,
                    scores[others, self._positive],
                    self._tuned_for,
                    weights_at(self._weights, others),
                )
        return thresholds

    def _of_class(self, place: int, trials: Sequence[Trial], scores: Floats) -> pl.DataFrame:
        def measure(values: Floats) -> pl.DataFrame:
            table = self._table(actual=self._actual == place, score=values[:, place])
            return measures.metrics(
                table, "actual", score="score", intervals=False, **self._options
            )

        table = measure(scores)
        if trials[0].chances is None:
            table = table.with_columns(brier=pl.lit(None, pl.Float64))
        elif trials[0].chances is not trials[0].scores:
            chances = np.concatenate([trial.chances for trial in trials])
            table = table.with_columns(measure(chances)["brier"])
        label = pl.lit(place, pl.Int64).alias("actual")
        return table.select("fold", label, "average_precision", "roc_auc", "brier")

    def _table(self, **columns: Array) -> pl.DataFrame:
        weights = {} if self._weights is None else {"weight": self._weights}
        return pl.DataFrame({"fold": self._folds, **columns, **weights})

    @property
    def _options(self) -> dict[str, Any]:
        return {"weight": None if self._weights is None else "weight", "by": "fold"}
