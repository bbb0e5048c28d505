from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from imbalance_plugin.arrays import Ints
from imbalance_plugin.errors import counted
from imbalance_plugin.neighbors.nearer import has_nearer
from imbalance_plugin.neighbors.search import nearest_neighbors
from imbalance_plugin.plugins.strategy import Keep
from imbalance_plugin.plugins.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn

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
    """Return those of ``rows`` that are spared, or agree with their neighbors among them."""
    points, classes = task.points(), task.classes
    k = usable_neighbors(task, len(rows), k_neighbors)
    sizes = np.bincount(classes[rows], minlength=len(task.counts))
    stays = np.zeros(len(classes), bool)
    stays[rows] = task.spared[classes[rows]] | (sizes.max() == len(rows))
    undecided = rows[~stays[rows]]
    # In a large class, most rows soon meet k of their own that are nearer than any foreign row.
    for code in np.flatnonzero(~task.spared & (3 * sizes > len(rows)) & (sizes < len(rows))):
        own, foreign = rows[classes[rows] == code], rows[classes[rows] != code]
        rivals = nearest_neighbors(points, 1, of=own, among=foreign).rows[:, 0]
        stays[own] = has_nearer(points, k, of=own, among=own, than=rivals)
        settled = own if rule == "all" else own[stays[own]]
        undecided = undecided[~np.isin(undecided, settled)]
    if len(undecided):
        around = classes[nearest_neighbors(points, k, of=undecided, among=rows).rows]
        verdicts = around if rule == "all" else commonest(around)[:, None]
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
    """Return the commonest code in each line. Ties go to the lowest."""
    votes = np.sort(votes, axis=1)
    tallies = np.column_stack([(votes == vote[:, None]).sum(axis=1) for vote in votes.T])
    return np.asarray(votes[np.arange(len(votes)), tallies.argmax(axis=1)])
