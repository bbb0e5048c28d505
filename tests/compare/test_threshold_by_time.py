"""A threshold from folds by time holds for the model that learned from all periods."""

import pickle

import numpy as np
import polars as pl
import pytest
from scipy import special, stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.preprocessing import OneHotEncoder

from imbalance_plugin.estimators.score_scale import QuantileMap
from tests.compare.helpers import Spy, compare

CALM_START, STORMY_END = [-4.5, -3, -2, -2, -2, -2], [-3.5, -3.5, -3.5, -3.5, -3.5, -1]


def periods(log_odds, rows, seed=0):
    """The risk rises with a standard normal x0, from a base that each period has for itself."""
    rng, period = np.random.default_rng(seed), np.arange(len(log_odds)).repeat(rows)
    x0 = rng.normal(size=len(period))
    y = rng.random(len(period)) < special.expit(np.array(log_odds)[period] + x0)
    return pl.DataFrame({"period": period, "x0": x0, "y": y})


def by_time(table, **options):
    return compare(table, time="period", features=["x0"], k=5, **options)


@pytest.mark.parametrize("log_odds", [CALM_START, CALM_START[::-1], STORMY_END])
def test_a_budget_holds_though_the_folds_learn_other_class_shares(log_odds):
    result = by_time(periods(log_odds, 2000))
    # Exactly a tenth of all rows lie above the normal quantile of 0.9.
    new = pl.DataFrame({"x0": stats.norm.ppf(np.arange(0.5, 1000) / 1000)})
    tested = result.predictions.drop_nulls("score")
    chosen = tested.imbalance.best_threshold("y", "score", budget=0.1)
    model = pickle.loads(pickle.dumps(result.fit(budget=0.1)))
    assert model.threshold_ == pytest.approx(chosen)
    assert (np.diff(model.predict_proba(new)[:, 1]) > 0).all()
    others = (
        result.fit(budget=0.1, calibrate=False),
        result.fit(budget=0.1, rows=periods(log_odds, 2000)),
    )
    for each in (model, *others):
        assert each.predict(new).mean() == pytest.approx(0.1, abs=0.015)


def test_a_budget_holds_for_a_model_that_knows_its_training_rows_by_heart():
    forest = RandomForestClassifier(30, min_samples_leaf=3)
    model = by_time(periods(CALM_START, 700), model=forest).fit(budget=0.1)
    assert model.predict(periods([0], 5000, seed=1)).mean() == pytest.approx(0.1, abs=0.02)


def test_probabilities_of_several_classes_have_the_tested_periods_shares():
    table = periods(CALM_START, 1500).with_columns(y=pl.col("y") * (1 + pl.int_range(9000) % 2))
    tested = table.filter(pl.col("period") > 0)
    shares = np.bincount(tested["y"]) / tested.height
    assert by_time(table).fit().predict_proba(tested).mean(axis=0) == pytest.approx(
        shares, rel=0.05
    )


def test_the_later_periods_bring_no_row_of_a_tested_group():
    table = periods([-1] * 6, 100)
    table = table.with_columns(shop=(pl.int_range(600) + 50) // 100 * 10 + pl.int_range(600) % 10)
    table = table.with_columns(x1=pl.col("shop") + 0.5)
    with pytest.warns(UserWarning, match="seen earlier"):
        result = compare(table, model=Spy(OneHotEncoder()), time="period", group="shop", k=5)
    Spy.calls.clear()
    result.fit()
    assert len(Spy.calls) == 4
    for seen, asked in Spy.calls:
        assert seen["period"].max() == 5
        assert not set(seen["x1"]) & set(asked["x1"])


@pytest.mark.parametrize("link", [special.expit, np.asarray])
def test_a_quantile_map_recovers_a_rising_function_and_its_inverse(link):
    margins = np.random.default_rng(0).normal(size=(5000, 1))
    found = QuantileMap.between(link(margins), link(2 * margins - 1), None)
    new = np.linspace(-2, 2, 9)[:, None]
    assert found.of(link(new)) == pytest.approx(link(2 * new - 1), abs=0.002)
    assert found.inverse().of(link(2 * new - 1)) == pytest.approx(link(new), abs=0.002)
    assert (np.diff(found.of(link(5 * new))[:, 0]) > 0).all()


def test_a_quantile_map_keeps_the_order_where_many_scores_are_equal():
    scores = np.linspace(0.01, 0.99, 200)[:, None]
    for target in (np.zeros_like(scores), scores.round(), np.full_like(scores, 0.3)):
        assert (np.diff(QuantileMap.between(scores, target, None).of(scores)[:, 0]) > 0).all()


def many_weak_features(rows, seed):
    """Nothing drifts, but a model needs many rows to learn the 40 features."""
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(rows, 40)), rng.random(rows) < 0.2
    table = pl.DataFrame(x + 0.3 * y[:, None], [f"x{at}" for at in range(40)])
    return table.with_columns(period=np.arange(rows) * 6 // rows, y=y)


def test_a_recall_holds_though_the_early_folds_learn_from_few_rows():
    new, recalls = many_weak_features(20_000, seed=99).filter("y"), []
    for seed in range(8):
        result = compare(many_weak_features(900, seed), time="period", k=5)
        options = {}, {"calibrate": False}, {"confidence": 0.9}
        recalls.append([result.fit(min_recall=0.7, **x).predict(new).mean() for x in options])
    calibrated, raw, confident = np.array(recalls).T
    # Each threshold rests on 150 positive rows, so the mean of eight is known to about 0.013.
    assert [calibrated.mean(), raw.mean()] == pytest.approx([0.7, 0.7], abs=0.035)
    assert confident.min() > 0.7


@pytest.mark.parametrize("calibrate", [True, False])
def test_a_recall_is_tuned_on_random_folds_if_only_the_first_period_has_the_class(calibrate):
    result, rows = by_time(periods([-1] * 6, 200)), periods([0, *[-50] * 5], 200)
    model = result.fit(rows=rows, min_recall=0.7, calibrate=calibrate)
    assert model.predict(rows.filter("y")).mean() == pytest.approx(0.7, abs=0.1)
