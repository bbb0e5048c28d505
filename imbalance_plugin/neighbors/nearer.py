"""Ask whether enough rows are nearer than a rival, which is far cheaper than ranking them.

Most queries are settled by the first few hundred candidates, and then drop out.
"""

from __future__ import annotations

import numpy as np

from imbalance_plugin.arrays import Ints, Mask
from imbalance_plugin.neighbors import tiles, tree
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.neighbors.ranking import Ranking, exact_distances
from imbalance_plugin.neighbors.search import nearest_neighbors
from imbalance_plugin.neighbors.settings import current_settings, run_here, warn_if_slow

_EARLY_STOP_LEAD = 20  # Over a full search, so a tree needs this many times more rows to win.


def has_nearer(points: Points, k: int, *, of: Ints, among: Ints, than: Ints) -> Mask:
    """Tell, for each row in ``of``, whether ``k`` rows of ``among`` precede its rival in ``than``.

    The order is that of `nearest_neighbors`: by distance, then by row, and without the row itself.
    """
    places = k + bool(np.isin(of, among).any())
    rivals, bounds = than.astype(np.int64)[:, None], exact_distances(points, of, than)[:, None]
    if tree.suits(points, len(of), len(among) // _EARLY_STOP_LEAD):
        rows, squared = tree.search(points, of, np.sort(among), places)
        nearer = (squared < bounds) | ((squared == bounds) & (rows < rivals))
    else:
        rows, squared = rivals.repeat(places, axis=1), bounds.repeat(places, axis=1)
        tiles.rank(Ranking(points, of, rows, squared), np.sort(among), stop_early=True)
        nearer = rows != rivals
    return np.asarray((nearer & (rows != of[:, None])).sum(axis=1) >= k)


def nearest_or_outsiders(points: Points, k: int, *, members: Ints) -> Ints:
    """Return the ``k`` nearest rows of each of ``members``, of which there are more than ``k``.

    Where none of the ``k`` is a member, they may all be given as `tiles.UNNAMED`.
    """
    settings = current_settings()
    outsiders = np.delete(np.arange(len(points)), members)
    is_plain = settings.run is run_here and not settings.approximate
    if not is_plain or tree.suits(points, len(members), len(points)):
        return nearest_neighbors(points, k, of=members).rows
    warn_if_slow(points, len(members), len(outsiders))
    rows = nearest_neighbors(points, k, of=members, among=members).rows
    squared = exact_distances(points, members.repeat(k), rows.ravel()).reshape(rows.shape)
    tiles.rank(Ranking(points, members, rows, squared), outsiders, stop_early=True)
    return rows
