"""A gate whose baseline knows how the past periods differed."""

import html
import itertools
import json
from datetime import timedelta

import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

import imbalance_plugin as imb
from tests.audit.nights import DAYS, baseline, day, days, gate, reloaded, stored, told

TONIGHT = day(DAYS)
amount, country, paid_at = pl.col("amount"), pl.col("country"), pl.col("paid_at")
row = pl.int_range(pl.len())


def changed(**columns):
    return TONIGHT.with_columns(**columns)


def null_in(name, every):
    return changed(**{name: pl.when(row % every > 0).then(name)})


BROKEN = {
    "cents": (changed(amount=amount * 100), "covariate_shift", "amount"),
    "a constant": (changed(age=45.0), "covariate_shift", "age"),
    "all null": (changed(age=None), "covariate_shift", "age"),
    "a column is gone": (TONIGHT.drop("age"), "schema_mismatch", "age"),
    "the time is gone": (TONIGHT.drop("paid_at"), "schema_mismatch", "paid_at"),
    "a large level is gone": (TONIGHT.filter(country != "FR"), "covariate_shift", "country"),
    "a small level is gone": (TONIGHT.filter(country != "MT"), "covariate_shift", "country"),
    "lower case": (changed(country=country.str.to_lowercase()), "covariate_shift", "country"),
    "half the rows": (TONIGHT.gather_every(2), "row_count", None),
    "a few rows": (TONIGHT.gather_every(20), "row_count", None),
    "a double load": (pl.concat([TONIGHT, TONIGHT]), "row_count", None),
    "ids repeat": (changed(payment_id=row // 2), "broken_key", "payment_id"),
    "an old day": (day(DAYS - 7), "stale_rows", "paid_at"),
    "yesterday": (day(DAYS - 1), "stale_rows", "paid_at"),
    "a day before the history": (
        day(0).with_columns(paid_at.dt.offset_by("-1y")),
        "stale_rows",
        "paid_at",
    ),
    "null ids": (null_in("payment_id", 2), "broken_key", "payment_id"),
    "null labels": (null_in("y", 5), "null_labels", "y"),
    "no positive": (changed(y=False), "missing_class", "y"),
    "inverted labels": (changed(y=~pl.col("y")), "prevalence_mismatch", "y"),
    "another time zone": (
        changed(paid_at=paid_at - timedelta(hours=5)),
        "covariate_shift",
        "paid_at",
    ),
    "a class has moved": (changed(age=pl.col("age") + 20 * pl.col("y")), "class_shift", "age"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_one_cause_gives_one_error_that_names_it(name):
    rows, code, column = BROKEN[name]
    assert told(gate(rows)) == [("error", code, column)]


def test_columns_that_are_shuffled_or_swapped_are_named_together():
    [shuffled, *_] = gate(changed(amount=amount.shuffle(0))).findings
    assert shuffled.code == "dependence_shift"
    assert shuffled.evidence["columns"] == ["amount", "items"]
    report = gate(changed(amount="items", items="amount"))
    assert len(told(report)) == 1
    assert "may be swapped" in report.findings[0].message


def test_healthy_nights_are_quiet_where_a_test_of_one_population_is_not():
    nights = [day(number) for number in range(DAYS, DAYS + 8)]  # They run into a new month.
    assert [told(gate(rows)) for rows in nights] == [[]] * 8
    plain = stored(days(0, DAYS))
    assert sum(bool(told(gate(rows, plain))) for rows in nights) >= 4


def test_a_finding_gives_tonight_beside_the_range_of_the_past():
    report = gate(TONIGHT.head(100))
    sizes, first = [day(number).height for number in range(DAYS)], report.findings[0]
    low, high = first.evidence["usual"]
    assert min(sizes) <= low <= high <= max(sizes)
    assert first.message == f"For 2024-01-29, there are 100 rows, where {low} to {high} is usual."
    [chart] = report.histories
    assert [each["value"] for each in chart["periods"]] == sizes
    assert chart["tonight"]["value"] == 100
    assert report.to_html().count("<circle") == DAYS + 1


def test_the_page_of_a_history_keeps_names_as_text():
    name = "<script>^a.*$"
    past, tonight = (each.rename({"amount": name}) for each in (days(0, 14), BROKEN["cents"][0]))
    page = gate(tonight, stored(past, time="paid_at")).to_html()
    assert "<script>" not in page
    assert f"The geometric mean of {name!r}, with a dot" in html.unescape(page)


def test_several_periods_are_judged_one_by_one():
    week = days(DAYS, DAYS + 7)
    assert told(gate(week)) == []
    is_hit = paid_at.dt.day() == 31
    [first, *_] = gate(week.with_columns(amount * (1 + 99 * is_hit))).findings
    assert (first.column, first.evidence["period"]) == ("amount", "2024-01-31")
    [first, *_] = gate(week.filter(~is_hit)).findings
    assert (first.code, first.evidence["period"]) == ("row_count", "2024-01-31")


def test_late_rows_and_an_extract_that_starts_at_another_hour_pass():
    late = day(DAYS - 2).head(20).with_columns(pl.col("payment_id") + 5000)
    assert told(gate(pl.concat([TONIGHT, late]))) == []
    for hours in (2, 13):
        extract = (paid_at - timedelta(hours=hours)).dt.ordinal_day()
        rows = days(0, DAYS + 1)
        past = stored(rows.filter(extract.is_between(1, DAYS - 1)), time="paid_at")
        assert told(gate(rows.filter(extract == DAYS), past)) == []


@pytest.mark.parametrize(
    "size",
    [lambda n: 100 if n % 7 > 4 else 500, lambda n: round(300 * 1.02**n)],
    ids=["weekends", "growth"],
)
def test_the_usual_number_of_rows_follows_the_week_and_a_trend(size):
    past = stored(pl.concat(day(n, size(n)) for n in range(DAYS)), time="paid_at")
    for n in (DAYS + 1, DAYS + 5, DAYS + 7):
        assert told(gate(day(n, size(n)), past)) == []
    assert told(gate(day(DAYS, size(DAYS) // 4), past)) == [("error", "row_count", None)]


def test_one_broken_day_in_the_history_excuses_nothing():
    broken = day(10).head(300).with_columns(amount * 100)
    past = stored(pl.concat([days(0, 10), broken, days(11, DAYS)]), time="paid_at")
    assert told(gate(TONIGHT, past)) == []
    for name in ("cents", "half the rows"):
        assert told(gate(BROKEN[name][0], past)) == [("error", *BROKEN[name][1:])]


def test_a_quiet_day_with_no_positive_is_usual_for_a_small_table():
    past = stored(days(0, DAYS, 15), time="paid_at")
    assert told(gate(day(DAYS, 15).with_columns(y=False), past)) == []


def test_a_change_that_is_accepted_once_is_usual_from_then_on():
    cents = [day(n).with_columns(amount * 100) for n in range(DAYS, DAYS + 4)]
    assert "add these rows to the baseline" in gate(cents[0]).findings[0].remedy
    grown = baseline()
    for last, following in itertools.pairwise(cents):
        grown = reloaded(grown + last.imbalance.profile("y", time="paid_at"))
        assert told(gate(following, grown)) == []
    for factor in (10_000, 10, 0.01):
        assert not gate(day(DAYS + 3).with_columns(amount * factor), grown).passed


def with_more(rows):
    """Add an integer code, a time of day, and towns of which a night has only a few rows each."""
    town = pl.format("Town {}", (row * 7919) % 90)
    return rows.with_columns(district=1 + row % 9 // 2, clock=paid_at.dt.time(), town=town)


def test_a_code_that_is_gone_and_times_that_are_cut_off_stop_the_gate():
    known, rows = stored(with_more(days(0, DAYS)), time="paid_at"), with_more(TONIGHT)
    assert told(gate(rows, known)) == []
    report = gate(rows.with_columns(pl.col("district").replace(3, 2)), known)
    assert "'district' is 3 in no row" in report.findings[0].message
    midnight = rows.with_columns(clock=pl.time(0))
    assert told(gate(midnight, known)) == [("error", "covariate_shift", "clock")]


def test_a_spelling_that_is_too_rare_to_be_saved_can_be_accepted():
    known = stored(with_more(days(0, DAYS)), time="paid_at")
    first, second = (
        with_more(day(DAYS + n)).with_columns(pl.col("town").str.to_uppercase()) for n in (0, 1)
    )
    assert told(gate(first, known)) == [("error", "covariate_shift", "town")]
    grown = reloaded(known + first.imbalance.profile("y", time="paid_at"))
    assert told(gate(second, grown)) == []


@pytest.mark.parametrize("count", [1, 5])
def test_one_row_with_no_time_is_no_period_of_its_own(count):
    known = stored(days(0, DAYS, rows=8), time="paid_at")
    rows = days(DAYS, DAYS + count, rows=12)
    report = gate(rows.with_columns(pl.when(row > 0).then(paid_at)), known)
    assert told(report) == []


def with_stores(rows):
    store = row % 25
    return rows.with_columns(
        amount * (1 + store), store_id=store, name=pl.format("Item {}", (row * 7919) % 60)
    )


def test_a_saved_baseline_guards_the_amounts_of_large_groups_and_names_that_it_withholds():
    known = stored(with_stores(days(0, DAYS, rows=150)), time="paid_at", group="store_id")
    tonight = with_stores(day(DAYS, 150))
    assert "Item" not in known.to_json()
    assert told(gate(tonight, known)) == []
    for change, name in ((amount * 100, "amount"), (pl.lit("Item 1").alias("name"), "name")):
        assert told(gate(tonight.with_columns(change), known)) == [
            ("error", "covariate_shift", name)
        ]


def test_ignore_and_floors_for_one_column_leave_the_others_guarded():
    rows = changed(amount=amount * 3, age=pl.col("age") * 12)
    for option in ({"ignore": "covariate_shift:age"}, {"floors": {"covariate_shift:age": 100}}):
        assert told(gate(rows, **option)) == [("error", "covariate_shift", "amount")]
    assert gate(TONIGHT.gather_every(2), floors={"row_count": 3}).passed
    with pytest.raises(imb.ImbalanceError, match="Did you mean 'amount'"):
        gate(rows, ignore="covariate_shift:amout")


def test_an_empty_fail_on_only_watches():
    reports, rows = [], BROKEN["cents"][0]
    with pytest.warns(imb.SamplingBiasWarning, match="'amount'"):
        rows.imbalance.check("y", reference=baseline(), fail_on=[], on_report=reports.append)
    assert not reports[0].passed


def test_a_report_comes_back_from_json_with_its_version_and_options():
    report = gate(BROKEN["cents"][0], ignore=["row_count"])
    content, loaded = json.loads(report.to_json()), imb.Report.from_json(report.to_json())
    assert (content["version"], content["passed"]) == (imb.__version__, False)
    assert content["options"]["ignore"] == ["row_count"]
    assert (loaded, loaded.to_html(), loaded.passed) == (report, report.to_html(), False)
    for damaged in (report.to_json()[:200], baseline().to_json()):
        with pytest.raises(imb.ImbalanceError, match=r"cut short|not a report"):
            imb.Report.from_json(damaged)


def test_a_frame_its_profile_and_a_lazy_table_give_the_same_errors():
    past, rows = days(0, DAYS), changed(amount=amount * 100, age=None)
    profile = past.imbalance.profile("y", time="paid_at")
    found = [
        gate(each, reference, time="paid_at").findings
        for each, reference in [(rows, past), (rows, profile), (rows.lazy(), past.lazy())]
    ]
    assert found[0] == found[1] == found[2]
    assert {"amount", "age"} <= {each.column for each in found[0] if each.severity == "error"}


def test_thirteen_periods_are_no_history_yet():
    for count, passes in [(13, True), (14, False)]:
        past = stored(days(DAYS - count, DAYS), time="paid_at")
        assert gate(TONIGHT.gather_every(2), past).passed == passes


def test_labels_may_come_later():
    assert told(gate(TONIGHT.drop("y"))) == []
    assert told(gate(BROKEN["cents"][0].drop("y"))) == [("error", "covariate_shift", "amount")]


@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
def test_a_model_that_was_compared_by_time_knows_how_days_differ():
    comparison = days(0, DAYS, 300).imbalance.compare(
        "y", time="paid_at", model=LogisticRegression(), candidates=["none"]
    )
    profile = comparison.fit().profile_
    assert f"History of {DAYS} periods" in repr(profile)
    # A model scores any number of rows, of any time, with or without their ids.
    for rows in (day(DAYS, 3000), day(3, 300), day(DAYS, 60).drop("payment_id", "paid_at", "y")):
        assert told(gate(rows, profile)) == []
    assert told(gate(BROKEN["cents"][0], profile)) == [("error", "covariate_shift", "amount")]


def test_a_stamp_of_the_load_is_not_gated():
    def stamped(rows, delay):
        return rows.with_columns(loaded_at=paid_at.dt.truncate("1d").dt.offset_by(delay))

    past = stored(stamped(days(0, 14), "26h"), time="paid_at")
    assert told(gate(stamped(day(14), "33h"), past)) == []


def test_a_few_wild_values_are_named_as_such():
    rows = changed(age=pl.when(row % 30 > 0).then("age").otherwise(-999))
    assert told(report := gate(rows)) == [("error", "covariate_shift", "age")]
    assert "far outside" in report.findings[0].message


def test_a_growing_baseline_follows_the_columns_that_come_and_go():
    def migrated(number):
        rows = day(number).drop("items")
        return rows.with_columns(tax=amount / 5, till=(row % 3).cast(pl.String) + "a", note=None)

    assert told(gate(migrated(DAYS))) == [("error", "schema_mismatch", "items")]
    later = [stored(migrated(n), time="paid_at") for n in range(DAYS, DAYS + 10)]
    grown = reloaded(later[0] + baseline())
    assert told(gate(migrated(DAYS + 1), grown)) == []
    assert told(gate(migrated(DAYS + 1).drop("tax"), grown)) == [
        ("error", "schema_mismatch", "tax")
    ]
    grown = reloaded(sum(later[1:], grown))
    tonight = migrated(DAYS + 10)
    assert told(gate(tonight, grown)) == []
    assert told(gate(tonight.with_columns(pl.col("tax") * 100), grown))[0][2] == "tax"
    assert told(gate(tonight.with_columns(till=pl.lit("0a")), grown))[0][2] == "till"
    with pytest.raises(imb.ImbalanceError, match="same features="):
        grown + stored(tonight, time="paid_at", features="amount")


def test_a_small_level_among_many_may_leave_and_a_large_one_may_not():
    def with_shops(rows):
        shop = pl.when(row % 2 == 0).then(0).otherwise(1 + row // 2 % 100)
        return rows.with_columns(shop=pl.format("shop {}", shop))

    past, tonight = stored(with_shops(days(0, 14, 4000)), time="paid_at"), with_shops(day(14, 4000))
    for gone, found in [("shop 7", []), ("shop 0", [("error", "covariate_shift", "shop")])]:
        rows = tonight.with_columns(pl.col("shop").replace(gone, "shop 8"))
        assert told(gate(rows, past)) == found


def test_a_pair_that_only_some_added_days_showed_is_not_gated():
    def night(number):
        rows = day(number, 200)
        return rows.with_columns(age=pl.col("age") + amount * (number % 2))

    grown = sum(stored(night(number), time="paid_at") for number in range(24))
    assert told(gate(night(24), grown)) == []


def test_a_column_that_is_all_null_stops_however_its_nulls_have_swung():
    def night(number, share):
        return day(number, 200).with_columns(age=pl.when(row >= share * pl.len()).then("age"))

    past = stored(pl.concat(night(n, n % 3 * 0.45) for n in range(15)), time="paid_at")
    assert told(gate(night(15, 0.93), past)) == []
    assert told(gate(night(15, 1), past)) == [("error", "covariate_shift", "age")]
