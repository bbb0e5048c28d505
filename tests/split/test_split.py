import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import imbalance_plugin as imb
from tests.tables import blobs, collect, sizes, warned


@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
@given(counts=st.lists(st.integers(1, 99), min_size=1, max_size=9), percent=st.integers(1, 99))
def test_each_class_is_within_one_row_of_its_quota(counts, percent):
    train, test = blobs(*counts).imbalance.split("y", test_size=percent / 100, seed=0)
    held_out = np.bincount(test["y"], minlength=len(counts))
    assert (np.abs(held_out - np.array(counts) * percent / 100) < 1).all()
    assert (held_out > 0).tolist() == [count > 1 for count in counts]
    assert train["y"].n_unique() == len(counts)


def test_a_class_of_two_is_on_each_side(frame):
    train, test = frame(blobs(998, 2)).imbalance.split("y")
    assert (sizes(train), sizes(test)) == ([799, 1], [199, 1])


def test_a_single_row_goes_to_train(frame):
    with warned("class_missing_from_part"):
        train, test = frame(blobs(60, 20, 1)).imbalance.split("y")
        assert (sizes(train), sizes(test)) == ([48, 16, 1], [12, 4])


def test_a_moved_total_warns(frame):
    with warned("size_moved") as messages:
        assert sizes(frame(blobs(10, 2, 2, 2)).imbalance.split("y")[1]) == [2, 1, 1, 1]
    assert "5 rows and not 3" in messages["size_moved"]


def test_null_is_a_stratum(frame):
    table = pl.DataFrame({"y": [1.0] * 50 + [None] * 15 + [float("nan")] * 5})
    test = collect(frame(table).imbalance.split("y")[1]).fill_nan(None)
    assert (test.height, test["y"].null_count()) == (14, 4)


def test_counts_and_splits_suggest_the_commonest_spelling():
    table = pl.DataFrame({"y": ["Audi"] * 40 + ["SUZUKI"] * 10 + ["Suzuki"] * 30})
    for method in (table.imbalance.split, table.imbalance.distribution):
        with warned("label_variants") as messages:
            method("y")
        assert "replace({'SUZUKI': 'Suzuki'})" in messages["label_variants"]


def test_label_variants_warn(frame):
    with warned("label_variants"):
        collect(frame(pl.DataFrame({"y": ["no", "No "] * 10})).imbalance.split("y")[0])


def test_a_measurement_is_refused(frame):
    with pytest.raises(imb.ImbalanceError, match="bin"):
        collect(frame(blobs(50, 20)).imbalance.split("x0")[0])


def test_parts_after_unique_do_not_overlap():
    rows = pl.LazyFrame({"row": range(200_000)}).with_columns(y=pl.col("row") % 10 == 0).unique()
    train, test = (part.collect()["row"] for part in rows.imbalance.split("y", seed=0))
    assert pl.concat([train, test]).sort().to_list() == list(range(200_000))


def test_lazy_parts_can_be_pickled_unless_they_share_a_snapshot():
    rows = blobs(50, 20).lazy()
    train = rows.imbalance.split("y")[0]
    assert pickle.loads(pickle.dumps(train)).collect().equals(train.collect())
    with pytest.raises(Exception, match="cannot be pickled"):
        pickle.dumps(rows.unique().imbalance.split("y")[0])
