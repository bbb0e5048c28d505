from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from imbalance_plugin.options import one_of, whole_number
from imbalance_plugin.plugins.smote_family import (
    class_neighbors,
    interpolate,
    plain_smote,
    surroundings,
)
from imbalance_plugin.plugins.strategy import Edit, Strategy
from imbalance_plugin.plugins.task import Task


@dataclass(kw_only=True)
class BorderlineSmote(Strategy):
    """SMOTE from the rows in danger: those with half or more, but not all, neighbors foreign.

    Han, Wang and Mao (2005), "Borderline-SMOTE: A New Over-Sampling Method in Imbalanced Data
    Sets Learning". Kind 2 also steps toward the nearest foreign row, less than half the way.
    """

    kind: Literal[1, 2] = 1
    k_neighbors: int = 5
    m_neighbors: int = 10

    def __post_init__(self) -> None:
        one_of("kind", self.kind, [1, 2])
        whole_number("k_neighbors", self.k_neighbors)
        whole_number("m_neighbors", self.m_neighbors)

    def edits(self, task: Task) -> Iterator[Edit]:
        for code, gain in task.growing():
            around = surroundings(task, code, self.m_neighbors)
            danger = np.flatnonzero(around.danger)
            if not len(danger):
                yield from plain_smote(task, code, self.k_neighbors, because="is in danger")
                continue
            seeds = task.rows(code)[danger]
            neighbors = class_neighbors(task, code, self.k_neighbors, seeds)
            reach = np.ones(neighbors.shape[1])
            if self.kind == 2:
                nearest_foreign = around.rows[danger, around.foreign[danger].argmax(axis=1)]
                neighbors = np.column_stack([neighbors, nearest_foreign])
                reach = np.append(reach, 0.5)
            yield from interpolate(task, seeds, neighbors, gain, reach=reach)
