"""Local case-control sampling: importance sampling that favors the rows that are hard to predict.

A *pilot* model is fitted on a small sample. A row's *surprise* is the probability that the pilot
gives to the wrong classes. Rows are kept with a chance that grows with their surprise, and are
weighted by the inverse of that chance, so that weighted totals stay unbiased.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.plugin_api.strategy import Keep
from imbalance_plugin.plugin_api.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn, require_probabilities, seeded_copy
from imbalance_plugin.threads import one_openmp_thread, parallel_map

# This share of each row's chance is uniform. It bounds the weight of an easy row at about seven
# times that of an average one.
_UNIFORM_SHARE = 0.15
# The pilot's rows of each class, set by judgment: enough for trees, and quick to fit.
_FEWEST_PILOT_ROWS, _MOST_PILOT_ROWS = 200, 20_000
# Within those limits it takes this many times the smallest class, since a pilot with as few common
# rows as rare ones misjudges which are hard. On simulated tables, eight times as many kept about
# three points more of XGBoost's average precision than equal numbers did.
_TIMES_SMALLEST = 8
# More rows of each class, to estimate its mean surprise. The error is about 1% of their spread.
_EXTRA_ROWS = 10_000
_SAMPLE_CELLS = 2**23  # Bounds the pilot's sample at 64 MB of floats.
_SCORED_ROWS = 8192  # The rows that one thread scores at a time. It changes no result.


@dataclass(kw_only=True)
class LocalCaseControl(BuiltIn):
    """Keep the rows that surprise a pilot model most often, with weights that make up for it.

    Fithian and Hastie (2014), "Local Case-Control Sampling", with the uniform share and the weights
    of Wang, Zhang and Wang (2021), "Nonuniform Negative Sampling and Log Odds Correction with Rare
    Events Data". ``model`` is a scikit-learn classifier with probabilities, by default small
    boosted trees. It learns from a sample that favors the rare classes. It needs ``reweight=True``.
    """

    effect = "shrink"
    needs = "batches"

    model: Any = None

    def __post_init__(self) -> None:
        require_probabilities(self.model)

    def edits(self, task: Task) -> Iterator[Keep]:
        samples = {code: _PrioritySample(size) for code, size in task.shrinking() if size}
        if not samples:
            return
        pilot = _Pilot(task, self.model)
        for rows, points in task.batches():
            classes = task.classes[rows]
            importance = pilot.importance(points, classes)
            priority = importance / (1 - task.rng.random(len(rows)))
            for code, sample in samples.items():
                sample.offer(rows, importance, np.where(classes == code, priority, 0))
        for sample in samples.values():
            yield Keep(*sample.rows_and_weights())


class _Pilot:
    """A model fitted on a small sample, which scores how important each row is to keep."""

    def __init__(self, task: Task, model: Any) -> None:
        from sklearn import ensemble

        most = max(_FEWEST_PILOT_ROWS, _SAMPLE_CELLS // (len(task.features) * len(task.counts)))
        wanted = _TIMES_SMALLEST * task.counts.min()
        each = np.clip(wanted, _FEWEST_PILOT_ROWS, min(most, _MOST_PILOT_ROWS))
        drawn = [
            task.rng.permutation(np.concatenate([*task.draw(code, size)]))
            for code, size in enumerate(np.minimum(task.counts, min(most, each + _EXTRA_ROWS)))
        ]
        rows = np.concatenate(drawn)
        trains = np.concatenate([np.arange(len(part)) < each for part in drawn])
        points, classes = task.points(rows), task.classes[rows]

        if model is None:
            # A small model is enough, since the weights correct for a poor pilot.
            model = ensemble.HistGradientBoostingClassifier(
                max_iter=30, learning_rate=0.2, max_leaf_nodes=12, early_stopping=False
            )
        self._scaling = points[trains].standardized()
        self._model = seeded_copy(model, int(task.rng.integers(2**31)))
        with one_openmp_thread():
            self._model.fit(points[trains].matrix(self._scaling), classes[trains])
        self._prior_correction = task.counts / np.bincount(classes[trains])
        self._mean = np.bincount(classes, self._surprise(points, classes)) / np.bincount(classes)

    def importance(self, points: Points, classes: Ints) -> Floats:
        """Return numbers above 0 that average about 1 within each class."""
        relative = self._surprise(points, classes) / np.maximum(self._mean, 1e-12)[classes]
        return (1 - _UNIFORM_SHARE) * relative + _UNIFORM_SHARE

    def _surprise(self, points: Points, classes: Ints) -> Floats:
        """Return the predicted probability that each row is not of its true class."""

        def score(start: int) -> Floats:
            rows = slice(start, start + _SCORED_ROWS)
            with one_openmp_thread():
                odds = self._model.predict_proba(points[rows].matrix(self._scaling))
            odds = odds * self._prior_correction
            return np.asarray(1 - odds[np.arange(len(odds)), classes[rows]] / odds.sum(axis=1))

        return np.concatenate(parallel_map(score, range(0, len(points), _SCORED_ROWS)))


class _PrioritySample:
    """Exactly ``size`` rows of a stream, each with a chance in proportion to its importance.

    Duffield, Lund and Thorup (2007), "Priority Sampling for Estimation of Arbitrary Subset Sums".
    The rows of highest priority stay. The next highest priority is the threshold, and a row's
    chance was its importance divided by that threshold, or 1 if that is less.
    """

    def __init__(self, size: int) -> None:
        self._size, self._threshold, self._count = size, 0.0, 0
        self._parts: list[tuple[Any, ...]] = []

    def offer(self, rows: Ints, importance: Floats, priority: Floats) -> None:
        passing = np.flatnonzero(priority > self._threshold)
        self._parts.append((rows[passing], importance[passing], priority[passing]))
        self._count += len(passing)
        if self._count > 2 * self._size:
            self._cut()

    def rows_and_weights(self) -> tuple[Ints, Floats]:
        self._cut()
        rows, importance, _ = self._parts[0]
        return rows, np.maximum(1, self._threshold / importance)

    def _cut(self) -> None:
        rows, importance, priority = map(np.concatenate, zip(*self._parts, strict=True))
        order = np.argsort(-priority, kind="stable")
        if len(order) > self._size:
            self._threshold = priority[order[self._size]]
        best = order[: self._size]
        self._parts, self._count = [(rows[best], importance[best], priority[best])], len(best)
