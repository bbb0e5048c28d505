"""The neighbor search on large inputs.

python benchmarks/search.py [approximate] [svm_smote] [levels]
"""

import resource
import subprocess
import sys
import time
import warnings

import numpy as np
from harness import chosen, gaussian_table, print_machine

import imbalance_plugin as imb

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
    if chosen("approximate"):
        for clusters in (10, 50):
            approximate(clusters=clusters)
    if chosen("svm_smote"):
        svm_smote()
