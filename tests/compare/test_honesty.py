"""What a comparison finds, says and hands over with default options."""

import numpy as np
import polars as pl
import pytest
import sklearn
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import imbalance_plugin as imb
from imbalance_plugin.sklearn import AnomalyClassifier, ResampledClassifier
from tests.tables import blobs, warned


def compare(table, model="logistic_regression", candidates=(), **options):
    return table.imbalance.compare("y", model=model, candidates=candidates, seed=0, **options)


def test_it_finds_what_a_mean_by_shop_finds():
    rng = np.random.default_rng(0)
    risks, shops = rng.beta(0.3, 3, 300), rng.integers(300, size=9000)
    table = pl.DataFrame({"shop": [f"s{i}" for i in shops], "y": rng.random(9000) < risks[shops]})
    others = (pl.sum("y").over("shop") - pl.col("y") + 0.2) / (pl.len().over("shop") + 1)
    by_mean = average_precision_score(table["y"], table.select(others).to_series())
    assert compare(table).table["average_precision"][0] > 0.9 * by_mean
    noise = table.with_columns(pl.col("y").shuffle(0))
    assert compare(noise).table["roc_auc"][0] == pytest.approx(0.5, abs=0.04)


def test_predictions_give_the_scores_of_the_table():
    table = blobs(300, 60).with_columns(pl.when(pl.int_range(360) > 2).then("y"))
    with warned("null_labels"):
        result = compare(table, candidates=["smote"], positive=0)
    assert result.predictions.height == 720
    for (remedy,), rows in result.predictions.group_by("remedy"):
        assert rows["y"].equals(table["y"])
        assert rows["score"].null_count() == 3
        folds = rows.drop_nulls().partition_by("fold")
        figure = np.mean([average_precision_score(each["y"] == 0, each["score"]) for each in folds])
        assert result.table.filter(remedy=remedy)["average_precision"][0] == pytest.approx(figure)
    assert {"score_0", "score_2"} < set(compare(blobs(90, 60, 60)).predictions.columns)
    with pytest.raises(imb.ImbalanceError, match="no row of 'y' has"):
        compare(blobs(90, 60), positive="yes")


def test_a_remedy_is_calibrated_and_never_on_training_rows():
    table = blobs(1940, 60)
    model = compare(table, candidates=["smote"]).fit(remedy="smote")
    assert model.predict_proba(table)[:, 1].mean() == pytest.approx(0.03, abs=0.007)
    one_group = table.with_columns(g=pl.when(y=0).then(pl.int_range(2000) % 9).otherwise(-1))
    spread = one_group.with_columns(g=pl.int_range(2000) % 10)
    result = compare(spread, candidates=["smote"], group="g")
    with pytest.raises(imb.ImbalanceError, match="calibrate=False"), warned():
        result.fit(remedy="smote", rows=one_group)


def test_the_advice_names_chance_and_a_remedy_inside_a_model():
    table = blobs(450, 50).select("y", text=pl.format("remark number {}", pl.int_range(500)))
    advice = compare(table).advice
    assert "guessing gets 0.100" in advice
    assert "not clearly better than guessing" in advice
    assert "No remedy was tried" in advice
    own = compare(blobs(450, 50), candidates=[ResampledClassifier(LogisticRegression())])
    assert "No remedy was tried" not in own.advice


@pytest.mark.parametrize("routing", [False, True])
def test_searches_and_ensembles_of_pipelines_take_the_weights_of_a_sample(routing):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    models = {
        "search": GridSearchCV(
            pipeline, {"logisticregression__C": [1, 2]}, cv=2, scoring="roc_auc"
        ),
        "vote": VotingClassifier([("a", pipeline), ("b", LogisticRegression())], voting="soft"),
    }
    with sklearn.config_context(enable_metadata_routing=routing):
        result = compare(blobs(1900, 100), models, max_rows=400, k=2)
    assert result.table["error"].to_list() == [None, None]
    assert result.table["brier"].max() < 0.05


def test_a_routing_alias_of_the_estimator_gets_resampled_weights():
    table = blobs(90, 30)
    with sklearn.config_context(enable_metadata_routing=True):
        model = ResampledClassifier(LogisticRegression().set_fit_request(sample_weight="worth"))
        options = {"scoring": lambda *_: 0, "error_score": "raise", "return_estimator": True}
        heavy, light = (
            cross_validate(
                model, table.drop("y"), table["y"], params={"worth": np.full(120, each)}, **options
            )["estimator"][0]
            for each in (1.0, 1e-4)
        )
    assert np.abs(light.estimator_.coef_).sum() < np.abs(heavy.estimator_.coef_).sum() / 10


def test_a_model_names_a_feature_that_has_gone():
    table = blobs(300, 60).with_columns(pl.when(pl.int_range(360) % 2 == 0).then("x1"))
    model = compare(table).fit()
    with warned("feature_missing") as messages:
        model.predict(table.with_columns(x0=None))
    assert "'x0'" in messages["feature_missing"]
    model.predict(table.filter(pl.col("x1").is_null()).head(3))


@pytest.mark.parametrize("detector", ["robust_z", "isolation_forest"])
def test_a_detector_finds_nothing_in_its_own_rows_of_noise(frame, detector):
    levels = np.random.default_rng(0).integers(300, size=2000)
    table = blobs(1700, 300, gap=0).with_columns(pl.Series("shop", levels).cast(pl.String) + "s")
    scores = frame(table).imbalance.with_anomaly_score("y", detector, seed=0).lazy().collect()
    assert roc_auc_score(table["y"], scores["anomaly_score"]) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("wide", [0, 1])
def test_of_tied_classes_a_classifier_takes_the_compact_one_as_normal(wide):
    table = blobs(100, 100, gap=0).with_columns(
        pl.col("x0", "x1") * (1 + 9 * (pl.col("y") == wide))
    )
    model = AnomalyClassifier("robust_z", random_state=0).fit(table.drop("y"), table["y"])
    assert model.normal_class_ == 1 - wide
