"""Time and peak memory from scan to sink, beside a plain Polars copy.

    python benchmarks/scale.py FOLDER [--rows 20000000] [--format parquet] [--runs 1] [job ...]

The table has a unique id, 100 days in order, a 0.2% minority and 10 float columns. In place of the
floats, --content text gives each row 10 KB of text, and --content embedding 1,536 numbers; use
those with --rows 200000. The table is written to FOLDER once.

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
ONE_DAY = pl.col("day") == 50
FAVORED = dict.fromkeys(range(0, 100, 10), 0.06)  # These days are repeated, and the others shrink.
JOBS = {
    "copy": lambda rows: [rows],
    "distribution": lambda rows: [rows.imbalance.distribution("y")],
    "check": lambda rows: [rows.imbalance.check("y", ignore=["class_imbalance"])],
    "with_weights": lambda rows: [rows.imbalance.with_weights("y")],
    "split": lambda rows: rows.imbalance.split("y"),
    "split_by_key": lambda rows: rows.imbalance.split("y", key="id"),
    "split_by_key_not_looking": lambda rows: rows.imbalance.split("y", key="id", group=False),
    "split_by_shuffled_key": lambda rows: JOBS["split_by_key"](rows.with_columns(SHUFFLED_ID)),
    "split_stable": lambda rows: rows.imbalance.split("y", key="id", stable=True, seed=0),
    "one_day_of_split_stable": lambda rows: [JOBS["split_stable"](rows)[0].filter(ONE_DAY)],
    "one_day_of_with_weights": lambda rows: [JOBS["with_weights"](rows)[0].filter(ONE_DAY)],
    "one_day_of_with_fold": lambda rows: [JOBS["with_fold"](rows)[0].filter(ONE_DAY)],
    "with_fold": lambda rows: [rows.imbalance.with_fold("y")],
    "one_day_not_looking": lambda rows: [
        rows.imbalance.with_fold("y", group=False).filter(ONE_DAY)
    ],
    "sample": lambda rows: [rows.imbalance.sample("y", fraction=0.1)],
    "sample_by_chance": lambda rows: [
        rows.imbalance.sample(fraction=0.1, chance=_size(rows), reweight=True)
    ],
    "mix": lambda rows: [rows.imbalance.mix("y")],
    "mix_by_size": lambda rows: [rows.imbalance.mix("y", size="day", temperature=2)],
    "mix_by_computed_size": lambda rows: [
        rows.with_columns(size=_size(rows)).imbalance.mix("day", size="size", shares=FAVORED)
    ],
    "undersample_by_key": lambda rows: [rows.imbalance.undersample("y", key="id")],
    "undersample": lambda rows: [rows.imbalance.undersample("y")],
    "oversample": lambda rows: [rows.imbalance.oversample("y")],
    "smote": lambda rows: [rows.imbalance.smote("y")],
    "local_case_control": lambda rows: [
        rows.imbalance.resample("y", "local_case_control", balance=1 / 3, reweight=True)
    ],
    "profile": lambda rows: [pl.LazyFrame({"rows": [rows.imbalance.profile("y").rows]})],
    "gate": lambda rows: [rows.imbalance.check("y", reference=_baseline(rows))],
    "weights_to_reference": lambda rows: [rows.imbalance.with_weights(reference=_baseline(rows))],
    "chain": lambda rows: [JOBS["check"](rows)[0].imbalance.split("y")[0].imbalance.smote("y")],
}
SCANS = {
    "parquet": pl.scan_parquet,
    "csv": pl.scan_csv,
    "ndjson": pl.scan_ndjson,
    "ipc": pl.scan_ipc,
    "hive": pl.scan_parquet,
}
LONG_ROWS = 1000  # In a row group. By default, a sink would hold over a gigabyte of such rows.
MAPPED = ("ipc", "ndjson", "csv")  # Polars maps these files, and the system may drop such pages.


def _size(rows):
    """Stands for a score or a count of tokens: the exponential of the last column of floats."""
    return pl.col([name for name in rows.collect_schema() if name.startswith("x")][-1]).exp()


def _baseline(rows):
    return rows.head(10_000).drop("day").imbalance.profile("y")


def content(kind, y, rng):
    """Return the columns that describe some rows, given their labels."""
    if kind == "text":
        words = [f"{number:x} " for number in rng.integers(2**28, size=5000)]
        texts = ["".join(map(words.__getitem__, rng.integers(5000, size=1280).tolist())) for _ in y]
        return {"text": texts, "x": rng.normal(size=len(y)) + y}
    if kind == "embedding":
        return {"vector": (rng.normal(size=(len(y), 1536)) + y[:, None]).astype(np.float32)}
    return {f"x{i}": rng.normal(size=len(y)) + y for i in range(10)}


def write_table(path, rows, file_format, kind):
    step = 100_000 if kind == "floats" else LONG_ROWS

    def batches(*_):
        rng = np.random.default_rng(0)
        for start in range(0, rows, step):
            ids, y = np.arange(start, start + step), rng.random(step) < 0.002
            yield pl.DataFrame(
                {"id": ids, "day": ids * 100 // rows, **content(kind, y, rng), "y": y}
            )

    table = register_io_source(batches, schema=next(batches()).schema)
    if file_format == "hive":
        parts = table.with_columns(part=pl.col("id") * 20 // rows)
        parts.sink_parquet(pl.PartitionBy(path, key="part"), mkdir=True)
    elif file_format == "parquet":
        table.sink_parquet(path, row_group_size=None if kind == "floats" else step)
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
        is_long = {"text", "vector"} & set(result.collect_schema())
        result.sink_parquet(
            f"{output}{number}.parquet", row_group_size=LONG_ROWS if is_long else None
        )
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
    parser.add_argument("--content", choices=["floats", "text", "embedding"], default="floats")
    options = parser.parse_intermixed_args()
    options.folder.mkdir(exist_ok=True)
    source = options.folder / f"{options.content}-{options.rows}.{options.format}"
    if not source.exists():
        write_table(source, options.rows, options.format, options.content)

    print(f"{options.rows:,} rows of {options.content} in {options.format}\n")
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
