"""Ask whether enough rows are nearer than a rival, which is far cheaper than ranking them.

Most queries are settled by the first few hundred candidates, and then drop out.
"""

from __future__ import annotations

import functools

import numpy as np

from imbalance_plugin.arrays import Ints, Mask
from imbalance_plugin.neighbors.estimates import PADDING, Estimator
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.neighbors.tiles import (
    TILE_CELLS,
    TILE_ROWS,
    exact_distances,
    group_minima,
    within,
)
from imbalance_plugin.threads import parallel_map, with_progress


def has_nearer(points: Points, k: int, *, of: Ints, among: Ints, than: Ints) -> Mask:
    """Tell, for each row in ``of``, whether ``k`` rows of ``among`` precede its rival in ``than``.

    The order is that of `nearest_neighbors`: by distance, then by row, and without the row itself.
    """
    bounds = exact_distances(points, of, than)
    estimator = Estimator(points, among)
    counts = np.zeros(len(of), np.int64)

    def count(start: int, stop: int, places: Ints) -> None:
        probe = estimator.probe(of[places])
        limit = estimator.as_limit(bounds[places])
        scratch = estimator.scratch(min(TILE_ROWS, stop - start) * len(places))
        for first in range(start, stop, TILE_ROWS):
            tile = estimator.tile(probe, first, min(first + TILE_ROWS, stop), scratch)
            rows, askers, estimates = within(tile, group_minima(tile), limit)
            rows, place = among[rows + first], places[askers]
            nearer = estimator.ceiling(estimates, probe.slack[askers]) < bounds[place]
            unsure = np.flatnonzero(~nearer)
            exact, bound = (
                exact_distances(points, of[place[unsure]], rows[unsure]),
                bounds[place[unsure]],
            )
            nearer[unsure] = (exact < bound) | ((exact == bound) & (rows < than[place])[unsure])
            counts[places] += np.bincount(
                askers[nearer & (rows != of[place])], minlength=len(places)
            )

    stops = _round_stops(estimator.padded_size)
    rounds = zip([0, *stops], stops, strict=False)
    for start, stop in with_progress(rounds, "Neighbors", len(stops)):
        unsettled = np.flatnonzero(counts < k)
        width = TILE_CELLS // min(TILE_ROWS, stop - start)
        blocks = [unsettled[first : first + width] for first in range(0, len(unsettled), width)]
        parallel_map(functools.partial(count, start, stop), blocks)
    return counts >= k


def _round_stops(candidates: int) -> list[int]:
    """Let each round look at as many candidates as all the rounds before it."""
    stops = [2 * PADDING]
    while stops[-1] < candidates:
        stops.append(2 * stops[-1])
    return [min(stop, candidates) for stop in stops]
