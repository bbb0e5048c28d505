"""Brute-force search at the speed of a float32 matrix product, with exact results.

Each block of queries goes through the candidates one *tile*, or range, at a time. A kernel
shortlists the few in each tile that could be among a query's nearest, and those are ranked by
direct differences in float64. The constants here affect only speed and memory.
"""

from __future__ import annotations

import functools
import math

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.neighbors.estimates import PADDING, Estimates, Estimator
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.neighbors.ranking import Ranking, find_duplicates, without_surplus_duplicates
from imbalance_plugin.neighbors.shortlist import DONE, Pairs, shortlister
from imbalance_plugin.threads import parallel_map

Found = tuple[Ints, Floats]

UNNAMED = -1
"""Stands in a ranking for a candidate that is known to be nearer, but was not looked for."""

# The most candidates in a tile, and the pairs in one: 8 MiB of float32 estimates.
TILE_ROWS = 8192
_TILE_PAIRS = 2**21
_BLOCK_TERMS = 2**33  # Ctrl-C waits for the blocks in hand. This many take a fraction of a second.
_PANEL = 48  # The compiled kernels take queries this many at a time, or a divisor of it.
_NARROWEST, _WIDEST = 5 * _PANEL, 85 * _PANEL
# About this many shortlisted pairs wait before they are ranked.
_SHORTLIST_PAIRS = 2**16
# Up to this many pairs, computing all exact distances is faster than estimating first.
_FEW_PAIRS = 2**13


def search(points: Points, queries: Ints, candidates: Ints, k: int) -> Found:
    """Return the rows and squared distances of each query's ``k`` nearest candidates."""
    ranking = Ranking.empty(points, queries, k)
    rank(ranking, candidates)
    return ranking.rows, ranking.squared


def rank(ranking: Ranking, candidates: Ints, *, stop_early: bool = False) -> None:
    """Add ascending ``candidates`` to every query's ranking.

    With ``stop_early``, a query may stop once it is sure that candidates will displace all the
    rows that its ranking began with. Its rows are then `UNNAMED`.
    """
    points, (count, k) = ranking.points, ranking.rows.shape
    if count * len(candidates) <= _FEW_PAIRS:
        ranking.add_all(candidates)
        return
    if count * len(candidates) <= _SHORTLIST_PAIRS:  # Too few for duplicates to do harm.
        _rank_in_blocks(ranking, candidates, stop_early)
        return

    candidates = without_surplus_duplicates(points, candidates, k)
    first = find_duplicates(points, ranking.queries).first
    places = np.arange(count)
    if (first == places).all():
        _rank_in_blocks(ranking, candidates, stop_early)
        return
    alike = (ranking.rows == ranking.rows[first]).all(axis=1)
    distinct, each = np.unique(np.where(alike, first, places), return_inverse=True)
    shared = ranking[distinct]
    _rank_in_blocks(shared, candidates, stop_early)
    ranking.rows[:], ranking.squared[:] = shared.rows[each], shared.squared[each]


def _rank_in_blocks(ranking: Ranking, candidates: Ints, stop_early: bool) -> None:
    """Rank each block of queries with float32 estimates, or float64 if those are too coarse."""
    points, count = ranking.points, len(ranking.queries)
    rng = np.random.default_rng(0)
    # In a sorted table, row after row would be the nearest so far, and be shortlisted.
    shuffled = points.weights.any()
    if shuffled and not stop_early:
        candidates = rng.permutation(candidates)
    fast = Estimator(points, candidates, ranking.sign, precise=False)
    if shuffled and stop_early:
        fast.reorder(_central_ones_sooner(fast.terms[: len(candidates), 0], rng))
    precise = functools.cache(lambda: Estimator(points, fast.candidates, fast.sign, precise=True))
    width = _block_width(fast, count, stop_early)

    def rank_block(start: int) -> None:
        block = ranking[start : start + width]
        began = block.rows.copy(), block.squared.copy()
        if not _scan_tiles(block, fast, stop_early):
            block.rows[:], block.squared[:] = began
            _scan_tiles(block, precise(), stop_early)

    parallel_map(rank_block, range(0, count, width), progress="Neighbors")


def _central_ones_sooner(squared_norms: Estimates, rng: np.random.Generator) -> Ints:
    """Return a random order that favors central rows: in many columns, they are near to most."""
    outward = _rough_order(squared_norms)
    return outward[_rough_order(np.arange(len(outward)) * rng.random(len(outward)))]


def _rough_order(positives: Estimates) -> Ints:
    """Sort to within 1%, by the first 16 bits of each value, which takes linear time."""
    bits = positives.clip(max=1e38).astype(np.float32).view(np.uint32)
    return (bits >> 16).astype(np.uint16).argsort(kind="stable")


def _block_width(estimator: Estimator, queries: int, stop_early: bool) -> int:
    """Return how many queries to put in a block.

    Wide blocks spend less of their time in Python, but NumPy is quicker on tall tiles.
    """
    if stop_early:  # Most queries leave soon.
        wanted = 4 * _BLOCK_TERMS // estimator.terms.size
    elif estimator.kernel == "numpy":
        wanted = _TILE_PAIRS // len(estimator.terms)
    else:
        wanted = _BLOCK_TERMS // estimator.terms.size
    # Give each thread as many blocks, of whole panels.
    threads = pl.thread_pool_size()
    blocks = threads * math.ceil(queries / threads / min(max(wanted, _NARROWEST), _WIDEST))
    return max(_NARROWEST, _PANEL * math.ceil(queries / blocks / _PANEL))


def _scan_tiles(ranking: Ranking, estimator: Estimator, stop_early: bool) -> bool:
    """Rank the candidates for one block. Return False if the estimates are too coarse to help."""
    count, k = ranking.rows.shape
    shortlist = shortlister(estimator, estimator.probe(ranking.queries), k)
    limits = estimator.as_limit(ranking.squared[:, -1])
    settled_below = _just_below(estimator.as_limit(ranking.squared[:, 0])) if stop_early else None
    waiting: list[Pairs] = []
    start, active, was_crowded = 0, count, False
    many = _SHORTLIST_PAIRS + 2 * k * count

    while active and start < len(estimator.candidates):
        height = _tile_height(estimator, start, active, stop_early)
        waiting.append(shortlist(slice(start, start + height), limits))
        start += height
        if settled_below is not None:
            limits[limits < settled_below] = DONE
            active = int(np.count_nonzero(limits > DONE))
        if estimator.is_coarse and len(waiting[-1].queries) > many:
            if was_crowded:
                return False
            was_crowded = True
        elif sum(len(pairs.queries) for pairs in waiting) > 2 * many:
            waiting = [_still_within(waiting, limits)]
            if len(waiting[0].queries) > many:
                places, candidates, _ = waiting.pop()
                ranking.add(places, estimator.candidates[candidates])
                np.minimum(limits, _ranked_limits(ranking, estimator, start), out=limits)
    if waiting:
        places, candidates, _ = _still_within(waiting, limits)
        ranking.add(places, estimator.candidates[candidates])
    ranking.rows[limits == DONE] = UNNAMED
    return True


def _tile_height(estimator: Estimator, start: int, queries: int, stop_early: bool) -> int:
    """Return how many candidates to put in the tile that begins at ``start``."""
    height = _TILE_PAIRS // queries
    if estimator.is_exact:  # Categories tie often. The sooner some are ranked, the fewer pass.
        height = min(height, start)
    elif estimator.kernel != "numpy":  # It stores no estimates, and ever fewer pairs pass.
        height = max(height, start // 8 if stop_early else start)
    return min(TILE_ROWS, PADDING * max(1, height // PADDING))


def _still_within(waiting: list[Pairs], limits: Estimates) -> Pairs:
    """Concatenate shortlisted pairs, and drop those that are beyond the present limits."""
    joined = Pairs._make(map(np.concatenate, zip(*waiting, strict=True)))
    still = np.flatnonzero(joined.estimates <= limits.take(joined.queries))
    return Pairs._make(part.take(still) for part in joined)


def _ranked_limits(ranking: Ranking, estimator: Estimator, start: int) -> Estimates:
    """Return the limits that the exact ranking sets for the candidates from ``start`` on."""
    limits = estimator.as_limit(ranking.squared[:, -1])
    if not estimator.is_exact or start >= len(estimator.candidates):  # Shuffled, or none are left.
        return limits
    return np.where(ranking.rows[:, -1] < estimator.candidates[start], _just_below(limits), limits)


def _just_below(limits: Estimates) -> Estimates:
    below: Estimates = np.nextafter(limits, -np.inf)
    return below
