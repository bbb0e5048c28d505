"""Time the gate and the audit beside plain Polars, and measure the audit's peak memory.

    python benchmarks/audit_speed.py [check] [audit] [large]

Each job on the large file runs in a process of its own, on Linux, so that its peak is its own.
scale.py measures the gate from scan to sink.
"""

import multiprocessing
import tempfile
import time
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from harness import best_seconds, chosen, gaussian_table, print_machine
from scale import memory_mb, write_table

LARGE_ROWS = 20_000_000
LARGE_JOBS = {
    "target only": lambda rows: {},
    "every input": lambda rows: {
        "segments": "region",
        "time": "id",
        "expected": {True: 0.002},
        "reference": rows,
        "test": rows.tail(LARGE_ROWS // 5),
    },
    "2M groups": lambda rows: {"group": "customer", "segments": "region", "time": "id"},
}


def print_row(job, table, ours, plain, yardstick, target):
    print(f"| {job} | {table} | {ours:.3f} | {ours / plain:.1f} x {yardstick} | {target} |")


def time_check(folder):
    for minority in (0.01, 0.5):
        frame, _, _ = gaussian_table(5_000_000, 1, minority)
        text = frame.with_columns(pl.col("y").replace_strict({0: "ok", 1: "fraud"}))
        text.write_parquet(folder / "labels.parquet")
        for kind, rows in {
            "integers": frame,
            "text": text,
            "text in Parquet": pl.scan_parquet(folder / "labels.parquet"),
        }.items():
            # One row is enough to make a lazy gate run.
            ours = best_seconds(lambda r=rows: r.imbalance.check("y").lazy().head(1).collect())
            plain = best_seconds(lambda r=rows: r.group_by("y").len().lazy().collect())
            print_row("`check`", f"5M {kind}, {minority:.0%}", ours, plain, "`group_by`", "about 1")


def time_audit(folder):
    frame, _, _ = gaussian_table(1_000_000, 27, 0.01)
    rng = np.random.default_rng(0)
    frame = frame.with_columns(
        id=rng.permutation(frame.height),
        day=np.datetime64(date(2025, 1, 1)) + rng.integers(0, 365, frame.height),
        region=pl.Series(list("abcdefgh")).gather(rng.integers(0, 8, frame.height)),
    )

    def round_trip():
        frame.write_parquet(folder / "trip.parquet")
        pl.read_parquet(folder / "trip.parquet")

    plain = best_seconds(round_trip, runs=3)
    every_input = {
        "segments": "region",
        "time": "day",
        "expected": {1: 0.01},
        "reference": frame,
        "test": frame.tail(200_000),
    }
    for job, options in {"`audit`": {}, "`audit`, every input": every_input}.items():
        ours = best_seconds(lambda o=options: frame.imbalance.audit("y", **o), runs=3)
        print_row(job, "1M x 30", ours, plain, "a Parquet round trip", "at most 10")


def audit_large(path, job):
    rows = pl.scan_parquet(path).with_columns(region=pl.col("id") % 7, customer=pl.col("id") // 10)
    start = time.perf_counter()
    rows.imbalance.audit("y", **LARGE_JOBS[job](rows))
    return time.perf_counter() - start, memory_mb("VmHWM")


def measure_large(folder):
    write_table(folder / "large.parquet", LARGE_ROWS, "parquet", "floats")
    for job in LARGE_JOBS:
        with multiprocessing.get_context("spawn").Pool(1) as process:
            seconds, peak = process.apply(audit_large, (folder / "large.parquet", job))
        print(f"| `audit`, {job} | 20M x 13, lazy | {seconds:.1f} | {peak:.0f} MB | under 1 GB |")


if __name__ == "__main__":
    print_machine("scipy")
    print("| Job | Table | Seconds | Cost | Target |\n|---|---|---|---|---|")
    for name, job in {"check": time_check, "audit": time_audit, "large": measure_large}.items():
        if chosen(name):
            with tempfile.TemporaryDirectory() as scratch:
                job(Path(scratch))
