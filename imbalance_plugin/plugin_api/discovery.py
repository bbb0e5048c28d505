"""Find plugins and ask each what it offers, so that a broken one cannot affect the others."""

from __future__ import annotations

import functools
import importlib
import importlib.metadata
import inspect
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pluggy

from imbalance_plugin.errors import PluginError, listed, suggestion
from imbalance_plugin.plugin_api import hookspecs

Offer = Literal["strategy", "check", "detector"]

HOOKS: dict[Offer, str] = {
    "strategy": "imbalance_strategies",
    "check": "imbalance_checks",
    "detector": "imbalance_detectors",
}
BLOCK_VARIABLE = "IMBALANCE_PLUGIN_BLOCK"

OWN_OPTIONS: dict[Offer, tuple[str, ...]] = {
    "strategy": (
        *("balance", "counts", "features", "kinds", "by", "bins", "reweight", "scale"),
        *("approximate", "provenance", "seed"),
    ),
    "check": (),
    "detector": ("fit_on", "features", "kinds", "name", "seed"),
}
"""The options of the method that calls a factory. Such a name would never reach the factory."""

_DISTRIBUTION = "imbalance-plugin"
_BUILT_IN = {
    "builtin_strategies": "imbalance_plugin.resample.strategies",
    "builtin_checks": "imbalance_plugin.audit.checks",
    "builtin_detectors": "imbalance_plugin.anomaly.detectors",
}


@dataclass(frozen=True)
class Plugin:
    name: str
    package: str | None
    status: Literal["loaded", "failed", "blocked"]
    reason: str | None = None
    offers: Mapping[Offer, hookspecs.Factories] = field(default_factory=dict)

    @property
    def ships_with_us(self) -> bool:
        return self.package == _DISTRIBUTION


def discover() -> Iterator[Plugin]:
    """Load the built-ins, then each entry point that is not blocked."""
    for name, module in _BUILT_IN.items():
        yield Plugin(name, _DISTRIBUTION, "loaded", offers=_offers(importlib.import_module(module)))

    blocked = {name.strip() for name in os.environ.get(BLOCK_VARIABLE, "").split(",")}
    entries = importlib.metadata.entry_points(group=hookspecs.PROJECT)
    for entry in sorted(entries, key=lambda entry: (entry.name, entry.value)):
        package = entry.dist.name if entry.dist else None
        if {entry.name, package} & blocked or ("*" in blocked and package != _DISTRIBUTION):
            yield Plugin(entry.name, package, "blocked", f"blocked by {BLOCK_VARIABLE}")
        else:
            yield load(entry.name, package, entry.load)


def load(name: str, package: str | None, fetch: Callable[[], object]) -> Plugin:
    try:
        return Plugin(name, package, "loaded", offers=_offers(fetch()))
    except (Exception, SystemExit) as error:
        return Plugin(name, package, "failed", f"{type(error).__name__}: {error}")


def _offers(plugin: object) -> dict[Offer, hookspecs.Factories]:
    # In a shared manager, one implementation that raises would abort the call for all.
    manager = pluggy.PluginManager(hookspecs.PROJECT)
    manager.add_hookspecs(hookspecs)
    manager.register(plugin() if isinstance(plugin, type) else plugin)
    implemented = [hook for hook in vars(manager.hook).values() if hook.get_hookimpls()]
    if not implemented:
        raise PluginError("it implements no hook. Mark each one with @imb.hookimpl.")
    for hook in implemented:
        if not hook.has_spec() and not hook.get_hookimpls()[0].optionalhook:
            hint = suggestion(hook.name, HOOKS.values())
            raise PluginError(f"there is no hook {hook.name!r}. {hint}")
    offers: dict[Offer, hookspecs.Factories] = {
        kind: functools.reduce(functools.partial(_merged, hook), getattr(manager.hook, hook)(), {})
        for kind, hook in HOOKS.items()
    }
    for kind, factories in offers.items():
        for name, factory in factories.items():
            if taken := inspect.signature(factory).parameters.keys() & OWN_OPTIONS[kind]:
                raise PluginError(
                    f"the {kind} {name!r} has the option {listed(sorted(taken))}, which is one of "
                    "this package's own. Rename it."
                )
    return offers


def _merged(hook: str, factories: dict[str, Any], result: object) -> dict[str, Any]:
    if not isinstance(result, Mapping) or not all(
        isinstance(name, str) and callable(factory) for name, factory in result.items()
    ):
        raise PluginError(f"{hook} must return a dict of names to factories; got {result!r}.")
    return {**factories, **result}
