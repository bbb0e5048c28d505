from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from imbalance_plugin.arrays import Ints
from imbalance_plugin.plugins.strategy import Keep
from imbalance_plugin.plugins.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn
from imbalance_plugin.resample.strategies.enn import Rule, edited
from imbalance_plugin.threads import with_progress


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
            if len(rows) == before or has_gone_too_far(task, rows):
                break
        yield Keep(rows)


def has_gone_too_far(task: Task, rows: Ints) -> bool:
    sizes = np.bincount(task.classes[rows], minlength=len(task.counts))
    least = task.counts.min() if task.spared.any() else 1
    return bool(sizes.min() < least)
