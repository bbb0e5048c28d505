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
)
from imbalance_plugin.namespace import Imbalance
from imbalance_plugin.namespace.expressions import ImbalanceExpr
from imbalance_plugin.plugins.hookspecs import hookimpl
from imbalance_plugin.plugins.registry import (
    checks,
    detectors,
    plugins,
    register,
    strategies,
    strategy,
)
from imbalance_plugin.versions import __version__ as __version__
from imbalance_plugin.versions import show_versions

moved.install()

# These need NumPy, which is slow to import, so they load on first use.
_ON_DEMAND = {
    "audit.check_error": ["CheckError"],
    "audit.report": ["Report"],
    "compare.comparison": ["Comparison"],
    "neighbors.points": ["Points"],
    "neighbors.search": ["Neighbors", "nearest_neighbors"],
    "plugins.check": ["Check", "Finding"],
    "plugins.detector": ["Detector"],
    "plugins.smote_family": [
        "Surroundings",
        "class_neighbors",
        "interpolate",
        "plain_smote",
        "surroundings",
    ],
    "plugins.strategy": ["Blend", "Chain", "Copy", "Edit", "Keep", "Shift", "Strategy"],
    "plugins.subject": ["Subject"],
    "plugins.task": ["Task"],
    "profile.profile": ["Profile"],
    "threads": ["parallel_map"],
}

if TYPE_CHECKING:
    from imbalance_plugin.audit.check_error import CheckError
    from imbalance_plugin.audit.report import Report
    from imbalance_plugin.compare.comparison import Comparison
    from imbalance_plugin.neighbors.points import Points
    from imbalance_plugin.neighbors.search import Neighbors, nearest_neighbors
    from imbalance_plugin.plugins.check import Check, Finding
    from imbalance_plugin.plugins.detector import Detector
    from imbalance_plugin.plugins.smote_family import (
        Surroundings,
        class_neighbors,
        interpolate,
        plain_smote,
        surroundings,
    )
    from imbalance_plugin.plugins.strategy import Blend, Chain, Copy, Edit, Keep, Shift, Strategy
    from imbalance_plugin.plugins.subject import Subject
    from imbalance_plugin.plugins.task import Task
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
    "Strategy",
    "Subject",
    "Surroundings",
    "Task",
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
