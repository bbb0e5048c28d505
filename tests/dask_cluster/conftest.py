import os

import polars as pl
import pytest
from distributed import Client

from imbalance_plugin.dask import _resample
from tests.dask_cluster.clusters import start_cluster
from tests.tables import blobs


@pytest.fixture(scope="module", autouse=True)
def _no_cloud():
    """Keep this process and its workers from any cloud's settings, metadata service or proxy."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "AZURE_", "GOOGLE_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        # obstore ignores that switch, but it asks no metadata service once it has keys.
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy-environment-id")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-environment-secret")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        yield


@pytest.fixture(scope="module")
def client(_no_cloud):
    with start_cluster(2) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch, resize):
    resize(piece_cells=4000)
    monkeypatch.setattr(_resample, "_MIN_DISTRIBUTED_PAIRS", 1)
    resize(compared_hashes=1000)


@pytest.fixture(scope="module")
def table():
    """Its first 300 rows have no minority."""
    row = pl.int_range(pl.len())
    return pl.concat([blobs(300), blobs(1500, 120, 80)]).with_columns(
        id=row * 7,
        customer_id=pl.when(row % 11 > 0).then(row % 97),
        kind=pl.format("k{}", row % 3).cast(pl.Categorical),
    )


@pytest.fixture(scope="module")
def files(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("input")
    for number, (start, stop) in enumerate([(0, 300), (300, 300), (300, 1900), (1900, 2000)]):
        table[start:stop].write_parquet(folder / f"{number}.parquet")
    return folder / "*.parquet"
