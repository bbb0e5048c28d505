"""Ask whether enough rows are nearer than a rival, which is far cheaper than ranking them.

Most queries are settled by the first few hundred candidates, and then drop out.
"""

from __future__ import annotations

import numpy as np

from imbalance_plugin.arrays import Ints, Mask
from imbalance_plugin.neighbors import tiles
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.neighbors.ranking import Ranking, exact_distances


def has_nearer(points: Points, k: int, *, of: Ints, among: Ints, than: Ints) -> Mask:
    """Tell, for each row in ``of``, whether ``k`` rows of ``among`` precede its rival in ``than``.

    The order is that of `nearest_neighbors`: by distance, then by row, and without the row itself.
    """
    places = k + bool(np.isin(of, among).any())
    rivals, squared = than.astype(np.int64)[:, None], exact_distances(points, of, than)[:, None]
    ranking = Ranking(points, of, rivals.repeat(places, axis=1), squared.repeat(places, axis=1))
    tiles.rank(ranking, np.sort(among), stop_early=True)
    nearer = (ranking.rows != rivals) & (ranking.rows != of[:, None])
    return np.asarray(nearer.sum(axis=1) >= k)
