import warnings
from datetime import date

import numpy as np
import polars as pl
import pytest
from imblearn.metrics import geometric_mean_score, specificity_score
from scipy.stats import binomtest
from sklearn import metrics

import imbalance_plugin as imb
from tests.tables import collect, overruled, refused, warned

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn", "ignore:::imblearn")
weighted_or_not = pytest.mark.parametrize("weight", [None, "w"])


def outcomes(classes, seed, rows=120):
    """Odd seeds never predict the last class, and every third predicts one that never occurs."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(rows) ** 2 % 17 % classes)
    guesses = rng.integers(classes + (seed % 3 == 0), size=rows)
    predicted = np.where(rng.random(rows) < 0.6, y, guesses)
    if seed % 2:
        predicted[predicted == classes - 1] = 0
    score = np.clip(rng.normal(0.3 + 0.3 * (y == 1), 0.3), 0, 1).round(1)
    columns = {"y": y, "p": predicted, "s": score, "w": rng.integers(0, 9, rows) / 3}
    return pl.DataFrame(columns).with_columns(part=pl.Series(["a", "b", None] * (rows // 3)))


def arrays(table, output, weight):
    pair = table["y"].to_numpy(), table[output].to_numpy()
    return pair, {"sample_weight": weight and table[weight].to_numpy()}


def of_predictions(table, weight):
    pair, options = arrays(table, "p", weight)
    majority = np.bincount(pair[0], options["sample_weight"]).argmax()
    figures = {
        "accuracy": metrics.accuracy_score(*pair, **options),
        "baseline_accuracy": metrics.accuracy_score(pair[0], 0 * pair[0] + majority, **options),
        "balanced_accuracy": metrics.balanced_accuracy_score(*pair, **options),
        "g_mean": geometric_mean_score(*pair, labels=np.unique(pair[0]), **options),
        "mcc": metrics.matthews_corrcoef(*pair, **options),
    }
    for average in ("macro", "weighted"):
        values = metrics.precision_recall_fscore_support(*pair, average=average, **options)
        for name, value in zip(["precision", "recall", "f1"], values, strict=False):
            figures[f"{average}_{name}"] = value
    return figures


def of_scores(table, weight):
    (y, score), options = arrays(table, "s", weight)
    return {
        "average_precision": metrics.average_precision_score(y == 1, score, **options),
        "roc_auc": metrics.roc_auc_score(y == 1, score, **options),
        "brier": metrics.brier_score_loss(y == 1, score, **options),
        "log_loss": metrics.log_loss(y == 1, score, **options),
    }


def test_the_known_values(frame):
    cells = [(1, 1)] * 3 + [(1, 0)] * 47 + [(0, 1)] * 200 + [(0, 0)] * 9800
    table = frame(pl.DataFrame(cells, ["y", "p"], orient="row"))
    figures = collect(table.imbalance.metrics("y", "p")).row(0, named=True)
    rare = collect(table.imbalance.class_report("y", "p")).row(1, named=True)
    assert round(figures["accuracy"], 4) == 0.9754
    assert round(figures["baseline_accuracy"], 3) == 0.995
    assert (round(rare["precision"], 4), rare["recall"], rare["support"]) == (0.0148, 0.06, 50)


@weighted_or_not
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("seed", range(4))
def test_metrics_equal_the_peers(classes, seed, weight):
    table = outcomes(classes, seed)
    with imb.allow("unknown_predictions"), warnings.catch_warnings(action="ignore"):
        ours = table.imbalance.metrics("y", "p", score="s", positive=1, weight=weight)
    expected = of_predictions(table, weight) | of_scores(table, weight)
    assert ours.row(0, named=True) == pytest.approx(expected)


@weighted_or_not
def test_each_segment_is_measured_apart(frame, weight):
    table = outcomes(3, seed=2)
    ours = frame(table).imbalance.metrics("y", "p", score="s", positive=1, weight=weight, by="part")
    assert collect(ours)["part"].to_list() == ["a", "b", None]
    for row in collect(ours).rows(named=True):
        part = table.filter(pl.col("part").eq_missing(row.pop("part")))
        assert row == pytest.approx(of_predictions(part, weight) | of_scores(part, weight))


@pytest.mark.parametrize("method", ["confusion", "class_report"])
def test_a_segment_of_a_table_is_the_table_of_the_segment(method):
    table = outcomes(3, seed=0)
    whole = getattr(table.imbalance, method)("y", "p", by="part")
    for key, part in table.partition_by("part", as_dict=True).items():
        segment = whole.partition_by("part", as_dict=True, include_key=False)[key]
        assert segment.equals(getattr(part.imbalance, method)("y", "p"))


@weighted_or_not
@pytest.mark.parametrize("seed", range(4))
def test_the_report_and_the_matrix_equal_the_peers(seed, weight):
    table = outcomes(3, seed)
    pair, options = arrays(table, "p", weight)
    report = table.imbalance.class_report("y", "p", weight=weight)
    expected = metrics.precision_recall_fscore_support(
        *pair, average=None, zero_division=np.nan, **options
    )
    np.testing.assert_allclose(
        report["precision", "recall", "f1", "support"].to_numpy().T, expected
    )
    assert not report["precision"].is_nan().any()
    if weight is None:  # With weights, imbalanced-learn counts true negatives from the row count.
        np.testing.assert_allclose(report["specificity"], specificity_score(*pair, average=None))
    cells = table.imbalance.confusion("y", "p", weight=weight)
    np.testing.assert_allclose(cells["count"], metrics.confusion_matrix(*pair, **options).ravel())


@pytest.mark.parametrize("weight", [None, "constant"])
def test_intervals_are_wilsons_and_ignore_the_scale_of_weights(weight):
    table = outcomes(3, seed=2).with_columns(constant=7.5)
    for row in table.imbalance.class_report("y", "p", weight=weight).rows(named=True):
        actual, called = table["y"] == row["y"], table["p"] == row["y"]
        for name, total in (("recall", actual.sum()), ("precision", called.sum())):
            interval = binomtest((actual & called).sum(), total).proportion_ci(method="wilson")
            assert (row[f"{name}_low"], row[f"{name}_high"]) == pytest.approx(tuple(interval))


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_extreme_weights_change_only_the_counts(scale):
    def measure(table):
        report = table.imbalance.class_report("y", "p", weight="w")
        figures = table.imbalance.metrics("y", "p", score="s", weight="w", intervals=True)
        return [
            *report.drop("support").row(1),
            *figures.row(0),
            report["support"].sum() / table["w"].sum(),
        ]

    table = outcomes(2, seed=2)
    assert measure(table.with_columns(pl.col("w") * scale)) == pytest.approx(measure(table))


def test_what_is_undefined_is_null():
    table = pl.DataFrame({"y": [0, 0], "p": [0, 0], "s": [-1.0, 3.0]})
    assert table.imbalance.metrics("y", score="s").row(0) == (None,) * 4
    assert table.imbalance.class_report("y", "p")["specificity"].item() is None
    assert set(table.clear().imbalance.metrics("y", "p", score="s").row(0)) == {None}
    empty = table.clear().imbalance.metrics("y", "p", score="s", intervals=True)
    assert set(empty.row(0)) == {None}
    assert table.clear().imbalance.class_report("y", "p").is_empty()
    assert table.clear().imbalance.confusion("y", "p").is_empty()


@pytest.mark.parametrize(
    ("no", "yes", "dtypes", "positive"),
    [
        (False, True, (pl.Boolean, pl.Int8), None),
        (-1, 1, (pl.Int8, pl.Float32), None),
        (0, 1, (pl.UInt64, pl.Int64), None),
        (1, 0, (pl.Int64, pl.Int64), 0),
        ("ok", "bad", (pl.Categorical, pl.String), "bad"),
        ("ok", "bad", (pl.Enum(["ok", "unused", "bad"]),) * 2, "bad"),
        (date(2024, 1, 2), date(2024, 1, 1), (pl.Date, pl.Date), date(2024, 1, 1)),
    ],
)
def test_any_kind_of_label_gives_the_same_figures(no, yes, dtypes, positive):
    table = outcomes(2, seed=2)
    relabelled = table.with_columns(
        pl.Series(name, [yes if label else no for label in table[name]]).cast(dtype)
        for name, dtype in zip("yp", dtypes, strict=True)
    )
    ours = relabelled.imbalance.metrics("y", "p", score="s", positive=positive)
    assert ours.row(0) == pytest.approx(table.imbalance.metrics("y", "p", score="s").row(0))


def test_nulls_are_left_out_with_a_warning(frame):
    table = outcomes(2, seed=2)
    gaps = pl.DataFrame({"y": [None, 1, 1], "p": [1, None, None], "s": [0.5, None, float("nan")]})
    query = frame(pl.concat([table, gaps], how="diagonal"))
    with warned("null_labels", "null_predictions") as messages:
        ours = collect(query.imbalance.metrics("y", "p", score="s"))
    assert ours.equals(table.imbalance.metrics("y", "p", score="s"))
    assert "'y' is null in 1 row," in messages["null_labels"]
    assert "'s' is null in 2 rows" in messages["null_predictions"]


def test_predictions_in_another_case_are_refused():
    with refused("label_variants"):
        pl.DataFrame({"y": ["no", "yes"], "p": ["No", "yes"]}).imbalance.metrics("y", "p")


@pytest.mark.parametrize("method", ["metrics", "thresholds", "calibration", "best_threshold"])
def test_labels_that_differ_in_case_stay_apart_if_allowed(frame, method):
    table = pl.DataFrame({"y": ["fraud", "Fraud", "ok"], "s": [0.9, 0.8, 0.1]})
    with imb.allow("label_variants"), warned("label_variants"):
        result = getattr(frame(table).imbalance, method)("y", score="s", positive="fraud")
        assert result == 0.9 if method == "best_threshold" else collect(result).height


@pytest.mark.parametrize(
    ("labels", "predictions"), [(("no", "yes"), ("0", "1")), ((-1, 1), (0, 1)), ((1, 2), (0, 1))]
)
@pytest.mark.parametrize("method", ["metrics", "class_report", "confusion"])
def test_predictions_that_name_the_classes_another_way_are_refused(method, labels, predictions):
    table = pl.DataFrame({"y": np.repeat(labels, [9, 1]), "p": np.repeat(predictions, [9, 1])})
    with overruled("unknown_predictions") as messages:
        getattr(table.imbalance, method)("y", "p")
    assert repr(predictions[0]) in messages["unknown_predictions"]


def test_a_stray_prediction_is_no_class_in_either_mean_of_recalls():
    table = pl.DataFrame({"y": [0] * 50 + [1] * 50, "p": [0] * 50 + [1] * 49 + [2]})
    figures = table.imbalance.metrics("y", "p").select("balanced_accuracy", "g_mean")
    assert figures.row(0) == pytest.approx((0.99, 0.98**0.5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name a column"),
        ({"prediction": "s"}, "score="),
        ({"prediction": "part"}, "no prediction can equal"),
        ({"score": "s"}, "Pass it as positive.* 0, 1, 2"),
        ({"score": "s", "positive": "1"}, "'1', which no row"),
        ({"score": "part"}, "Cast it to numbers"),
        ({"prediction": "p", "weight": "bad"}, "negative or infinite in 3 rows"),
        ({"score": "s", "positive": 1, "weight": "bad"}, "negative or infinite in 3 rows"),
        ({"prediction": "p", "by": "mcc"}, "Rename it"),
    ],
)
def test_mistakes_are_explained(options, message):
    bad = pl.Series([-1, None, float("inf")] + [1] * 117, dtype=pl.Float64)
    table = outcomes(3, seed=2).with_columns(bad=bad, mcc=1)
    with pytest.raises(imb.ImbalanceError, match=message):
        table.imbalance.metrics("y", **options)


@pytest.mark.parametrize(
    "options", [{}, {"intervals": True}, {"intervals": True, "group": "user"}], ids=str
)
def test_a_segment_without_weight_has_a_row_of_nulls(options):
    table = outcomes(2, seed=2).with_columns(
        pl.col("w") * pl.col("part").ne_missing("b"), user=pl.int_range(pl.len()) // 2
    )
    found = table.imbalance.metrics("y", score="s", weight="w", by="part", **options)
    assert found.height == 3
    assert found.filter(pl.col("roc_auc").is_null())["part"].to_list() == ["b"]


def test_perfect_scores_stay_within_the_range_of_each_metric():
    rng = np.random.default_rng(0)
    y = rng.random(2000) < 0.5
    columns = {"y": y, "s": y * 1.0, "w": rng.random(2000), "part": np.arange(2000) % 50}
    table = pl.DataFrame(columns).with_columns(spread=pl.col("s") + rng.random(2000))
    ranked = table.imbalance.metrics("y", score="spread", weight="w", by="part")
    assert ranked["roc_auc"].max() == ranked["average_precision"].max() == 1
    for by in (None, "part"):
        losses = table.imbalance.metrics("y", score="s", by=by)["log_loss"]
        assert not np.signbit(losses.to_numpy()).any()
