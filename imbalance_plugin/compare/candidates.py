"""What `compare` tries: each remedy on each model, and the models that stand alone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from imbalance_plugin.anomaly.scoring import chosen_detector
from imbalance_plugin.compare.columns import ModelColumns
from imbalance_plugin.compare.models import (
    MODELS,
    Encoded,
    Resampling,
    encodes_itself,
    seeded_classifier,
)
from imbalance_plugin.errors import ImbalanceError, suggestion
from imbalance_plugin.estimators.anomaly_classifier import AnomalyClassifier
from imbalance_plugin.estimators.fitting import takes_weights
from imbalance_plugin.estimators.resampled_classifier import ResampledClassifier
from imbalance_plugin.plugin_api import registry
from imbalance_plugin.plugin_api.detector import Detector
from imbalance_plugin.plugin_api.strategy import Chain, Strategy
from imbalance_plugin.resample.request import without_names

NOTHING = "none"

_WITH_WEIGHTS = "+weights"
_DEFAULT_MODELS = ["logistic_regression", "gradient_boosting"]
_DEFAULT_REMEDIES = ["class_weights", "random_over", "random_under", "smote", "borderline_smote"]
OVERSAMPLERS = ("random_over", "smote", "borderline_smote")
_DEFAULT_DETECTORS = ["robust_z", "isolation_forest", "autoencoder"]


@dataclass(frozen=True, eq=False)
class Candidate:
    """A classifier of raw feature columns. One that is ``alone`` has no baseline of its own."""

    model: str
    remedy: str
    estimator: Any
    alone: bool = False
    takes_weights: bool = True
    extra_columns: tuple[str, ...] = ()

    @property
    def is_baseline(self) -> bool:
        return self.remedy == NOTHING and not self.alone

    @property
    def has_remedy(self) -> bool:
        """Whether it uses one of our remedies, or is a user's model that resamples."""
        parts = self.estimator.get_params().values()
        return self.remedy != NOTHING or any(
            isinstance(part, ResampledClassifier) or hasattr(part, "fit_resample") for part in parts
        )

    @property
    def name(self) -> str:
        return self.model if self.alone or self.is_baseline else f"{self.model} with {self.remedy}"

    def baseline_among(self, scores: Mapping[Candidate, float]) -> Candidate:
        """Return its own model without a remedy, or else the best of these baselines."""
        own = (each for each in scores if each.model == self.model and not self.alone)
        return next(own, None) or max(scores, key=scores.__getitem__)


def list_candidates(
    model: object,
    candidates: object,
    columns: ModelColumns,
    *,
    classes: int,
    seed: int,
    group: str | None,
) -> list[Candidate]:
    """Return the candidates, simplest first.

    No candidate learns the levels of the ``group``, even if it is a feature. New groups have other
    levels, and a saved model must not hold the old ones. Plugins are looked up here, and not in a
    worker.
    """
    kinds = columns.kinds
    if candidates is None:
        detectors = _DEFAULT_DETECTORS if classes == 2 and kinds else []
        # Interpolation needs features, and a table may have only dates and text.
        remedies = [name for name in _DEFAULT_REMEDIES if kinds or "smote" not in name]
        candidates = [*remedies, "naive_bayes", *detectors]
    chosen = _named(_DEFAULT_MODELS if model is None else model)
    models = {name: seeded_classifier(item, seed, classes) for name, item in chosen.items()}
    if not models:
        raise ImbalanceError("model= is empty. Pass a classifier, or leave the option out.")
    categories = [name for name, kind in kinds.items() if kind == "category"]
    learnable: dict[str, list[int]] = {name: [] for name in categories if name == group}
    ungrouped = {name: kind for name, kind in kinds.items() if name not in learnable} or kinds

    def encoded(name: str, classifier: Any, remedy: str, item: object, alone: bool) -> Candidate:
        estimator = Encoded(
            classifier,
            categories,
            weighted=item == "class_weights",
            learnable=learnable,
            features=columns.features,
            times=columns.times,
            texts=columns.texts,
            resampling=_resampling(item, columns, seed),
        )
        others = tuple(each for each in columns.others if each != group)
        extra = others if encodes_itself(classifier) else columns.derived
        return Candidate(name, remedy, estimator, alone, takes_weights(classifier), extra)

    def on_each_model(remedy: str, item: object) -> list[Candidate]:
        return [encoded(name, each, remedy, item, alone=False) for name, each in models.items()]

    remedied, alone = on_each_model(NOTHING, NOTHING), []
    for label, item in _named(candidates).items():
        role = _role(item)
        if role == "nothing" or (role == "model" and label in models):
            continue
        if label == NOTHING:
            raise ImbalanceError(f"candidates: {NOTHING!r} stands for doing nothing. Rename it.")
        if role == "detector":
            detector = AnomalyClassifier(
                chosen_detector(item, {}),
                features=list(ungrouped),
                kinds=ungrouped,
                random_state=seed,
            )
            alone.append(Candidate(label, "anomaly_detection", detector, alone=True))
        elif role == "model":
            classifier = seeded_classifier(item, seed, classes)
            alone.append(encoded(label, classifier, NOTHING, NOTHING, alone=True))
        else:
            remedied += on_each_model(label, item)
    return remedied + alone


def _resampling(remedy: object, columns: ModelColumns, seed: int) -> Resampling | None:
    if remedy in (NOTHING, "class_weights"):
        return None
    strategy = remedy.removesuffix(_WITH_WEIGHTS) if isinstance(remedy, str) else remedy
    return Resampling(without_names(strategy), strategy != remedy, columns.kinds, seed)


def _named(items: object) -> dict[str, Any]:
    """Give names to one item, a list or a dict of items. Objects of one class are numbered."""
    if isinstance(items, Mapping):
        return {str(name): item for name, item in items.items()}
    named: dict[str, Any] = {}
    for item in items if isinstance(items, list | tuple) else [items]:
        name = stem = item if isinstance(item, str) else _name_of(item)
        number = 1
        while name in named and not isinstance(item, str):
            number += 1
            name = f"{stem}_{number}"
        named[name] = item
    return named


def _name_of(item: object) -> str:
    if isinstance(item, Chain) and len(item.steps) == 1 and (item.balance or item.counts):
        step, sizes = item.steps[0], "counts" if item.balance is None else "balance"
        return (
            f"{step if isinstance(step, str) else _name_of(step)}({sizes}={getattr(item, sizes)})"
        )
    return type(item).__name__


def _role(item: object) -> str:
    if isinstance(item, Strategy | Chain | Detector):
        return "detector" if isinstance(item, Detector) else "remedy"
    if not isinstance(item, str):
        return "nothing" if item is None else "model"
    strategies = list(registry.factories("strategy"))
    roles = {
        **dict.fromkeys(registry.factories("detector"), "detector"),
        **dict.fromkeys([*strategies, "class_weights"], "remedy"),
        **dict.fromkeys(MODELS, "model"),
        NOTHING: "nothing",
    }
    known = roles | {name + _WITH_WEIGHTS: "remedy" for name in strategies}
    for name, role in known.items():
        if name.rpartition(":")[2] == item.rpartition(":")[2]:
            return known.get(item, role)
    hint = suggestion(item, known if "+" in item else roles)
    raise ImbalanceError(f"There is no candidate {item!r}. {hint}")
