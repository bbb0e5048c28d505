"""Work out the total that ``mix`` should give each class, from shares or a temperature."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns.labels import from_text, keys_from_text
from imbalance_plugin.errors import ImbalanceError, listed
from imbalance_plugin.options import known_shares, whole_number

_FLOAT_TOLERANCE = 1e-12  # Well above the error of a sum of floats, and below any typed share.


@dataclass(frozen=True)
class MixtureOptions:
    """The options of ``mix`` that set the proportions of the classes."""

    shares: dict[Any, float] | None
    temperature: float | None
    max_repeats: int | None

    @classmethod
    def checked(
        cls, labels: Sequence[pl.DataType], shares: object, temperature: object, max_repeats: object
    ) -> MixtureOptions:
        """``labels`` has the dtype of each column of the target."""
        if shares is not None and temperature is not None:
            raise ImbalanceError("shares= and temperature= both set the mixture. Pass only one.")
        return cls(
            None if shares is None else _by_label(known_shares("shares", shares), labels),
            None if temperature is None else above_zero("temperature", temperature),
            None if max_repeats is None else whole_number("max_repeats", max_repeats),
        )

    def totals(self, labels: Sequence[Any], found: Floats, wanted: float, others: float) -> Floats:
        """Divide the ``wanted`` total among classes whose present totals are ``found``.

        ``others`` is the total of the unlabelled rows, which count toward it and are not changed.
        """
        proportions = self._proportions(labels, found)
        limits = np.where(proportions > 0, found, 0) * (self.max_repeats or 1)
        if not limits.any():
            raise ImbalanceError("Every row that could be drawn has a size of 0. Check size=.")
        if self.max_repeats is None:
            return np.asarray((wanted - others) * (proportions / proportions.sum()))
        if wanted > (most := limits.sum() + others) * (1 + _FLOAT_TOLERANCE):
            needed = math.ceil((wanted - others) / limits.sum() * self.max_repeats)
            raise ImbalanceError(
                f"With max_repeats={self.max_repeats}, these classes give a total of {shown(most)} "
                f"at most, and {shown(wanted)} are wanted. Pass n={shown(most).replace(',', '_')} "
                f"or less, or max_repeats={needed} or more."
            )
        return _water_filled(proportions, limits, wanted - others)

    def _proportions(self, labels: Sequence[Any], found: Floats) -> Floats:
        """Return numbers in proportion to the wanted totals. A class whose total is 0 gets 0."""
        if self.shares is None:
            relative = found / max(found.max(), np.finfo(float).tiny)
            proportions = relative ** (1 / (self.temperature or math.inf))
            # At a low temperature, a small class must not underflow to 0.
            return np.where(found > 0, proportions.clip(1e-200), 0)
        found_by_label = dict(zip(labels, found, strict=True))
        if absent := [
            label for label, share in self.shares.items() if share and not found_by_label.get(label)
        ]:
            raise ImbalanceError(
                f"shares= names {listed(absent)}, of which there is nothing to draw. The classes "
                f"that have something are {listed(filter(found_by_label.get, labels), most=30)}."
            )
        proportions = np.array([self.shares.get(label, 0) for label in labels], float)
        unnamed = np.where([label in self.shares for label in labels], 0, found)
        if (rest := 1 - math.fsum(proportions)) <= _FLOAT_TOLERANCE:
            return proportions
        if not unnamed.any():
            raise ImbalanceError(
                f"The shares in shares= add up to {1 - rest:g}, and there is no other class to "
                "take the rest. Make them add up to 1."
            )
        return np.asarray(proportions + rest * unnamed / unnamed.sum())


def _water_filled(proportions: Floats, limits: Floats, wanted: float) -> Floats:
    """Divide ``wanted`` in these proportions. What exceeds a class's limit goes to the others.

    With equal proportions, this is UniMax (Chung and others, 2023).
    """
    order = np.flatnonzero(proportions)
    order = order[np.argsort(limits[order] / proportions[order], kind="stable")]
    left = wanted - np.append(0, limits[order].cumsum()[:-1])
    levels = left / proportions[order][::-1].cumsum()[::-1]
    has_room = levels * proportions[order] <= limits[order]
    return np.minimum(limits, levels[has_room.argmax()] * proportions) if has_room.any() else limits


def _by_label(shares: Mapping[Any, float], dtypes: Sequence[pl.DataType]) -> dict[Any, float]:
    if len(dtypes) == 1:
        return keys_from_text("shares", shares, dtypes[0])
    for label in shares:
        if not isinstance(label, tuple) or len(label) != len(dtypes):
            raise ImbalanceError(
                f"The target has {len(dtypes)} columns, so each key of shares= must be a tuple of "
                f"as many values; got {label!r}."
            )
    return {tuple(map(from_text, label, dtypes)): share for label, share in shares.items()}


def above_zero(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) > 0:
        raise ImbalanceError(f"{name}= must be a number above 0; got {value!r}.")
    return float(value)


def shown(total: float) -> str:
    """Format a total for a message."""
    return f"{total:,.0f}" if total == round(total) else f"{total:,.15g}"


Mixture = MixtureOptions  # Pickles of 0.3.0 use this name.
