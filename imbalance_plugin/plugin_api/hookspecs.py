"""The hooks that a plugin may implement. The built-ins use the same ones.

Each hook returns a dict of names to factories. A factory is any callable, usually a class, that
takes the user's options as keywords.
"""

from collections.abc import Callable, Mapping
from typing import Any

import pluggy

PROJECT = "imbalance_plugin"
"""The pluggy project, and the entry-point group in which plugins are found."""

Factories = Mapping[str, Callable[..., Any]]

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)
"""Marks a function or method as the implementation of the hook of its name."""


@hookspec
def imbalance_strategies() -> Factories:  # type: ignore[empty-body]
    """Offer factories of `Strategy`, for ``resample``."""


@hookspec
def imbalance_checks() -> Factories:  # type: ignore[empty-body]
    """Offer factories of `Check`, for ``audit`` and ``check``."""


@hookspec
def imbalance_detectors() -> Factories:  # type: ignore[empty-body]
    """Offer factories of `Detector`, for ``with_anomaly_score``."""
