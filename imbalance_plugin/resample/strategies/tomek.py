from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from imbalance_plugin.arrays import Ints
from imbalance_plugin.neighbors.nearer import has_nearer
from imbalance_plugin.neighbors.search import nearest_neighbors
from imbalance_plugin.plugins.strategy import Keep
from imbalance_plugin.plugins.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn


@dataclass(kw_only=True)
class Tomek(BuiltIn):
    """Remove the rows of Tomek links: pairs of two classes that are each other's nearest.

    Tomek (1976), "Two Modifications of CNN".
    """

    effect = "clean"

    def edits(self, task: Task) -> Iterator[Keep]:
        yield Keep(without_links(task, np.arange(len(task.classes))))


def without_links(task: Task, rows: Ints) -> Ints:
    """Return those of ``rows`` that are in no link among them."""
    points, classes = task.points(), task.classes
    # Every link has an end outside the largest class, so that class need not be searched.
    ends = rows[classes[rows] != np.bincount(classes[rows]).argmax()]
    partners = nearest_neighbors(points, 1, of=ends, among=rows).rows[:, 0]
    foreign = classes[ends] != classes[partners]
    ends, partners = ends[foreign], partners[foreign]
    linked = ~has_nearer(points, 1, of=partners, among=rows, than=ends)
    return rows[~np.isin(rows, [ends[linked], partners[linked]])]
