"""Tomek links and condensing: cleaning strategies that compare each row with its nearest enemy.

A row's *nearest enemy* is the nearest row of another class. A nearest-neighbor classifier gets a
row right if a kept row of its own class is nearer than that.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from imbalance_plugin.arrays import Ints
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.neighbors.search import has_nearer, nearest_neighbors
from imbalance_plugin.plugin_api.strategy import Keep
from imbalance_plugin.plugin_api.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn

_BLOCK_ROWS = 128  # Rows that are visited between two searches. It changes no result.


@dataclass(kw_only=True)
class Tomek(BuiltIn):
    """Remove Tomek links: two rows of different classes that are each other's nearest neighbor.

    Tomek (1976), "Two Modifications of CNN".
    """

    effect = "clean"

    def edits(self, task: Task) -> Iterator[Keep]:
        yield Keep(without_links(task, np.arange(len(task.classes))))


def without_links(task: Task, rows: Ints) -> Ints:
    """Return the ``rows`` that are not in a Tomek link with another of them."""
    points, classes = task.points(), task.classes
    # Every link has an end outside the largest class, so that class need not be searched.
    ends = rows[classes[rows] != np.bincount(classes[rows]).argmax()]
    partners = nearest_neighbors(points, 1, of=ends, among=rows).rows[:, 0]
    is_mixed = classes[ends] != classes[partners]
    ends, partners = ends[is_mixed], partners[is_mixed]
    linked = ~has_nearer(points, 1, of=partners, among=rows, than=ends)
    return rows[~np.isin(rows, [ends[linked], partners[linked]])]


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
            enemies = nearest_enemies(task, int(code), waiting)
            while len(waiting):
                stored = _added_to_store(points, waiting[:_BLOCK_ROWS], enemies[:_BLOCK_ROWS])
                yield Keep(stored)
                waiting, enemies = waiting[_BLOCK_ROWS:], enemies[_BLOCK_ROWS:]
                wrong = ~has_nearer(points, 1, of=waiting, among=stored, than=enemies)
                waiting, enemies = waiting[wrong], enemies[wrong]


def nearest_enemies(task: Task, code: int, rows: Ints) -> Ints:
    """Return each row's nearest row in the spared classes, or in any other if none is spared."""
    enemies = task.spared[task.classes] if task.spared.any() else task.classes != code
    return nearest_neighbors(task.points(), 1, of=rows, among=enemies).rows[:, 0]


def _added_to_store(points: Points, rows: Ints, enemies: Ints) -> Ints:
    """Visit in order the rows that the store misclassifies, and return those that join it."""
    bounds = points.squared_distances(rows, enemies)
    stored = []
    while len(rows):
        stored.append(rows[0])
        distances = points.squared_distances(rows, np.full(len(rows), rows[0]))
        wrong = (distances > bounds) | ((distances == bounds) & (enemies < rows[0]))
        wrong[0] = False
        rows, enemies, bounds = rows[wrong], enemies[wrong], bounds[wrong]
    return np.array(stored)


@dataclass(kw_only=True)
class OneSidedSelection(BuiltIn):
    """Drop the rows that a random row of their class classifies correctly, then the Tomek links.

    Kubat and Matwin (1997), "Addressing the Curse of Imbalanced Training Sets: One-Sided
    Selection". ``n_seeds`` is how many random rows stand for each class.
    """

    effect = "clean"

    n_seeds: int = 1

    def edits(self, task: Task) -> Iterator[Keep]:
        stays = task.spared[task.classes]
        for code in map(int, np.flatnonzero(~task.spared)):
            rows = task.rows(code)
            seeds = task.rng.choice(rows, min(self.n_seeds, len(rows)), replace=False)
            enemies = nearest_enemies(task, code, rows)
            stays[rows] = ~has_nearer(task.points(), 1, of=rows, among=seeds, than=enemies)
            stays[seeds] = True
        yield Keep(without_links(task, np.flatnonzero(stays)))
