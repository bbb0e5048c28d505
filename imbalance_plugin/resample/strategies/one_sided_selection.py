from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from imbalance_plugin.neighbors.nearer import has_nearer
from imbalance_plugin.plugins.strategy import Keep
from imbalance_plugin.plugins.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn
from imbalance_plugin.resample.strategies.condensed_nn import nearest_rivals
from imbalance_plugin.resample.strategies.tomek import without_links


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
