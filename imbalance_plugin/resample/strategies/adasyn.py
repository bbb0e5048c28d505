from collections.abc import Iterator
from dataclasses import dataclass

from imbalance_plugin.plugins.smote_family import class_neighbors, interpolate, plain_smote
from imbalance_plugin.plugins.strategy import Edit
from imbalance_plugin.plugins.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn
from imbalance_plugin.resample.strategies.contested import contested_surroundings


@dataclass(kw_only=True)
class Adasyn(BuiltIn):
    """SMOTE that grows each row in proportion to the foreign rows among its neighbors.

    He, Bai, Garcia and Li (2008), "ADASYN: Adaptive Synthetic Sampling Approach for Imbalanced
    Learning".
    """

    k_neighbors: int = 5

    def edits(self, task: Task) -> Iterator[Edit]:
        for code, gain in task.growing():
            around = contested_surroundings(task, code, self.k_neighbors, option="k_neighbors")
            hardness = around.foreign.sum(axis=1)
            if not hardness.any():
                yield from plain_smote(
                    task, code, self.k_neighbors, because="has a neighbor of another class"
                )
                continue
            seeds = task.rows(code)[hardness > 0]
            neighbors = class_neighbors(task, code, self.k_neighbors, seeds)
            yield from interpolate(task, seeds, neighbors, gain, weights=hardness[hardness > 0])
