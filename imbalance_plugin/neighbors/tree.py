"""Search by k-d tree, which wins over brute force when there are few columns and many rows."""

from __future__ import annotations

import numpy as np

from imbalance_plugin.arrays import Ints
from imbalance_plugin.neighbors import tiles
from imbalance_plugin.neighbors.points import BLOCK_ROWS, Points
from imbalance_plugin.neighbors.ranking import exact_distances, without_surplus_duplicates
from imbalance_plugin.threads import parallel_map

# Extra neighbors to ask the tree for, which show whether its rounding could have hidden a nearer
# one.
_SPARE = 2


def suits(points: Points, queries: int, candidates: int) -> bool:
    """Return whether a tree is likely to be faster than brute force.

    The rows that it needs to win about double with each column. Both methods give the same
    neighbors.
    """
    columns = int(np.count_nonzero(points.weights))
    plain = not points.categories.shape[1] and not points.nullable.any()
    return plain and 0 < columns <= 12 and queries > 2000 and candidates > 500 * 1.9**columns


def search(points: Points, queries: Ints, candidates: Ints, k: int) -> tiles.Found:
    """Return the rows and squared distances of each query's ``k`` nearest candidates."""
    from scipy import spatial

    candidates = without_surplus_duplicates(points, candidates, k)
    if k + _SPARE > len(candidates):
        return tiles.search(points, queries, candidates, k)
    coordinates = ((points.numbers - points.center) * points.weights)[:, points.weights > 0]
    tree = spatial.KDTree(coordinates[candidates], balanced_tree=False)
    found = np.empty((len(queries), k), np.int64)
    squared = np.empty((len(queries), k))
    unsure = np.empty(len(queries), bool)

    def search_block(start: int) -> None:
        place = slice(start, start + BLOCK_ROWS)
        block = queries[place]
        distances, nearest = tree.query(coordinates[block], k + _SPARE)
        rows = candidates[nearest]
        exact = exact_distances(points, block.repeat(k + _SPARE), rows.ravel())
        exact = exact.reshape(rows.shape)
        best = np.lexsort((rows, exact))[:, :k]
        found[place] = np.take_along_axis(rows, best, axis=1)
        squared[place] = np.take_along_axis(exact, best, axis=1)
        # The tree rounds its coordinates and breaks ties as it likes. A row that it left out can
        # matter only if the last row that it returned is about as near as the k-th.
        rounding = 1e-14 * (np.abs(coordinates[block]).sum(axis=1) + distances[:, -1])
        unsure[place] = distances[:, -1] - rounding <= np.sqrt(squared[place, -1])

    parallel_map(search_block, range(0, len(queries), BLOCK_ROWS), progress="Neighbors")
    if unsure.any():
        found[unsure], squared[unsure] = tiles.search(points, queries[unsure], candidates, k)
    return found, squared
