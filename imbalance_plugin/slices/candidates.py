"""Scan all conditions on single columns and on pairs of columns, and keep the best of each.

One `bincount` gives the marked and the unmarked rows in each bin, and cumulative sums turn those
into every condition. A pair of columns is first scanned in a few coarse bins. If that shows
promise, its two conditions are improved in turns on the fine bins. The scan takes rows as
independent, so `search.py` tests each candidate again.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from imbalance_plugin.arrays import Array, Floats, Ints, Mask
from imbalance_plugin.slices.binning import FEWEST_ROWS, BinnedColumn, Runs
from imbalance_plugin.slices.conditions import Slice
from imbalance_plugin.slices.significance import Marker, directions, g_statistic

# The coarse cuts of a number lie at these quantiles.
_COARSE_QUANTILES = np.array([0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97])
_COARSE_LEVELS = 15  # So many of the commonest levels are kept, and as many of the most unusual.
_LEVELS_A_COLUMN = 5  # One column may supply a default call's five slices.
_SLICES_A_PAIR = 2  # In each direction, such as two opposite corners.
# A pair is improved only if its coarse scan reaches this G statistic. It needs 30 or so in the end.
_PROMISING = 13.0
# The next three bound the time. Up to 30 columns, all pairs are scanned.
_MOST_PAIRS, _STRONG_COLUMNS, _MOST_IMPROVED = 435, 20, 30
_TURNS = 3  # One for each end of a range, and one to settle.
_LEANING = 0.05  # Of two slices that are about halves, the one with more marks is reported.
_BLOCK_ROWS = 4096  # The rows in one matrix product, which bounds its memory.


@dataclass(frozen=True)
class Part:
    """One condition of a candidate: a run of a column's bins, and the ``cost`` of choosing it."""

    column: BinnedColumn
    start: int
    stop: int
    cost: float

    @classmethod
    def of(cls, column: BinnedColumn, runs: Runs, place: int) -> Part:
        start, stop = int(runs.starts[place]), int(runs.stops[place])
        return cls(column, start, stop, float(runs.costs[place]))

    def rows(self) -> Mask:
        return (self.column.codes >= self.start) & (self.column.codes < self.stop)


@dataclass(frozen=True)
class SliceCandidate:
    """A slice whose marker is above the rest's, if its ``direction`` is 1, or else below.

    ``statistic`` is its G statistic against the rest, and ``merit`` is what it is ranked by.
    """

    parts: tuple[Part, ...]
    direction: int
    statistic: float = 0.0
    merit: float = 0.0

    def rows(self) -> Mask:
        return np.asarray(np.logical_and.reduce([part.rows() for part in self.parts]))

    def as_slice(self) -> Slice:
        """Write the conditions in the order of the columns, with levels before ranges."""
        conditions = [part.column.condition(part.start, part.stop) for part in self.parts]
        return Slice(tuple(sorted(conditions, key=lambda each: each.test == "range")))


class SliceScan:
    """The counts of one marker in the bins of all columns."""

    def __init__(self, columns: Sequence[BinnedColumn], marker: Marker, wanted: Sequence[int]):
        self._columns, self._marker, self._wanted = columns, marker, wanted
        self._marked = np.flatnonzero(marker.marked)
        self._counts = [self._count(each.codes, each.bins) for each in columns]
        self._totals = self._counts[0].sum(axis=1)
        self._strengths = np.zeros(len(columns))
        share = marker.weights[self._marked].sum() / marker.weights.sum()
        # The share of the table that a marked row and an unmarked one stand for.
        self._row_shares = np.array([share, 1 - share]) / self._totals

    def singles(self) -> list[SliceCandidate]:
        """Return the best ranges of each column, or its most unusual levels, in each direction."""
        found = []
        for at, (column, counts) in enumerate(zip(self._columns, self._counts, strict=True)):
            runs, inside = column.runs, column.runs.totals(counts)
            statistics = g_statistic(*inside, *self._totals)
            scores, signs = statistics - 2 * runs.costs, directions(*inside, *self._totals)
            # No single condition is the opposite of one level among several.
            has_opposite = column.is_ordered or np.count_nonzero(column.sizes) == 2
            signs *= self._has_fit_size(inside, signs, may_be_most=not has_opposite)
            self._strengths[at] = scores.max()
            families = _families(column)
            for direction in self._wanted:
                places = np.flatnonzero((signs == direction) & (scores > 0))
                places = places[np.argsort(-scores[places], kind="stable")]
                firsts = np.sort(np.unique(families[places], return_index=True)[1])
                for place in places[firsts[:_LEVELS_A_COLUMN]]:
                    parts, statistic = (Part.of(column, runs, place),), float(statistics[place])
                    found.append(SliceCandidate(parts, direction, statistic, statistic))
        return found

    def pairs(self) -> list[SliceCandidate]:
        """Return the best slices on two columns. On a wide table, call `singles` first."""
        pairs = self._column_pairs()
        coarse = {at: self._coarse(at) for at in set(itertools.chain(*pairs))}
        seeds = [seed for a, b in pairs for seed in self._seeds(coarse[a], coarse[b])]
        seeds.sort(key=lambda seed: -seed[0])
        return [self._improved(seed) for _, seed in seeds[:_MOST_IMPROVED]]

    def _count(self, codes: Ints, bins: int) -> Floats:
        """Return the marked rows in each bin, and below them the unmarked ones."""
        weights, marked = self._marker.relative_weights, self._marked
        rows = np.bincount(codes, weights, bins)
        hits = np.bincount(codes.take(marked), None if weights is None else weights[marked], bins)
        return np.array([hits, np.maximum(rows - hits, 0)], float)

    def _has_fit_size(self, inside: Floats, signs: Array, *, may_be_most: bool = False) -> Mask:
        """Return which slices have enough rows, and are not most of the table.

        To say where a marker is rare in most of the table is to say where it is common in the
        rest. The smaller slice says more, so it is the one to report if both are wanted.
        """
        rows = inside.sum(axis=0)
        has_enough = (rows >= FEWEST_ROWS) & (rows <= self._totals.sum() - FEWEST_ROWS)
        if may_be_most or len(self._wanted) == 1:
            return np.asarray(has_enough)
        return np.asarray(has_enough & (self._row_shares @ inside <= 0.5 + _LEANING * signs))

    def _column_pairs(self) -> list[tuple[int, int]]:
        """Choose the pairs to scan: all, or those of the strongest columns and interactions."""
        count = len(self._columns)
        if math.comb(count, 2) <= _MOST_PAIRS:
            return list(itertools.combinations(range(count), 2))
        strong = np.sort(np.argsort(-self._strengths, kind="stable")[:_STRONG_COLUMNS])
        chosen = dict.fromkeys(itertools.combinations(strong.tolist(), 2))
        interactions = np.triu(np.abs(self._interactions()), 1).ravel()
        places = np.argpartition(-interactions, _MOST_PAIRS)[:_MOST_PAIRS]
        places = places[np.argsort(-interactions[places], kind="stable")]
        chosen |= dict.fromkeys(divmod(place, count) for place in places.tolist())
        return [(a, b) for a, b in chosen if a < b][:_MOST_PAIRS]

    def _interactions(self) -> Array:
        """Return the covariance of the marker with the product of each two columns' scores."""
        mass, marked = self._marker.mass, self._marker.marked
        residuals = (mass * (marked - self._totals[0] / self._totals.sum())).astype(np.float32)
        scores = [_bin_scores(column) for column in self._columns]
        total = np.zeros((len(scores),) * 2, np.float32)
        for start in range(0, len(mass), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            codes = (column.codes[rows] for column in self._columns)
            block = np.array([each[bins] for each, bins in zip(scores, codes, strict=True)])
            total += (block * residuals[rows]) @ block.T
        return total

    def _coarse(self, at: int) -> _CoarseColumn:
        """Keep the conditions that begin and end at a few of a column's edges."""
        column, runs = self._columns[at], self._columns[at].runs
        ordinary = column.ordinary_bins
        if column.is_ordered and ordinary > len(_COARSE_QUANTILES) + 1:
            below = np.cumsum(column.sizes[:ordinary]) / column.sizes[:ordinary].sum()
            places = below.searchsorted(_COARSE_QUANTILES)
            # A common value spans several quantiles, and gets a cut on both sides.
            inner = np.append(places + 1, places[1:][np.diff(places) == 0])
        else:
            statistics = g_statistic(*self._counts[at][:, :ordinary], *self._totals)
            unusual = np.argsort(-statistics, kind="stable")[:_COARSE_LEVELS]
            levels = np.union1d(np.arange(min(ordinary, _COARSE_LEVELS)), unusual)
            inner = np.append(levels, levels + 1)
        edges = np.union1d(inner, [0, ordinary, ordinary + 1, ordinary + 2]).astype(np.int64)
        fine = runs.take(np.flatnonzero(np.isin(runs.starts, edges) & np.isin(runs.stops, edges)))
        coarse_bins = (edges.searchsorted(np.arange(column.bins), "right") - 1).astype(np.uint16)
        merged = Runs(edges.searchsorted(fine.starts), edges.searchsorted(fine.stops), fine.costs)
        alone = fine.totals(self._counts[at])
        return _CoarseColumn(column, coarse_bins[column.codes], len(edges) - 1, merged, fine, alone)

    def _seeds(self, a: _CoarseColumn, b: _CoarseColumn) -> Iterator[tuple[float, SliceCandidate]]:
        """Yield the best coarse slices of two columns in each direction, with their scores."""
        cells = self._count(a.codes * b.bins + b.codes, a.bins * b.bins).reshape(2, a.bins, b.bins)
        inside = a.runs.totals(b.runs.totals(cells).swapaxes(1, 2)).swapaxes(1, 2)
        overall = g_statistic(*inside, *self._totals)
        rows, others = np.nonzero(overall >= _PROMISING)
        if not len(rows):
            return
        counts = (
            inside.reshape(2, -1).take(rows * len(b.runs) + others, axis=1),
            a.alone.take(rows, axis=1),
            b.alone.take(others, axis=1),
        )
        signs = self._pair_directions(*counts)
        kept = np.flatnonzero(signs)  # The scores take longer, and only these can use theirs.
        rows, others, signs = rows[kept], others[kept], signs[kept]
        scores = self._pair_scores(*(each.take(kept, axis=1) for each in counts))
        net = scores - a.fine.costs[rows] - b.fine.costs[others]
        for direction in self._wanted:
            is_open = (signs == direction) & (scores >= _PROMISING)
            for _ in range(_SLICES_A_PAIR):
                if not is_open.any():
                    break
                best = np.where(is_open, net, -np.inf).argmax()
                row, other = rows[best], others[best]
                parts = Part.of(a.column, a.fine, row), Part.of(b.column, b.fine, other)
                yield float(net[best]), SliceCandidate(parts, direction)
                # One that shared bins with this would be improved into the same slice.
                is_open &= a.fine.apart_from(row)[rows] & b.fine.apart_from(other)[others]

    def _pair_scores(self, inside: Floats, first: Floats, second: Floats) -> Floats:
        """Score pairs by how they differ from the rest of the table, and of each of their parts.

        The harmonic mean of the three statistics is high only if all are.
        """
        wholes = self._totals, first, second
        inverses = sum(1 / (g_statistic(*inside, *whole) + 1e-9) for whole in wholes)
        return np.asarray(len(wholes) / inverses)

    def _pair_directions(self, inside: Floats, first: Floats, second: Floats) -> Array:
        """Return the direction in which pairs differ in all three ways, or else 0."""
        wholes = self._totals, first, second
        signs = sum(directions(*inside, *whole) for whole in wholes)
        signs = np.sign(signs) * (np.abs(signs) == len(wholes))
        return np.asarray(signs * self._has_fit_size(inside, signs))

    def _improved(self, seed: SliceCandidate) -> SliceCandidate:
        """Hold one condition, move an end of the other to where it is best, and swap."""
        held, free = seed.parts
        codes = held.column.codes.astype(np.int64) * free.column.bins + free.column.codes
        cells = self._count(codes, held.column.bins * free.column.bins)
        cells = cells.reshape(2, held.column.bins, free.column.bins)
        unmoved = 0
        for _ in range(2 * _TURNS):
            runs = free.column.runs.near(free.start, free.stop, free.column.ordinary_bins)
            by_bin = cells[:, held.start : held.stop].sum(axis=1)
            counts = runs.totals(by_bin), by_bin.sum(axis=1), runs.totals(cells.sum(axis=1))
            scores, signs = self._pair_scores(*counts), self._pair_directions(*counts)
            best = np.where(signs == seed.direction, scores - 2 * runs.costs, -np.inf).argmax()
            before, free = free, Part.of(free.column, runs, int(best))
            unmoved = unmoved + 1 if free == before else 0
            if unmoved == 2:
                break
            held, free, cells = free, held, cells.swapaxes(1, 2)
        first, second = slice(held.start, held.stop), slice(free.start, free.stop)
        inside, *alone = (
            each.sum(axis=(1, 2))
            for each in (cells[:, first, second], cells[:, first], cells[:, :, second])
        )
        parts = (held, free) if held.column is seed.parts[0].column else (free, held)
        statistic = float(g_statistic(*inside, *self._totals))
        merit = self._pair_merit(inside, alone, seed.direction)
        return SliceCandidate(parts, seed.direction, statistic, merit)

    def _pair_merit(self, inside: Floats, parts: Sequence[Floats], direction: int) -> float:
        """Return a pair's statistic, less what its parts show where only one of them holds.

        Two columns that each raise the rate are two facts, though the rate is highest where both
        hold. With this they come before their pair, and a true interaction keeps its place.
        """
        neither = self._totals - parts[0] - parts[1] + inside
        merit = float(g_statistic(*inside, *self._totals))
        for only in (part - inside for part in parts):
            if directions(*only, *(only + neither)) == direction:
                merit -= float(g_statistic(*only, *(only + neither)))
        weakest = min(float(g_statistic(*inside, *whole)) for whole in (*parts, self._totals))
        return max(merit, weakest)


@dataclass(frozen=True)
class _CoarseColumn:
    """A column in merged bins. ``runs`` and ``fine`` are the same conditions, in both kinds of bin.

    ``alone`` has the marked and the unmarked rows of each.
    """

    column: BinnedColumn
    codes: Ints
    bins: int
    runs: Runs
    fine: Runs
    alone: Floats


def _families(column: BinnedColumn) -> Ints:
    """Number a column's conditions so that those which would say the same share a number.

    Those are the ranges that lie in the lower half of its bins, and those in the upper half.
    """
    runs = column.runs
    is_range = column.is_ordered & (runs.stops <= column.ordinary_bins)
    is_upper = runs.starts + runs.stops > column.ordinary_bins
    return np.where(is_range, is_upper, 2 + np.arange(len(runs)))


def _bin_scores(column: BinnedColumn) -> Array:
    """Give each bin its standardized rank, so that a column becomes one number."""
    shares = column.sizes / column.sizes.sum()
    ranks = np.cumsum(shares) - shares / 2 - 0.5
    return np.asarray(ranks / max(math.sqrt(shares @ ranks**2), 1e-9), np.float32)
