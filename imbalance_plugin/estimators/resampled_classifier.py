"""A classifier that resamples its own training rows."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

import numpy as np
from sklearn import get_config
from sklearn.base import ClassifierMixin, MetaEstimatorMixin
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from imbalance_plugin.arrays import Floats, Ints, Labels
from imbalance_plugin.columns.labels import keys_from_text
from imbalance_plugin.errors import Caller, ImbalanceError, allow, allowed_now, quoted
from imbalance_plugin.estimators import containers
from imbalance_plugin.estimators.fitting import (
    checked_weights,
    class_scores,
    held_out_scores,
    weight_aliases,
    weights_at,
    without_our_warnings,
)
from imbalance_plugin.estimators.parameters import WithOptions, with_allowed
from imbalance_plugin.estimators.resampled_fit import fitted_to_resampled
from imbalance_plugin.estimators.sampler import label_series, reads_features
from imbalance_plugin.estimators.splitter import Splitter
from imbalance_plugin.metrics.class_calibration import ClassCalibration
from imbalance_plugin.options import fixed_seed, one_of, random_stream
from imbalance_plugin.plugin_api.strategy import Chain, Strategy
from imbalance_plugin.resample.request import Counts

_CALIBRATION_FOLDS = 5  # The default of scikit-learn's CalibratedClassifierCV.


def _has_method(method: str) -> Callable[[ResampledClassifier], bool]:
    """Make the ``available_if`` test for a method. A calibrated model has only probabilities."""

    def check(self: ResampledClassifier) -> bool:
        if self.calibrate:
            return method == "predict_proba"
        return hasattr(getattr(self, "estimator_", self.estimator), method)

    return check


class ResampledClassifier(ClassifierMixin, MetaEstimatorMixin, WithOptions):  # type: ignore[misc]
    """A classifier that resamples only inside ``fit``, so cross-validation cannot leak.

    Parameters
    ----------
    estimator
        Any classifier or pipeline. It gets the same type of table as ``fit`` does, except that
        Arrow is converted to Polars. With a strategy that reads no features, such as
        ``"random_over"``, the table may also be a sparse matrix or a list of texts. An estimator
        that would validate on resampled rows, such as a search, is refused: put it outside.
    strategy, balance, counts, **options
        As in ``df.imbalance.resample``. A search can tune each option by its name.
    reweight
        Pass the estimator sample weights that restore each class's total weight from before
        resampling, so that its probabilities are not inflated. This always happens with a strategy
        that keeps rows with unequal probabilities.
    calibrate
        Resampling inflates the rare classes' probabilities. ``True`` corrects them with the smooth
        curve of ``df.imbalance.with_probability``, and ``"isotonic"`` with a step function. Both
        learn from untouched held-out rows, at the cost of five more fits.
    random_state
        The seed.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> model = ResampledClassifier(LogisticRegression(), "smote", k_neighbors=1, random_state=0)
    >>> X, y = [[0.1], [1.3], [2.2], [3.4], [8.1], [9.7]], [0, 0, 0, 0, 1, 1]
    >>> model.fit(X, y).predict([[7.0]]).tolist()
    [1]
    """

    __metadata_request__fit = {"sample_weight": True, "groups": True}  # noqa: RUF012 (scikit-learn's protocol)

    _passes_weights_on = True

    # For pickles of 0.1.0, in which estimator_ itself is calibrated.
    reweight = False
    _calibration: ClassCalibration | None = None

    def __init__(
        self,
        estimator: Any,
        strategy: str | Strategy | Chain = "smote",
        *,
        balance: float | None = None,
        counts: Counts | None = None,
        reweight: bool = False,
        calibrate: bool | Literal["isotonic"] = False,
        random_state: Any = None,
        **options: Any,
    ) -> None:
        self.estimator = estimator
        self.strategy = strategy
        self.balance = balance
        self.counts = counts
        self.reweight = reweight
        self.calibrate = calibrate
        self.random_state = random_state
        self._options = options
        self._allowed = allowed_now()

    @with_allowed
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **fit_params: Any
    ) -> Self:
        """Resample, then fit. Weights keep their proportions within each class.

        Calibration holds out whole ``groups``. By default they are inferred from ``X``.
        Other parameters, such as ``eval_set``, go to the estimator's ``fit`` untouched.
        """
        one_of("calibrate", self.calibrate, [False, True, "isotonic"])
        table = containers.checked_table(self, X, reset=True)
        labels = containers.checked_labels(y, table)
        if get_config()["enable_metadata_routing"]:
            for alias in weight_aliases(self.estimator) & set(fit_params):
                sample_weight = fit_params.pop(alias)
        weights = checked_weights(sample_weight, len(labels))
        # Rows of weight 0 are dropped first, so that no new row is generated from them.
        if weights is not None and weights.any() and not weights.all():
            kept = np.flatnonzero(weights)
            table, labels, weights = containers.take(table, kept), labels[kept], weights[kept]
            groups = None if groups is None else containers.take(groups, kept)
        strategy, options, seed = self._plugin_options_and_seed()
        options |= {"balance": self.balance, "seed": seed}
        if self.reweight is not False:
            options["reweight"] = self.reweight

        def fit(table: Any, labels: Labels, weights: Floats | None, counts: Counts | None) -> Any:
            sized = {**options, "counts": counts}
            return fitted_to_resampled(
                self.estimator, table, labels, weights, strategy, sized, fit_params=fit_params
            )

        def fit_fold(rows: Ints) -> Any:
            counts = _scaled_counts(self.counts, labels, rows)
            return fit(
                containers.take(table, rows), labels[rows], weights_at(weights, rows), counts
            )

        folds = _calibration_folds(table, labels, groups, seed) if self.calibrate else []
        self.estimator_ = fit(table, labels, weights, self.counts)
        self.classes_ = self.estimator_.classes_
        self._calibration = None
        if self.calibrate:
            scores = held_out_scores(fit_fold, table, labels, folds)
            isotonic = self.calibrate == "isotonic"
            scored = ~np.isnan(scores[:, 0])
            if len(np.unique(labels[scored])) < len(np.unique(labels)):
                raise ImbalanceError(
                    "A class has too few groups to hold any out, so its probabilities cannot be "
                    "calibrated. Collect more, or pass calibrate=False."
                )
            self.classes_, codes = np.unique(labels, return_inverse=True)
            rows = scores[scored], codes[scored], weights_at(weights, scored)
            with Caller.find().gathering() as warn:
                self._calibration = ClassCalibration(*rows, warn, isotonic=isotonic)
        return self

    def predict(self, X: Any) -> Any:
        """Return the class of each row. Nothing is resampled here."""
        if self._calibration is None:
            return self._forward("predict", X)
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    @available_if(_has_method("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each of ``classes_``, calibrated if that was asked for."""
        if self._calibration is None:
            return self._forward("predict_proba", X)
        table = containers.checked_table(self, X, reset=False)
        return self._calibration.probabilities(class_scores(self.estimator_, table, self.classes_))

    @available_if(_has_method("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Any:
        """Return the estimator's own scores."""
        return self._forward("decision_function", X)

    def get_metadata_routing(self) -> Any:
        """Request ``sample_weight``, ``groups``, and whatever the estimator's ``fit`` requests."""
        to_fit = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner=self).add_self_request(self)
        return router.add(estimator=self.estimator, method_mapping=to_fit)

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator).input_tags
        tags.input_tags.allow_nan = inner.allow_nan
        with contextlib.suppress(ImbalanceError):  # `fit` will report an invalid option.
            tags.input_tags.sparse = inner.sparse and not reads_features(self.strategy, {})
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles of 0.1.0 and 0.2.0 can hold "sigmoid" for True, and None for False.
        calibrate = {"sigmoid": True, None: False}.get(state["calibrate"], state["calibrate"])
        super().__setstate__({**state, "calibrate": calibrate})

    def _forward(self, method: str, X: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.estimator_, method)(containers.checked_table(self, X, reset=False))


def _calibration_folds(
    table: Any, labels: Labels, groups: Any, seed: int | None
) -> list[tuple[Ints, Ints]]:
    """Return stratified folds that keep groups whole. Few rows or groups give fewer folds."""
    classes, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if counts.min() < 2:
        raise ImbalanceError(
            f"Class {quoted(classes.tolist()[counts.argmin()])} has 1 sample, so none can be "
            "held out to calibrate on. Collect more rows, or pass calibrate=False."
        )
    state = int(random_stream("calibration", fixed_seed(seed)).integers(2**32))
    k = min(_CALIBRATION_FOLDS, counts.min())
    if groups is not None:
        k = max(2, min(k, len(np.unique(np.asarray(groups, str)))))
    with allow("related_rows"), without_our_warnings():
        return list(Splitter(int(k), random_state=state).split(table, codes, groups))


def _scaled_counts(counts: Counts | None, labels: Labels, rows: Ints) -> Counts | None:
    """Scale ``counts`` down to a fold's ``rows``, so that it gets the same resampling ratios."""
    if not isinstance(counts, Mapping):
        return None if counts is None else math.ceil(counts * len(rows) / len(labels))
    whole = label_series("y", labels)
    before, after = (dict(each.value_counts().rows()) for each in (whole, whole[rows]))
    return {
        label: math.ceil(size * after[label] / before[label])
        for label, size in keys_from_text("counts", counts, whole.dtype).items()
    }
