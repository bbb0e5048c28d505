"""The surroundings of a class, found sooner for a strategy that needs less of them."""

import numpy as np

from imbalance_plugin.neighbors.nearer import nearest_or_outsiders
from imbalance_plugin.plugins.smote_family import Surroundings, surroundings
from imbalance_plugin.plugins.task import Task


def contested_surroundings(task: Task, code: int, count: int, *, option: str) -> Surroundings:
    """Like `surroundings`, but ``rows`` means nothing where all of a row's neighbors are foreign.

    Many rows of a rare class are such, and their search can end early.
    """
    members = task.rows(code)
    if len(members) <= count:
        return surroundings(task, code, count, option=option)
    rows = nearest_or_outsiders(task.points(), count, members=members)
    return Surroundings(rows, ~np.isin(rows, members))
