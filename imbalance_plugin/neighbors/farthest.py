"""The distances to the farthest points."""

from __future__ import annotations

import numpy as np

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.neighbors import tiles
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.neighbors.ranking import Ranking


def farthest_distances(points: Points, k: int, *, of: Ints, among: Ints) -> Floats:
    """Return each row's distances to the ``k`` farthest in ``among``, the least of them first."""
    ranking = Ranking.empty(points, of, k, sign=-1)
    tiles.rank(ranking, np.sort(among))
    return np.sqrt(-ranking.squared[:, ::-1])
