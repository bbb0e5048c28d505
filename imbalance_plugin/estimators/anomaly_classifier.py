"""An anomaly detector in the shape of a classifier."""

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
from imbalance_plugin.columns.reading import Readings
from imbalance_plugin.columns.texts import check_numbers_as_text
from imbalance_plugin.errors import Caller, ImbalanceError, allowed_now, counted, listed
from imbalance_plugin.estimators import containers
from imbalance_plugin.estimators.fitting import checked_weights
from imbalance_plugin.estimators.parameters import WithOptions, with_allowed
from imbalance_plugin.metrics.thresholds import tuned_threshold
from imbalance_plugin.options import fixed_seed, random_stream
from imbalance_plugin.plugin_api.detector import Detector
from imbalance_plugin.table.names import unused_name

_SEEN = 0.7


class AnomalyClassifier(ClassifierMixin, WithOptions):  # type: ignore[misc]
    """A classifier of two classes that learns the larger, and calls what is unlike it the other.

    The detector sees only ``normal_class_``. The rare rows, and normal ones that it did not see,
    set ``threshold_``, for the best F1, and the curve of `predict_proba`. Of two classes of one
    size, the normal one is that whose detector tells them apart better.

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
    kinds: Kinds | None = None  # For pickles of 0.1.0.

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
        """Weights count in the threshold and the probabilities. The detector takes none."""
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
        is_second = labels == self.classes_[1]
        weights = np.ones(len(labels)) if weights is None else weights
        if not (weights[is_second].any() and weights[~is_second].any()):
            raise ImbalanceError("sample_weight is zero in every row of a class. Both need weight.")
        readings, detector = self._readings(frame, is_second), chosen_detector(detector, options)
        rng = random_stream("detector", fixed_seed(seed))
        trials = {
            rare: _Trial.of(detector, frame, readings, is_second == rare, weights, rng)
            for rare in (1, 0)
            if counts[rare] == counts.min()
        }
        self._rare = max(trials, key=lambda rare: trials[rare].roc_auc)
        self.normal_class_ = self.classes_[1 - self._rare]
        self._scorer, scores, weights, _ = trials[self._rare]
        self.threshold_ = tuned_threshold(is_second == self._rare, scores, "f1", weights)
        self._scale = float(np.median(np.abs(scores))) or 1.0
        # Heavy rows make the penalty slight, in a way that every scikit-learn takes.
        self._curve = LogisticRegression().fit(self._shorten_tails(scores), labels, 100 * weights)
        return self

    def anomaly_score(self, X: Any) -> Floats:
        """Return how unusual each row is."""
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
        return self._curve.predict_proba(self._shorten_tails(scores))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _readings(self, frame: pl.DataFrame, is_rare: Mask) -> Readings:
        target = unused_name("y", frame.columns)
        labelled = frame.hstack([pl.Series(target, is_rare)])
        choice = FeatureChoice.checked(
            labelled.schema, target=target, features=self.features, kinds=self.kinds
        )
        readings = read_features(labelled, choice)
        check_numbers_as_text(frame, choice.guessed(readings.features), Caller.find())
        return readings

    def _shorten_tails(self, scores: Floats) -> Floats:
        return np.arcsinh(scores / self._scale)[:, None]


class _Trial(NamedTuple):
    """A scorer, and each row's score. The rows that it learned from have a weight of 0."""

    scorer: Scorer
    scores: Floats
    weights: Floats
    roc_auc: float

    @classmethod
    def of(
        cls,
        detector: Detector,
        frame: pl.DataFrame,
        readings: Readings,
        is_rare: Mask,
        weights: Floats,
        rng: np.random.Generator,
    ) -> _Trial:
        normal, weights = np.flatnonzero(~is_rare & (weights > 0)), weights.copy()
        if len(normal) >= FEWEST_TO_DIVIDE:
            total = weights[normal].sum()
            seen = rng.choice(
                normal, min(int(_SEEN * len(normal)), MOST_NORMAL_ROWS), replace=False
            )
            weights[seen] = 0
            weights[normal] *= total / weights[normal].sum()
            normal = np.sort(seen)
        rows = frame[normal, list(readings.features)]
        scorer = Scorer(detector, rows, readings.of_kind("category"), rng)
        scores = scorer.scores(frame)
        return cls(scorer, scores, weights, roc_auc_score(is_rare, scores, sample_weight=weights))
