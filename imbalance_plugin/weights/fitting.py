"""Weigh a table of any size so that it has known shares, and looks like a reference.

The features' part of the weights is fitted on a bounded sample. The known shares are then met on
the whole table, which for that purpose is a small one: the count of each stratum and each effect.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.lazy import AnyFrame, batches
from imbalance_plugin.table.names import series
from imbalance_plugin.table.samples import uniform_sample
from imbalance_plugin.table.strata import Strata
from imbalance_plugin.weights.matching import Match, Term
from imbalance_plugin.weights.raking import Constraint, Placement, capped, rake
from imbalance_plugin.weights.request import Margin

# Effects are rounded to such a step, so that even a large table has few different ones.
_FINE_STEP, _COARSE_STEP = 2.0**-40, 2.0**-10
_MOST_PARTS = 32


@dataclass(frozen=True)
class RakedWeights:
    """A row's weight: the part of its stratum, and that of its features if there is a ``match``."""

    by_stratum: Floats
    max_weight: float
    match: Match | None = None
    step: float = _FINE_STEP

    @property
    def columns(self) -> list[str]:
        return [term.column for term in self.match.terms] if self.match else []

    def of(self, batch: pl.DataFrame, strata: Ints) -> Floats:
        """Weigh a batch, given the stratum of each row. A row without a label gets NaN."""
        return capped(self.by_stratum[strata] + self.effects(batch), self.max_weight)

    def effects(self, batch: pl.DataFrame) -> Floats:
        if self.match is None:
            return np.zeros(batch.height)
        return np.asarray(np.rint(self.match.effects(batch) / self.step) * self.step)


@dataclass(frozen=True)
class Raked:
    """The ``weights`` of groups of ``counts`` rows, and how far each margin is still off."""

    weights: Floats
    counts: Ints
    gaps: dict[str, float]


class Raking:
    """The known shares of one table, whose ``strata`` are the combinations of their columns."""

    def __init__(
        self, strata: Strata, labelled: Mask, margins: Sequence[Margin], max_weight: float
    ) -> None:
        self._strata, self._labelled = strata, labelled
        self._margins, self._max_weight = margins, max_weight
        levels = dict(zip(strata.columns, strata.keys.filter(labelled), strict=True))
        self._codes = np.zeros((len(margins), len(strata)), np.int64)
        self._offsets = np.where(labelled, 0, -np.inf)
        for margin, codes in zip(margins, self._codes, strict=True):
            codes[labelled] = margin.codes(levels[margin.column])
            self._offsets[margin.goals[codes] == 0] = -np.inf
        kept = strata.counts[np.isfinite(self._offsets)].sum()
        if not kept:
            raise ImbalanceError("Every row is in a level whose share is 0, so no weight is left.")
        if kept * max_weight <= (rows := strata.counts[labelled].sum()):
            raise ImbalanceError(
                f"Only {kept:,} of the {rows:,} rows are in levels with a share, so weights of at "
                f"most max_weight={max_weight:g} cannot have a mean of 1. Raise max_weight=."
            )

    def alone(self) -> tuple[RakedWeights, Raked]:
        """Meet the known shares, with one weight for each stratum."""
        strata = np.flatnonzero(self._labelled)
        by_stratum, outcome = self._rake(strata, np.zeros(len(strata)), self._strata.counts[strata])
        return RakedWeights(by_stratum, self._max_weight), outcome

    def sample(self, rows: AnyFrame, terms: Sequence[Term]) -> tuple[pl.DataFrame, Match]:
        """Draw a bounded sample of the labelled rows, and match its features."""
        sample, _ = uniform_sample(rows, self._columns(terms), seed=0)
        strata = self._strata.codes(sample)
        exact, offsets = self._constraints(strata), self._offsets[strata]
        return sample, Match.fitted(terms, sample, exact, offsets, self._max_weight)

    def with_features(self, rows: AnyFrame, match: Match) -> tuple[RakedWeights, Raked]:
        """Carry a match over to all the labelled rows, and meet the known shares on them."""
        if len(match.logs) == self._strata.counts[self._labelled].sum():
            return self._on_all_rows(rows, match, _FINE_STEP)
        weights, _ = self._on_all_rows(rows, match, _COARSE_STEP)
        totals = [np.zeros(len(term.counts)) for term in match.terms]
        for batch, strata in self._batches(rows, match):
            mass = weights.of(batch, strata)
            for term, total in zip(match.terms, totals, strict=True):
                total += term.cells.place(series(batch, term.column)).totals(mass, len(total))
        match = match.corrected([total / total.sum() for total in totals], self._max_weight)
        return self._on_all_rows(rows, match, _COARSE_STEP)

    def _on_all_rows(self, rows: AnyFrame, match: Match, step: float) -> tuple[RakedWeights, Raked]:
        def added_up(parts: list[pl.DataFrame]) -> pl.DataFrame:
            return pl.concat(parts).group_by("stratum", "effect").sum()

        features = RakedWeights(np.zeros(0), self._max_weight, match, step)
        parts: list[pl.DataFrame] = []
        for batch, strata in self._batches(rows, match):
            part = pl.DataFrame({"stratum": strata, "effect": features.effects(batch)})
            parts.append(part.group_by(pl.all()).agg(rows=pl.len().cast(pl.Int64)))
            parts = parts if len(parts) < _MOST_PARTS else [added_up(parts)]
        cells = added_up(parts).sort("stratum", "effect")
        by_stratum, outcome = self._rake(*(each.to_numpy() for each in cells))
        return RakedWeights(by_stratum, self._max_weight, match, step), outcome

    def _rake(self, strata: Ints, effects: Floats, counts: Ints) -> tuple[Floats, Raked]:
        constraints, shares = self._constraints(strata), counts / counts.sum()
        _, logs = rake(constraints, shares, self._offsets[strata] + effects, self._max_weight)
        by_stratum = np.full(len(self._strata), np.nan)
        by_stratum[strata] = logs - effects
        weights = capped(logs, self._max_weight)
        gaps = {
            margin.column: float(np.abs(each.reached(shares * weights) - each.goals).max())
            for margin, each in zip(self._margins, constraints, strict=True)
        }
        return by_stratum, Raked(weights, counts, gaps)

    def _constraints(self, strata: Ints) -> list[Constraint]:
        return [
            Constraint(Placement(codes[strata]), margin.goals)
            for margin, codes in zip(self._margins, self._codes, strict=True)
        ]

    def _columns(self, terms: Sequence[Term]) -> list[str]:
        return [*self._strata.columns, *(term.column for term in terms)]

    def _batches(self, rows: AnyFrame, match: Match) -> Iterator[tuple[pl.DataFrame, Ints]]:
        for batch in batches(rows, self._columns(match.terms)):
            yield batch, self._strata.codes(batch)
