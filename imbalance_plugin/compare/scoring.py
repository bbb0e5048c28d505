"""Measure a candidate on each fold, with the same code as ``df.imbalance.metrics``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array, Floats, Ints
from imbalance_plugin.compare.rows import Rows
from imbalance_plugin.compare.trials import Trial
from imbalance_plugin.estimators.fitting import weights_at
from imbalance_plugin.estimators.tuned_classifier import chosen_classes
from imbalance_plugin.metrics import measures
from imbalance_plugin.metrics.thresholds import ThresholdMetric, tuned_threshold

Metric = Literal["average_precision", "roc_auc", "balanced_accuracy", "f1", "brier"]
METRICS: tuple[Metric, ...] = get_args(Metric)


@dataclass(frozen=True)
class Outcome:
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

    def outcome(self, trials: Sequence[Trial]) -> Outcome:
        by_fold = dict.fromkeys(map(str, METRICS), np.full(len(trials), np.nan))
        error = next((trial.error for trial in trials if trial.error), None)
        if trials and not error:
            by_fold |= {name: each.to_numpy() for name, each in self._measured(trials).items()}
        warning = next((trial.warning for trial in trials if trial.warning), None)
        return Outcome(by_fold, sum(trial.seconds for trial in trials), error, warning)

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
