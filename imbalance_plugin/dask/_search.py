"""Spread the queries of a neighbor search over the workers. Each sees every candidate."""

from __future__ import annotations

import itertools

import numpy as np

from imbalance_plugin.dask._cluster import Cluster
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.neighbors.settings import Jobs, Method, run_here
from imbalance_plugin.neighbors.tiles import Found

LEAST_PAIRS = 10**6
"""A smaller search ends before its tasks could have been sent."""

_TASK_PAIRS = 10**10


def search_on(cluster: Cluster, method: Method, points: Points, jobs: Jobs, k: int) -> list[Found]:
    pairs = [len(queries) * len(candidates) for queries, candidates in jobs]
    if sum(pairs) < LEAST_PAIRS:
        return run_here(method, points, jobs, k)
    task_pairs = min(_TASK_PAIRS, sum(pairs) // (2 * cluster.threads) + 1)
    tasks = [
        min(len(job[0]), -(-count // task_pairs)) for job, count in zip(jobs, pairs, strict=True)
    ]
    shared = cluster.share(points)
    calls = (
        (shared, part, among, k)
        for (queries, candidates), count in zip(jobs, tasks, strict=True)
        for among in [cluster.share(candidates)]
        for part in np.array_split(queries, count)
    )
    results = iter(list(cluster.map(method, calls)))
    found = []
    for count in tasks:
        rows, squared = zip(*itertools.islice(results, count), strict=True)
        found.append((np.concatenate(rows), np.concatenate(squared)))
    return found
