"""``compare`` scores on new customers, and on later rows."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from tests.related.tables import customers, independent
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


@pytest.mark.parametrize("order", ["id", "date"])
@pytest.mark.parametrize("ages", [True, False])
def test_a_clear_drop_on_the_latest_rows_is_reported(order, ages):
    row = pl.int_range(pl.len())
    strength = pl.when(ages & (row >= 3200)).then(0).otherwise(2)
    noise = np.random.default_rng(5).logistic(size=4000)
    rows = independent(4000).with_columns(y=pl.col("x0") * strength + noise > 2)
    rows = rows.with_columns((row.cast(pl.Date) if order == "date" else row).alias(order))
    assert ("latest fifth" in compared(rows, LogisticRegression()).advice) == ages
