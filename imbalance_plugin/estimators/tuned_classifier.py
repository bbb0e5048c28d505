"""The model that `Comparison.fit` returns: a classifier with a tuned decision."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from imbalance_plugin.arrays import Floats, Ints, Labels, Mask
from imbalance_plugin.columns import labels as label_checks
from imbalance_plugin.columns.choice import Kinds
from imbalance_plugin.columns.roles import group_key
from imbalance_plugin.columns.row_weights import WEIGHT
from imbalance_plugin.errors import Caller, ImbalanceError, allowed_now, counted, listed
from imbalance_plugin.estimators import containers
from imbalance_plugin.estimators.decisions import chosen_classes, tuned_factors
from imbalance_plugin.estimators.fitting import (
    checked_weights,
    class_scores,
    fitted,
    held_out_scores,
    weights_at,
    without_our_warnings,
)
from imbalance_plugin.estimators.folding import Folding  # Older pickles look for it here too.
from imbalance_plugin.estimators.parameters import KeepsAllowed, with_allowed
from imbalance_plugin.estimators.sampler import label_series
from imbalance_plugin.estimators.score_scale import QuantileMap, with_later_periods
from imbalance_plugin.metrics.bookkeeping import GROUP
from imbalance_plugin.metrics.class_calibration import ClassCalibration
from imbalance_plugin.metrics.thresholds import ThresholdMetric, best_threshold, tuned_threshold
from imbalance_plugin.profile.profile import Profile, for_a_model, summary_of
from imbalance_plugin.profile.run import profile
from imbalance_plugin.stats.shares import BEYOND_CHANCE
from imbalance_plugin.table.names import unused_name
from imbalance_plugin.threads import threads_to_predict

# Each inner fold costs one more fit. With three, each model still trains on two thirds of the rows.
TUNING_FOLDS = 3
THRESHOLD_OPTIONS = (
    *("metric", "beta", "min_recall", "min_precision", "costs", "budget", "confidence"),
)
# A judgement: a new level in a row or two is ordinary, however seldom training had one.
_FEWEST_UNSEEN_ROWS = 5


class TunedClassifier(ClassifierMixin, KeepsAllowed):  # type: ignore[misc]
    """A classifier with a tuned decision, which predicts from a raw frame.

    Attributes
    ----------
    features, extra_columns
        The columns that it reads. The extra ones are dates and free text, or for a pipeline with
        its own encoder, all other columns.
    threshold_
        With two classes, a row whose score is at least this is predicted as ``positive``. It is
        tuned on out-of-fold scores, for ``metric`` or for the options of ``best_threshold`` in
        ``goal``. With ``calibrate``, the probabilities are learned from those scores too.
    class_factors_
        With more classes, each probability is multiplied by its class's factor, and the largest
        product wins. The factors are tuned for ``metric`` in the same way.
    profile_
        The `Profile` of the training rows. Pass it to ``check`` as ``reference=``, to learn when
        new rows are unlike them. It has a history if the rows were divided by ``time``.
    """

    # For pickles of 0.1.0.
    target = "y"
    kinds: Kinds | None = None
    calibrate = False
    _calibration: ClassCalibration | None = None
    # For those up to 0.3.0.
    extra_columns: Sequence[str] = ()
    folds = TUNING_FOLDS
    goal: Mapping[str, Any] | None = None
    class_factors_: Floats | None = None
    _to_fold_scale: QuantileMap | None = None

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
        extra_columns: Sequence[str] = (),
        folds: int = TUNING_FOLDS,
        goal: Mapping[str, Any] | None = None,
    ) -> None:
        self.estimator = estimator
        self.features = features
        self.positive = positive
        self.metric = metric
        self.folding = folding
        self.target = target
        self.kinds = kinds
        self.calibrate = calibrate
        self.extra_columns = extra_columns
        self.folds = folds
        self.goal = goal
        self._allowed = allowed_now()

    @with_allowed
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the estimator, tune its decision, and profile the training rows."""
        # This raises if a column is absent, or if X has no named columns.
        containers.named_columns(X, [*self.features, *self.folding.columns])
        frame = containers.to_polars(X)
        labels = containers.checked_labels(y, frame, fractions=True)
        if labels.dtype.kind == "f":
            found = pl.Series(labels).unique()
            advice = "A classifier needs classes."
            label_checks.require_categorical("y", found, len(labels), advice, Caller.find())
        return self.fit_rows(frame, labels, checked_weights(sample_weight, len(labels)))

    @with_allowed
    def fit_rows(
        self,
        frame: pl.DataFrame,
        labels: Labels,
        weights: Floats | None,
        held_out: Floats | None = None,
    ) -> Self:
        """Do what `fit` does, on validated input. ``held_out`` has any scores known already."""
        labels = containers.without_decimals(labels)
        if self.target not in self.features:  # It would look like a group that gives the label.
            frame = frame[[name for name in frame.columns if name != self.target]]
        self.train(frame, labels, weights)
        self.tune(frame, labels, weights, held_out, rescale=True)
        self.profile_ = self._profile(frame, labels, weights)
        return self

    @with_allowed
    def train(self, frame: pl.DataFrame, labels: Labels, weights: Floats | None) -> Self:
        """Fit the estimator alone, on validated input."""
        self.estimator_ = fitted(self.estimator, self.inputs(frame), labels, weights)
        self.classes_ = self.estimator_.classes_
        self.threshold_: float | None = None
        self.class_factors_ = self._calibration = self._to_fold_scale = None
        return self

    @with_allowed
    def tune(
        self,
        frame: pl.DataFrame,
        labels: Labels,
        weights: Floats | None,
        held_out: Floats | None = None,
        *,
        rescale: bool = False,
    ) -> Self:
        """Learn the calibration and the decision of a trained model, from out-of-fold scores.

        ``rescale`` allows for the different scale of folds by time, and fits most folds once more.
        """
        self._require_positive()
        needs_groups = held_out is None or (self.goal or {}).get("confidence") is not None
        folding = self._with_related(frame, labels) if needs_groups else self.folding
        if held_out is None:
            held_out = self._held_out_scores(folding, frame, labels, weights)
        rescored = None
        # Folds by time never score the first period. Random ones that stand in for them do.
        if rescale and folding.time and held_out is not None and np.isnan(held_out).any():
            rescored = self._rescored(folding, frame, labels, weights, held_out)
            self._to_fold_scale = _fold_scale(rescored, held_out, weights)
        scores = self._training_scores(frame) if held_out is None else held_out
        scored = ~np.isnan(scores[:, 0])
        scores, weights = scores[scored], weights_at(weights, scored)
        actual = np.searchsorted(self.classes_, labels[scored])
        if self.calibrate and held_out is not None:
            # With several classes, `compare` has already named those that have few rows.
            warn = Caller.find().warn if len(self.classes_) == 2 else lambda *_: None
            self._calibration = ClassCalibration(scores, actual, weights, warn)
            scores = self._calibration.probabilities(scores)
        elif self._to_fold_scale is not None:  # The decision will meet the estimator's own scores.
            scores = self._to_fold_scale.inverse().of(scores)
        if (index := self._positive_index) is None:
            if self._calibration is not None or hasattr(self.estimator, "predict_proba"):
                self.class_factors_ = tuned_factors(actual, scores, self.metric, weights)
        elif self.goal:
            if rescored is not None and _asks_only_for_recall(self.goal):
                # The early folds find less of the class than the fitted model will, so their
                # threshold for a recall would be too low.
                is_complete = not np.isnan(rescored[scored]).any()
                scores = self._as_predicted(rescored[scored]) if is_complete else scores
            rows = self._rows_for_goal(folding, frame, scored)
            self.threshold_ = self._threshold_for_goal(
                rows, actual == index, scores[:, index], weights
            )
        else:
            self.threshold_ = tuned_threshold(
                actual == index, scores[:, index], self.metric, weights
            )
        return self

    def class_scores(self, X: Any) -> Floats:
        """Return a score for each of ``classes_``. It ranks the rows, and may be no probability."""
        if not (rows := self._checked_inputs(X)).height:
            return np.empty((0, len(self.classes_)))
        with threads_to_predict(rows.height):
            scores = class_scores(self.estimator_, rows, self.classes_)
        return self._as_predicted(scores)

    def predict(self, X: Any) -> Labels:
        """Return the class of each row, by ``threshold_`` or by ``class_factors_``."""
        scores = self.class_scores(X)
        chosen = chosen_classes(scores, self._positive_index, self.threshold_, self.class_factors_)
        return np.asarray(self.classes_[chosen])

    @available_if(lambda self: self.calibrate or hasattr(self.estimator, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each of ``classes_``, calibrated if that was asked for."""
        if self._calibration is not None:
            return self.class_scores(X)
        if not (rows := self._checked_inputs(X)).height:
            return np.empty((0, len(self.classes_)))
        with threads_to_predict(rows.height):
            return self.estimator_.predict_proba(rows)

    def inputs(self, X: Any) -> pl.DataFrame:
        """Select the estimator's columns. It decides for itself which extra ones it must have."""
        present = containers.column_names(X) if containers.is_frame(X) else []
        extra = [name for name in self.extra_columns if name in present]
        return containers.named_columns(X, [*self.features, *extra])

    @property
    def _positive_index(self) -> int | None:
        return None if self.positive is None else self.classes_.tolist().index(self.positive)

    def _as_predicted(self, scores: Floats) -> Floats:
        """Convert the estimator's own scores to those that the decision is made on."""
        if self._calibration is None:
            return scores
        if self._to_fold_scale is not None:
            scores = self._to_fold_scale.of(scores)
        return self._calibration.probabilities(scores)

    def _checked_inputs(self, X: Any) -> pl.DataFrame:
        """Read the columns, and warn of those that tell the model far less than in training."""
        if not hasattr(self, "estimator_"):
            raise NotFittedError("This model is not fitted yet. Call fit first.")
        rows = self.inputs(X)
        known = summary_of(self.profile_).columns if hasattr(self, "profile_") else {}
        missing = [
            values.name
            for values in rows
            if (nulls := _count_nulls(values))
            and (column := known.get(values.name))
            and _is_mostly_lost(nulls, rows.height, column.nulls / column.rows)
        ]
        if missing:
            Caller.find().warn(
                "feature_missing",
                f"Most or all of these rows are null in {listed(missing)}, unlike those in "
                "training, so they are scored without it. Look for a join or a source that failed.",
            )
        if rows.height >= _FEWEST_UNSEEN_ROWS and hasattr(self.estimator_, "unknown_values"):
            unseen = [
                name
                for name, (unknown, usual) in self.estimator_.unknown_values(rows).items()
                if name not in missing and _is_mostly_lost(unknown, rows.height, usual)
            ]
            if unseen:
                Caller.find().warn(
                    "feature_missing",
                    f"In most or all of these rows, {listed(unseen)} holds nothing that the model "
                    "knows from training, so they are scored without it. Look for a change in how "
                    "the values are written, or fit the model again.",
                )
        return rows

    def _profile(self, frame: pl.DataFrame, labels: Labels, weights: Floats | None) -> Profile:
        frame = containers.named_columns(frame, [*self.features, *self.folding.columns])
        target = unused_name(self.target, frame.columns)
        added = [label_series(target, labels)]
        # A model meets rows as they come, whatever they weigh. Only weights that are the same
        # throughout each class undo a sample of the classes, and so describe those rows.
        if weights is not None and any(np.ptp(weights[labels == x]) for x in self.classes_):
            weights = None
        if weights is not None:
            added.append(pl.Series(unused_name(WEIGHT, [*frame.columns, target]), weights))
        described = profile(
            pl.DataFrame([*frame, *added]),
            target,
            features=self.features,
            kinds=self.kinds,
            segments=None,
            time=self.folding.time,
            every=None,
            group=self.folding.group or None,
            weight=False if weights is None else added[-1].name,
        )
        return for_a_model(described)

    def _require_positive(self) -> None:
        classes = self.classes_.tolist()
        if self.positive is not None and (len(classes) != 2 or self.positive not in classes):
            raise ImbalanceError(
                f"A threshold needs rows of {self.positive!r} and of one other class; "
                f"y has {counted(len(classes), 'class')}."
            )

    def _with_related(self, frame: pl.DataFrame, labels: Labels) -> Folding:
        target = label_series(unused_name(self.target, frame.columns), labels)
        with without_our_warnings():
            return self.folding.with_related(frame.hstack([target]), target.name, Caller.find())

    def _held_out_scores(
        self, folding: Folding, frame: pl.DataFrame, labels: Labels, weights: Floats | None
    ) -> Floats | None:
        """Return out-of-fold scores, or None if no folds give scores for two classes."""
        for folds in self._possible_folds(folding, frame, labels):
            scores = self._scores_in(folds, frame, labels, weights)
            if len(np.unique(labels[~np.isnan(scores[:, 0])])) > 1:
                return scores
        return None

    def _rescored(
        self,
        folding: Folding,
        frame: pl.DataFrame,
        labels: Labels,
        weights: Floats | None,
        held_out: Floats,
    ) -> Floats:
        """Score the test rows of folds by time again, learning from all other periods."""
        folds = next(self._possible_folds(folding, frame, labels))
        keys = _group_keys(folding, frame)
        groups = np.arange(frame.height) if keys is None else keys.to_numpy()
        own = self._scores_in(with_later_periods(folds, groups), frame, labels, weights)
        latest = folds[-1][1]
        own[latest] = held_out[latest]  # The last fold has learned from all other periods already.
        return own

    def _scores_in(
        self,
        folds: Sequence[tuple[Ints, Ints]],
        frame: pl.DataFrame,
        labels: Labels,
        weights: Floats | None,
    ) -> Floats:
        """Train on each fold, and score its test rows. Other rows get NaN."""
        rows = self.inputs(frame)

        def fit(train: Ints) -> Any:
            return fitted(self.estimator, rows[train], labels[train], weights_at(weights, train))

        return held_out_scores(fit, rows, labels, folds)

    def _possible_folds(
        self, folding: Folding, frame: pl.DataFrame, labels: Labels
    ) -> Iterator[list[tuple[Ints, Ints]]]:
        """Yield ever fewer folds. Rows of a single period can still be divided at random."""
        timeless = [replace(folding, time=None, gap=None)] if folding.time else []
        for scheme in (folding, *timeless):
            for k in range(self.folds, 1, -1):
                folds = None
                # There may be too few groups or periods for so many folds.
                with contextlib.suppress(ImbalanceError), without_our_warnings():
                    folds = scheme.rows(frame, label_series(self.target, labels), k)
                if folds:
                    yield folds

    def _training_scores(self, frame: pl.DataFrame) -> Floats:
        """Stand in for held-out scores. They can give a rough threshold, but no calibration."""
        if self.calibrate and not getattr(self.estimator, "keeps_class_shares", False):
            raise ImbalanceError(
                "The smallest class has too few rows or groups to hold any out, and probabilities "
                "that are learned on training rows are overconfident. Collect more, or pass "
                "calibrate=False and use the scores only to rank rows."
            )
        Caller.find().warn(
            "threshold_in_sample",
            "Too few rows could be held out, so the probabilities are not calibrated, and the "
            "threshold was tuned on training rows, which overrate the model. Collect more rows "
            "of the smallest class.",
        )
        return class_scores(self.estimator_, self.inputs(frame), self.classes_)

    def _rows_for_goal(self, folding: Folding, frame: pl.DataFrame, scored: Mask) -> pl.DataFrame:
        """Return the scored rows, which ``costs`` may read, with any groups as ``imb_group``."""
        if (keys := _group_keys(folding, frame)) is not None:
            frame = frame.with_columns(keys.alias(GROUP))
        return frame.filter(scored)

    def _threshold_for_goal(
        self, rows: pl.DataFrame, is_positive: Mask, scores: Floats, weights: Floats | None
    ) -> float:
        label, score, weight = (unused_name(name, rows.columns) for name in ("y", "score", "w"))
        added = {label: is_positive, score: scores, weight: 1.0 if weights is None else weights}
        return best_threshold(
            rows.hstack(pl.DataFrame(added)),
            label,
            score,
            **dict.fromkeys(THRESHOLD_OPTIONS) | dict(self.goal or {}),
            positive=True,
            weight=False if weights is None else weight,
            group=None,
        )


def _fold_scale(rescored: Floats, held_out: Floats, weights: Floats | None) -> QuantileMap | None:
    """Learn how the estimator's scores translate to the ``held_out`` ones of folds by time."""
    both = ~np.isnan(rescored[:, 0]) & ~np.isnan(held_out[:, 0])
    if not both.any():
        return None
    return QuantileMap.between(rescored[both], held_out[both], weights_at(weights, both))


def _asks_only_for_recall(goal: Mapping[str, Any]) -> bool:
    """Return whether a goal is a recall, perhaps within a budget.

    A precision, a gain or a ``confidence`` is never judged by models that saw later periods.
    """
    given = {name for name, value in goal.items() if value is not None}
    return given - {"budget"} == {"min_recall"}


def _group_keys(folding: Folding, frame: pl.DataFrame) -> pl.Series | None:
    """Return a number for each row's group, or None if the folds have no groups."""
    keys, group = folding.keys(frame)
    return keys.select(group_key(keys.schema, group)).to_series() if group else None


def _count_nulls(values: pl.Series) -> int:
    nans = np.isnan(values.alias("").to_numpy()).sum() if values.dtype.is_float() else 0
    return max(int(nans), values.null_count())


def _is_mostly_lost(lost: int, rows: int, usual_share: float) -> bool:
    """Return whether over half of the expected values are gone, and chance cannot explain it."""
    return lost / rows > (1 + usual_share) / 2 and usual_share**lost < BEYOND_CHANCE
