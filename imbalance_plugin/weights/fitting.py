"""Fit weights for a table of any size, so that it has known shares and resembles a reference.

The logarithm of a row's weight is a sum. One term is for its *stratum*, which is its combination of
the columns whose shares are known. The other, its *effect*, comes from its features and its
starting weight.

The effects are fitted on a bounded sample. The known shares are then met on the whole table, which
is first reduced to a count for each stratum and each rounded effect.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.row_weights import RowWeights
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.lazy import AnyFrame, batches
from imbalance_plugin.table.samples import sample_rows
from imbalance_plugin.table.strata import Strata
from imbalance_plugin.table.table import FrameTable
from imbalance_plugin.weights.matching import AnyTerm, Match
from imbalance_plugin.weights.raking import Constraint, Placement, capped, rake, rounded
from imbalance_plugin.weights.request import UNKNOWN, Margin

# Log weights are rounded to a step, so that even a large table has few different ones. The fine
# step only drops rounding errors. The coarse one changes a weight by at most 0.05%.
_FINE_STEP, _COARSE_STEP = 2.0**-40, 2.0**-10
_MOST_PARTS = 32  # The counts of this many batches are merged, to bound the memory.


@dataclass(frozen=True)
class RakedWeights:
    """Fitted weights: a term for each stratum, the ``start`` weights, and a feature ``match``."""

    by_stratum: Floats
    max_weight: float
    start: RowWeights | None
    match: Match | None = None
    step: float = _FINE_STEP

    @property
    def columns(self) -> list[str]:
        matched = _columns_of(self.match.terms) if self.match else []
        return matched + ([self.start.column] if self.start else [])

    def of(self, batch: pl.DataFrame, strata: Ints) -> Floats:
        """Weigh a batch, given the stratum of each row. A row without a label gets NaN."""
        return capped(self.by_stratum[strata] + self.effects(batch), self.max_weight)

    def effects(self, batch: pl.DataFrame) -> Floats:
        matched = rounded(self.match.effects(batch), self.step) if self.match else 0
        return _starting_logs(self.start, batch) + matched


@dataclass(frozen=True)
class Raked:
    """The result of raking, for checking it.

    Each of the ``weights`` belongs to as many rows as ``counts`` says. ``gaps`` has the largest
    error that is left in the shares of each margin.
    """

    weights: Floats
    counts: Floats
    gaps: dict[str, float]


class Raking:
    """The known shares of one table, whose ``strata`` are the combinations of their columns."""

    def __init__(
        self,
        strata: Strata,
        labelled: Mask,
        margins: Sequence[Margin],
        max_weight: float,
        start: RowWeights | None,
    ) -> None:
        self._start = start
        self._strata, self._labelled = strata, labelled
        self._margins, self._max_weight = margins, max_weight
        levels = dict(zip(strata.columns, strata.keys.filter(labelled), strict=True))
        self._codes = np.zeros((len(margins), len(strata)), np.int64)
        self._offsets = np.where(labelled, 0, -np.inf)
        for margin, codes in zip(margins, self._codes, strict=True):
            codes[labelled] = margin.codes(levels[margin.column])
            self._offsets[(margin.goals[codes] == 0) & (codes != UNKNOWN)] = -np.inf
        kept = strata.counts[np.isfinite(self._offsets)].sum()
        if not kept:
            raise ImbalanceError("Every row is in a level whose share is 0, so no weight is left.")
        if kept * max_weight <= (rows := strata.counts[labelled].sum()):
            raise ImbalanceError(
                f"Only {kept:,} of the {rows:,} rows are in levels with a share, so weights of at "
                f"most max_weight={max_weight:g} cannot have a mean of 1. Raise max_weight=."
            )

    def alone(self, rows: AnyFrame) -> tuple[RakedWeights, Raked]:
        """Meet the known shares without matching features, with one factor for each stratum."""
        if self._start is not None:
            return self._on_all_rows(rows, None, _FINE_STEP)
        strata = np.flatnonzero(self._labelled)
        by_stratum, outcome = self._rake(
            strata, np.zeros(len(strata)), self._strata.counts[strata].astype(float)
        )
        return RakedWeights(by_stratum, self._max_weight, None), outcome

    def sample(self, rows: AnyFrame, terms: Sequence[AnyTerm]) -> pl.DataFrame:
        """Draw a bounded sample of the labelled rows."""
        return sample_rows(FrameTable(rows), self._columns(terms)).rows

    def match(self, sample: pl.DataFrame, terms: Sequence[AnyTerm]) -> Match:
        """Match the features of a sample, and meet the known shares in it."""
        strata = self._strata.codes(sample)
        offsets = self._offsets[strata] + _starting_logs(self._start, sample)
        return Match.fitted(terms, sample, self._constraints(strata), offsets, self._max_weight)

    def with_features(self, rows: AnyFrame, match: Match) -> tuple[RakedWeights, Raked]:
        """Extend a match from its sample to all labelled rows, and meet the known shares."""
        if len(match.logs) == self._strata.counts[self._labelled].sum():
            return self._on_all_rows(rows, match, _FINE_STEP)
        weights, _ = self._on_all_rows(rows, match, _COARSE_STEP)
        totals = [np.zeros(len(term.counts)) for term in match.terms]
        for batch, strata in self._batches(rows, match.terms):
            mass = weights.of(batch, strata)
            for term, total in zip(match.terms, totals, strict=True):
                placement = term.place(batch)
                total += placement.totals(mass, len(total), exact=True)
        match = match.corrected([total / total.sum() for total in totals], self._max_weight)
        return self._on_all_rows(rows, match, _COARSE_STEP)

    def _on_all_rows(
        self, rows: AnyFrame, match: Match | None, step: float
    ) -> tuple[RakedWeights, Raked]:
        """Count the rows by stratum and rounded effect in one pass, and rake those counts."""

        def added_up(parts: list[pl.DataFrame]) -> pl.DataFrame:
            return pl.concat(parts).group_by("stratum", "effect").sum()

        features = RakedWeights(np.zeros(0), self._max_weight, self._start, match, step)
        parts: list[pl.DataFrame] = []
        for batch, strata in self._batches(rows, match.terms if match else ()):
            effects = features.effects(batch)
            # Starting weights must stay exact, so a row's count makes up for the rounding.
            cells = effects if self._start is None else rounded(effects, _COARSE_STEP)
            lost = np.subtract(effects, cells, np.zeros(len(cells)), where=np.isfinite(cells))
            units = pl.Series(np.rint(np.exp(lost) / _FINE_STEP)).cast(pl.Int128)
            part = pl.DataFrame({"stratum": strata, "effect": cells, "rows": units})
            parts.append(added_up([part]))
            parts = parts if len(parts) < _MOST_PARTS else [added_up(parts)]
        table = added_up(parts).sort("stratum", "effect").with_columns(pl.col("rows") * _FINE_STEP)
        by_stratum, outcome = self._rake(*(each.to_numpy() for each in table))
        return replace(features, by_stratum=by_stratum), outcome

    def _rake(self, strata: Ints, effects: Floats, counts: Floats) -> tuple[Floats, Raked]:
        constraints = self._constraints(strata)
        shares = counts / self._strata.counts[self._labelled].sum()
        _, logs = rake(constraints, shares, self._offsets[strata] + effects, self._max_weight)
        by_stratum, weighs = np.where(self._labelled, 0, np.nan), np.isfinite(effects)
        by_stratum[strata[weighs]] = logs[weighs] - effects[weighs]
        weights = capped(logs, self._max_weight)
        gaps = {
            margin.column: float(np.abs(each.reached(shares * weights) - each.goals).max())
            for margin, each in zip(self._margins, constraints, strict=True)
        }
        return by_stratum, Raked(weights, counts, gaps)

    def _constraints(self, strata: Ints) -> list[Constraint]:
        return [
            _constraint(codes[strata], margin.goals)
            for margin, codes in zip(self._margins, self._codes, strict=True)
        ]

    def _columns(self, terms: Sequence[AnyTerm]) -> list[str]:
        start = [self._start.column] if self._start else []
        return list(dict.fromkeys([*self._strata.columns, *start, *_columns_of(terms)]))

    def _batches(
        self, rows: AnyFrame, terms: Sequence[AnyTerm]
    ) -> Iterator[tuple[pl.DataFrame, Ints]]:
        for batch in batches(rows, self._columns(terms)):
            yield batch, self._strata.codes(batch)


def _constraint(codes: Ints, goals: Floats) -> Constraint:
    known = codes != UNKNOWN
    return Constraint(Placement(codes * known), goals, known=None if known.all() else known)


def _columns_of(terms: Sequence[AnyTerm]) -> list[str]:
    return [name for term in terms for name in term.columns]


def _starting_logs(start: RowWeights | None, batch: pl.DataFrame) -> Floats:
    with np.errstate(divide="ignore"):
        return np.zeros(batch.height) if start is None else np.log(start.of(batch))
