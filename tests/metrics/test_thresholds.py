import math

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import imbalance_plugin as imb
from tests.tables import blobs

TABLE = blobs(170, 30).select(
    "y", s=(pl.col("x0") * 3).round() / 3, w=pl.col("x1").abs(), p=pl.col("x0") > 1
)
TABLE = TABLE.with_columns(pl.col("p").cast(pl.Int64))


def precision(y, called, w):
    return w[called & y].sum() / w[called].sum()


def recall(y, called, w):
    return w[called & y].sum() / w[y].sum()


def saving(y, called, w):
    return -(w[called & ~y].sum() + 5 * w[~called & y].sum())


def peer(function, **options):
    return lambda y, called, w: function(y, called, sample_weight=w, **options)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(
    ("options", "merit"),
    [
        ({}, peer(metrics.f1_score)),
        ({"beta": 3}, peer(metrics.fbeta_score, beta=3)),
        ({"metric": "fbeta", "beta": 0.3}, peer(metrics.fbeta_score, beta=0.3)),
        ({"metric": "balanced_accuracy"}, peer(metrics.balanced_accuracy_score)),
        ({"metric": "mcc"}, peer(metrics.matthews_corrcoef)),
        ({"min_recall": 0.9}, lambda *rows: precision(*rows) * (recall(*rows) >= 0.9)),
        ({"min_precision": 0.3}, lambda *rows: recall(*rows) * (precision(*rows) >= 0.3)),
        ({"costs": {"fp": 1, "fn": 5}}, saving),
        (
            {"costs": {"fp": 1, "fn": 5}, "min_recall": 0.95},
            lambda *rows: saving(*rows) if recall(*rows) >= 0.95 else -math.inf,
        ),
    ],
)
def test_no_other_threshold_is_better(options, merit, weight):
    y, scores = TABLE["y"].to_numpy() == 1, TABLE["s"].to_numpy()
    w = TABLE[weight].to_numpy() if weight else np.ones(len(y))
    merits = {each: merit(y, scores >= each, w) for each in np.unique(scores)}
    chosen = TABLE.lazy().imbalance.best_threshold("y", "s", weight=weight, **options)
    assert merits[chosen] == pytest.approx(max(merits.values()))


def test_it_may_be_cheapest_to_call_nothing_positive():
    table = pl.DataFrame({"y": [1, 0, 0], "s": [0.1, 0.5, 0.9]})
    assert table.imbalance.best_threshold("y", "s", costs={"fp": 1, "fn": 1}) == math.inf


def test_a_float32_score_is_at_its_own_threshold():
    table = pl.DataFrame({"y": [0, 1], "s": pl.Series([0.1, 0.7], dtype=pl.Float32)})
    assert (table["s"] >= table.imbalance.best_threshold("y", "s")).to_list() == [False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "mmc"}, "Did you mean 'mcc'"),
        ({"metric": "fbeta"}, "beta must be"),
        ({"metric": "mcc", "beta": 2}, "beta belongs"),
        ({"costs": {"fp": 1}}, "costs must give"),
        ({"min_recall": 90}, "at most 1"),
        ({"min_recall": 1, "min_precision": 0.9}, "precision of 0.9 at a recall of 1; the best is"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        TABLE.imbalance.best_threshold("y", "s", **options)


def test_a_threshold_needs_both_classes():
    with pytest.raises(imb.ImbalanceError, match="no positive row"):
        TABLE.filter(y=0).imbalance.best_threshold("y", "s")


def test_the_confusion_chart_shows_each_cell_as_a_share_of_its_class():
    cells = TABLE.imbalance.plot_confusion("y", "p").to_dict()["data"]["values"]
    expected = metrics.confusion_matrix(TABLE["y"], TABLE["p"], normalize="true")
    np.testing.assert_allclose([cell["share"] for cell in cells], expected.ravel())


def test_the_curve_has_the_points_of_scikit_learn():
    chart = TABLE.imbalance.plot_precision_recall("y", "s").to_dict()
    precisions, recalls, thresholds = metrics.precision_recall_curve(TABLE["y"], TABLE["s"])
    expected = dict(zip(thresholds, zip(precisions, recalls, strict=True), strict=False))
    points = chart["layer"][1]["data"]["values"][1:]
    assert {point["recall"] for point in points} == set(recalls[:-1])
    for point in points:
        assert (point["precision"], point["recall"]) == pytest.approx(expected[point["threshold"]])
    area = metrics.average_precision_score(TABLE["y"], TABLE["s"])
    assert f"{area:.3f}" in chart["title"]["subtitle"]


def test_the_curve_of_many_rows_stays_small():
    chart = blobs(30_000, 3000).imbalance.plot_precision_recall("y", "x0").to_dict()
    assert 500 < len(chart["layer"][1]["data"]["values"]) < 1100
