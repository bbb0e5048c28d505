"""Validate the options that many methods share, and turn a seed into random generators."""

from __future__ import annotations

import math
import secrets
from collections.abc import Iterable, Mapping
from fractions import Fraction
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, get_args

from imbalance_plugin.errors import ImbalanceError, quoted, suggestion

if TYPE_CHECKING:
    import numpy as np

# A purpose's position here is part of its generator's seed, so add a new one at the end.
Purpose = Literal[
    "resample",
    "split",
    "small classes",
    "batches",
    "sample",
    "shuffle",
    "detector",
    "calibration",
    "subset",
]

_ROUNDING = 0.011  # Published shares are rounded, so they may add up to 0.99 or 1.01.


def whole_number(name: str, value: object, *, least: int = 1) -> int:
    """Return an option as an ``int`` of at least ``least``, or raise."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ImbalanceError(
            f"{_as_option(name)} must be a whole number, {least} or more; got {value!r}."
        )
    return int(value)


def proportion(name: str, value: object, *, allow_one: bool = False) -> Fraction:
    """Return an option between 0 and 1 as the fraction that was typed, or raise.

    ``0.29 * 100`` is 28.999... in floats, and the user meant 29.
    """
    if isinstance(value, Real) and not isinstance(value, bool) and value <= 1:
        share = float(value)
        if 0 < share < 1 or (allow_one and share == 1):
            typed = Fraction(str(value))
            simple = typed.limit_denominator(1000)  # So that 1 / 3 means a third.
            return simple if float(simple) == share else typed
    upper = "at most 1" if allow_one else "below 1"
    raise ImbalanceError(f"{_as_option(name)} must be a number above 0 and {upper}; got {value!r}.")


def number(name: str, value: object, *, least: float) -> float:
    """Return an option as a ``float`` of at least ``least``, or raise."""
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) >= least:
        raise ImbalanceError(
            f"{_as_option(name)} must be a number, {least} or more; got {value!r}."
        )
    return float(value)


def known_shares(name: str, value: object) -> dict[Any, float]:
    """Return ``{value: share}``, or raise. Values that are left out share what remains of 1."""
    if not isinstance(value, Mapping) or not value:
        raise ImbalanceError(
            f"{_as_option(name)} must be a dict of values to shares; got {value!r}."
        )
    shares = {key: number(f"{name}[{quoted(key)}]", share, least=0) for key, share in value.items()}
    total = math.fsum(shares.values())
    if total > 1 + _ROUNDING:
        raise ImbalanceError(
            f"The shares in {_as_option(name)} add up to {total:g}, and can be 1 at most. "
            "Write 2% as 0.02, and divide counts by their total."
        )
    # A remainder as large as a named share is no rounding error, but a value left out.
    smallest = min((share for share in shares.values() if share), default=0)
    if total > 1 or (len(shares) > 1 and total > 1 - min(_ROUNDING, smallest / 2)):
        return {key: share / total for key, share in shares.items()}
    return shares


def one_of(name: str, value: object, choices: Iterable[object]) -> None:
    """Raise unless an option is among its choices."""
    choices = list(choices)
    if value not in choices:
        if all(isinstance(choice, str) for choice in choices):
            hint = suggestion(str(value), map(str, choices))
        else:
            hint = f"Choose from {', '.join(map(repr, choices))}."
        raise ImbalanceError(f"{_as_option(name)} cannot be {value!r}. {hint}")


def fixed_seed(seed: object, *, keyed: bool = False) -> int:
    """Return the user's seed, or draw one, so that every collect of a query agrees.

    A step that is ``keyed`` should keep its rows from run to run, so there the default is 0.
    """
    if seed is None:
        return 0 if keyed else secrets.randbits(63)
    return whole_number("seed", seed, least=0)


def random_stream(purpose: Purpose, *seeds: int) -> np.random.Generator:
    """Return the generator for one purpose, so that equal seeds draw unrelated numbers."""
    import numpy as np

    return np.random.default_rng([1 + get_args(Purpose).index(purpose), *seeds])


def round_half_up(value: Fraction) -> int:
    return math.floor(value + Fraction(1, 2))


def _as_option(name: str) -> str:
    """Write ``seed=``, but leave ``counts['a']`` and ``IMBALANCE_KERNEL`` as they are."""
    return f"{name}=" if name.isidentifier() and name.islower() else name
