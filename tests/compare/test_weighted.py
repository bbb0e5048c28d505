"""Row weights in a comparison: the user's own, and those of a remedy."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import imbalance_plugin as imb
from tests.compare.helpers import compare, rare_share, scores
from tests.tables import blobs


@pytest.mark.parametrize("sizes", [(240, 60), (200, 60, 40)])
def test_weighted_scores_equal_a_cross_validation_by_hand(sizes):
    table = blobs(*sizes).with_columns(w=(pl.col("x1") * 0.7).exp())
    table = table.with_columns(pl.col("w") / pl.col("w").mean())
    expected, held_out = [], []
    for train, test in table.imbalance.folds("y", 3, seed=0):
        scale = StandardScaler().fit(train["x0", "x1"]).transform
        model = LogisticRegression().fit(scale(train["x0", "x1"]), train["y"], train["w"])
        chances = model.predict_proba(scale(test["x0", "x1"]))
        held_out.append(test.with_columns(p=chances))
        measures = metrics.average_precision_score, metrics.roc_auc_score, metrics.brier_score_loss
        expected += [
            [each(test["y"] == c, chances[:, c], sample_weight=test["w"]) for each in measures]
            for c in ([1] if len(sizes) == 2 else range(3))
        ]
    ours = compare(table, weight="w", k=3).table["average_precision", "roc_auc", "brier"].row(0)
    # Calibration moves the probabilities a little, and with two classes it keeps their order.
    by_hand = np.mean(expected, axis=0)
    if len(sizes) > 2:  # The folds are pooled.
        y, p, w = (each.to_numpy() for each in pl.concat(held_out)["y", "p", "w"])
        by_hand[0] = metrics.average_precision_score(y[:, None] == range(3), p, sample_weight=w)
    assert ours[:2] == pytest.approx(by_hand[:2], abs=1e-9 if len(sizes) == 2 else 0.01)
    assert ours[2] == pytest.approx(by_hand[2], abs=0.005)


def test_each_folds_threshold_comes_from_the_other_folds(spy):
    table, expected = blobs(240, 60), []
    for others, test in table.imbalance.folds("y", 3, seed=0):
        chances, tested = (1 / (1 + np.exp(-rows["x0"].to_numpy())) for rows in (others, test))
        cuts = np.convolve(np.sort(chances), [0.5, 0.5], "valid")
        f1 = [2 * others["y"].filter(chances > c).sum() / ((chances > c).sum() + 40) for c in cuts]
        called = tested > cuts[::-1][np.argmax(f1[::-1])]
        pair = test["y"], called
        expected.append([metrics.f1_score(*pair), metrics.balanced_accuracy_score(*pair)])
    ours = compare(table, model=spy, k=3).table["f1", "balanced_accuracy"].row(0)
    assert ours == pytest.approx(np.mean(expected, axis=0))
    assert len({id(seen) for seen, _ in spy.calls}) == 3


@pytest.mark.parametrize(
    ("remedy", "share"),
    [
        *((remedy, 0.5) for remedy in ("class_weights", "smote", "random_under")),
        *((remedy, 1 / 41) for remedy in ("none", "smote+weights", "local_case_control")),
    ],
)
def test_a_remedy_balances_the_weighted_classes_unless_its_weights_undo_that(spy, remedy, share):
    table = blobs(400, 100).with_columns(w=10 - 9 * pl.col("y"))
    model = compare(table, model=spy, candidates=[remedy], weight="w").fit(remedy=remedy)
    model.predict(table.drop("w"))
    assert rare_share(spy.calls[-1][0]) == pytest.approx(share)


def test_strategies_with_their_weights_keep_the_probabilities_true():
    remedies = ["random_under", "random_under+weights", "local_case_control"]
    rows = blobs(2850, 150)
    result = compare(rows, candidates=remedies)
    assert result.table["error", "warning"].null_count().row(0) == (4, 4)
    brier = {
        remedy: metrics.brier_score_loss(
            rows["y"], result.fit(remedy=remedy, calibrate=False).predict_proba(rows)[:, 1]
        )
        for remedy in ("none", *remedies)
    }
    assert brier.pop("random_under") > 2 * brier["none"]
    # A hundred rows stand for thousands, so their weights are right but noisy.
    assert list(brier.values()) == pytest.approx([brier["none"]] * 3, rel=0.25)


def test_rows_of_no_weight_do_not_count_and_the_lighter_of_two_equal_classes_is_positive():
    table = blobs(100, 100).with_columns(w=1 + 49 * pl.col("y"))
    padded = pl.concat([table, blobs(50, 5, seed=1).with_columns(w=pl.lit(0, pl.Int64))])
    result = compare(padded, weight="w")
    assert_frame_equal(scores(result), scores(compare(table, weight="w")))
    assert result.fit().positive == 0
    assert compare(table.with_columns(w=51 - pl.col("w")), weight="w").fit().positive == 1


def test_the_class_that_weighs_less_is_positive_whatever_the_rows():
    table = blobs(99, 100).with_columns(w=pl.when(pl.col("y") == 0).then(20.0).otherwise(1.0))
    result = compare(table, weight="w")
    assert result.fit().positive == 1
    assert "class 1, the rarer one by weight" in str(result)
    balanced = blobs(40, 160).imbalance.with_weights("y")
    assert compare(balanced, weight="sample_weight").fit().positive == 0


def test_the_scale_of_the_weights_does_not_matter():
    table = blobs(200, 50).with_columns(w=1 / 250)
    assert_frame_equal(scores(compare(table, weight="w")), scores(compare(table.drop("w"))))


@pytest.mark.parametrize("name", ["w", "sample_weight"])
def test_a_weighted_model_passes_its_own_held_out_rows(name):
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    rows = pl.DataFrame({"x": x, name: np.exp(x), "y": rng.random(4000) < 0.3 + 0.2 * np.sign(x)})
    options = {"model": "logistic_regression", "candidates": [], "weight": name, "seed": 0}
    profile = rows.head(3000).imbalance.compare("y", **options).fit().profile_
    held_out = rows.tail(1000).drop("y")
    assert held_out.imbalance.check(reference=profile).equals(held_out)
    with pytest.warns(imb.SamplingBiasWarning):
        held_out.with_columns(pl.col("x") + 1).imbalance.check(reference=profile)
