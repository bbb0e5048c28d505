"""The model that `Comparison.fit` returns: a classifier with a tuned decision threshold."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from imbalance_plugin.arrays import Floats, Ints, Labels
from imbalance_plugin.columns.choice import Kinds
from imbalance_plugin.columns.row_weights import WEIGHT
from imbalance_plugin.errors import Caller, ImbalanceError, allowed_now, counted, listed
from imbalance_plugin.estimators import containers
from imbalance_plugin.estimators.calibration import ClassCalibration, held_out_scores
from imbalance_plugin.estimators.fitting import checked_weights, class_scores, fitted, weights_at
from imbalance_plugin.estimators.parameters import KeepsAllowed, with_allowed
from imbalance_plugin.estimators.sampler import label_series
from imbalance_plugin.metrics.thresholds import ThresholdMetric, tuned_threshold
from imbalance_plugin.profile.profile import for_a_model, summary_of
from imbalance_plugin.profile.run import profile
from imbalance_plugin.related.groups import RelatedGroups
from imbalance_plugin.split.gaps import Gap, gap_columns
from imbalance_plugin.split.run import fold_rows
from imbalance_plugin.stats.shares import BEYOND_CHANCE
from imbalance_plugin.table.names import series, unused_name
from imbalance_plugin.table.table import FrameTable

# Each inner fold costs one more fit. With three, each model still trains on two thirds of the rows.
TUNING_FOLDS = 3


@dataclass(frozen=True)
class Folding:
    """The cross-validation scheme, which both the comparison and the threshold tuning use."""

    group: tuple[str, ...]
    time: str | None
    seed: int
    # Pickles of 0.1.0 and 0.2.0 need these defaults.
    gap: Gap | None = None
    related: RelatedGroups | None = None
    """The groups that were inferred, if no ``group`` was named."""

    @property
    def named(self) -> list[str]:
        """The columns that the user named as ``group``, ``time`` or ``gap``."""
        times = [self.time, *gap_columns(self.gap)] if self.time else []
        return list(dict.fromkeys([*self.group, *times]))

    @property
    def columns(self) -> list[str]:
        """The columns that are needed to assign the folds."""
        return self.related.columns if self.related else self.named

    def keys(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, tuple[str, ...]]:
        """Return the columns that decide the folds, and those of them that group the rows."""
        if self.related is None:
            return pl.DataFrame({name: frame[name] for name in self.named}), self.group
        return frame.select(group=self.related.keys(FrameTable(frame))), ("group",)

    def rows(self, frame: pl.DataFrame, labels: pl.Series, k: int) -> list[tuple[Ints, Ints]]:
        """Return the numbers of each fold's training and test rows."""
        keys, group = self.keys(frame)
        target = unused_name(labels.name or "y", keys.columns)
        return fold_rows(
            pl.DataFrame([*keys, labels.alias(target)]),
            target,
            k,
            group=group or False,
            time=self.time,
            gap=self.gap,
            key=None,
            stable=False,
            bins=None,
            seed=self.seed,
        )


class TunedClassifier(ClassifierMixin, KeepsAllowed):  # type: ignore[misc]
    """A classifier with a tuned threshold. It takes a raw frame, and reads only ``features``.

    Attributes
    ----------
    threshold_
        With two classes, a row whose score is at least this is predicted as ``positive``. It is
        tuned for ``metric`` on out-of-fold scores. With ``calibrate``, so are the probabilities.
    profile_
        The `Profile` of the training rows. Pass it to ``check`` as ``reference=``, to learn when
        new rows are unlike them. It has a history if the rows were divided by ``time``.
    """

    # For pickles of 0.1.0.
    target = "y"
    kinds: Kinds | None = None
    calibrate = False
    _calibration: ClassCalibration | None = None

    def __init__(
        self,
        estimator: Any,
        features: Sequence[str],
        positive: Any,
        metric: ThresholdMetric,
        folding: Folding,
        target: str,
        kinds: Kinds | None,
        calibrate: bool,
    ) -> None:
        self.estimator = estimator
        self.features = features
        self.positive = positive
        self.metric = metric
        self.folding = folding
        self.target = target
        self.kinds = kinds
        self.calibrate = calibrate
        self._allowed = allowed_now()

    @with_allowed
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the estimator, tune its threshold, and profile the training rows."""
        frame = containers.named_columns(X, [*self.features, *self.folding.columns])
        labels = containers.checked_labels(y, frame)
        weights = checked_weights(sample_weight, len(labels))
        self.train(frame, labels, weights)
        target = unused_name(self.target, frame.columns)
        added = [label_series(target, labels)]
        if weights is not None:
            added.append(pl.Series(unused_name(WEIGHT, [*frame.columns, target]), weights))
        described = profile(
            frame.hstack(added),
            target,
            features=self.features,
            kinds=self.kinds,
            segments=None,
            time=self.folding.time,
            every=None,
            group=self.folding.group or None,
            weight=False if weights is None else added[-1].name,
        )
        self.profile_ = for_a_model(described)
        return self

    @with_allowed
    def train(self, frame: pl.DataFrame, labels: Labels, weights: Floats | None) -> Self:
        """Fit on input that is already validated, without making a profile."""
        rows, labels = frame[list(self.features)], containers.without_decimals(labels)
        self.estimator_ = fitted(self.estimator, rows, labels, weights)
        self.classes_ = self.estimator_.classes_
        self.threshold_ = self._calibration = None
        if self.positive is None and not self.calibrate:
            return self
        self._require_positive()
        scores = self._held_out_scores(frame, labels, weights)
        scored = ~np.isnan(scores[:, 0])
        scores, labels, weights = scores[scored], labels[scored], weights_at(weights, scored)
        if self.calibrate:
            self._calibration = ClassCalibration(scores, labels, weights, isotonic=False)
            scores = self._calibration.probabilities(scores)
        if self.positive is not None:
            index = self.classes_.tolist().index(self.positive)
            is_positive = labels == self.classes_[index]
            self.threshold_ = tuned_threshold(is_positive, scores[:, index], self.metric, weights)
        return self

    def class_scores(self, X: Any) -> Floats:
        """Return a score for each of ``classes_``. It ranks the rows, and may be no probability."""
        check_is_fitted(self)
        scores = class_scores(self.estimator_, self._features(X), self.classes_)
        return scores if self._calibration is None else self._calibration.probabilities(scores)

    def predict(self, X: Any) -> Labels:
        """Return the class of each row, by ``threshold_`` if there is one."""
        scores = self.class_scores(X)
        index = None if self.positive is None else self.classes_.tolist().index(self.positive)
        return np.asarray(self.classes_[chosen_classes(scores, index, self.threshold_)])

    @available_if(lambda self: self.calibrate or hasattr(self.estimator, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each of ``classes_``, calibrated if that was asked for."""
        check_is_fitted(self)
        if self._calibration is not None:
            return self.class_scores(X)
        return self.estimator_.predict_proba(self._features(X))

    def _features(self, X: Any) -> pl.DataFrame:
        """Read the features, and warn of those that are null far more often than in training."""
        rows = containers.named_columns(X, self.features)
        known = summary_of(self.profile_).columns if hasattr(self, "profile_") else {}
        missing = []
        for name in filter(known.__contains__, rows.columns) if rows.height else ():
            values, null_share = series(rows, name), known[name].nulls / known[name].rows
            nulls = (values.fill_nan(None) if values.dtype.is_float() else values).null_count()
            # Warn if over half of the expected values are gone, and chance cannot explain it.
            if nulls / rows.height > (1 + null_share) / 2 and null_share**nulls < BEYOND_CHANCE:
                missing.append(name)
        if missing:
            Caller.find().warn(
                "feature_missing",
                f"Most or all of these rows are null in {listed(missing)}, unlike those in "
                "training, so they are scored without it. Look for a join or a source that failed.",
            )
        return rows

    def _require_positive(self) -> None:
        classes = self.classes_.tolist()
        if self.positive is not None and (len(classes) != 2 or self.positive not in classes):
            raise ImbalanceError(
                f"A threshold needs rows of {self.positive!r} and of one other class; "
                f"y has {counted(len(classes), 'class')}."
            )

    def _held_out_scores(
        self, frame: pl.DataFrame, labels: Labels, weights: Floats | None
    ) -> Floats:
        """Return out-of-fold scores. Fewer folds are tried until every class has scored rows."""
        rows = frame[list(self.features)]

        def fit(train: Ints) -> Any:
            return fitted(self.estimator, rows[train], labels[train], weights_at(weights, train))

        for k in range(TUNING_FOLDS, 1, -1):
            scores = held_out_scores(fit, rows, labels, self._tuning_folds(frame, labels, k))
            if len(np.unique(labels[~np.isnan(scores[:, 0])])) == len(self.classes_):
                return scores
        if self.calibrate:
            raise ImbalanceError(
                "The smallest class has too few rows or groups to hold any out, and probabilities "
                "that are learned on training rows are overconfident. Collect more, or pass "
                "calibrate=False and use the scores only to rank rows."
            )
        Caller.find().warn(
            "threshold_in_sample",
            "Too few rows could be held out, so the threshold was tuned on training rows, which "
            "overrate the model. Collect more rows of the smallest class.",
        )
        return class_scores(self.estimator_, rows, self.classes_)

    def _tuning_folds(
        self, frame: pl.DataFrame, labels: Labels, k: int
    ) -> Iterator[tuple[Ints, Ints]]:
        strata = labels if self.positive is None else labels == self.positive
        with contextlib.suppress(ImbalanceError):  # Too few groups or timestamps to divide again.
            yield from self.folding.rows(frame, label_series("", strata), k)


def chosen_classes(scores: Floats, positive: int | None, threshold: float | None) -> Ints:
    """Return the index of each row's class: by the threshold if there is one, or the top score."""
    if positive is None or threshold is None:
        return np.asarray(scores.argmax(axis=1))
    return np.where(scores[:, positive] >= threshold, positive, 1 - positive)
