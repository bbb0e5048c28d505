"""Where things were in released versions. A pickle names each class by its module of that day.

When you move a class that can end up in a pickle, add its new module to the row of its old one.
"""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PREFIX = "imbalance_plugin."
_NEW_HOMES = {
    "errors": ["audit.check_error"],
    "model": [],
    "model.anomaly": ["anomaly.scoring"],
    "model.anomaly_classifier": ["estimators.anomaly_classifier"],
    "model.candidates": ["compare.candidates", "compare.models"],
    "model.comparison": ["compare.comparison"],
    "model.detectors": ["anomaly.detectors"],
    "model.encoders": ["frames.encoding"],
    "model.resampled_classifier": ["estimators.resampled_classifier"],
    "model.sampler": ["estimators.sampler"],
    "model.tuned": ["estimators.tuned_classifier"],
    "sklearn._splitter": ["estimators.splitter"],
}


def install() -> None:
    """Make the old paths importable. A new home is imported only once a name is asked of it."""
    finder = _OldPaths()
    sys.meta_path.append(finder)
    for old in _NEW_HOMES:
        if module := sys.modules.get(_PREFIX + old):
            finder.exec_module(module)


class _OldPaths:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in _NEW_HOMES:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def look_up(name: str) -> Any:
            homes = _NEW_HOMES[module.__name__.removeprefix(_PREFIX)]
            # Tools probe every module for names such as __path__. That must import nothing.
            for home in [] if name.startswith("__") else homes:
                if name in (names := vars(importlib.import_module(_PREFIX + home))):
                    return names[name]
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        vars(module)["__getattr__"] = look_up
