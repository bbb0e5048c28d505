"""How fast, how sensitive and how honest is the search for slices?

    python benchmarks/slices.py [speed scale planted rare noise corpus coverage]

`speed` runs sliceline in the Python that SLICELINE_PYTHON names, which needs sliceline, pandas and
pyarrow. TABLES sets how many tables each row of a simulation has. Times are CPU seconds.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import corpus_tables
import numpy as np
import polars as pl
from harness import chosen, print_machine
from slice_tables import (
    PLANTED,
    chance,
    features,
    noise,
    overlap,
    planted,
    related_noise,
    weighted_noise,
)

import imbalance_plugin as imb

TABLES = int(os.environ.get("TABLES", 100))
SHUFFLES = 3
PAIR = PLANTED["level and range"]

# Sliceline takes only categories, so it gets each number in ten bins. That is not timed.
SLICELINE = """
import sys, time
import pandas as pd
from sliceline.slicefinder import Slicefinder

table = pd.read_parquet(sys.argv[1])
errors = table.pop("bad").to_numpy(float)
for name in table:
    is_number = table[name].dtype.kind in "fi"
    bins = pd.qcut(table[name], 10, duplicates="drop") if is_number else table[name]
    table[name] = pd.factorize(bins)[0] + 1
start = time.process_time()
Slicefinder(alpha=0.95, k=5, max_l=2, min_sup=10, verbose=False).fit(table, errors)
print(time.process_time() - start)
"""

LAZY = """
import sys, time
import polars as pl
import imbalance_plugin

found = pl.scan_parquet(sys.argv[1]).imbalance.slices("bad")
print(f"{time.process_time():.1f}", *found.row(0)[:2], sep="|")
"""


def cpu_seconds(job, runs=3):
    times = []
    for _ in range(runs):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return min(times)


def output_of(python, program, path):
    return subprocess.check_output([python, "-c", program, path], text=True).strip()


def speed():
    table = planted(200_000, 0, PAIR)
    ours = cpu_seconds(lambda: table.imbalance.slices("bad"), runs=5)
    with tempfile.TemporaryDirectory() as folder:
        table.write_parquet(path := Path(folder) / "table.parquet")
        peer = float(output_of(os.environ.get("SLICELINE_PYTHON", sys.executable), SLICELINE, path))
    print(f"200,000 x 12: {ours:.2f} s, sliceline {peer:.1f} s, {peer / ours:.0f} times as fast")


def scale():
    with tempfile.TemporaryDirectory() as folder:
        for part in range(20):
            planted(1_000_000, part, PAIR).write_parquet(Path(folder) / f"{part}.parquet")
        seconds, first, rows = output_of(sys.executable, LAZY, folder).split("|")
        true_rows = pl.scan_parquet(folder).select(pl.sql_expr(first).sum()).collect().item()
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"20,000,000 x 12, lazy: {seconds} s, {peak:.0f} MB, {first}: {rows} of {true_rows} rows")
    for rows, more in (20_000, 0), (200_000, 0), (2_000_000, 0), (20_000, 988):
        table = planted(rows, 0, PAIR, more=more)
        seconds = cpu_seconds(lambda table=table: table.imbalance.slices("bad"), runs=2)
        print(f"{rows:,} x {12 + more}: {seconds:.2f} s, {table.imbalance.slices('bad')[0, 0]}")


def found_first():
    """A slice counts as found if it shares over half of their joint rows with the first result."""
    for name, where in PLANTED.items():
        hits = extra = 0
        for seed in range(TABLES):
            table = planted(20_000, seed, where)
            found = table.imbalance.slices("bad")["slice"]
            hits += len(found) and overlap(table, found[0], where) > 0.5
            extra += len(found) > 1
        print(f"{name}: first in {hits} of {TABLES}, and a further slice in {extra}", flush=True)


def lower_rates():
    """The same pair has fewer marked rows to show for itself in a rarer class."""
    for rate in (0.02, 0.01):
        tables = (planted(20_000, seed, PAIR, rate=rate) for seed in range(TABLES // 2))
        firsts = ((table, table.imbalance.slices("bad", n=1)["slice"]) for table in tables)
        hits = sum(overlap(table, sql, PAIR) > 0.5 for table, found in firsts for sql in found)
        print(f"A rate of {rate:.0%} elsewhere: first in {hits} of {TABLES // 2}", flush=True)


def false_alarms():
    calls = {
        "independent rows": lambda seed: noise(5000, seed).imbalance.slices("bad"),
        "a rate of 0.5%": lambda seed: noise(5000, seed, 0.005).imbalance.slices("bad"),
        "weights": lambda seed: weighted_noise(5000, seed).imbalance.slices("bad", weight="w"),
        "groups of 10, inferred": lambda seed: related_noise(5000, seed).imbalance.slices("bad"),
        "groups of 100, named": lambda seed: related_noise(5000, seed, 100).imbalance.slices(
            "bad", group="patient"
        ),
        "each row three times": lambda seed: pl.concat([noise(2000, seed)] * 3).imbalance.slices(
            "bad"
        ),
        "a fair sample": lambda seed: noise(2000, seed).imbalance.slices(
            reference=noise(5000, seed + TABLES)
        ),
    }
    for name, call in calls.items():
        alarms = sum(call(seed).height > 0 for seed in range(TABLES))
        print(f"{name}: a slice in {alarms} of {TABLES}", flush=True)


def corpus():
    alarms, entries = [], corpus_tables.entries()
    for entry in entries:
        table = entry.load()
        for seed in range(SHUFFLES):
            shuffled = table.with_columns(table[entry.target].shuffle(seed=seed))
            alarms += [str(entry)] * (shuffled.imbalance.slices(entry.target).height > 0)
    print(f"Shuffled labels: a slice in {len(alarms)} of {SHUFFLES * len(entries)}", *alarms)


def coverage():
    """Set each interval beside the slice's true share, which 300,000 new rows give."""
    new_rows = features(300_000, np.random.default_rng(2**31))
    for lift in (2.5, 3.5, 5):
        covered = []
        for seed in range(TABLES):
            where = [*PLANTED.values()][seed % len(PLANTED)]
            found = planted(20_000, seed, where, lift=lift).imbalance.slices("bad")
            for sql, low, high in found.select("slice", "share_low", "share_high").rows():
                true = new_rows.select(chance(where, lift=lift).filter(pl.sql_expr(sql)).mean())
                covered.append(low <= true.item() <= high)
        print(
            f"{lift} times the rate: {sum(covered)} of {len(covered)} intervals cover", flush=True
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", imb.ImbalanceWarning)
    print_machine()
    jobs = {"scale": scale, "speed": speed, "planted": found_first, "noise": false_alarms}
    for name, job in (jobs | {"rare": lower_rates, "corpus": corpus, "coverage": coverage}).items():
        if chosen(name):
            job()
