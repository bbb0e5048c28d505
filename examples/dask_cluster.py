"""Check, split and rebalance a folder of Parquet files on a cluster of two workers."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from distributed import Client, LocalCluster

from imbalance_plugin import dask as imb_dask


def write_payments(folder, files=4, rows=50_000):
    """Make up some payments, of which 0.5% are fraud."""
    rng = np.random.default_rng(0)
    folder.mkdir()
    for number in range(files):
        fraud = rng.random(rows) < 0.005
        payments = {
            "payment_id": np.arange(rows) + number * rows,
            "amount": rng.lognormal(3 + fraud).round(2),
            "channel": rng.choice(["shop", "web", "phone"], rows),
            "fraud": fraud,
        }
        pl.DataFrame(payments).write_parquet(folder / f"{number}.parquet")
    return folder


if __name__ == "__main__":
    # On real machines, connect instead: Client("tcp://scheduler:8786").
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster), tempfile.TemporaryDirectory() as scratch:
        payments = write_payments(Path(scratch) / "payments")
        imb_dask.check(payments, "fraud", expected={False: 0.995, True: 0.005})
        train, test = imb_dask.split(
            payments, "fraud", f"{scratch}/parts", key="payment_id", seed=0
        )
        grown = imb_dask.resample(train, "fraud", "smote", f"{scratch}/grown", balance=0.25, seed=0)
        for name, folder in {"All": payments, "Test": test, "Train after SMOTE": grown}.items():
            print(name, imb_dask.distribution(folder, "fraud"))
