"""A scikit-learn classifier that is built on an anomaly detector."""

from __future__ import annotations

from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from sklearn.base import ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.utils.validation import check_is_fitted

from imbalance_plugin.anomaly.scoring import (
    FEWEST_TO_DIVIDE,
    MOST_NORMAL_ROWS,
    Scorer,
    chosen_detector,
    read_features,
)
from imbalance_plugin.arrays import Floats, Mask
from imbalance_plugin.columns.choice import FeatureChoice, Features, Kinds
from imbalance_plugin.columns.schema.inference import InferredSchema
from imbalance_plugin.columns.texts import check_numbers_as_text
from imbalance_plugin.errors import Caller, ImbalanceError, allowed_now, counted, listed
from imbalance_plugin.estimators import containers
from imbalance_plugin.estimators.fitting import checked_weights
from imbalance_plugin.estimators.parameters import WithOptions, with_allowed
from imbalance_plugin.metrics.thresholds import tuned_threshold
from imbalance_plugin.options import fixed_seed, random_stream
from imbalance_plugin.plugin_api.detector import Detector
from imbalance_plugin.table.names import unused_name

# The share of the normal rows that train the detector, as in the customary 70/30 hold-out split.
_TRAINING_SHARE = 0.7
# Scaling the weights up by 100 acts like C=100, a slight penalty, in every scikit-learn version.
_WEIGHT_SCALE = 100


class AnomalyClassifier(ClassifierMixin, WithOptions):  # type: ignore[misc]
    """A binary classifier that learns the majority class, and assigns anomalies to the minority.

    The detector is trained only on rows of ``normal_class_``. The minority rows and held-out normal
    rows are then used to choose ``threshold_``, for the best F1, and to calibrate `predict_proba`.
    If the classes are equal in size, each is tried as the normal one, and the higher ROC AUC wins.

    Parameters
    ----------
    detector, features, kinds, **options
        As in ``df.imbalance.with_anomaly_score``. A search can tune each option by its name.
    random_state
        The seed.

    Examples
    --------
    >>> model = AnomalyClassifier("robust_z").fit([[1], [2], [3], [50]], ["ok"] * 3 + ["bad"])
    >>> model.predict([[2], [-70]]).tolist()
    ['ok', 'bad']
    """

    _plugin = "detector"
    kinds: Kinds | None = None  # Pickles of 0.1.0 need the default.

    def __init__(
        self,
        detector: str | Detector = "isolation_forest",
        *,
        features: Features | None = None,
        kinds: Kinds | None = None,
        random_state: Any = None,
        **options: Any,
    ) -> None:
        self.detector = detector
        self.features = features
        self.kinds = kinds
        self.random_state = random_state
        self._options = options
        self._allowed = allowed_now()

    @with_allowed
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. Weights affect the threshold and probabilities, but not the detector."""
        frame = containers.to_polars(containers.checked_table(self, X, reset=True))
        labels = containers.checked_labels(y, frame)
        weights = checked_weights(sample_weight, len(labels))
        self.classes_, counts = np.unique(labels, return_counts=True)
        if len(counts) != 2:
            raise ImbalanceError(
                f"Only binary classification is supported. y has {counted(len(counts), 'class')}: "
                f"{listed(self.classes_.tolist())}. Label each row as normal or not."
            )
        detector, options, seed = self._plugin_options_and_seed()
        self._columns = frame.columns
        is_second_class = labels == self.classes_[1]
        weights = np.ones(len(labels)) if weights is None else weights
        if not (weights[is_second_class].any() and weights[~is_second_class].any()):
            raise ImbalanceError("sample_weight is zero in every row of a class. Both need weight.")
        inferred, detector = (
            self._infer_features(frame, is_second_class),
            chosen_detector(detector, options),
        )
        rng = random_stream("detector", fixed_seed(seed))
        candidates = {
            rare: _FittedDetector.of(
                detector, frame, inferred, is_second_class == rare, weights, rng
            )
            for rare in (1, 0)
            if counts[rare] == counts.min()
        }
        self._rare = max(candidates, key=lambda rare: candidates[rare].roc_auc)
        self.normal_class_ = self.classes_[1 - self._rare]
        self._scorer, scores, weights, _ = candidates[self._rare]
        self.threshold_ = tuned_threshold(is_second_class == self._rare, scores, "f1", weights)
        self._scale = float(np.median(np.abs(scores))) or 1.0
        self._curve = LogisticRegression().fit(
            self._compressed(scores), labels, _WEIGHT_SCALE * weights
        )
        return self

    def anomaly_score(self, X: Any) -> Floats:
        """Return the anomaly score of each row. Higher means more unusual."""
        check_is_fitted(self)
        frame = containers.to_polars(containers.checked_table(self, X, reset=False))
        return self._scorer.scores(pl.DataFrame(dict(zip(self._columns, frame, strict=True))))

    def decision_function(self, X: Any) -> Floats:
        """Return a score that is above 0 for the second of ``classes_``."""
        margin = self.anomaly_score(X) - np.nextafter(self.threshold_, -np.inf)
        return np.asarray(margin if self._rare else -margin)

    def predict(self, X: Any) -> Any:
        """Return the rare class for each row whose score reaches ``threshold_``."""
        is_rare = self.anomaly_score(X) >= self.threshold_
        return self.classes_[np.where(is_rare, self._rare, 1 - self._rare)]

    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each of ``classes_``."""
        scores = self.anomaly_score(X)
        return self._curve.predict_proba(self._compressed(scores))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _infer_features(self, frame: pl.DataFrame, is_rare: Mask) -> InferredSchema:
        """Infer which columns are features, and the kind of each."""
        target = unused_name("y", frame.columns)
        labelled = frame.hstack([pl.Series(target, is_rare)])
        choice = FeatureChoice.checked(
            labelled.schema, target=target, features=self.features, kinds=self.kinds
        )
        inferred = read_features(labelled, choice)
        check_numbers_as_text(frame, choice.guessed(inferred.features), Caller.find())
        return inferred

    def _compressed(self, scores: Floats) -> Floats:
        """Compress extreme scores, so that a few outliers do not dominate the calibration."""
        return np.arcsinh(scores / self._scale)[:, None]


class _FittedDetector(NamedTuple):
    """A fitted detector and its score for each row. Its training rows get a weight of 0."""

    scorer: Scorer
    scores: Floats
    weights: Floats
    roc_auc: float

    @classmethod
    def of(
        cls,
        detector: Detector,
        frame: pl.DataFrame,
        inferred: InferredSchema,
        is_rare: Mask,
        weights: Floats,
        rng: np.random.Generator,
    ) -> _FittedDetector:
        normal, weights = np.flatnonzero(~is_rare & (weights > 0)), weights.copy()
        if len(normal) >= FEWEST_TO_DIVIDE:
            total = weights[normal].sum()
            training = rng.choice(
                normal, min(int(_TRAINING_SHARE * len(normal)), MOST_NORMAL_ROWS), replace=False
            )
            weights[training] = 0
            weights[normal] *= total / weights[normal].sum()
            normal = np.sort(training)
        rows = frame[normal, list(inferred.features)]
        scorer = Scorer(detector, rows, inferred.of_kind("category"), rng)
        scores = scorer.scores(frame)
        return cls(scorer, scores, weights, roc_auc_score(is_rare, scores, sample_weight=weights))
