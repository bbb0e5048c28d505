"""Damage to some of the rows, or to a column that is no feature, and what the gate says of it."""

import functools
from datetime import date

import numpy as np
import polars as pl
import pytest

from imbalance_plugin.drift.expressions import Defect, as_text
from imbalance_plugin.drift.statistic import KINDS
from imbalance_plugin.profile.profile import for_a_model
from tests.audit.nights import gate, reloaded
from tests.drift.orders import (
    DAYS,
    amount,
    at,
    baseline,
    baseline_of,
    day,
    first_finding,
    profile,
    row,
    source,
    verdict,
    where,
)

note, order_id = pl.col("note"), pl.col("order_id")


@functools.cache
def wide(number):
    """Add free text, a second date, an id with nulls, a struct, a list and a currency."""
    rows = day(number)
    rng = np.random.default_rng(number)
    words = pl.Series(rng.integers(10**6, size=rows.height))
    return rows.with_columns(
        note=pl.format("Order of item {}", words),
        shipped=at.dt.date() + pl.duration(days=words % 4),
        customer_id=pl.when(words % 10 > 0).then(words + 10**6),
        address=pl.struct(town=pl.format("town {}", words % 9), floor=1 + words % 5),
        items=pl.int_ranges(1 + words % 3),
        currency=pl.lit("EUR"),
        year=at.dt.year(),
    )


TONIGHT = wide(DAYS)
ONE, HUNDREDTH, TENTH = row == 7, row % 100 == 0, row % 10 == 0
# The rows that are hit, their column, its new value, and words of the message.
DAMAGE = {
    "infinite": (ONE, "amount", float("inf"), "far outside its usual range in 1 row"),
    "absurd": (ONE, "amount", 999_999_999, "is about 1,000,000,000"),
    "negative": (HUNDREDTH, "amount", -amount, "is negative in 1"),
    "three zeros": (row < 3, "amount", 0, "is 0 in 3 rows"),
    "in cents": (TENTH, "amount", amount * 100, "far outside its usual range in 1"),
    "blank": (TENTH, "note", "", "is blank in 1"),
    "garbled": (TENTH, "note", "Ã" + note, "outside ASCII in 1"),
    "padded": (TENTH, "source", source + " ", "spaces around"),
    "a placeholder": (TENTH, "note", "N/A", "placeholder"),
    "a new level": (TENTH, "source", "bew", "new or rare value in 1"),
    "null ids": (HUNDREDTH, "order_id", None, "is null in 1"),
    "null ids become 0": (pl.col("customer_id").is_null(), "customer_id", 0, "is 0 in"),
    "a second date in 1970": (row >= 0, "shipped", date(1970, 1, 1), "January 1970"),
    "another currency": (row >= 0, "currency", "JPY", "new or rare value"),
    "empty lists": (row >= 0, "items", pl.col("items").list.head(0), "empty list"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_stops_the_gate_with_its_rows(name):
    is_hit, column, value, words = DAMAGE[name]
    rows = TONIGHT.with_columns(where(is_hit, column, value))
    code = "broken_key" if column.endswith("_id") else "covariate_shift"
    assert verdict(rows, baseline(wide)) == [(code, column)]
    finding = first_finding(rows, baseline(wide))
    assert words in finding.message
    assert rows.select(finding.rows).to_series().equals(TONIGHT.select(is_hit).to_series())


def test_healthy_nights_pass_into_a_new_year():
    for number in (DAYS, DAYS + 1, DAYS + 5, 366):
        assert verdict(wide(number), baseline(wide)) == []
    assert verdict(TONIGHT.with_columns(year=1999), baseline(wide)) == [("covariate_shift", "year")]


def test_lost_cents_stop_with_their_rows():
    rows = TONIGHT.with_columns(amount.floor())
    finding = first_finding(rows, baseline(wide))
    assert "'amount' has decimals in no row" in finding.message
    assert rows.filter(finding.rows).height == rows.height


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (pl.lit(None, pl.String).alias("town"), "'address.town' is null"),
        (pl.field("floor") * 1000, "'address.floor' is far outside"),
    ],
)
def test_the_fields_of_a_struct_are_guarded(change, words):
    rows = TONIGHT.with_columns(pl.col("address").struct.with_fields(change))
    assert verdict(rows, baseline(wide)) == [("covariate_shift", "address")]
    assert words in first_finding(rows, baseline(wide)).message


@pytest.mark.parametrize(
    ("change", "words", "advice"),
    [
        (amount / 10, "That is 1/10", "change of unit"),
        (amount * 1.2, "% more than usual", "change in the source"),
        (where(TENTH, "amount", -amount), "is negative in", "flipped sign"),
        (at.dt.offset_by("100y"), "which is in the future", "wrong clock"),
        (order_id // 1000, "repeats another row's value", "cut short"),
    ],
)
def test_a_message_says_what_happened_and_its_remedy_fits(change, words, advice):
    finding = first_finding(day(DAYS).with_columns(change))
    assert words in finding.message.replace("1/9.9", "1/10")
    assert advice in finding.remedy


def test_the_rows_of_a_finding_are_those_of_its_period():
    nights = [day(DAYS + n).with_columns(where(row < 1 + 20 * n, "amount", -1)) for n in (0, 1)]
    rows = pl.concat(nights)
    assert rows.filter(first_finding(rows).rows).equals(nights[1].head(21))


def test_a_column_whose_drift_is_ignored_may_not_vanish():
    options = {"ignore": ["covariate_shift:amount"]}
    assert verdict(day(DAYS).with_columns(amount * 100), **options) == []
    empty = day(DAYS).with_columns(amount=None)
    assert verdict(empty, **options) == [("schema_mismatch", "amount")]
    assert verdict(empty, ignore=["covariate_shift:amount", "schema_mismatch:amount"]) == []


def test_every_row_twice_stops_where_volume_varies_and_no_key_is_unique():
    def night(number):
        rng = np.random.default_rng(number)
        rows = day(number, round(300 * rng.lognormal(0, 0.6))).drop("order_id")
        return pl.concat([rows, rows.head(rng.integers(10))])

    past = baseline_of(night)
    for number in range(DAYS, DAYS + 6):
        rows = pl.concat([night(number)] * 2)
        finding = first_finding(rows, past)
        assert finding.code in ("duplicate_rows", "row_count")
        assert rows.filter(~finding.rows).equals(rows.unique(maintain_order=True))


@pytest.mark.parametrize(
    "rename",
    [note.str.to_uppercase(), note.str.replace("^", "new "), note.str.reverse(), note.str.head(8)],
)
def test_a_renaming_of_thousands_of_unnamed_levels_stops(rename):
    def night(number):
        rng = np.random.default_rng(number)
        return day(number).with_columns(
            note=pl.format("Item no. {}", pl.Series(rng.integers(3000, size=day(number).height)))
        )

    past = baseline(night, range(20))
    assert "Item no" not in past.to_json()
    assert verdict(night(20), past) == []
    assert verdict(night(20).with_columns(rename), past) == [("covariate_shift", "note")]


def test_without_a_history_a_broken_constraint_is_a_warning_with_its_rows():
    rows = day(1).with_columns(where(HUNDREDTH, "amount", -amount))
    report = gate(rows, reloaded(day(0).imbalance.profile("y")))
    assert report.passed
    assert rows.filter(report.findings[0].rows).equals(rows.filter(HUNDREDTH))
    assert report.findings[0].message.endswith("against 0% in the reference.")


@pytest.fixture
def registered_statistics():
    before = dict(KINDS)
    yield
    KINDS.clear()
    KINDS.update(before)


@pytest.mark.usefixtures("registered_statistics")
def test_a_new_statistic_is_one_class():
    class Shouting(Defect):
        topic = "shouting"
        roles = ("text",)
        values = as_text
        state = "ends in an exclamation mark"

        def expression(self, values):
            return values.str.ends_with("!")

    past = reloaded(baseline_of(wide, range(14)) + profile(wide(14)))
    rows = wide(15).with_columns(where(HUNDREDTH, "note", note + "!"))
    finding, hit = first_finding(rows, past), rows.filter(HUNDREDTH)
    assert f"'note' ends in an exclamation mark in {hit.height} rows" in finding.message
    assert finding.evidence["statistic"] == "shouting"
    assert rows.filter(finding.rows).equals(hit)
    assert rows.imbalance.quarantine("y", reference=past)[1].drop("imb_reason").equals(hit)
    assert past.limits().filter(statistic="shouting").row(0) == ("note", "shouting", 0, 0, 0)


def test_weights_do_not_count_against_the_unweighted_profile_of_a_model():
    def weighted(number):
        return day(number).select("amount", "y", sample_weight=amount**2)

    trained_on = for_a_model(weighted(0).imbalance.profile("y", weight=False))
    for rows in (weighted(1), weighted(1).drop("sample_weight")):
        assert verdict(rows, reloaded(trained_on)) == []


@pytest.mark.parametrize("hours", [3, 12])
def test_a_file_that_is_cut_short_is_not_blamed_on_its_column_of_hours(hours):
    def hourly(number):
        rows = day(number, 240)
        return rows.with_columns(hour=row * 24 // rows.height)

    past, cut = baseline_of(hourly, range(21)), hourly(21).filter(pl.col("hour") < hours)
    assert verdict(cut, past) == [("row_count", None)]
    assert first_finding(cut.with_columns(amount * 100), past).column == "amount"


def test_a_renamed_value_is_told_with_the_one_that_is_gone():
    finding = first_finding(day(DAYS).with_columns(source.replace("app", "mobile")))
    assert "has a new or rare value" in finding.message
    assert "is 'app' in no row" in finding.message
