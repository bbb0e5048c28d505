import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

import imbalance_plugin as imb
from imbalance_plugin.resample.strategies.local_case_control import _PrioritySample
from tests.tables import blobs, collect, overruled, sizes


def shrunk(rows, **options):
    return collect(rows.imbalance.resample("y", "local_case_control", reweight=True, **options))


def test_surprising_rows_stay_more_often_and_weigh_less(frame, resize):
    resize(task_rows=700)
    table = blobs(3000, 100, gap=1.5)
    result = shrunk(frame(table), balance=0.25, seed=0)
    assert result.equals(shrunk(table, balance=0.25, seed=0))
    kept = result.filter(y=0)
    assert sizes(result) == [400, 100]
    assert kept["sample_weight"].sum() == pytest.approx(3000)
    assert kept["x0"].mean() > 0.4
    assert abs(np.average(kept["x0"], weights=kept["sample_weight"])) < 0.3


def test_it_learns_from_categories_in_any_batch(resize):
    resize(task_rows=500)
    row = np.arange(4000)
    shop = np.where(row >= 3600, "risky", np.char.add("shop ", (row // 400).astype(str)))
    table = pl.DataFrame({"shop": shop, "y": np.where(row >= 3600, row % 4 // 3, row % 2 * 2)})
    result = shrunk(table, counts={0: 200, 2: 200}, seed=0)
    assert sizes(result) == [200, 100, 200]
    table = table.with_columns(pl.col("y") % 2)
    assert (shrunk(table, counts=200, seed=0).filter(y=0)["shop"] == "risky").mean() > 0.6


def test_without_weights_it_warns():
    with overruled("weights_dropped"):
        blobs(300, 60).imbalance.resample("y", "local_case_control", model=LogisticRegression())


def test_the_model_must_give_probabilities():
    with pytest.raises(imb.ImbalanceError, match="predict_proba"):
        imb.strategy("local_case_control", model="trees")


def test_each_row_weighs_one_on_average():
    rng, importance, weight = np.random.default_rng(0), np.geomspace(0.15, 30, 12), np.zeros(12)
    for _ in range(4000):
        sample = _PrioritySample(5)
        for rows in np.split(rng.permutation(12), [11]):
            sample.offer(rows, importance[rows], importance[rows] / rng.random(len(rows)))
        rows, weights = sample.rows_and_weights()
        assert len(set(rows)) == 5
        weight[rows] += weights / 4000
    assert weight[:4].mean() == pytest.approx(1, abs=0.12)
    assert weight[4:] == pytest.approx(1, abs=0.12)


@pytest.mark.slow
def test_weighted_totals_are_unbiased():
    table = blobs(4000, 200).with_columns(pl.col("x0").exp())
    results = (shrunk(table, model=LogisticRegression(), counts=400, seed=s) for s in range(60))
    found = [result["x0"].dot(result["sample_weight"]) for result in results]
    assert np.mean(found) == pytest.approx(table["x0"].sum(), rel=0.015)
