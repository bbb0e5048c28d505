import math
import re

import numpy as np
import polars as pl
import pytest
from scipy.stats import binom, norm
from sklearn import metrics

import imbalance_plugin as imb
from tests.tables import blobs, collect, warned

TABLE = blobs(170, 30).select(
    "y", s=(pl.col("x0") * 3).round() / 3, w=pl.col("x1").abs(), p=pl.col("x0") > 1
)
TABLE = TABLE.with_columns(pl.col("p").cast(pl.Int64))


def precision(y, called, w):
    return w[called & y].sum() / w[called].sum()


def recall(y, called, w):
    return w[called & y].sum() / w[y].sum()


def saving(y, called, w):
    return -(w[called & ~y].sum() + 5 * w[~called & y].sum())


def peer(function, **options):
    return lambda y, called, w: function(y, called, sample_weight=w, **options)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(
    ("options", "merit"),
    [
        ({}, peer(metrics.f1_score)),
        ({"beta": 3}, peer(metrics.fbeta_score, beta=3)),
        ({"metric": "f1", "beta": 0.3}, peer(metrics.fbeta_score, beta=0.3)),
        ({"metric": "balanced_accuracy"}, peer(metrics.balanced_accuracy_score)),
        ({"metric": "mcc"}, peer(metrics.matthews_corrcoef)),
        ({"min_recall": 0.9}, lambda *rows: precision(*rows) * (recall(*rows) >= 0.9)),
        ({"min_precision": 0.3}, lambda *rows: recall(*rows) * (precision(*rows) >= 0.3)),
        ({"costs": {"fp": 1, "fn": 5}}, saving),
        (
            {"costs": {"fp": 1, "fn": 5}, "min_recall": 0.95},
            lambda *rows: saving(*rows) if recall(*rows) >= 0.95 else -math.inf,
        ),
    ],
)
def test_no_other_threshold_is_better(options, merit, weight):
    y, scores = TABLE["y"].to_numpy() == 1, TABLE["s"].to_numpy()
    w = TABLE[weight].to_numpy() if weight else np.ones(len(y))
    merits = {each: merit(y, scores >= each, w) for each in np.unique(scores)}
    chosen = TABLE.lazy().imbalance.best_threshold("y", "s", weight=weight, **options)
    assert merits[chosen] == pytest.approx(max(merits.values()))


def test_it_may_be_cheapest_to_call_nothing_positive():
    table = pl.DataFrame({"y": [1, 0, 0], "s": [0.1, 0.5, 0.9]})
    assert table.imbalance.best_threshold("y", "s", costs={"fp": 1, "fn": 1}) == math.inf


def test_a_float32_score_is_at_its_own_threshold():
    table = pl.DataFrame({"y": [0, 1], "s": pl.Series([0.1, 0.7], dtype=pl.Float32)})
    assert (table["s"] >= table.imbalance.best_threshold("y", "s")).to_list() == [False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "mmc"}, "Did you mean 'mcc'"),
        ({"beta": 0}, "beta= must be"),
        ({"metric": "mcc", "beta": 2}, "beta= belongs"),
        ({"costs": {"fp": 1}}, "costs= must give"),
        ({"beta": math.inf}, "beta= must be"),
        ({"beta": 10**400}, "beta= must be"),
        ({"beta": "2"}, "beta= must be"),
        ({"costs": {"fp": 1, "fn": math.nan}}, "costs= must give"),
        ({"costs": {"fp": 1, "fn": 2}, "beta": 2}, "leave out metric= and beta="),
        ({"costs": {"fp": 1, "fn": "ww"}}, "no column 'ww'"),
        ({"costs": {"fp": 1, "fn": pl.col("ww")}}, "cannot be computed"),
        ({"costs": {"fp": 1, "fn": pl.col("s", "w")}}, "one column of numbers"),
        ({"costs": {"fp": 1, "fn": pl.lit("5")}}, "one column of numbers"),
        ({"costs": {"fp": 1, "fn": -pl.col("w")}}, "below 0 or infinite in 30 positive rows"),
        *(({"budget": bad}, "budget= must be") for bad in (0, -1, 200.0, True, "5")),
        ({"budget": 0.001}, "allows 0 rows, but"),
        ({"budget": 10, "min_recall": 0.9}, "recall of 0.9 within a budget of 10 rows; the best"),
        ({"confidence": 0.95}, "Pass min_precision= or min_recall="),
        ({"confidence": 95, "min_recall": 0.5}, "below 1"),
        ({"min_recall": 10**400}, "at most 1"),
        ({"min_recall": 90}, "at most 1"),
        ({"min_recall": 1, "min_precision": 0.9}, "precision of 0.9 at a recall of 1; the best is"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        TABLE.imbalance.best_threshold("y", "s", **options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"beta": 1e200}, 2),
        ({"beta": 1e-200}, 5),
        ({"costs": {"fp": 1e307, "fn": 1.7e308}}, 2),
        ({"metric": "mcc", "weight": "huge"}, 5),
        ({"metric": "mcc", "weight": "tiny"}, 5),
    ],
)
def test_extreme_numbers_give_the_right_threshold(options, expected):
    table = pl.DataFrame({"y": [0, 1, 0, 0, 1, 1], "s": range(1, 7), "huge": 1e200, "tiny": 1e-200})
    assert table.imbalance.best_threshold("y", "s", **options) == expected


def tied_table(seed):
    """Whole numbers throughout, so that equally good thresholds are exactly equal."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(40) < 12
    s, (w, amount, fee) = rng.integers(0, 8, 40) + 2 * y, rng.integers(0, 4, (3, 40))
    return pl.DataFrame({"y": y, "s": s, "w": w, "amount": amount, "fee": fee})


@pytest.mark.parametrize("weight", [None, "w"])
def test_thresholds_lists_what_each_score_would_flag(frame, weight):
    table = pl.concat(tied_table(seed).with_columns(part=seed) for seed in range(3))
    found = collect(frame(table).imbalance.thresholds("y", "s", weight=weight, by="part"))
    expected = []
    for part in table.partition_by("part"):
        y, s = part["y"].to_numpy(), part["s"].to_numpy()
        w = part[weight].to_numpy() if weight else np.ones(len(y))
        for threshold in np.unique(s)[::-1]:
            called = s >= threshold
            share = precision(y, called, w) if w[called].any() else np.nan
            figures = share, recall(y, called, w), share / np.average(y, weights=w)
            expected.append((part["part"][0], threshold, called.sum(), *figures))
    assert found.columns == ["part", "threshold", "flagged", "precision", "recall", "lift"]
    np.testing.assert_allclose(found.to_numpy(), expected)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(("budget", "most"), [(7, 7), (15, 15), (0.29, 11), (1.0, 40), (99, 40)])
def test_a_budget_gives_the_most_recall_that_it_can_pay_for(budget, most, weight):
    for table in map(tied_table, range(6)):
        y, s = table["y"].to_numpy(), table["s"].to_numpy()
        w = table[weight].to_numpy() if weight else np.ones(len(y))
        affordable = [each for each in np.unique(s[w > 0]) if (s >= each).sum() <= most]
        if not affordable:
            with pytest.raises(imb.ImbalanceError, match="break the ties"):
                table.imbalance.best_threshold("y", "s", budget=budget, weight=weight)
            continue
        best = max(affordable, key=lambda each: (recall(y, s >= each, w), each))
        assert table.imbalance.best_threshold("y", "s", budget=budget, weight=weight) == best


def test_a_budget_only_limits_another_metric():
    table = pl.DataFrame({"y": [1, 1, 0, 0, 0, 1, 0], "s": range(7, 0, -1)}).imbalance
    assert table.best_threshold("y", "s", budget=6) == 2
    assert table.best_threshold("y", "s", budget=6, metric="mcc") == 6
    assert table.best_threshold("y", "s", budget=1, metric="mcc") == 7


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("budget", [None, 1, 12])
@pytest.mark.parametrize(
    "costs",
    [
        {"fp": 1, "fn": "amount"},
        {"fp": "fee", "fn": 2},
        {"fp": pl.col("fee") + 1, "fn": pl.when("y").then(3 * pl.col("amount"))},
    ],
)
def test_costs_by_row_give_the_cheapest_threshold(costs, budget, weight):
    for table in map(tied_table, range(5)):
        y, s = table["y"].to_numpy(), table["s"].to_numpy()
        cost = table.select(pl.when("y").then(costs["fn"]).otherwise(costs["fp"])).to_series()
        cost = (cost * table[weight] if weight else cost).to_numpy()
        affordable = [each for each in [*s, math.inf] if (s >= each).sum() <= (budget or 40)]
        best = max(affordable, key=lambda each: (-cost[(s >= each) != y].sum(), each))
        options = {"costs": costs, "budget": budget, "weight": weight}
        assert table.lazy().imbalance.best_threshold("y", "s", **options) == best


def test_a_precision_that_rests_on_few_rows_warns():
    table = pl.DataFrame({"y": [1] * 4 + [0, 0, 1] * 50, "s": range(154, 0, -1)})
    with warned("few_flagged") as messages:
        assert table.imbalance.best_threshold("y", "s", min_precision=0.9) == 151
    assert "just 4 rows" in messages["few_flagged"]


def test_a_constant_score_warns():
    with warned("constant_score"):
        assert TABLE.with_columns(s=0.5).imbalance.best_threshold("y", "s") == 0.5


def test_a_confident_recall_is_the_textbook_order_statistic():
    table = blobs(300, 100)
    positives = table.filter(y=1)["x0"].sort(descending=True)
    needed = next(k for k in range(1, 101) if binom.sf(k - 1, 100, 0.8) <= 0.05)
    chosen = table.imbalance.best_threshold("y", "x0", min_recall=0.8, confidence=0.95)
    assert chosen <= positives[needed - 1]
    capped = table.filter(pl.col("x0") >= positives[needed - 1]).height
    options = {"min_recall": 0.8, "confidence": 0.95}
    assert (
        table.imbalance.best_threshold("y", "x0", budget=capped, **options) == positives[needed - 1]
    )
    with pytest.raises(imb.ImbalanceError, match="these rows support"):
        table.imbalance.best_threshold("y", "x0", budget=capped - 1, **options)


@pytest.mark.slow
def test_a_confident_precision_holds_on_the_population_and_a_plain_one_does_not():
    def held(**options):
        cuts = np.array(
            [
                blobs(1800, 200, gap=2, seed=seed).imbalance.best_threshold("y", "x0", **options)
                for seed in range(60)
            ]
        )
        return np.mean(norm.sf(cuts - 2) / (norm.sf(cuts - 2) + 9 * norm.sf(cuts)) >= 0.5)

    assert held(min_precision=0.5, confidence=0.9) >= 0.9
    assert held(min_precision=0.5) < 0.7


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("name", ["min_precision", "min_recall"])
def test_a_refusal_names_the_most_that_can_be_promised(name, weight):
    def choose(floor):
        return TABLE.imbalance.best_threshold(
            "y", "s", confidence=0.95, weight=weight, **{name: floor}
        )

    with pytest.raises(imb.ImbalanceError, match="these rows support") as refusal:
        choose(0.99)
    most = float(re.search(r"support is ([\d.]+\d)", str(refusal.value))[1])
    assert choose(most) in TABLE["s"]
    with pytest.raises(imb.ImbalanceError):
        choose(most + 0.001)


def test_a_threshold_needs_both_classes():
    with pytest.raises(imb.ImbalanceError, match="no positive row"):
        TABLE.filter(y=0).imbalance.best_threshold("y", "s")


def test_the_confusion_chart_shows_each_cell_as_a_share_of_its_class():
    cells = TABLE.imbalance.plot_confusion("y", "p").to_dict()["data"]["values"]
    expected = metrics.confusion_matrix(TABLE["y"], TABLE["p"], normalize="true")
    np.testing.assert_allclose([cell["share"] for cell in cells], expected.ravel())


def test_the_curve_has_the_points_of_scikit_learn():
    chart = TABLE.imbalance.plot_precision_recall("y", "s").to_dict()
    precisions, recalls, thresholds = metrics.precision_recall_curve(TABLE["y"], TABLE["s"])
    expected = dict(zip(thresholds, zip(precisions, recalls, strict=True), strict=False))
    points = chart["layer"][1]["data"]["values"][1:]
    assert {point["recall"] for point in points} == set(recalls[:-1])
    for point in points:
        assert (point["precision"], point["recall"]) == pytest.approx(expected[point["threshold"]])
    area = metrics.average_precision_score(TABLE["y"], TABLE["s"])
    assert f"{area:.3f}" in chart["title"]["subtitle"]


def test_the_curve_of_many_rows_stays_small():
    chart = blobs(30_000, 3000).imbalance.plot_precision_recall("y", "x0").to_dict()
    assert 500 < len(chart["layer"][1]["data"]["values"]) < 1100


def test_a_metric_that_is_named_is_used_beside_a_floor():
    rows = pl.DataFrame({"y": [1, 1, 0, 1, 1, 0, 0, 0], "p": range(8, 0, -1)}).imbalance
    assert rows.best_threshold("y", "p", min_recall=0.5) == 7  # The best precision, 1.
    assert rows.best_threshold("y", "p", min_recall=0.5, metric="f1") == 4  # The best F1, 8/9.
