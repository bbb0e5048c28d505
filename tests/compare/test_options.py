"""Gaps, samples, kinds of column, other libraries' models, and the fitted winner."""

import pickle
from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

import imbalance_plugin as imb
from imbalance_plugin.compare import run
from imbalance_plugin.compare.models import MODELS
from imbalance_plugin.compare.rows import group_numbers, sample_by_class
from tests.compare.helpers import LINEAR, compare, rare_share, scores
from tests.tables import blobs, every_dtype, warned


def test_the_gap_holds_in_scoring_and_in_tuning(spy):
    table = blobs(480, 120).with_columns(day=(pl.int_range(600) % 200).cast(pl.Date))
    compare(table, model=spy, time="day", gap="10d", features=["x0", "day"])
    assert len(spy.calls) > 2
    assert all((asked["day"].min() - seen["day"].max()).days > 10 for seen, asked in spy.calls)


def test_a_sample_keeps_the_rare_rows_and_their_share_and_fit_uses_all_rows(spy):
    table = blobs(19_900, 100)
    result = compare(table, model=spy, candidates=["smote"], max_rows=1000)
    plain, grown = spy.calls[0][0], spy.calls[3][0]
    assert (plain.height, plain["y"].sum()) == (500, 50)
    assert (rare_share(plain), rare_share(grown)) == pytest.approx((0.005, 0.5))
    assert "sample of 1,000 of the 20,000 rows. It holds 100 of the 100 rows" in str(result)
    result.fit().predict(table)
    assert (spy.calls[-1][0].height, spy.calls[-1][0]["w"].n_unique()) == (20_000, 1)
    small = table.head(4000)
    assert_frame_equal(scores(compare(small, max_rows=4000)), scores(compare(small)))


def test_a_samples_scores_are_those_of_the_whole_table():
    table = blobs(39_200, 800, gap=1.5)
    whole, sampled = (
        compare(table, max_rows=rows).table.row(0, named=True) for rows in (None, 4000)
    )
    assert sampled["average_precision"] == pytest.approx(whole["average_precision"], abs=0.06)
    assert sampled["brier"] == pytest.approx(whole["brier"], rel=0.1)


def test_a_sample_has_whole_groups_and_weights_that_stand_for_the_table():
    rng = np.random.default_rng(0)
    shops = rng.integers(1000, size=20_000)
    classes = ((shops < 100) & (rng.random(20_000) < 0.2)).astype(np.int64)
    table = pl.DataFrame({"*": shops}).select(pl.when(pl.all() < 900).then(pl.all()))
    means = []
    for seed in range(30):
        options = {"groups": group_numbers(table, ["*"]), "least_groups": 5, "seed": seed}
        rows, weights = sample_by_class(classes, None, 2000, **options)
        named = rows[shops[rows] < 900]
        assert np.isin(shops, shops[named]).sum() == len(named) < len(rows) <= 2000
        assert classes[rows].mean() > 4 * classes.mean()
        assert np.average(classes[rows], weights=weights) == pytest.approx(classes.mean())
        means.append(np.average(shops[rows], weights=weights))
    assert np.mean(means) == pytest.approx(shops.mean(), rel=0.03)


def test_a_model_without_weights_can_be_sampled_and_says_what_that_means():
    result = compare(blobs(1900, 100), model=KNeighborsClassifier(), max_rows=400)
    assert result.table["average_precision"].item() > 0.05
    assert "takes no sample_weight" in result.table["warning"].item()


def test_a_long_run_warns_before_any_fit(spy, monkeypatch):
    monkeypatch.setattr(run, "_SUGGESTED_ROWS", 200)
    monkeypatch.setattr(run, "_LONG_RUN", 900)
    with pytest.raises(imb.ImbalanceWarning, match="Pass max_rows=200"):
        compare(blobs(200, 50), model=spy)
    assert not spy.calls
    with warned():
        compare(blobs(200, 50), max_rows=240)


@pytest.mark.parametrize("library", ["xgboost.XGBClassifier", "lightgbm.LGBMClassifier"])
@pytest.mark.parametrize(
    "labels",
    [("ok", "bad"), (-1, 1), (2, 1), (False, True), (date(2024, 1, 2), date(2024, 1, 1)), "cab"],
)
def test_boosting_libraries_take_any_labels(library, labels):
    module, name = library.split(".")
    # On macOS they also need libomp, which pip does not install.
    classifier = getattr(pytest.importorskip(module, exc_type=Exception), name)
    model = classifier(n_estimators=20, verbosity=0, n_jobs=1)
    table = blobs(*(200, 60, 60)[: len(labels)], gap=4)
    table = table.with_columns(y=pl.Series([labels[code] for code in table["y"]]))
    result = compare(table, model=model, candidates=["smote", "class_weights"])
    assert result.table["error", "warning"].null_count().row(0) == (3, 3)
    assert (result.fit().predict(table) == table["y"].to_numpy()).mean() > 0.95


def test_a_model_that_names_labels_still_sees_them():
    table = blobs(200, 50).with_columns(pl.col("y").replace_strict({0: "ok", 1: "bad"}))
    plain, heavy = (
        compare(table, model=LogisticRegression(class_weight={"bad": weight}))
        .fit(calibrate=False)
        .predict_proba(table)[:, 0]
        .mean()
        for weight in (1, 50)
    )
    assert heavy > 2 * plain


def test_binning_first_does_not_change_gradient_boosting():
    table = blobs(400, 100).with_columns(flag=pl.int_range(500) % 90 == 0)
    X, y = table.drop("y").to_numpy(), table["y"]
    native = HistGradientBoostingClassifier(
        max_leaf_nodes=15, max_bins=63, l2_regularization=1, early_stopping=False
    )
    ours = clone(MODELS["gradient_boosting"]).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(ours, native.fit(X, y).predict_proba(X))


def test_an_embedding_is_as_good_as_its_coordinates():
    table = blobs(240, 60, columns=4, gap=1.5)
    packed = table.select("y", e=pl.concat_arr("^x.$"))
    options = {"candidates": ["smote", "robust_z"]}
    result = compare(packed, **options)
    ours, theirs = (
        each.table.sort("model", "remedy") for each in (result, compare(table, **options))
    )
    assert ours["average_precision"].to_list() == pytest.approx(
        theirs["average_precision"].to_list(), abs=0.01
    )
    model = result.fit(remedy="smote")
    assert (model.predict(packed.to_pandas()) == model.predict(packed)).all()


def test_codes_are_categories():
    rng = np.random.default_rng(0)
    codes = rng.integers(10, size=600)
    table = pl.DataFrame({"store": codes, "y": rng.random(600) < np.where(codes == 5, 0.9, 0.05)})

    def auc(table, **options):
        return compare(table, candidates=["smote"], **options).table["roc_auc"].min()

    assert auc(table) < 0.6 < 0.75 < auc(table, kinds={"store": "category"})
    assert auc(table.rename({"store": "store_code"})) == auc(table, kinds={"store": "category"})


def test_the_output_names_the_columns_that_it_left_out():
    table = blobs(200, 50).hstack(every_dtype(250)["tags", "record", "day"])
    table = table.with_columns(shop=pl.int_range(250) % 50)
    assert "Not used as features: 'tags', 'record'." in str(compare(table, group="shop"))
    assert "Not used" not in str(compare(table, features=["x0"]))


def test_a_partial_leak_is_listed():
    table = blobs(950, 150).with_columns(
        refunded=(pl.col("y") == 1) & (pl.int_range(1100) % 3 == 0)
    )
    assert [(leak.code, leak.column) for leak in compare(table).leaks] == [
        ("partial_leak", "refunded")
    ]


def test_advice_fits_what_was_tried():
    table = blobs(200, 60)
    assert "No remedy was tried" in compare(table).advice
    failed = compare(table, model=KNeighborsClassifier(), candidates=["class_weights"]).advice
    assert failed.startswith("Use plain KNeighborsClassifier")
    assert "no remedy is clearly better" in compare(table, candidates=["smote"]).advice


def test_intervals_stay_within_what_a_gain_can_be():
    gains = compare(blobs(40, 6), candidates=["random_over", "robust_z", "naive_bayes"]).table
    assert (gains["gain_low"].min(), gains["gain_high"].max()) == (-1, 1)


@pytest.mark.parametrize("model", [LINEAR, LinearSVC()])
@pytest.mark.parametrize("sizes", [(900, 100), (800, 120, 80)])
def test_a_calibrated_winner_gives_true_probabilities(model, sizes):
    table, new = blobs(*sizes), blobs(*(5 * size for size in sizes), seed=1)
    result = compare(table, model=model, candidates=["smote"])
    trained = pickle.loads(pickle.dumps(result.fit(remedy="smote", calibrate=True)))
    chances = trained.predict_proba(new)
    assert chances.mean(axis=0) == pytest.approx(np.array(sizes) / 1000, rel=0.15)
    if len(sizes) > 2:
        called = (chances * trained.class_factors_).argmax(axis=1)
    else:
        called = chances[:, 1] >= trained.threshold_
    assert (trained.predict(new) == called).all()


def test_the_models_profile_guards_what_it_scores():
    table = blobs(1800, 200).with_row_index("id")
    profile = pickle.loads(pickle.dumps(compare(table, max_rows=500).fit())).profile_
    assert profile.rows == 2000
    new = blobs(1800, 200, seed=1)
    options = {"reference": profile, "fail_on": ["covariate_shift", "prevalence_mismatch"]}
    new.imbalance.check("y", **options)
    unlabelled = {"reference": profile, "fail_on": "warning"}
    new.drop("y").imbalance.check(**unlabelled)
    with pytest.raises(imb.CheckError, match="x1"):
        new.select("x0", pl.col("x1") * 100).imbalance.check(**unlabelled)
    with pytest.raises(imb.CheckError, match="prevalence_mismatch"):
        new.filter((pl.col("y") == 0) | (pl.int_range(2000) < 400)).imbalance.check("y", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight": "x0"}, "'x0' is null, negative or infinite in"),
        ({"weight": "y"}, "names the target"),
        ({"weight": "text"}, "Cast it to numbers"),
        ({"gap": "1d"}, "gap= needs time="),
        ({"max_rows": 0.5}, "max_rows= must be a whole number"),
        ({"kinds": {"x0": "text"}}, "cannot be 'text'"),
        ({"candidates": ["smote+weight"]}, r"Did you mean 'smote\+weights'"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        compare(blobs(90, 30).with_columns(text=pl.lit("a")), **options)
