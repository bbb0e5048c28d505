"""`compare` and the metrics measure the same class, also when 0 or False is the rarer label."""

import polars as pl
import pytest
from sklearn.metrics import average_precision_score

from tests.compare.helpers import compare
from tests.tables import blobs

CODINGS = [(1, 0), (True, False), (1, -1), (1.0, 0.0), ("paid", "lost")]


def coded(common, rare, **options):
    return blobs(900, 100, **options).with_columns(
        pl.col("y").replace_strict([0, 1], [common, rare])
    )


@pytest.mark.parametrize("gap", [0, 2])
@pytest.mark.parametrize(("common", "rare"), CODINGS)
def test_predictions_are_measured_for_the_class_of_the_comparison(frame, common, rare, gap):
    rows = compare(coded(common, rare, gap=gap)).predictions
    figures = frame(rows).imbalance.metrics("y", score="score").lazy().collect()
    expected = average_precision_score(rows["y"] == rare, rows["score"])
    assert figures["average_precision"].item() == pytest.approx(expected)


@pytest.mark.parametrize(("common", "rare"), CODINGS)
def test_scores_of_the_fitted_model_are_measured_for_its_positive_class(common, rare):
    model = compare(coded(common, rare, gap=2)).fit()
    assert model.positive == rare
    test = coded(common, rare, gap=2, seed=1)
    scores = model.predict_proba(test)[:, model.classes_.tolist().index(rare)]
    figures = test.with_columns(score=scores).imbalance.metrics("y", score="score")
    expected = average_precision_score(test["y"] == rare, scores)
    assert figures["average_precision"].item() == pytest.approx(expected)


@pytest.mark.parametrize("gap", [0, 2])
def test_a_score_of_the_commoner_label_1_is_still_measured_for_1(gap):
    rows = coded(1, 0, gap=gap).with_columns(score=-pl.col("x0"))
    figures = rows.imbalance.metrics("y", score="score")
    expected = average_precision_score(rows["y"], rows["score"])
    assert figures["average_precision"].item() == pytest.approx(expected)
