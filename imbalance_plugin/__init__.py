"""Measure class imbalance, find sampling bias, and resample and split Polars frames.

Importing the package adds ``.imbalance`` to DataFrames, LazyFrames and expressions.
"""

import importlib
from typing import TYPE_CHECKING

from imbalance_plugin import moved
from imbalance_plugin.errors import (
    ImbalanceError,
    ImbalanceWarning,
    PluginError,
    SamplingBiasWarning,
    allow,
)
from imbalance_plugin.namespace import Imbalance
from imbalance_plugin.namespace.expressions import ImbalanceExpr
from imbalance_plugin.plugin_api.hookspecs import hookimpl
from imbalance_plugin.plugin_api.registry import (
    checks,
    detectors,
    plugins,
    register,
    strategies,
)
from imbalance_plugin.versions import __version__ as __version__
from imbalance_plugin.versions import show_versions

moved.install()

# These need NumPy, which is slow to import, so they load on first use.
_ON_DEMAND = {
    "audit.gate": ["CheckError"],
    "audit.report": ["Report"],
    "compare.comparison": ["Comparison"],
    "neighbors.points": ["Points"],
    "neighbors.search": ["Neighbors", "nearest_neighbors"],
    "plugin_api.check": ["Check", "Finding"],
    "plugin_api.detector": ["Detector"],
    "plugin_api.small_classes": ["SmallClasses"],
    "plugin_api.smote_family": [
        "Surroundings",
        "class_neighbors",
        "interpolate",
        "plain_smote",
        "surroundings",
    ],
    "plugin_api.strategy": [
        "Blend",
        "Chain",
        "Copy",
        "Edit",
        "Keep",
        "Shift",
        "Strategy",
        "strategy",
    ],
    "plugin_api.subject": ["Subject"],
    "plugin_api.task": ["Task"],
    "profile.profile": ["Profile"],
    "threads": ["parallel_map"],
}

if TYPE_CHECKING:
    from imbalance_plugin.audit.gate import CheckError
    from imbalance_plugin.audit.report import Report
    from imbalance_plugin.compare.comparison import Comparison
    from imbalance_plugin.neighbors.points import Points
    from imbalance_plugin.neighbors.search import Neighbors, nearest_neighbors
    from imbalance_plugin.plugin_api.check import Check, Finding
    from imbalance_plugin.plugin_api.detector import Detector
    from imbalance_plugin.plugin_api.small_classes import SmallClasses
    from imbalance_plugin.plugin_api.smote_family import (
        Surroundings,
        class_neighbors,
        interpolate,
        plain_smote,
        surroundings,
    )
    from imbalance_plugin.plugin_api.strategy import (
        Blend,
        Chain,
        Copy,
        Edit,
        Keep,
        Shift,
        Strategy,
        strategy,
    )
    from imbalance_plugin.plugin_api.subject import Subject
    from imbalance_plugin.plugin_api.task import Task
    from imbalance_plugin.profile.profile import Profile
    from imbalance_plugin.threads import parallel_map
else:

    def __getattr__(name):
        for module, names in _ON_DEMAND.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]


__all__ = [
    "Blend",
    "Chain",
    "Check",
    "CheckError",
    "Comparison",
    "Copy",
    "Detector",
    "Edit",
    "Finding",
    "Imbalance",
    "ImbalanceError",
    "ImbalanceExpr",
    "ImbalanceWarning",
    "Keep",
    "Neighbors",
    "PluginError",
    "Points",
    "Profile",
    "Report",
    "SamplingBiasWarning",
    "Shift",
    "SmallClasses",
    "Strategy",
    "Subject",
    "Surroundings",
    "Task",
    "allow",
    "checks",
    "class_neighbors",
    "detectors",
    "hookimpl",
    "interpolate",
    "nearest_neighbors",
    "parallel_map",
    "plain_smote",
    "plugins",
    "register",
    "show_versions",
    "strategies",
    "strategy",
    "surroundings",
]
