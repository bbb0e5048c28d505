"""Weigh a sample so that it has known shares in several columns at once.

This is iterative proportional fitting, after Deming and Stephan (1940). It works on the counts of
the strata, so its cost does not grow with the rows.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin.arrays import Floats
from imbalance_plugin.errors import Caller, ImbalanceError, SamplingBiasWarning, counted, listed
from imbalance_plugin.frames.labels import label_column
from imbalance_plugin.options import known_shares

_MOST_ROUNDS = 1000
_EXACT = 1e-12
_CLOSE_ENOUGH = 1e-6
_LARGE_DESIGN_EFFECT = 2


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

    def codes(self, levels: pl.Series) -> NDArray[np.intp]:
        """Give each stratum its level's place in ``goals``, or raise if the two do not match."""
        found = levels.unique(maintain_order=True).to_list()
        places = {level: place for place, level in enumerate(self.shares)}
        present = set(found)
        if absent := [key for key, share in self.shares.items() if share and key not in present]:
            raise ImbalanceError(
                f"{self.option} gives a share to {listed(absent)}, which no labelled row has in "
                f"{self.column!r}, and no weight can make up for missing rows. The values found "
                f"are {listed(found, most=30)}."
            )
        unnamed, remainder = [level for level in found if level not in places], self.goals[-1]
        if unnamed and not remainder:
            raise ImbalanceError(
                f"{self.option} leaves no share for {listed(unnamed)}, found in {self.column!r}. "
                "Give every value a share, or filter those rows out."
            )
        if remainder and not unnamed:
            raise ImbalanceError(
                f"The shares in {self.option} add up to {1 - remainder:g}, and {self.column!r} has "
                "no other value to take the rest. Make them add up to 1."
            )
        return np.array([places.get(level, len(places)) for level in levels], np.intp)


def checked_margins(
    schema: pl.Schema, target: str, expected: object, margins: object
) -> list[Margin]:
    """Return the known shares of the segments, then those of the classes."""
    if not isinstance(margins, Mapping | None):
        raise ImbalanceError(f"margins must be {{column: {{level: share}}}}; got {margins!r}.")
    wanted = [
        (f"margins[{name!r}]", label_column(schema, name, "margins"), levels)
        for name, levels in (margins or {}).items()
    ]
    if expected is not None:
        if target in (margins or {}):
            raise ImbalanceError(f"expected and margins both give shares for {target!r}. Keep one.")
        wanted.append(("expected", target, expected))
    return [Margin(option, name, known_shares(option, levels)) for option, name, levels in wanted]


def rake(
    levels: Mapping[str, pl.Series],
    counts: NDArray[np.int64],
    margins: Sequence[Margin],
    caller: Caller,
) -> Floats:
    """Return the weight of a row in each stratum. The weights of all rows have a mean of 1."""
    codes = [margin.codes(levels[margin.column]) for margin in margins]
    goals = [margin.goals for margin in margins]
    observed = counts / counts.sum()
    mass = observed.copy()

    def gaps() -> list[float]:
        return [
            np.abs(np.bincount(code, mass, len(goal)) - goal).max()
            for code, goal in zip(codes, goals, strict=True)
        ]

    for _ in range(_MOST_ROUNDS):
        for code, goal in zip(codes, goals, strict=True):
            reached = np.bincount(code, mass, len(goal))[code]
            mass = goal[code] * np.divide(mass, reached, out=np.zeros_like(mass), where=reached > 0)
        if max(gaps()) < _EXACT:
            break
    if not mass.any():
        raise ImbalanceError("Every row is in a level whose share is 0, so no weight is left.")
    if (gap := max(gaps())) > _CLOSE_ENOUGH:
        furthest = margins[gaps().index(gap)].column
        caller.warn(
            "raking_not_converged",
            f"The weights did not converge: a share of {furthest!r} is "
            f"still off by {gap:.2g}. The sample lacks the combinations of levels that these "
            "shares call for. Merge small levels, or drop a margin.",
            SamplingBiasWarning,
        )
    weights = mass / mass.sum() / observed
    _warn_of_design_effect(weights, counts, caller)
    return np.asarray(weights, np.float64)


def _warn_of_design_effect(weights: Floats, counts: NDArray[np.int64], caller: Caller) -> None:
    rows = int(counts.sum())
    effect = float(counts @ weights**2) / rows  # Kish (1965), for weights with a mean of 1.
    if effect > _LARGE_DESIGN_EFFECT:
        caller.warn(
            "design_effect",
            f"The weights have a design effect of {effect:.1f}, so these {counted(rows)} tell as "
            f"much as {rows / effect:,.0f} drawn fairly; the largest weight is "
            f"{weights.max():.3g}. Collect more of the rows that weigh most, or merge levels.",
            SamplingBiasWarning,
        )
