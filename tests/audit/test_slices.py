"""The slices of an audit and of a gate."""

import json
import pickle
import re

import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from benchmarks import gate_slices as nights
from benchmarks import slice_tables as simulated

APP = pl.col("source") == "app"


def told(report, code):
    return [each for each in report.findings if each.code == code and not each.repeats]


@pytest.fixture(scope="module")
def references():
    history = pl.concat(nights.day(number, 1000) for number in range(nights.DAYS))
    saved = imb.Profile.from_json(history.imbalance.profile("fraud", time="paid_at").to_json())
    return {"history": saved, "frame": history.head(5000)}


@pytest.fixture(scope="module")
def tonight():
    return nights.day(nights.DAYS, 1000)


@pytest.mark.parametrize("kind", ["history", "frame"])
def test_one_source_sends_cents(references, tonight, kind, frame):
    finding = nights.first_finding(frame(nights.damaged(tonight, "cents", APP)), references[kind])
    rows = tonight.filter(APP).height
    assert (finding.column, finding.slice) == ("amount", "\"source\" = 'app'")
    assert finding.evidence["slice_rows"] == rows
    assert f"the {rows} rows where {finding.slice}" in finding.message


@pytest.mark.parametrize("damage", ["thousands", "more nulls", "upper case"])
def test_damage_to_a_pair_of_levels_is_named_and_damage_to_all_rows_is_not(
    references, tonight, damage
):
    where = APP & (pl.col("country") == "FR")
    finding = nights.first_finding(nights.damaged(tonight, damage, where), references["history"])
    assert nights.names_it(tonight, finding, where)
    everywhere = nights.damaged(tonight, damage, pl.lit(True))
    assert nights.first_finding(everywhere, references["history"]).slice is None


def test_rows_with_no_value_to_damage_do_not_narrow_the_slice(references, tonight):
    rows = tonight.with_columns(has_age=pl.col("age").is_not_null())
    rows = rows.with_columns(pl.when(APP).then(-pl.col("age")).otherwise("age").alias("age"))
    assert nights.first_finding(rows, references["history"]).slice == "\"source\" = 'app'"


def test_a_source_whose_amounts_are_always_large_is_not_blamed_for_a_change_in_all():
    reference, rows = (nights.damaged(nights.day(number), "cents", APP) for number in (0, 1))
    finding = nights.first_finding(rows.with_columns(pl.col("amount") * 10), reference)
    assert (finding.column, finding.slice) == ("amount", None)


@pytest.mark.parametrize("as_profile", [False, True])
@pytest.mark.parametrize("share_in_town", [0.3, 0.5, 0.8])
def test_a_bias_in_all_rows_is_not_blamed_on_the_slice_where_such_rows_gather(
    as_profile, share_in_town
):
    rng = np.random.default_rng(0)
    in_town = rng.random(20_000) < share_in_town
    census = pl.DataFrame(
        {"area": np.where(in_town, "town", "village"), "income": rng.normal(1.2 * in_town)}
    )
    chance = np.where(census["income"] > census["income"].median(), 0.3, 0.1)
    survey = census.filter(rng.random(20_000) < chance)
    report = survey.imbalance.audit(reference=census.imbalance.profile() if as_profile else census)
    assert {x.column: x.slice for x in told(report, "covariate_shift")}["income"] is None


def test_a_reference_frame_shows_a_mild_change_in_one_source():
    reference = pl.concat(map(nights.day, range(3)))
    rows = nights.day(3).with_columns(pl.when(APP).then(pl.col("amount") * 2).otherwise("amount"))
    finding = nights.first_finding(rows, reference)
    assert (finding.column, finding.slice) == ("amount", "\"source\" = 'app'")


def test_a_source_that_is_lost_or_sent_twice(references, tonight):
    for rows in (tonight.filter(~APP), pl.concat([tonight, tonight.filter(APP)])):
        assert nights.first_finding(rows, references["history"]).slice == "\"source\" = 'app'"


def test_of_several_days_the_broken_one_is_searched(references, tonight):
    rows = pl.concat([nights.damaged(tonight, "nulls", APP), nights.day(nights.DAYS + 1, 1000)])
    finding = nights.first_finding(rows, references["history"])
    assert finding.slice == "\"source\" = 'app'"
    assert finding.evidence["slice_rows"] == tonight.filter(APP).height


def test_a_broken_rule_has_its_slice(tonight):
    report = nights.damaged(tonight, "sign", APP).imbalance.audit(rules=[pl.col("amount") >= 0])
    assert told(report, "broken_rule")[0].slice == "\"source\" = 'app'"


def test_a_survey_that_matches_each_column_and_misses_two_slices_differs(frame):
    census, survey = (each.drop("online") for each in simulated.crossed_survey(60_000, 0))
    assert survey.imbalance.audit(reference=census.imbalance.profile()).findings == ()
    report = frame(survey).imbalance.audit(reference=census)
    assert report.sampling_bias == "differs"
    found = told(report, "segment_coverage")
    assert sorted(each.slice for each in found) == [
        '"place" = \'town\' AND "age" > 49',
        '"place" = \'village\' AND "age" <= 49',
    ]
    assert survey.filter(found[0].rows).height == found[0].evidence["count"]


def test_the_weighted_survey_no_longer_differs():
    census, survey = (each.drop("online") for each in simulated.crossed_survey(10_000, 0))
    weighted = survey.imbalance.with_weights(reference=census)
    assert weighted.imbalance.audit(reference=census).sampling_bias != "differs"


@pytest.mark.parametrize(
    "options",
    [
        {"ignore": "segment_coverage:age"},
        {"ignore": "covariate_shift:age"},
        {"floors": {"segment_coverage": 3}},
    ],
)
def test_a_searched_segment_can_be_accepted(options):
    census, survey = (each.drop("online") for each in simulated.crossed_survey(10_000, 0))
    assert not told(survey.imbalance.audit(reference=census, **options), "segment_coverage")


def test_a_missing_level_is_told_once():
    census = simulated.noise(4000, 0).drop("bad")
    report = census.filter(pl.col("channel") != "web").imbalance.audit(reference=census)
    found = {each.code: each for each in report.findings if each.bias}
    assert found["covariate_shift"].repeats is None
    assert found["segment_coverage"].repeats == "covariate_shift"
    assert found["segment_coverage"].slice == "\"channel\" = 'web'"


def test_only_approved_applicants_have_a_label(frame):
    table = simulated.applicants(5000)
    report = frame(table).imbalance.audit("default")
    (finding,) = told(report, "selective_labels")
    assert (finding.slice, finding.bias) == ('"score" <= 600', True)
    assert table.filter(finding.rows)["default"].null_count() == table["default"].null_count()
    assert report.sampling_bias == "differs"
    assert "Label them, or drop them" not in repr(report)


def test_selective_labels_are_no_news_if_the_reference_has_them_too():
    report = simulated.applicants(3000).imbalance.audit(
        "default", reference=simulated.applicants(3000, 1)
    )
    assert told(report, "selective_labels")[0].severity == "info"
    assert report.sampling_bias != "differs"


def test_a_level_that_only_unlabelled_rows_have_is_named():
    decision = pl.when(pl.col("score") > 600).then(pl.lit("yes")).otherwise(pl.lit("no"))
    table = simulated.applicants(5000).with_columns(decision=decision).drop("score")
    (finding,) = told(table.imbalance.audit("default"), "selective_labels")
    assert finding.slice == "\"decision\" = 'no'"


def test_labels_that_are_missing_at_random_are_not_selective():
    table = simulated.noise(5000, 0).with_columns(
        pl.when(pl.int_range(pl.len()) % 3 > 0).then("bad")
    )
    report = table.imbalance.audit("bad")
    assert not told(report, "selective_labels")
    assert told(report, "null_labels")


def test_the_top_slices_are_listed_as_information_and_drawn(frame):
    table = simulated.planted(20_000, 0, simulated.PLANTED["level and level"])
    report = frame(table).imbalance.audit("bad")
    (finding,), alone = told(report, "class_slice"), table.imbalance.slices("bad").row(0)
    figures = [finding.evidence[key] for key in ("slice_rows", "rate", "rate_elsewhere")]
    assert (finding.severity, finding.slice, *figures) == ("info", *alone[:3], alone[5])
    low, high = finding.evidence["rate_interval"]
    assert low < alone[3] < alone[4] < high  # The report's is at 99%.
    assert finding.evidence["overall_rate"] == pytest.approx(table["bad"].mean())
    assert "<h2>Slices</h2>" in report.to_html()
    assert imb.Report.from_json(report.to_json()).to_html() == report.to_html()
    assert finding.slice in report.to_frame()["slice"]


def test_related_rows_give_no_slice():
    assert not told(simulated.related_noise(8000, 0, 40).imbalance.audit("bad"), "class_slice")


def test_a_slice_stays_text_on_the_page():
    table = pl.DataFrame({"<b>": ["<script>"] * 100 + ["x"] * 400, "y": [1] * 60 + [0] * 440})
    page = table.imbalance.audit("y").to_html()
    assert "&lt;script&gt;" in page
    assert not re.search("<script|<b>", page)


def saved_forms(report):
    return [report.to_json(), report.to_html(), repr(report), str(pickle.dumps(report))]


def test_a_report_withholds_a_slice_of_one_person():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"who": [f"secret {i % 200}" for i in range(6000)], "x": rng.random(6000)})
    is_one = pl.col("who") == "secret 7"
    labelled = table.with_columns(y=is_one | pl.Series(rng.random(6000) < 0.03))
    assert labelled.imbalance.slices("y", group=False)[0, 0] == "\"who\" = 'secret 7'"
    broken = table.with_columns(pl.when(~is_one).then("x"))
    for report in (
        labelled.imbalance.audit("y", group=False),
        labelled.with_columns(pl.when(~is_one).then("y")).imbalance.audit("y", group=False),
        broken.imbalance.audit(reference=table),
    ):
        (finding, *_) = (each for each in report.findings if "slice_rows" in each.evidence)
        assert (finding.slice, finding.evidence["slice_rows"]) == (None, 30)
        assert not any("secret" in each for each in saved_forms(report))


def test_the_end_of_a_range_is_nobodys_value():
    wealth = np.sort(np.random.default_rng(0).integers(10**8, 10**9, 90))
    table = pl.DataFrame({"wealth": wealth, "y": np.arange(90) >= 60})
    (finding,) = told(table.imbalance.audit("y", group=False), "class_slice")
    assert not any(str(value) in finding.slice for value in wealth)
    assert table.filter(pl.sql_expr(finding.slice)).height == finding.evidence["slice_rows"]


def test_a_report_shows_the_share_by_rows_and_by_weight():
    sample = pl.DataFrame({"y": [False, True] * 200})
    report = sample.imbalance.with_weights("y", expected={True: 0.02}).imbalance.audit("y")
    assert report.weighted_shares == pytest.approx({False: 0.98, True: 0.02})
    assert re.search(r"True +200 +50% +2% by weight", repr(report))
    assert re.search(r"50%.*by weight.*>2%<", report.to_html(), re.DOTALL)
    assert json.loads(report.to_json())["classes"][1]["weighted_share"] == pytest.approx(0.02)
    assert imb.Report.from_json(report.to_json()).weighted_shares == report.weighted_shares
    assert sample.imbalance.audit("y").weighted_shares is None
