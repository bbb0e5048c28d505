import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from imbalance_plugin.neighbors import partitions, settings, tiles
from tests.tables import blobs, collect, warned


@pytest.fixture
def small_partitions(monkeypatch):
    monkeypatch.setattr(partitions, "_PARTITION_ROWS", 100)
    monkeypatch.setattr(partitions, "_TRIAL_QUERIES", 500)


def clustered(clusters, rows=4000):
    rng = np.random.default_rng(0)
    return (
        rng.normal(size=(rows, 14))
        + 4 * rng.normal(size=(clusters, 14))[rng.integers(clusters, size=rows)]
    )


@pytest.mark.usefixtures("small_partitions")
@pytest.mark.parametrize(("clusters", "most_work"), [(1, 1.2), (10, 0.4)])
def test_recall_holds_with_clusters_or_without(monkeypatch, clusters, most_work):
    points = clustered(clusters)
    exact = imb.nearest_neighbors(points, 5).rows
    pairs, search = [], tiles.search
    monkeypatch.setattr(
        tiles, "search", lambda *job: pairs.append(len(job[1]) * len(job[2])) or search(*job)
    )
    found = imb.nearest_neighbors(points, 5, approximate=True)
    assert (found.rows[:, :, None] == exact[:, None]).sum() > 0.95 * exact.size
    assert found.distances == pytest.approx(
        np.linalg.norm(points[found.rows] - points[:, None], axis=2)
    )
    assert sum(pairs) < most_work * len(points) ** 2


@pytest.mark.usefixtures("small_partitions")
def test_resample_passes_the_option_to_every_search():
    table = pl.DataFrame(clustered(1)).with_columns(y=pl.int_range(4000) > 99)
    exact, rough = (
        table.imbalance.smote(
            "y", counts={True: 8000}, approximate=approximate, provenance=True, seed=0
        )
        for approximate in (False, True)
    )
    assert 0.9 < (exact["imb_neighbor"] == rough["imb_neighbor"]).mean() < 1


def test_a_long_exact_search_warns_first(frame, monkeypatch):
    monkeypatch.setattr(settings, "_SLOW_SECONDS", 0)
    with pytest.warns(imb.ImbalanceWarning, match="approximate=True") as caught:
        collect(frame(blobs(90, 30)).imbalance.smote("y"))
    assert caught[0].filename == __file__
    with warned():
        collect(frame(blobs(90, 30)).imbalance.smote("y", approximate=True))
