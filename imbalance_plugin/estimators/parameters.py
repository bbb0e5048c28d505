"""Let scikit-learn see the options of a strategy or detector as an estimator's own parameters."""

from __future__ import annotations

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state


class WithOptions(BaseEstimator):  # type: ignore[misc]
    """Treats the options of a strategy or detector as parameters, so that a search can set them."""

    _plugin = "strategy"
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
        """Return the strategy or detector, the options that it has not taken, and the seed."""
        plugin, options = getattr(self, self._plugin), dict(self._options)
        if dataclasses.is_dataclass(plugin) and not isinstance(plugin, type):
            fields = {field.name for field in dataclasses.fields(plugin)} & set(options)
            plugin = dataclasses.replace(plugin, **{name: options.pop(name) for name in fields})
        seed = options.pop("seed", self.random_state)
        if isinstance(seed, np.random.RandomState):
            seed = int(check_random_state(seed).randint(2**31))
        return plugin, options, seed
