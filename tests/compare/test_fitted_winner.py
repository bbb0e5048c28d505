"""The model that `fit` returns does what the comparison said, with any number of classes."""

import itertools
import re

import numpy as np
import polars as pl
import pytest
from sklearn import metrics
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from threadpoolctl import threadpool_info, threadpool_limits

import imbalance_plugin as imb
from imbalance_plugin.compare import models
from imbalance_plugin.compare.scoring import METRICS
from tests.compare.helpers import LINEAR, compare
from tests.tables import blobs, warned

BOOSTING = "gradient_boosting"


def measured(model, rows, metric):
    """Score a model with scikit-learn: for its positive class, or as a mean over the classes."""
    y, classes = rows["y"].to_numpy(), list(model.classes_)
    scored = classes if model.positive is None else [model.positive]
    if metric == "balanced_accuracy":
        return metrics.balanced_accuracy_score(y, model.predict(rows))
    if metric == "f1":
        return metrics.f1_score(y, model.predict(rows), labels=scored, average="macro")
    chances = model.predict_proba(rows)
    measure = getattr(metrics, "brier_score_loss" if metric == "brier" else f"{metric}_score")
    return np.mean([measure(y == each, chances[:, classes.index(each)]) for each in scored])


@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
def test_a_fitted_model_scores_on_new_rows_what_compare_said():
    remedies, errors = ["class_weights", "random_under", "smote"], []
    cases = itertools.product([(1080, 120), (1275, 135, 60, 30)], METRICS)
    for seed, (sizes, metric) in enumerate(cases):
        table, new = blobs(*sizes, seed=seed), blobs(*(8 * size for size in sizes), seed=99)
        result = compare(table, candidates=remedies, metric=metric, k=5)
        low, high = map(float, re.search(r"lies between (\S+) and (\S+),", result.advice).groups())
        for remedy, said in result.table["remedy", metric].rows():
            found = measured(result.fit(remedy=remedy), new, metric)
            errors.append(abs(found - said) / ((high - low) / 2))
    # A 95% interval misses now and then, and the four remedies of a table tend to miss together.
    assert np.mean(np.array(errors) <= 1) >= 0.9, errors
    assert max(errors) < 2, errors


@pytest.mark.parametrize("metric", ["balanced_accuracy", "f1"])
def test_the_tuned_decision_beats_the_largest_probability(metric):
    sizes = (2550, 270, 120, 60)
    table, new = blobs(*sizes, gap=0.6), blobs(*(5 * size for size in sizes), gap=0.6, seed=1)
    result = compare(table)
    model = result.fit(metric=metric)
    tuned = measured(model, new, metric)
    model.class_factors_ = None
    assert tuned > measured(model, new, metric) + 0.02
    with pytest.raises(imb.ImbalanceError, match="budget= chooses a threshold"):
        result.fit(budget=0.05)


def test_boosting_holds_on_a_long_tail_and_a_class_of_one_row_fits():
    sizes = (900, 400, 200, 100, 60, 40, 25, 15, 10, 7, 5, 4, 3, 1)
    centers = np.random.default_rng(0).normal(0, 1.5, (len(sizes), 2))

    def rows(seed):
        table = blobs(*sizes, gap=0, seed=seed)
        return table.with_columns(pl.col(f"x{i}") + centers[table["y"], i] for i in range(2))

    with warned("class_missing_from_part"):
        result = compare(rows(0), model=[LINEAR, BOOSTING])
    brier = dict(result.table["model", "brier"].rows())
    assert brier[BOOSTING] < 1.2 * brier[LINEAR]
    model, new = result.fit(BOOSTING, calibrate=False), rows(1)
    assert metrics.log_loss(new["y"], model.predict_proba(new)) < 2
    assert result.fit().predict_proba(new).shape == (new.height, len(sizes))


def test_two_classes_fit_even_if_one_has_a_single_row():
    with warned("class_missing_from_part", "folds_skipped"):
        result = compare(blobs(50, 1, gap=5))
    with warned("threshold_in_sample"):
        assert result.fit().predict(blobs(50, 1, gap=5)).sum() == 1


@pytest.mark.parametrize("options", [{"weight": "w"}, {"max_rows": 900}])
def test_boosting_takes_weights_beside_a_category_of_many_levels(options):
    table = blobs(900, 100, gap=2).with_columns(shop=pl.format("s {}", pl.int_range(1000) % 50))
    table = table.with_columns(w=1 + pl.int_range(1000) % 3)
    assert compare(table, model=BOOSTING, **options).table["roc_auc"].item() > 0.9


def test_the_advice_says_first_that_a_default_model_failed(monkeypatch):
    monkeypatch.setitem(models.MODELS, BOOSTING, LogisticRegression(C=-1))
    assert compare(blobs(200, 50), model=None).advice.startswith("Plain gradient_boosting failed")


@pytest.mark.parametrize(
    "wrap", [OneVsRestClassifier, FixedThresholdClassifier, TunedThresholdClassifierCV, RFECV]
)
def test_wrappers_pass_the_weights_on(wrap):
    table = blobs(240, 60)
    result = compare(table, model=wrap(LogisticRegression()), candidates=["class_weights"])
    assert result.table["error"].to_list() == [None, None]
    model = result.fit(remedy="class_weights", calibrate=False)
    assert model.predict_proba(table)[:, 1].mean() > 0.3


def test_a_budget_holds_for_the_fitted_model_whichever_way_it_is_chosen():
    table, new = blobs(2850, 150), blobs(9500, 500, seed=1)
    result = compare(table, candidates=["class_weights"], k=5)
    scored = result.predictions.filter(remedy="class_weights")
    threshold = scored.imbalance.best_threshold("y", "score", budget=0.05)
    model = result.fit(remedy="class_weights", budget=0.05)
    assert model.threshold_ == pytest.approx(threshold)
    assert model.predict(new).mean() == pytest.approx(0.05, abs=0.01)


def test_fit_takes_floors_and_costs_by_row():
    table, new = blobs(1800, 200).with_columns(amount=9.0), blobs(9000, 1000, seed=1)
    result = compare(table, features=["x0", "x1"])
    floor = result.fit(min_recall=0.8, confidence=0.95)
    assert 0.8 < metrics.recall_score(new["y"], floor.predict(new)) < 0.92
    # With true probabilities, the cheapest threshold is fp / (fp + fn).
    assert result.fit(costs={"fp": 1, "fn": "amount"}).threshold_ == pytest.approx(0.1, abs=0.05)


def test_a_leak_in_two_columns_is_doubted_by_name():
    rng = np.random.default_rng(0)
    table = blobs(900, 100, gap=0).with_columns(other_cost=rng.normal(500, 100, 1000))
    table = table.with_columns(total_cost=pl.col("other_cost") + 60 * pl.col("y"))
    result = compare(table)
    assert not result.leaks
    assert set(result.importances["column"][:2]) == {"other_cost", "total_cost"}
    doubt = result.advice.split("nearly perfect")[1]
    assert ("'other_cost'" in doubt, "'total_cost'" in doubt, "'x0'" in doubt) == (
        True,
        True,
        False,
    )
    assert "nearly perfect" not in compare(blobs(900, 100)).advice


def test_an_importance_is_the_score_that_shuffling_loses():
    result = compare(blobs(900, 100, columns=1, gap=2).with_columns(z=np.arange(1000) % 7 / 3))
    lost = result.table["average_precision"].item() - 0.1
    assert dict(result.importances.rows()) == pytest.approx({"x0": lost, "z": 0}, abs=0.08)
    assert "shuffled: 'x0'" in str(result)


def test_a_column_that_one_class_lacks_is_a_question():
    table = blobs(400, 100).with_columns(
        grams=pl.when(y=0).then(pl.col("x1") * 0 + np.arange(500) % 37)
    )
    assert str(compare(table)).startswith("Is this a leak? Column 'grams'")


def test_four_years_give_three_folds():
    table = blobs(640, 160).with_columns(year=2020 + pl.int_range(800) % 4)
    result = compare(table, time="year", k=5)
    assert result.table["folds", "warning"].row(0) == (3, None)
    assert "more" not in result.advice.split("No remedy")[0]
    assert result.fit().threshold_ > 0


def test_default_candidates_are_dropped_and_named_ones_are_not():
    table = blobs(400, 100)
    result = compare(table, candidates=None, k=5)
    folds = {
        (model, remedy): n for model, remedy, n in result.table["model", "remedy", "folds"].rows()
    }
    assert (folds[LINEAR, "none"], folds["robust_z", "anomaly_detection"]) == (5, 1)
    assert result.table["folds"][0] == 5
    for (model, remedy), count in folds.items():
        rows = result.predictions.filter(model=model, remedy=remedy).drop_nulls("score")
        assert sorted(rows["fold"].unique()) == list(range(count))
    assert "could not be scored" not in result.advice
    assert len(result.fit("robust_z").predict(table)) == 500
    assert compare(table, candidates=["robust_z"], k=5).table["folds"].to_list() == [5, 5]


@pytest.mark.filterwarnings("ignore:The 12 rows")
def test_oversampling_a_long_tail_is_left_to_those_who_name_it():
    table = blobs(600, *[12] * 6)
    result = compare(table, candidates=None)
    assert "smote" not in result.table["remedy"]
    assert "Not tried: 'random_over', 'smote'" in str(result)
    assert len(result.fit(remedy="random_over").classes_) == 7


@pytest.mark.parametrize("calibrate", [True, False])
def test_only_a_large_batch_is_predicted_on_several_threads(calibrate, monkeypatch):
    table, seen = blobs(1800, 200), []
    model, original = compare(table).fit(calibrate=calibrate), LogisticRegression.predict_proba

    def noting_threads(self, X):
        pools = (each for each in threadpool_info() if each["user_api"] == "openmp")
        seen.append(min(each["num_threads"] for each in pools))
        return original(self, X)

    monkeypatch.setattr(LogisticRegression, "predict_proba", noting_threads)
    with threadpool_limits(2, "openmp"):
        model.predict_proba(table[:1])
        model.predict_proba(table)
    assert seen == [1, 2]
