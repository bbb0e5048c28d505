from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from imbalance_plugin.arrays import Ints
from imbalance_plugin.neighbors.search import nearest_neighbors
from imbalance_plugin.plugins.smote_family import (
    class_neighbors,
    interpolate,
)
from imbalance_plugin.plugins.strategy import Blend, Edit
from imbalance_plugin.plugins.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn


@dataclass(kw_only=True)
class ProWSyn(BuiltIn):
    """Peel a class into levels by nearness to the others, and grow the outer levels most.

    Barua, Islam and Murase (2013), "ProWSyn: Proximity Weighted Synthetic Oversampling Technique
    for Imbalanced Data Set Learning". A new row lies between two random rows of one level, and
    each level's rows weigh ``exp(-theta)`` times those of the level before.
    """

    k_neighbors: int = 5
    levels: int = 5
    theta: float = 1.0

    def edits(self, task: Task) -> Iterator[Edit]:
        for code, gain in task.growing():
            rows = task.rows(code)
            nearest = class_neighbors(task, code, 1)
            if not nearest.size:
                yield from interpolate(task, rows, nearest, gain)
                continue
            level = self._levels(task, code)
            order, sizes = np.argsort(level, kind="stable"), np.bincount(level)
            first, size = (np.cumsum(sizes) - sizes)[level[order]], sizes[level[order]]
            for chosen in task.spread(len(rows), gain, np.exp(-self.theta * level[order])):
                hop = 1 + task.rng.integers(np.maximum(size[chosen] - 1, 1))
                partner = order[first[chosen] + (chosen - first[chosen] + hop) % size[chosen]]
                # A row that is alone in its level pairs with its nearest neighbor.
                others = np.where(size[chosen] > 1, rows[partner], nearest[order[chosen], 0])
                yield Blend(rows[order[chosen]], others, task.rng.random(len(chosen)))

    def _levels(self, task: Task, code: int) -> Ints:
        """Return each row's level, from 0 for those that the other classes have as neighbors."""
        left, foreign = task.rows(code), task.classes != code
        level = np.zeros(len(task.classes), np.int64)
        for _ in range(self.levels - 1):
            if len(left) <= self.k_neighbors:
                break
            reached = nearest_neighbors(task.points(), self.k_neighbors, of=foreign, among=left)
            left = np.setdiff1d(left, reached.rows)
            level[left] += 1
        return level[task.rows(code)]
