import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, HalvingGridSearchCV, cross_validate

import imbalance_plugin as imb
from imbalance_plugin.sklearn import Splitter
from tests.tables import blobs

TABLE = blobs(120, 60).with_row_index("row").with_columns(shop=pl.col("row") // 6)
X, Y = TABLE.drop("y"), TABLE["y"]


def rows(folds):
    return [(train.tolist(), test.tolist()) for train, test in folds]


def expected(table, target, **options):
    folds = table.imbalance.folds(target, 3, seed=0, **options)
    return [(train["row"].to_list(), test["row"].to_list()) for train, test in folds]


@pytest.mark.parametrize(
    "convert", [lambda data: data, lambda data: data.to_pandas(), lambda data: data.to_arrow()]
)
@pytest.mark.parametrize(
    "options",
    [{}, {"group": "shop"}, {"time": "shop", "gap": 1}, {"key": "row", "stable": True}],
    ids=str,
)
def test_the_folds_are_those_of_the_frame(options, convert):
    found = Splitter(3, random_state=0, **options).split(convert(X), convert(Y))
    assert rows(found) == expected(TABLE, "y", **options)


def test_each_kind_of_target():
    def found(y, **options):
        return rows(Splitter(3, random_state=0, **options).split(X.to_numpy(), y))

    assert found(Y.cast(str).to_numpy()) == found(Y.to_list()) == expected(TABLE, "y")
    assert found(X["x0"].to_numpy(), bins=4) == expected(TABLE, "x0", bins=4)
    assert found(TABLE["y", "x0"], bins=2) == expected(TABLE, ["y", "x0"], bins=2)
    marks = TABLE["x0", "x1"].to_numpy() > 0
    tags = pl.Series([np.flatnonzero(row).tolist() for row in marks])
    assert found(marks) == expected(TABLE.with_columns(tags=tags), "tags")
    assert [len(test) for _, test in found(None)] == [60] * 3


@pytest.mark.parametrize("routing", [False, True])
def test_scikit_learn_passes_the_groups(routing):
    groups = {"groups": TABLE["shop"].to_numpy()}
    with sklearn.config_context(enable_metadata_routing=routing):
        result = cross_validate(
            LogisticRegression(),
            X["x0", "x1"],
            Y,
            cv=Splitter(3, random_state=0),
            return_indices=True,
            **({"params": groups} if routing else groups),
        )
    found = zip(result["indices"]["train"], result["indices"]["test"], strict=True)
    assert rows(found) == expected(TABLE, "y", group="shop")


def test_one_splitter_always_gives_the_same_folds():
    cv = Splitter(4)
    assert rows(cv.split(X, Y)) == rows(pickle.loads(pickle.dumps(cv)).split(X, Y))
    search = sklearn.clone(GridSearchCV(LogisticRegression(), {"tol": [1e-3, 1e-4]}, cv=cv))
    assert search.fit(X["x0", "x1"], Y).n_splits_ == 4


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"time": "shop"}, (X.to_numpy(), Y), "must be a Polars, pandas or Arrow table"),
        ({"group": "shops"}, (X, Y), "Did you mean 'shop'"),
        ({"group": "shop"}, (X, Y, X["shop"]), "both"),
        ({}, (X, Y[:5]), "180 rows, but y has 5"),
        ({}, (X.to_numpy(), Y, np.zeros(180, np.int32)), "from 1 group"),
        ({"key": "row", "stable": True}, (X, Y), "needs random_state="),
        ({"random_state": -1}, (X, Y), "random_state= must be"),
    ],
)
def test_refusals(options, arguments, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        list(Splitter(**options).split(*arguments))


def customers():
    """Return 100 customers of 6 rows each, whose label is the same in all their rows."""
    rng = np.random.default_rng(0)
    customer = rng.permutation(np.arange(600) // 6)
    table = pl.DataFrame({"customer_id": customer, "amount": rng.normal(size=600)})
    return table, (rng.random(100) < 0.4)[customer]


def with_column(values):
    return lambda table: table.to_pandas().assign(odd=values)


CONTAINERS = {
    "Arrow table": lambda table: table.to_arrow(),
    "Arrow batch": lambda table: table.to_arrow().to_batches()[0],
    "lazy": lambda table: table.lazy(),
    "mixed column": with_column([1, "a", None] * 200),
    "sparse column": with_column(pd.arrays.SparseArray([0, 0, 1] * 200)),
    "long decimals": with_column([Decimal(10**50), Decimal(1)] * 300),
    "huge integers": with_column([2**70, 1] * 300),
    "fixed offset": with_column(pd.Timestamp("2024-01-01 10:00+05:30")),
    "sparse ids": lambda table: table.to_pandas().astype({"customer_id": "Sparse[int]"}),
}


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_related_rows_are_found_in_any_frame(convert):
    table, y = customers()
    with pytest.warns(imb.ImbalanceWarning, match="customer_id"):
        found = rows(Splitter(3, random_state=0).split(convert(table), y))
    named = rows(Splitter(3, random_state=0, group="customer_id").split(convert(table), y))
    for train, test in found + named:
        assert not set(table["customer_id"][train]) & set(table["customer_id"][test])
    assert named == rows(Splitter(3, random_state=0, group="customer_id").split(table, y))


@pytest.mark.parametrize("convert", [np.asarray, list])
def test_duplicates_are_found_among_rows_of_numbers_and_text(convert):
    rng = np.random.default_rng(0)
    distinct = [[*rng.normal(size=3).tolist(), "ab"[row % 2]] for row in range(100)]
    cells = np.array(distinct * 4, object)
    y = np.tile(rng.random(100) < 0.4, 4)
    with pytest.warns(imb.ImbalanceWarning):
        folds = rows(Splitter(3, random_state=0).split(convert(cells), y))
    for train, test in folds:
        assert not {row % 100 for row in train} & {row % 100 for row in test}


SHOPS = TABLE["shop"].to_numpy().astype(np.int64)
GROUPS = {
    **{unit: SHOPS.astype(f"datetime64[{unit}]") for unit in ("s", "m", "h", "D", "M", "ns")},
    "timedelta": SHOPS.astype("timedelta64[s]"),
    "categorical": pd.Categorical(SHOPS),
    "nullable": pd.array(SHOPS, "Int64"),
    "mixed": [shop if shop % 2 else f"s{shop}" for shop in SHOPS.tolist()],
    "tuples": [("north", shop) for shop in SHOPS.tolist()],
    "Arrow": pa.array(SHOPS),
}


@pytest.mark.parametrize("groups", GROUPS.values(), ids=GROUPS)
def test_groups_of_any_type_stay_whole(groups):
    folds = rows(Splitter(3, random_state=0).split(X["x0", "x1"].to_numpy(), Y, groups))
    assert sorted(row for _, test in folds for row in test) == list(range(180))
    for train, test in folds:
        assert not set(SHOPS[train]) & set(SHOPS[test])


def test_a_stable_id_has_the_same_fold_in_every_container():
    def folds(table, groups=None, **options):
        return rows(Splitter(3, stable=True, random_state=0, **options).split(table, Y, groups))

    assert folds(X.to_pandas().astype({"shop": "category"}), group="shop") == folds(X, group="shop")
    huge = [2**63 + shop for shop in SHOPS.tolist()]
    assert folds(X, huge) == folds(X, np.array(huge, np.uint64))


@pytest.mark.parametrize("random_state", [None, 0, np.random.RandomState(0)])
def test_a_halving_search_takes_the_splitter(random_state):
    cv = Splitter(3, random_state=random_state)
    search = HalvingGridSearchCV(LogisticRegression(), {"tol": [1e-3, 1e-4]}, cv=cv, random_state=0)
    assert search.fit(X["x0", "x1"].to_numpy(), Y.to_numpy()).n_splits_ == 3


def test_lightgbm_gets_the_same_folds():
    lightgbm = pytest.importorskip("lightgbm", exc_type=Exception)  # It needs a system library.
    features, y, cv = X["x0", "x1"].to_numpy(), Y.to_numpy(), Splitter(3, random_state=0)
    settings = {"objective": "binary", "verbose": -1, "num_threads": 1}
    scores = [
        lightgbm.cv(settings, lightgbm.Dataset(features, y), 2, folds=folds)
        for folds in (cv, list(cv.split(features, y)))
    ]
    assert scores[0] == scores[1]
