"""Fit a classifier to resampled rows, and never let it validate on them.

A search, early stopping or a target encoder holds some of its training rows out. After
oversampling, those have copies among the rows that it learns from, so it rewards memorizing them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from imbalance_plugin.arrays import Floats, Ints, Labels
from imbalance_plugin.errors import Caller, ImbalanceError, allowed_now, allowing_only
from imbalance_plugin.estimators import containers
from imbalance_plugin.estimators.fitting import estimators_in, fitted, weights_at
from imbalance_plugin.estimators.sampler import Resampled, reads_features, resampled
from imbalance_plugin.options import fixed_seed, random_stream

# With early_stopping="auto", scikit-learn's boosting stops early if it has more rows than this.
_AUTO_STOPPING_ROWS = 10_000

Encode = Callable[[Any, Ints], Any]
"""Makes a model's input of some rows, given the position of each one's source in the table."""


def fitted_to_resampled(
    estimator: Any,
    table: Any,
    labels: Labels,
    weights: Floats | None,
    strategy: Any,
    options: Mapping[str, Any],
    *,
    encode: Encode = lambda rows, _: rows,
    targets: Labels | None = None,
    fit_params: Mapping[str, Any] | None = None,
) -> Any:
    """Resample the table with the ``options`` of ``resample``, and fit a clone to the result.

    ``targets`` are the labels as the model takes them, if it needs another form.
    """
    model, params = clone(estimator), dict(fit_params or {})
    targets = labels if targets is None else targets
    rows = _resampled_without_bias(table, labels, weights, strategy, options)
    # Rows that were only thinned at random are as good to validate on as any.
    is_thinned = np.bincount(rows.sources).max() == 1 and not reads_features(strategy, options)
    if not is_thinned and "X_val" not in params:
        _settle_automatic_stopping(model, len(labels))
        if _stops_on_given_rows(model):
            kept, held = _held_out(labels, model.validation_fraction, options["seed"])
            part = containers.take(table, kept), labels[kept], weights_at(weights, kept)
            rows = _resampled_without_bias(*part, strategy, options)
            rows = replace(rows, sources=kept[rows.sources])
            params |= {
                "X_val": encode(containers.take(table, held), held),
                "y_val": targets[held],
                "sample_weight_val": _weights_like(rows, held, labels, weights),
            }
        else:
            _refuse_validation(model)
    inputs = encode(rows.table, rows.sources)
    return fitted(model, inputs, targets[rows.sources], rows.weights, **params)


def _resampled_without_bias(
    table: Any, labels: Labels, weights: Floats | None, strategy: Any, options: Mapping[str, Any]
) -> Resampled:
    """Resample, and retry with ``reweight=True`` if the result would be biased without weights."""
    try:
        with allowing_only(allowed_now() - {"weights_dropped"}):
            return resampled(table, labels, weights, strategy, options)
    except ImbalanceError as error:
        if error.code != "weights_dropped":
            raise
    return resampled(table, labels, weights, strategy, {**options, "reweight": True})


def _settle_automatic_stopping(model: Any, rows: int) -> None:
    """Let ``early_stopping="auto"`` stop early only where we can hand it untouched rows."""
    for part in estimators_in(model):
        if getattr(part, "early_stopping", None) == "auto":
            part.set_params(early_stopping=part is model and rows > _AUTO_STOPPING_ROWS)


def _stops_on_given_rows(model: Any) -> bool:
    stops = getattr(model, "early_stopping", None) is True
    return stops and has_fit_parameter(model, "X_val") and model.validation_fraction is not None


def _held_out(labels: Labels, size: float, seed: int | None) -> tuple[Ints, Ints]:
    """Return the rows to train on and to validate on. Each class keeps a row to train on."""
    share = size if size < 1 else size / len(labels)
    shuffled = random_stream("calibration", fixed_seed(seed)).permutation(len(labels))
    is_held = np.zeros(len(labels), np.bool_)
    for label in np.unique(labels):
        members = shuffled[labels[shuffled] == label]
        is_held[members[: min(math.ceil(share * len(members)), len(members) - 1)]] = True
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def _weights_like(rows: Resampled, held: Ints, labels: Labels, weights: Floats | None) -> Floats:
    """Weigh the ``held`` rows so that their classes have the shares that the model is fitted to."""
    classes, codes = np.unique(labels, return_inverse=True)
    own = np.ones(len(held)) if weights is None else weights[held]
    wanted = np.bincount(codes[rows.sources], rows.weights, len(classes))
    return np.asarray(own * wanted[codes[held]] / np.bincount(codes[held], own)[codes[held]])


def _refuse_validation(model: Any) -> None:
    for part in estimators_in(model):
        name = type(part).__name__
        if getattr(part, "cv", "prefit") != "prefit":
            nested = (
                "Put it before the resampling, as in make_pipeline(step, "
                "ResampledClassifier(model))."
                if hasattr(part, "transform") and not hasattr(part, "predict")
                else "Put the resampling inside the cross-validation, as in "
                "GridSearchCV(ResampledClassifier(model), grid). To calibrate, use "
                "ResampledClassifier(model, calibrate=True)."
            )
            cause = f"{name} would cross-validate on resampled rows"
        elif _stops_on_own_rows(part):
            nested = (
                "Turn early stopping off, and tune the number of rounds with "
                "GridSearchCV(ResampledClassifier(model), grid)."
            )
            cause = f"{name} would stop early by its score on resampled rows"
        else:
            continue
        Caller.find().refuse("resampled_rows", f"{cause}, which rewards overfitting. {nested}")
        return


def _stops_on_own_rows(part: Any) -> bool:
    """Return whether a scikit-learn model holds out some training rows to decide when to stop."""
    if getattr(part, "validation_fraction", None) is None:
        return False
    # GradientBoostingClassifier has no early_stopping, and stops if it has n_iter_no_change.
    return bool(getattr(part, "early_stopping", getattr(part, "n_iter_no_change", None)))
