"""Strategies that grow a class by adding noise to its rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from imbalance_plugin.columns.rules.domains import spikes
from imbalance_plugin.columns.rules.evidence import tally
from imbalance_plugin.errors import counted
from imbalance_plugin.neighbors.encoding import inverse
from imbalance_plugin.plugin_api.smote_family import class_neighbors
from imbalance_plugin.plugin_api.strategy import Edit, Shift
from imbalance_plugin.plugin_api.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn

_HELD_NUMBERS = 2**18  # Bounds the memory of one block, and changes no result.
_DRAWN_NUMBERS = 2**16  # So much noise stays in the cache until it is recorded. It sets only speed.


@dataclass(kw_only=True)
class Rose(BuiltIn):
    """Copy rows and add Gaussian noise to their numbers: a smoothed bootstrap.

    Menardi and Torelli (2014), "Training and Assessing Classification Rules with Imbalanced
    Data". ``shrinkage`` multiplies the bandwidth, which follows Silverman's rule for each class.
    """

    needs = "grown"

    shrinkage: float = 1.0

    def edits(self, task: Task) -> Iterator[Edit]:
        for code, gain in task.growing():
            rows = task.rows(code)
            spread = inverse(task.points(rows).standardized().weights)
            if not spread.any():
                warn_of_copies(task, code)
            columns = len(spread)
            silverman = (4 / ((columns + 2) * len(rows))) ** (1 / (columns + 4))
            bandwidth = self.shrinkage * silverman * spread
            step = max(1, _DRAWN_NUMBERS // max(1, columns))
            for chosen in task.spread(len(rows), gain):
                for seeds in np.split(rows[chosen], range(step, len(chosen), step)):
                    noise = task.rng.standard_normal((len(seeds), columns), np.float32)
                    yield Shift(seeds, noise * bandwidth)


def warn_of_copies(task: Task, code: int) -> None:
    task.warn(
        "copied_rows",
        f"{task.name(code)} has {counted(task.counts[code])} and no numeric feature that varies, "
        "so its new rows are copies. Add numeric features, or use oversample.",
    )


@dataclass(kw_only=True)
class Mgs(BuiltIn):
    """Draw rows from a Gaussian fitted to each row and its neighbors.

    Multivariate Gaussian SMOTE, from Sakho, Malherbe and Scornet (2024), "Do We Need Rebalancing
    Strategies?". ``k_neighbors`` defaults to one more than the number of numeric features.
    """

    needs = "grown"

    k_neighbors: int | None = None

    def edits(self, task: Task) -> Iterator[Edit]:
        numbers = task.points().numbers.copy()
        columns = numbers.shape[1]
        for code, gain in task.growing():
            rows = task.rows(code)
            k = self.k_neighbors or max(1, min(columns + 1, len(rows) - 1))
            around = np.column_stack([rows, class_neighbors(task, code, k)])
            if not columns:
                warn_of_copies(task, code)
            # A spike, such as an excess of zeros, is copied, so leave it out of the covariance.
            for column in numbers.T:
                if found := spikes(*tally(column[rows])):
                    column[rows[np.isin(column[rows], found)]] = np.nan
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
