"""Promise 9 for related rows: an interval counts groups."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit, logit
from scipy.stats import norm, t
from sklearn.metrics import roc_auc_score

import imbalance_plugin as imb
from imbalance_plugin.related.duplicates import find_duplicates
from imbalance_plugin.related.labels import RowLabels
from imbalance_plugin.stats.design_effect import student_factor
from imbalance_plugin.table.table import FrameTable
from tests.tables import collect, warned

RATE, GAP, CUT = 0.2, 1.5, 1.0
ENDS = pl.selectors.ends_with("_low", "_high")


def customers(count, each, runs=1, seed=0, shared=0.8):
    """A customer has one label and one weight, and its rows share most of their noise."""
    rng, ids = np.random.default_rng(seed), np.arange(count * runs).repeat(each)
    y, w = rng.random(count * runs) < RATE, rng.lognormal(0, 0.4, count * runs)
    x = GAP * y[ids] + shared**0.5 * rng.normal(size=len(y))[ids]
    x += (1 - shared) ** 0.5 * rng.normal(size=len(ids))
    score = expit(GAP * x - GAP**2 / 2 + logit(RATE))
    columns = {"y": y[ids], "p": x > CUT, "s": score, "w": w[ids], "run": ids // count}
    return pl.DataFrame({**columns, "customer_id": ids})


def figures(rows, **options):
    report = collect(rows.imbalance.class_report("y", "p", **options)).filter("y")
    measured = collect(rows.imbalance.metrics("y", "p", score="s", intervals=True, **options))
    return measured.hstack(report.drop("run", strict=False))


def width(table, name):
    return (table[f"{name}_high"] - table[f"{name}_low"]).mean()


@pytest.mark.slow
@pytest.mark.parametrize("weight", [None, "w"])
def test_9_intervals_cover_the_truth_where_those_of_rows_do_not(weight):
    rows, recall = customers(200, 6, runs=300), norm.sf(CUT - GAP)
    truths = {
        "recall": recall,
        "precision": RATE * recall / (RATE * recall + (1 - RATE) * norm.sf(CUT)),
        "balanced_accuracy": (recall + norm.cdf(CUT)) / 2,
        "roc_auc": norm.cdf(GAP / 2**0.5),
    }
    tied, apart = (figures(rows, by="run", weight=weight, group=each) for each in (None, False))
    for name, truth in truths.items():
        held = pl.lit(truth).is_between(f"{name}_low", f"{name}_high").mean()
        assert tied.select(held).item() >= 0.92, name
        assert apart.select(held).item() < 0.8, name


def test_widths_agree_with_a_bootstrap_of_customers():
    rows, rng = customers(500, 4), np.random.default_rng(1)
    y, p, s, ids = (rows[name].to_numpy() for name in ("y", "p", "s", "customer_id"))
    draws = pl.DataFrame(
        {
            "roc_auc": roc_auc_score(y, s, sample_weight=w),
            "brier": np.average((y - s) ** 2, weights=w),
            "recall": w @ (y & p) / (w @ y),
            "precision": w @ (y & p) / (w @ p),
        }
        for w in rng.multinomial(500, np.full(500, 1 / 500), 300)[:, ids]
    )
    found = figures(rows, group="customer_id")
    for name in draws.columns:
        assert 0.85 < width(found, name) / (2 * 1.96 * draws[name].std()) < 1.2, name


def test_copies_of_a_row_tell_no_more_than_the_row():
    once = customers(1000, 1)
    ours, expected = figures(pl.concat([once] * 5), group="customer_id"), figures(once)
    for name in ("balanced_accuracy", "average_precision", "roc_auc", "brier", "recall"):
        assert width(ours, name) == pytest.approx(width(expected, name), rel=0.08), name
    bins = [
        rows.imbalance.calibration("y", "s", n_bins=1, group="customer_id")
        for rows in (pl.concat([once] * 5), once)
    ]
    assert width(bins[0], "observed") == pytest.approx(width(bins[1], "observed"), rel=0.05)


@pytest.mark.parametrize("weight", [None, "w"])
def test_with_independent_rows_nothing_gets_wider(weight):
    rows = customers(600, 1).with_columns(store_id=pl.int_range(pl.len()) % 100)
    expected = figures(rows, weight=weight, group=False)
    assert figures(rows, weight=weight).equals(expected)
    alone = figures(rows, weight=weight, group="customer_id")
    assert alone.select(ENDS).row(0) == pytest.approx(expected.select(ENDS).row(0))


@pytest.mark.parametrize("unit", ["customer_id", "day"])
def test_the_tie_is_found_and_moves_no_estimate(frame, unit):
    rows = customers(150, 6).drop("run")
    if unit == "day":
        rows = rows.with_columns(day=date(2024, 1, 1) + pl.duration(days="customer_id"))
        rows = rows.drop("customer_id")
    found, apart = figures(frame(rows)), figures(rows, group=False)
    assert found.row(0) == pytest.approx(figures(rows, group=unit).row(0))
    assert found.drop(ENDS).row(0) == pytest.approx(apart.drop(ENDS).row(0))
    assert width(found, "recall") > 1.5 * width(apart, "recall")


@pytest.mark.slow
def test_9_a_promised_recall_holds_for_new_customers():
    broken = dict.fromkeys([None, False], 0)
    for rows in customers(200, 8, runs=60).partition_by("run"):
        for group in broken:
            cut = rows.imbalance.best_threshold(
                "y", "s", min_recall=0.7, confidence=0.95, group=group
            )
            x = (logit(cut) - logit(RATE) + GAP**2 / 2) / GAP
            broken[group] += norm.sf(x - GAP) < 0.7
    assert broken[None] <= 5 < broken[False]


def test_a_group_must_exist():
    with pytest.raises(imb.ImbalanceError, match="Did you mean 'customer_id'"):
        customers(50, 2).lazy().imbalance.class_report("y", "p", group="customer")


@pytest.mark.parametrize("freedom", [2, 3.5, 9, 100])
def test_the_factor_for_few_clusters_is_students(freedom):
    found = pl.select(student_factor(pl.lit(float(freedom)))).item()
    assert found == pytest.approx(t.ppf(0.975, freedom) / norm.ppf(0.975), rel=0.01)


@pytest.mark.parametrize("blind", [0, 0.15])
def test_9_ten_clusters_are_enough_even_if_the_model_fails_on_a_rare_kind(blind):
    """Each cluster has both labels. In a blind one, the positives score like negatives."""
    rng, ids = np.random.default_rng(0), np.arange(10 * 300).repeat(30)
    y, sees = rng.random(len(ids)) < 0.3, rng.random(3000)[ids] >= blind
    x = 3 * (y & sees) + 0.6 * rng.normal(size=3000)[ids] + 0.8 * rng.normal(size=len(ids))
    rows = pl.DataFrame({"y": y, "p": x > 1.5, "s": expit(x), "id": ids, "run": ids // 10})
    found = figures(rows, by="run", group="id")
    truths = {
        "recall": (1 - blind) * norm.cdf(1.5) + blind * norm.sf(1.5),
        "roc_auc": (1 - blind) * norm.cdf(3 / 2**0.5) + blind / 2,
    }
    for name, truth in truths.items():
        held = pl.lit(truth).is_between(f"{name}_low", f"{name}_high").mean()
        assert found.select(held).item() >= 0.92, name


def patients_with_alike_errors():
    """Each row has its own label, and each patient shifts the scores of all its rows."""
    rng, ids = np.random.default_rng(0), np.arange(60).repeat(20)
    y = rng.random(len(ids)) < RATE
    x = GAP * y + 0.9 * rng.normal(size=60)[ids] + 0.4 * rng.normal(size=len(ids))
    return pl.DataFrame({"y": y, "p": x > CUT, "s": expit(x), "patient": ids})


@pytest.mark.parametrize(
    "rows",
    [patients_with_alike_errors(), customers(19, 50, seed=1).rename({"customer_id": "patient"})],
    ids=["only the errors agree", "19 patients"],
)
def test_patients_are_found_by_each_interval(frame, rows):
    rows = rows.select("y", "p", "s", "patient")
    found = figures(frame(rows))
    assert found.row(0) == pytest.approx(figures(rows, group="patient").row(0))
    assert width(found, "recall") > 1.3 * width(figures(rows, group=False), "recall")
    bins = collect(frame(rows).imbalance.calibration("y", "s"))
    assert_frame_equal(bins, rows.imbalance.calibration("y", "s", group="patient"))
    promise = {"min_recall": 0.1, "confidence": 0.9}
    cuts = [
        frame(rows).imbalance.best_threshold("y", "s", group=group, **promise)
        for group in (None, "patient", False)
    ]
    assert cuts[0] == cuts[1] <= cuts[2]


@pytest.mark.parametrize("columns", [["y", "p", "s"], ["y", "p", "s", "w"]])
def test_duplicates_are_found_without_an_id(frame, columns):
    once = customers(500, 1)[columns]
    found, expected = figures(frame(pl.concat([once] * 5))), figures(once)
    for name in ("average_precision", "roc_auc", "recall"):
        assert width(found, name) == pytest.approx(width(expected, name), rel=0.15), name


def test_the_tied_scores_of_a_tree_are_no_duplicates():
    rows = customers(3000, 1).select("y", s=(pl.col("s") * 600).round().sqrt() / 25)
    found, apart = (
        rows.imbalance.metrics("y", score="s", intervals=True, group=each) for each in (None, False)
    )
    assert found.equals(apart)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["0", "1"]), pl.Float32])
def test_errors_are_found_with_labels_of_any_dtype_and_with_nulls(dtype):
    rows = patients_with_alike_errors().with_columns(
        pl.col("y", "p").cast(int).cast(str).cast(dtype)
    )
    rows = rows.with_columns(y=pl.when(pl.int_range(pl.len()) > 3).then("y")).rename({"y": "^.*$"})
    with warned("null_labels"):
        reports = [
            rows.imbalance.class_report("^.*$", "p", group=each) for each in (None, "patient")
        ]
    assert_frame_equal(*reports)


def test_an_empty_frame_has_no_clusters():
    rows = patients_with_alike_errors().clear()
    assert rows.imbalance.class_report("y", "p").is_empty()


@pytest.mark.parametrize("frame", [pl.DataFrame, pl.LazyFrame])
@pytest.mark.parametrize("output", [{"score": "score"}, {"prediction": "guess"}])
def test_9_of_crossing_groups_the_one_that_the_model_has_not_learned_counts(frame, output):
    rng = np.random.default_rng(0)
    route, day = (each.ravel() for each in np.indices((120, 30)))
    known, storm = rng.normal(-1.5, 1, 120)[route], rng.normal(0, 1, 30)[day]
    rows = pl.DataFrame(
        {
            "route_id": route,
            "day": pl.Series(day).cast(pl.Date),
            "y": rng.random(len(day)) < expit(known + storm),
            "score": expit(known + rng.normal(0, 0.05, len(day))),
        }
    ).with_columns(guess=pl.col("score") > 0.3)

    def measured(**options):
        return collect(frame(rows).imbalance.metrics("y", intervals=True, **output, **options))

    assert_frame_equal(measured(), measured(group="day"))
    assert not measured().equals(measured(group="route_id"))


def test_clustered_intervals_are_the_same_to_the_last_digit_on_each_run():
    rows = customers(300, 4)
    runs = {figures(rows, group="customer_id", weight="w").row(0) for _ in range(20)}
    assert len(runs) == 1


def test_an_id_that_equals_its_own_label_is_still_a_group():
    rows = customers(60, 30).select(
        y=(pl.col("y") | (pl.col("customer_id") == 0)).cast(pl.Int64),
        p=pl.col("p").cast(pl.Int64),
        customer_id=pl.col("customer_id") + 1,  # Customer 1 has the label 1.
    )
    expected = rows.imbalance.class_report("y", "p", group="customer_id")
    assert_frame_equal(rows.imbalance.class_report("y", "p"), expected)


def test_9_days_whose_labels_agree_only_weakly_still_count():
    rng = np.random.default_rng(0)
    day, x = np.arange(18_000) // 600, rng.normal(size=18_000)
    y = rng.random(len(day)) < expit(x - 1 + rng.normal(0, 0.4, 30)[day])
    rows = pl.DataFrame({"day": pl.Series(day).cast(pl.Date), "y": y, "guess": x > 1})
    found, by_day, by_row = (
        rows.imbalance.class_report("y", "guess", group=each) for each in (None, "day", False)
    )
    assert_frame_equal(found, by_day)
    assert width(found.filter("y"), "precision") > 1.5 * width(by_row.filter("y"), "precision")


def weak_groups(count, each, spread, seed=0):
    """The groups shift the log odds of their rows by a little, which the model does not know."""
    rng = np.random.default_rng(seed)
    unit, x = rng.permutation(count * each) // each, rng.normal(size=count * each)
    y = rng.random(len(unit)) < expit(x - 1 + rng.normal(0, spread, count)[unit])
    return pl.DataFrame({"unit": unit, "y": y, "guess": x > 1})


def counts(rows, group):
    """Return whether the default intervals are those of this group, and not those of rows."""
    found, by_group, by_row = (
        collect(rows.imbalance.class_report("y", "guess", group=each))
        for each in (None, group, False)
    )
    ends = found.select(ENDS).to_numpy()
    return np.allclose(ends, by_group.select(ENDS).to_numpy()) and not found.equals(by_row)


def test_9_large_patients_whose_labels_agree_only_weakly_count(frame):
    assert counts(frame(weak_groups(30, 400, 0.2).rename({"unit": "patient"})), "patient")


def test_9_large_entities_count_with_one_sign_and_no_telling_name():
    assert counts(weak_groups(40, 400, 0.4).sort("unit"), "unit")


@pytest.mark.parametrize("name", ["patient", "day"])
def test_9_agreement_that_a_sample_hides_is_found_in_the_whole_table(frame, resize, name):
    resize(related_rows=2**11)
    rows = weak_groups(40, 2000, 0.08).rename({"unit": name})
    assert counts(frame(rows.cast({name: pl.Date if name == "day" else pl.Int64})), name)


def test_a_trend_over_the_days_is_no_reason_to_count_them():
    rng = np.random.default_rng(0)
    day, x = np.arange(12_000) // 120, rng.normal(size=12_000)
    y = rng.random(len(day)) < expit(x - 1.5 + day / 100)
    rows = pl.DataFrame({"day": pl.Series(day).cast(pl.Date), "y": y, "guess": x > 1})
    found, by_row = (rows.imbalance.class_report("y", "guess", group=g) for g in (None, False))
    assert found.equals(by_row)


def test_a_category_that_predicts_the_label_is_no_entity():
    rows = weak_groups(30, 200, 0.5).rename({"unit": "region"}).with_row_index("id")
    found, by_row = (rows.imbalance.class_report("y", "guess", group=g) for g in (None, False))
    assert found.equals(by_row)


def test_9_rows_that_repeat_each_day_do_not_hide_the_days(frame):
    """A timetable has the same flights each day, so the first of each is on the first day."""
    rng = np.random.default_rng(0)
    day, flight = (each.ravel() for each in np.indices((30, 400)))
    departure, distance = rng.integers(10**4, size=(2, 400))[:, flight]
    y = rng.random(len(day)) < expit(departure / 5000 - 2.5 + rng.normal(0, 1, 30)[day])
    rows = pl.DataFrame({"departure": departure, "distance": distance, "y": y}).with_columns(
        day=pl.Series(day).cast(pl.Date), guess=pl.col("departure") > 7000
    )
    table = FrameTable(rows)
    assert find_duplicates(table, RowLabels.of(table, "y")).share > 0.9
    assert counts(frame(rows), "day")


def test_groups_that_hardly_agree_widen_the_intervals_only_by_their_design_effect():
    rows = weak_groups(30, 400, 0.15).rename({"unit": "patient"})
    noise = np.random.default_rng(1).normal(size=rows.height)
    rows = rows.select("y", "patient", s=expit(2 * rows["y"].to_numpy() + noise))
    found, by_row = (
        rows.imbalance.metrics("y", score="s", intervals=True, group=each) for each in (None, False)
    )
    assert 1 < width(found, "roc_auc") / width(by_row, "roc_auc") < 1.6


def test_groups_that_hardly_agree_do_not_deny_a_perfect_score_its_precision():
    rows = weak_groups(30, 400, 0.15).rename({"unit": "patient"})
    rows = rows.select("y", "patient", s=pl.col("y") * 0.8 + 0.1)
    promise = {"min_precision": 0.9, "confidence": 0.9}
    assert rows.imbalance.best_threshold("y", "s", **promise) > 0.1
    with pytest.raises(imb.ImbalanceError, match="No threshold"):
        rows.imbalance.best_threshold("y", "s", group="patient", **promise)
