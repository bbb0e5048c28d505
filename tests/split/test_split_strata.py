"""Sizes and strata: several parts, folds, samples, bins and lists of labels."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
from tests.tables import blobs, collect, sizes, warned

quiet = pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
more = settings(max_examples=4 * settings().max_examples)
class_sizes = st.lists(st.integers(1, 60), min_size=1, max_size=9)
keys = st.sampled_from([None, "row"])


def cross(marked, column, shape):
    table = np.zeros(shape, int)
    np.add.at(table, (marked["y"].to_numpy(), marked[column].to_physical().to_numpy()), 1)
    return table


@quiet
@more
@given(counts=class_sizes, weights=st.lists(st.integers(1, 9), min_size=2, max_size=5), key=keys)
def test_each_class_is_within_one_row_in_each_named_part(counts, weights, key):
    shares = np.array(weights) / sum(weights)
    table = blobs(*counts).with_row_index("row")
    marked = table.imbalance.with_split("y", dict(zip("abcde", shares, strict=False)), key=key)
    found = cross(marked, "split", (len(counts), len(shares)))
    assert (abs(found - np.outer(counts, shares)) < 1).all()
    assert_frame_equal(marked.drop("split"), table)
    if min(counts) * shares.min() > 1:
        assert (abs(found.sum(axis=0) - sum(counts) * shares) < 1 + 1e-9).all()


@quiet
@more
@given(counts=class_sizes, k=st.integers(2, 7), key=keys)
def test_folds_differ_by_one_row_at_most(counts, k, key):
    counts = [*counts, k]
    marked = blobs(*counts).with_row_index("row").imbalance.with_fold("y", k, key=key)
    found = cross(marked, "fold", (len(counts), k))
    assert np.ptp(found, axis=1).max() <= 1
    assert np.ptp(found.sum(axis=0)) <= 1


@quiet
@more
@given(counts=class_sizes, data=st.data(), key=keys)
def test_a_row_count_is_met_exactly(counts, data, key):
    counts = [*counts, 1]
    table, n = blobs(*counts).with_row_index("row"), data.draw(st.integers(1, sum(counts) - 1))
    test = table.imbalance.split("y", test_size=n, key=key)[1]
    for part in (test, table.imbalance.sample("y", n=n, key=key)):
        found = np.bincount(part["y"], minlength=len(counts))
        assert part.height == n
        assert (abs(found - np.array(counts) * n / sum(counts)) < 1).all()


def test_folds_are_the_marked_rows(frame):
    table = frame(blobs(60, 15))
    marked = collect(table.imbalance.with_fold("y", 3, name="*", seed=1))
    for i, (train, test) in enumerate(table.imbalance.folds("y", 3, seed=1)):
        is_test = marked["*"].alias("") == i
        assert_frame_equal(collect(test), marked[:, :3].filter(is_test))
        assert_frame_equal(collect(train), marked[:, :3].filter(~is_test))


def test_named_parts_are_an_enum_in_the_given_order(frame):
    with warned("class_missing_from_part"):
        marked = frame(blobs(40, 1)).imbalance.with_split("y", {"test": 0.5, "train": 0.5})
        assert collect(marked.filter(y=1).select("split"))["split"].to_list() == ["train"]
    assert marked.collect_schema()["split"] == pl.Enum(["test", "train"])


def test_sample(frame):
    table = blobs(200, 50)
    assert sizes(frame(table).imbalance.sample("y", fraction=0.1)) == [20, 5]
    assert_frame_equal(collect(frame(table).imbalance.sample("y", n=250)), table)
    with warned("class_missing_from_part"):
        assert sizes(frame(table).imbalance.sample("y", n=1)) == [1]
    with warned("class_missing_from_part", "size_moved"):
        assert sizes(frame(table).imbalance.sample("y", fraction=0.001)) == []


@pytest.mark.parametrize("options", [{}, {"key": "row"}, {"group": "row"}], ids=str)
def test_each_row_is_as_likely_to_be_tested_and_classes_draw_apart(options):
    table, seeds = pl.DataFrame({"row": range(40), "y": [0] * 20 + [1] * 20}), 200
    drawn = np.zeros((seeds, 40), bool)
    for seed in range(seeds):
        drawn[seed, table.imbalance.split("y", test_size=0.25, seed=seed, **options)[1]["row"]] = 1
    scores = (drawn.mean(axis=0) - 0.25) / np.sqrt(0.25 * 0.75 / seeds)
    assert abs(scores).max() < 4
    assert 0.6 < scores.std() < 1.4
    assert abs((drawn[:, :20] & drawn[:, 20:]).mean() - 0.25**2) < 0.015


def test_several_targets_keep_each_combination(frame):
    table = pl.DataFrame({"y": [0] * 80 + [1] * 20, "^s.*$": ["a", None] * 50})
    test = collect(frame(table).imbalance.split(["y", "^s.*$"])[1])
    assert sorted(test.group_by(pl.all()).len()["len"]) == [2, 2, 8, 8]


def test_a_small_combination_is_named(frame):
    table = pl.DataFrame({"y": [0, 1] * 20 + [1], "site": ["a"] * 40 + ["b"]})
    with warned("class_missing_from_part") as messages:
        collect(frame(table).imbalance.split(["y", "site"])[1])
    assert "(1, 'b') (1 row) is missing from test" in messages["class_missing_from_part"]


@pytest.mark.parametrize(
    "value",
    [
        ((pl.col("rank") - 70) / 3) ** 3,
        (pl.col("rank") - 70).cast(pl.Int16),
        pl.col("rank").cast(pl.Decimal(9, 2)),
        pl.col("rank").cast(pl.Datetime("ms")),
    ],
    ids=["float", "int", "decimal", "datetime"],
)
def test_bins_are_quantiles(frame, value):
    ranks = [*np.random.default_rng(0).permutation(200).tolist(), *[None] * 10]
    table = pl.DataFrame({"rank": ranks}).with_columns(price=value)
    test = collect(frame(table).imbalance.split("price", bins=20)[1])
    assert np.bincount(test["rank"].drop_nulls() // 10).tolist() == [2] * 20
    assert test["rank"].null_count() == 2


@pytest.mark.parametrize("sign", [1, -1])
def test_a_value_that_fills_the_bins_is_kept_apart(sign):
    table = pl.DataFrame({"claim": [0.0] * 490 + [sign * (i + 0.5) for i in range(10)]})
    for seed in range(8):
        assert (table.imbalance.split("claim", bins=5, seed=seed)[1]["claim"] != 0).sum() == 2


@pytest.mark.parametrize("bins", [4, {"x0": 4}])
def test_bins_do_not_pool_a_label_beside_the_measurement(bins):
    table = blobs(20, 400, 20, gap=0)
    for seed in range(3):
        found = sizes(table.imbalance.split(["y", "x0"], test_size=0.5, bins=bins, seed=seed)[1])
        assert abs(np.array(found) - [10, 200, 10]).max() <= 2


@pytest.mark.parametrize("bins", [[0, 1000], {"claim": [0, 1000]}], ids=str)
@pytest.mark.parametrize("options", [{}, {"key": "row"}, {"group": "row"}], ids=str)
def test_cut_points_keep_a_rare_tail_on_both_sides(frame, bins, options):
    claims = [0.0] * 180 + [*np.linspace(0.5, 1000, 15)] + [1000.5, 2e3, 3e3, 4e3, 9e9]
    table = frame(pl.DataFrame({"claim": claims}).with_row_index("row"))
    test = collect(table.imbalance.split("claim", bins=bins, **options)[1])["claim"]
    assert ((test == 0).sum(), (test > 0).sum(), (test > 1000).sum()) == (36, 4, 1)


def test_a_small_bin_is_named_by_its_number_and_range():
    with warned("class_missing_from_part") as messages:
        pl.DataFrame({"claim": [0] * 19 + [7]}).imbalance.split("claim", bins=[0])
    assert "'bin 1 (above 0)' (1 row)" in messages["class_missing_from_part"]


@pytest.mark.parametrize("shares", [(0.8, 0.2), (0.7, 0.15, 0.15), (0.2,) * 5], ids=str)
def test_each_of_many_labels_is_within_two_rows_of_its_quota(shares):
    for seed in range(3):
        marks = np.random.default_rng(seed).random((1000, 20)) < np.geomspace(0.3, 0.01, 20)
        table = pl.DataFrame({"tags": [np.flatnonzero(row).tolist() for row in marks]})
        sizes = dict(zip("abcde", shares, strict=False))
        parts = table.imbalance.with_split("tags", sizes, seed=seed)["split"].to_numpy()
        for name, share in sizes.items():
            assert (parts == name).sum() == round(1000 * share)
            assert abs(marks[parts == name].sum(axis=0) - share * marks.sum(axis=0)).max() < 2


def tagged(rows, seed):
    marks = np.random.default_rng(seed).random((rows, 12)) < np.geomspace(0.02, 0.5, 12)
    tags = [[f"t{i}" for i in np.flatnonzero(row)] for row in marks]
    return pl.DataFrame({"tags": tags}).with_row_index("row"), marks


def test_lists_of_labels_are_spread_far_better_than_by_chance():
    ours, chance = [], []
    for seed in range(5):
        table, marks = tagged(600, seed)
        fold = table.imbalance.with_fold("tags", seed=seed)["fold"].to_numpy()
        assert np.bincount(fold).tolist() == [120] * 5
        for errors, folds in ((ours, fold), (chance, np.arange(600) % 5)):
            counts = np.array([marks[folds == i].sum(axis=0) for i in range(5)])
            errors.append(abs(counts - marks.sum(axis=0) / 5).mean())
    assert np.mean(ours) < np.mean(chance) / 3


@pytest.mark.parametrize("options", [{}, {"key": "row"}, {"group": "row"}], ids=str)
def test_a_label_of_two_rows_is_on_each_side(frame, options):
    tags = [["a", "b"], ["b", "a", "a"], [], None, ["a", None]] * 8 + [["z", "a"], ["z"]]
    table = pl.DataFrame({"tags": tags}, {"tags": pl.List(pl.Categorical)}).with_row_index("row")
    for part in frame(table).imbalance.split("tags", **options):
        assert (collect(part)["row"] >= 40).sum() == 1


def test_an_empty_frame_gives_empty_parts(frame):
    table = blobs(5).with_row_index("row").clear()
    for options in ({}, {"key": "row"}, {"bins": 3}):
        for part in frame(table).imbalance.split("y", **options):
            assert_frame_equal(collect(part), table)


TABLE = blobs(8, 4).with_columns(day=date(2024, 1, 1), text=pl.lit("a"), tags=pl.lit([1]))


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("split", {"test_size": 0}, "test_size"),
        ("split", {"test_size": True}, "test_size"),
        ("split", {"test_size": 1.0}, "below 1"),
        ("split", {"group": "txt"}, "Did you mean 'text'"),
        ("split", {"group": "y"}, "names the target"),
        ("split", {"group": "tags", "stable": True}, "cannot serve as an id"),
        ("split", {"key": "x0"}, "cannot serve as an id"),
        ("split", {"gap": "7d"}, "gap= needs time"),
        ("split", {"time": "day", "gap": "a week"}, "such as '7d'"),
        ("split", {"time": "day", "gap": timedelta(-1)}, "0 or more"),
        ("split", {"time": "x0", "gap": -1}, "a number"),
        ("split", {"stable": True, "seed": 0}, "key= or group="),
        ("split", {"stable": True, "key": "text"}, "needs seed="),
        ("split", {"stable": True, "key": "text", "seed": 0, "test_size": 3}, "row count"),
        ("split", {"stable": True, "key": "text", "seed": 0, "time": "day"}, "time="),
        ("split", {"bins": 1}, "bins"),
        ("split", {"bins": [3, 1]}, "must rise"),
        ("split", {"bins": {"x0": 3}}, "among the targets"),
        ("split", {"target": ["y", "x0"], "bins": [0]}, r"bins=\{'x0': \[0\]\}"),
        ("split", {"target": "text", "bins": 3}, "'text' is not one"),
        ("split", {"target": ["tags", "y"]}, "only target"),
        ("split", {"target": []}, "at least one"),
        ("with_split", {"sizes": {"a": 0.7, "b": 0.2}}, "sum to 0.9"),
        ("with_split", {"sizes": [0.8, 0.2]}, "named parts"),
        ("with_fold", {"name": "text"}, "has one already"),
        ("folds", {"k": 1}, "2 or more"),
        ("folds", {"k": 10**9}, "at most"),
        ("sample", {}, "either n"),
        ("sample", {"n": 2, "fraction": 0.5}, "either n"),
    ],
)
def test_a_bad_option_is_refused_at_the_call(method, options, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        getattr(TABLE.lazy().imbalance, method)(**{"target": "y", **options})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rows: rows.with_fold("y", 13), "13 folds from 12 rows"),
        (lambda rows: rows.with_fold("y", 2, group="text"), "2 folds from 1 group"),
        (lambda rows: rows.split("y", test_size=12)[0], "leaves none"),
        (lambda rows: rows.sample("y", n=13), "only 12 rows"),
    ],
)
def test_too_few_rows_are_refused(frame, call, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        collect(call(frame(TABLE).imbalance))
