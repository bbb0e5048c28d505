"""A classifier that resamples its own training rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from imbalance_plugin.arrays import Floats, Labels
from imbalance_plugin.errors import ImbalanceError, counted, quoted
from imbalance_plugin.estimators import containers
from imbalance_plugin.estimators.parameters import WithOptions
from imbalance_plugin.estimators.sampler import Sampler
from imbalance_plugin.options import one_of
from imbalance_plugin.plugins.strategy import Chain, Strategy
from imbalance_plugin.resample.goal import Counts

_CALIBRATION_FOLDS = 5


def _offers(method: str) -> Callable[[ResampledClassifier], bool]:
    def check(self: ResampledClassifier) -> bool:
        if self.calibrate:
            return method == "predict_proba"
        return hasattr(getattr(self, "estimator_", self.estimator), method)

    return check


class ResampledClassifier(ClassifierMixin, MetaEstimatorMixin, WithOptions):  # type: ignore[misc]
    """A classifier that resamples inside ``fit`` alone, so cross-validation cannot leak.

    Parameters
    ----------
    estimator
        Any classifier or pipeline. It gets the kind of table that came in, Arrow as Polars.
    strategy, balance, counts, **options
        As in ``df.imbalance.resample``. A search can tune each option by its name.
    calibrate
        Resampling inflates the rare classes' probabilities. ``"sigmoid"`` (or ``True``) and
        ``"isotonic"`` mend them on untouched held-out rows, at the cost of five more fits.
    random_state
        The seed.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> model = ResampledClassifier(LogisticRegression(), "smote", k_neighbors=1, random_state=0)
    >>> model.fit([[0], [1], [2], [3], [8], [9]], [0, 0, 0, 0, 1, 1]).predict([[7]]).tolist()
    [1]
    """

    def __init__(
        self,
        estimator: Any,
        strategy: str | Strategy | Chain = "smote",
        *,
        balance: float | None = None,
        counts: Counts | None = None,
        calibrate: bool | Literal["sigmoid", "isotonic"] = False,
        random_state: Any = None,
        **options: Any,
    ) -> None:
        self.estimator = estimator
        self.strategy = strategy
        self.balance = balance
        self.counts = counts
        self.calibrate = calibrate
        self.random_state = random_state
        self._options = options

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Resample, then fit. A new row has the weight of the row that it was grown from."""
        one_of("calibrate", self.calibrate, [False, None, True, "sigmoid", "isotonic"])
        table = containers.checked_table(self, X, reset=True)
        labels = containers.checked_labels(y, table)
        weights = _checked_weights(sample_weight, len(labels))
        if self.calibrate:
            self.estimator_ = self._calibrated(labels).fit(table, labels, sample_weight=weights)
        else:
            strategy, options, seed = self._settled()
            sampler = Sampler(
                strategy, balance=self.balance, counts=self.counts, random_state=seed, **options
            )
            table, labels = sampler.fit_resample(table, labels)
            weights = None if weights is None else weights[sampler.sample_indices_]
            self.estimator_ = fitted(self.estimator, table, labels, weights)
        self.classes_ = self.estimator_.classes_
        return self

    def predict(self, X: Any) -> Any:
        return self._forward("predict", X)

    @available_if(_offers("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        return self._forward("predict_proba", X)

    @available_if(_offers("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        return self._forward("decision_function", X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        return tags

    def _forward(self, method: str, X: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.estimator_, method)(containers.checked_table(self, X, reset=False))

    def _calibrated(self, labels: Labels) -> Any:
        classes, counts = np.unique(labels, return_counts=True)
        if counts.min() < 2:
            raise ImbalanceError(
                f"Class {quoted(classes.tolist()[counts.argmin()])} has 1 sample, so none can be "
                "held out to calibrate on. Collect more rows, or pass calibrate=False."
            )
        seed = int(np.random.default_rng(self._settled()[2]).integers(2**32))
        folds = min(_CALIBRATION_FOLDS, counts.min())
        return CalibratedClassifierCV(
            clone(self).set_params(calibrate=False),
            method="isotonic" if self.calibrate == "isotonic" else "sigmoid",
            cv=StratifiedKFold(folds, shuffle=True, random_state=seed),
            ensemble=False,
        )


def fitted(estimator: Any, X: Any, y: Any, weights: Floats | None) -> Any:
    """Fit a clone. A pipeline's weights go to its last step."""
    model = clone(estimator)
    if weights is None:
        return model.fit(X, y)
    last, route = model, ""
    while isinstance(last, Pipeline):
        name, last = last.steps[-1]
        route += f"{name}__"
    if not has_fit_parameter(last, "sample_weight"):
        raise ImbalanceError(f"{type(last).__name__} takes no sample_weight. Resample instead.")
    return model.fit(X, y, **{f"{route}sample_weight": weights})


def _checked_weights(weights: Any, rows: int) -> Floats | None:
    if weights is None:
        return None
    array = np.asarray(weights, np.float64)
    if array.shape != (rows,):
        raise ImbalanceError(f"sample_weight has shape {array.shape}, for {counted(rows)}.")
    return array
