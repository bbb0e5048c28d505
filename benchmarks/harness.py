"""What the speed benchmarks share: the table, the clock and the report."""

import os
import platform
import statistics
import sys
import time
import warnings
from importlib.metadata import version

import numpy as np
import polars as pl

import imbalance_plugin as imb


def gaussian_table(rows, columns, minority, seed=0):
    """Return two overlapping classes as a frame, and as the arrays that a peer takes.

    Both are unit Gaussians, and their centers are 2 standard deviations apart.
    """
    rng = np.random.default_rng(seed)
    y = (rng.permutation(rows) < round(rows * minority)).astype(np.int64)
    X = rng.normal(size=(rows, columns)) + y[:, None] * 2 / np.sqrt(columns)
    frame = pl.DataFrame({f"x{i}": np.ascontiguousarray(X[:, i]) for i in range(columns)})
    return frame.with_columns(y=y), X, y


def best_seconds(job, runs=7, budget=10):
    return min(_times(job, runs, budget))


def median_seconds(job, runs=7, budget=10):
    return statistics.median(_times(job, runs, budget))


def _times(job, runs, budget):
    """Time several runs. A slow job stops once it has had ``budget`` seconds."""
    times = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", imb.ImbalanceWarning)
        while len(times) < runs and sum(times) < budget:
            start = time.perf_counter()
            job()
            times.append(time.perf_counter() - start)
    return times


def chosen(name):
    """Tell whether the command line asks for this job. With no names, it asks for all."""
    return len(sys.argv) == 1 or name in sys.argv[1:]


def print_machine(*packages):
    versions = ", ".join(f"{name} {version(name)}" for name in ("polars", "numpy", *packages))
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    print(versions, end="\n\n")


def print_header():
    print("| Job | Table | Ours (s) | Peer (s) | Times faster | Target |")
    print("|---|---|---|---|---|---|")


def race(name, table, ours, peer, target):
    """Time both sides, one after the other, and print a row of their medians."""
    our_time, peer_time = median_seconds(ours), median_seconds(peer)
    ratio = peer_time / our_time
    verdict = f"{target:g}" if ratio >= target else f"{target:g} (missed)"
    print(
        f"| `{name}` | {table} | {our_time:.3f} | {peer_time:.3f} | {ratio:.1f} | {verdict} |",
        flush=True,
    )
