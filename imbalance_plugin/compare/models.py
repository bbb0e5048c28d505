"""The models that `compare` knows by name, and the wrapper that lets any model read a raw frame."""

from __future__ import annotations

import functools
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.utils import get_tags
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.metaestimators import available_if

from imbalance_plugin.arrays import Floats, Ints, Labels
from imbalance_plugin.columns.choice import Kinds
from imbalance_plugin.columns.encoding import ModelEncoder
from imbalance_plugin.compare.calendar_features import CalendarEncoder
from imbalance_plugin.compare.word_features import WordEncoder
from imbalance_plugin.errors import ImbalanceError, suggestion
from imbalance_plugin.estimators.containers import named_columns
from imbalance_plugin.estimators.fitting import checked_weights, estimators_in, fitted
from imbalance_plugin.estimators.resampled_fit import fitted_to_resampled
from imbalance_plugin.estimators.sampler import reads_features
from imbalance_plugin.resample.strategies.base import seeded_copy
from imbalance_plugin.table.names import existing, series

# Boosting gets scikit-learn's 255 bins if that leaves ten rows in each, and at least 63. With 63
# throughout, it lost 0.04 in macro F1 on the diamonds of benchmarks/model_quality.py.
_FEWEST_BINS, _MOST_BINS, _ROWS_A_BIN = 63, 255, 10
# Each training row is encoded from nine tenths of the rows, so nearly as a new row will be.
_ENCODING_FOLDS = 10
# Boosting grows a tree for each class in each round. With more classes than this, it takes half as
# many rounds of twice the step, and still matches the peer in benchmarks/model_quality.py.
_MANY_CLASSES = 10


class _Binned(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Cuts features where boosting itself would without weights.

    With weights, scikit-learn sorts each feature once for each bin, which takes several times as
    long as growing the trees. It skips that for features that have few values already.
    """

    def fit(self, X: Floats, y: Any = None) -> Self:
        self.edges_ = []
        bins = min(max(len(X) // _ROWS_A_BIN, _FEWEST_BINS), _MOST_BINS)
        for column in X.T:
            values, counts = np.unique(column, return_counts=True)
            between = (values[:-1] + values[1:]) / 2  # An edge is no row's value.
            if len(values) > bins:
                places = counts.cumsum().searchsorted(np.arange(1, bins) * len(column) / bins)
                between = between[np.unique(places.clip(max=len(between) - 1))]
            self.edges_.append(between)
        return self

    def transform(self, X: Floats) -> Ints:
        return np.column_stack(list(map(np.searchsorted, self.edges_, X.T)))


class _MeansByLevel:
    """Target encoding: the log odds of each class in each level of a category, standardized."""

    def fit_transform(self, levels: Ints, codes: Ints) -> Floats:
        """Encode each training row by the other rows, so that its own label is not given away."""
        folds = KFold(min(_ENCODING_FOLDS, len(codes)), shuffle=True, random_state=0)
        self._encoder = TargetEncoder(cv=folds).set_output(transform="default")
        self._margin = 0.1 * np.bincount(codes).min() / len(codes)
        with config_context(enable_metadata_routing=False):  # With it, the encoder wants groups.
            log_odds = self._log_odds(self._encoder.fit_transform(levels, codes))
        self._scaler = StandardScaler().set_output(transform="default")
        return np.asarray(self._scaler.fit_transform(log_odds))

    def transform(self, levels: Ints) -> Floats:
        table = self._table
        # Each category has as many columns as the next, so this gives one row of each block.
        blocks = table.reshape(len(table), levels.shape[1], -1)
        chosen = blocks[levels.clip(max=len(table) - 1), np.arange(levels.shape[1])]
        return np.asarray(chosen.reshape(len(levels), -1))

    @functools.cached_property
    def _table(self) -> Floats:
        """The encoding of each level, and last that of an unseen one. A lookup is far faster."""
        known = self._encoder.categories_
        levels = np.arange(max(each.max() for each in known) + 2)[:, None].repeat(len(known), 1)
        return np.asarray(self._scaler.transform(self._log_odds(self._encoder.transform(levels))))

    def _log_odds(self, shares: Floats) -> Floats:
        return np.asarray(np.log((shares + self._margin) / (1 - shares + self._margin)))


MODELS = {
    "logistic_regression": LogisticRegression(max_iter=1000),
    # Small trees suit a small class. Without the penalty, the leaves of a class with a
    # few rows take huge steps, and the model diverges.
    "gradient_boosting": make_pipeline(
        _Binned(),
        HistGradientBoostingClassifier(
            max_leaf_nodes=15, l2_regularization=1, early_stopping=False
        ),
    ),
    # Without the smoothing, a flag that one class never shows would overrule every other feature.
    "naive_bayes": GaussianNB(var_smoothing=1e-2),
}


def seeded_classifier(item: Any, seed: int, classes: int) -> Any:
    """Return a copy of a model or of the one that a name stands for, seeded wherever it is not."""
    if isinstance(item, str):
        if item not in MODELS:
            raise ImbalanceError(f"There is no model {item!r}. {suggestion(item, MODELS)}")
        is_slow = item == "gradient_boosting" and classes > _MANY_CLASSES
        item = clone(MODELS[item])
        if is_slow:
            item[-1].set_params(max_iter=50, learning_rate=0.2)
    # CatBoost follows the protocol without the base class.
    is_duck = all(hasattr(item, name) for name in ("get_params", "fit", "predict_proba"))
    is_fit = is_classifier(item) if isinstance(item, BaseEstimator) else is_duck
    if isinstance(item, type) or not is_fit:
        raise ImbalanceError(
            f"Expected a name or a scikit-learn classifier, such as LogisticRegression(); "
            f"got {item!r}."
        )
    return seeded_copy(item, seed % 2**32)


def encodes_itself(model: Any) -> bool:
    """Return whether a model has a step that takes raw columns, such as text or categories."""

    def takes_raw_columns(part: Any) -> bool:
        if not (isinstance(part, BaseEstimator) and hasattr(part, "transform")):
            return False
        takes = get_tags(part).input_tags
        return isinstance(part, ColumnTransformer) or takes.string or takes.categorical

    return any(map(takes_raw_columns, estimators_in(model)))


@dataclass(frozen=True)
class Resampling:
    """A strategy, and what ``resample`` needs to apply it to the features."""

    strategy: Any
    reweight: bool
    kinds: Kinds
    seed: int

    def options(self, *, of_features: bool) -> dict[str, Any]:
        """Return the options of ``resample``, for the raw features or for an encoded matrix."""
        options: dict[str, Any] = {"seed": self.seed, "balance": None, "counts": None}
        options |= {"features": list(self.kinds), "kinds": self.kinds} if of_features else {}
        return options | ({"reweight": True} if self.reweight else {})


class Encoded(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A model with its remedy, behind our encoding unless it encodes the columns itself.

    The encoders learn before any resampling. Otherwise, copies of a row would carry its label
    across the folds of a target encoder, and make one person's level look common.

    Parameters
    ----------
    categories
        The features that are categories, whatever their dtype.
    weighted
        Every class gets the same total weight.
    learnable
        For some categories, the short hashes of the only levels that the model may keep.
    features
        The columns that are encoded as numbers or categories. By default, all.
    times, texts
        The columns whose place in the calendar is learned, and those whose words are.
    """

    _passes_weights_on = True

    # For pickles of 0.1.0 and 0.2.0.
    categories: Collection[str] = ()
    _means: _MeansByLevel | None = None
    # And for those of 0.3.0.
    learnable: Mapping[str, Sequence[int]] | None = None
    features: Sequence[str] | None = None
    times: Sequence[str] = ()
    texts: Sequence[str] = ()
    resampling: Resampling | None = None
    _derived: Sequence[tuple[str, CalendarEncoder | WordEncoder]] = ()
    _unknown_shares: Mapping[str, float] | None = None

    def __init__(
        self,
        model: Any,
        categories: Collection[str],
        *,
        weighted: bool = False,
        learnable: Mapping[str, Sequence[int]] | None = None,
        features: Sequence[str] | None = None,
        times: Sequence[str] = (),
        texts: Sequence[str] = (),
        resampling: Resampling | None = None,
    ) -> None:
        self.model = model
        self.categories = categories
        self.weighted = weighted
        self.learnable = learnable
        self.features = features
        self.times = times
        self.texts = texts
        self.resampling = resampling

    @property
    def keeps_class_shares(self) -> bool:
        """Whether it gives probabilities that no remedy of ours has inflated."""
        return hasattr(self, "predict_proba") and not self.weighted and self.resampling is None

    def fit(self, X: pl.DataFrame, y: Any, sample_weight: Any = None) -> Self:
        self.classes_, codes = np.unique(y, return_inverse=True)
        weights = self._weights(codes, checked_weights(sample_weight, len(codes)))
        # scikit-learn refuses labels such as 0.5, and XGBoost takes only 0, 1 and so on. Otherwise
        # the labels stay, since a model may name them, as in class_weight.
        labels = codes if self.classes_.dtype.kind == "f" and (self.classes_ % 1).any() else y
        xgboost, parts = sys.modules.get("xgboost"), estimators_in(self.model)
        needs_codes = xgboost and any(isinstance(part, xgboost.XGBModel) for part in parts)
        targets = codes if needs_codes else labels
        self.encoder_: ModelEncoder | None = None
        if encodes_itself(self.model):
            self.model_ = self._fitted_to_raw(X, labels, targets, weights)
            return self

        features = X if self.features is None else named_columns(X, self.features)
        encoder = self.encoder_ = ModelEncoder(features, self.categories, self.learnable)
        ranks = encoder.ranks(X)
        learned = self._learn_columns(X, encoder.many_levels(ranks), codes)
        # A level that the model could not learn is as unknown in training as a new one.
        unknown = self._count_unknown(X)
        self._unknown_shares = {name: (rows + 1) / (len(X) + 1) for name, rows in unknown.items()}
        if self.resampling is None:
            matrix = np.hstack([encoder.encode(X, ranks), learned])
            self.model_ = fitted(self.model, matrix, targets, weights)
        else:
            self.model_ = fitted_to_resampled(
                self.model,
                X,
                labels,
                weights,
                self.resampling.strategy,
                self.resampling.options(of_features=True),
                encode=lambda rows, sources: np.hstack([encoder.encode(rows), learned[sources]]),
                targets=targets,
            )
        return self

    @available_if(lambda self: hasattr(self.model, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: pl.DataFrame) -> Any:
        return self.model_.predict_proba(self._encoded(X))

    def decision_function(self, X: pl.DataFrame) -> Any:
        return self.model_.decision_function(self._encoded(X))

    def unknown_values(self, X: pl.DataFrame) -> dict[str, tuple[int, float]]:
        """Count each column's rows with values unknown to the model, and their training share."""
        if self._unknown_shares is None:
            return {}
        shares = self._unknown_shares
        return {name: (rows, shares[name]) for name, rows in self._count_unknown(X).items()}

    def _count_unknown(self, X: pl.DataFrame) -> dict[str, int]:
        assert self.encoder_ is not None
        derived = {name: each.count_unknown(_column(X, name)) for name, each in self._derived}
        return self.encoder_.unknown_levels(X) | derived

    def _learn_columns(self, X: pl.DataFrame, levels: Ints | None, codes: Ints) -> Floats:
        """Learn the encoders of many levels, dates and words, and encode the training rows."""
        self._means = None if levels is None else _MeansByLevel()
        blocks = [np.empty((len(codes), 0))]
        if self._means is not None and levels is not None:
            blocks.append(self._means.fit_transform(levels, codes))
        self._derived = [
            *((name, CalendarEncoder()) for name in self.times),
            *((name, WordEncoder(name)) for name in self.texts),
        ]
        blocks += [each.fit_transform(_column(X, name), codes) for name, each in self._derived]
        return np.hstack(blocks)

    def _encoded(self, X: pl.DataFrame) -> Any:
        if self.encoder_ is None:
            return X
        ranks = self.encoder_.ranks(X)
        blocks = [self.encoder_.encode(X, ranks)]
        if self._means is not None and (levels := self.encoder_.many_levels(ranks)) is not None:
            blocks.append(self._means.transform(levels))
        blocks += [each.transform(_column(X, name)) for name, each in self._derived]
        return np.hstack(blocks)

    def _fitted_to_raw(
        self, X: pl.DataFrame, labels: Labels, targets: Labels, weights: Floats | None
    ) -> Any:
        """Fit a model that has its own encoder. In a pipeline, resampling follows the encoder."""
        if self.resampling is None:
            return fitted(self.model, X, targets, weights)
        strategy = self.resampling.strategy

        def fit(model: Any, table: Any, **encode: Any) -> Any:
            assert self.resampling is not None
            options = self.resampling.options(of_features=table is X)
            return fitted_to_resampled(
                model, table, labels, weights, strategy, options, targets=targets, **encode
            )

        if type(self.model) is not Pipeline or encodes_itself(self.model[-1]):
            return fit(self.model, X)
        encoder, (name, classifier) = clone(self.model[:-1]), self.model.steps[-1]
        matrix = encoder.fit_transform(X, targets)
        if sparse.issparse(matrix) and reads_features(strategy, {}):
            # No strategy can read a sparse matrix, so new rows are made from the raw ones.
            last = fit(classifier, X, encode=lambda rows, _: encoder.transform(rows))
        else:
            last = fit(classifier, matrix)
        return Pipeline([*encoder.steps, (name, last)])

    def _weights(self, codes: Ints, weights: Floats | None) -> Floats | None:
        if weights is not None and self.weighted:
            class_means = np.bincount(codes, weights) / np.bincount(codes)
            weights = weights * (weights.mean() / class_means)[codes]
        if self.weighted:
            weights = compute_sample_weight("balanced", codes) * (1 if weights is None else weights)
        return weights


def _column(X: pl.DataFrame, name: str) -> pl.Series:
    return series(X, name if name in X.columns else existing(X.schema, "X", name))
