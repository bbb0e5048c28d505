"""K-means that gives the same clusters on any number of threads."""

from __future__ import annotations

import numpy as np

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.neighbors.estimates import Estimates
from imbalance_plugin.threads import one_openmp_thread, parallel_map

_FITTED_ROWS = 5_000
_FITTED_ROWS_PER_CLUSTER = 50
_MOST_SPREAD_STARTS = 64  # k-means++ costs more than the fit itself for many clusters.
_ITERATIONS = 20
_BLOCK_CELLS = 2**17


def cluster(matrix: Floats, count: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Return each row's cluster, and the centers. There are fewer where too few rows differ."""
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
