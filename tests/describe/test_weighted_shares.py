import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import imbalance_plugin as imb
from tests.tables import collect

# Half of the sample is fraud, and the weights bring that back to a true 2%.
SAMPLE = pl.DataFrame({"fraud": [False, True] * 200, "shop": ["a"] * 100 + ["b"] * 300})
WEIGHTED = SAMPLE.with_columns(sample_weight=pl.when("fraud").then(0.04).otherwise(1.96))
ADDED = ["weighted_share", "weighted_share_low", "weighted_share_high"]


def test_counts_stay_and_weighted_shares_are_added(frame):
    found = collect(frame(WEIGHTED).imbalance.distribution("fraud"))
    assert_frame_equal(found.drop(ADDED), SAMPLE.imbalance.distribution("fraud"))
    assert found["weighted_share"].to_list() == pytest.approx([0.98, 0.02])
    # With one weight for each class, the interval is that of the rows, with its odds scaled.
    ends = np.array(stats.binomtest(200, 400).proportion_ci(method="wilson"))
    odds = ends / (1 - ends) / 49
    assert found.row(1)[-2:] == pytest.approx(odds / (1 + odds))


def test_summary_adds_the_weighted_ratio(frame):
    found = collect(frame(WEIGHTED).imbalance.summary("fraud", by="shop"))
    assert_frame_equal(found.drop("weighted_ratio"), SAMPLE.imbalance.summary("fraud", by="shop"))
    assert found["weighted_ratio"].to_list() == pytest.approx([49, 49])


@pytest.mark.parametrize("method", ["distribution", "summary"])
def test_weights_can_be_named_or_declined(method):
    def call(table, **options):
        return getattr(table.imbalance, method)("fraud", **options)

    assert_frame_equal(call(WEIGHTED.rename({"sample_weight": "w"}), weight="w"), call(WEIGHTED))
    assert_frame_equal(call(WEIGHTED, weight=False), call(SAMPLE))


def test_weights_that_balance_the_classes_show_as_such():
    weighted = pl.DataFrame({"y": [0] * 9 + [1]}).imbalance.with_weights("y")
    assert weighted.imbalance.distribution("y")["weighted_share"].to_list() == [0.5, 0.5]


def test_groups_bins_and_null_labels(frame):
    table = pl.DataFrame(
        {"y": [1, 1, 9, None, 9, 1], "g": list("aaaabb"), "w": [1, 2, 5, None, 0, 4]}
    )
    found = collect(frame(table).imbalance.distribution("y", by="g", bins=[5], weight="w"))
    assert found["weighted_share"].to_list() == [3 / 8, 5 / 8, 1, 0]
    assert (found["weighted_share_low"] <= found["weighted_share"]).all()
    assert (found["weighted_share_high"] >= found["weighted_share"]).all()


def test_a_row_with_several_labels_weighs_once(frame):
    table = pl.DataFrame({"tags": [["a", "b"], ["a"], [], None], "w": [1, 2, 5, 100]})
    found = collect(frame(table).imbalance.distribution("tags", weight="w"))
    assert found["weighted_share"].to_list() == [3 / 8, 1 / 8]


@pytest.mark.parametrize("method", ["distribution", "summary", "plot"])
@pytest.mark.parametrize("bad", [None, -1.0, float("inf")])
def test_invalid_weights_are_refused(method, bad):
    table = pl.DataFrame({"y": [0, 1], "w": [1.0, bad]})
    with pytest.raises(imb.ImbalanceError, match="null, negative or infinite in 1 row"):
        getattr(table.imbalance, method)("y", weight="w")


@pytest.mark.parametrize("options", [{}, {"by": "shop"}, {"time": "day", "every": 100}])
def test_a_chart_draws_both_shares(options):
    chart = WEIGHTED.with_row_index("day").imbalance.plot("fraud", **options)
    shares = {(row["share"], round(row["weighted_share"], 9)) for row in chart.data.values}
    assert shares == {(0.5, 0.98), (0.5, 0.02)}
    assert '"fold": ["share", "weighted_share"]' in chart.to_json(indent=None)
