import numpy as np
import polars as pl
import pytest
from scipy import sparse

import imbalance_plugin as imb
from imbalance_plugin.columns.choice import FeatureChoice
from imbalance_plugin.columns.schema.inference import infer_schema
from imbalance_plugin.neighbors import tree
from imbalance_plugin.neighbors.encoding import Encoding
from imbalance_plugin.table.table import FrameTable
from tests.neighbors.brute_force import HARD, check_nearer, plain_search


@pytest.mark.parametrize("case", [case for case in HARD if case != "nulls"])
def test_the_tree_equals_a_plain_search(case, monkeypatch):
    monkeypatch.setattr(tree, "suits", lambda *_: True)
    points = imb.Points.of(HARD[case](np.random.default_rng(1)))
    every, in_order = np.arange(len(points)), plain_search(points, 5)
    assert np.array_equal(imb.nearest_neighbors(points, 5).rows, in_order)
    check_nearer(points, 3, every, every, in_order[every, every % 5])


def test_distances_of_a_worked_example():
    table = pl.DataFrame({"x": [0.0, 3.0, None], "z": [0, 4, 9], "c": ["a", "a", "b"]})
    points = encoding_of(table, table.columns).points(table)
    found = imb.nearest_neighbors(points, 2, of=[0])
    assert found.distances[0] ** 2 == pytest.approx([9 + 16, 1 + 81 + 1])


def test_standardizing_ignores_nulls_and_constants():
    numbers = np.random.default_rng(0).normal(size=(9000, 3)) * [1, 2e4, 0] + [1.7e9, 0, 0.1]
    numbers[::7, 1] = np.nan
    weights = imb.Points.of(numbers).standardized().weights
    assert weights == pytest.approx([*1 / np.nanstd(numbers[:, :2], axis=0), 0])


def test_integers_beyond_floats_are_told_apart():
    table = pl.DataFrame({"x": [2**60 + n for n in (0, 10, 11, 1)]})
    points = encoding_of(table, ["x"]).points(table)
    assert imb.nearest_neighbors(points, 1).rows.ravel().tolist() == [3, 2, 1, 0]


def test_too_few_rows_is_an_error():
    with pytest.raises(imb.ImbalanceError, match="2 neighbors among 2 rows"):
        imb.nearest_neighbors([[0], [1]], 2)


LINE = [[0.0], [1.0], [5.0]]


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        ([["a"], ["b"]], {}, "matrix of numbers.*'a'"),
        (pl.DataFrame({"x": [1, 2], "city": ["Oslo", "Rome"]}), {}, "DataFrame.*'Oslo'"),
        (pl.LazyFrame({"x": [1, 2]}), {}, "LazyFrame"),
        ([[1, 2], [3]], {}, "equal length"),
        ([[1j], [2]], {}, "complex"),
        ([[10**400], [2]], {}, "matrix of numbers"),
        (sparse.eye(3), {}, "dense"),
        ([1.0, 2.0], {}, r"shape \(2,\)"),
        (None, {}, "shape"),
        ([[np.inf], [0], [1]], {}, "infinite.* 1 row"),
        ([[1e308], [-1e308], [1]], {}, "too large.* 2 rows"),
        (LINE, {"of": [3]}, "of must be whole positions below 3"),
        (LINE, {"of": [-4]}, "of must"),
        (LINE, {"of": [0.5]}, "of must"),
        (LINE, {"of": [[0], [1, 2]]}, "of must"),
        (LINE, {"of": np.array([2**64 - 1], np.uint64)}, "of must"),
        (LINE, {"of": True}, "of must"),
        (LINE, {"among": "a"}, "among must.*'a'"),
        (LINE, {"among": [True, False]}, "among must.*mask"),
        (LINE, {"among": pl.Series([0, None])}, "among must"),
        (LINE, {"among": []}, "among 0 rows"),
        (LINE, {"approximate": "no"}, "approximate= cannot be 'no'"),
        (LINE, {"k": 1.5}, "k= must"),
    ],
)
def test_bad_input_is_named(points, options, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        imb.nearest_neighbors(points, **{"k": 1, **options})


@pytest.mark.parametrize("of", [[2], [-1], 2, [False, False, True], pl.Series([2]), range(2, 3)])
def test_each_way_to_pick_a_point(of):
    assert imb.nearest_neighbors(LINE, 1, of=of).rows.tolist() == [[1]]


def encoding_of(table, features):
    choice = FeatureChoice.checked(table.schema, target=None, features=features, kinds=None)
    return Encoding.of(table.schema, infer_schema(FrameTable(table), choice))
