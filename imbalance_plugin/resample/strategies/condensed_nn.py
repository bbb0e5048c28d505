from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from imbalance_plugin.arrays import Ints
from imbalance_plugin.neighbors.nearer import has_nearer
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.neighbors.search import nearest_neighbors
from imbalance_plugin.plugins.strategy import Keep
from imbalance_plugin.plugins.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn

_BLOCK_ROWS = 128


@dataclass(kw_only=True)
class CondensedNn(BuiltIn):
    """Keep just enough rows for a nearest-neighbor rule to tell the rest from the smallest class.

    Hart (1968), "The Condensed Nearest Neighbor Rule". Rows are visited in a random order, and
    one is stored if no stored row of its class is nearer than the smallest class is.
    """

    effect = "clean"

    def edits(self, task: Task) -> Iterator[Keep]:
        points = task.points()
        for code in np.flatnonzero(~task.spared):
            waiting = task.rng.permutation(task.rows(int(code)))
            rivals = nearest_rivals(task, int(code), waiting)
            while len(waiting):
                stored = _stored(points, waiting[:_BLOCK_ROWS], rivals[:_BLOCK_ROWS])
                yield Keep(stored)
                waiting, rivals = waiting[_BLOCK_ROWS:], rivals[_BLOCK_ROWS:]
                wrong = ~has_nearer(points, 1, of=waiting, among=stored, than=rivals)
                waiting, rivals = waiting[wrong], rivals[wrong]


def nearest_rivals(task: Task, code: int, rows: Ints) -> Ints:
    """Return each row's nearest in the spared classes, or in any other if none is spared."""
    rivals = task.spared[task.classes] if task.spared.any() else task.classes != code
    return nearest_neighbors(task.points(), 1, of=rows, among=rivals).rows[:, 0]


def _stored(points: Points, rows: Ints, rivals: Ints) -> Ints:
    """Visit rows that the store gets wrong so far, and return those that join it."""
    bounds = points.squared_distances(rows, rivals)
    stored = []
    while len(rows):
        stored.append(rows[0])
        distances = points.squared_distances(rows, np.full(len(rows), rows[0]))
        wrong = (distances > bounds) | ((distances == bounds) & (rivals < rows[0]))
        wrong[0] = False
        rows, rivals, bounds = rows[wrong], rivals[wrong], bounds[wrong]
    return np.array(stored)
