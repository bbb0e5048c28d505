"""The shares that ``expected`` and ``margins`` ask for, which the weights meet exactly."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.errors import ImbalanceError, listed
from imbalance_plugin.frames.labels import keys_from_text, label_column
from imbalance_plugin.options import known_shares

_EXACT = 1e-12


@dataclass(frozen=True)
class Margin:
    """The share that each level of a column should have, and the option that says so."""

    option: str
    column: str
    shares: dict[Any, float]

    @property
    def goals(self) -> Floats:
        """The named shares, then the remainder, which all other levels have between them."""
        remainder = 1 - sum(self.shares.values())
        return np.array([*self.shares.values(), remainder if remainder > _EXACT else 0])

    def codes(self, levels: pl.Series) -> Ints:
        """Give each stratum its level's place in ``goals``, or raise if the two do not match."""
        found = levels.unique(maintain_order=True).to_list()
        places = {level: place for place, level in enumerate(self.shares)}
        present = set(found)
        if absent := [key for key, share in self.shares.items() if share and key not in present]:
            raise ImbalanceError(
                f"{self.option}= gives a share to {listed(absent)}, which no labelled row has in "
                f"{self.column!r}, and no weight can make up for missing rows. The values found "
                f"are {listed(found, most=30)}."
            )
        unnamed, remainder = [level for level in found if level not in places], self.goals[-1]
        if unnamed and not remainder:
            raise ImbalanceError(
                f"{self.option}= leaves no share for {listed(unnamed)}, found in {self.column!r}. "
                "Give every value a share, or filter those rows out."
            )
        if remainder and not unnamed:
            raise ImbalanceError(
                f"The shares in {self.option} add up to {1 - remainder:g}, and {self.column!r} has "
                "no other value to take the rest. Make them add up to 1."
            )
        return np.array([places.get(level, len(places)) for level in levels], np.int64)


def checked_margins(
    schema: pl.Schema, target: str | None, expected: object, margins: object
) -> list[Margin]:
    """Return the known shares of the segments, then those of the classes."""
    if not isinstance(margins, Mapping | None):
        raise ImbalanceError(f"margins= must be {{column: {{level: share}}}}; got {margins!r}.")
    wanted = [
        (f"margins[{name!r}]", label_column(schema, name, "margins"), levels)
        for name, levels in (margins or {}).items()
    ]
    if expected is not None:
        if target is None:
            raise ImbalanceError("expected= gives class shares, so name the column of the classes.")
        if target in (margins or {}):
            raise ImbalanceError(
                f"expected= and margins= both give shares for {target!r}. Keep one."
            )
        wanted.append(("expected", target, expected))
    return [
        Margin(option, name, keys_from_text(option, known_shares(option, levels), schema[name]))
        for option, name, levels in wanted
    ]
