from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.errors import counted
from imbalance_plugin.neighbors.farthest import farthest_distances
from imbalance_plugin.neighbors.search import nearest_neighbors
from imbalance_plugin.plugins.strategy import Keep
from imbalance_plugin.plugins.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn


@dataclass(kw_only=True)
class NearMiss(BuiltIn):
    """Keep the rows that lie closest to the smallest class.

    Zhang and Mani (2003), "kNN Approach to Unbalanced Data Distributions". Version 1 keeps those
    with the least mean distance to their ``k_neighbors`` nearest rows of that class, and version 2
    to their farthest. Version 3 shortlists the ``m_neighbors`` nearest to each of its rows, and
    keeps the most distant of those.
    """

    effect = "shrink"

    version: Literal[1, 2, 3] = 1
    k_neighbors: int = 3
    m_neighbors: int = 3

    def edits(self, task: Task) -> Iterator[Keep]:
        points = task.points()
        smallest = int(task.counts.argmin())
        for code, size in task.shrinking():
            rows = task.rows(code)
            # Where the smallest class must itself shrink, it is measured against all the others.
            rivals = (
                np.flatnonzero(task.classes != code) if code == smallest else task.rows(smallest)
            )
            k = min(self.k_neighbors, len(rivals))
            if k < self.k_neighbors:
                rival = "the other classes" if code == smallest else task.name(smallest)
                task.warn(
                    "few_neighbors",
                    f"Rows are measured against {counted(k)} of {rival}, too few for "
                    f"k_neighbors={self.k_neighbors}. Collect more rows, or pass k_neighbors={k}.",
                )
            if self.version == 3:
                yield from self._shortlisted(task, code, size, rivals, k)
                continue
            if self.version == 1:
                distances = nearest_neighbors(points, k, of=rows, among=rivals).distances
            else:
                distances = farthest_distances(points, k, of=rows, among=rivals)
            yield Keep(rows[_least(distances, size)])

    def _shortlisted(
        self, task: Task, code: int, size: int, rivals: Ints, k: int
    ) -> Iterator[Keep]:
        points, rows = task.points(), task.rows(code)
        m = min(self.m_neighbors, len(rows))
        shortlist = np.unique(nearest_neighbors(points, m, of=rivals, among=rows).rows)
        distances = nearest_neighbors(points, k, of=shortlist, among=rivals).distances
        yield Keep(shortlist[_least(-distances, size)])
        if (short := size - len(shortlist)) > 0:
            task.warn(
                "short_shortlist",
                f"NearMiss-3 shortlisted {counted(len(shortlist))} of {task.name(code)}, so "
                f"version 1 chose the other {short:,}. Raise m_neighbors= to shortlist more.",
            )
            rest = np.setdiff1d(rows, shortlist)
            distances = nearest_neighbors(points, k, of=rest, among=rivals).distances
            yield Keep(rest[_least(distances, short)])


def _least(distances: Floats, count: int) -> Ints:
    """Return the ``count`` lines with the least sums. Ties go to the earlier."""
    sums: Floats = distances.sum(axis=1)
    # Only those that can be among them are sorted.
    lines = np.flatnonzero(sums <= np.sort(sums)[:count].max(initial=-np.inf))
    return lines[sums[lines].argsort(kind="stable")[:count]]
