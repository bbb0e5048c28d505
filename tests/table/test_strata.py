"""Strata are counted and coded alike in every form, and a chain of filters stays one filter."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

from imbalance_plugin import ImbalanceError
from imbalance_plugin.table.strata import Cursor, Strata, rows_where


@pytest.mark.parametrize("flags", [[], [True], [None], [False, False], [True, None, False, True]])
def test_flags_are_counted_in_order_with_null_last(flags):
    frame = pl.DataFrame({"y": pl.Series(flags, dtype=pl.Boolean)})
    present = [flag for flag in (False, True, None) if flag in flags]
    for found in (Strata.of(frame, ["y"]), Strata.of(frame.lazy(), ["y"])):
        assert found.keys.to_series().to_list() == present
        assert found.counts.tolist() == [Counter(flags)[flag] for flag in present]
        assert found.codes(frame).tolist() == [present.index(flag) for flag in flags]


def test_each_row_gets_the_next_value_of_its_stratum():
    frame = pl.DataFrame({"y": ["b", "a", "c", "b", "a", "c"]})
    found = Cursor(Strata.of(frame, ["y"])).look_up(frame, np.array([1, 1, 1, 5, 0, 1]))
    assert found.tolist() == [1, 1, 0, 5, 1, 1]


@pytest.mark.parametrize(("share", "filters"), [(0.95, 1), (0.4, 5)])
def test_a_chain_of_mild_filters_runs_as_one(share, filters):
    rng, expected = np.random.default_rng(0), np.arange(2000)
    query = pl.LazyFrame({"x": expected})
    for _ in range(5):
        mask = rng.random(len(expected)) < share
        query, expected = rows_where(query, mask), expected[mask]
    assert query.collect()["x"].to_list() == expected.tolist()
    assert query.explain(optimized=False).count("FILTER") == filters


def test_a_filter_for_another_number_of_rows_shows_a_changed_input():
    query = rows_where(pl.LazyFrame({"x": range(4)}), np.array([True, True, True, False]))
    with pytest.raises(ImbalanceError, match="different class counts"):
        rows_where(query, np.ones(2, bool))
