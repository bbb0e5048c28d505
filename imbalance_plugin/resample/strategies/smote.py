from collections.abc import Iterator
from dataclasses import dataclass

from imbalance_plugin.options import whole_number
from imbalance_plugin.plugins.smote_family import class_neighbors, interpolate
from imbalance_plugin.plugins.strategy import Edit, Strategy
from imbalance_plugin.plugins.task import Task


@dataclass(kw_only=True)
class Smote(Strategy):
    """Add rows on the lines between neighbors of one class.

    Chawla, Bowyer, Hall and Kegelmeyer (2002), "SMOTE: Synthetic Minority Over-sampling
    Technique".
    """

    needs = "grown"

    k_neighbors: int = 5

    def __post_init__(self) -> None:
        whole_number("k_neighbors", self.k_neighbors)

    def edits(self, task: Task) -> Iterator[Edit]:
        for code, gain in task.growing():
            neighbors = class_neighbors(task, code, self.k_neighbors)
            yield from interpolate(task, task.rows(code), neighbors, gain)
