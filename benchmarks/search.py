"""The neighbor search on large inputs.

python benchmarks/search.py [exact] [identical] [approximate] [svm_smote] [levels]
"""

import os
import resource
import subprocess
import sys
import time
import warnings
from functools import partial
from unittest import mock

import numpy as np
import polars as pl
from harness import chosen, gaussian_table, median_seconds, print_machine

import imbalance_plugin as imb
from imbalance_plugin.neighbors.kernels import available_kernels

SHAPES = [(20_000, 20_000, 12), (20_000, 20_000, 30), (20_000, 20_000, 100), (4_000, 200_000, 30)]

LEVELS = """
import numpy as np, polars as pl, imbalance_plugin
rng = np.random.default_rng(0)
table = pl.DataFrame(rng.normal(size=(20_000, 5))).with_columns(
    shop=pl.Series(rng.permutation(20_000) % 10_000).cast(pl.String), y=rng.random(20_000) < 0.4
)
table.imbalance.smote("y")
"""


def timed(job):
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def exact(k=5):
    """Time each kernel, and faiss's flat index, which ranks in float32 and so is not exact."""
    import faiss

    def flat_index(queries, candidates):
        index = faiss.IndexFlatL2(candidates.shape[1])
        index.add(candidates)
        index.search(queries, k)

    rng = np.random.default_rng(0)
    square = rng.random((3000, 3000), np.float32)
    product_rate = 2 * len(square) ** 3 / median_seconds(lambda: square @ square)
    print(f"The float32 matrix product runs at {product_rate / 1e9:.0f} GFLOP/s.\n")
    names = [*available_kernels(), "faiss", "Times NumPy", "Times faiss", "Of the product's rate"]
    print("| Queries x candidates x columns |", " | ".join(names), "|")
    print("|---" * (1 + len(names)) + "|")
    for queries, candidates, columns in SHAPES:
        numbers = rng.normal(size=(queries + candidates, columns))
        of, among = np.split(np.arange(len(numbers)), [queries])
        seconds = {}
        for kernel in available_kernels():
            with mock.patch.dict(os.environ, IMBALANCE_KERNEL=kernel):
                search = partial(imb.nearest_neighbors, numbers, k, of=of, among=among)
                seconds[kernel] = median_seconds(search, runs=5, budget=3)
        ready = np.split(numbers.astype(np.float32), [queries])
        seconds["faiss"] = median_seconds(partial(flat_index, *ready), runs=5, budget=3)
        ours = seconds[available_kernels()[0]]
        cells = [
            f"{queries:,} x {candidates:,} x {columns}",
            *(f"{value:.3f}" for value in seconds.values()),
            *(f"{seconds[peer] / ours:.1f}" for peer in ("numpy", "faiss")),
            f"{2 * queries * candidates * columns / ours / product_rate:.0%}",
        ]
        print("|", " | ".join(cells), "|", flush=True)
    print()


def identical(rows):
    """Time enn where half of the rows are identical, and the first of them is a minority row."""
    _, X, y = gaussian_table(rows, 3, 0.02)
    y[0] = 1
    seconds = []
    for numbers in (X, np.where(np.arange(rows)[:, None] % 2, X, X[0])):
        table = pl.DataFrame(numbers).with_columns(y=y)
        seconds.append(median_seconds(partial(table.imbalance.resample, "y", "enn")))
    print(f"enn on {rows:,} x 3: {seconds[0]:.3f} s, or {seconds[1]:.3f} s with half identical")


def approximate(rows=500_000, columns=30, clusters=50, sampled=25_000):
    """Exact search is linear in its queries, so it is timed on a sample and scaled up."""
    rng = np.random.default_rng(0)
    centers = rng.normal(scale=2, size=(clusters, columns))
    points = centers[rng.integers(clusters, size=rows)] + rng.normal(size=(rows, columns))
    sample = rng.choice(rows, sampled, replace=False)
    rough, rough_seconds = timed(lambda: imb.nearest_neighbors(points, 5, approximate=True))
    exact, seconds = timed(lambda: imb.nearest_neighbors(points, 5, of=sample))
    recall = (rough.rows[sample, :, None] == exact.rows[:, None]).sum() / exact.rows.size
    seconds *= rows / sampled
    print(
        f"{rows:,} x {columns} in {clusters} clusters: exact {seconds:.0f} s, approximate "
        f"{rough_seconds:.1f} s ({seconds / rough_seconds:.0f} times faster), recall {recall:.1%}"
    )


def svm_smote():
    frame, _, _ = gaussian_table(1_000_000, 30, 0.02)
    _, seconds = timed(lambda: frame.imbalance.resample("y", "svm_smote"))
    print(f"svm_smote on 1,000,000 x 30, 2%: {seconds:.0f} s")


def levels():
    subprocess.run([sys.executable, "-W", "ignore", "-c", LEVELS], check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    print(f"smote on 20,000 rows with a 10,000-level text column: peak {peak:.0f} MB")


if __name__ == "__main__":
    warnings.simplefilter("ignore", imb.ImbalanceWarning)
    print_machine()
    if chosen("levels"):
        levels()
    if chosen("exact"):
        exact()
    if chosen("identical"):
        for rows in (20_000, 40_000):
            identical(rows)
    if chosen("approximate"):
        for clusters in (10, 50):
            approximate(clusters=clusters)
    if chosen("svm_smote"):
        svm_smote()
