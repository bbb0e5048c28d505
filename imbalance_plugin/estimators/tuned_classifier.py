"""A candidate with a tuned threshold: what each fold trains, and what the user gets in the end."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from imbalance_plugin.arrays import Floats, Ints, Labels, Mask
from imbalance_plugin.errors import Caller, ImbalanceError, ImbalanceWarning, counted
from imbalance_plugin.estimators import containers
from imbalance_plugin.estimators.anomaly_classifier import AnomalyClassifier
from imbalance_plugin.frames.columns import all_existing
from imbalance_plugin.metrics.thresholds import ThresholdMetric, tuned_threshold
from imbalance_plugin.split.run import folds

_TUNING_FOLDS = 3


@dataclass(frozen=True)
class Folding:
    """How rows are divided, for scoring and for tuning alike."""

    group: tuple[str, ...]
    time: str | None
    seed: int

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.group, *([self.time] if self.time else [])]))

    def rows(self, frame: pl.DataFrame, labels: pl.Series, k: int) -> list[tuple[Ints, Ints]]:
        """Return the numbers of each fold's training and test rows."""
        keys = pl.DataFrame({name: frame[name] for name in self.columns})
        target = containers.unused(labels.name or "y", keys.columns)
        row = containers.unused("row", [*keys.columns, target])
        keys = pl.DataFrame([*keys, labels.alias(target)]).with_row_index(row)
        parts = folds(keys, target, k, group=self.group or None, time=self.time, seed=self.seed)
        return [(train[row].to_numpy(), test[row].to_numpy()) for train, test in parts]


class TunedClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Predicts from a raw frame, of which it reads only ``features``.

    With two classes, a row is ``positive`` from ``threshold_`` up. That is tuned for ``metric`` on
    rows held out of the training rows; the probabilities themselves are left as they are.
    """

    def __init__(
        self,
        estimator: Any,
        features: Sequence[str],
        positive: Any,
        metric: ThresholdMetric,
        folding: Folding,
    ) -> None:
        self.estimator = estimator
        self.features = features
        self.positive = positive
        self.metric = metric
        self.folding = folding

    def fit(self, X: Any, y: Any) -> Self:
        frame = _with_columns(X, [*self.features, *self.folding.columns])
        labels = containers.checked_labels(y, frame)
        rows = frame[list(self.features)]
        self.estimator_ = clone(self.estimator).fit(rows, labels)
        self.classes_ = self.estimator_.classes_
        self.threshold_ = None if self.positive is None else self._threshold(frame, labels)
        return self

    def class_scores(self, X: Any) -> Floats:
        """Return a score for each of ``classes_``. It ranks the rows, and may be no probability."""
        check_is_fitted(self)
        return _class_scores(self.estimator_, _with_columns(X, self.features))

    def predict(self, X: Any) -> Labels:
        scores = self.class_scores(X)
        if self.threshold_ is None:
            return np.asarray(self.classes_[scores.argmax(axis=1)])
        place = self.classes_.tolist().index(self.positive)
        chosen = np.where(scores[:, place] >= self.threshold_, place, 1 - place)
        return np.asarray(self.classes_[chosen])

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        check_is_fitted(self)
        return self.estimator_.predict_proba(_with_columns(X, self.features))

    def _threshold(self, frame: pl.DataFrame, labels: Labels) -> float:
        is_positive = labels == self.positive
        if len(self.classes_) != 2 or not is_positive.any():
            raise ImbalanceError(
                f"A threshold needs rows of {self.positive!r} and of one other class; "
                f"y has {counted(len(self.classes_), 'class')}."
            )
        place = self.classes_.tolist().index(self.positive)
        rows, scores = frame[list(self.features)], np.full(len(labels), np.nan)
        with warnings.catch_warnings():  # The fit on all rows has given those that matter.
            warnings.simplefilter("ignore", ImbalanceWarning)
            for train, test in self._tuning_folds(frame, is_positive):
                model = clone(self.estimator).fit(rows[train], labels[train])
                scores[test] = _class_scores(model, rows[test])[:, place]
        scored = ~np.isnan(scores)
        if len(np.unique(is_positive[scored])) == 2:
            return tuned_threshold(is_positive[scored], scores[scored], self.metric)
        message = "Too few rows could be held out, so the threshold was tuned on training rows."
        Caller.find().warn("threshold_in_sample", message)
        return tuned_threshold(is_positive, self.class_scores(rows)[:, place], self.metric)

    def _tuning_folds(self, frame: pl.DataFrame, is_positive: Mask) -> list[tuple[Ints, Ints]]:
        try:
            parts = self.folding.rows(frame, pl.Series(is_positive), _TUNING_FOLDS)
        except ImbalanceError:  # Too few groups or timestamps to divide again.
            return []
        return [
            part for part in parts if len(part[1]) and len(np.unique(is_positive[part[0]])) == 2
        ]


def _class_scores(model: Any, rows: pl.DataFrame) -> Floats:
    if isinstance(model, AnomalyClassifier):
        signs = np.where(model.classes_ == model.normal_class_, -1, 1)
        return np.outer(model.anomaly_score(rows), signs)
    if hasattr(model, "predict_proba"):
        return np.asarray(model.predict_proba(rows))
    margins = model.decision_function(rows)
    return np.column_stack([-margins, margins]) if margins.ndim == 1 else np.asarray(margins)


def _with_columns(X: Any, names: Sequence[str]) -> pl.DataFrame:
    frame = containers.named_frame(X)
    return frame[list(all_existing(frame.schema, "X", names))]
