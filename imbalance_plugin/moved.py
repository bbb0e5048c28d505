"""Keep old pickles loadable, by aliasing the module paths that released versions used.

A pickle names each class by its module. When you move a class that can end up in a pickle, list its
old module beside its new one.
"""

from __future__ import annotations

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

_PREFIX = "imbalance_plugin."
_OLD_HOMES = {
    "anomaly.detectors": ["model.detectors"],
    "anomaly.scoring": ["model.anomaly"],
    "audit.gate": ["errors", "audit.check_error"],
    "audit.report": ["audit.report.report"],
    "columns.encoding": ["model.encoders", "frames.encoding"],
    "compare.comparison": ["model.comparison"],
    "compare.models": ["model.candidates"],
    "estimators.anomaly_classifier": ["model.anomaly_classifier"],
    "estimators.resampled_classifier": ["model.resampled_classifier"],
    "estimators.sampler": ["model.sampler"],
    "estimators.splitter": ["sklearn._splitter"],
    "estimators.tuned_classifier": ["model.tuned"],
    "metrics.class_calibration": ["estimators.calibration"],
    "plugin_api.check": ["plugins.check"],
    "plugin_api.strategy": ["plugins.strategy"],
    "resample.strategies": ["resample.strategies.combined"],
    "resample.strategies.at_random": [
        f"resample.strategies.{old}" for old in ("random_over", "random_under")
    ],
    "resample.strategies.condensing": [
        f"resample.strategies.{old}" for old in ("tomek", "condensed_nn", "one_sided_selection")
    ],
    "resample.strategies.editing": [
        f"resample.strategies.{old}"
        for old in ("enn", "repeated_enn", "all_knn", "neighborhood_cleaning")
    ],
    "resample.strategies.noise": [f"resample.strategies.{old}" for old in ("rose", "mgs")],
    "resample.strategies.selection": [
        f"resample.strategies.{old}"
        for old in ("near_miss", "cluster_centroids", "instance_hardness")
    ],
    "resample.strategies.smote": [
        f"resample.strategies.{old}"
        for old in ("borderline_smote", "adasyn", "kmeans_smote", "prowsyn")
    ],
}


_RENAMED = {
    "columns.features._description": "describe.features._description",
    "columns.rules.given.GivenRule": "columns.rules.user_rules.UserRule",
    "related.copies.Copies": "related.duplicates.EqualRows",
    "related.ties.Tie": "related.grouping.Grouping",
    "related.together.Related": "related.groups.RelatedGroups",
}
"""Functions that moved, and classes that both moved and were renamed."""


def install() -> None:
    """Make the old paths known. A new home is imported only once a class is asked of it.

    They go straight into ``sys.modules``. Importing them would put the old package ``plugins`` in
    the place of the function ``imb.plugins``.
    """
    for home, old_homes in _OLD_HOMES.items():
        for old in old_homes:
            _forward(old, home, {})
    for old, new in _RENAMED.items():
        (old_home, _, old_name), (home, _, name) = old.rpartition("."), new.rpartition(".")
        _forward(old_home, home, {old_name: name})


def _forward(old_home: str, home: str, new_names: dict[str, str]) -> None:
    module = sys.modules.setdefault(_PREFIX + old_home, ModuleType(_PREFIX + old_home))
    vars(module)["__getattr__"] = functools.partial(_look_up, _PREFIX + home, new_names)


def _look_up(home: str, new_names: dict[str, str], name: str) -> Any:
    # Tools probe every module for names such as __path__. That must import nothing.
    if name not in new_names and not name.removeprefix("_")[:1].isupper():
        raise AttributeError(name)
    return getattr(importlib.import_module(home), new_names.get(name, name))
