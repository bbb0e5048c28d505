"""Approximate search by an inverted file index: look only in the nearest k-means partitions.

The number of candidates to look at is calibrated. A sample of the queries is searched exactly, and
the budget is what it would have taken to find 98% of their neighbors. Data without clusters thus
gets the same recall, and less of a speed-up.
"""

from __future__ import annotations

import numpy as np

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.neighbors import tiles
from imbalance_plugin.neighbors.estimates import Estimates
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.neighbors.settings import Runner
from imbalance_plugin.threads import one_openmp_thread, parallel_map

# Partitions are large enough for brute force to run at full speed in each, and few enough that the
# distances between all their centers are cheap. The recall is calibrated for whatever they are.
_PARTITION_ROWS = 1500
_MOST_PARTITIONS = 1000
# Enough to measure a recall of 98% to within 0.6 points.
_TRIAL_QUERIES = 2000
# The share of the true neighbors that `approximate=True` is documented to find.
_RECALL = 0.98
# Bounds the memory of the candidate lists that are held at once.
_JOB_CANDIDATES = 2**24

# k-means is fitted on at least this many rows, and enough for each cluster to place its center.
_FITTED_ROWS = 5_000
_FITTED_ROWS_PER_CLUSTER = 50
_MOST_SPREAD_STARTS = 64  # k-means++ costs more than the fit itself for many clusters.
# The clusters need only be roughly right, and later iterations move the centers little.
_ITERATIONS = 20
# Distances to centers computed at a time: 1 MiB, which fits in a CPU cache.
_BLOCK_CELLS = 2**17


def suits(queries: int, candidates: int, k: int) -> bool:
    """Return whether there are enough rows to repay the trial search and the clustering."""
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


def cluster(matrix: Floats, count: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Run k-means on a sample, and return each row's cluster and the centers.

    There are fewer than ``count`` clusters if there are too few distinct rows.
    """
    from sklearn import cluster

    fitted = max(_FITTED_ROWS, _FITTED_ROWS_PER_CLUSTER * count)
    sample = matrix[rng.choice(len(matrix), min(len(matrix), fitted), replace=False)]
    unit = np.abs(sample).max(initial=0) or 1.0  # So that float32 cannot overflow.
    distinct, repeats = _distinct((sample / unit).astype(np.float32))
    if len(distinct) > count:
        start = "k-means++" if count <= _MOST_SPREAD_STARTS else "random"
        seed = int(rng.integers(2**31))
        model = cluster.KMeans(count, init=start, n_init=1, max_iter=_ITERATIONS, random_state=seed)
        with one_openmp_thread():  # Threads would add up the centers in any order.
            distinct = model.fit(distinct, sample_weight=repeats).cluster_centers_
    centers = distinct.astype(np.float64) * unit
    half_norms = (centers**2).sum(axis=1) / 2
    rows = max(1, _BLOCK_CELLS // len(centers))

    def nearest(first: int) -> Ints:
        return np.asarray((half_norms - matrix[first : first + rows] @ centers.T).argmin(axis=1))

    used, members = np.unique(
        np.concatenate(parallel_map(nearest, range(0, len(matrix), rows))), return_inverse=True
    )
    return members, centers[used]


def _distinct(rows: Estimates) -> tuple[Estimates, Ints]:
    """Merge equal rows, by a fingerprint that is far quicker to sort than the rows are."""
    fingerprints = (rows * np.sqrt(np.arange(2, rows.shape[1] + 2) + np.pi)).sum(axis=1)
    _, first, repeats = np.unique(fingerprints, return_index=True, return_counts=True)
    return rows[first], repeats
