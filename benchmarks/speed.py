"""Race each strategy against imbalanced-learn, and the split against scikit-learn.

    python benchmarks/speed.py [job ...]

We take and return a DataFrame with default options. The peer gets ready NumPy arrays. The job
`floor` gives the least that SMOTE could take.
"""

import json
import subprocess
import sys
from functools import partial

import numpy as np
from harness import chosen, gaussian_table, median_seconds, print_header, print_machine, race
from imblearn import combine, over_sampling, under_sampling
from sklearn.model_selection import train_test_split

import imbalance_plugin as imb
from imbalance_plugin.neighbors.kernels import current_kernel

# By default the peer raises on this table, as the minority dominates no cluster.
KMEANS_SMOTE = partial(over_sampling.KMeansSMOTE, cluster_balance_threshold=0.02)

# Strategy, rows, columns, minority share, peer, and how many times faster we mean to be.
JOBS = [
    ("random_under", 1_000_000, 30, 0.01, under_sampling.RandomUnderSampler, 10),
    ("random_over", 1_000_000, 30, 0.01, over_sampling.RandomOverSampler, 6),
    ("smote", 1_000_000, 30, 0.01, over_sampling.SMOTE, 5),
    ("smote", 1_000_000, 12, 0.02, over_sampling.SMOTE, 30),
    ("borderline_smote", 200_000, 30, 0.02, over_sampling.BorderlineSMOTE, 5),
    ("svm_smote", 20_000, 30, 0.02, over_sampling.SVMSMOTE, 10),
    ("adasyn", 200_000, 30, 0.02, over_sampling.ADASYN, 5),
    ("kmeans_smote min_share=0.02", 50_000, 30, 0.02, KMEANS_SMOTE, 1),
    ("rose", 50_000, 30, 0.02, partial(over_sampling.RandomOverSampler, shrinkage=1), 2.5),
    ("near_miss", 50_000, 30, 0.02, under_sampling.NearMiss, 2.5),
    ("near_miss version=2", 50_000, 30, 0.02, partial(under_sampling.NearMiss, version=2), 1),
    ("near_miss version=3", 50_000, 30, 0.02, partial(under_sampling.NearMiss, version=3), 2.5),
    ("cluster_centroids", 50_000, 30, 0.02, under_sampling.ClusterCentroids, 1),
    ("instance_hardness", 50_000, 30, 0.02, under_sampling.InstanceHardnessThreshold, 1),
    ("tomek", 50_000, 30, 0.02, under_sampling.TomekLinks, 30),
    ("enn", 50_000, 30, 0.02, under_sampling.EditedNearestNeighbours, 20),
    ("repeated_enn", 50_000, 30, 0.02, under_sampling.RepeatedEditedNearestNeighbours, 1),
    ("all_knn", 50_000, 30, 0.02, under_sampling.AllKNN, 1),
    ("condensed_nn", 5_000, 30, 0.02, under_sampling.CondensedNearestNeighbour, 10),
    ("one_sided_selection", 50_000, 30, 0.02, under_sampling.OneSidedSelection, 1),
    ("neighborhood_cleaning", 50_000, 30, 0.02, under_sampling.NeighbourhoodCleaningRule, 1),
    ("smote_tomek", 50_000, 30, 0.02, combine.SMOTETomek, 2.5),
    ("smote_enn", 50_000, 30, 0.02, combine.SMOTEENN, 8),
]


def race_strategy(name, rows, columns, minority, peer, target):
    frame, X, y = gaussian_table(rows, columns, minority)
    strategy, *settings = name.split()
    options = {key: json.loads(value) for key, value in (pair.split("=") for pair in settings)}
    race(
        name,
        f"{rows:,} x {columns}, {minority:.0%}",
        lambda: frame.imbalance.resample("y", strategy, **options),
        lambda: peer().fit_resample(X, y),
        target,
    )


def time_floor():
    """Time what SMOTE cannot do without: an exact search, and one write of each new value."""
    _, X, y = gaussian_table(1_000_000, 30, 0.01)
    rare, new_rows = X[y == 1], len(y) - 2 * y.sum()
    search = median_seconds(lambda: imb.nearest_neighbors(rare, 5))
    write = median_seconds(lambda: imb.parallel_map(np.ones, [new_rows] * X.shape[1]))
    print(f"\nSMOTE on 1,000,000 x 30 needs {search:.3f} s to search and {write:.3f} s to write")


def race_split():
    frame, X, y = gaussian_table(1_000_000, 30, 0.01)
    race(
        "split",
        "1,000,000 x 30, 1%",
        lambda: frame.imbalance.split("y"),
        lambda: train_test_split(X, y, test_size=0.2, stratify=y),
        target=6,
    )


def time_import():
    code = (
        "import polars, time; start = time.perf_counter(); import imbalance_plugin; "
        "print(time.perf_counter() - start)"
    )
    best = min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(7))
    print(f"\nImporting the package after Polars: {best * 1000:.0f} ms (target: under 100)")


if __name__ == "__main__":
    print_machine("scikit-learn", "imbalanced-learn")
    print(f"Search kernel: {current_kernel()}\n")
    print_header()
    for job in JOBS:
        if chosen(job[0].split()[0]):
            race_strategy(*job)
    if chosen("split"):
        race_split()
    if chosen("floor"):
        time_floor()
    if chosen("import"):
        time_import()
