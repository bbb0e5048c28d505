"""Fit the part of each weight that makes the features look like those of a reference.

Each column is cut into *cells*, whose shares are to match those of the reference. A category has a
cell for each level. A number has one for each of its common values. Its other values are divided
between the two nearest of a few knots, as in a linear spline, so that weights change smoothly.
A pair of columns has a cell for each combination of a few bins; see `interactions.py`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.privacy import BUCKETS, buckets_of
from imbalance_plugin.columns.schema.accumulators import MOST_VALUES
from imbalance_plugin.columns.values import LARGEST, as_floats
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.distance import (
    CLEAR_OF_SLACK,
    are_categories,
    same_precision,
    spread_over,
)
from imbalance_plugin.profile.frequent_items import FrequentItems
from imbalance_plugin.stats.design_effect import effective_size
from imbalance_plugin.table.names import series
from imbalance_plugin.table.ranks import count_reached
from imbalance_plugin.threads import parallel_map
from imbalance_plugin.weights.interactions import PairTerm
from imbalance_plugin.weights.raking import Constraint, Placement, capped, rake

# Matching what differs only by chance may add about this much to the design effect.
_COST_OF_CHANCE = 0.05
_ALWAYS_MATCHED_CELLS = 5  # So that even a small sample is matched fully on a simple column.
_BLOCK_ROWS = 2**16  # The rows that one thread takes at a time. It changes no result.

# The cells for nulls and for values that the reference lacks come first. The others follow.
_NULL, _OTHER, _FIRST = 0, 1, 2
# A value with this share of the rows would fill a whole step between knots, so it gets a cell.
_COMMON = 0.05
# Five knots can follow a hump in the weights. More than 20 add noise, and little detail.
_FEWEST_KNOTS, _MOST_KNOTS = 5, 20
_TAIL = 0.01  # The outer knots are the 1st and 99th percentiles, which outliers do not move.
BEYOND_BY_CHANCE = 8
"""Of two like samples of equal size, one has this many rows above the other's largest value with a
chance of 2**-8, or 0.4%."""


@dataclass(frozen=True)
class Match:
    """The fitted ``coefficients`` of each term's cells.

    ``strengths`` has the fraction of each term's difference that the fit set out to remove.
    ``logs`` has the log weights of the sampled rows, and ``offsets`` their log weights before the
    fit.
    """

    terms: Sequence[AnyTerm]
    coefficients: Sequence[Floats]
    strengths: Sequence[float]
    constraints: Sequence[Constraint]
    logs: Floats
    offsets: Floats

    @classmethod
    def fitted(
        cls,
        terms: Sequence[AnyTerm],
        rows: pl.DataFrame,
        exact: Sequence[Constraint],
        offsets: Floats,
        max_weight: float,
    ) -> Match:
        """Match the terms with a penalty, and the ``exact`` constraints without one."""
        shares = np.isfinite(offsets) / rows.height
        rough = [_reachable(Constraint(term.place(rows), term.counts), shares) for term in terms]
        strengths = _match_strengths(terms, rough, np.exp(offsets) / np.exp(offsets).sum())
        rough = [
            replace(each, penalty=_penalty(each, strength, rows.height))
            for each, strength in zip(rough, strengths, strict=True)
        ]
        constraints = [*rough, *(_reachable(each, shares) for each in exact)]
        coefficients, logs = rake(constraints, _even(rows.height), offsets, max_weight)
        return cls(terms, coefficients[: len(terms)], strengths, constraints, logs, offsets)

    def effects(self, batch: pl.DataFrame) -> Floats:
        """Return the features' part of the logarithm of each row's weight."""

        def of_block(rows: pl.DataFrame) -> Floats:
            total = np.zeros(rows.height)
            for term, coefficients in zip(self.terms, self.coefficients, strict=True):
                total += term.place(rows).effects(coefficients)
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
        coefficients, logs = rake(constraints, _even(len(mass)), self.offsets, max_weight)
        return replace(self, coefficients=coefficients[: len(self.terms)], logs=logs)


def _even(rows: int) -> Floats:
    return np.full(rows, 1 / rows)


def _reachable(constraint: Constraint, shares: Floats) -> Constraint:
    """Set the goal of each empty cell to 0, and scale the other goals to add up to 1."""
    reached = constraint.reached(shares)
    goals = np.where(reached > 0, constraint.goals, 0)
    goals = goals if goals.any() else reached
    return replace(constraint, goals=goals / goals.sum())


def _match_strengths(
    terms: Sequence[AnyTerm], constraints: Sequence[Constraint], mass: Floats
) -> list[float]:
    """Return the fraction of each term's difference to remove: nearly all, unless it may be chance.

    Each cell that is matched adds about ``1 / rows`` to the design effect, even in a fair sample.
    So where cells are many, the fraction is lowered by James-Stein shrinkage.
    """
    evidence, freedom, sizes = [], [], []
    for term, each in zip(terms, constraints, strict=True):
        reached = each.reached(mass)
        used = reached > 0
        rows = effective_size(1.0, (mass**2).sum())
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


def _penalty(constraint: Constraint, strength: float, rows: int) -> float:
    """Return the ridge penalty under which an average cell closes that fraction of its gap."""
    usual_share = 1 / np.count_nonzero(constraint.goals)
    # The least penalty is worth one row at most. It keeps the weights finite.
    return float(max(usual_share * (1 / strength - 1), min(1 / rows, 1e-3)))


@dataclass(frozen=True)
class LevelCells:
    """The cell of each listed level. Null has a cell, and all other levels share one.

    With ``has_buckets``, those other levels have a cell for each of their hash buckets.
    """

    cells: Mapping[Any, int]
    has_buckets: bool = False

    def __len__(self) -> int:
        return _FIRST + len(self.cells) + BUCKETS * self.has_buckets

    def place(self, values: pl.Series) -> Placement:
        if values.dtype in TEXT or values.dtype == pl.Null:
            values = values.cast(pl.String)
        elif values.dtype.is_float():
            values = values.fill_nan(None)
        elif values.dtype == pl.Array:  # The other side has no value to compare with.
            values = pl.Series(as_floats(values), nan_to_null=True)
        # Through Python, where 1, 1.0 and True are one level, whichever side holds which.
        levels = values.unique()
        others = [_OTHER] * len(levels)
        if self.has_buckets:
            others = (_FIRST + len(self.cells) + buckets_of(levels.to_list())).tolist()
        cells = [
            _NULL if each is None else self.cells.get(each, other)
            for each, other in zip(levels, others, strict=True)
        ]
        return Placement(values.replace_strict(levels, cells, return_dtype=pl.Int64).to_numpy())


@dataclass(frozen=True)
class SplineCells:
    """Cells for null, for numbers outside ``limits``, for each ``common`` value and each knot."""

    limits: tuple[float, float]
    common: Floats
    knots: Floats
    is_float32: bool

    def __len__(self) -> int:
        return _FIRST + len(self.common) + len(self.knots)

    def place(self, values: pl.Series) -> Placement:
        if self.is_float32:
            values = values.cast(pl.Float32, strict=False)
        return self.place_numbers(as_floats(values).clip(-LARGEST, LARGEST))

    def place_numbers(self, numbers: Floats) -> Placement:
        cells, onward = np.full(len(numbers), _OTHER), None
        if len(self.knots):
            # Counting the knots passed is several times as fast as the search in np.interp.
            below = count_reached(self.knots[1:], numbers).astype(np.intp)
            onward = numbers - self.knots.take(below)
            with np.errstate(over="ignore"):  # Far below the first knot, which gives 0 anyway.
                onward /= np.append(np.diff(self.knots), np.inf).take(below)
            np.fmax(onward, 0, out=onward)
            cells = below + _FIRST + len(self.common)
        for cell, rows in [
            (_OTHER, (numbers < self.limits[0]) | (numbers > self.limits[1])),
            *((cell, numbers == value) for cell, value in enumerate(self.common, _FIRST)),
            (_NULL, np.isnan(numbers)),
        ]:
            cells[places := np.flatnonzero(rows)] = cell
            if onward is not None:
                onward[places] = 0
        return Placement(cells, onward)


@dataclass(frozen=True)
class Term:
    """One column to match: its cells, and the reference's ``counts`` in them."""

    column: str
    cells: LevelCells | SplineCells
    counts: Floats

    @property
    def columns(self) -> list[str]:
        return [self.column]

    @property
    def is_smooth(self) -> bool:
        return isinstance(self.cells, SplineCells) and len(self.cells.knots) > 0

    def place(self, rows: pl.DataFrame) -> Placement:
        return self.cells.place(series(rows, self.column))


AnyTerm = Term | PairTerm


def term_for(current: Column, reference: Column) -> Term:
    """Lay out the cells of a column, over the part of the reference that the frame covers."""
    if current.numbers is None or reference.numbers is None or are_categories(current, reference):
        return _term_of_levels(reference)

    current_numbers, numbers = same_precision(current, reference)
    values, counts = numbers.points()
    order = np.argsort(values)
    values, counts = values[order], counts[order]
    covered = (values >= current_numbers.knots[0]) & (values <= current_numbers.knots[-1])
    values, counts = values[covered], counts[covered]

    # A column with few values is matched value by value, unless the sample has many others.
    has_few_values = numbers.is_exact and current_numbers.is_exact
    has_few_values &= len(np.union1d(numbers.knots, current_numbers.knots)) <= MOST_VALUES
    common = numbers.knots[
        numbers.equal >= (0 if has_few_values else max(2, _COMMON * numbers.count))
    ]
    rest = ~np.isin(values, common)
    knots = _knots(values[rest], counts[rest], min(current.rows, reference.rows))

    below, through = current_numbers.ranks(numbers.knots[[0, -1]])
    outside = np.array([below[0], current_numbers.count - through[1]]) / current_numbers.count
    low, high = np.where(
        outside * numbers.count >= BEYOND_BY_CHANCE, numbers.knots[[0, -1]], [-np.inf, np.inf]
    )
    is_float32 = current.dtype == pl.Float64 and reference.dtype == pl.Float32
    curve = SplineCells((low, high), common, knots, is_float32)
    totals = curve.place_numbers(values).totals(counts, len(curve))
    totals[_NULL] = reference.nulls
    return Term(current.name, curve, totals / reference.typical_weight)


def _term_of_levels(reference: Column) -> Term:
    known = reference.levels or FrequentItems()
    listed, buckets = known.counts, None
    if known.buckets:
        # In a sum of profiles, most rows of a small level may be among the pooled ones.
        least = CLEAR_OF_SLACK * known.slack if known.maybe_listed else 0
        whole = {level: count for level, count in listed.items() if count >= least}
        if (buckets := known.bucketed(without=whole)) is not None:
            listed = whole
    others = max(0, reference.rows - reference.nulls - sum(listed.values()))
    counts = [reference.nulls, others, *listed.values()]
    if buckets is not None:
        counts = [reference.nulls, 0, *listed.values(), *spread_over(buckets, others)]
    cells = LevelCells({x: cell for cell, x in enumerate(listed, _FIRST)}, buckets is not None)
    return Term(reference.name, cells, np.array(counts, float) / reference.typical_weight)


def term_of_values(column: str, counts: Mapping[Any, float], nulls: float, others: float) -> Term:
    """Lay out a cell for each of these values, beside those for null and for all other values."""
    cells = LevelCells({value: cell for cell, value in enumerate(counts, _FIRST)})
    return Term(column, cells, np.array([nulls, others, *counts.values()], float))


def _knots(values: Floats, counts: Floats, rows: float) -> Floats:
    """Put knots at evenly spaced quantiles. Their number grows with the cube root of the rows."""
    if not len(values):
        return values
    count = int(np.clip(np.cbrt(rows) / 2, _FEWEST_KNOTS, _MOST_KNOTS))
    ranks = np.linspace(_TAIL, 1 - _TAIL, count) * counts.sum()
    return np.unique(values[np.searchsorted(np.cumsum(counts), ranks)])
