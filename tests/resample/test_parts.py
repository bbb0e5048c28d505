"""A frame that holds its own test rows."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.tables import blobs, collect, overruled, refused, sizes, warned

TABLE = blobs(400, 100).with_row_index("id")
SHARES = {"train": 0.6, "validation": 0.2, "test": 0.2}


@pytest.mark.parametrize(
    ("strategy", "size"), [("smote", 240), ("random_under", 60), ("smote_tomek", None)]
)
@pytest.mark.parametrize(("name", "by"), [("split", None), ("split", "split"), ("part", None)])
def test_only_the_training_rows_change(frame, strategy, size, name, by):
    marked = TABLE.imbalance.with_split("y", SHARES, name=name, seed=0)
    result = collect(frame(marked).imbalance.resample("y", strategy, by=by, provenance=True))
    trains = pl.col(name) == "train"
    assert_frame_equal(result.filter(~trains)[marked.columns], marked.filter(~trains))
    assert len(set(sizes(result.filter(trains)))) == 1
    assert size in (None, sizes(result.filter(trains))[0])
    parents = pl.concat(result.filter(trains)["imb_source", "imb_neighbor"]).drop_nulls()
    assert marked[parents][name].unique().to_list() == ["train"]


def test_rows_of_no_part_and_the_weights_of_test_rows_stay():
    names = pl.Series(["TRAIN", "TRAIN", "TRAIN", "Test", None] * 100)
    marked = TABLE.with_columns(subset=names, sample_weight=pl.col("x0").exp()).sort("subset")
    result = marked.imbalance.oversample("y")
    others = pl.col("subset").ne_missing("TRAIN")
    assert_frame_equal(result.filter(others), marked.filter(others), check_exact=True)
    assert len(set(sizes(result.filter(~others)))) == 1


def test_a_test_part_without_labels_gives_no_warning():
    marked = TABLE.imbalance.with_split("y", SHARES, seed=0)
    with warned():
        marked.with_columns(y=pl.when(split="train").then("y")).imbalance.oversample("y")


@pytest.mark.parametrize(
    "column",
    [
        pl.Series("split", ["a", "b"] * 250),
        pl.Series("split", ["train", "test"] * 249 + ["extra"] * 2),
        pl.Series("split", [0, 1] * 250),
        TABLE.imbalance.with_fold("y", seed=0)["fold"],
        TABLE.imbalance.with_fold("y", 3, seed=0)["fold"],
        TABLE.imbalance.with_fold("y", 10, seed=0)["fold"] + 1,
    ],
)
@pytest.mark.filterwarnings("ignore:.*fewer than two classes")
def test_parts_that_do_not_say_which_rows_train_are_refused(frame, column):
    marked = frame(TABLE.with_columns(column))
    with refused("resampled_across_parts"):
        collect(marked.imbalance.oversample("y"))
    with overruled("resampled_across_parts"):
        assert sizes(marked.imbalance.oversample("y")) == [400, 400]
    assert collect(marked.imbalance.oversample("y", by=column.name)).height > 700


@pytest.mark.parametrize("k", [3, 5, 10])
def test_training_on_all_folds_but_one_is_no_leak(k):
    marked = TABLE.imbalance.with_fold("y", k, seed=0)
    for fold in range(k):
        train = marked.filter(pl.col("fold") != fold)
        assert sizes(train.imbalance.smote("y")) == [sizes(train)[0]] * 2


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (pl.Series("transport", ["train"] * 499 + ["bus"]), {}),
        (pl.Series("stage", ["test", "validation"] * 250), {}),
        (pl.Series("fold", ["alpha", "beta"] * 250), {}),
        (pl.Series("is_valid", [True, False] * 250), {}),
        (pl.Series("is_test", [False] * 500), {}),
        (pl.Series("split", range(500)), {}),
        (pl.Series("split", [1.0, 1.5] * 250), {}),
        (pl.Series("split", ["test"] * 500), {}),
        (pl.Series("split", [7, 10] * 250), {"kinds": {"split": "category"}}),
    ],
)
def test_a_column_that_only_looks_like_parts_changes_nothing(frame, column, options):
    assert (
        sizes(frame(TABLE.with_columns(column)).imbalance.oversample("y", **options)) == [400] * 2
    )


def test_the_part_can_be_the_target():
    marked = TABLE.imbalance.with_split("y", {"train": 0.8, "test": 0.2}, seed=0)
    assert sizes(marked.imbalance.undersample("split"), "split") == [100, 100]


@pytest.mark.parametrize("method", ["smote", "undersample", "mix"])
@pytest.mark.parametrize(("k", "name"), [(4, "fold"), (2, "fold"), (5, "cv")])
def test_all_the_folds_are_refused_and_a_filtered_fold_is_not(frame, method, k, name):
    marked = frame(TABLE).imbalance.with_fold("y", k, name=name, seed=0)
    with refused("resampled_across_parts") as message:
        collect(getattr(marked.imbalance, method)("y"))
    assert repr(name) in message[0]
    train = marked.filter(pl.col(name) != 1)
    assert collect(getattr(train.imbalance, method)("y"))[name].n_unique() == k - 1
    assert sizes(marked.imbalance.oversample("y", by=name)) == [400, 400]


def test_parts_with_any_names_in_any_column_are_refused(frame):
    marked = frame(TABLE).imbalance.with_split("y", {"fit": 0.8, "judge": 0.2}, name="use", seed=0)
    with refused("resampled_across_parts"):
        collect(marked.imbalance.smote("y"))
    assert sizes(marked.filter(use="fit").imbalance.smote("y")) == [320, 320]


@pytest.mark.parametrize("dtype", [pl.Boolean, pl.Int8])
@pytest.mark.parametrize(("name", "held_out"), [("is_test", 1), ("IsTest", 1), ("is_train", 0)])
def test_a_flag_says_which_rows_train(frame, name, held_out, dtype):
    is_test = pl.col("id") % 5 == 0
    marked = TABLE.with_columns((is_test == bool(held_out)).cast(dtype).alias(name))
    result = collect(frame(marked).imbalance.smote("y", provenance=True))
    is_held_out = pl.col(name).cast(pl.Int8) == held_out
    assert_frame_equal(result.filter(is_held_out)[marked.columns], marked.filter(is_test))
    assert sizes(result.filter(~is_held_out)) == [sizes(marked.filter(~is_test))[0]] * 2
    assert result.imbalance.metrics("y", score="x0", by=name).height == 2
