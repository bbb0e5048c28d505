from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from imbalance_plugin.plugins.smote_family import class_neighbors, interpolate, plain_smote
from imbalance_plugin.plugins.strategy import Edit
from imbalance_plugin.plugins.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn
from imbalance_plugin.resample.strategies.contested import contested_surroundings


@dataclass(kw_only=True)
class BorderlineSmote(BuiltIn):
    """SMOTE from the rows in danger: those with half or more, but not all, neighbors foreign.

    Han, Wang and Mao (2005), "Borderline-SMOTE: A New Over-Sampling Method in Imbalanced Data
    Sets Learning". Kind 2 also steps toward the nearest foreign row, less than half the way.
    """

    kind: Literal[1, 2] = 1
    k_neighbors: int = 5
    m_neighbors: int = 10

    def edits(self, task: Task) -> Iterator[Edit]:
        for code, gain in task.growing():
            around = contested_surroundings(task, code, self.m_neighbors, option="m_neighbors")
            danger = np.flatnonzero(around.danger)
            if not len(danger):
                yield from plain_smote(
                    task, code, self.k_neighbors, because="lies on the border with another class"
                )
                continue
            seeds = task.rows(code)[danger]
            neighbors = class_neighbors(task, code, self.k_neighbors, seeds)
            reach = np.ones(neighbors.shape[1])
            if self.kind == 2:
                nearest_foreign = around.rows[danger, around.foreign[danger].argmax(axis=1)]
                neighbors = np.column_stack([neighbors, nearest_foreign])
                reach = np.append(reach, 0.5)
            yield from interpolate(task, seeds, neighbors, gain, reach=reach)
