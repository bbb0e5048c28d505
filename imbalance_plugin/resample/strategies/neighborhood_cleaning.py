from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from imbalance_plugin.neighbors.search import nearest_neighbors
from imbalance_plugin.plugins.strategy import Keep
from imbalance_plugin.plugins.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn
from imbalance_plugin.resample.strategies.enn import commonest, edited, usable_neighbors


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
        guarded = np.flatnonzero(task.spared[classes])
        around = nearest_neighbors(task.points(), k, of=guarded).rows
        outvoted = (
            commonest(classes[np.column_stack([guarded, around[:, :-1]])]) != classes[guarded]
        )
        rows = edited(task, np.arange(len(classes)), k, "majority")
        yield Keep(np.setdiff1d(rows, around[outvoted]))
