from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from imbalance_plugin.arrays import Ints
from imbalance_plugin.plugins.smote_family import (
    class_neighbors,
    interpolate,
)
from imbalance_plugin.plugins.strategy import Blend, Edit
from imbalance_plugin.plugins.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn


@dataclass(kw_only=True)
class Smote(BuiltIn):
    """Add rows on the lines between neighbors of one class.

    Chawla, Bowyer, Hall and Kegelmeyer (2002), "SMOTE: Synthetic Minority Over-sampling
    Technique". With ``categorical="vote"``, each category is the commonest among the source's
    neighbors, as in their SMOTE-NC and SMOTE-N.
    """

    needs = "grown"

    k_neighbors: int = 5
    categorical: Literal["nearer", "vote"] = "nearer"

    def edits(self, task: Task) -> Iterator[Edit]:
        for code, gain in task.growing():
            rows = task.rows(code)
            neighbors = class_neighbors(task, code, self.k_neighbors)
            for edit in interpolate(task, rows, neighbors, gain):
                if self.categorical == "vote" and task.categorical and isinstance(edit, Blend):
                    voters = neighbors[np.searchsorted(rows, edit.source)]
                    yield Blend(edit.source, edit.neighbor, edit.step, _winners(task, voters))
                else:
                    yield edit


def _winners(task: Task, voters: Ints) -> Ints:
    """Return, for each line of voters and each category, a voter with the commonest level."""
    # Ties go to a random voter, the same for every category, which keeps real pairs together.
    voters = task.rng.permuted(voters, axis=1)
    winners = []
    for codes in task.points().categories.T:
        levels = codes[voters]
        votes = np.column_stack([(levels == level[:, None]).sum(axis=1) for level in levels.T])
        winners.append(voters[np.arange(len(voters)), votes.argmax(axis=1)])
    return np.column_stack(winners)
