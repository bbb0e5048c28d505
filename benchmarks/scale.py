"""Time and peak memory from scan to sink, beside a plain Polars copy.

    python benchmarks/scale.py FOLDER [--rows 20000000] [--format parquet] [--runs 1] [job ...]

The table has 10 float columns, a unique id and a 0.2% minority. It is written to FOLDER once.
Each job runs in a process of its own, right after a plain copy, since a disk's speed drifts. With
several runs, times are medians and the peak is the highest. Memory is read from /proc, so this
needs Linux.
"""

import argparse
import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

import imbalance_plugin  # noqa: F401 (adds .imbalance)

SHUFFLED_ID = pl.col("id") * 1_103_515_245 % 2**31  # An odd factor keeps the ids unique.
JOBS = {
    "copy": lambda rows: [rows],
    "distribution": lambda rows: [rows.imbalance.distribution("y")],
    "check": lambda rows: [rows.imbalance.check("y", ignore=["class_imbalance"])],
    "with_weights": lambda rows: [rows.imbalance.with_weights("y")],
    "split": lambda rows: rows.imbalance.split("y"),
    "split_by_key": lambda rows: rows.imbalance.split("y", key="id"),
    "split_by_shuffled_key": lambda rows: JOBS["split_by_key"](rows.with_columns(SHUFFLED_ID)),
    "with_fold": lambda rows: [rows.imbalance.with_fold("y")],
    "sample": lambda rows: [rows.imbalance.sample("y", fraction=0.1)],
    "undersample": lambda rows: [rows.imbalance.undersample("y")],
    "oversample": lambda rows: [rows.imbalance.oversample("y")],
    "smote": lambda rows: [rows.imbalance.smote("y")],
    "local_case_control": lambda rows: [
        rows.imbalance.resample("y", "local_case_control", balance=1 / 3, reweight=True)
    ],
    "chain": lambda rows: [JOBS["check"](rows)[0].imbalance.split("y")[0].imbalance.smote("y")],
}
SCANS = {
    "parquet": pl.scan_parquet,
    "csv": pl.scan_csv,
    "ndjson": pl.scan_ndjson,
    "ipc": pl.scan_ipc,
    "hive": pl.scan_parquet,
}
MAPPED = ("ipc", "ndjson", "csv")  # Polars maps these files, and the system may drop such pages.


def write_table(path, rows, file_format):
    def batches(*_):
        rng = np.random.default_rng(0)
        for start in range(0, rows, 100_000):
            y = rng.random(100_000) < 0.002
            floats = {f"x{i}": rng.normal(size=len(y)) + y for i in range(10)}
            yield pl.DataFrame({"id": np.arange(start, start + len(y)), **floats, "y": y})

    table = register_io_source(batches, schema=next(batches()).schema)
    if file_format == "hive":
        parts = table.with_columns(part=pl.col("id") * 20 // rows)
        parts.sink_parquet(pl.PartitionBy(path, key="part"), mkdir=True)
    else:
        getattr(table, f"sink_{file_format}")(path)


def memory_mb(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def measure(job, source, file_format, output):
    """Run one job in this process, and print its seconds, CPU seconds and peak megabytes."""
    anonymous = [0.0]

    def watch():
        while True:
            anonymous[0] = max(anonymous[0], memory_mb("RssAnon"))
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    start, cpu_start = time.perf_counter(), time.process_time()
    for number, result in enumerate(JOBS[job](SCANS[file_format](source))):
        result.sink_parquet(f"{output}{number}.parquet")
    peak = anonymous[0] if file_format in MAPPED else memory_mb("VmHWM")
    print(json.dumps([time.perf_counter() - start, time.process_time() - cpu_start, peak]))


def in_new_process(*arguments):
    command = [sys.executable, "-W", "ignore", __file__, "--measure", *map(str, arguments)]
    return json.loads(subprocess.check_output(command))


def beside_a_copy(job, source, options):
    """Measure a job, and a plain copy of its input or, if that takes longer, of its result."""
    output = options.folder / "out"
    copy = in_new_process("copy", source, options.format, output)
    ours, result = in_new_process(job, source, options.format, output), f"{output}0.parquet"
    if pl.scan_parquet(result).select(pl.len()).collect().item() > options.rows:
        copy = max(copy, in_new_process("copy", result, "parquet", f"{output}-again"))
    for path in options.folder.glob("out*.parquet"):
        path.unlink()
    return ours, copy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--format", choices=SCANS, default="parquet")
    options = parser.parse_intermixed_args()
    options.folder.mkdir(exist_ok=True)
    source = options.folder / f"{options.rows}.{options.format}"
    if not source.exists():
        write_table(source, options.rows, options.format)

    print(f"{options.rows:,} rows of {options.format}\n")
    print("| Job | Seconds | Peak MB | Times a copy | In CPU time |\n|---|---|---|---|---|")
    for job in options.jobs:
        runs = np.array([beside_a_copy(job, source, options) for _ in range(options.runs)])
        ours, copies = runs[:, 0], runs[:, 1]
        seconds, peak = np.median(ours[:, 0]), ours[:, 2].max()
        ratio, cpu_ratio, _ = np.median(ours / copies, axis=0)
        print(
            f"| `{job}` | {seconds:.1f} | {peak:.0f} | {ratio:.1f} | {cpu_ratio:.1f} |", flush=True
        )


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["--measure"] else main()
