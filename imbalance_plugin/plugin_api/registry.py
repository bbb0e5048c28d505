"""Find plugins on first use, and look up their strategies, checks and detectors by name.

Each plugin's hooks are called in a pluggy manager of its own, so that a broken plugin cannot affect
the others.
"""

from __future__ import annotations

import functools
import importlib
import importlib.metadata
import inspect
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pluggy
import polars as pl

from imbalance_plugin.errors import Caller, ImbalanceError, PluginError, listed, suggestion
from imbalance_plugin.plugin_api import hookspecs

_lock = threading.RLock()
_plugins: list[Plugin] | None = None

Offer = Literal["strategy", "check", "detector"]

HOOKS: dict[Offer, str] = {
    "strategy": "imbalance_strategies",
    "check": "imbalance_checks",
    "detector": "imbalance_detectors",
}
BLOCK_VARIABLE = "IMBALANCE_PLUGIN_BLOCK"

OWN_OPTIONS: dict[Offer, tuple[str, ...]] = {
    "strategy": (
        *("balance", "counts", "features", "kinds", "rules", "by", "bins", "reweight", "scale"),
        *("approximate", "provenance", "key", "seed"),
    ),
    "check": (),
    "detector": ("fit_on", "features", "kinds", "name", "seed"),
}
"""The option names that the calling method keeps for itself, so a factory may not use them."""

_DISTRIBUTION = "imbalance-plugin"
_BUILT_IN = {
    "builtin_strategies": "imbalance_plugin.resample.strategies",
    "builtin_checks": "imbalance_plugin.audit.checks",
    "builtin_detectors": "imbalance_plugin.anomaly.detectors",
}


def register(plugin: object, name: str | None = None) -> None:
    """Add a plugin to the running program.

    Parameters
    ----------
    plugin
        A module, object or class with hooks marked by ``@imb.hookimpl``.
    name
        By default, that of the module or class. Registering a name again replaces the plugin,
        so a notebook cell can be run twice.

    Examples
    --------
    >>> class Shortcuts:
    ...     @imb.hookimpl
    ...     def imbalance_strategies(self):
    ...         return {"close_smote": lambda: imb.strategy("smote", k_neighbors=1)}
    >>> imb.register(Shortcuts)
    >>> imb.strategy("close_smote").k_neighbors
    1
    """
    name = name or getattr(plugin, "__name__", type(plugin).__name__)
    loaded = load(name, None, lambda: plugin)
    with _lock:
        known = _all()
        known[:] = [other for other in known if (other.name, other.package) != (name, None)]
        known.append(loaded)
    _warn_of_failures([loaded])


def plugins() -> pl.DataFrame:
    """List every plugin: its ``name``, ``package``, ``status``, ``reason`` and what it ``offers``.

    The status is ``loaded``, ``failed`` or ``blocked``, and the reason says why it is not loaded.

    Examples
    --------
    >>> imb.plugins().filter(name="builtin_checks")["status"].item()
    'loaded'
    """
    rows = [
        (
            plugin.name,
            plugin.package,
            plugin.status,
            plugin.reason,
            [name for factories in plugin.offers.values() for name in factories],
        )
        for plugin in _all()
    ]
    text = dict.fromkeys(["name", "package", "status", "reason"], pl.String)
    return pl.DataFrame(rows, schema={**text, "offers": pl.List(pl.String)}, orient="row")


def strategies() -> pl.DataFrame:
    """List every strategy: its ``name``, ``plugin``, ``effect``, ``needs`` and ``summary``.

    Examples
    --------
    >>> imb.strategies().filter(name="smote").select("effect", "needs").row(0)
    ('grow', 'grown')
    """
    return _listing("strategy", effect=pl.String(), needs=pl.String())


def checks() -> pl.DataFrame:
    """List every check of the audit: its ``name``, ``plugin``, ``needs`` and ``summary``.

    The name is the code of its findings, and ``needs`` lists the options that it cannot run
    without.

    Examples
    --------
    >>> imb.checks().filter(name="label_drift").select("plugin", "needs").row(0)
    ('builtin_checks', ['time'])
    """
    return _listing("check", needs=pl.List(pl.String))


def detectors() -> pl.DataFrame:
    """List every anomaly detector: its ``name``, ``plugin`` and ``summary``.

    Examples
    --------
    >>> "isolation_forest" in imb.detectors()["name"]
    True
    """
    return _listing("detector")


def factories(kind: Offer) -> dict[str, Callable[..., Any]]:
    """Return every factory of a kind, by its name, or by ``"plugin:name"`` if that is ambiguous."""
    return {
        name if _owners(kind, name) == [plugin] else f"{plugin.name}:{name}": factory
        for plugin in _all()
        for name, factory in plugin.offers.get(kind, {}).items()
    }


def is_built_in(kind: Offer, name: str) -> bool:
    """Return whether this name refers to a factory of the core, and not to one of a plugin."""
    return any(owner.ships_with_us and owner.name in _BUILT_IN for owner in _owners(kind, name))


def create(kind: Offer, name: str, options: Mapping[str, Any]) -> Any:
    """Call the factory of this name with these options, or raise if it does not take them."""
    factory = _factory(kind, name)
    try:
        return factory(**options)
    except TypeError:
        # Reading a signature is slow, so the options are checked only once the call has failed.
        _check_options(kind, name, inspect.signature(factory), options)
        raise


def _check_options(
    kind: Offer, name: str, signature: inspect.Signature, options: Mapping[str, Any]
) -> None:
    try:
        signature.bind(**options)
    except TypeError as error:
        unknown = [option for option in options if option not in signature.parameters]
        if not unknown:
            raise ImbalanceError(f"The {kind} {name!r} is {error}.") from None
        hint = suggestion(unknown[0], [*signature.parameters, *OWN_OPTIONS[kind]])
        raise ImbalanceError(f"The {kind} {name!r} has no option {unknown[0]!r}. {hint}") from None


def _listing(kind: Offer, **traits: pl.DataType) -> pl.DataFrame:
    """List the factories of a kind, with a column for each attribute in ``traits``.

    An attribute is null if the factory does not declare it, as when the factory is a function.
    """

    def declared(factory: object, trait: str) -> object:
        value = getattr(factory, trait, None)
        return (
            value
            if isinstance(value, str if traits[trait] == pl.String else tuple | list)
            else None
        )

    rows = [
        (
            name,
            plugin.name,
            *(declared(factory, trait) for trait in traits),
            _summary(factory),
        )
        for plugin in _all()
        for name, factory in plugin.offers.get(kind, {}).items()
    ]
    schema = {"name": pl.String(), "plugin": pl.String(), **traits, "summary": pl.String()}
    return pl.DataFrame(rows, schema=schema, orient="row")


def _summary(factory: object) -> str:
    # Not `inspect.getdoc`, which would give a class without a docstring that of its base class.
    return inspect.cleandoc(factory.__doc__ or "").partition("\n")[0]


def _factory(kind: Offer, name: str) -> Callable[..., Any]:
    """Look up ``"name"`` or ``"plugin:name"``, and raise if it is unknown or ambiguous."""
    plugin_name, _, bare = name.rpartition(":")
    owners = _owners(kind, bare, plugin_name)
    if len(owners) == 1:
        return owners[0].offers[kind][bare]
    if owners:
        choices = listed(f"{plugin.name}:{bare}" for plugin in owners)
        raise PluginError(f"Several plugins offer the {kind} {bare!r}. Pick one of {choices}.")
    missing = [plugin.name for plugin in _all() if plugin.status != "loaded"]
    note = f" Not loaded: {listed(missing)}; imb.plugins() says why." if missing else ""
    raise ImbalanceError(f"There is no {kind} {name!r}. {suggestion(name, factories(kind))}{note}")


def _owners(kind: Offer, name: str, plugin_name: str = "") -> list[Plugin]:
    """Return the plugins that offer a name. If one that ships with us does, return only that."""
    owners = [
        plugin
        for plugin in _all()
        if name in plugin.offers.get(kind, {}) and plugin_name in ("", plugin.name)
    ]
    return [plugin for plugin in owners if plugin.ships_with_us] or owners


def _all() -> list[Plugin]:
    """Return every plugin, and discover them on the first call."""
    global _plugins
    with _lock:
        if _plugins is None:
            _plugins = []  # Set early, since a plugin may use the registry while it is imported.
            try:
                for plugin in discover():
                    _plugins.append(plugin)
            except BaseException:
                _plugins = None
                raise
            _warn_of_failures([plugin for plugin in _plugins if plugin.package is not None])
        return _plugins


def _warn_of_failures(loaded: list[Plugin]) -> None:
    for plugin in loaded:
        if plugin.status == "failed":
            Caller.find().warn(
                "plugin_failed",
                f"Plugin {plugin.name!r} did not load, and the others work without it. Repair it, "
                f"or name it in {BLOCK_VARIABLE}. The cause: {plugin.reason}",
            )


@dataclass(frozen=True)
class Plugin:
    """A plugin and the factories that it offers. ``package`` is None if `register` added it."""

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
    """Load the plugin that ``fetch`` returns. Any error marks it as failed, and is not raised."""
    try:
        return Plugin(name, package, "loaded", offers=_offers(fetch()))
    except (Exception, SystemExit) as error:
        return Plugin(name, package, "failed", f"{type(error).__name__}: {error}")


def _offers(plugin: object) -> dict[Offer, hookspecs.Factories]:
    """Call a plugin's hooks, validate their results, and return its factories by kind."""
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
        if hook.has_spec() and any(x.wrapper or x.hookwrapper for x in hook.get_hookimpls()):
            raise PluginError(
                f"{hook.name} is a wrapper, but each plugin is called on its own, so it would see "
                "no other plugin's results. Return a dict of factories from a plain hook instead."
            )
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
