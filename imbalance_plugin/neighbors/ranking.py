"""Rank shortlisted rows by their exact distances, and find the duplicates that would slow that.

The ranking alone decides a search's result. Identical rows would make it take quadratic time: no
estimate can tell them apart, so all would be shortlisted. But ties go to the earlier row, so only
the first ``k`` can be among any query's ``k`` nearest. And identical queries share one answer.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from imbalance_plugin.arrays import Floats, Ints, Words
from imbalance_plugin.neighbors.points import BLOCK_ROWS, Points
from imbalance_plugin.settings import CACHED_VALUES
from imbalance_plugin.table.ordering import stable_order
from imbalance_plugin.table.samples import sample_positions

# A set of duplicates with 1% of the rows is nearly sure to show twice here. It affects only speed.
_SAMPLED_ROWS = 1024


@dataclass(frozen=True)
class Ranking:
    """The ``k`` nearest ``rows`` so far of each query, by exact distance and then by row.

    ``squared`` holds their squared distances times ``sign``, so -1 ranks the farthest first.
    """

    points: Points
    queries: Ints
    rows: Ints
    squared: Floats
    sign: int = 1

    @classmethod
    def empty(cls, points: Points, queries: Ints, k: int, sign: int = 1) -> Ranking:
        shape = len(queries), k
        return cls(points, queries, np.full(shape, len(points)), np.full(shape, np.inf), sign)

    def __getitem__(self, block: slice | Ints) -> Ranking:
        """Return some queries' rankings. As in NumPy, a slice gives a view."""
        return Ranking(
            self.points, self.queries[block], self.rows[block], self.squared[block], self.sign
        )

    def add_all(self, candidates: Ints) -> None:
        """Update the ranking with all pairs of a query and one of these few candidates."""
        count, k = self.rows.shape
        rows = candidates[None].repeat(count, axis=0)
        squared = exact_distances(self.points, self.queries.repeat(len(candidates)), rows.ravel())
        squared = np.hstack([self.squared, self.sign * squared.reshape(rows.shape)])
        rows = np.hstack([self.rows, rows])
        best = np.arange(count)[:, None], np.lexsort((rows, squared))[:, :k]
        self.rows[:], self.squared[:] = rows[best], squared[best]

    def add(self, places: Ints, rows: Ints) -> None:
        """Update the ranking with pairs: the query at ``places[i]``, and candidate ``rows[i]``."""
        count, k = self.rows.shape
        squared = self.sign * exact_distances(self.points, self.queries[places], rows)
        sizes = np.bincount(places, minlength=count)
        changed = np.flatnonzero(sizes)
        # A query's earlier neighbors compete too, unless it has none yet and k new candidates.
        brought = changed[(self.squared[changed, 0] < np.inf) | (sizes[changed] < k)]
        sizes[brought] += k
        places = np.concatenate([brought.repeat(k), places]).astype(np.min_scalar_type(count))
        rows = np.concatenate([self.rows[brought].ravel(), rows])
        squared = np.concatenate([self.squared[brought].ravel(), squared])
        by_query, firsts = places.argsort(kind="stable"), np.cumsum(sizes) - sizes
        # Many short sorts are far quicker than a long one. Queries with as many rows go together.
        for size in np.flatnonzero(np.bincount(sizes[changed])):
            alike = np.flatnonzero(sizes == size)
            pairs = by_query.take(firsts[alike, None] + np.arange(size))
            order = np.lexsort((rows.take(pairs), squared.take(pairs)))[:, :k]
            best = by_query.take(firsts[alike, None] + order)
            self.rows[alike], self.squared[alike] = rows.take(best), squared.take(best)


def exact_distances(points: Points, rows: Ints, others: Ints) -> Floats:
    """Return the squared distances of many pairs, a cache-sized piece at a time."""
    step = max(1, CACHED_VALUES // max(1, points.numbers.shape[1] + points.categories.shape[1]))
    squared = np.empty(len(rows))
    for start in range(0, len(rows), step):
        piece = slice(start, start + step)
        squared[piece] = points.squared_distances(rows[piece], others[piece])
    return squared


class IdenticalRows(NamedTuple):
    """For each row, the index of the ``first`` row equal to it, and how many come ``earlier``."""

    first: Ints
    earlier: Ints


def find_duplicates(points: Points, rows: Ints) -> IdenticalRows:
    """Find identical ``rows``. If a sample has none, they are too rare to matter, so stop there."""
    places = np.arange(len(rows))
    duplicates = IdenticalRows(places.copy(), np.zeros_like(places))
    sample = rows[sample_positions(len(rows), _SAMPLED_ROWS)]
    if np.diff(np.sort(_fingerprints(points, sample))).all():
        return duplicates
    order = stable_order(_fingerprints(points, rows))
    # A shared fingerprint only brings rows together. Each is then compared with the one before.
    starts_run = np.ones(len(rows), bool)
    for start in range(1, len(rows), BLOCK_ROWS):
        bits = _bits(points, rows[order[start - 1 : start + BLOCK_ROWS]])
        starts_run[start : start + BLOCK_ROWS] = (bits[1:] != bits[:-1]).any(axis=1)
    run_starts = np.maximum.accumulate(places * starts_run)
    duplicates.first[order], duplicates.earlier[order] = order[run_starts], places - run_starts
    return duplicates


def without_surplus_duplicates(points: Points, candidates: Ints, k: int) -> Ints:
    """Return ascending ``candidates``, less those that follow ``k`` identical ones."""
    return candidates[find_duplicates(points, candidates).earlier < k]


def _fingerprints(points: Points, rows: Ints) -> Words:
    width = _bits(points, rows[:1]).shape[1]
    factors = np.random.default_rng(0).integers(2**64, size=width, dtype=np.uint64)
    blocks = np.split(rows, range(BLOCK_ROWS, len(rows), BLOCK_ROWS))
    return np.concatenate([_bits(points, block) @ factors for block in blocks])


def _bits(points: Points, rows: Ints) -> Words:
    """Return rows in pieces of 32 bits, which a product with 64 bits mixes well."""
    numbers = points.numbers.take(rows, axis=0) + 0.0  # Turns -0.0 into 0.0.
    parts = numbers.view(np.uint32), points.categories.take(rows, axis=0).view(np.uint32)
    return np.concatenate(parts, axis=1, dtype=np.uint64)
