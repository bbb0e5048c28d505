import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier

import imbalance_plugin as imb
from tests.tables import blobs, collect, refused, warned

TABLE = blobs(4900, 100, gap=2).select(
    "y", x="x0", s=1 / (1 + (2 - 2 * pl.col("x0")).exp()), w=pl.col("x1").abs(), g=pl.col("x1") > 0
)


@pytest.mark.parametrize("weight", [None, "w"])
def test_bins_are_runs_of_scores_with_their_true_means(frame, weight):
    ends = TABLE.imbalance.calibration("y", "s")["count"].cum_sum().to_numpy()
    rows = TABLE.sort("s").with_columns(w=weight or 1.0)["w", "s", "y"].to_numpy()
    expected = [
        (part[:, 0].sum(), *np.average(part[:, 1:], axis=0, weights=part[:, 0]))
        for part in np.split(rows, ends[:-1])
    ]
    bins = collect(frame(TABLE).imbalance.calibration("y", "s", weight=weight))
    assert (len(ends), ends[-1]) == (10, TABLE.height)
    np.testing.assert_allclose(bins["count", "predicted", "observed"], expected)
    assert bins.select(pl.col("observed").is_between("observed_low", "observed_high").all()).item()


def test_bins_are_smallest_where_the_rare_class_is():
    bins = TABLE.imbalance.calibration("y", "s")
    assert (bins["count"] * bins["observed"]).max() < 30  # The top tenth of the rows holds 75.
    mirrored = TABLE.with_columns(s=1 - pl.col("s")).imbalance.calibration("y", "s", positive=0)
    assert mirrored["count"].reverse().equals(bins["count"])
    assert set(
        blobs(500, 500)
        .select("y", s=pl.col("x0").rank() / 1000)
        .imbalance.calibration("y", "s", n_bins=4)["count"]
    ) == {250}


def test_each_group_has_the_bins_of_its_own_rows():
    whole = TABLE.imbalance.calibration("y", "s", by="g", weight="w")
    alone = TABLE.filter("g").imbalance.calibration("y", "s", weight="w")
    np.testing.assert_allclose(whole.filter("g").drop("g"), alone)


def test_odd_tables_have_their_bins():
    assert TABLE.clear().imbalance.calibration("y", "s").is_empty()
    assert TABLE.with_columns(s=0.5).imbalance.calibration("y", "s").row(0)[:3] == (5000, 0.5, 0.02)
    assert set(TABLE.filter(y=0).imbalance.calibration("y", "s")["observed"]) == {0}
    assert TABLE.head(1).imbalance.calibration("y", "s")["count"].to_list() == [1]
    with warned("not_probabilities"):
        assert TABLE.imbalance.calibration("y", "x")["count"].sum() == 5000


def test_the_chart_shows_the_bins_and_keeps_names_as_text():
    table = TABLE.select("y", **{"</script>": "s", "*": pl.format("</script>{}", "g")})
    chart = table.imbalance.plot_calibration("y", "</script>", by="*")
    bins = TABLE.imbalance.calibration("y", "s", by="g")
    shown = pl.DataFrame(chart.to_dict()["layer"][-1]["data"]["values"])
    np.testing.assert_allclose(shown.drop("group"), bins.drop("g"))
    assert "</script>" not in chart.to_json()
    for other in (
        table.imbalance.plot_precision_recall,
        table.with_columns(pl.col("</script>") > 0.5).imbalance.plot_confusion,
    ):
        assert "</script>" not in other("y", "</script>").to_json()


def test_the_chart_of_margins_has_no_diagonal_and_many_groups_are_refused():
    with warned("not_probabilities"):
        assert len(TABLE.imbalance.plot_calibration("y", "x").layer) == 3
    assert len(TABLE.clear().imbalance.plot_calibration("y", "s").to_dict()["layer"]) == 4
    with pytest.raises(imb.ImbalanceError, match="11 groups"):
        TABLE.with_columns(g=np.arange(5000) % 11).imbalance.plot_calibration("y", "s", by="g")


@pytest.mark.parametrize("score", ["s", "x"])
def test_probabilities_are_near_the_true_chances(frame, score):
    labelled = TABLE.with_columns(pl.col("y").replace_strict({0: "ok", 1: "fraud"}))
    options = {"fit_on": frame(labelled), "positive": "fraud", "name": "*"}
    new = collect(frame(TABLE.drop("y")).imbalance.with_probability("y", score, **options))
    truth = expit(2 * TABLE["x"].to_numpy() - 2 - np.log(49))
    assert np.abs(new["*"].to_numpy() - truth).mean() < 0.004


def test_weights_in_fit_on_stand_for_the_rows_that_were_left_out():
    sample = pl.concat([TABLE.filter(y=1), TABLE.filter(y=0).head(490)])
    sample = sample.with_columns(w=10 - 9 * pl.col("y"))
    new = TABLE.select("s").imbalance.with_probability("y", "s", fit_on=sample, weight="w")
    assert new["probability"].mean() == pytest.approx(0.02, rel=0.15)


def test_surprises_in_the_new_scores_warn(frame):
    new = frame(pl.DataFrame({"s": [None, np.nan, 1.0, 1.2]}))
    with warned("null_predictions", "not_probabilities") as messages:
        chances = collect(new.imbalance.with_probability("y", "s", fit_on=TABLE))["probability"]
    assert chances.to_list() == [None, None, chances[2], chances[2]]
    assert "2 rows" in messages["null_predictions"]
    with warned("few_calibration_rows"):
        empty = frame(TABLE.clear()).imbalance.with_probability("y", "s", fit_on=TABLE.head(99))
        assert collect(empty).shape == (0, 6)


@pytest.mark.parametrize("method", ["with_probability", "estimate_shares"])
@pytest.mark.parametrize(
    ("fit_on", "message"),
    [
        (TABLE.drop("y"), "fit_on: there is no column 'y'"),
        (TABLE.drop("s"), "fit_on: there is no column 's'"),
        (TABLE.to_dict(), "fit_on= must be a Polars frame"),
        (TABLE.clear(), "no row to calibrate on|0 positive rows"),
    ],
)
def test_a_bad_fit_on_is_explained(method, fit_on, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        getattr(TABLE.imbalance, method)("y", "s", fit_on=fit_on)


@pytest.mark.slow
def test_after_boosting_on_copies_calibration_succeeds_where_correct_prior_understates():
    train, valid, test = (blobs(2940, 60, columns=4, gap=0.6, seed=seed) for seed in range(3))
    train = train.imbalance.resample("y", "random_over", seed=0)
    model = HistGradientBoostingClassifier(max_iter=50, random_state=0)
    model.fit(train.drop("y"), train["y"])
    valid, test = (
        part.with_columns(s=model.predict_proba(part.drop("y"))[:, 1]) for part in (valid, test)
    )
    corrected = test.select(pl.col("s").imbalance.correct_prior(trained=0.5, actual=0.02))
    calibrated = test.imbalance.with_probability("y", "s", fit_on=valid)
    assert corrected["s"].mean() < 0.01
    assert calibrated["probability"].mean() == pytest.approx(0.02, rel=0.15)


@pytest.mark.parametrize("sizes", [(9800, 200), (9000, 800, 200)])
@pytest.mark.parametrize("has_weights", [False, True])
def test_an_undersampled_frame_is_refused_unless_weights_restore_it(frame, sizes, has_weights):
    whole, rare = blobs(*sizes), len(sizes) - 1
    if has_weights:
        whole = whole.with_columns(sample_weight=pl.int_range(pl.len()) % 3 + 1.0)

    def mean_probability(fit_on):
        new = frame(whole).imbalance.with_probability("y", "x0", fit_on=fit_on, positive=rare)
        return collect(new)["probability"].mean()

    with refused("resampled_rows") as message:
        mean_probability(frame(whole.imbalance.undersample("y", seed=0)))
    assert "exactly 200 rows" in message[0]
    restored = whole.imbalance.undersample("y", reweight=True, seed=0)
    assert mean_probability(frame(restored)) == pytest.approx(0.02, abs=0.005)
