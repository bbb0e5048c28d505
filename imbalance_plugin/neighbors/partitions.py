"""Approximate search: the exact one, held to the k-means partitions nearest a query's own.

How many rows to look at is measured and not guessed. A sample of the queries is searched exactly,
and the budget is what it would have taken to find 98% of their neighbors. Data without clusters
thus gets the same recall, and less of a gain.
"""

from __future__ import annotations

import numpy as np

from imbalance_plugin.arrays import Ints
from imbalance_plugin.neighbors import tiles
from imbalance_plugin.neighbors.clusters import cluster
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.neighbors.settings import Runner

_PARTITION_ROWS = 1500
_MOST_PARTITIONS = 1000
_TRIAL_QUERIES = 2000
_RECALL = 0.98
_JOB_CANDIDATES = 2**24


def suits(queries: int, candidates: int, k: int) -> bool:
    """Tell whether partitioning costs less than it can save."""
    return queries > 5 * _TRIAL_QUERIES and candidates > 10 * max(_PARTITION_ROWS, k)


def search(points: Points, queries: Ints, candidates: Ints, k: int, run: Runner) -> tiles.Found:
    """Return the rows and squared distances of ``k`` near candidates for each query."""
    from scipy import spatial

    rng = np.random.default_rng(0)  # Fixed, so that the result depends on the points alone.
    count = min(_MOST_PARTITIONS, len(candidates) // _PARTITION_ROWS)
    home, centers = cluster(points.matrix(), count, rng)
    # skipped[a, b]: how many candidates lie in partitions that are nearer to a than b is.
    order = spatial.distance.cdist(centers, centers).argsort(axis=1, kind="stable")
    sizes = np.bincount(home[candidates], minlength=len(centers))[order]
    skipped = np.empty_like(sizes)
    np.put_along_axis(skipped, order, sizes.cumsum(axis=1) - sizes, axis=1)

    trial = rng.choice(queries, _TRIAL_QUERIES, replace=False)
    true_neighbors, _ = tiles.search(points, trial, candidates, k)
    needed = skipped[home[trial, None], home[true_neighbors]][true_neighbors != trial[:, None]]
    budget = max(k, np.quantile(needed, _RECALL) if len(needed) else 0)

    rows, squared = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
    homes, candidate_homes = home[queries], home[candidates]
    partitions = np.unique(homes)
    at_once = max(1, int(_JOB_CANDIDATES // (budget + _PARTITION_ROWS)))
    for first in range(0, len(partitions), at_once):
        wave = partitions[first : first + at_once]
        places = [np.flatnonzero(homes == partition) for partition in wave]
        jobs = [
            (queries[place], candidates[(skipped[partition] <= budget)[candidate_homes]])
            for partition, place in zip(wave, places, strict=True)
        ]
        for place, found in zip(places, run(tiles.search, points, jobs, k), strict=True):
            rows[place], squared[place] = found
    return rows, squared
