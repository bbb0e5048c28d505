"""Measure held-out scores as the fitted model would give them: calibrated, with a tuned rule."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array, Floats, Ints
from imbalance_plugin.columns.row_weights import WEIGHT
from imbalance_plugin.compare.pooling import fold_by_fold, pooled
from imbalance_plugin.compare.rows import Rows
from imbalance_plugin.estimators.decisions import chosen_classes, recall_and_f1, tuned_factors
from imbalance_plugin.estimators.fitting import weights_at
from imbalance_plugin.estimators.tuned_classifier import TunedClassifier
from imbalance_plugin.metrics import measures
from imbalance_plugin.metrics.bookkeeping import FOLD, GROUP, MODEL, POSITIVE, REMEDY, ROW
from imbalance_plugin.metrics.class_calibration import ClassCalibration
from imbalance_plugin.metrics.thresholds import ThresholdMetric, tuned_threshold
from imbalance_plugin.table.names import unused_name

Metric = Literal["average_precision", "roc_auc", "balanced_accuracy", "f1", "brier"]
METRICS: tuple[Metric, ...] = get_args(Metric)
DECISION_METRICS: tuple[Metric, ...] = ("balanced_accuracy", "f1")


@dataclass(frozen=True)
class Trial:
    """A model's ``scores`` on a fold's test rows, with a column for each class, or its ``error``.

    It has a ``threshold`` if inner folds tuned one, and the first ``warning``.
    """

    seconds: float
    scores: Floats | None = None
    threshold: float | None = None
    model: TunedClassifier | None = None
    error: str | None = None
    warning: str | None = None


@dataclass(frozen=True)
class CandidateScores:
    """The outcome of a candidate on the first few ``folds``, with its time, error and warning.

    Unless it failed, ``figures`` takes a number of first folds, and gives each metric for each of
    them. Each tested row has the model's own ``scores`` and a ``predicted`` class.
    """

    folds: int
    seconds: float
    error: str | None = None
    warning: str | None = None
    figures: Callable[[int], Mapping[str, Floats]] | None = None
    scores: Floats | None = None
    predicted: Ints | None = None
    calibration: ClassCalibration | None = None

    def by_fold(self, metric: str, folds: int | None = None) -> Floats:
        """Return a figure for each fold, or for the first ``folds``. Their mean is the score."""
        if self.figures is None:
            return np.full(self.folds, np.nan)
        return self.figures(folds or self.folds)[metric]

    def optimism(self, metric: str) -> float:
        """Return how much too high the score is thought to be, or 0 if it has no such bias."""
        figures = self.figures(self.folds) if self.figures else {}
        return max(0.0, float(np.mean(figures.get(f"{metric}_bias", 0))))


class Scoring:
    """Scores the ``positive`` class, or else each class against the rest, in each test part."""

    def __init__(
        self, rows: Rows, tests: Sequence[Ints], positive: int | None, tuned_for: ThresholdMetric
    ) -> None:
        self._rows, self._positive, self._tuned_for = rows, positive, tuned_for
        self._tested = np.concatenate([np.empty(0, np.int64), *tests])
        self._folds = np.arange(len(tests)).repeat(list(map(len, tests)))
        self._actual = rows.codes[self._tested]
        self._weights = weights_at(rows.weights, self._tested)

    def outcome(self, trials: Sequence[Trial]) -> CandidateScores:
        """Score a candidate, given its trials on the first folds or on all."""
        error = next((trial.error for trial in trials if trial.error), None)
        warning = next((trial.warning for trial in trials if trial.warning), None)
        spent = len(trials), sum(trial.seconds for trial in trials), error, warning
        if error or not trials:
            return CandidateScores(*spent)
        scores = np.concatenate([trial.scores for trial in trials])
        folds, actual, weights = self._first(len(scores))
        # The curves have so few parameters that they can be learned on the rows that they score.
        calibration = ClassCalibration(scores, actual, weights, lambda *_: None)
        probabilities = calibration.probabilities(scores)
        predicted = np.empty(len(scores), np.int64)
        # Each fold's decision is tuned on the others. A single fold is halved for that.
        parts = folds if len(trials) > 1 else _halves(actual)
        for part in np.unique(parts):
            own, threshold = parts == part, trials[min(part, len(trials) - 1)].threshold
            if threshold is not None:
                predicted[own] = chosen_classes(scores[own], self._positive, threshold, None)
            else:
                others = ~own if len(np.unique(actual[~own])) > 1 else np.ones_like(own)
                tuning = actual[others], probabilities[others], weights_at(weights, others)
                predicted[own] = chosen_classes(probabilities[own], *self._rule(*tuning))
        measure = functools.partial(
            self._measured, actual, weights, probabilities, predicted, METRICS
        )
        combine = pooled if self._positive is None else fold_by_fold
        figures = functools.cache(lambda first: combine(measure, folds[folds < first]))
        return CandidateScores(*spent, figures, scores, predicted, calibration)

    def of_parts(
        self,
        outcome: CandidateScores,
        metric: Metric,
        parts: Sequence[Ints],
        scores: Floats,
        weights: Floats | None,
        *,
        as_folds: bool = False,
    ) -> Floats:
        """Measure new scores of some ``parts`` of the rows, with a candidate's own calibration.

        ``scores`` and ``weights`` have the rows of all parts, one part after another. Each part is
        measured on its own, unless they are to be combined ``as_folds`` are.
        """
        assert outcome.calibration is not None
        assert outcome.scores is not None
        _, known, known_weights = self._first(len(outcome.scores))
        probabilities, predicted = outcome.calibration.probabilities(scores), None
        if metric in DECISION_METRICS:
            held_out = outcome.calibration.probabilities(outcome.scores)
            predicted = chosen_classes(probabilities, *self._rule(known, held_out, known_weights))
        numbers = np.arange(len(parts)).repeat(list(map(len, parts)))
        actual = self._rows.codes[np.concatenate(parts)]
        measure = functools.partial(
            self._measured, actual, weights, probabilities, predicted, [metric]
        )
        combine = pooled if as_folds and self._positive is None else fold_by_fold
        return combine(measure, numbers)[metric]

    def held_out(self, outcome: CandidateScores) -> Floats:
        """Return a candidate's own scores in the order of the rows, with NaN if none was given."""
        assert outcome.scores is not None
        scores = np.full((len(self._rows.codes), len(self._rows.classes)), np.nan)
        scores[self._tested[: len(outcome.scores)]] = outcome.scores
        return scores

    def by_guessing(self, metric: Metric) -> float:
        """Return the best score that can be had without looking at a row."""
        totals = np.bincount(self._actual, self._weights, len(self._rows.classes))
        shares = totals / (totals.sum() or 1)
        rates = shares if self._positive is None else shares[[self._positive]]
        tested = int(np.count_nonzero(shares)) or 1  # The means leave out an untested class.
        share = 1 / tested if self._positive is None else rates[0]
        figures = {
            "average_precision": share,
            "roc_auc": 0.5,
            "balanced_accuracy": 1 / tested,
            "f1": share if self._positive is None else 2 * share / (1 + share),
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
        classes = pl.Series(self._rows.classes.tolist()).cast(labels.dtype)
        scored = {f"score_{label}": at for at, label in enumerate(classes)}
        scored = scored if self._positive is None else {"score": self._positive}

        def spread(values: Array) -> pl.Series:
            """Put values in the input's order. A dropped candidate has only the first of them."""
            return pl.Series(values).gather(places, null_on_oob=True)

        shared = {}
        if self._weights is not None:
            shared[WEIGHT] = spread(self._weights).fill_null(0)
        if groups is not None:
            shared[GROUP] = spread(groups[self._tested])
        if self._positive is not None and classes[self._positive] != 1:
            shared[POSITIVE] = classes.new_from_index(self._positive, len(labels))
        tables: list[pl.DataFrame] = []
        for (model, remedy), each in outcomes.items():
            probabilities = np.empty((0, len(classes)))
            predicted: Ints = np.empty(0, np.int64)
            if each.calibration and each.scores is not None and each.predicted is not None:
                probabilities = each.calibration.probabilities(each.scores)
                predicted = each.predicted
            columns: dict[str, Any] = {
                ROW: pl.int_range(len(labels), dtype=pl.get_index_type()),
                MODEL: pl.lit(model),
                REMEDY: pl.lit(remedy),
                FOLD: spread(self._folds[self._folds < each.folds]).cast(pl.Int32),
                **shared,
                **{name: spread(probabilities[:, at]) for name, at in scored.items()},
                "prediction": classes.gather(spread(predicted)),
            }
            actual = labels.alias(unused_name(labels.name, columns))
            tables.append(pl.select(**columns).hstack([actual]))
        return pl.concat(tables)

    def _first(self, rows: int) -> tuple[Ints, Ints, Floats | None]:
        """Return the fold, the class and the weight of each of the first ``rows`` tested rows."""
        weights = None if self._weights is None else self._weights[:rows]
        return self._folds[:rows], self._actual[:rows], weights

    def _rule(
        self, actual: Ints, probabilities: Floats, weights: Floats | None
    ) -> tuple[int | None, float | None, Floats | None]:
        """Tune the decision on these rows, and return it as the arguments of `chosen_classes`."""
        if (positive := self._positive) is None:
            return None, None, tuned_factors(actual, probabilities, self._tuned_for, weights)
        rows = actual == positive, probabilities[:, positive]
        return positive, tuned_threshold(*rows, self._tuned_for, weights), None

    def _measured(
        self,
        actual: Ints,
        weights: Floats | None,
        probabilities: Floats,
        predicted: Ints | None,
        metrics: Sequence[Metric],
        sets: Sequence[Ints],
    ) -> dict[str, Floats]:
        """Return at least these ``metrics``, each by class for each of some ``sets`` of rows."""
        rows, parts = np.concatenate(sets), np.arange(len(sets)).repeat(list(map(len, sets)))
        actual, weights = actual[rows], weights_at(weights, rows)
        count, figures = len(self._rows.classes), {}
        classes = list(range(count)) if self._positive is None else [self._positive]
        if predicted is not None:
            # Each class of each part gets a number of its own, so that one count serves all parts.
            first, cells = parts * count, (parts[-1] + 1) * count
            recall, f1 = recall_and_f1(first + actual, first + predicted[rows], weights, cells)
            figures["balanced_accuracy"] = recall.reshape(-1, count)
            figures["f1"] = f1.reshape(-1, count)[:, classes]
        if set(metrics) - set(DECISION_METRICS):
            tables = [
                _of_class(parts, actual == at, probabilities[rows, at], weights) for at in classes
            ]
            for name in ("average_precision", "roc_auc", "brier"):
                figures[name] = np.column_stack([table[name].to_numpy() for table in tables])
        return figures


def _halves(actual: Ints) -> Ints:
    """Number the rows 0 and 1 in turn, class by class."""
    return np.argsort(np.argsort(actual, kind="stable")) % 2


def _of_class(
    parts: Ints, is_class: Array, probabilities: Floats, weights: Floats | None
) -> pl.DataFrame:
    """Measure one class against the rest, with the code of ``df.imbalance.metrics``."""
    columns = {"part": parts, "actual": is_class, "score": probabilities}
    table = pl.DataFrame(columns if weights is None else {**columns, "weight": weights})
    options = {"weight": None if weights is None else "weight", "by": "part"}
    positive = bool(is_class.any()) or None  # A label that no row has cannot be named.
    return measures.metrics(
        table, "actual", score="score", positive=positive, intervals=False, **options
    )
