import pickle
from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import imbalance_plugin as imb
from tests.tables import blobs, every_dtype, overruled, warned

LINEAR = "logistic_regression"


def compare(table, target="y", **options):
    defaults = {"model": LINEAR, "candidates": [], "k": 2, "seed": 0}
    return table.imbalance.compare(target, **defaults | options)


def test_the_defaults_on_a_raw_frame_of_every_dtype():
    table = blobs(180, 60, gap=2).hstack(every_dtype(240))
    result = table.imbalance.compare("y", k=2, seed=0)
    remedies = ["none", "class_weights", "random_over", "random_under", "smote", "borderline_smote"]
    assert set(result.table.select("model", "remedy").rows()) == {
        *((model, remedy) for model in (LINEAR, "gradient_boosting") for remedy in remedies),
        *((name, "anomaly_detection") for name in ("robust_z", "isolation_forest", "autoencoder")),
        ("naive_bayes", "none"),
    }
    assert result.table["error"].is_null().all()
    assert result.table["average_precision"].is_sorted(descending=True)
    best = result.table.filter(pl.col("against").is_null())["model"][0]
    for model, against in result.table.drop_nulls("against").select("model", "against").rows():
        assert against == (model if model in (LINEAR, "gradient_boosting") else best)
    assert result.winner == (LINEAR, "none")
    assert str(result).split()[-3:] == result.advice.split()[-3:]
    assert len(result.plot().to_dict()["layer"][1]["data"]["values"]) == 14


@pytest.mark.parametrize("sizes", [(60, 240), (200, 60, 40)])
def test_scores_equal_a_cross_validation_by_hand(sizes):
    table, expected = blobs(*sizes), []
    held_out = []
    for train, test in table.imbalance.folds("y", 3, seed=0):
        model = make_pipeline(StandardScaler(), LogisticRegression())
        chances = model.fit(train.drop("y"), train["y"]).predict_proba(test.drop("y"))
        held_out.append(test.with_columns(p=chances))
        for label in [0] if len(sizes) == 2 else range(3):
            pair = test["y"] == label, chances[:, label]
            expected.append(
                [metrics.average_precision_score(*pair), metrics.brier_score_loss(*pair)]
            )
    ours = compare(table, k=3).table.select("average_precision", "brier").row(0)
    # Calibration moves the probabilities a little, and with two classes it keeps their order.
    by_hand = np.mean(expected, axis=0)
    if len(sizes) > 2:  # The folds are pooled.
        y, p = (each.to_numpy() for each in pl.concat(held_out)["y", "p"])
        by_hand[0] = metrics.average_precision_score(y[:, None] == range(3), p)
    assert ours[0] == pytest.approx(by_hand[0], abs=1e-9 if len(sizes) == 2 else 0.01)
    assert ours[1] == pytest.approx(by_hand[1], abs=0.002)


def test_no_model_is_asked_about_a_group_that_it_learned_from_or_about_new_rows(spy):
    table = blobs(240, 60).with_columns(shop=pl.int_range(300).cast(str).str.slice(-2))
    table = table.cast({"shop": pl.Categorical})
    compare(table, model=spy, candidates=["smote"], group="shop", features=["x0", "shop"])
    assert any(not seen["x0"].is_in(table["x0"].implode()).all() for seen, _ in spy.calls)
    for seen, asked in spy.calls:
        assert set(seen["shop"]).isdisjoint(asked["shop"])
        assert set(asked["x0"]) <= set(table["x0"])


def test_no_model_is_asked_about_its_past(spy):
    table = blobs(240, 60).with_columns(day=(pl.int_range(300) * 7 % 100).cast(pl.Date))
    compare(table, model=spy, time="day", features=["x0", "day"])
    assert len({seen.height for seen, _ in spy.calls}) > 2
    assert all(seen["day"].max() < asked["day"].min() for seen, asked in spy.calls)


def test_the_threshold_is_tuned_so_doing_nothing_gets_a_fair_trial():
    table = blobs(1900, 100, gap=0.8)
    rows = compare(table, candidates=["class_weights"], metric="balanced_accuracy").table
    assert rows["balanced_accuracy"].min() > 0.65  # At 0.5, the plain model would score 0.5.


def test_a_remedy_that_really_helps_wins():
    # No split gains enough for this tree to make it, unless the classes are weighted.
    tree = {"tree": DecisionTreeClassifier(min_impurity_decrease=0.05)}
    result = compare(blobs(1900, 100, gap=1.5), model=tree, candidates=["class_weights"], k=5)
    assert result.winner == ("tree", "class_weights")
    assert result.advice.startswith("Use tree with class_weights.")


def test_a_model_that_really_is_better_wins_and_the_advice_says_so():
    ring = blobs(600).with_columns(y=pl.col("x0") ** 2 + pl.col("x1") ** 2 < 0.4)
    result = compare(ring, model={"line": LINEAR, "neighbors": KNeighborsClassifier()}, k=5)
    assert result.winner == ("neighbors", "none")
    assert "clearly better than line" in result.advice


def test_pure_noise_rarely_has_a_winner():
    options = {"model": "naive_bayes", "candidates": ["random_under", "robust_z"], "k": 3}
    results = [compare(blobs(200, 50, gap=0, seed=seed), **options) for seed in range(10)]
    assert sum(result.winner[1] != "none" for result in results) <= 1
    assert sum("guessing" in result.advice for result in results) >= 9


def test_too_few_rows_is_an_answer():
    result = compare(blobs(200, 8, gap=2), candidates=["class_weights"])
    assert result.advice.startswith("Too few rows to tell: class 1 has 8 rows.")
    assert result.winner == (LINEAR, "none")


def test_a_single_rare_row_is_an_answer_too():
    with warned("class_missing_from_part", "folds_skipped"):
        assert "Too few rows to tell" in str(compare(blobs(50, 1)))


def test_a_candidate_that_fails_gets_a_row_with_its_reason():
    result = compare(blobs(200, 50), model=KNeighborsClassifier(), candidates=["class_weights"])
    failed = result.table.row(1, named=True)
    assert (failed["remedy"], failed["average_precision"]) == ("class_weights", None)
    assert "takes no sample_weight" in failed["error"]
    assert "1 candidate could not be scored" in result.advice


def test_with_no_candidate_left_there_is_nothing_to_fit():
    result = compare(blobs(200, 50), model=LogisticRegression(C=-1))
    assert result.winner is None
    with pytest.raises(imb.ImbalanceError, match="no winner"):
        result.fit()


def test_leaks_come_first():
    table = blobs(240, 60).sort("y").with_row_index("id")
    assert compare(table).advice.startswith("The models here do not see 'id'.")
    result = compare(table.with_columns(refund=pl.col("y") * 5 + pl.col("x0") / 9).drop("id"))
    assert [(leak.code, leak.column) for leak in result.leaks] == [("target_proxy", "refund")]
    assert str(result).startswith("Is this a leak? Column 'refund'")
    assert result.advice.startswith("Look into the possible leaks first")


@pytest.mark.parametrize(
    "labels", [("ok", "bad"), (True, False), (2.0, 7.0), (date(2024, 1, 1), date(2024, 1, 2))]
)
def test_the_winner_pickles_and_predicts_the_users_labels_from_a_raw_frame(labels):
    def raw(seed):
        table = blobs(200, 50, gap=3, seed=seed)
        target = pl.Series([labels[code] for code in table["y"]])
        kinds = pl.Series([f"kind {seed}", "a"] + ["b", None] * 124)
        return pl.DataFrame({"*": table["x0"], "^x.*$": table["x1"], "count": kinds, "y": target})

    result, new = compare(raw(0), candidates=["smote", "robust_z"]), raw(1)
    assert result.table["error"].is_null().all()
    for model in result.fit(), result.fit(remedy="smote"), result.fit("robust_z"):
        model = pickle.loads(pickle.dumps(model))
        assert (model.predict(new) == new["y"].to_numpy()).mean() > 0.9
        assert (model.predict(new.drop("y").to_pandas()) == model.predict(new)).all()


def test_the_users_own_candidates_in_worker_processes_give_the_same_table():
    candidates = {
        "chain": imb.Chain("smote", "tomek"),
        "near": imb.strategy("smote", k_neighbors=2),
        "plugin": "svm_smote",
        "tree": DecisionTreeClassifier(max_features=1),
        "margin": LinearSVC(),
    }
    table = blobs(200, 50)
    here = compare(table, candidates=candidates).table.drop("seconds")
    there = compare(table.lazy(), candidates=candidates, n_jobs=2).table.drop("seconds")
    assert here["average_precision"].count() == 6
    assert here["brier"].count() == 6
    assert_frame_equal(here, there, check_exact=True)


def test_messy_columns_warn_once():
    table = blobs(200, 50, 3).with_columns(pl.col("y").replace(2, None), pl.col("x1").cast(str))
    with overruled("numbers_as_text", also=["null_labels"]) as messages:
        result = compare(table, candidates=["smote"])
    assert [text.count("\n") for text in messages.values()] == [1, 1]
    assert result.table["warning"].is_null().all()


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (blobs(90, 30), {"candidates": ["smoet"]}, "Did you mean 'smote'"),
        (blobs(90, 30), {"model": LogisticRegression}, "scikit-learn classifier"),
        (blobs(90, 30), {"metric": "accuracy"}, "Did you mean 'balanced_accuracy'"),
        (blobs(90, 30), {"n_jobs": 0}, "n_jobs= must be"),
        (blobs(90, 30).select("y"), {}, "no features"),
        (blobs(90), {}, "'y' has 1"),
    ],
)
def test_mistakes_are_explained(table, options, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        compare(table, **options)


def test_a_candidates_name_stays_text_in_the_chart():
    result = blobs(200, 50).imbalance.compare(
        "y", model={"</script>": LogisticRegression()}, candidates={"<!--": "smote"}, seed=0
    )
    spec = result.plot().to_json()
    assert "/script>" in spec
    assert "</script>" not in spec
    assert "<!--" not in spec


def test_a_frame_in_the_place_of_the_models_name_is_sent_to_rows():
    table = blobs(60, 30, gap=2)
    with pytest.raises(imb.ImbalanceError, match="pass it as rows="):
        compare(table).fit(table)
