"""The models that `compare` knows by name, and the wrapper that lets any model read a raw frame."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.metaestimators import available_if

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.columns.encoding import ModelEncoder, learnable_levels
from imbalance_plugin.errors import ImbalanceError, suggestion
from imbalance_plugin.estimators.fitting import checked_weights, fitted
from imbalance_plugin.estimators.resampled_classifier import ResampledClassifier
from imbalance_plugin.resample.strategies.base import seeded_copy

_BINS = 63
_ENCODING_FOLDS = 10


class _Binned(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Cuts features where boosting itself would without weights.

    With weights, scikit-learn sorts each feature once for each bin, which takes several times as
    long as growing the trees. It skips that for features that have few values already.
    """

    def fit(self, X: Floats, y: Any = None) -> Self:
        self.edges_ = []
        for column in X.T:
            values, counts = np.unique(column, return_counts=True)
            between = (values[:-1] + values[1:]) / 2  # An edge is no row's value.
            if len(values) > _BINS:
                places = counts.cumsum().searchsorted(np.arange(1, _BINS) * len(column) / _BINS)
                between = between[np.unique(places.clip(max=len(between) - 1))]
            self.edges_.append(between)
        return self

    def transform(self, X: Floats) -> Ints:
        return np.column_stack(list(map(np.searchsorted, self.edges_, X.T)))


class _MeansByLevel:
    """The log odds of each class in each level of some categories, standardized."""

    def fit_transform(self, levels: Ints, codes: Ints) -> Floats:
        """Encode each training row by the other rows, so that its own label is not given away."""
        folds = KFold(min(_ENCODING_FOLDS, len(codes)), shuffle=True, random_state=0)
        self._encoder = TargetEncoder(cv=folds).set_output(transform="default")
        self._margin = 0.1 * np.bincount(codes).min() / len(codes)
        log_odds = self._log_odds(self._encoder.fit_transform(levels, codes))
        self._scaler = StandardScaler().set_output(transform="default")
        return np.asarray(self._scaler.fit_transform(log_odds))

    def transform(self, levels: Ints) -> Floats:
        return np.asarray(self._scaler.transform(self._log_odds(self._encoder.transform(levels))))

    def _log_odds(self, shares: Floats) -> Floats:
        return np.asarray(np.log((shares + self._margin) / (1 - shares + self._margin)))


MODELS = {
    "logistic_regression": LogisticRegression(max_iter=1000),
    # Small trees and few bins suit a small class. Early stopping would validate on resampled rows.
    "gradient_boosting": make_pipeline(
        _Binned(),
        HistGradientBoostingClassifier(max_leaf_nodes=15, max_bins=_BINS, early_stopping=False),
    ),
    # Without the smoothing, a flag that one class never shows would overrule every other feature.
    "naive_bayes": GaussianNB(var_smoothing=1e-2),
}


def seeded_classifier(item: Any, seed: int) -> Any:
    """Return a copy of a model or of the one that a name stands for, seeded wherever it is not."""
    if isinstance(item, str):
        if item not in MODELS:
            raise ImbalanceError(f"There is no model {item!r}. {suggestion(item, MODELS)}")
        item = MODELS[item]
    # CatBoost follows the protocol without the base class.
    is_duck = all(hasattr(item, name) for name in ("get_params", "fit", "predict_proba"))
    is_fit = is_classifier(item) if isinstance(item, BaseEstimator) else is_duck
    if isinstance(item, type) or not is_fit:
        raise ImbalanceError(
            f"Expected a name or a scikit-learn classifier, such as LogisticRegression(); "
            f"got {item!r}."
        )
    return seeded_copy(item, seed % 2**32)


class Encoded(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A model behind our encoding, unless it selects and encodes columns itself.

    Parameters
    ----------
    categories
        The features that are categories, whatever their dtype.
    weighted
        Every class gets the same total weight.
    learnable
        For some categories, the short hashes of the only levels that the model may keep.
    """

    # For pickles of 0.1.0 and 0.2.0.
    categories: Collection[str] = ()
    _means: _MeansByLevel | None = None
    learnable: Mapping[str, Sequence[int]] | None = None  # And for those of 0.3.0.

    def __init__(
        self,
        model: Any,
        categories: Collection[str],
        *,
        weighted: bool = False,
        learnable: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        self.model = model
        self.categories = categories
        self.weighted = weighted
        self.learnable = learnable

    def fit(self, X: pl.DataFrame, y: Any, sample_weight: Any = None) -> Self:
        parts = [self.model, *self.model.get_params().values()]
        encodes_itself = any(isinstance(part, ColumnTransformer) for part in parts)
        self.encoder_ = None if encodes_itself else ModelEncoder(X, self.categories, self.learnable)
        self.classes_, codes = np.unique(y, return_inverse=True)
        weights = self._weights(codes, checked_weights(sample_weight, len(codes)))
        # XGBoost takes only the labels 0, 1, ... Other models may name labels, as in class_weight.
        xgboost = sys.modules.get("xgboost")
        needs_codes = xgboost and any(isinstance(part, xgboost.XGBModel) for part in parts)
        self._means = None
        rows = self._encoded(X)
        if self.encoder_ and (levels := self.encoder_.many_levels(X)) is not None:
            self._means = _MeansByLevel()
            rows = np.hstack([rows, self._means.fit_transform(levels, codes)])
        self.model_ = fitted(self.model, rows, codes if needs_codes else y, weights)
        return self

    @available_if(lambda self: hasattr(self.model, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: pl.DataFrame) -> Any:
        return self.model_.predict_proba(self._encoded(X))

    def decision_function(self, X: pl.DataFrame) -> Any:
        return self.model_.decision_function(self._encoded(X))

    def _encoded(self, X: pl.DataFrame) -> Any:
        if self.encoder_ is None:
            return X
        rows = self.encoder_.encode(X)
        if self._means is None or (levels := self.encoder_.many_levels(X)) is None:
            return rows
        return np.hstack([rows, self._means.transform(levels)])

    def _weights(self, codes: Ints, weights: Floats | None) -> Floats | None:
        if weights is not None and self.weighted:
            class_means = np.bincount(codes, weights) / np.bincount(codes)
            weights = weights * (weights.mean() / class_means)[codes]
        if self.weighted:
            weights = compute_sample_weight("balanced", codes) * (1 if weights is None else weights)
        return weights


class ResampledEncoded(ResampledClassifier):
    """Resamples for an `Encoded` model. Copies of one person's rows must not pass for a crowd."""

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **fit_params: Any
    ) -> Self:
        given = self.estimator
        learnable = learnable_levels(X, given.categories) | dict(given.learnable or {})
        self.estimator = clone(given).set_params(learnable=learnable)
        try:
            super().fit(X, y, sample_weight, groups=groups, **fit_params)
        finally:
            self.estimator = given  # Fitting leaves the parameters of an estimator as they were.
        return self
