"""Time and peak memory of weighing a large Parquet file to a reference, from scan to sink.

    python benchmarks/correction_scale.py FOLDER [ROWS] [copy] [profile] [frame]

The table has 20,000,000 rows unless told otherwise: 8 floats with nulls, a category of 2,000
levels and a class. The reference has 2,000,000 rows and differs in each. Each job runs in a process
of its own. Memory is read from /proc, so this needs Linux.
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source
from scale import memory_mb

import imbalance_plugin as imb

SHOPS = pl.Series([f"shop {number}" for number in range(2000)])
JOBS = {
    "copy": lambda rows, _: rows,
    "profile": lambda rows, folder: rows.imbalance.with_weights(
        "y", reference=imb.Profile.from_json(folder / "reference.json")
    ),
    "frame": lambda rows, folder: rows.imbalance.with_weights(
        "y", reference=pl.scan_parquet(folder / "reference.parquet")
    ),
}


def write_table(path, rows, bias):
    def batches(*_):
        rng, size = np.random.default_rng(rows), 100_000
        popularity = np.arange(1, len(SHOPS) + 1) ** -(0.8 + bias)
        for _ in range(0, rows, size):
            floats = rng.normal(bias, size=(size, 8))
            floats[rng.random(floats.shape) < 0.05 + bias / 5] = np.nan
            shop = SHOPS[rng.choice(len(SHOPS), size, p=popularity / popularity.sum())]
            y = rng.random(size) < 0.01 + bias / 10
            yield pl.DataFrame(floats).fill_nan(None).with_columns(shop=shop, y=y)

    register_io_source(batches, schema=next(batches()).schema).sink_parquet(path)


def measure(job, source):
    start, output = time.perf_counter(), source.parent / "weighted.parquet"
    JOBS[job](pl.scan_parquet(source), source.parent).sink_parquet(output)
    seconds, megabytes = time.perf_counter() - start, memory_mb("VmHWM")
    baseline = imb.Profile.from_json(source.parent / "reference.json")
    weight = None if job == "copy" else "sample_weight"
    left = pl.scan_parquet(output).imbalance.differences(baseline, weight=weight).collect()
    print(f"| {job} | {seconds:.1f} | {megabytes:.0f} | {left['distance'].max():.3f} |", flush=True)
    output.unlink()


def main(folder, *words):
    folder, rows = Path(folder), next((int(w) for w in words if w.isdigit()), 20_000_000)
    folder.mkdir(exist_ok=True)
    source, reference = folder / f"biased{rows}.parquet", folder / "reference.parquet"
    if not source.exists():
        write_table(source, rows, bias=0.15)
        write_table(reference, 2_000_000, bias=0)
        pl.scan_parquet(reference).imbalance.profile("y").to_json(folder / "reference.json")
    print("| Job | Seconds | Peak MB | Largest distance |\n|---|---|---|---|", flush=True)
    for job in [word for word in words if word in JOBS] or JOBS:
        subprocess.run([sys.executable, __file__, "--measure", job, source], check=True)


if __name__ == "__main__":
    measure(sys.argv[2], Path(sys.argv[3])) if sys.argv[1] == "--measure" else main(*sys.argv[1:])
