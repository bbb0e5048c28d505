"""``compare`` scores on new customers, and on later rows."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from tests.related.tables import customers, days, independent
from tests.tables import warned


def compared(rows, model, **options):
    return rows.imbalance.compare(
        "y", model=model, candidates=[], metric="roc_auc", seed=0, **options
    )


def test_noise_with_customers_scores_as_noise():
    rows = customers(600, 6)
    with warned("related_rows"):
        honest = compared(rows, KNeighborsClassifier())
    assert honest.table["roc_auc"][0] == pytest.approx(0.5, abs=0.08)
    assert compared(rows, KNeighborsClassifier(), group=False).table["roc_auc"][0] > 0.9


def test_the_number_of_an_entity_is_no_feature():
    rows = customers(300, 6).sort("y", "customer_id")
    rows = rows.with_columns(subject=pl.col("customer_id").rle_id()).drop("customer_id")
    with warned("related_rows"):
        result = compared(rows, "logistic_regression")
    assert result.table["roc_auc"][0] < 0.65
    assert "'subject' is not a feature, because it groups the folds" in str(result)
    with warned("related_rows"):
        named = compared(rows, "logistic_regression", kinds={"subject": "whole"})
    assert named.table["roc_auc"][0] > 0.95


@pytest.mark.parametrize(
    ("rows", "unit", "option"), [(customers, "customer_id", "group"), (days, "day", "time")]
)
def test_the_intervals_of_predictions_count_groups(rows, unit, option):
    table = rows()
    scored = compared(table, "logistic_regression", **{option: unit}).predictions
    scored = scored.with_columns(unit=table[unit]).drop_nulls("score")

    def width(rows, **options):
        found = rows.imbalance.metrics("y", score="score", intervals=True, **options)
        return found["roc_auc_high"][0] - found["roc_auc_low"][0]

    assert width(scored.drop("unit")) == pytest.approx(width(scored, group="unit"))
    assert width(scored.drop("unit")) > 2 * width(scored, group=False)


@pytest.mark.parametrize("order", ["id", "date"])
@pytest.mark.parametrize("ages", [True, False])
def test_a_clear_drop_on_the_latest_rows_is_reported(order, ages):
    row = pl.int_range(pl.len())
    strength = pl.when(ages & (row >= 3200)).then(0).otherwise(2)
    noise = np.random.default_rng(5).logistic(size=4000)
    rows = independent(4000).with_columns(y=pl.col("x0") * strength + noise > 2)
    rows = rows.with_columns((row.cast(pl.Date) if order == "date" else row).alias(order))
    assert ("latest fifth" in compared(rows, LogisticRegression()).advice) == ages
