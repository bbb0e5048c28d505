"""Each shared option takes the same dtypes, and treats nulls alike, in every method."""

from typing import get_args

import polars as pl
import pytest

import imbalance_plugin as imb
from imbalance_plugin.options import Purpose, random_stream
from imbalance_plugin.sklearn import Sampler, Splitter
from tests.tables import blobs

TABLE = blobs(240, 60).with_columns(w=pl.int_range(300) % 5 > 0, p=pl.col("x0").rank() / 300)
WITH_WEIGHTS = {
    "metrics": lambda rows: rows.imbalance.metrics("y", score="p", weight="w"),
    "class_report": lambda rows: rows.imbalance.class_report("y", "y", weight="w"),
    "differences": lambda rows: rows.imbalance.differences(TABLE["x0", "x1"], weight="w"),
    "compare": lambda rows: rows.imbalance.compare(
        "y", model="naive_bayes", candidates=[], weight="w", seed=0
    ).table.drop("seconds"),
    "resample": lambda rows: rows.rename({"w": "sample_weight"}).imbalance.oversample(
        "y", reweight=True, seed=0
    ),
}


@pytest.mark.parametrize("method", WITH_WEIGHTS)
def test_weights(method):
    call = WITH_WEIGHTS[method]
    assert call(TABLE).equals(call(TABLE.cast({"w": pl.Float64})))
    for bad in (None, -1.0, float("nan"), float("inf")):
        with pytest.raises(imb.ImbalanceError, match="null, negative or infinite in 60 rows"):
            call(TABLE.with_columns(w=pl.when("w").then(1.0).otherwise(bad)))


@pytest.mark.parametrize("dtype", [pl.Duration("ms"), pl.Time, pl.Datetime, pl.Int64])
def test_times(dtype):
    minutes = pl.duration(minutes=pl.col("y").rank("ordinal"))
    time = minutes if dtype == pl.Duration else minutes.cast(pl.Duration("ns")).cast(pl.Int64)
    rows = TABLE.with_columns(t=time.cast(dtype))
    train, test = rows.imbalance.split("w", time="t")
    assert train["t"].max() < test["t"].min()
    report = rows.imbalance.audit("y", time="t")
    assert "label_drift" in {finding.code for finding in report.findings}
    assert sum(level["rows"] for level in report.rates[0]["levels"]) == 300
    assert "label_drift" in report.to_html() + report.to_json()


def test_a_struct_groups_rows_wherever_groups_are_taken():
    rows = TABLE.with_columns(g=pl.struct(n=pl.int_range(300) // 3))
    train, test = rows.imbalance.split("y", group="g", seed=0)
    assert train.join(test, on="g").is_empty()
    assert rows.imbalance.audit("y", group="g").rows == 300


def test_each_scikit_learn_class_takes_random_state():
    X, y = TABLE["x0", "x1"], TABLE["y"]
    folds = [next(Splitter(random_state=seed).split(X, y))[1].tolist() for seed in (3, 3, 4)]
    assert folds[0] == folds[1] != folds[2]
    with pytest.raises(imb.ImbalanceError, match="Pass random_state="):
        Sampler(seed=0).fit_resample(X, y)


def test_one_seed_gives_each_purpose_its_own_numbers():
    draws = [random_stream(each, 0, 0).random() for each in get_args(Purpose)]
    assert len(set(draws)) == len(draws)
