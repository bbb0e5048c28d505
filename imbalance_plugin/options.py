"""Checks on the scalar options that many methods share."""

from __future__ import annotations

import math
import secrets
from collections.abc import Iterable
from fractions import Fraction
from numbers import Integral, Real

from imbalance_plugin.errors import ImbalanceError, suggestion


def whole_number(name: str, value: object, *, least: int = 1) -> int:
    """Return an option as an ``int`` of at least ``least``, or raise."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ImbalanceError(f"{name} must be a whole number, {least} or more; got {value!r}.")
    return int(value)


def proportion(name: str, value: object, *, allow_one: bool = False) -> Fraction:
    """Return an option between 0 and 1 as the fraction that was typed, or raise.

    ``0.29 * 100`` is 28.999... in floats, and the user meant 29.
    """
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if 0 < number < 1 or (allow_one and number == 1):
            typed = Fraction(str(value))
            simple = typed.limit_denominator(1000)
            return simple if float(simple) == number else typed
    upper = "at most 1" if allow_one else "below 1"
    raise ImbalanceError(f"{name} must be a number above 0 and {upper}; got {value!r}.")


def one_of(name: str, value: object, choices: Iterable[object]) -> None:
    """Raise unless an option is among its choices."""
    choices = list(choices)
    if value not in choices:
        if all(isinstance(choice, str) for choice in choices):
            hint = suggestion(str(value), map(str, choices))
        else:
            hint = f"Choose from {', '.join(map(repr, choices))}."
        raise ImbalanceError(f"{name} cannot be {value!r}. {hint}")


def fixed_seed(seed: object) -> int:
    """Return the user's seed, or draw one, so that every collect of a query agrees."""
    return secrets.randbits(63) if seed is None else whole_number("seed", seed, least=0)


def round_half_up(value: Fraction) -> int:
    return math.floor(value + Fraction(1, 2))
