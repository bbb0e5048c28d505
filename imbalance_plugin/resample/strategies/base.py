import math
from dataclasses import dataclass, fields
from numbers import Real
from typing import Literal, get_args, get_origin

from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.options import one_of, whole_number
from imbalance_plugin.plugins.strategy import Strategy


@dataclass(kw_only=True)
class BuiltIn(Strategy):
    """A strategy whose options are checked by their annotations."""

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if value is None and option.default is None:
                continue
            if get_origin(option.type) is Literal:
                one_of(option.name, value, get_args(option.type))
            elif option.type in (int, int | None):
                whole_number(option.name, value)
            elif option.type in (float, float | None) and not (
                isinstance(value, Real) and 0 <= float(value) < math.inf
            ):
                raise ImbalanceError(f"{option.name} must be a number, 0 or more; got {value!r}.")
