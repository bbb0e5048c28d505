import warnings

import polars as pl
import pytest

import imbalance_plugin as imb
from benchmarks.slice_tables import applicants
from tests.tables import collect

SCORED = applicants(4000).with_columns(risk=1 - pl.col("score") / 1000, guess=pl.col("score") < 630)
CALLS = {
    "metrics": lambda rows: rows.imbalance.metrics("default", score="risk"),
    "class_report": lambda rows: rows.imbalance.class_report("default", "guess"),
    "thresholds": lambda rows: rows.imbalance.thresholds("default", "risk"),
}


def warnings_of(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", imb.ImbalanceWarning)
        collect(call())
    return {each.message.code: each.message for each in caught}


@pytest.mark.parametrize("method", CALLS)
def test_scores_of_approved_applicants_come_with_a_warning(frame, method):
    warning = warnings_of(lambda: CALLS[method](frame(SCORED)))["selective_labels"]
    assert isinstance(warning, imb.SamplingBiasWarning)
    unlabelled = SCORED["default"].null_count()
    assert f'100% of the {unlabelled:,} rows where "score" <= 600' in str(warning)


def test_labels_that_are_missing_at_random_bring_only_the_usual_warning():
    rows = SCORED.drop_nulls().with_columns(pl.when(pl.int_range(pl.len()) % 4 > 0).then("default"))
    assert set(warnings_of(lambda: CALLS["metrics"](rows))) == {"null_labels"}


def test_a_group_that_is_scored_apart_may_lack_labels():
    rows = SCORED.drop_nulls().with_columns(pl.when(pl.col("channel") != "web").then("default"))
    found = warnings_of(lambda: rows.imbalance.metrics("default", score="risk", by="channel"))
    assert "selective_labels" not in found
