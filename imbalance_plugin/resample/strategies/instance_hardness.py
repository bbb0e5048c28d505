from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from imbalance_plugin.arrays import Floats
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.plugins.strategy import Keep
from imbalance_plugin.plugins.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn, require_probabilities, seeded_copy
from imbalance_plugin.threads import parallel_map

_TREE_ROWS = 10_000


@dataclass(kw_only=True)
class InstanceHardness(BuiltIn):
    """Keep the rows whose class a cross-validated model is surest of.

    Smith, Martinez and Giraud-Carrier (2014), "An Instance Level Analysis of Data Complexity".
    ``model`` is a scikit-learn classifier with probabilities: by default a random forest, each of
    whose trees learns from 10,000 rows at most. Equally easy rows are chosen at random.
    """

    effect = "shrink"

    model: Any = None
    folds: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.folds < 2:
            raise ImbalanceError(f"folds must be 2 or more; got {self.folds}.")
        require_probabilities(self.model)

    def edits(self, task: Task) -> Iterator[Keep]:
        ease = self._ease(task)
        for code, size in task.shrinking():
            rows = task.rng.permutation(task.rows(code))
            yield Keep(rows[np.argsort(-ease[rows], kind="stable")[:size]])

    def _ease(self, task: Task) -> Floats:
        """Return the probability of each row's own class, by a model that did not see the row."""
        from sklearn import ensemble

        matrix, classes = task.points().matrix().clip(-1e30, 1e30), task.classes
        folds = min(self.folds, len(classes))
        fold_of = np.empty(len(classes), np.int64)
        fold_of[np.lexsort((task.rng.random(len(classes)), classes))] = (
            np.arange(len(classes)) % folds
        )
        seed = int(task.rng.integers(2**31))
        ease = np.zeros(len(classes))

        def score(fold: int) -> None:
            held_out = fold_of == fold
            capped = _TREE_ROWS if np.count_nonzero(~held_out) > _TREE_ROWS else None
            forest = ensemble.RandomForestClassifier(max_samples=capped)
            model = seeded_copy(forest if self.model is None else self.model, seed)
            model.fit(matrix[~held_out], classes[~held_out])
            own = model.classes_ == classes[held_out, None]
            ease[held_out] = (model.predict_proba(matrix[held_out]) * own).sum(axis=1)

        parallel_map(score, range(folds), progress="Folds")
        return ease
