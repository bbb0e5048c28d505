import itertools
import warnings

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sklearn.model_selection import StratifiedGroupKFold

from tests.tables import collect, sizes, warned

quiet = pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")


def customers(groups, seed=0):
    """Groups of skewed sizes, each with its own rate of the rare class."""
    rng = np.random.default_rng(seed)
    group = rng.permutation(
        np.arange(groups).repeat(np.ceil(rng.lognormal(1, 1.2, groups)).astype(int))
    )
    y = rng.random(len(group)) < rng.beta(1, 4, groups)[group]
    return pl.DataFrame({"g": group, "y": y.astype(int)}).with_row_index("row")


def imbalance(y, fold, k):
    """scikit-learn's own measure: how much each class's share varies between folds."""
    return np.mean(
        [np.std(np.bincount(fold[y == c], minlength=k) / (y == c).sum()) for c in (0, 1)]
    )


@quiet
@given(groups=st.integers(2, 12), spare=st.integers(0, 3), seed=st.integers(0, 999))
def test_groups_stay_whole_and_no_fold_is_empty(groups, spare, seed):
    marked = customers(groups + spare, seed).imbalance.with_fold("y", groups, group="g", seed=seed)
    assert marked.select("g", "fold").n_unique() == groups + spare
    assert set(marked["fold"]) == set(range(groups))


@quiet
@pytest.mark.parametrize("groups", [15, 60, 400])
def test_balance_is_at_least_as_good_as_scikit_learns(groups):
    ours, theirs = [], []
    for seed in range(8):
        table = customers(groups, seed)
        y, fold = table["y"].to_numpy(), np.zeros(table.height, int)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for i, (_, test) in enumerate(StratifiedGroupKFold(5).split(y, y, table["g"])):
                fold[test] = i
        theirs.append(imbalance(y, fold, 5))
        marked = table.imbalance.with_fold("y", group="g", seed=seed)
        ours.append(imbalance(y, marked["fold"].to_numpy(), 5))
    assert np.mean(ours) <= np.mean(theirs) + 1e-12


@quiet
def test_a_hold_out_is_near_the_best_of_all_choices():
    def cost(table, in_test):
        y = table["y"].to_numpy()
        shares = np.array([in_test[y == 0].mean(), in_test[y == 1].mean(), in_test.mean()])
        return ((shares - 0.3) ** 2).sum() ** 0.5

    for seed in range(5):
        table = customers(9, seed)
        choices = itertools.product([False, True], repeat=9)
        best = min(cost(table, np.array(choice)[table["g"].to_numpy()]) for choice in choices)
        test = table.imbalance.split("y", test_size=0.3, group="g", seed=seed)[1]
        assert cost(table, np.isin(table["row"], test["row"])) < best + 0.05


@pytest.mark.parametrize("key", [None, "row"])
def test_null_groups_are_single_rows(frame, key):
    table = pl.DataFrame({"g": [None] * 60 + ["a", "b", "c", "d"] * 10, "y": [0, 0, 0, 1] * 25})
    marked = collect(
        frame(table.with_row_index("row")).imbalance.with_fold("y", 2, group="g", key=key)
    )
    assert marked.drop_nulls().select("g", "fold").n_unique() == 4
    assert marked["fold"].sum() == 50
    assert sizes(marked.filter(fold=0)) in ([37, 13], [38, 12])


def test_several_columns_make_a_group(frame):
    table = pl.DataFrame({"a": [1, 2, 1, 2, 1] * 8, "b": [1, 1, 2, None, None] * 8, "y": 0})
    marked = collect(frame(table).imbalance.with_fold("y", group=["a", "b"]))
    assert marked.n_unique() == marked["fold"].n_unique() == 5


def test_a_class_in_two_groups_is_on_each_side_but_cannot_reach_five_folds(frame):
    table = frame(pl.DataFrame({"g": np.arange(200) // 4, "y": np.arange(200) < 8}))
    assert [sizes(part) for part in table.imbalance.split("y", group="g")] == [[156, 4], [36, 4]]
    with warned("class_missing_from_part") as messages:
        collect(table.imbalance.with_fold("y", group="g"))
    assert messages["class_missing_from_part"].count("fold ") == 3


def test_a_row_count_is_met_if_the_groups_allow_and_warns_if_not():
    assert customers(200).imbalance.split("y", test_size=101, group="g")[1].height == 101
    pairs = pl.DataFrame({"g": np.arange(100) // 2, "y": 0})
    with warned("size_moved"):
        assert pairs.imbalance.split("y", test_size=21, group="g")[1].height in (20, 22)


def test_a_sample_takes_whole_groups(frame):
    table = customers(100)
    sample = collect(frame(table).imbalance.sample("y", fraction=0.25, group="g"))
    assert_frame_equal(sample, table.filter(pl.col("g").is_in(sample["g"].implode())))
    assert abs(sample.height - table.height / 4) <= 2


def test_groups_follow_the_seed_and_not_the_row_order():
    def tested(table, seed):
        return set(table.imbalance.split("y", group="g", seed=seed)[1]["g"])

    table = customers(500)
    assert tested(table, 0) == tested(table.reverse(), 0)
    assert len(tested(table, 0) & tested(table, 1)) < len(tested(table, 0)) / 2


@pytest.mark.parametrize("count", [102, 537])
def test_a_groups_chance_of_being_tested_does_not_depend_on_its_labels(count):
    rng = np.random.default_rng(count)
    group = np.arange(count).repeat(4)
    rows = pl.DataFrame({"g": group, "y": rng.random(4 * count) < rng.beta(0.4, 2, count)[group]})
    rows = rows.with_columns(positives=pl.sum("y").over("g").clip(0, 3))
    tested = pl.concat(rows.imbalance.split("y", group="g", seed=seed)[1] for seed in range(20))
    chances = np.bincount(tested["positives"]) / np.bincount(rows["positives"]) / 20
    np.testing.assert_allclose(chances, 0.2, atol=0.05)
