"""One Dask worker against two, each held to one thread.

python benchmarks/workers.py FOLDER [rows]
"""

import shutil
import sys
import time
from pathlib import Path

from distributed import Client, LocalCluster
from scale import write_table

from imbalance_plugin import dask as imb_dask

JOBS = {
    "split": lambda source, output: imb_dask.split(source, "y", output, key="id"),
    "random_under": lambda source, output: imb_dask.resample(source, "y", "random_under", output),
    "smote": lambda source, output: imb_dask.resample(source, "y", "smote", output),
}


def seconds_with(workers, source, output):
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        env={"POLARS_MAX_THREADS": "1"},
    )
    with cluster, Client(cluster):
        imb_dask.distribution(source, "y")  # The workers import the package.
        for job in JOBS.values():
            start = time.perf_counter()
            job(source, output)
            yield time.perf_counter() - start
            shutil.rmtree(output)


if __name__ == "__main__":
    folder, rows = Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 20_000_000
    source = folder / f"{rows}.hive"
    if not source.exists():
        write_table(source, rows, "hive", "floats")
    one, two = (list(seconds_with(workers, source, folder / "result")) for workers in (1, 2))
    print("| Job | One worker (s) | Two (s) | Times faster |\n|---|---|---|---|")
    for name, alone, together in zip(JOBS, one, two, strict=True):
        print(f"| `{name}` | {alone:.1f} | {together:.1f} | {alone / together:.1f} |")
