"""Promise 9: an interval covers what it says. `benchmarks/intervals.py` tries many more cases."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit
from scipy.stats import binom, norm

from tests.tables import blobs, collect

RATE = 0.1
SCORES = ["average_precision", "roc_auc", "brier"]


def draw(rows, runs, gap, weights, seed=0):
    """Independent rows that, once weighted, stand for a population with 10% positives."""
    rng, drawn_rate = np.random.default_rng(seed), 0.5 if weights == "class" else RATE
    y = rng.random(rows * runs) < drawn_rate
    x, w = rng.normal(gap * y), np.where(y, RATE / drawn_rate, (1 - RATE) / (1 - drawn_rate))
    if weights == "uneven":
        w = rng.lognormal(size=len(y))
    score = expit(gap * x - gap**2 / 2 + logit(RATE))
    columns = {"y": y, "p": x > 1.5, "s": score, "w": w, "run": np.arange(runs).repeat(rows)}
    return pl.DataFrame(columns)


def figures(table, **options):
    report = table.imbalance.class_report("y", "p", **options).filter("y")
    measured = table.imbalance.metrics("y", "p", score="s", intervals=True, **options)
    return measured.join(report, on="run")


def covered(table, name, truth):
    return ((table[f"{name}_low"] <= truth) & (table[f"{name}_high"] >= truth)).mean()


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["none", "class", "uneven"])
@pytest.mark.parametrize("gap", [0.75, 2.5])
def test_9_each_interval_covers_the_truth_and_is_not_idly_wide(gap, weights):
    truth = figures(draw(300_000, 1, gap, "none", seed=1), by="run").row(0, named=True)
    table = draw(60 if weights == "class" else 300, 500, gap, weights)
    table = figures(table, by="run", weight=None if weights == "none" else "w")
    for name in ["balanced_accuracy", *SCORES, "precision", "recall"]:
        assert covered(table, name, truth[name]) >= 0.92, name
        spread = table[name].quantile(0.975) - table[name].quantile(0.025)
        width = (table[f"{name}_high"] - table[f"{name}_low"]).mean()
        assert width < (1.6 if weights == "none" else 3) * spread, name


def test_9_precision_is_covered_when_heavy_false_positives_are_rarely_seen():
    rng, runs = np.random.default_rng(0), 400
    y = np.tile(np.arange(1000) < 500, runs)
    called = rng.random(len(y)) < np.where(y, 0.6, 0.002)
    columns = {"y": y, "p": called, "w": np.where(y, 1, 50), "run": np.arange(runs).repeat(1000)}
    report = pl.DataFrame(columns).imbalance.class_report("y", "p", weight="w", by="run")
    assert covered(report.filter("y"), "precision", 0.6 / (0.6 + 50 * 0.002)) >= 0.92


@pytest.mark.parametrize("rows", [20, 50])
def test_9_a_recall_is_covered_whatever_it_is(rows):
    found, row = np.divmod(np.arange((rows + 1) * rows), rows)
    table = pl.DataFrame({"y": True, "p": row < found, "found": found})
    report = table.imbalance.class_report("y", "p", by="found").filter("y")
    truths = np.linspace(0.001, 0.999, 999)[:, None]
    inside = (report["recall_low"].to_numpy() <= truths) & (
        report["recall_high"].to_numpy() >= truths
    )
    assert (binom.pmf(np.arange(rows + 1), rows, truths) * inside).sum(axis=1).min() >= 0.92


def test_9_each_bin_of_true_probabilities_covers_its_mean():
    for weights, rows in [("none", 500), ("class", 200), ("uneven", 500)]:
        table = draw(rows, 100, 2.0, weights)
        bins = table.imbalance.calibration("y", "s", weight="w", by="run")
        assert covered(bins, "observed", bins["predicted"]) >= 0.92


def test_with_many_rows_the_interval_of_roc_auc_is_delongs():
    table = blobs(3000, 2000).with_columns(pl.col("x0").round(1))
    positives, negatives = (table.filter(y=label)["x0"].to_numpy() for label in (1, 0))
    wins = np.sign(positives[:, None] - negatives) / 2 + 0.5
    error = np.sqrt(wins.mean(axis=1).var() / 2000 + wins.mean(axis=0).var() / 3000)
    ours = table.imbalance.metrics("y", score="x0", intervals=True)
    reaches = ours.select(pl.col("roc_auc_low", "roc_auc_high") - wins.mean()).row(0)
    assert reaches == pytest.approx(norm.interval(0.95, 0, error), rel=0.05)


def test_intervals_change_no_figure_and_a_group_has_those_of_its_rows(frame):
    table, options = draw(200, 3, 1.0, "uneven"), {"score": "s", "weight": "w"}
    plain = table.imbalance.metrics("y", "p", by="run", **options)
    ours = collect(frame(table).imbalance.metrics("y", "p", by="run", intervals=True, **options))
    np.testing.assert_allclose(ours[plain.columns], plain)
    names = ["balanced_accuracy", *SCORES]
    added = {f"{name}_{end}" for name in names for end in ("low", "high")}
    assert set(ours.columns) - set(plain.columns) == added
    scaled = table.filter(run=1).with_columns(pl.col("w") * 1e-30)
    alone = scaled.imbalance.metrics("y", "p", intervals=True, **options)
    assert ours.drop("run").row(1) == pytest.approx(alone.row(0))


def test_a_perfect_score_on_few_rows_still_has_doubt_and_an_undefined_one_has_none():
    table = pl.DataFrame({"y": [0] * 90 + [1] * 10, "s": range(100)})
    ours = table.imbalance.metrics("y", score="s", intervals=True).row(0, named=True)
    assert 0.7 < ours["roc_auc_low"] < 0.95 < ours["roc_auc_high"] == 1
    assert ours["brier_low"] is ours["brier_high"] is None
    one_class = table.filter(y=0).imbalance.metrics("y", score="s", intervals=True)
    assert set(one_class.row(0)) == {None}
