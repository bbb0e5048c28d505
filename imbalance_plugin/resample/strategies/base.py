"""What the built-in strategies share: the validation of their options and of a ``model=``."""

import functools
import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Literal, get_args, get_origin, get_type_hints

from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.options import one_of, whole_number
from imbalance_plugin.plugin_api.strategy import Strategy

# Not the fields' own types, which are text under ``from __future__ import annotations``.
_annotations = functools.cache(get_type_hints)


@dataclass(kw_only=True)
class BuiltIn(Strategy):
    """A strategy whose options are validated against their type annotations."""

    def __post_init__(self) -> None:
        annotations = _annotations(type(self))
        for option in fields(self):
            value, declared = getattr(self, option.name), annotations[option.name]
            if value is None and option.default is None:
                continue
            if get_origin(declared) is Literal:
                one_of(option.name, value, get_args(declared))
            elif declared in (int, int | None):
                whole_number(option.name, value)
            elif declared in (float, float | None) and not (
                isinstance(value, Real) and 0 <= float(value) < math.inf
            ):
                raise ImbalanceError(f"{option.name}= must be a number, 0 or more; got {value!r}.")


def require_probabilities(model: Any) -> None:
    if model is not None and (isinstance(model, type) or not hasattr(model, "predict_proba")):
        raise ImbalanceError(f"model= must be a classifier with predict_proba; got {model!r}.")


def seeded_copy(model: Any, seed: int) -> Any:
    """Return an unfitted copy of a scikit-learn model, with every unset ``random_state`` set."""
    from sklearn import base

    model = base.clone(model)
    unseeded = [name for name, value in model.get_params().items() if value is None]
    return model.set_params(**{name: seed for name in unseeded if name.endswith("random_state")})
