import pickle

import numpy as np
import polars as pl
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate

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


@pytest.mark.parametrize("convert", [lambda data: data, lambda data: data.to_pandas()])
@pytest.mark.parametrize(
    "options",
    [{}, {"group": "shop"}, {"time": "shop", "gap": 1}, {"key": "row", "stable": True}],
    ids=str,
)
def test_the_folds_are_those_of_the_frame(options, convert):
    found = Splitter(3, seed=0, **options).split(convert(X), convert(Y))
    assert rows(found) == expected(TABLE, "y", **options)


def test_each_kind_of_target():
    def found(y, **options):
        return rows(Splitter(3, seed=0, **options).split(X.to_numpy(), y))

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
            cv=Splitter(3, seed=0),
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
        ({"time": "shop"}, (X.to_numpy(), Y), "must be a Polars or pandas frame"),
        ({"group": "shops"}, (X, Y), "Did you mean 'shop'"),
        ({"group": "shop"}, (X, Y, X["shop"]), "both"),
        ({}, (X, Y[:5]), "180 rows, but y has 5"),
    ],
)
def test_refusals(options, arguments, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        list(Splitter(**options).split(*arguments))
