"""Dates, identifiers and text: what the models learn from them, and what they keep."""

import pickle
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

import imbalance_plugin as imb
from imbalance_plugin.compare.calendar_features import CalendarEncoder
from tests.compare.helpers import LINEAR, compare
from tests.related.tables import customers
from tests.tables import blobs, warned
from tests.test_privacy import known_to

ROWS = 1200
RNG = np.random.default_rng(0)
NOISE, LUCK = RNG.normal(size=ROWS), RNG.random(ROWS)
HOURS = RNG.choice(2 * 365 * 24, ROWS, replace=False)
MOMENTS = pl.Series([datetime(2022, 1, 1) + timedelta(hours=int(each)) for each in HOURS])


def labelled(is_risky, **columns):
    return pl.DataFrame({**columns, "x": NOISE, "y": np.where(is_risky, 0.6, 0.03) > LUCK})


def notes():
    rng = np.random.default_rng(1)
    is_risky = rng.random(ROWS) < 0.2
    texts = [
        " ".join([*(f"word{n}x" for n in rng.integers(200, size=8)), f"secret{row}", word])
        for row, word in enumerate(np.where(is_risky, "Chargeback!", "thanks"))
    ]
    return labelled(is_risky, note=texts)


def auc(result):
    assert result.table["error"].is_null().all(), result.table["error"].to_list()
    return result.table["roc_auc"].min()


@pytest.mark.parametrize(
    "stored",
    [MOMENTS, MOMENTS.dt.date(), MOMENTS.cast(pl.String), MOMENTS.dt.epoch("s")],
    ids=["datetime", "date", "text", "seconds"],
)
def test_a_weekend_effect_is_learned_from_any_form_of_time(stored):
    table = labelled(MOMENTS.dt.weekday() > 5, created_at=stored)
    result = compare(table, group=False)
    assert auc(result) > 0.8
    assert result.importances["column"][0] == "created_at"
    weekend = pl.DataFrame({"created_at": [date(2031, 5, 3), date(2031, 5, 6)], "x": 0.0})
    assert result.fit().predict(weekend.to_pandas()).tolist() == [True, False]


@pytest.mark.parametrize("is_risky", [MOMENTS.dt.hour() < 6, MOMENTS.dt.month() < 4])
def test_the_night_and_the_season_are_learned_even_with_no_other_column(is_risky):
    table = labelled(is_risky, at=MOMENTS).drop("x")
    result = compare(table, candidates=["random_over"], group=False)
    assert auc(result) > 0.8
    assert result.fit().predict(table).mean() == pytest.approx(0.25, abs=0.08)


def test_a_few_months_give_no_season_and_a_zone_keeps_its_clock():
    assert CalendarEncoder().fit_transform(MOMENTS.dt.date().sort().head(300), None).shape[1] == 8
    encoder, local = CalendarEncoder(), MOMENTS.dt.replace_time_zone("Asia/Tokyo")
    expected = CalendarEncoder().fit_transform(MOMENTS, None)
    np.testing.assert_allclose(encoder.fit_transform(local, None), expected)
    np.testing.assert_allclose(encoder.transform(local.dt.convert_time_zone("UTC")), expected)


def test_a_date_that_only_one_class_has_is_questioned():
    table = labelled(NOISE > 1).with_columns(closed_on=pl.when("y").then(MOMENTS.dt.date()))
    assert "closed_on" in [leak.column for leak in compare(table, group=False).leaks]


def test_returning_merchants_are_learned():
    merchants = np.random.default_rng(2).integers(40, size=6000)
    risks = np.where(merchants % 5 == 0, 0.5, 0.03)
    table = blobs(6000).with_columns(merchant_id=merchants, y=RNG.random(6000) < risks)
    assert auc(compare(table)) > 0.8


def test_a_word_is_learned_and_the_pickle_holds_none():
    table = notes()
    result = compare(table, candidates=["smote"])
    assert auc(result) > 0.8
    model = result.fit(remedy="smote")
    new = pl.DataFrame({"note": ["a CHARGEBACK again", "thanks again", None], "x": 0.0})
    assert model.predict(new).tolist()[:2] == [True, False]
    for thing in (result, model):
        saved = pickle.dumps(thing).lower()
        assert not any(word in saved for word in (b"chargeback", b"secret", b"word1"))
    assert known_to(model, pl.Series([f"secret{row}" for row in range(ROWS)])) == 0
    with pytest.raises(imb.ImbalanceError, match="no column 'note'"):
        model.predict(table.drop("note"))
    assert auc(compare(table.with_columns(pl.col("y").shuffle(0)))) == pytest.approx(0.5, abs=0.07)


def test_a_pickle_holds_no_default_id_and_finds_its_groups_again():
    rows = customers(150, 6)
    guest = pl.when(pl.int_range(pl.len()) % 8 == 0).then(pl.lit("secret guest"))
    rows = rows.with_columns(customer_id=guest.otherwise(pl.format("c{}", "customer_id")))
    with warned("related_rows"):
        result = compare(rows)
    model = result.fit()
    assert b"secret" not in pickle.dumps((result, model))
    refitted = pickle.loads(pickle.dumps(result)).fit(rows=rows)
    assert refitted.threshold_ == pytest.approx(model.threshold_)


def test_a_pipeline_with_its_own_encoder_gets_the_text():
    encoder = make_column_transformer((TfidfVectorizer(), "note"), ("passthrough", ["x"]))
    table = notes().with_row_index("id")
    model = make_pipeline(encoder, LogisticRegression())
    result = compare(table, model=model, candidates=["random_over", "smote"])
    assert auc(result) > 0.8
    assert result.fit(remedy="smote").predict(table.drop("id")).mean() == pytest.approx(
        0.2, abs=0.07
    )


def test_a_model_with_its_own_encoder_gets_all_but_the_target_group_and_weights(spy):
    table = blobs(200, 50).with_row_index("id")
    table = table.with_columns(day=pl.col("id").cast(pl.Date), g=pl.col("id") % 25, kg=2.0)
    compare(table, model=spy, group="g", weight="kg")
    assert set(spy.calls[0][1].columns) == {"id", "x0", "x1", "day"}


@pytest.mark.parametrize("own_encoder", [False, True])
def test_oversampling_does_not_fall_for_a_noise_category(own_encoder):
    table = blobs(3700, 300, gap=1.2)
    levels = np.random.default_rng(3).integers(100 if not own_encoder else 600, size=4000)
    table = table.with_columns(shop=pl.Series(levels).cast(pl.String) + " street")
    encoder = make_column_transformer((TargetEncoder(), ["shop"]), remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression()) if own_encoder else LINEAR
    # Weights make no copies, so they show what balancing alone costs.
    result = compare(table, model=model, candidates=["class_weights", "random_over"])
    gains = dict(result.table["remedy", "gain"].rows())
    assert gains["random_over"] > gains["class_weights"] - 0.015


def test_unseen_levels_warn_as_nulls_do_and_an_empty_batch_is_empty():
    table = blobs(300, 60).with_columns(shop=pl.format("shop {}", pl.int_range(360) % 4))
    model = compare(table).fit()
    with warned("feature_missing") as messages:
        model.predict(table.with_columns(pl.col("shop").str.to_uppercase()))
    assert "'shop' holds nothing that the model knows" in messages["feature_missing"]
    model.predict(table.head(1).with_columns(shop=pl.lit("new")))
    assert model.predict(table.clear()).shape == (0,)
    assert model.predict_proba(table.clear()).shape == (0, 2)
