from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from imbalance_plugin.arrays import Ints
from imbalance_plugin.neighbors.clusters import cluster
from imbalance_plugin.neighbors.ranking import exact_distances
from imbalance_plugin.neighbors.search import nearest_neighbors
from imbalance_plugin.plugins.smote_family import (
    interpolate,
    plain_smote,
)
from imbalance_plugin.plugins.strategy import Edit
from imbalance_plugin.plugins.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn

_MEASURED_ROWS = 200


@dataclass(kw_only=True)
class KMeansSmote(BuiltIn):
    """SMOTE inside the clusters that a class dominates, most of all in the sparse ones.

    Douzas, Bacao and Last (2018), "Improving Imbalanced Learning Through a Heuristic Oversampling
    Method Based on k-means and SMOTE". A cluster counts if the class has ``min_share`` of its
    rows, and two or more. ``density_exponent`` defaults to the number of features.
    """

    n_clusters: int = 8
    k_neighbors: int = 5
    min_share: float = 0.5
    density_exponent: float | None = None

    def edits(self, task: Task) -> Iterator[Edit]:
        points = task.points()
        clusters, _ = cluster(points.matrix(), self.n_clusters, task.rng)
        cluster_sizes = np.bincount(clusters)
        for code, gain in task.growing():
            rows = task.rows(code)
            groups = [rows[clusters[rows] == number] for number in range(len(cluster_sizes))]
            groups = [
                group
                for group, size in zip(groups, cluster_sizes, strict=True)
                if len(group) >= max(2, self.min_share * size)
            ]
            sparsity = np.array([self._log_sparsity(task, group) for group in groups])
            if not np.isfinite(sparsity).any():
                because = f"is in a cluster where it has min_share={self.min_share} and rows differ"
                yield from plain_smote(task, code, self.k_neighbors, because=because)
                continue
            shares = task.spread(len(groups), gain, np.exp(sparsity - sparsity.max()))
            gains = np.sum([np.bincount(part, minlength=len(groups)) for part in shares], axis=0)
            for group, group_gain in zip(groups, gains, strict=True):
                k = min(self.k_neighbors, len(group) - 1)
                neighbors = nearest_neighbors(points, k, of=group, among=group).rows
                yield from interpolate(task, group, neighbors, int(group_gain))

    def _log_sparsity(self, task: Task, group: Ints) -> float:
        """The logarithm of (mean distance) ^ exponent / rows, which itself could overflow."""
        measured = group[:: -(-len(group) // _MEASURED_ROWS)]
        first, second = np.triu_indices(len(measured), 1)
        mean = np.sqrt(exact_distances(task.points(), measured[first], measured[second])).mean()
        exponent = len(task.features) if self.density_exponent is None else self.density_exponent
        return float(exponent * np.log(mean) - np.log(len(group))) if mean else -np.inf
