from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from imbalance_plugin.errors import counted
from imbalance_plugin.neighbors.encoding import inverse
from imbalance_plugin.plugins.strategy import Edit, Shift
from imbalance_plugin.plugins.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn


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
            for chosen in task.spread(len(rows), gain):
                noise = task.rng.standard_normal((len(chosen), columns), np.float32)
                yield Shift(rows[chosen], noise * bandwidth)


def warn_of_copies(task: Task, code: int) -> None:
    task.warn(
        "copied_rows",
        f"{task.name(code)} has {counted(task.counts[code])} and no numeric feature that varies, "
        "so its new rows are copies. Add numeric features, or use oversample.",
    )
