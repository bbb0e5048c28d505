"""Base classes that preserve an estimator's settings when it is cloned or pickled.

scikit-learn copies only the named parameters of ``__init__``. Our estimators also have the options
of their strategy or detector, and the refusal codes that `allow` had overruled at their creation.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator

from imbalance_plugin.errors import ImbalanceError, allowed_now, allowing_only
from imbalance_plugin.options import whole_number

Method = TypeVar("Method", bound=Callable[..., Any])


class KeepsAllowed(BaseEstimator):  # type: ignore[misc]
    """An estimator that remembers the `allow` blocks in which it was created.

    A subclass stores their codes in ``_allowed``. Clones inherit them, because a search may fit its
    clones in other processes, where the ``with`` block is not active.
    """

    _allowed: frozenset[str] = frozenset()  # Pickles of 0.1.0 and 0.2.0 need the default.

    def __sklearn_clone__(self) -> Any:
        copy = super().__sklearn_clone__()
        copy._allowed |= self._allowed
        return copy


def with_allowed(method: Method) -> Method:
    """Run a method as if inside the `allow` blocks in which its object was made."""

    @functools.wraps(method)
    def call(self: Any, *arguments: Any, **options: Any) -> Any:
        with allowing_only(self._allowed | allowed_now()):
            return method(self, *arguments, **options)

    return cast(Method, call)


class WithOptions(KeepsAllowed):
    """An estimator that exposes its strategy's or detector's options as tunable parameters."""

    _plugin = "strategy"  # The name of the parameter that holds the strategy or detector.
    _options: dict[str, Any]
    random_state: Any

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the estimator's own parameters, and the options that it was given."""
        return {**super().get_params(deep), **self._options}

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Any other name is an option of the strategy or detector."""
        own = super().get_params(deep=False)
        for key in list(params):
            option = key.removeprefix(f"{self._plugin}__")
            if option not in own and "__" not in option:
                self._options = {**self._options, option: params.pop(key)}
        super().set_params(**params)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _plugin_options_and_seed(self) -> tuple[Any, dict[str, Any], int | None]:
        """Return the strategy or detector, the remaining options, and the seed.

        If the plugin is a dataclass object, the options that name its fields are set on a copy.
        """
        plugin, options = getattr(self, self._plugin), dict(self._options)
        if dataclasses.is_dataclass(plugin) and not isinstance(plugin, type):
            fields = {field.name for field in dataclasses.fields(plugin)} & set(options)
            plugin = dataclasses.replace(plugin, **{name: options.pop(name) for name in fields})
        if "seed" in options:
            raise ImbalanceError("An estimator has no option 'seed'. Pass random_state=.")
        return plugin, options, seed_of(self.random_state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles of 0.1.0 and 0.2.0 can hold the seed as an option.
        options = dict(state["_options"])
        seed = options.pop("seed", state["random_state"])
        super().__setstate__({**state, "_options": options, "random_state": seed})


def seed_of(random_state: Any) -> int | None:
    """Convert scikit-learn's ``random_state`` to our ``seed``."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))  # RandomState draws 32-bit integers on Windows.
    return None if random_state is None else whole_number("random_state", random_state, least=0)
