"""Time a profile beside a Parquet copy, and measure its size and the error of its quantiles.

    python benchmarks/profile_speed.py [floats] [mixed] [dask] [wide] [sums] [--rows=20000000]

The first two jobs write a Parquet file, then copy it and profile it without and with a history,
each in a process of its own so that its peak memory is its own. That needs Linux. Times are the
CPU's, summed over threads and workers, which other work on the machine hardly moves.
"""

import multiprocessing
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from harness import print_machine
from scale import memory_mb, write_table

import imbalance_plugin as imb
from imbalance_plugin.profile.profile import summary_of

MIXED = {
    "x0": (pl.col("x0").abs() * 3).cast(pl.Int32),
    "x1": (pl.col("x1").exp() * 20).round(2),
    "x2": pl.col("x2") > 0,
    "x3": (pl.col("x3") * 10 + 45).round(),
    "x4": pl.format("shop {}", (pl.col("x4") * 2).cast(pl.Int32)),
    "x5": pl.format("town {}", (pl.col("x5") * 2000).cast(pl.Int32)),
    "x6": pl.format("{}@example.org", "id"),
}
TIMES = {"profile": None, "with a history": "day"}
SHAPES = {
    "normal": lambda rng, day, n: rng.normal(size=n),
    "drifting": lambda rng, day, n: rng.normal(day, 1 + day % 3, size=n),
    "heavy tails": lambda rng, day, n: rng.standard_cauchy(n) ** 3,
    "mostly zero": lambda rng, day, n: rng.lognormal(day / 10, 2, n) * (rng.random(n) < 0.2),
    "far clusters": lambda rng, day, n: rng.normal(size=n) + 1e6 * rng.integers(0, 8, n) ** 3,
    "steps": lambda rng, day, n: rng.integers(day, 130 + day, n) / 7,
    "many scales": lambda rng, day, n: 10 ** rng.uniform(-60, 0, n),
}


def timed(path, job):
    rows, start = pl.scan_parquet(path), time.process_time()
    if job == "copy":
        rows.sink_parquet(path.with_name("copy.parquet"))
    else:
        rows.imbalance.profile("y", time=TIMES[job])
    return time.process_time() - start, memory_mb("VmHWM")


def race_a_copy(name, rows):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "floats.parquet"
        write_table(path, rows, "parquet", "floats")
        if name == "mixed":
            pl.scan_parquet(path).with_columns(**MIXED).sink_parquet(path := path.with_stem(name))
        for job in ("copy", *TIMES):
            with multiprocessing.get_context("spawn").Pool(1) as process:
                seconds, peak = process.apply(timed, (path, job))
            print(f"| {job} | {rows:,} x 12, {name} | {seconds:.2f} s, {peak:.0f} MB |", flush=True)


def race_on_dask(rows):
    from distributed import Client

    from imbalance_plugin import dask as imb_dask

    with tempfile.TemporaryDirectory() as scratch:
        write_table(path := Path(scratch) / "table", rows, "hive", "floats")
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with Client(n_workers=2, **options) as client:

            def spent():
                return time.process_time() + sum(client.run(time.process_time).values())

            imb_dask.distribution(path, "y")  # The workers import the package.
            for job, name in TIMES.items():
                start = spent()
                imb_dask.profile(path, "y", time=name)
                seconds = spent() - start
                print(f"| {job} | {rows:,} x 13, on Dask | {seconds:.2f} s |", flush=True)


def walks(rows, columns):
    """Each column goes with its neighbors. There are 120 days."""
    rng = np.random.default_rng(0)
    table = pl.DataFrame(rng.normal(size=(rows, columns)).cumsum(axis=1))
    return table.with_columns(day=np.arange(rows) * 120 // rows, y=rng.random(rows) < 0.1)


def measure_width():
    for rows, columns in [(500_000, 30), (12_000, 250), (12_000, 1000)]:
        table = walks(rows, columns)
        for job, name in TIMES.items():
            start = time.process_time()
            profile = table.imbalance.profile("y", time=name)
            result = f"{time.process_time() - start:.2f} s, {len(profile.to_json()) / 1e3:,.0f} KB"
            print(f"| {job} | {rows:,} x {columns:,} floats | {result} |", flush=True)


def rank_error(profile, values):
    """The furthest that a quantile of x is from its share, by the true ranks of its value."""
    shares, ordered = np.linspace(0, 1, 501), np.sort(values)
    found = summary_of(profile).columns["x"].numbers.quantiles(shares)
    below, through = (np.searchsorted(ordered, found, side) for side in ("left", "right"))
    return np.maximum(below / len(values) - shares, shares - through / len(values)).max()


def measure_sums():
    rng = np.random.default_rng(0)
    for count in (1, 30, 365):
        errors = {}
        for name, draw in SHAPES.items():
            days = [draw(rng, day, 5000) for day in range(count)]
            total = sum(pl.DataFrame({"x": day}).imbalance.profile() for day in days)
            errors[name] = rank_error(imb.Profile.from_json(total.to_json()), np.concatenate(days))
        points = ", ".join(f"{name} {100 * error:.2f}" for name, error in errors.items())
        print(f"| Worst error of rank, in points | {count} x 5,000 rows | {points} |")


if __name__ == "__main__":
    print_machine()
    print("| Job | Table | Result |\n|---|---|---|")
    sizes = [int(word.removeprefix("--rows=")) for word in sys.argv if word.startswith("--rows=")]
    rows = sizes[0] if sizes else 20_000_000
    jobs = {name: partial(race_a_copy, name, rows) for name in ("floats", "mixed")}
    jobs |= {"dask": partial(race_on_dask, rows), "wide": measure_width, "sums": measure_sums}
    for job in [word for word in sys.argv[1:] if word[0] != "-"] or jobs:
        jobs[job]()
