"""Edited nearest neighbors (ENN) and its variants, which remove rows unlike their neighbors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from imbalance_plugin.arrays import Ints
from imbalance_plugin.errors import counted
from imbalance_plugin.neighbors.search import has_nearer, nearest_neighbors
from imbalance_plugin.plugin_api.strategy import Keep
from imbalance_plugin.plugin_api.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn
from imbalance_plugin.threads import with_progress

Rule = Literal["all", "majority"]


@dataclass(kw_only=True)
class Enn(BuiltIn):
    """Remove the rows that have a neighbor of another class: edited nearest neighbors.

    Wilson (1972), "Asymptotic Properties of Nearest Neighbor Rules Using Edited Data". His own
    rule, ``"majority"``, is gentler: a row goes only if its neighbors vote for another class.
    """

    effect = "clean"

    k_neighbors: int = 3
    rule: Rule = "all"

    def edits(self, task: Task) -> Iterator[Keep]:
        yield Keep(edited(task, np.arange(len(task.classes)), self.k_neighbors, self.rule))


def edited(task: Task, rows: Ints, k_neighbors: int, rule: Rule) -> Ints:
    """Return the ``rows`` that are spared, or whose neighbors among ``rows`` share their class."""
    points, classes = task.points(), task.classes
    k = usable_neighbors(task, len(rows), k_neighbors)
    sizes = np.bincount(classes[rows], minlength=len(task.counts))
    stays = np.zeros(len(classes), bool)
    stays[rows] = task.spared[classes[rows]] | (sizes.max() == len(rows))
    undecided = rows[~stays[rows]]
    # A shortcut for a class with over a third of the rows, which changes no result: most of its
    # rows soon find k of their own class that are nearer than any row of another.
    for code in np.flatnonzero(~task.spared & (3 * sizes > len(rows)) & (sizes < len(rows))):
        own, others = rows[classes[rows] == code], rows[classes[rows] != code]
        enemies = nearest_neighbors(points, 1, of=own, among=others).rows[:, 0]
        stays[own] = has_nearer(points, k, of=own, among=own, than=enemies)
        settled = own if rule == "all" else own[stays[own]]
        undecided = undecided[~np.isin(undecided, settled)]
    if len(undecided):
        neighbors = classes[nearest_neighbors(points, k, of=undecided, among=rows).rows]
        verdicts = neighbors if rule == "all" else commonest(neighbors)[:, None]
        stays[undecided] = (verdicts == classes[undecided, None]).all(axis=1)
    return np.flatnonzero(stays)


def usable_neighbors(task: Task, rows: int, k_neighbors: int) -> int:
    if k_neighbors >= rows:
        task.warn(
            "few_neighbors",
            f"{task.name(0)} is among {counted(rows)}, too few for k_neighbors={k_neighbors}, so "
            f"{rows - 1} were used. Collect more rows, or pass k_neighbors={rows - 1}.",
        )
    return min(k_neighbors, rows - 1)


def commonest(votes: Ints) -> Ints:
    """Return the most common class code in each row of votes. The lowest code wins a tie."""
    votes = np.sort(votes, axis=1)
    counts = np.column_stack([(votes == vote[:, None]).sum(axis=1) for vote in votes.T])
    return np.asarray(votes[np.arange(len(votes)), counts.argmax(axis=1)])


@dataclass(kw_only=True)
class RepeatedEnn(BuiltIn):
    """Repeat ENN until it removes nothing, or a class has become smaller than the smallest was.

    Tomek (1976), "An Experiment with the Edited Nearest-Neighbor Rule".
    """

    effect = "clean"

    k_neighbors: int = 3
    rule: Rule = "all"
    max_rounds: int = 100

    def edits(self, task: Task) -> Iterator[Keep]:
        rows: Ints = np.arange(len(task.classes))
        for _ in with_progress(iter(range(self.max_rounds)), "Rounds"):
            before, rows = len(rows), edited(task, rows, self.k_neighbors, self.rule)
            if len(rows) == before or has_too_small_class(task, rows):
                break
        yield Keep(rows)


def has_too_small_class(task: Task, rows: Ints) -> bool:
    """Return whether a class is now smaller than the smallest was, or empty if none is spared."""
    sizes = np.bincount(task.classes[rows], minlength=len(task.counts))
    least = task.counts.min() if task.spared.any() else 1
    return bool(sizes.min() < least)


@dataclass(kw_only=True)
class AllKnn(BuiltIn):
    """Run ENN with one neighbor, then two, and so on, stopping as repeated ENN does.

    Tomek (1976), "An Experiment with the Edited Nearest-Neighbor Rule".
    """

    effect = "clean"

    k_neighbors: int = 3
    rule: Rule = "all"

    def edits(self, task: Task) -> Iterator[Keep]:
        rows: Ints = np.arange(len(task.classes))
        for k in range(1, self.k_neighbors + 1):
            rows = edited(task, rows, k, self.rule)
            if has_too_small_class(task, rows):
                break
        yield Keep(rows)


@dataclass(kw_only=True)
class NeighborhoodCleaning(BuiltIn):
    """ENN by majority, and also remove the neighbors that outvote a row of the smallest class.

    Laurikkala (2001), "Improving Identification of Difficult Small Classes by Balancing Class
    Distribution". A row of the smallest class is one of its own voters, as in imbalanced-learn.
    """

    effect = "clean"

    k_neighbors: int = 3

    def edits(self, task: Task) -> Iterator[Keep]:
        classes = task.classes
        k = usable_neighbors(task, len(classes), self.k_neighbors)
        spared_rows = np.flatnonzero(task.spared[classes])
        neighbors = nearest_neighbors(task.points(), k, of=spared_rows).rows
        outvoted = (
            commonest(classes[np.column_stack([spared_rows, neighbors[:, :-1]])])
            != classes[spared_rows]
        )
        rows = edited(task, np.arange(len(classes)), k, "majority")
        yield Keep(np.setdiff1d(rows, neighbors[outvoted]))
