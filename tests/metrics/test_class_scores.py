"""A score for each class, and the positive class when none is named."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import special
from sklearn import metrics

import imbalance_plugin as imb
from tests.tables import blobs, collect, refused, warned

LABELS = ["ant", "bee", "cat", "dog"]
COLUMNS = {label: f"p_{label}" for label in reversed(LABELS)}
FIGURES = ["average_precision", "roc_auc", "brier"]


def scored(rows, seed=0, shares=(0.7, 0.2, 0.07, 0.03)):
    """Rows with their true probabilities, both as an Array and as a column for each class."""
    rng = np.random.default_rng(seed)
    codes = rng.choice(len(shares), rows, p=shares)
    signals = rng.normal(size=(rows, len(shares))) + 1.5 * (codes[:, None] == range(len(shares)))
    chances = special.softmax(1.5 * signals + np.log(shares), axis=1)
    if len(shares) != len(LABELS):
        return pl.DataFrame({"y": codes, "p": chances})
    columns = {f"p_{label}": chances[:, at] for at, label in enumerate(LABELS)}
    labels = pl.Series(np.array(LABELS)[codes], dtype=pl.Enum(LABELS[::-1]))
    return pl.DataFrame({"y": labels, "p": chances, **columns, "w": rng.uniform(1, 3, rows)})


def by_scikit_learn(rows, weights=None):
    y, p, weighted = rows["y"].to_numpy(), rows["p"].to_numpy(), {"sample_weight": weights}
    return [
        metrics.average_precision_score(y[:, None] == np.unique(y), p, **weighted),
        metrics.roc_auc_score(y, p, multi_class="ovr", **weighted),
        metrics.brier_score_loss(y, p, **weighted),
        metrics.log_loss(y, p, **weighted),
    ]


@pytest.mark.parametrize("score", ["p", COLUMNS], ids=["array", "dict"])
def test_the_figures_are_those_of_scikit_learn(frame, score):
    rows = scored(600).with_columns(half=pl.int_range(600) % 2)
    found = collect(frame(rows).imbalance.metrics("y", score=score, weight="w", by="half"))
    for half, *figures in found.rows():
        own = rows.filter(half=half)
        assert figures == pytest.approx(by_scikit_learn(own, own["w"]))


def test_two_classes_give_the_brier_score_of_one():
    rows = scored(300, shares=(0.8, 0.2))
    one = rows.select("y", p=pl.col("p").arr.get(1)).imbalance.metrics("y", score="p")
    both = rows.imbalance.metrics("y", score="p")
    assert_frame_equal(both.drop("average_precision"), one.drop("average_precision"))


@pytest.mark.parametrize("shares", [(0.7, 0.2, 0.07, 0.03), (0.58, 0.3, *[0.02] * 6)])
def test_the_intervals_cover_and_are_not_much_wider_than_needed(shares):
    truth = by_scikit_learn(scored(100_000, 1, shares))
    rows = scored(200 * 500, 2, shares).with_columns(sample=pl.int_range(200 * 500) // 500)
    found = rows.imbalance.metrics("y", score="p", by="sample", group=False, intervals=True)
    for name, true in zip(FIGURES, truth, strict=False):
        low, high = found[f"{name}_low"], found[f"{name}_high"]
        assert ((low <= true) & (true <= high)).mean() > 0.92, name
        assert (high - low).mean() < 1.7 * 2 * 1.96 * found[name].std(), name


def test_the_interval_of_average_precision_allows_for_its_bias_in_many_small_classes():
    rng, classes = np.random.default_rng(0), 20
    # The scores are noise, so each class's true average precision is its share.
    rows = pl.DataFrame({"y": np.arange(4000) % classes, "p": rng.random((4000, classes))})
    rows = rows.with_columns(sample=pl.int_range(4000) // 80)
    found = rows.imbalance.metrics("y", score="p", by="sample", group=False, intervals=True)
    assert found["average_precision"].mean() > 1.5 / classes
    assert (found["average_precision_low"] <= 1 / classes).mean() > 0.92


def test_copies_in_a_group_do_not_narrow_the_intervals():
    rows = scored(400).with_row_index("unit")
    once = rows.imbalance.metrics("y", score="p", group=False, intervals=True)
    copied = pl.concat([rows] * 6).imbalance.metrics("y", score="p", intervals=True, group="unit")
    for name in FIGURES:
        widths = [(each[f"{name}_high"] - each[f"{name}_low"]).item() for each in (once, copied)]
        assert widths[1] == pytest.approx(widths[0], rel=0.3)


def test_calibration_has_the_bins_of_each_class(frame):
    rows = scored(500)
    found = collect(frame(rows).imbalance.calibration("y", COLUMNS, n_bins=4))
    assert found["y"].unique(maintain_order=True).to_list() == LABELS
    alone = rows.imbalance.calibration("y", "p_cat", positive="cat", n_bins=4)
    assert_frame_equal(found.filter(y="cat").drop("y"), alone)


def test_probabilities_come_back_true_in_the_form_that_they_came_in(frame):
    def inflated(rows):
        odds = rows["p"].to_numpy() * [1, 3, 10, 25]
        odds /= odds.sum(axis=1, keepdims=True)
        return pl.DataFrame(
            {"y": rows["y"], "p": odds, **{f"p_{n}": odds[:, i] for i, n in enumerate(LABELS)}}
        )

    true, known = scored(3000, 1), inflated(scored(3000))
    new = frame(inflated(true).drop("y"))
    together = collect(new.imbalance.with_probability("y", "p", fit_on=known))["probability"]
    assert together.arr.sum().to_numpy() == pytest.approx(1)
    assert np.abs(together.to_numpy() - true["p"].to_numpy()).mean() < 0.03
    apart = collect(new.imbalance.with_probability("y", COLUMNS, fit_on=known))
    assert apart["probability_bee"].to_numpy() == pytest.approx(
        together.arr.get(1).to_numpy(), abs=1e-3
    )
    gappy = known.head(2).with_columns(p_cat=pl.Series([None, 0.1]))
    with warned("null_predictions"):
        found = gappy.imbalance.with_probability("y", COLUMNS, fit_on=known)
    assert found["probability_ant"].is_null().to_list() == [True, False]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (scored(300).filter(pl.col("y") != "dog"), {"score": "p"}, "which score is whose"),
        (scored(300), {"score": {"ant": "p_ant", "bee": "p_bee"}}, "no column for the label 'cat'"),
        (scored(300), {"score": "p", "positive": "cat"}, "leave out positive="),
        (scored(300), {"score": {"ant": "p_ant"}}, "two or more classes"),
    ],
)
def test_mistakes_are_explained(rows, options, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        rows.imbalance.metrics("y", **options)


@pytest.mark.parametrize(("gone", "new"), [(0, 99), (11, -1), (3, 8.5)])
def test_an_array_is_refused_if_one_class_has_left_and_another_has_come(frame, gone, new):
    rows = scored(600, shares=[1 / 12] * 12).filter(pl.col("y") != gone)
    rows = rows.with_columns(y=2 * pl.col("y"))
    rows = pl.concat([rows, rows.head(1).with_columns(y=pl.lit(int(2 * new), pl.Int64))])
    with refused("unmatched_scores"):
        collect(frame(rows).imbalance.metrics("y", score="p"))


@pytest.mark.parametrize("shares", [(0.8, 0.2), (0.7, 0.2, 0.07, 0.03), [1 / 12] * 12])
def test_an_array_in_another_order_is_refused(shares):
    rows = scored(900, shares=shares).with_columns(pl.col("p").arr.reverse())
    with refused("unmatched_scores"):
        rows.imbalance.calibration("y", "p")


def test_poor_scores_in_the_right_order_are_measured():
    rows = scored(600, shares=[1 / 12] * 12)
    for seed in range(20):
        rows.with_columns(pl.col("y").shuffle(seed)).imbalance.metrics("y", score="p")
    # The model takes every row of class 3 for class 4, and knows little of the true class 4.
    mistaken = pl.col("y").replace({4: 3, 3: 4})
    rows.with_columns(
        y=pl.when(pl.col("y") == 3).then(pl.int_range(600) % 2 + 3).otherwise(mistaken)
    ).imbalance.metrics("y", score="p")


def posteriors(sizes, distance, seed):
    """Each class is a normal cloud on an axis of its own, so Bayes' rule gives the true scores."""
    y = np.arange(len(sizes)).repeat(sizes)
    x = np.random.default_rng(seed).normal(size=(len(y), len(sizes)))
    x[np.arange(len(y)), y] += distance
    return y, special.softmax(distance * x + np.log(sizes), axis=1)


def is_refused(y, p):
    try:
        pl.DataFrame({"y": y, "p": p}).imbalance.metrics("y", score="p")
    except imb.ImbalanceError as error:
        return error.code == "unmatched_scores"
    return False


@pytest.mark.parametrize(("gone", "new"), [(4, 6), (7, 4), (2, 6)])
def test_a_shift_of_a_few_small_classes_is_refused(gone, new):
    y, p = posteriors([100, 60, *[10] * 8, 60], 3, seed=0)
    assert not is_refused(y, p)
    assert is_refused(y[y != gone], np.delete(p[y != gone], new, axis=1))


def test_a_weak_model_of_ordered_classes_is_measured_though_it_leans_to_one_side():
    y = np.arange(8).repeat(100)
    for seed in range(5):
        guess = y + 1 + np.random.default_rng(seed).normal(0, 2.5, len(y))
        assert not is_refused(y, special.softmax(-((guess[:, None] - np.arange(8)) ** 2) / 12, 1))


def test_a_model_that_is_worse_than_guessing_is_measured():
    # In a panel, a row's nearest training rows are the other visits of the same person.
    y, p = posteriors([100] * 4, 1, seed=0)
    assert not is_refused(y, (1 - p) / 3)


def test_a_class_that_the_model_never_saw_has_a_score_of_zero(frame):
    known = scored(400).cast({"y": pl.String})
    rows = pl.concat([known, known.head(2).with_columns(y=pl.lit("eel"))])
    with warned("unmatched_scores"):
        found = collect(frame(rows).imbalance.metrics("y", score=COLUMNS))
    padded = rows.with_columns(p=np.pad(rows["p"].to_numpy(), [(0, 0), (0, 1)]))
    assert found.row(0) == pytest.approx(by_scikit_learn(padded))
    with warned("unmatched_scores"):
        calibrated = known.imbalance.with_probability("y", COLUMNS, fit_on=rows)
    assert_frame_equal(calibrated, known.imbalance.with_probability("y", COLUMNS, fit_on=known))
    with refused("unmatched_scores"):  # The other scores do not add up to 1.
        known.imbalance.metrics("y", score={n: f"p_{n}" for n in LABELS[:3]})


def test_the_rows_that_a_comparison_by_time_never_tests_are_left_out():
    early = pl.int_range(600) < 60
    table = blobs(480, 120).sample(fraction=1, shuffle=True, seed=0).with_row_index("t")
    table = table.with_columns(y=pl.when(early).then(1).otherwise("y"))
    options = {"model": "logistic_regression", "candidates": [], "k": 2, "seed": 0}
    held_out = table.imbalance.compare("y", time="t", **options).predictions
    with warned("null_predictions"):
        found = held_out.imbalance.metrics("y", "prediction")
    tested = held_out.drop_nulls("fold")
    assert found["accuracy"][0] == metrics.accuracy_score(tested["y"], tested["prediction"])


def test_neither_predictions_nor_a_comparisons_row_numbers_are_groups(frame):
    rows = scored(900, shares=[1 / 20] * 20).sort("y")
    expected = rows.imbalance.metrics("y", score="p", intervals=True, group=False)
    guessed = rows.with_columns(predicted=pl.col("p").arr.arg_max())
    numbered = rows.with_row_index("row").with_columns(model=0, remedy=0, fold=0)
    for each in (guessed, guessed.cast({"y": pl.Int8}), numbered):
        found = collect(frame(each).imbalance.metrics("y", score="p", intervals=True))
        assert_frame_equal(found, expected)


def test_a_class_that_no_row_has_is_left_out_of_the_means():
    rows = scored(400).filter(pl.col("y") != "dog")
    each = [metrics.roc_auc_score(rows["y"] == n, rows[f"p_{n}"]) for n in LABELS[:3]]
    found = rows.imbalance.metrics("y", score=COLUMNS, intervals=True).row(0, named=True)
    assert found["roc_auc_low"] < found["roc_auc"] == pytest.approx(np.mean(each))


@pytest.mark.parametrize("labels", [("NO", "YES"), ("YES", "NO")])
def test_metrics_and_compare_take_the_same_class_as_positive(labels):
    table = blobs(240, 60).with_columns(pl.col("y").replace_strict(dict(enumerate(labels))))
    result = table.imbalance.compare("y", model="logistic_regression", candidates=[], k=2, seed=0)
    assert result.fit().positive == labels[1]
    found = result.predictions.imbalance.metrics("y", score="score", by="fold")
    assert found["average_precision"].mean() == pytest.approx(result.table["average_precision"][0])
    with refused("falling_scores"):
        result.predictions.with_columns(-pl.col("score")).imbalance.metrics("y", score="score")


def test_a_null_array_of_scores_is_left_out():
    rows = scored(300)
    gappy = rows.with_columns(pl.when(pl.int_range(pl.len()) >= 30).then("p"))
    with warned("null_predictions"):
        found = gappy.imbalance.metrics("y", score="p")
    assert_frame_equal(found, rows[30:].imbalance.metrics("y", score="p"))
