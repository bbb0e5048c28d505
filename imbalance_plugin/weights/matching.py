"""Fit the part of each weight that makes the features look like those of a reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.frames.columns import series
from imbalance_plugin.threads import parallel_map
from imbalance_plugin.weights.raking import Constraint, capped, rake
from imbalance_plugin.weights.terms import Term

# Matching what differs only by chance may add about this much to the design effect.
_COST_OF_CHANCE = 0.05
_ALWAYS_MATCHED_CELLS = 5
_BLOCK_ROWS = 2**16


@dataclass(frozen=True)
class Match:
    """For each term, its ``coefficients``, and how much of its difference they set out to remove.

    ``logs`` holds the logarithms of the weights of the rows that it was fitted on.
    """

    terms: Sequence[Term]
    coefficients: Sequence[Floats]
    efforts: Sequence[float]
    constraints: Sequence[Constraint]
    logs: Floats

    @classmethod
    def fitted(
        cls,
        terms: Sequence[Term],
        rows: pl.DataFrame,
        exact: Sequence[Constraint],
        offsets: Floats,
        max_weight: float,
    ) -> Match:
        """Match the terms roughly and the ``exact`` constraints exactly, as far as rows allow."""
        shares = np.isfinite(offsets) / rows.height
        rough = [
            _reachable(Constraint(term.cells.place(series(rows, term.column)), term.counts), shares)
            for term in terms
        ]
        efforts = _efforts(terms, rough, rows.height)
        rough = [
            replace(each, penalty=_penalty(each, effort, rows.height))
            for each, effort in zip(rough, efforts, strict=True)
        ]
        constraints = [*rough, *(_reachable(each, shares) for each in exact)]
        coefficients, logs = rake(constraints, _even(rows.height), offsets, max_weight)
        return cls(terms, coefficients[: len(terms)], efforts, constraints, logs)

    def effects(self, batch: pl.DataFrame) -> Floats:
        """Return the features' part of the logarithm of each row's weight."""

        def of_block(rows: pl.DataFrame) -> Floats:
            total = np.zeros(rows.height)
            for term, coefficients in zip(self.terms, self.coefficients, strict=True):
                total += term.cells.place(series(rows, term.column)).effects(coefficients)
            return total

        return np.concatenate([[], *parallel_map(of_block, [*batch.iter_slices(_BLOCK_ROWS)])])

    def corrected(self, in_the_table: Sequence[Floats], max_weight: float) -> Match:
        """Fit again, with goals that allow for how the sample differs from its whole table.

        ``in_the_table`` holds the share that the present weights give each cell of each term.
        """
        mass = capped(self.logs, max_weight) / len(self.logs)
        constraints = list(self.constraints)
        for at, reached in enumerate(in_the_table):
            each = constraints[at]
            goals = each.goals * each.reached(mass) / np.where(reached > 0, reached, np.inf)
            constraints[at] = _reachable(replace(each, goals=goals), mass)
        offsets = np.where(np.isfinite(self.logs), 0, -np.inf)
        coefficients, logs = rake(constraints, _even(len(mass)), offsets, max_weight)
        return replace(self, coefficients=coefficients[: len(self.terms)], logs=logs)


def _even(rows: int) -> Floats:
    return np.full(rows, 1 / rows)


def _reachable(constraint: Constraint, shares: Floats) -> Constraint:
    """Give up the cells that hold no row, and let the others share their part."""
    reached = constraint.reached(shares)
    goals = np.where(reached > 0, constraint.goals, 0)
    goals = goals if goals.any() else reached
    return replace(constraint, goals=goals / goals.sum())


def _efforts(terms: Sequence[Term], constraints: Sequence[Constraint], rows: int) -> list[float]:
    """Decide which part of each term's difference to remove: nearly all, unless it may be chance.

    Each cell that is matched adds about one over the rows to the design effect, even in a fair
    sample. So where cells are many, a term is shrunk as James and Stein would shrink it.
    """
    evidence, freedom, sizes = [], [], []
    for term, each in zip(terms, constraints, strict=True):
        reached = each.reached(_even(rows))
        used = reached > 0
        sizes.append(1 / (1 / rows + 1 / max(term.counts.sum(), 1)))
        gaps = (reached - each.goals)[used] ** 2 / ((reached + each.goals)[used] / 2)
        evidence.append(sizes[-1] * gaps.sum())
        # Cells that share their rows vary less by chance: about half as much.
        freedom.append((used.sum() - 1) / (2 if term.is_smooth else 1))
    affordable = max(_COST_OF_CHANCE * max(sizes, default=0), _ALWAYS_MATCHED_CELLS)
    least = min(1.0, np.sqrt(affordable / max(sum(freedom), 1)))
    return [
        max(least, 1 - cells / max(seen, 1)) for seen, cells in zip(evidence, freedom, strict=True)
    ]


def _penalty(constraint: Constraint, effort: float, rows: int) -> float:
    """Return the penalty under which a cell of the usual size closes that part of its gap."""
    usual_share = 1 / np.count_nonzero(constraint.goals)
    # The least penalty is worth one row at most. It keeps the weights finite.
    return float(max(usual_share * (1 / effort - 1), min(1 / rows, 1e-3)))
