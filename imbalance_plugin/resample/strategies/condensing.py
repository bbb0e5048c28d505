"""Cleaners that go by each row's nearest row of another class."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from imbalance_plugin.arrays import Ints
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.neighbors.search import has_nearer, nearest_neighbors
from imbalance_plugin.plugin_api.strategy import Keep
from imbalance_plugin.plugin_api.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn

_BLOCK_ROWS = 128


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


@dataclass(kw_only=True)
class OneSidedSelection(BuiltIn):
    """Drop the rows that one random row of their class already explains, then the Tomek links.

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
            rivals = nearest_rivals(task, code, rows)
            stays[rows] = ~has_nearer(task.points(), 1, of=rows, among=seeds, than=rivals)
            stays[seeds] = True
        yield Keep(without_links(task, np.flatnonzero(stays)))
