"""Surveys as people keep them: with missing answers, published tables and numbered areas."""

import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from imbalance_plugin.profile.cross_tables import as_rows
from tests.tables import warned

WEIGHT = pl.col("sample_weight")


def census(rows=12_000):
    rng = np.random.default_rng(0)
    young = rng.random(rows) < 0.4
    return pl.DataFrame(
        {
            "sex": rng.choice(["f", "m"], rows),
            "age": np.where(young, "young", "old"),
            "town": rng.choice(["a", "b", "c"], rows, p=[0.5, 0.3, 0.2]),
            "ill": rng.random(rows) < np.where(young, 0.05, 0.3),
        }
    )


def luck(table, seed=1):
    return pl.Series(np.random.default_rng(seed).random(table.height))


def drawn(table, condition, chance, otherwise):
    return table.filter(pl.when(condition).then(chance).otherwise(otherwise) > luck(table))


def share(table, condition):
    """The weighted share among the rows for which the condition is not null."""
    known = table.filter(condition.is_not_null())
    return known.select(WEIGHT.filter(condition).sum() / WEIGHT.sum()).item()


def without_some(table, name, chance):
    return table.with_columns(pl.when(chance < luck(table, 2)).then(name))


@pytest.mark.parametrize("sexes", [{"m": 0.6}, {"f": 0.4}, {"m": 0.6, "f": 0.4}])
@pytest.mark.parametrize("with_reference", [False, True])
def test_a_margin_holds_among_those_who_answered(sexes, with_reference):
    is_young = pl.col("age") == "young"
    survey = without_some(census(3000), "sex", pl.when(is_young).then(0.4).otherwise(0.05))
    reference = census().select("town") if with_reference else None
    margins = {"sex": sexes, "age": {"young": 0.7}}
    result = survey.imbalance.with_weights(margins=margins, reference=reference)
    assert share(result, pl.col("sex") == "m") == pytest.approx(0.6)
    assert share(result, is_young) == pytest.approx(0.7)
    # The rows without an answer follow the other margin: 0.7 * 0.4 + 0.3 * 0.05.
    assert share(result, pl.col("sex").is_null()) == pytest.approx(0.295, abs=0.02)


@pytest.mark.parametrize("shares", [{"yes": 0.25}, {None: 0.75}])
def test_null_is_a_level_if_it_is_named_or_the_only_other_value(shares):
    ticked = pl.DataFrame({"box": ["yes", "yes", None, None]})
    result = ticked.imbalance.with_weights(margins={"box": shares})
    assert result["sample_weight"].to_list() == pytest.approx([0.5, 0.5, 1.5, 1.5])


def test_missing_answers_do_not_hide_margins_that_conflict():
    rows = pl.DataFrame({"a": [0, 1, None] * 20, "b": [0, 1, None] * 20})
    with pytest.raises(imb.ImbalanceError, match="did not converge"):
        rows.imbalance.with_weights(margins={"a": {0: 0.2}, "b": {0: 0.8}})


def test_messages_name_the_nulls_and_the_levels_that_one_side_lacks():
    people = census(3000)
    with warned("not_in_reference") as messages:
        without_some(people, "sex", pl.lit(0.15)).imbalance.with_weights(reference=people)
    assert "null in 'sex'" in messages["not_in_reference"]
    with pytest.raises(imb.ImbalanceError, match="Those of 'town' include 'c'"):
        people.filter(pl.col("town") != "c").imbalance.with_weights(reference=people)


def test_the_target_of_a_profile_is_compared_though_the_call_names_none():
    people = census(30_000)
    survey = drawn(people, pl.col("ill"), 0.2, 0.5)
    saved = imb.Profile.from_json(people.imbalance.profile("ill").to_json())
    assert survey.imbalance.differences(saved)["column"][0] == "ill"
    assert "ill" in {each.column for each in survey.imbalance.audit(reference=saved).findings}
    result = survey.imbalance.with_weights(reference=saved)
    assert share(result, pl.col("ill")) == pytest.approx(people["ill"].mean(), abs=0.002)
    assert result.imbalance.differences(saved)["distance"].max() < 0.005
    report = result.imbalance.audit(reference=saved)
    assert report.sampling_bias == "consistent"
    assert "combinations of columns were not searched" in " ".join(repr(report).split())


def test_labels_that_have_not_arrived_are_no_fault():
    people = census()
    profile = people.imbalance.profile("ill")
    unlabelled = people.with_columns(ill=pl.lit(None, pl.Boolean))
    for rows in (unlabelled, people.drop("ill")):
        assert rows.imbalance.audit(reference=profile).sampling_bias == "consistent"
    reports = []
    without_some(people, "ill", pl.lit(0.9)).imbalance.check(
        reference=profile, on_report=reports.append
    )
    assert "left out the profile's target 'ill'" in str(reports[0].notes)


@pytest.mark.parametrize("total", [None, 1, 100, 50_000_000])
def test_a_table_of_counts_is_as_good_as_its_rows(total, frame):
    people = census()
    is_alike = (pl.col("sex") == "f") == (pl.col("town") == "a")  # Neither column alone shows it.
    survey = drawn(people, is_alike, 0.6, 0.2)
    table = people.group_by("sex", "town").agg(sample_weight=pl.len()).sort("sex", "town")
    table = frame(table.with_columns(WEIGHT * (total / people.height) if total else WEIGHT))
    result = survey.imbalance.with_weights(reference=table)
    found = result.group_by("sex", "town").agg(WEIGHT.sum() / survey.height).sort("sex", "town")
    cells = people.group_by("sex", "town").len().sort("sex", "town")
    np.testing.assert_allclose(found["sample_weight"], cells["len"] / people.height, atol=0.003)
    if total is None:
        assert survey.imbalance.audit(reference=table).sampling_bias == "differs"
        assert result.imbalance.audit(reference=table).sampling_bias == "consistent"
        assert survey.imbalance.slices(reference=table).height


def test_a_weighted_sample_is_not_taken_for_a_table():
    rng = np.random.default_rng(0)
    samples = [
        census(300),
        pl.DataFrame({"income": rng.choice(10**6, 200, replace=False)}),
        pl.DataFrame({"height": rng.normal(170, 10, 12)}),
        pl.DataFrame({"person": np.arange(400) // 2, "wave": [1, 2] * 200}).hstack(
            census(400).select("sex")
        ),
    ]
    for rows in samples:
        rows = rows.with_columns(sample_weight=pl.Series(rng.integers(500, 900, rows.height)))
        assert as_rows(rows, None, rows.columns) is rows


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Decimal(6, 3)])
def test_a_few_round_numbers_are_the_levels_of_a_table(dtype):
    doses = pl.Series([0.1, 0.125, 2.7]).cast(dtype)
    table = pl.DataFrame({"dose": doses, "sample_weight": [10, 20, 30]})
    assert as_rows(table, None, ["dose"]).height == 60


def test_counts_under_another_name_are_refused():
    people = census(1000)
    with pytest.raises(imb.ImbalanceError, match="Rename 'len' to 'sample_weight'"):
        people.imbalance.with_weights(reference=people.group_by("sex", "age").len())


def test_weights_make_up_for_labels_that_are_missing_in_some_slices():
    people = census().with_columns(band=pl.Series(np.arange(12_000) % 8).cast(pl.String))
    is_shy = pl.col("band").is_in(["2", "5"])
    people = people.with_columns(ill=pl.col("ill") | (is_shy & (luck(people, 3) < 0.5)))
    survey = without_some(people, "ill", pl.when(is_shy).then(0.7).otherwise(0.1))

    def selective(rows, **options):
        report = rows.imbalance.audit("ill", **options)
        return [each for each in report.findings if each.code == "selective_labels"]

    named = survey.filter(pl.any_horizontal(each.rows for each in selective(survey) if each.bias))
    assert set(named["band"]) == {"2", "5"}
    with warned("null_labels"):
        result = survey.imbalance.with_weights("ill", reference=survey.drop("ill"))
    assert share(result, pl.col("ill")) == pytest.approx(people["ill"].mean(), abs=0.01)
    assert not any(each.bias for each in selective(result))
    assert result.imbalance.audit("ill", reference=people.drop("ill")).sampling_bias == "consistent"
    even = survey.with_columns(sample_weight=pl.col("ill").is_not_null() * 1.0)
    assert any(each.bias for each in selective(even))


@pytest.mark.parametrize("areas", [120, 400])
def test_numbered_areas_are_matched_one_by_one(areas):
    rng = np.random.default_rng(0)
    people = pl.DataFrame({"area": rng.integers(areas, size=40_000)})
    is_shy = pl.col("area").is_in(rng.choice(areas, areas // 2, replace=False).tolist())
    survey = drawn(people, is_shy, 0.15, 0.45)
    result = survey.imbalance.with_weights(reference=people)
    assert share(result, is_shy) == pytest.approx(people.select(is_shy.mean()).item(), abs=0.03)
    as_amount = survey.imbalance.with_weights(reference=people, kinds={"area": "whole"})
    assert share(as_amount, is_shy) < 0.3
    if areas == 120:
        assert as_amount.imbalance.audit(reference=people).sampling_bias == "undetermined"
        assert result.imbalance.audit(reference=people).sampling_bias == "consistent"


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Decimal(5, 0), pl.Int128])
@pytest.mark.parametrize("areas", [60, 300])
def test_numbered_areas_may_have_any_numeric_dtype_and_nulls(dtype, areas):
    people = pl.DataFrame({"area": np.random.default_rng(0).integers(areas, size=20_000)})
    people = without_some(people.cast(dtype), "area", pl.lit(0.1))
    is_shy = pl.col("area").cast(pl.Int64) % 2 == 0
    result = drawn(people, is_shy, 0.15, 0.45).imbalance.with_weights(reference=people)
    assert share(result, is_shy) == pytest.approx(0.5, abs=0.04)
    assert share(result, pl.col("area").is_null()) == pytest.approx(0.1, abs=0.01)


def test_an_amount_in_whole_numbers_keeps_its_smooth_weights():
    people = pl.DataFrame({"age": np.random.default_rng(0).integers(18, 90, 20_000)})
    survey = people.filter(pl.col("age") / 150 > luck(people))
    results = (
        survey.imbalance.with_weights(reference=people, kinds=kinds)
        for kinds in (None, {"age": "whole"})
    )
    assert next(results).equals(next(results))


@pytest.mark.parametrize("true_share", [0.3, 0.5])
def test_weights_that_give_the_true_shares_are_not_class_weights(true_share):
    people = census().with_columns(ill=luck(census(), 4) < true_share)
    survey = drawn(people, pl.col("ill"), 0.25, 0.8)
    for options in ({"expected": {True: true_share}}, {"reference": people}):
        result = survey.imbalance.with_weights("ill", **options)
        assert result.imbalance.audit("ill", **options).sampling_bias == "consistent"
    assert result.imbalance.slices("ill", reference=people).is_empty()
    softened = survey.imbalance.with_weights("ill", expected={True: 0.4})
    with pytest.raises(imb.ImbalanceError, match="to 1 by rows"):
        softened.imbalance.audit("ill", expected={True: true_share})


def test_an_undetermined_verdict_names_the_open_comparison():
    people = census()
    report = people.head(300).imbalance.audit(reference=people, features="sex")
    assert report.sampling_bias == "undetermined"
    assert "needs more rows to rule out a difference in 'sex'" in report.notes["covariate_shift"]
