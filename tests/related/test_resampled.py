"""Resampled rows are never tested on, and tables that only look like them pass."""

import warnings

import numpy as np
import polars as pl
import pytest
from imblearn.over_sampling import ADASYN, SMOTE, RandomOverSampler
from sklearn.linear_model import LogisticRegression

import imbalance_plugin as imb
from imbalance_plugin.related import interpolated
from imbalance_plugin.sklearn import Splitter
from imbalance_plugin.table.table import FrameTable
from tests.tables import InPieces, blobs, collect, overruled, refused, source

CODE = "resampled_rows"
RAW = blobs(400, 60, columns=5)
SCORED = RAW.with_columns(risk=1 / (1 + (-pl.col("x0")).exp()), guess=(pl.col("x0") > 1).cast(int))


def by_peer(sampler=SMOTE, rows=RAW):
    X, y = sampler(random_state=0).fit_resample(rows.drop("y").to_numpy(), rows["y"].to_numpy())
    return pl.DataFrame(X, schema=rows.drop("y").columns, orient="row").with_columns(y=y)


def shuffled(rows):
    return rows.sample(fraction=1, shuffle=True, seed=0)


def grown_class(rows):
    table = rows if isinstance(rows, FrameTable) else FrameTable(rows)
    found = interpolated.find_interpolation(table, "y", labels=table)
    return found and found.label


def findings(rows, **options):
    return [each for each in rows.imbalance.audit("y", **options).findings if each.code == CODE]


SPLITS = {
    "split": lambda rows: rows.imbalance.split("y")[1],
    "no group": lambda rows: rows.imbalance.split("y", group=False)[1],
    "with_split": lambda rows: rows.imbalance.with_split("y", {"train": 0.8, "test": 0.2}),
    "folds": lambda rows: rows.imbalance.folds("y")[0][1],
    "with_fold": lambda rows: rows.imbalance.with_fold("y"),
    "compare": lambda rows: rows.imbalance.compare("y", model=LogisticRegression()),
}
SCORES = {
    "metrics": lambda rows: rows.imbalance.metrics("y", score="risk"),
    "confusion": lambda rows: rows.imbalance.confusion("y", "guess"),
    "class_report": lambda rows: rows.imbalance.class_report("y", "guess"),
    "thresholds": lambda rows: rows.imbalance.thresholds("y", "risk"),
    "best_threshold": lambda rows: pl.select(rows.imbalance.best_threshold("y", "risk")),
    "calibration": lambda rows: rows.imbalance.calibration("y", "risk"),
    "with_probability": lambda rows: SCORED.imbalance.with_probability("y", "risk", fit_on=rows),
    "estimate_shares": lambda rows: SCORED.imbalance.estimate_shares("y", "risk", fit_on=rows),
}
WITNESSES = {
    "mark": lambda rows: rows.imbalance.oversample("y"),
    "provenance": lambda rows: rows.imbalance.oversample("y", provenance=True).reverse(),
    "values": lambda rows: rows.imbalance.smote("y").clone(),
}


@pytest.mark.parametrize("witness", WITNESSES)
@pytest.mark.parametrize("method", SPLITS)
@pytest.mark.parametrize("kind", [pl.DataFrame.clone, pl.DataFrame.lazy])
def test_each_split_refuses_on_each_witness(kind, method, witness):
    with refused(CODE):
        collect(SPLITS[method](WITNESSES[witness](kind(RAW))))


@pytest.mark.parametrize("witness", ["mark", "provenance"])
@pytest.mark.parametrize("method", SCORES)
@pytest.mark.parametrize("kind", [pl.DataFrame.clone, pl.DataFrame.lazy])
def test_each_score_refuses(kind, method, witness):
    with refused(CODE):
        collect(SCORES[method](WITNESSES[witness](kind(SCORED))))


@pytest.mark.parametrize("group", [None, False])
def test_the_splitter_reads_an_array(group):
    rows = by_peer()
    with refused(CODE):
        next(Splitter(group=group).split(rows.drop("y").to_numpy(), rows["y"].to_numpy()))


def test_a_comparison_is_not_fitted_to_resampled_rows():
    comparison = RAW.imbalance.compare("y", model=LogisticRegression(), candidates=[], k=2)
    with refused(CODE):
        comparison.fit(rows=RAW.lazy().imbalance.oversample("y"))


def test_allow_turns_the_refusal_into_one_warning(frame):
    with overruled(CODE) as messages:
        test = collect(frame(RAW).imbalance.smote("y", provenance=True).imbalance.split("y")[1])
    assert test.height == 160
    assert messages[CODE].count("\n") == 1


def test_a_lazy_call_reads_nothing():
    def read():
        raise AssertionError

    rows = source(read, SCORED.schema)
    with refused(CODE):
        rows.imbalance.smote("y").imbalance.split("y")
    assert rows.imbalance.split("y")[0].collect_schema() == SCORED.schema
    assert (
        "brier" in rows.imbalance.smote("y").imbalance.metrics("y", score="risk").collect_schema()
    )


@pytest.mark.parametrize("strategy", ["enn", "near_miss", imb.Chain("random_under", "tomek")])
def test_dropping_rows_by_their_values_is_refused_too(strategy):
    with refused(CODE):
        RAW.imbalance.resample("y", strategy).imbalance.split("y")


def test_dropping_rows_by_chance_is_no_leak(frame):
    fewer = frame(SCORED).imbalance.undersample("y", provenance=True)
    assert collect(fewer.imbalance.split("y")[1]).height == 24
    assert collect(SCORES["metrics"](fewer))["roc_auc"].item() > 0.6


def test_the_mark_outlasts_undersampling_and_never_reaches_the_input(frame):
    rows = frame(RAW)
    with refused(CODE):
        rows.imbalance.oversample("y").imbalance.undersample("y").imbalance.split("y")
    assert collect(rows.imbalance.split("y")[1]).height == 92


def test_a_sample_of_resampled_rows_is_no_test():
    assert RAW.imbalance.smote("y", provenance=True).imbalance.sample("y", n=50).height == 50


@pytest.mark.parametrize("provenance", [False, True])
def test_a_test_part_that_passed_through_can_be_scored(frame, provenance):
    marked = SCORED.imbalance.with_split("y", {"train": 0.7, "test": 0.3}, seed=0)
    grown = frame(marked).imbalance.smote("y", provenance=provenance)
    expected = SCORES["metrics"](marked.filter(split="test")).row(0)
    assert collect(SCORES["metrics"](grown.filter(split="test"))).row(0) == expected
    by_part = collect(grown.imbalance.metrics("y", score="risk", by="split"))
    assert by_part.filter(split="test").drop("split").row(0) == pytest.approx(expected)
    for by in (None, "guess"):
        with refused(CODE):
            collect(grown.imbalance.metrics("y", score="risk", by=by))


COARSE = blobs(900, 120, columns=6).with_columns((pl.exclude("y") * 4).round())
INTERPOLATED = {
    "smote": by_peer,
    "adasyn": lambda: by_peer(ADASYN),
    "two columns": lambda: by_peer(rows=blobs(400, 60)),
    "sixty columns": lambda: by_peer(rows=blobs(400, 60, columns=60)),
    "sorted first": lambda: by_peer(rows=RAW.sort("y")),
    "eight real rows": lambda: by_peer(rows=blobs(400, 8, columns=5)),
    "rounded": lambda: by_peer().with_columns(pl.exclude("y").round(3)),
    "float32": lambda: by_peer().with_columns(pl.exclude("y").cast(pl.Float32)),
    "numbered after": lambda: by_peer().with_row_index("n"),
    "with nulls": lambda: by_peer().with_columns(x0=pl.when(pl.col("x1") > 0).then("x0")),
    "ours on a grid": lambda: RAW.with_columns(pl.exclude("y").round(3)).imbalance.smote(
        "y", seed=0
    ),
    "whole numbers": lambda: by_peer(rows=RAW.with_columns((pl.exclude("y") * 300).cast(int))),
    "one column dominates": lambda: by_peer(
        rows=blobs(3000, 2000, columns=5).with_columns(pl.col("x0") * 1e5)
    ),
    "three classes": lambda: by_peer(rows=blobs(400, 40, 390, columns=5)),
}


@pytest.mark.parametrize("case", INTERPOLATED)
def test_interpolated_rows_show_in_their_values_in_any_order(case):
    rows = INTERPOLATED[case]()
    assert grown_class(rows) == grown_class(shuffled(rows)) == 1


def test_a_class_that_is_only_partly_grown_shows_by_its_run():
    rows = by_peer().head(650)
    assert grown_class(rows) == 1
    assert grown_class(shuffled(rows)) is None
    assert findings(shuffled(rows))


@pytest.mark.parametrize("method", SPLITS)
def test_shuffled_rows_are_refused_by_each_split(frame, method):
    with refused(CODE):
        collect(SPLITS[method](frame(shuffled(by_peer()))))


@pytest.mark.parametrize("method", SCORES)
def test_shuffled_rows_with_scores_are_refused_by_each_metric(frame, method):
    rows = shuffled(by_peer()).with_columns(risk=pl.col("x0").rank() / 800)
    with refused(CODE):
        collect(SCORES[method](frame(rows.with_columns(guess=(pl.col("risk") > 0.5).cast(int)))))


def with_rule(**rule):
    """Sort the classes, and make the second obey a rule that the first does not."""
    rows = BALANCED.select("y", "x0", "x1").sort("y")
    return rows.with_columns(
        pl.when(pl.col("y") == 1).then(value).otherwise(name).alias(name)
        for name, value in rule.items()
    )


def then_a_failure():
    """A machine's last rows are one failure, in which all its readings drift in a straight line."""
    drift = np.linspace(0, 1, 80)[:, None] * [3, -2, 1, 4, 2] + 1
    last = pl.DataFrame(drift, schema=RAW.columns[:-1]).with_columns(y=pl.lit(1, pl.Int64))
    return pl.concat([RAW, last])


BALANCED = blobs(300, 300, columns=5)
REAL = {
    "sorted by label": lambda: RAW.sort("y"),
    "sorted by label and value": lambda: BALANCED.sort("y", "x0"),
    "late labels": lambda: BALANCED.sort((pl.col("y") == 1) & (pl.col("x0") > 1)),
    "copies at the end": lambda: pl.concat([RAW, *[RAW.filter(y=1)] * 2]),
    "random copies": lambda: by_peer(RandomOverSampler),
    "coarse": lambda: BALANCED.with_columns(pl.exclude("y").round()).sort("y"),
    "one measurement in several units": lambda: BALANCED.select(
        "x0", "y", a=pl.col("x0") * 1.8 + 32, b=pl.col("x0") + 273
    ).sort("y"),
    "finer in one class": lambda: BALANCED.with_columns(
        pl.when(pl.col("y") == 0).then(pl.col(name).round()).otherwise(name)
        for name in BALANCED.columns[:-1]
    ).sort("y"),
    "the first rows of each class": lambda: COARSE.filter(pl.int_range(pl.len()).over("y") < 120),
    "censored at one date": lambda: with_rule(x1=5 - pl.col("x0")),
    "paid in full": lambda: with_rule(x1=pl.col("x0")),
    "mostly paid in full": lambda: with_rule(x1=pl.max_horizontal("x0", pl.col("x1") - 1)),
    "proportional and rounded": lambda: with_rule(x1=(pl.col("x0") * 1.21).round(4)),
    "a few prices": lambda: with_rule(x1=pl.col("x0") * (pl.int_range(600) % 5 + 1)),
    "a drift": then_a_failure,
    "constant": lambda: RAW.select("y", a=1.0, b=None, c=float("nan"), d=float("inf")).sort("y"),
    "unlabelled last": lambda: by_peer().with_columns(y=pl.when(pl.col("y") == 0).then("y")),
}


@pytest.mark.parametrize("case", REAL)
def test_real_rows_are_split(case):
    rows = REAL[case]()
    with warnings.catch_warnings(action="ignore", category=imb.ImbalanceWarning):
        train, test = rows.imbalance.split("y", seed=0)
    assert train.height + test.height == rows.height


@pytest.mark.parametrize("expected", [1, None])
def test_a_large_class_in_pieces_gives_the_same_answer(monkeypatch, expected):
    rows = by_peer(rows=blobs(3000, 900, columns=5)) if expected else blobs(3000, 3000).sort("y")
    held = interpolated.find_interpolation(FrameTable(rows), "y")
    monkeypatch.setattr(interpolated, "MOST_SAMPLED_CELLS", 4000)
    monkeypatch.setattr(interpolated, "GLANCED_ROWS", 3000)
    for table in (InPieces(rows.iter_slices(2500)), FrameTable(rows.lazy())):
        assert interpolated.find_interpolation(table, "y") == held
    monkeypatch.setattr(interpolated, "GLANCED_ROWS", 500)
    assert grown_class(InPieces(rows.iter_slices(2500))) == grown_class(rows.lazy()) == expected


@pytest.mark.parametrize("dtype", [pl.Boolean, pl.Float32, pl.Categorical, pl.Enum(["0", "1"])])
def test_labels_of_any_dtype(dtype):
    labels = pl.col("y") if dtype == pl.Boolean else pl.col("y").cast(pl.String)
    rows = by_peer().with_columns(labels.cast(dtype))
    assert grown_class(rows.lazy()) == rows["y"][-1]


def test_names_stay_text():
    rows = by_peer().rename({"x0": "^x.*$", "x1": "*"})
    assert grown_class(rows) == grown_class(rows.lazy()) == 1
    assert findings(shuffled(rows))


@pytest.mark.parametrize("witness", WITNESSES)
def test_the_audit_has_the_same_witnesses(frame, witness):
    assert [each.severity for each in findings(WITNESSES[witness](frame(RAW)))] == ["warning"]


def test_the_audit_finds_interpolated_rows_after_a_shuffle(frame):
    (finding,) = findings(frame(shuffled(by_peer())))
    assert "of class 1 lie between" in finding.message


@pytest.mark.parametrize("case", REAL)
def test_the_audit_is_quiet_on_real_rows(case):
    assert not findings(shuffled(REAL[case]()))


def test_beside_a_test_frame_only_that_one_matters():
    rows = shuffled(by_peer())
    assert [each.severity for each in findings(rows[:600], test=rows[600:])] == ["error"]
    train, test = blobs(800, 200, columns=5).imbalance.split("y", seed=0)
    assert not findings(train.imbalance.smote("y", seed=0), test=test)


@pytest.mark.parametrize("rows", [RAW, RAW.lazy()], ids=["eager", "lazy"])
def test_a_check_does_not_clear_resampled_rows(rows):
    checked = rows.imbalance.oversample("y").imbalance.check("y", ignore="sorted_by_label")
    with refused(CODE):
        collect(checked.imbalance.split("y")[0])


def test_interpolated_rows_are_found_under_a_target_that_looks_like_a_pattern():
    grown = RAW.imbalance.smote("y", seed=0).rename({"y": "^a.*$"})
    with refused(CODE):
        grown.imbalance.split("^a.*$")


def rated_rows(rare_ratings):
    """Two equal classes with three ratings from 1 to 5. A function changes those of class 1."""
    rng = np.random.default_rng(0)
    ratings = rng.integers(1, 6, (600, 3)).astype(float)
    ratings[300:] = rare_ratings(ratings[300:], rng)
    rows = pl.DataFrame(ratings, schema=["a", "b", "c"])
    rows = rows.with_columns(x=rng.normal(size=600), y=np.arange(600) // 300)
    return rows.sample(fraction=1, shuffle=True, seed=0)


@pytest.mark.parametrize("frame", [pl.DataFrame, pl.LazyFrame])
def test_a_separate_step_in_each_column_shows_in_the_ratings(frame):
    def stepped(ratings, rng):
        return ratings + rng.random(ratings.shape) * (rng.permutation(ratings) - ratings)

    with pytest.raises(imb.ImbalanceError, match=r"class 1 have fractions in columns"):
        frame(rated_rows(stepped)).imbalance.split("y")[0].lazy().collect()


@pytest.mark.parametrize(
    "real_fractions",
    [
        lambda ratings, rng: np.where(rng.random(ratings.shape) < 0.3, 3.14, ratings),  # Imputed.
        lambda ratings, rng: rng.integers(1, 6, (3, *ratings.shape)).mean(axis=0),  # Three raters.
        lambda ratings, rng: ratings + rng.random(ratings.shape) * [1, 0, 0],  # One finer column.
        lambda ratings, rng: rng.lognormal(3, 1, ratings.shape),  # Amounts on another scale.
    ],
)
def test_real_fractions_in_one_class_are_not_taken_for_interpolation(real_fractions):
    assert rated_rows(real_fractions).imbalance.split("y", group=False)[1].height == 120
