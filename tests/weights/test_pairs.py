"""Weights to a frame also match the slices that still differ once each column is matched."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
from benchmarks.slice_tables import crossed_survey
from tests.tables import collect


def bias_left(weighted, survey, census):
    weight, true = pl.col("sample_weight"), census["online"].mean()
    mean = weighted.select((pl.col("online") * weight).sum() / weight.sum()).item()
    return abs((mean - true) / (survey["online"].mean() - true))


@pytest.mark.parametrize("seed", range(2))
def test_selection_by_a_pair_of_columns_is_corrected(frame, seed):
    census, survey = crossed_survey(10_000, seed)
    reference = census.drop("online")
    weighted = collect(frame(survey).imbalance.with_weights(reference=frame(reference)))
    assert bias_left(weighted, survey, census) < 0.1
    assert weighted.imbalance.slices(reference=reference).is_empty()
    assert weighted["sample_weight"].mean() == pytest.approx(1)
    assert_frame_equal(weighted, survey.imbalance.with_weights(reference=reference))


def test_a_table_that_is_sampled_is_corrected_in_all_its_rows(resize):
    census, survey = crossed_survey(20_000, 0)
    resize(sample_rows=4000)
    weighted = survey.imbalance.with_weights(reference=census.drop("online"))
    assert bias_left(weighted, survey, census) < 0.1


def test_the_two_tables_may_hold_the_pair_in_other_types():
    census, survey = crossed_survey(10_000, 0)
    reference = census.drop("online").cast({"age": pl.Float32, "place": pl.Categorical})
    assert bias_left(survey.imbalance.with_weights(reference=reference), survey, census) < 0.1


def test_a_fair_sample_gets_the_weights_of_single_columns():
    census = crossed_survey(10_000, 0)[0].drop("online")
    fair = crossed_survey(2000, 1)[0]
    by_frame, by_profile = (
        fair.imbalance.with_weights(reference=each)["sample_weight"]
        for each in (census, census.imbalance.profile())
    )
    assert (by_frame - by_profile).abs().max() < 0.05


def test_a_slice_with_no_rows_is_refused():
    census, survey = crossed_survey(10_000, 0, keep=0)
    with pytest.raises(imb.ImbalanceError, match=r'almost no rows .* has "place" = ') as error:
        survey.imbalance.with_weights(reference=census.drop("online"))
    assert error.value.code == "uncovered"
