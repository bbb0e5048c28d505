"""How many rows each class ends with, and what is refused."""

import pickle

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import imbalance_plugin as imb
from tests.tables import blobs, collect, sizes, warned

GROWING = ["random_over", "smote", "borderline_smote", "svm_smote"]


@pytest.mark.parametrize(
    ("before", "options", "after"),
    [
        ((300, 60, 25, 16), {}, [300] * 4),
        ((100, 20, 10), {"balance": 0.5}, [100, 50, 50]),
        ((100, 50), {"balance": 0.5}, [100, 50]),
        ((100, 50), {"balance": 0.3}, [100, 50]),
        ((100, 10), {"balance": 0.29}, [100, 29]),
        ((101, 10), {"balance": 0.5}, [101, 51]),
        ((100, 20, 10), {"counts": 40}, [100, 40, 40]),
        ((100, 20, 10), {"counts": {0: 120, 2: 11}}, [120, 20, 11]),
    ],
)
@pytest.mark.filterwarnings("ignore:No row of")
@pytest.mark.parametrize("strategy", GROWING)
def test_growing(frame, strategy, before, options, after):
    assert sizes(frame(blobs(*before)).imbalance.resample("y", strategy, **options)) == after


@pytest.mark.parametrize(
    ("options", "after"),
    [
        ({}, [51, 51, 51]),
        ({"balance": 0.4}, [128, 80, 51]),
        ({"counts": 60}, [60, 60, 51]),
        ({"counts": {0: 99}}, [99, 80, 51]),
    ],
)
def test_shrinking(frame, options, after):
    assert sizes(frame(blobs(200, 80, 51)).imbalance.undersample("y", **options)) == after


def test_copies_are_spread_evenly():
    result = blobs(250, 100).imbalance.oversample("y", provenance=True).filter(y=1)
    assert result["imb_source"].unique_counts().value_counts(sort=False).sort(
        "imb_source"
    ).rows() == [
        (2, 50),
        (3, 50),
    ]


def test_each_row_is_equally_likely_to_stay(resize):
    resize(task_rows=32)
    table = pl.DataFrame({"row": range(150), "y": [0] * 100 + [1] * 50})
    kept = [table.imbalance.undersample("y", seed=seed)["row"] for seed in range(300)]
    assert np.bincount(pl.concat(kept))[:100] == pytest.approx(150, abs=4 * np.sqrt(75))


def test_groups_are_sized_and_searched_apart(frame):
    parts = {
        "a": blobs(40, 10),
        "b": blobs(8, 30, 7),
        None: blobs(9, 8),
        "c": blobs(5),
        "d": blobs(3),
    }
    table = pl.concat(part.with_columns(g=pl.lit(g, pl.String)) for g, part in parts.items())
    table = table.sample(fraction=1, shuffle=True, seed=0)
    with warned("single_class_groups") as messages:
        result = collect(frame(table).imbalance.smote("y", by="g", provenance=True))
    assert messages["single_class_groups"].count("2 groups") == 1
    found = {g: sizes(part) for (g,), part in result.group_by("g")}
    assert found == {"a": [40, 40], "b": [30, 30, 30], None: [9, 9], "c": [5], "d": [3]}
    made = result.filter(imb_origin="synthetic")
    assert table[made["imb_neighbor"]][["g", "y"]].equals(made[["g", "y"]])


def test_many_groups_give_few_warnings():
    table = pl.DataFrame({"g": np.arange(300).repeat(3), "x": range(900), "y": [0, 0, 1] * 300})
    with pytest.warns(imb.ImbalanceWarning) as caught:
        assert sizes(table.imbalance.smote("y", by="g")) == [600, 600]
    assert len(caught) == 1
    assert " more" in str(caught[0].message)


@pytest.mark.parametrize("missing", [None, float("nan")])
@pytest.mark.parametrize("strategy", ["random_under", "smote", "borderline_smote"])
def test_unlabelled_rows_stay(frame, strategy, missing):
    table = blobs(90, 60, 7).with_columns(pl.col("y").cast(float).replace(2, missing))
    with warned("null_labels") as messages:
        result = collect(frame(table).imbalance.resample("y", strategy)).fill_nan(None)
    assert "7 rows" in messages["null_labels"]
    assert result["y"].null_count() == 7
    assert len(set(sizes(result))) == 1


def test_label_variants_are_not_merged(frame):
    table = pl.DataFrame({"y": ["ok"] * 20 + ["fraud", "Fraud", "fraud "] * 2})
    with imb.allow("label_variants"), warned("label_variants") as messages:
        assert sizes(frame(table).imbalance.oversample("y")) == [20] * 4
    assert "'Fraud', 'fraud', 'fraud '" in messages["label_variants"]


def test_heavy_loss_names_the_class(frame):
    with warned("heavy_loss") as messages:
        assert sizes(frame(blobs(500, 300, 1)).imbalance.undersample("y")) == [1, 1, 1]
    assert "class 2" in messages["heavy_loss"]


def test_steep_growth_warns(frame):
    with warned("steep_growth") as messages:
        collect(frame(blobs(463, 5)).imbalance.oversample("y"))
    assert "5 rows of class 1" in messages["steep_growth"]
    with warned():
        collect(frame(blobs(100, 5)).imbalance.oversample("y"))


@pytest.mark.parametrize("name", ["count", "len", "index", "weight", "code", "key0", "*", "^x.*$"])
@pytest.mark.parametrize("role", ["x0", "y", "g"])
def test_any_column_name_works(frame, name, role):
    table = blobs(80, 40, gap=3).with_columns(g=pl.int_range(120) % 2)
    names = {"y": "y", "g": "g", role: name}

    def run(table, y, g):
        grown = table.imbalance.resample(y, "svm_smote", by=g, provenance=True, seed=0)
        return collect(grown.imbalance.undersample(y, by=g, counts=30, seed=0)).rows()

    assert run(frame(table.rename({role: name})), names["y"], names["g"]) == run(table, "y", "g")


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (pl.Series([], dtype=int), {}, "no labelled rows"),
        ([None, None], {}, "no labelled rows"),
        ([1, 1, None], {}, "single class, 1"),
        ([0.5, 1.0, 1.0], {}, "fractional.*bin it"),
        (range(300), {}, "300 different values.*bin it"),
        ([0, 0, 1], {"counts": {"one": 5}}, "names 'one'.*found are 0, 1"),
        ([0, 0, 1], {"counts": {0: 1}}, "1 row of class 0, which has 2"),
        ([0, 0, 1], {"counts": 10**30}, "Polars frame holds"),
    ],
)
def test_refusals_that_depend_on_the_data(frame, labels, options, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        collect(frame(pl.DataFrame({"y": labels})).imbalance.oversample("y", **options))


def test_an_eager_result_beyond_memory_is_refused():
    with pytest.raises(imb.ImbalanceError, match="GB of memory"):
        blobs(9, 3, columns=2000).imbalance.oversample("y", counts=10**9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "Y"}, "Did you mean 'y'"),
        ({"strategy": "smot"}, "Did you mean 'smote'"),
        ({"strategy": 3}, "must be a name"),
        ({"k_neighbours": 3}, "Did you mean 'k_neighbors'"),
        ({"balanse": 0.5}, "Did you mean 'balance'"),
        ({"random_state": 0}, "Pass seed"),
        ({"k_neighbors": 0}, "k_neighbors= must be"),
        ({"strategy": "borderline_smote", "kind": 3}, "Choose from 1, 2"),
        ({"strategy": "svm_smote", "m_neighbors": 2.5}, "m_neighbors= must be"),
        ({"balance": 0}, "above 0"),
        ({"balance": float("nan")}, "above 0"),
        ({"balance": 1, "counts": 5}, "only one"),
        ({"counts": 0.5}, "whole number"),
        ({"seed": -1}, "seed= must be"),
        ({"by": "y"}, "names the target"),
        ({"features": ["x0", "x11"]}, "Did you mean 'x1'"),
        ({"features": ["x0", "y"]}, "names the target"),
        ({"features": "tags"}, "no distance"),
        ({"features": cs.string()}, "needs features"),
        ({"features": pl.col("x0") * 2}, "names and selectors"),
        ({"provenance": True}, r"rename\(\{'imb_step'"),
    ],
)
def test_refusals_at_the_call(options, message):
    table = blobs(9, 3).with_columns(tags=[1], imb_step=1.0).lazy()
    with pytest.raises(imb.ImbalanceError, match=message) as caught:
        table.imbalance.resample(**{"target": "y", "strategy": "smote", **options})
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("counts", [500, {0: 500, 1: 500, 2: 500}])
def test_a_chains_sizes_go_to_each_step(counts):
    table = blobs(5000, 1000, 60).with_row_index("id")
    result = table.imbalance.resample("y", imb.Chain("random_under", "random_over"), counts=counts)
    assert sizes(result) == [500] * 3
    assert sizes(result.unique("id")) == [500, 500, 60]


def test_a_step_keeps_sizes_of_its_own(frame):
    table, grow = frame(blobs(1000, 50)), imb.strategy("smote", balance=0.1, k_neighbors=3)
    chain = pickle.loads(pickle.dumps(imb.Chain(grow, "random_under")))
    assert sizes(table.imbalance.resample("y", grow)) == [1000, 100]
    assert sizes(table.imbalance.resample("y", chain)) == [100, 100]
    assert sizes(table.imbalance.resample("y", chain, balance=0.5)) == [200, 100]
    with pytest.raises(imb.ImbalanceError, match="would go unused"):
        table.imbalance.resample("y", grow, counts=70)
    with pytest.raises(imb.ImbalanceError, match="decides the class sizes itself"):
        table.imbalance.resample("y", imb.strategy("tomek", balance=0.5))


def test_a_candidate_keeps_its_sizes():
    candidates = [imb.strategy("random_under", balance=share) for share in (0.25, 1)]
    table = blobs(600, 60)
    comparison = table.imbalance.compare(
        "y", model="logistic_regression", candidates=candidates, seed=0
    )
    fitted = comparison.fit(remedy="RandomUnder(balance=0.25)", calibrate=False)
    assert 0.15 < fitted.predict_proba(table.drop("y"))[:, 1].mean() < 0.25


@pytest.mark.parametrize("groups", [2, 150])
@pytest.mark.parametrize(
    ("strategy", "size", "codes"),
    [
        ("random_under", 52, ()),
        ("smote", 70, ()),
        ("near_miss", 52, ["single_class_groups"]),
        ("adasyn", 70, ["single_class_groups"]),
    ],
)
def test_counts_apply_to_a_group_with_one_class(groups, strategy, size, codes):
    quiet = blobs(60 * groups).with_columns(day=pl.int_range(pl.len()) % groups)
    table = pl.concat([quiet, blobs(60, 55).with_columns(day=pl.lit(-1, pl.Int64))])
    with warned(*codes):
        result = table.imbalance.resample("y", strategy, by="day", counts=size, seed=0)
    assert result.group_by("day", "y").len()["len"].to_list() == [size] * (groups + 2)


def test_counts_apply_to_a_day_with_no_positive(frame):
    assert sizes(frame(blobs(300)).imbalance.undersample("y", counts=100)) == [100]


def test_many_tiny_classes_give_one_warning_for_each_cause(frame):
    labels = np.arange(26).repeat([500, *[2, 3, 4, 5, 4] * 5])
    table = pl.DataFrame({"x": np.random.default_rng(0).normal(size=len(labels)), "y": labels})
    with warned("few_neighbors", "steep_growth") as messages:
        collect(frame(table).imbalance.smote("y", seed=0))
    assert [text.count("\n") for text in messages.values()] == [1, 1]
    assert "24 more classes" in messages["steep_growth"]
    assert "22 more" in messages["few_neighbors"]
