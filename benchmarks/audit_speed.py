"""Time the gate and the audit beside plain Polars, and measure their peak memory.

    python benchmarks/audit_speed.py [check] [audit] [large]

Each job on the large file runs in a process of its own, on Linux, so that its peak is its own.
"""

import subprocess
import sys
import tempfile
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from harness import best_seconds, chosen, gaussian_table, print_machine

LARGE_ROWS = 20_000_000
LARGE_JOBS = {
    "copy": "rows.sink_parquet(output)",
    "check": "rows.imbalance.check('y', max_ratio=1000).sink_parquet(output)",
    "audit": "rows.imbalance.audit('y')",
    "audit with a reference": "rows.imbalance.audit('y', reference=rows, expected={1: 0.002})",
}
CHILD = """
import re, sys, time
import polars as pl, imbalance_plugin
rows, output = pl.scan_parquet(sys.argv[1]), sys.argv[2]
start = time.perf_counter()
{job}
print(time.perf_counter() - start, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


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


def measure_large(folder):
    (folder / "large").mkdir()
    for part in range(LARGE_ROWS // 2_000_000):
        frame, _, _ = gaussian_table(2_000_000, 10, 0.002, seed=part)
        frame.write_parquet(folder / "large" / f"{part}.parquet")
    print("\n| Job on 20M x 10, lazy | Seconds | Peak MB |\n|---|---|---|")
    for name, job in LARGE_JOBS.items():
        paths = [folder / "large", folder / "output.parquet"]
        command = [sys.executable, "-c", CHILD.format(job=job), *paths]
        seconds, peak_kb = subprocess.check_output(command).split()
        print(f"| {name} | {float(seconds):.1f} | {int(peak_kb) / 1024:.0f} |", flush=True)


if __name__ == "__main__":
    print_machine("scipy")
    print("| Job | Table | Seconds | Cost | Target |\n|---|---|---|---|---|")
    for name, job in {"check": time_check, "audit": time_audit, "large": measure_large}.items():
        if chosen(name):
            with tempfile.TemporaryDirectory() as scratch:
                job(Path(scratch))
