"""Fit any scikit-learn classifier with weights, and read a score for each class from it."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
import polars as pl
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from imbalance_plugin.arrays import Floats, Ints, Labels, Mask
from imbalance_plugin.columns.roles import WEIGHT, require_weights
from imbalance_plugin.errors import ImbalanceError, counted


def fitted(estimator: Any, X: Any, y: Any, weights: Floats | None, **params: Any) -> Any:
    """Fit a clone. A pipeline's weights go to its last step, and to any step that requests them."""
    model = clone(estimator)
    if weights is not None:
        last, prefix = _last_step(model)
        if not takes_weights(model):
            raise ImbalanceError(
                f"{type(last).__name__} takes no sample_weight. Use a model that does, or "
                "resample without weights."
            )
        if get_config()["enable_metadata_routing"]:
            _request_weights(model, last)
            prefix = ""
        params[f"{prefix}sample_weight"] = weights
    return model.fit(X, y, **params)


def takes_weights(model: Any) -> bool:
    parameters = inspect.signature(_last_step(model)[0].fit).parameters.values()
    return any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters)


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


def for_classes(scores: Floats, model: Any, classes: Labels) -> Floats:
    """Give a model's scores a column for each class. One that it never saw scores lowest."""
    placed = np.full((len(scores), len(classes)), np.min(scores, initial=0), np.float64)
    placed[:, np.searchsorted(classes, model.classes_)] = scores
    return placed


def checked_weights(weights: Any, rows: int) -> Floats | None:
    if weights is None:
        return None
    array = np.asarray(weights, np.float64)
    if array.shape != (rows,):
        raise ImbalanceError(f"sample_weight has shape {array.shape}, for {counted(rows)}.")
    require_weights(pl.DataFrame({WEIGHT: array}), WEIGHT)
    return array


def weights_at(weights: Floats | None, rows: Ints | Mask) -> Floats | None:
    return None if weights is None else weights[rows]


def _last_step(model: Any) -> tuple[Any, str]:
    """Return the classifier at the end of nested pipelines, and the prefix of its parameters."""
    prefix = ""
    while isinstance(model, Pipeline):
        name, model = model.steps[-1]
        prefix += f"{name}__"
    return model, prefix


def _request_weights(model: Any, last: Any) -> None:
    """Answer for the parts that have not asked for the weights, since routing refuses silence."""
    wanting = [last, *last.get_params().values()]
    for part in [model, *model.get_params().values()]:
        takes_them = hasattr(part, "set_fit_request") and has_fit_parameter(part, WEIGHT)
        if takes_them and not part.get_metadata_routing().consumes("fit", [WEIGHT]):
            part.set_fit_request(sample_weight=any(part is each for each in wanting))
