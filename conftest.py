"""What the docstring examples take for granted, and what all tests share."""

import contextlib
import os
import random

import polars as pl
import pytest

import imbalance_plugin as imb
from imbalance_plugin import options
from imbalance_plugin.plugin_api import registry

# The tests run on every core. Threads that spin while they wait would slow a fit twentyfold.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture(autouse=True)
def _repeatable_seeds(request, monkeypatch):
    """Calls without a seed still differ from each other, but a test goes alike in every run."""
    monkeypatch.setattr(options.secrets, "randbits", random.Random(request.node.name).getrandbits)


@pytest.fixture(autouse=True)
def _doctest_surroundings(request, doctest_namespace):
    doctest_namespace.update(pl=pl, imb=imb)
    with contextlib.ExitStack() as stack:
        if isinstance(request.node, pytest.DoctestItem):
            patch = request.getfixturevalue("monkeypatch")
            patch.setattr(registry, "_plugins", list(registry._all()))
            if request.node.name.startswith("imbalance_plugin.dask."):
                patch.chdir(request.getfixturevalue("tmp_path"))
                stack.enter_context(_cluster_with_payments())
        yield


def _cluster_with_payments():
    from distributed import Client

    payments = pl.DataFrame({"id": range(1000)})
    payments = payments.with_columns(amount=pl.col("id").sin() + 2, fraud=pl.col("id") % 10 == 0)
    payments.write_parquet("payments.parquet")
    # Port 0 asks for a free port. With None, clusters of parallel tests would all take port 8787.
    return Client(
        processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
