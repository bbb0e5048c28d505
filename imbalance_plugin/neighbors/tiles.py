"""Brute-force search at the speed of a float32 matrix product, with exact results.

Each block of queries walks the candidates in cache-sized tiles of estimated distances. It keeps
a limit that its k-th neighbor cannot exceed, and shortlists only what is estimated within it: a
few rows for each query. The shortlist is then ranked by direct differences in float64.
"""

from __future__ import annotations

import functools

import numpy as np

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.neighbors.estimates import (
    Estimates,
    Estimator,
)
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.threads import parallel_map

Found = tuple[Ints, Floats]

TILE_ROWS = 8192
TILE_CELLS = 2**21
_GROUP = 32
_RANKED_NUMBERS = 2**16
_SHORTLIST_PAIRS = 2**16
_FEW_PAIRS = 2**13


def search(points: Points, queries: Ints, candidates: Ints, k: int) -> Found:
    """Return the rows and squared distances of each query's ``k`` nearest candidates."""
    if len(queries) * len(candidates) <= _FEW_PAIRS:
        ranking = Ranking(points, queries, k)
        ranking.add(
            np.arange(len(queries)).repeat(len(candidates)), np.tile(candidates, len(queries))
        )
        return ranking.rows, ranking.squared

    precise = functools.cache(lambda: Estimator(points, candidates, precise=True))
    fast = Estimator(points, candidates)

    # With few candidates, wider blocks spend less of their time in Python.
    width = min(TILE_CELLS // min(TILE_ROWS, fast.padded_size), max(256, len(queries) // 8))

    def search_block(start: int) -> Found:
        block = queries[start : start + width]
        found = _walk(points, block, candidates, k, fast, patient=False)
        found = found or _walk(points, block, candidates, k, precise(), patient=True)
        assert found is not None
        return found

    starts = range(0, len(queries), width)
    rows, squared = zip(*parallel_map(search_block, starts, progress="Neighbors"), strict=True)
    return np.concatenate(rows), np.concatenate(squared)


class Ranking:
    """The ``k`` nearest rows so far of each query, by exact distance and then by row."""

    def __init__(self, points: Points, queries: Ints, k: int) -> None:
        self._points = points
        self._queries = queries
        self.rows: Ints = np.full((len(queries), k), len(points), np.int64)
        self.squared = np.full((len(queries), k), np.inf)

    def add(self, askers: Ints, rows: Ints) -> None:
        """Weigh each of ``rows`` as a neighbor of the query at the matching one of ``askers``."""
        count, k = self.rows.shape
        squared = exact_distances(self._points, self._queries[askers], rows)
        # Each query brings its ranking so far, unless that is empty and it has enough without.
        lines = np.flatnonzero(
            (self.squared[:, 0] < np.inf) | (np.bincount(askers, minlength=count) < k)
        )
        askers = np.concatenate([lines.repeat(k), askers]).astype(np.min_scalar_type(count))
        rows = np.concatenate([self.rows[lines].ravel(), rows])
        squared = np.concatenate([self.squared[lines].ravel(), squared])
        sizes = np.bincount(askers)
        best = np.lexsort((rows, squared, askers))[
            (np.cumsum(sizes) - sizes)[:, None] + np.arange(k)
        ]
        self.rows, self.squared = rows[best], squared[best]


def exact_distances(points: Points, rows: Ints, others: Ints) -> Floats:
    """Return the squared distances of many pairs, a cache-sized piece at a time."""
    step = max(1, _RANKED_NUMBERS // max(1, points.numbers.shape[1] + points.categories.shape[1]))
    squared = np.empty(len(rows))
    for start in range(0, len(rows), step):
        piece = slice(start, start + step)
        squared[piece] = points.squared_distances(rows[piece], others[piece])
    return squared


def group_minima(tile: Estimates) -> Estimates:
    """Reduce a tile to the least estimate in each group of evenly spaced rows."""
    minima: Estimates = tile.reshape(_GROUP, -1).min(axis=0).reshape(-1, tile.shape[1])
    return minima


def within(tile: Estimates, minima: Estimates, limit: Estimates) -> tuple[Ints, Ints, Estimates]:
    """Return the row, column and value of each estimate within its column's limit."""
    width = tile.shape[1]
    groups = np.flatnonzero(minima <= limit)
    members = tile.reshape(_GROUP, -1).take(groups, axis=1)
    hits = np.flatnonzero(members <= limit[groups % width])
    member, group = np.divmod(hits, max(1, len(groups)))
    rows, columns = np.divmod(member * minima.size + groups[group], width)
    return rows, columns, members.ravel()[hits]


def _walk(
    points: Points, queries: Ints, candidates: Ints, k: int, estimator: Estimator, *, patient: bool
) -> Found | None:
    """Search for one block of queries. Unless patient, give up if estimates are too coarse."""
    probe = estimator.probe(queries)
    scratch = estimator.scratch(min(TILE_ROWS, estimator.padded_size) * len(queries))
    ranking = Ranking(points, queries, k)
    # Candidates are dealt into slots. The k-th least of the slots' minima bounds the k-th neighbor.
    slot_minima = np.full((max(32, 6 * k), len(queries)), np.inf, scratch.dtype)
    next_slot = 0
    shortlist: list[tuple[Ints, Ints, Estimates]] = []
    crowded_tiles = 0

    for start in range(0, estimator.padded_size, TILE_ROWS):
        tile = estimator.tile(probe, start, start + TILE_ROWS, scratch)
        minima = group_minima(tile)
        next_slot = _deal(minima if k * _GROUP * 2 <= len(tile) else tile, slot_minima, next_slot)
        kth = np.partition(slot_minima, k - 1, axis=0)[k - 1]
        # Later rows lose ties, so they must be strictly nearer than a neighbor already ranked.
        ranked = ranking.squared[:, -1]
        limit = np.minimum(
            estimator.as_limit(estimator.ceiling(kth, probe.slack)),
            np.where(ranked > 0, np.nextafter(estimator.as_limit(ranked), -1), -np.inf),
        )
        rows, askers, estimates = within(tile, minima, limit)
        shortlist.append((rows + start, askers, estimates))

        last = start + TILE_ROWS >= estimator.padded_size
        crowded = len(rows) > _SHORTLIST_PAIRS + 2 * k * len(queries)
        crowded_tiles += crowded
        if crowded_tiles > 1 and not patient:
            return None
        if last or sum(len(part[0]) for part in shortlist) > _SHORTLIST_PAIRS:
            rows, askers, estimates = map(np.concatenate, zip(*shortlist, strict=True))
            still = estimates <= limit[askers]
            ranking.add(askers[still], candidates[rows[still]])
            shortlist.clear()
    return ranking.rows, ranking.squared


def _deal(estimates: Estimates, slot_minima: Estimates, next_slot: int) -> int:
    """Fold rows of estimates into the slots, going round from ``next_slot``."""
    while len(estimates):
        slots = slot_minima[next_slot : next_slot + len(estimates)]
        np.minimum(slots, estimates[: len(slots)], out=slots)
        estimates = estimates[len(slots) :]
        next_slot = (next_slot + len(slots)) % len(slot_minima)
    return next_slot
