"""Find the pairs of columns whose joint distribution still differs once each column is matched.

The weighted sample is searched for slices against the reference. Selection seldom stops at the edge
of a slice, so its two columns are then matched in a whole grid of cells, which includes that edge.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.choice import Kinds
from imbalance_plugin.columns.row_weights import RowWeights
from imbalance_plugin.slices import samples
from imbalance_plugin.slices.binning import FEWEST_ROWS, BinnedColumn
from imbalance_plugin.slices.conditions import Condition
from imbalance_plugin.slices.search import LESS, Found, find_slices
from imbalance_plugin.slices.significance import Marker
from imbalance_plugin.stats.design_effect import effective_size
from imbalance_plugin.table.table import Table
from imbalance_plugin.weights.raking import Placement

# Each round fits the weights again, so these bound the time.
_MOST_ROUNDS, _SLICES_A_ROUND = 3, 5
# With 8 bins of each number, a grid follows 89% of the product of two normal variables.
_FEWEST_BINS, _MOST_BINS = 3, 8

Axis = tuple[Condition, ...]
"""Conditions on one column, no two of which hold together. The other rows form one more bin."""


@dataclass(frozen=True)
class PairTerm:
    """Two columns to match together, and the reference's ``counts`` in their cells.

    ``cells`` has the cell of each square of the grid. The sparse squares share one.
    """

    axes: tuple[Axis, Axis]
    cells: Ints
    counts: Floats
    is_smooth = False

    @property
    def columns(self) -> list[str]:
        return [axis[0].column for axis in self.axes]

    def place(self, rows: pl.DataFrame) -> Placement:
        return Placement(self.cells[_squares(self.axes, rows)])


class PairFinder:
    """Searches a sample against its reference, with each new fit's weights.

    Attributes
    ----------
    uncovered
        The SQL of each slice that the sample all but lacks, and its share of the reference.
    """

    def __init__(
        self, sample: pl.DataFrame, reference: Table, weights: RowWeights | None, kinds: Kinds
    ) -> None:
        kinds = {name: kind for name, kind in kinds.items() if kind != "embedding"}
        current = samples.WeightedRows(sample, np.ones(sample.height), np.ones(sample.height, int))
        self._columns: dict[str, BinnedColumn] = {}
        self._rounds_left = _MOST_ROUNDS if len(kinds) > 1 else 0
        self._handled: set[Any] = set()
        self.uncovered: dict[str, float] = {}
        if self._rounds_left:
            other = samples.sample_side(reference, list(kinds), weights)
            self._both = samples.stacked(current, other, list(kinds))
            self._columns = {x.name: x for x in samples.binned_columns(self._both.rows, kinds)}
            self._is_covered = _covered(self._columns.values(), self._both.strata == 1)

    def next_terms(self, weights: Floats) -> list[PairTerm]:
        """Return a term for each pair that still differs under these weights of the sample."""
        if not self._rounds_left:
            return []
        self._rounds_left -= 1
        all_weights = np.append(weights, self._both.weights[len(weights) :]) * self._is_covered
        marker = Marker(self._both.strata == 1, all_weights)
        if not (all_weights[marker.marked].any() and all_weights[~marker.marked].any()):
            return []
        found = find_slices([*self._columns.values()], marker, _SLICES_A_ROUND, widths=[2])
        by_pair: dict[frozenset[str], list[Found]] = {}
        for each in found:
            pair = frozenset(each.slice.columns)
            if each.direction == LESS and (each.rows & marker.marked).sum() < FEWEST_ROWS:
                theirs = marker.weights * ~marker.marked
                self.uncovered[each.slice.sql] = float(theirs[each.rows].sum() / theirs.sum())
                # Matching the rest of this pair would work against matching its columns.
                self._handled.add(pair)
            elif each.slice.sql not in self._handled:
                self._handled.add(each.slice.sql)
                by_pair.setdefault(pair, []).append(each)
        return [self._term(x, marker) for pair, x in by_pair.items() if pair not in self._handled]

    def _term(self, found: Sequence[Found], marker: Marker) -> PairTerm:
        sides = marker.marked, ~marker.marked
        # Like a column's knots, the bins grow with the cube root of the rows.
        bins = int(np.clip(np.cbrt(min(map(np.sum, sides))) / 2, _FEWEST_BINS, _MOST_BINS))
        first, second = (
            _axis(
                self._columns[name],
                [x for each in found for x in each.slice.conditions if x.column == name],
                bins,
            )
            for name in found[0].slice.columns
        )
        squares, size = (
            _squares((first, second), self._both.rows),
            (len(first) + 1) * (len(second) + 1),
        )
        has_rows = np.bincount(squares[marker.marked], minlength=size) >= FEWEST_ROWS
        cells = np.where(has_rows, np.cumsum(has_rows), 0)
        weights = marker.weights[~marker.marked]
        totals = np.bincount(cells[squares[~marker.marked]], weights, cells.max() + 1)
        rows = effective_size(weights.sum(), (weights**2).sum())
        return PairTerm((first, second), cells, totals / totals.sum() * rows)


def _covered(columns: Iterable[BinnedColumn], is_current: Mask) -> Mask:
    """Mark the rows whose values both sides have. The others are reported column by column."""
    is_covered = np.ones(len(is_current), bool)
    for column, side in itertools.product(columns, (is_current, ~is_current)):
        has_rows = np.bincount(column.codes[side], minlength=column.bins) > 0
        if column.is_ordered and len(filled := np.flatnonzero(has_rows[: column.ordinary_bins])):
            has_rows[filled[0] : filled[-1]] = True
        is_covered &= has_rows[column.codes]
    return is_covered


def _axis(column: BinnedColumn, found: Sequence[Condition], bins: int) -> Axis:
    """Bin a column by its commonest levels or by quantiles, and also at the slices' edges."""
    ordinary = column.ordinary_bins
    named = {value for each in found for value in each.values}
    places = [at for at, value in enumerate(column.values) if value in named]
    if column.is_ordered:
        below = np.cumsum(column.sizes[:ordinary]) / column.sizes[:ordinary].sum()
        inner = {*(below.searchsorted(np.arange(1, bins) / bins) + 1).tolist()}
        inner |= {at + 1 for at in places}
        inner |= {*places} if any(each.test == "level" for each in found) else set()
        runs = list(itertools.pairwise(sorted({0, *inner, ordinary})))
        runs = runs if len(runs) > 1 else []
    else:
        runs = [(at, at + 1) for at in sorted({*range(min(ordinary, bins)), *places})]
    return tuple(column.condition(*run) for run in [*runs, (column.bins - 1, column.bins)])


def _squares(axes: tuple[Axis, Axis], rows: pl.DataFrame) -> Ints:
    """Return the place of each row in a grid."""
    first, second = (
        pl.sum_horizontal(
            each.expression(rows.schema).cast(pl.Int64) * at for at, each in enumerate(axis, 1)
        )
        for axis in axes
    )
    return rows.select(square=first * (len(axes[1]) + 1) + second).to_series().to_numpy()
