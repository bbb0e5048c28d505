"""The warning for new rows that mostly equal real ones."""

import re

import numpy as np
import polars as pl
import pytest

from tests.tables import blobs, collect, warned


def ratings(rows, levels):
    """Three whole-number features with this many levels each, and a class of 10%."""
    rng = np.random.default_rng(0)
    table = pl.DataFrame(rng.integers(levels, size=(rows, 3)), schema=["a", "b", "c"])
    return table.with_columns(y=rng.random(rows) < 0.1)


def share_of_duplicates(table, result):
    new = result.slice(table.height)
    return new.join(table, on=table.columns, how="semi").height / new.height


@pytest.mark.parametrize("strategy", ["smote", "adasyn", "borderline_smote"])
@pytest.mark.parametrize("rows", [1500, 6000])
def test_the_warning_gives_the_share_of_duplicates(frame, strategy, rows):
    table = ratings(rows, levels=8)
    with warned("copied_rows") as messages:
        result = collect(frame(table).imbalance.resample("y", strategy, seed=0))
    stated = int(re.search(r"(\d+)%", messages["copied_rows"])[1]) / 100
    assert stated == pytest.approx(share_of_duplicates(table, result), abs=0.025)


def test_a_minority_of_duplicates_is_no_cause_for_a_warning(frame):
    table = ratings(1500, levels=25)
    with warned():
        result = collect(frame(table).imbalance.smote("y", seed=0))
    assert 0.1 < share_of_duplicates(table, result) < 0.5


def test_copies_that_were_asked_for_and_continuous_features_give_no_warning():
    with warned():
        ratings(1500, levels=8).imbalance.oversample("y")
        blobs(900, 100).imbalance.smote("y")
