"""Undersampling by prototype selection or generation: NearMiss, centroids and instance hardness."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.columns.encoding import FARTHEST
from imbalance_plugin.errors import ImbalanceError, counted
from imbalance_plugin.neighbors.partitions import cluster
from imbalance_plugin.neighbors.search import farthest_distances, nearest_neighbors
from imbalance_plugin.plugin_api.strategy import Edit, Keep, Shift
from imbalance_plugin.plugin_api.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn, require_probabilities, seeded_copy
from imbalance_plugin.threads import parallel_map

# Each tree of the default forest learns from at most this many rows, which bounds its time.
_TREE_ROWS = 10_000


@dataclass(kw_only=True)
class NearMiss(BuiltIn):
    """Keep the rows that lie closest to the smallest class.

    Zhang and Mani (2003), "kNN Approach to Unbalanced Data Distributions". Version 1 keeps those
    with the least mean distance to their ``k_neighbors`` nearest rows of that class, and version 2
    to their farthest. Version 3 shortlists the ``m_neighbors`` nearest to each of its rows, and
    keeps the most distant of those.
    """

    effect = "shrink"

    version: Literal[1, 2, 3] = 1
    k_neighbors: int = 3
    m_neighbors: int = 3

    def edits(self, task: Task) -> Iterator[Keep]:
        points = task.points()
        smallest = int(task.counts.argmin())
        for code, size in task.shrinking():
            rows = task.rows(code)
            # Where the smallest class must itself shrink, it is measured against all the others.
            reference = (
                np.flatnonzero(task.classes != code) if code == smallest else task.rows(smallest)
            )
            k = min(self.k_neighbors, len(reference))
            if k < self.k_neighbors:
                whose = "the other classes" if code == smallest else task.name(smallest)
                task.warn(
                    "few_neighbors",
                    f"Rows are measured against {counted(k)} of {whose}, too few for "
                    f"k_neighbors={self.k_neighbors}. Collect more rows, or pass k_neighbors={k}.",
                )
            if self.version == 3:
                yield from self._shortlisted(task, code, size, reference, k)
                continue
            if self.version == 1:
                distances = nearest_neighbors(points, k, of=rows, among=reference).distances
            else:
                distances = farthest_distances(points, k, of=rows, among=reference)
            yield Keep(rows[_least(distances, size)])

    def _shortlisted(
        self, task: Task, code: int, size: int, reference: Ints, k: int
    ) -> Iterator[Keep]:
        points, rows = task.points(), task.rows(code)
        m = min(self.m_neighbors, len(rows))
        shortlist = np.unique(nearest_neighbors(points, m, of=reference, among=rows).rows)
        distances = nearest_neighbors(points, k, of=shortlist, among=reference).distances
        yield Keep(shortlist[_least(-distances, size)])
        if (short := size - len(shortlist)) > 0:
            task.warn(
                "short_shortlist",
                f"NearMiss-3 shortlisted {counted(len(shortlist))} of {task.name(code)}, so "
                f"version 1 chose the other {short:,}. Raise m_neighbors= to shortlist more.",
            )
            rest = np.setdiff1d(rows, shortlist)
            distances = nearest_neighbors(points, k, of=rest, among=reference).distances
            yield Keep(rest[_least(distances, short)])


def _least(distances: Floats, count: int) -> Ints:
    """Return the ``count`` rows of distances with the smallest sums. The earlier row wins a tie."""
    sums: Floats = distances.sum(axis=1)
    # Only those that can be among them are sorted.
    rows = np.flatnonzero(sums <= np.sort(sums)[:count].max(initial=-np.inf))
    return rows[sums[rows].argsort(kind="stable")[:count]]


@dataclass(kw_only=True)
class ClusterCentroids(BuiltIn):
    """Replace each larger class by the centers of its k-means clusters.

    Lin, Tsai, Hu and Jhang (2017), "Clustering-based Undersampling in Class-imbalanced Data". A
    center has its cluster's mean numbers, and all else from the row nearest to it. With
    ``center="nearest"``, that row is kept as it is.
    """

    effect = "shrink"

    center: Literal["mean", "nearest"] = "mean"

    def edits(self, task: Task) -> Iterator[Edit]:
        for code, size in task.shrinking():
            if not size:
                continue
            rows = task.rows(code)
            points = task.points(rows)
            matrix = points.matrix()
            clusters, centers = cluster(matrix, size, task.rng)
            order = np.lexsort((((matrix - centers[clusters]) ** 2).sum(axis=1), clusters))
            starts = np.searchsorted(clusters[order], np.arange(len(centers)))
            nearest = order[starts]
            if self.center == "nearest" or not points.numbers.shape[1]:
                yield Keep(rows[nearest])
            else:
                gaps = points.numbers[order] - points.numbers[nearest][clusters[order]]
                known = np.add.reduceat(~np.isnan(gaps), starts, dtype=np.int64)
                totals = np.add.reduceat(np.nan_to_num(gaps), starts)
                yield Shift(rows[nearest], totals / np.maximum(known, 1))
            if short := size - len(centers):
                task.warn(
                    "few_clusters",
                    f"{task.name(code)} has rows alike enough to form only "
                    f"{counted(len(centers), 'cluster')}, so {counted(short)} were kept at random "
                    "beside their centers. Add features that tell the rows apart.",
                )
                yield Keep(task.rng.choice(np.delete(rows, nearest), short, replace=False))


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

        matrix, classes = task.points().matrix().clip(-FARTHEST, FARTHEST), task.classes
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
