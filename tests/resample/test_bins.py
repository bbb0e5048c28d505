"""A target of amounts."""

from datetime import date

import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from tests.resample.test_values import Given
from tests.tables import blobs, collect, refused, warned


@pytest.fixture(scope="module")
def claims():
    rng = np.random.default_rng(0)
    amounts = np.r_[np.zeros(1380), rng.uniform(1, 1000, 60), rng.uniform(1001, 9000, 60)].round()
    return blobs(1500).drop("y").with_columns(amount=rng.permutation(amounts))


def bin_sizes(rows):
    return np.bincount(np.searchsorted([0, 1000], rows["amount"])).tolist()


def test_bins_are_the_classes_and_the_target_is_blended(frame, claims):
    options = {"bins": [0, 1000], "counts": {"1": 100, 2: 200}, "provenance": True, "seed": 0}
    result = collect(frame(claims).imbalance.smote("amount", **options))
    assert result.head(1500)[claims.columns].equals(claims)
    assert result.columns[:4] == [*claims.columns, "imb_origin"]
    assert bin_sizes(result) == [1380, 100, 200]
    made = result.slice(1500)
    a, b = (claims["amount"][made[parent]] for parent in ("imb_source", "imb_neighbor"))
    assert made["amount"].equals((a + made["imb_step"] * (b - a)).round())


@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
@pytest.mark.parametrize("strategy", ["random_under", "svm_smote", "rose", "smote_tomek"])
def test_each_bin_weighs_what_it_did(frame, claims, strategy):
    result = frame(claims).imbalance.resample("amount", strategy, bins=[0, 1000], reweight=True)
    result = collect(result)
    assert result.columns == [*claims.columns, "sample_weight"]
    weights = np.bincount(np.searchsorted([0, 1000], result["amount"]), result["sample_weight"])
    assert weights == pytest.approx([1380, 60, 60])


def test_a_new_target_stays_in_the_bin_of_its_source():
    table = pl.DataFrame({"x": [0.5] * 5, "t": [1.5, 4.5, 20.5, np.inf, None]})
    blends = Given(imb.Blend([0, 0, 0, 2], [1, 2, 2, 3], [0.5, 0.25, 0.9, 0.9]))
    with warned("null_labels"):
        result = table.imbalance.resample("t", blends, bins=[10])
    assert result["t"].to_list()[5:] == [3, 6.25, 1.5, 20.5]


def test_messages_name_the_bin():
    days = pl.date_range(date(2024, 1, 1), date(2024, 3, 3), eager=True)
    table = pl.DataFrame({"x": np.sqrt(np.arange(63)), "day": days})
    with warned("few_neighbors") as messages:
        table.imbalance.smote("day", bins=[date(2024, 2, 29)])
    assert "Bin 1 (above 2024-02-29) has 3 rows" in messages["few_neighbors"]


def test_amounts_without_bins_point_to_them(frame, claims):
    with refused("numeric_target") as message:
        collect(frame(claims).imbalance.smote("amount", balance=0.05))
    assert "bins=" in message[0]
    with pytest.raises(imb.ImbalanceError, match="bins="):
        collect(frame(claims.with_columns(pl.col("amount") / 8)).imbalance.smote("amount"))
    with pytest.raises(imb.ImbalanceError, match="list of cut points"):
        frame(claims).imbalance.smote("amount", bins=4)
