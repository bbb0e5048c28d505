from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from imbalance_plugin.errors import counted
from imbalance_plugin.neighbors.clusters import cluster
from imbalance_plugin.plugins.strategy import Edit, Keep, Shift
from imbalance_plugin.plugins.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn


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
