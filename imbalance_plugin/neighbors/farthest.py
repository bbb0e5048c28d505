"""The distances to the farthest points."""

from __future__ import annotations

import numpy as np

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.neighbors.estimates import Estimator
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.neighbors.tiles import exact_distances
from imbalance_plugin.threads import parallel_map

_TILE_CELLS = 2**18


def farthest_distances(points: Points, k: int, *, of: Ints, among: Ints) -> Floats:
    """Return, for each row in ``of``, its distances to the ``k`` farthest in ``among``.

    These are large next to the rounding of a float64 estimate, so the estimates can choose them.
    """
    estimator = Estimator(points, among, precise=True)
    width = max(8, _TILE_CELLS // len(among))

    def measure(first: int) -> Floats:
        queries = of[first : first + width]
        scratch = estimator.scratch(len(among) * len(queries))
        tile = estimator.tile(estimator.probe(queries), 0, len(among), scratch)
        farthest = among[np.ascontiguousarray(tile.T).argpartition(-k, axis=1)[:, -k:]]
        return exact_distances(points, queries.repeat(k), farthest.ravel()).reshape(-1, k)

    blocks = parallel_map(measure, range(0, len(of), width), progress="Distances")
    return np.sqrt(np.sort(np.concatenate(blocks), axis=1))
