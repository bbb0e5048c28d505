from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from imbalance_plugin.arrays import Ints
from imbalance_plugin.plugins.strategy import Keep
from imbalance_plugin.plugins.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn
from imbalance_plugin.resample.strategies.enn import Rule, edited
from imbalance_plugin.resample.strategies.repeated_enn import has_gone_too_far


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
            if has_gone_too_far(task, rows):
                break
        yield Keep(rows)
