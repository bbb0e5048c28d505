"""Scores and advice for many rare classes, of which a fold may lack some."""

import re

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

from imbalance_plugin.compare.pooling import pooled
from tests.compare.helpers import compare

pytestmark = pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")


def towns(signal, groups=(10, 2, 2, 2, 2, 2, 1, 1), size=15):
    """Each class lies in a few groups, so most folds lack it."""
    rng = np.random.default_rng(0)
    y = np.arange(len(groups)).repeat(groups).repeat(size)
    x = rng.normal(size=(len(y), 3)) + signal * rng.normal(size=(len(groups), 3))[y]
    return pl.DataFrame(x).with_columns(y=y, zip=np.arange(len(y)) // size)


def test_the_scores_are_those_of_all_held_out_rows():
    result = compare(towns(1), group="zip", k=5, candidates=["class_weights"])
    for row in result.table.iter_rows(named=True):
        held_out = result.predictions.filter(remedy=row["remedy"])
        y, predicted = held_out["y"].to_numpy(), held_out["prediction"]
        scores = held_out.select("^score_.*$").to_numpy()
        expected = {
            "average_precision": metrics.average_precision_score(y[:, None] == range(8), scores),
            "f1": metrics.f1_score(y, predicted, average="macro"),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted),
        }
        assert {name: row[name] for name in expected} == pytest.approx(expected)
    plain, weighted = result.table.sort("gain")["average_precision"]
    assert result.table["gain"].max() == pytest.approx(weighted - plain)
    assert "No fold both trains and tests on 6, 7." in result.advice


def test_no_column_is_worth_more_than_the_whole_score():
    table = towns(0).with_columns(x=pl.col("y") % 2 + pl.col("column_0") / 10)
    result = compare(table, group="zip", k=5)
    column, importance = result.importances.row(0)
    assert column == "x"
    assert 0 < importance < result.table["average_precision"].item()


def test_noise_scores_what_guessing_does():
    result = compare(towns(0), group="zip", k=5)
    assert "guessing gets 0.125" in result.advice
    assert result.table["average_precision"].item() == pytest.approx(0.125, abs=0.03)


def test_the_pseudo_values_of_a_mean_are_the_means_of_the_folds():
    values, folds = np.random.default_rng(0).random((40, 3)), np.arange(40) // 10
    found = pooled(lambda sets: {"mean": np.array([values[s].mean(axis=0) for s in sets])}, folds)
    assert found["mean"] == pytest.approx(values.reshape(4, -1).mean(axis=1))


def test_the_jackknife_finds_a_bias_that_falls_with_the_rows():
    def measure(sets):
        return {"average_precision": np.array([[0.3 + 4 / len(each)] for each in sets])}

    found = pooled(measure, np.arange(40) // 10)
    assert found["average_precision"].mean() == pytest.approx(0.4)
    assert found["average_precision_bias"].mean() == pytest.approx(0.1)


def test_the_interval_of_many_small_classes_of_noise_holds_what_guessing_gets():
    advice = compare(towns(0, groups=[10] * 30, size=1).drop("zip"), k=5).advice
    low, high = map(float, re.search(r"lies between (\S+) and (\S+),", advice).groups())
    assert low <= 1 / 30 <= high


def test_many_small_classes_are_enough_rows_to_tell():
    table = towns(1, groups=(100, 20, 20, 20, 20, 2), size=1).drop("zip")
    advice = compare(table, k=3, candidates=["class_weights"]).advice
    assert advice.startswith("Do nothing about the imbalance")
    assert "Of the 6 classes, 5 have fewer than 50 rows" in advice
    assert "Class 5 has only 2 rows: merge it" in advice
    assert "lump" not in advice
