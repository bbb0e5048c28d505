"""What `compare` tries: each remedy on each model, and the models that stand alone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.metaestimators import available_if

from imbalance_plugin.anomaly.scoring import chosen_detector
from imbalance_plugin.errors import ImbalanceError, suggestion
from imbalance_plugin.estimators.anomaly_classifier import AnomalyClassifier
from imbalance_plugin.estimators.resampled_classifier import ResampledClassifier, fitted
from imbalance_plugin.frames.encoding import ModelEncoder
from imbalance_plugin.plugins import registry
from imbalance_plugin.plugins.detector import Detector
from imbalance_plugin.plugins.strategy import Chain, Strategy
from imbalance_plugin.resample.request import steps_of

NOTHING = "none"

_MODELS = {
    "logistic_regression": LogisticRegression(max_iter=1000),
    # Small trees and few bins suit a small class. Early stopping would validate on resampled rows.
    "gradient_boosting": HistGradientBoostingClassifier(
        max_leaf_nodes=15, max_bins=63, early_stopping=False
    ),
    # Without the smoothing, a flag that one class never shows would overrule every other feature.
    "naive_bayes": GaussianNB(var_smoothing=1e-2),
}
_DEFAULT_MODELS = ["logistic_regression", "gradient_boosting"]
_DEFAULT_REMEDIES = ["class_weights", "random_over", "random_under", "smote", "borderline_smote"]
_DEFAULT_DETECTORS = ["robust_z", "isolation_forest", "autoencoder"]


@dataclass(frozen=True, eq=False)
class Candidate:
    """A classifier of raw feature columns. One that is ``alone`` has no baseline of its own."""

    model: str
    remedy: str
    estimator: Any
    alone: bool = False

    @property
    def is_baseline(self) -> bool:
        return self.remedy == NOTHING and not self.alone

    @property
    def name(self) -> str:
        return self.model if self.alone or self.is_baseline else f"{self.model} with {self.remedy}"


class Encoded(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A model behind our encoding, unless it selects and encodes columns itself."""

    def __init__(self, model: Any, *, weighted: bool = False) -> None:
        self.model = model
        self.weighted = weighted

    def fit(self, X: pl.DataFrame, y: Any) -> Self:
        parts = self.model.get_params().values()
        encodes_itself = any(isinstance(part, ColumnTransformer) for part in parts)
        self.encoder_ = None if encodes_itself else ModelEncoder(X)
        weights = compute_sample_weight("balanced", y) if self.weighted else None
        self.model_ = fitted(self.model, self._encoded(X), y, weights)
        self.classes_ = np.unique(y)
        return self

    @available_if(lambda self: hasattr(self.model, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: pl.DataFrame) -> Any:
        return self.model_.predict_proba(self._encoded(X))

    def decision_function(self, X: pl.DataFrame) -> Any:
        return self.model_.decision_function(self._encoded(X))

    def _encoded(self, X: pl.DataFrame) -> Any:
        return X if self.encoder_ is None else self.encoder_.encode(X)


def list_candidates(
    model: object, candidates: object, features: tuple[str, ...], *, binary: bool, seed: int
) -> list[Candidate]:
    """Return the candidates, simplest first. Plugins are looked up here, not in a worker."""
    if candidates is None:
        candidates = [*_DEFAULT_REMEDIES, "naive_bayes", *(_DEFAULT_DETECTORS if binary else [])]
    chosen = _named(_DEFAULT_MODELS if model is None else model)
    models = {name: _classifier(item, seed) for name, item in chosen.items()}
    if not models:
        raise ImbalanceError("model is empty. Pass a classifier, or leave the option out.")
    remedied = [Candidate(name, NOTHING, Encoded(each)) for name, each in models.items()]
    alone = []
    shared: dict[str, Any] = {"features": list(features), "random_state": seed}
    for label, item in _named(candidates).items():
        kind = _kind(item)
        if kind == "nothing" or (kind == "model" and label in models):
            continue
        if label == NOTHING:
            raise ImbalanceError(f"candidates: {NOTHING!r} stands for doing nothing. Rename it.")
        if kind == "detector":
            detector = AnomalyClassifier(chosen_detector(item, {}), **shared)
            alone.append(Candidate(label, "anomaly_detection", detector, alone=True))
        elif kind == "model":
            alone.append(Candidate(label, NOTHING, Encoded(_classifier(item, seed)), alone=True))
        else:
            for name, each in models.items():
                estimator = Encoded(each, weighted=kind == "weights")
                if kind == "strategy":
                    estimator = ResampledClassifier(estimator, _resolved(item), **shared)
                remedied.append(Candidate(name, label, estimator))
    return remedied + alone


def _named(items: object) -> dict[str, Any]:
    """Name each of one item, a list or a dict of them. Objects of one class are numbered."""
    if isinstance(items, Mapping):
        return {str(name): item for name, item in items.items()}
    named: dict[str, Any] = {}
    for item in items if isinstance(items, list | tuple) else [items]:
        name = stem = item if isinstance(item, str) else type(item).__name__
        number = 1
        while name in named and not isinstance(item, str):
            number += 1
            name = f"{stem}_{number}"
        named[name] = item
    return named


def _kind(item: object) -> str:
    if isinstance(item, Strategy | Chain | Detector):
        return "detector" if isinstance(item, Detector) else "strategy"
    if not isinstance(item, str):
        return "nothing" if item is None else "model"
    kinds = {
        **dict.fromkeys(registry.factories("detector"), "detector"),
        **dict.fromkeys(registry.factories("strategy"), "strategy"),
        **dict.fromkeys(_MODELS, "model"),
        "class_weights": "weights",
        NOTHING: "nothing",
    }
    for known, kind in kinds.items():
        if known.rpartition(":")[2] == item.rpartition(":")[2]:
            return kinds.get(item, kind)
    raise ImbalanceError(f"There is no candidate {item!r}. {suggestion(item, kinds)}")


def _resolved(strategy: object) -> Strategy | Chain:
    """Return a strategy in which no name is left to look up."""
    steps = [step for _, step in steps_of(strategy, {})]
    return steps[0] if len(steps) == 1 else Chain(*steps)


def _classifier(item: Any, seed: int) -> Any:
    """Return a copy of a model, with our seed wherever it has none."""
    if isinstance(item, str):
        if item not in _MODELS:
            raise ImbalanceError(f"There is no model {item!r}. {suggestion(item, _MODELS)}")
        item = _MODELS[item]
    if not (isinstance(item, BaseEstimator) and is_classifier(item)):
        raise ImbalanceError(
            f"Expected a name or a scikit-learn classifier, such as LogisticRegression(); "
            f"got {item!r}."
        )
    unseeded = [
        name
        for name, value in item.get_params().items()
        if name.endswith("random_state") and value is None
    ]
    return clone(item).set_params(**dict.fromkeys(unseeded, seed % 2**32))
