"""Fit any scikit-learn classifier with weights, and read a score for each class from it."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import polars as pl
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.feature_selection import RFECV
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.validation import has_fit_parameter

from imbalance_plugin.arrays import Floats, Ints, Labels, Mask
from imbalance_plugin.columns.row_weights import WEIGHT, is_amount, refuse_bad_weights
from imbalance_plugin.errors import ImbalanceError, ImbalanceWarning, counted
from imbalance_plugin.estimators import containers


def fitted(estimator: Any, X: Any, y: Any, weights: Floats | None, **params: Any) -> Any:
    """Fit a clone. A pipeline's weights go to its last step, and to any step that requests them."""
    model = clone(estimator)
    if weights is None:
        return model.fit(X, y, **params)
    last, prefix = _last_step(model)
    if not takes_weights(model):
        raise ImbalanceError(
            f"{type(last).__name__} takes no sample_weight. Use a model that does, or "
            "resample without weights."
        )
    if not (_needs_routing(last) or get_config()["enable_metadata_routing"]):
        return model.fit(X, y, **params, **{f"{prefix}{WEIGHT}": weights})
    with config_context(enable_metadata_routing=True):
        _request_weights(model, last)
        return model.fit(X, y, **params, sample_weight=weights)


def takes_weights(model: Any) -> bool:
    """Return whether a model accepts ``sample_weight``, or forwards it to members that all do."""
    last = _last_step(model)[0]
    parameters = inspect.signature(last.fit).parameters
    if WEIGHT in parameters:
        return True
    members = [part for part in estimators_in(last)[1:] if hasattr(part, "predict")]
    forwards = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return forwards and all(map(takes_weights, members))


def weight_aliases(model: Any) -> set[str]:
    """Return the aliases under which a model or its sub-estimators request ``sample_weight``."""
    requests = (_own_requests(part) for part in estimators_in(model) if _can_request_weights(part))
    names = (each.fit.requests.get(WEIGHT) for each in requests if each is not None)
    return {name for name in names if isinstance(name, str)}


def class_scores(model: Any, X: Any, classes: Labels) -> Floats:
    """Return a score for each of these classes. It ranks the rows, and may be no probability."""
    if hasattr(model, "anomaly_score"):
        signs = np.where(model.classes_ == model.normal_class_, -1, 1)
        scores = np.outer(model.anomaly_score(X), signs)
    elif hasattr(model, "predict_proba"):
        scores = model.predict_proba(X)
    else:
        margins = model.decision_function(X)
        scores = np.column_stack([-margins, margins]) if margins.ndim == 1 else margins
    return for_classes(scores, model, classes)


def held_out_scores(
    fit: Callable[[Ints], Any], table: Any, labels: Labels, folds: Iterable[tuple[Ints, Ints]]
) -> Floats:
    """Score each fold's test rows by a model that ``fit`` trains on its training rows.

    A row has NaN if no fold tests it, or if its fold's training rows have a single class.
    """
    classes, codes = np.unique(labels, return_inverse=True)
    scores = np.full((len(labels), len(classes)), np.nan)
    with without_our_warnings():
        for train, test in folds:
            if len(test) and len(np.unique(codes[train])) > 1:
                scores[test] = class_scores(fit(train), containers.take(table, test), classes)
    return scores


def without_our_warnings() -> warnings.catch_warnings[None]:
    """Silence the package's warnings in a step that repeats one which has given them."""
    return warnings.catch_warnings(action="ignore", category=ImbalanceWarning)


def for_classes(scores: Floats, model: Any, classes: Labels) -> Floats:
    """Align a model's scores with ``classes``. A class absent in training gets the lowest score."""
    aligned = np.full((len(scores), len(classes)), np.min(scores, initial=0), np.float64)
    aligned[:, np.searchsorted(classes, model.classes_)] = scores
    return aligned


def checked_weights(weights: Any, rows: int) -> Floats | None:
    """Validate ``sample_weight``, and return it as an array, or None if there is none."""
    if weights is None:
        return None
    array = np.asarray(weights, np.float64)
    if array.shape != (rows,):
        raise ImbalanceError(f"sample_weight has shape {array.shape}, for {counted(rows)}.")
    refuse_bad_weights(WEIGHT, pl.select((~is_amount(pl.lit(array))).sum()).item())
    return array


def weights_at(weights: Floats | None, rows: Ints | Mask) -> Floats | None:
    """Return the weights of these rows, or None if there are no weights."""
    return None if weights is None else weights[rows]


def estimators_in(model: Any) -> list[Any]:
    """Return a model, followed by its sub-estimators at any depth."""
    inner = model.get_params().values()
    return [model, *(part for part in inner if hasattr(part, "fit") and not isinstance(part, type))]


def _needs_routing(last: Any) -> bool:
    """Return whether only metadata routing can take weights to the models inside this one.

    That is so if it does not name ``sample_weight``, as `OneVsRestClassifier` does not, or if it is
    an ensemble of pipelines. Our own wrappers pass the weights on by themselves.
    """
    if getattr(last, "_passes_weights_on", False):
        return False
    members = estimators_in(last)[1:]
    only_forwards = bool(members) and not has_fit_parameter(last, WEIGHT)
    return only_forwards or any(isinstance(part, Pipeline) for part in members)


def _own_requests(part: Any) -> Any:
    """Return an estimator's own metadata requests. A router nests them under ``$self_request``."""
    routing = part.get_metadata_routing()
    if not isinstance(routing, MetadataRouter):
        return routing
    return next((pair.router for name, pair in routing if name == "$self_request"), None)


def _is_search(model: Any) -> bool:
    return all(hasattr(model, name) for name in ("estimator", "refit", "error_score"))


def _can_request_weights(part: Any) -> bool:
    return hasattr(part, "set_fit_request") and has_fit_parameter(part, WEIGHT)


def _last_step(model: Any) -> tuple[Any, str]:
    """Return the classifier within nested pipelines and searches, and its parameters' prefix."""
    prefix = ""
    while isinstance(model, Pipeline) or _is_search(model):
        name, model = ("", model.estimator) if _is_search(model) else model.steps[-1]
        prefix += name and f"{name}__"
    return model, prefix


def _request_weights(model: Any, last: Any) -> None:
    """Set each ``sample_weight`` request that is unset, since metadata routing raises on those.

    The ``last`` step and its sub-estimators get the weights, as do scorers. Earlier steps get them
    only if they have requested them.
    """
    final_estimators, aliases = estimators_in(last), weight_aliases(model)
    for part in estimators_in(model):
        if _can_request_weights(part) and not part.get_metadata_routing().consumes("fit", [WEIGHT]):
            has_asked = bool(part.get_metadata_routing().consumes("fit", aliases))
            part.set_fit_request(
                sample_weight=has_asked or any(part is each for each in final_estimators)
            )
        if hasattr(part, "set_score_request"):
            part.set_score_request(sample_weight=True)
        # Without a scorer, a search uses its model's `score`, and RFECV makes one for accuracy.
        scoring = getattr(part, "scoring", False)
        scoring = "accuracy" if scoring is None and isinstance(part, RFECV) else scoring
        if hasattr(part, "cv") and scoring in get_scorer_names():
            part.scoring = get_scorer(scoring).set_score_request(sample_weight=True)
