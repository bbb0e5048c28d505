from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from imbalance_plugin.plugins.smote_family import (
    class_neighbors,
)
from imbalance_plugin.plugins.strategy import Edit, Shift
from imbalance_plugin.plugins.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn
from imbalance_plugin.resample.strategies.rose import warn_of_copies

_HELD_NUMBERS = 2**18


@dataclass(kw_only=True)
class Mgs(BuiltIn):
    """Draw rows from a Gaussian fitted to each row and its neighbors.

    Multivariate Gaussian SMOTE, from Sakho, Malherbe and Scornet (2024), "Do We Need Rebalancing
    Strategies?". ``k_neighbors`` defaults to one more than the number of numeric features.
    """

    needs = "grown"

    k_neighbors: int | None = None

    def edits(self, task: Task) -> Iterator[Edit]:
        numbers = task.points().numbers
        columns = numbers.shape[1]
        for code, gain in task.growing():
            rows = task.rows(code)
            k = self.k_neighbors or max(1, min(columns + 1, len(rows) - 1))
            around = np.column_stack([rows, class_neighbors(task, code, k)])
            if not columns:
                warn_of_copies(task, code)
            size = around.shape[1]
            step = max(1, _HELD_NUMBERS // (size * max(1, columns)))
            for chosen in task.spread(len(rows), gain):
                # A sum of the points with centered normal weights has their covariance, and
                # adding 1 / size to each weight moves it to their mean.
                weights = task.rng.standard_normal((len(chosen), 1, size)) / np.sqrt(size)
                weights += 1 / size - weights.mean(axis=2, keepdims=True)
                offsets = np.empty((len(chosen), 1, columns))
                for first in range(0, len(chosen), step):
                    part = slice(first, first + step)
                    seeds, places = np.unique(chosen[part], return_inverse=True)
                    gaps = np.nan_to_num(numbers[around[seeds]] - numbers[rows[seeds], None])
                    np.matmul(weights[part], gaps[places], out=offsets[part])
                yield Shift(rows[chosen], offsets[:, 0])
