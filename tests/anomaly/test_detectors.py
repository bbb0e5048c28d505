import numpy as np
import polars as pl
import pytest
from scipy.stats import median_abs_deviation
from sklearn.metrics import roc_auc_score

import imbalance_plugin as imb
from imbalance_plugin.anomaly import scoring
from imbalance_plugin.sklearn import AnomalyClassifier
from tests.tables import blobs, collect, every_dtype

QUICK = {"robust_z": {}, "isolation_forest": {"trees": 10}, "autoencoder": {"steps": 20}}
every_detector = pytest.mark.parametrize("detector", QUICK)


def scores(table, detector, **options):
    options = {"seed": 0, **QUICK.get(detector, {}), **options}
    return collect(table.imbalance.with_anomaly_score("y", detector, **options))["anomaly_score"]


class Distance(imb.Detector):
    def __init__(self, power=2):
        self.power = power

    def fit(self, normal, rng):
        self.center = normal.mean(axis=0)

    def score(self, rows):
        return (np.abs(rows - self.center) ** self.power).sum(axis=1)


class Plugin:
    @imb.hookimpl
    def imbalance_detectors(self):
        return {"distance": Distance}


@every_detector
def test_planted_anomalies_stand_out_among_mixed_dtypes_and_nulls(detector):
    table = blobs(950, 50, columns=4, gap=3).hstack(every_dtype(1000)["i8", "text", "flag", "tags"])
    table = table.with_columns(x0=pl.when(pl.int_range(1000) % 10 > 0).then("x0"))
    scored = table.imbalance.with_anomaly_score("y", detector, seed=0)
    assert roc_auc_score(table["y"], scored["anomaly_score"]) > 0.9


def test_the_autoencoder_sees_a_broken_relation_that_no_single_column_shows():
    rng = np.random.default_rng(0)
    y = np.arange(1000) < 50
    values = np.where(y[:, None], rng.normal(size=(1000, 6)), rng.normal(size=(1000, 1)))
    table = pl.DataFrame(values + rng.normal(0, 0.1, (1000, 6))).with_columns(y=y)
    assert roc_auc_score(y, scores(table, "autoencoder", steps=500)) > 0.98


def test_robust_z_is_the_largest_deviation_from_the_majoritys_medians():
    table = blobs(200, 40, columns=3, gap=4)
    values, normal = table.drop("y").to_numpy(), table.filter(y=0).drop("y").to_numpy()
    z = (values - np.median(normal, axis=0)) / median_abs_deviation(normal, scale="normal")
    np.testing.assert_allclose(
        scores(table, "robust_z", fit_on=table.filter(y=0)), np.abs(z).max(axis=1), 0.02
    )


@pytest.mark.parametrize(
    "odd", [{"kind": "never seen"}, {"kind": None}, {"x0": None}, {"constant": 6}, {"fee": 9000}]
)
def test_what_normal_rows_never_show_is_unusual(odd):
    known = blobs(300, 5).with_columns(
        kind=pl.lit("a"), constant=5, fee=(pl.col("x1") > 1) * pl.col("x1") * 10
    )
    usual = {"x0": 0.0, "x1": 0.0, "kind": "a", "constant": 5, "fee": 0.0}
    plain, strange = scores(pl.DataFrame([usual, usual | odd]), "robust_z", fit_on=known)
    assert plain < 1 < 3 < strange


@every_detector
def test_only_the_majority_of_fit_on_is_learned(frame, detector):
    known, new = blobs(200, 30), blobs(20, 20, seed=1).drop("y")
    moved = known.with_columns(pl.col("x0") + 100 * pl.col("y"))
    expected = scores(new, detector, fit_on=known)
    assert scores(frame(new), detector, fit_on=frame(moved)).equals(expected)
    assert scores(new.head(3), detector, fit_on=known).to_list() == pytest.approx(expected[:3])


@every_detector
def test_every_dtype_can_be_a_feature(detector):
    table = every_dtype(100).with_columns(y=pl.int_range(100) < 9)
    named = table.drop("tags", "pair", "record", "blob", "nothing", "y").columns
    assert scores(table, detector, features=named).is_finite().all()


@every_detector
def test_an_embedding_scores_as_its_coordinates_do(frame, detector):
    table = blobs(90, 10, columns=3)
    table = table.with_columns(pl.when(pl.int_range(100) != 7).then(pl.exclude("y")))
    packed = table.select("y", e=pl.when(pl.col("x0").is_not_null()).then(pl.concat_arr("^x.$")))
    assert scores(frame(packed), detector).equals(scores(table, detector))


def test_an_embedding_of_another_width_is_refused_and_an_absent_one_is_left_out():
    known = blobs(90, 10).with_columns(e=pl.concat_arr("x0", "x1"))
    with pytest.raises(imb.ImbalanceError, match="'e' had 2 values a row in training"):
        scores(known.with_columns(e=pl.concat_arr("x0")), "robust_z", fit_on=known)
    without = scores(known.drop("e"), "robust_z", fit_on=known.drop("e"))
    assert scores(known.drop("e"), "robust_z", fit_on=known).equals(without)


@pytest.mark.parametrize(("name", "kinds"), [("zip", None), ("store", {"store": "category"})])
@pytest.mark.parametrize("dtype", [pl.Int32, pl.Float64])
def test_a_code_is_unusual_if_it_is_rare_and_not_if_it_is_large(name, kinds, dtype):
    known = pl.DataFrame(
        {name: [1000] * 50 + [1002] * 50 + [90_000] * 45 + [7], "y": [0] * 145 + [1]}
    )
    new = pl.DataFrame({name: [90_000, 1001]}, {name: dtype})
    common, unseen = scores(new, "robust_z", fit_on=known, kinds=kinds)
    assert common < 1 < 3 < unseen
    model = AnomalyClassifier("robust_z", kinds=kinds).fit(known.drop("y"), known["y"])
    common, unseen = model.anomaly_score(new)
    assert common < 1 < 2.5 < unseen


def test_a_key_is_no_feature():
    table = blobs(90, 10)
    keyed = table.with_columns(policy_number=pl.int_range(100) ** 3)
    assert scores(keyed, "robust_z").equals(scores(table, "robust_z"))


def test_weights_set_the_anomaly_classifiers_probabilities():
    table = blobs(300, 100)
    X, y = table.drop("y"), table["y"].to_numpy()
    weights = np.where(y, 1, 33)  # One row in a hundred is rare.
    chances = (
        AnomalyClassifier("robust_z", random_state=0).fit(X, y, weights).predict_proba(X)[:, 1]
    )
    assert np.average(chances, weights=weights) == pytest.approx(0.01, rel=0.05)


def test_a_large_stream_scores_as_a_frame_does(frame, monkeypatch):
    table = blobs(500, 30)
    monkeypatch.setattr(scoring, "MOST_NORMAL_ROWS", 100)
    monkeypatch.setattr(scoring, "_BLOCK_ROWS", 16)
    assert scores(frame(table), "autoencoder").equals(scores(table, "autoencoder"))


@pytest.mark.usefixtures("fresh_registry")
def test_a_plugins_detector_works_everywhere():
    imb.register(Plugin)
    table = blobs(270, 30, gap=4)
    assert roc_auc_score(table["y"], scores(table, "distance", power=1)) > 0.99
    X, y = table.drop("y"), table["y"]
    assert AnomalyClassifier("distance").fit(X, y).score(X, y) > 0.98
    result = table.imbalance.compare("y", model="naive_bayes", candidates=["distance"], k=2, seed=0)
    assert result.table.filter(model="distance")["average_precision"].item() > 0.9


def test_a_detector_object_is_left_as_it_was():
    detector = Distance()
    scores(blobs(20, 5), detector)
    assert vars(detector) == {"power": 2}


@pytest.mark.parametrize("result", [[1.0], [np.nan] * 25, ["a"] * 25, None])
def test_a_detector_that_breaks_its_contract_is_named(result):
    class Broken(Distance):
        def score(self, rows):
            return result

    with pytest.raises(imb.PluginError, match="Broken must give one finite number"):
        scores(blobs(20, 5), Broken())


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (pl.col("x0"), {"tree": 5}, "Did you mean 'trees'"),
        (pl.col("x0"), {"fit_on": [1]}, "must be a Polars frame"),
        (pl.col("x0") / 0, {}, "'x0' is infinite in"),
        (pl.col("x0").cast(pl.String), {"fit_on": blobs(9, 1)}, "was Float64 in training"),
        (pl.col("x0"), {"fit_on": blobs(9, 1, columns=3)}, "no column 'x2'"),
        (pl.lit(None).alias("y"), {}, "has no labels"),
    ],
)
def test_mistakes_are_explained(change, options, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        scores(blobs(20, 5).with_columns(change), "isolation_forest", **options)
