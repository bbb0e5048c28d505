"""Train a candidate on each fold, and measure it with the code of ``df.imbalance.metrics``."""

from __future__ import annotations

import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
import polars as pl
from sklearn.base import clone

from imbalance_plugin.arrays import Array, Floats, Ints
from imbalance_plugin.columns.row_weights import WEIGHT
from imbalance_plugin.compare.rows import Rows
from imbalance_plugin.errors import ImbalanceError, allow
from imbalance_plugin.estimators.fitting import class_scores, for_classes, weights_at
from imbalance_plugin.estimators.tuned_classifier import TunedClassifier, chosen_classes
from imbalance_plugin.metrics import measures
from imbalance_plugin.metrics.clusters import GROUP
from imbalance_plugin.metrics.thresholds import ThresholdMetric, tuned_threshold
from imbalance_plugin.table.names import unused_name
from imbalance_plugin.threads import one_openmp_thread

# `compare` has judged the labels and the features itself.
_ALREADY_JUDGED = ("label_variants", "placeholder_labels", "numeric_target", "numbers_as_text")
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
    with (
        warnings.catch_warnings(record=True) as caught,
        one_openmp_thread(),
        allow(*_ALREADY_JUDGED),
    ):
        warnings.simplefilter("always")
        unweighted = rows.weights_optional and not takes_weights
        weights = None if unweighted else weights_at(rows.weights, train)
        try:
            trained = clone(model).train(rows.frame[train], rows.labels[train], weights)
            scores, chances = _scores_and_chances(trained, rows, test)
        except Exception as error:
            return Trial(time.perf_counter() - start, error=f"{type(error).__name__}: {error}")
    fresh = (w.message for w in caught if getattr(w.message, "code", "") not in _ALREADY_JUDGED)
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
    """Each metric of a candidate, fold by fold, and what its trials cost and said.

    Unless it failed, it has the ``scores`` and the ``predicted`` class of each tested row.
    """

    by_fold: dict[str, Floats]
    seconds: float
    error: str | None
    warning: str | None
    scores: Floats | None
    predicted: Ints | None


class Scoring:
    """Scores the ``positive`` class, or else takes the mean over the classes of each fold."""

    def __init__(
        self, rows: Rows, tests: Sequence[Ints], positive: int | None, tuned_for: ThresholdMetric
    ) -> None:
        tested = np.concatenate([np.empty(0, np.int64), *tests])
        self._tested, self._classes = tested, rows.classes
        self._folds = np.arange(len(tests)).repeat(list(map(len, tests)))
        self._actual = np.searchsorted(rows.classes, rows.labels[tested])
        self._weights = weights_at(rows.weights, tested)
        self._positive, self._tuned_for = positive, tuned_for

    def outcome(self, trials: Sequence[Trial]) -> CandidateScores:
        by_fold = dict.fromkeys(map(str, METRICS), np.full(len(trials), np.nan))
        error = next((trial.error for trial in trials if trial.error), None)
        scores = predicted = None
        if trials and not error:
            scores = np.concatenate([trial.scores for trial in trials])
            predicted = np.concatenate(
                [
                    chosen_classes(scores[self._folds == fold], self._positive, threshold)
                    for fold, threshold in enumerate(self._thresholds(trials, scores))
                ]
            )
            measured = self._measured(trials, scores, predicted)
            by_fold |= {name: each.to_numpy() for name, each in measured.items()}
        warning = next((trial.warning for trial in trials if trial.warning), None)
        seconds = sum(trial.seconds for trial in trials)
        return CandidateScores(by_fold, seconds, error, warning, scores, predicted)

    def of_parts(self, trial: Trial) -> CandidateScores:
        """Score one model on each of the test parts, given its trial on all of them in a row."""

        def part(fold: int) -> Trial:
            scores, chances = (
                None if each is None else each[self._folds == fold]
                for each in (trial.scores, trial.chances)
            )
            return replace(trial, scores=scores, chances=chances)

        return self.outcome([part(fold) for fold in np.unique(self._folds)])

    def by_guessing(self, metric: Metric) -> float:
        """Return the best score that can be had without looking at a row."""
        totals = np.bincount(self._actual, self._weights, len(self._classes))
        shares = totals / (totals.sum() or 1)
        rates = shares if self._positive is None else shares[[self._positive]]
        figures = {
            "average_precision": rates.mean(),
            "roc_auc": 0.5,
            "balanced_accuracy": 1 / len(shares),
            "f1": rates.mean() if self._positive is None else 2 * rates[0] / (1 + rates[0]),
            "brier": (rates * (1 - rates)).mean(),
        }
        return float(figures[metric])

    def predictions(
        self,
        labels: pl.Series,
        numbers: Ints,
        outcomes: Mapping[tuple[str, str], CandidateScores],
        groups: Ints | None,
    ) -> pl.DataFrame:
        """Give a row for each of the input's ``labels`` and each candidate.

        Each row that was tried has its place in the input in ``numbers``, and is in ``groups``.
        """
        places = pl.repeat(None, len(labels), dtype=pl.Int64, eager=True)
        places.scatter(numbers[self._tested], np.arange(len(self._tested)))
        classes = pl.Series(self._classes.tolist()).cast(labels.dtype)
        scored = {f"score_{label}": at for at, label in enumerate(classes)}
        scored = scored if self._positive is None else {"score": self._positive}

        def spread(values: Array | None) -> pl.Series:
            return places.clear(len(places)) if values is None else pl.Series(values).gather(places)

        shared = {"fold": spread(self._folds).cast(pl.Int32)}
        if self._weights is not None:
            shared[WEIGHT] = spread(self._weights).fill_null(0)
        if groups is not None:
            shared[GROUP] = spread(groups[self._tested])
        tables: list[pl.DataFrame] = []
        for (model, remedy), each in outcomes.items():
            columns: dict[str, Any] = {
                "row": pl.int_range(len(labels), dtype=pl.get_index_type()),
                "model": pl.lit(model),
                "remedy": pl.lit(remedy),
                **shared,
                **{
                    name: spread(None if each.scores is None else each.scores[:, at]).cast(
                        pl.Float64
                    )
                    for name, at in scored.items()
                },
                "prediction": classes.gather(spread(each.predicted)),
            }
            actual = labels.alias(unused_name(labels.name, columns))
            tables.append(pl.select(**columns).hstack([actual]))
        return pl.concat(tables)

    def _measured(
        self, trials: Sequence[Trial], scores: Floats, predicted: Ints
    ) -> dict[str, pl.Series]:
        table = self._table(actual=self._actual, predicted=predicted)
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
                table, "actual", score="score", positive=True, intervals=False, **self._options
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
