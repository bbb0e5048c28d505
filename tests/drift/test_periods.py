"""Reruns, backfills, late rows and wrong dates, and how a baseline follows them."""

import json
import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import imbalance_plugin as imb
from imbalance_plugin.audit.gate import Gate
from imbalance_plugin.profile.profile import for_a_model, summary_of
from tests.audit.nights import gate, reloaded
from tests.drift.orders import (
    DAYS,
    amount,
    at,
    baseline,
    baseline_of,
    date_of,
    day,
    first_finding,
    profile,
    row,
    verdict,
    where,
)
from tests.tables import InPieces

TONIGHT = day(DAYS)
STALE, FUTURE, CENTS = ("stale_rows", "at"), ("future_rows", "at"), ("covariate_shift", "amount")


def test_an_old_day_is_judged_though_its_date_is_ignored():
    assert verdict(day(30), ignore="stale_rows") == []
    assert verdict(day(30).with_columns(amount * 100), ignore="stale_rows") == [CENTS]
    assert verdict(day(30).with_columns(amount * 100)) == [STALE, CENTS]
    both = pl.concat([day(30).with_columns(amount * 100), TONIGHT])
    assert verdict(both, ignore="stale_rows") == [CENTS]


def test_a_backfill_passes_and_is_judged():
    gappy = baseline().without(date_of(30))
    assert gappy.rows == baseline().rows - day(30).height
    assert verdict(day(30), gappy) == []
    assert verdict(day(30).with_columns(amount * 100), gappy) == [CENTS]
    assert verdict(day(30), reloaded(gappy + profile(day(30)))) == [STALE]


@pytest.mark.parametrize("period", [date_of(55), "2024-02-25", datetime(2024, 2, 25, 13)])
def test_a_retry_passes_with_its_period(period):
    assert verdict(day(55)) == [STALE]
    assert verdict(day(55), period=period) == []
    assert verdict(day(55).with_columns(amount * 100), period=period) == [CENTS]


def test_rows_of_another_period_than_the_named_one_are_stale():
    finding = first_finding(TONIGHT, period=date_of(DAYS + 1))
    assert finding.message.endswith("in the period 2024-02-26, but this run is for 2024-02-27.")
    both = pl.concat([TONIGHT, day(DAYS + 1)])
    assert both.filter(first_finding(both, period=date_of(DAYS)).rows).equals(day(DAYS + 1))
    with pytest.raises(imb.CheckError, match="stale_rows"):
        both.imbalance.check(time="at", period=date_of(DAYS))


@pytest.mark.parametrize("hours", [2, 11, 14])
@pytest.mark.parametrize("named", [False, True])
def test_an_extract_that_starts_at_another_hour_passes_with_late_rows(hours, named):
    rows = pl.concat(map(day, range(30)))
    extract = (at - timedelta(hours=hours)).dt.ordinal_day()
    past = reloaded(profile(rows.filter(extract < 29)))
    late = day(20).sample(30, seed=0).with_columns(pl.col("order_id") + 5000)
    tonight = pl.concat([rows.filter(extract == 29), late])
    options = {"period": date_of(28)} if named else {}
    assert verdict(tonight, past, **options) == []
    assert verdict(tonight.with_columns(amount * 100), past, **options) == [CENTS]
    assert (past + profile(tonight)).rows == past.rows + tonight.height


def test_a_period_is_named_in_the_zone_of_the_baseline():
    def in_tokyo(number):
        return day(number, 100).with_columns(at.dt.replace_time_zone("Asia/Tokyo"))

    past, rows = baseline_of(in_tokyo, range(14)), in_tokyo(13)
    in_utc = datetime(2024, 1, 13, 20, tzinfo=ZoneInfo("UTC"))
    for period in (date_of(13), "2024-01-14 23:00", in_utc, in_utc.isoformat()):
        assert verdict(rows, past, period=period) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [({"period": "2024-01-01"}, "Pass time= too"), ({"period": "soon"}, "must be a date")],
)
def test_a_period_that_names_nothing_is_refused(options, message):
    reference = baseline() if "date" in message else None
    with pytest.raises(imb.ImbalanceError, match=message):
        TONIGHT.imbalance.check(reference=reference, **options)


@pytest.mark.parametrize(("years", "told"), [(181, FUTURE), (-54, STALE)])
@pytest.mark.parametrize("every", [1, 500])
def test_dates_in_the_future_or_in_1970_stop_with_their_rows(years, told, every):
    rows = TONIGHT.with_columns(where(row % every == 0, "at", at.dt.offset_by(f"{years}y")))
    assert verdict(rows) == [told]
    assert rows.filter(first_finding(rows).rows).equals(rows.gather_every(every))


def test_a_future_night_in_the_baseline_blocks_no_later_night():
    grown = reloaded(baseline() + profile(TONIGHT.with_columns(at.dt.offset_by("181y"))))
    assert verdict(day(DAYS + 1), grown) == []
    mended = grown.without("2205-02-26")
    assert verdict(day(DAYS + 1).with_columns(at.dt.offset_by("181y")), mended) == [FUTURE]


def test_a_table_of_forecasts_may_lie_as_far_ahead_as_its_baseline_did():
    def ahead(number):
        return day(number, 100).with_columns(at + (datetime.now().date() - date_of(-60)))

    past = baseline_of(ahead, range(14))
    assert verdict(ahead(13), past, period=ahead(13)["at"][0]) == []
    assert verdict(ahead(20), past) == [FUTURE]


def test_the_rows_of_yesterday_under_the_date_of_today_are_stale():
    again = day(DAYS - 1).with_columns(at + timedelta(1), pl.col("order_id") + 10**4)
    assert verdict(again) == [STALE]
    assert "are those of 2024-02-25 again" in first_finding(again).message

    def snapshot(number):
        return day(0, 100).with_columns(at + timedelta(number))

    assert verdict(snapshot(14), baseline_of(snapshot, range(14))) == []


@pytest.mark.parametrize("target", ["y", None])
def test_a_day_that_comes_again_is_refused_by_a_sum_and_replaced_by_update(target):
    past = baseline() if target else baseline_of(target=None)
    again = profile(day(30)[7:], target)
    with pytest.raises(imb.ImbalanceError, match=r"2024-01-31.*update"):
        past + again
    updated = reloaded(past.update(again))
    assert updated.rows == past.rows - 7
    assert reloaded(updated.update(again)) == updated
    assert summary_of(updated).history.rows[30] == day(30).height - 7
    assert f"{updated.rows:,} rows" in repr(updated)


@pytest.mark.parametrize("first", ["without the column", "as nulls"])
@pytest.mark.parametrize("start", [0, 10])
def test_labels_that_come_late_replace_their_periods(first, start):
    def unlabelled(rows):
        if first == "as nulls":
            return profile(rows.with_columns(y=pl.lit(None, pl.Boolean)))
        return profile(rows.drop("y"), None)

    nights = [day(number, 400) for number in range(20)]
    grown = profile(pl.concat(nights[:start])) if start else unlabelled(nights[0])
    grown = grown.update(unlabelled(pl.concat(nights[start or 1 :])))
    for rows in (pl.concat(nights[start:15]), pl.concat(nights[15:])):
        grown = reloaded(grown.update(profile(rows)))
    whole = pl.concat(nights)
    assert grown.rows == whole.height
    counts = summary_of(grown).counts_of("y")
    assert counts == dict(whole["y"].value_counts().iter_rows())
    assert verdict(day(20, 400), grown) == []
    assert verdict(day(20, 400).with_columns(y=row % 2 == 0), grown) == [
        ("prevalence_mismatch", "y")
    ]


def test_an_update_pools_only_new_periods_and_keeps_one_with_late_rows():
    rows = pl.concat([day(50).head(20), day(55)[5:], TONIGHT])
    updated = reloaded(baseline().update(profile(rows)))
    summary = summary_of(updated)
    assert summary.history.rows[[50, 55, 56]].tolist() == [
        day(50).height,
        day(55).height - 5,
        TONIGHT.height,
    ]
    assert updated.rows == baseline().rows - 5 + TONIGHT.height
    assert summary.columns["source"].levels.count == baseline().rows + TONIGHT.height


def test_update_and_without_need_a_history():
    plain = TONIGHT.imbalance.profile("y")
    for call in (lambda: plain.update(plain), lambda: plain.without([date_of(0)])):
        with pytest.raises(imb.ImbalanceError, match="time="):
            call()
    with pytest.raises(imb.ImbalanceError, match="takes a Profile"):
        baseline().update(TONIGHT)


@pytest.mark.parametrize("add", [imb.Profile.__add__, imb.Profile.update])
@pytest.mark.parametrize(
    "change", [pl.col("order_id").cast(pl.String), amount * 100, amount.cast(pl.String)]
)
def test_the_night_after_an_accepted_change_passes(add, change):
    assert verdict(TONIGHT.with_columns(change))
    grown = baseline()
    for number in range(DAYS, DAYS + 3):
        grown = reloaded(add(grown, profile(day(number).with_columns(change))))
        assert verdict(day(number + 1).with_columns(change), grown) == []


@pytest.mark.parametrize("nights", [1, 3, 5, 9, 30])
def test_an_accepted_change_of_unit_leaves_the_column_guarded(nights):
    def night(number, factor=100):
        return day(number, 400).with_columns(amount * (factor if number >= 30 else 1))

    past = baseline_of(night, range(30 + nights))
    assert verdict(night(30 + nights), past) == []
    for factor in (10, 160, 10_000):
        assert verdict(night(30 + nights, factor), past) == [CENTS]


@pytest.mark.parametrize(("form", "every"), [("%Y%m%d", 1), ("%s", 86_400), ("%s", 1)])
def test_a_history_of_dates_as_numbers_from_version_2_gates_and_grows(form, every):
    def as_numbers(rows):
        return rows.with_columns(at.dt.to_string(form).cast(pl.Int64))

    made = profile(as_numbers(pl.concat(day(number, 100) for number in range(20, 40))))
    content = json.loads(made.to_json()) | {"format_version": 2}
    starts = as_numbers(
        pl.DataFrame({"at": [datetime(2024, 1, 21) + timedelta(n) for n in range(20)]})
    )
    content["history"] |= {"every": every, "starts": starts["at"].to_list()}
    old = imb.Profile.from_json(json.dumps(content))
    tonight = as_numbers(day(40, 100))
    grown = reloaded(old + profile(tonight))
    assert grown.rows == old.rows + tonight.height
    if (form, every) == ("%s", 1):  # Periods of a second told nothing.
        assert "History of 1 period of" in repr(grown)
        return
    assert "21 periods of 'at', 2024-01-21 to 2024-02-10" in repr(grown)
    assert (verdict(tonight, old), verdict(tonight, grown)) == ([], [STALE])


def test_pieces_are_judged_like_a_frame():
    rows = TONIGHT.with_columns(where(row % 50 == 0, "amount", amount * 1000), source=None)
    reports = []
    options = {"reference": baseline(), "period": date_of(DAYS), "on_report": reports.append}
    with pytest.raises(imb.CheckError):
        Gate.of(rows.schema, "y", fail_on="error", **options).judge(InPieces(rows.iter_slices(300)))
    errors = [
        [each.message for each in report.findings if each.severity == "error"]
        for report in (reports[0], gate(rows, baseline()))
    ]
    assert errors[0] == errors[1]
    assert len(errors[0]) == 2


def test_a_baseline_that_has_lost_all_its_periods_gates_as_one_sample():
    emptied = reloaded(baseline(day, range(3)).without(map(date_of, range(3))))
    assert verdict(TONIGHT, emptied) == []
    assert verdict(TONIGHT.with_columns(amount * 100), emptied) == [CENTS]


def test_a_few_rows_are_late_before_a_whole_period_and_too_few_after_it():
    assert verdict(pl.concat([TONIGHT.gather_every(40), day(DAYS + 1)])) == []
    rows = pl.concat([TONIGHT, day(DAYS + 1).gather_every(40)])
    assert verdict(rows) == [("row_count", None)]


def test_a_rerun_without_the_labels_keeps_those_that_have_come():
    retried = reloaded(baseline().update(profile(day(55).drop("y"), None)))
    before, after = (
        {
            key: each[55]
            for key, each in summary_of(side).history.series.items()
            if key.column == "y"
        }
        for side in (baseline(), retried)
    )
    assert len(after) >= 3
    assert after == before
    again = retried.update(profile(day(55)))
    assert summary_of(again).counts_of("y") == summary_of(baseline()).counts_of("y")


def test_a_delivery_that_was_replaced_is_still_known_under_a_new_date():
    corrected = reloaded(baseline().update(profile(day(55)[3:])))
    for rows in (day(55), day(55)[3:]):
        assert verdict(rows.with_columns(at + timedelta(1)), corrected) == [STALE]
    assert verdict(day(55), corrected, period=date_of(55)) == []


def test_another_zone_joins_a_baseline_only_if_its_periods_begin_at_the_same_moments():
    in_utc = TONIGHT.with_columns(at.dt.replace_time_zone("UTC"))
    assert verdict(in_utc) == []
    assert baseline().update(profile(in_utc)) == baseline().update(profile(TONIGHT))
    in_tokyo = in_utc.with_columns(at.dt.convert_time_zone("Asia/Tokyo"))
    with pytest.raises(imb.ImbalanceError, match=r"convert_time_zone\('UTC'\)"):
        baseline().update(profile(in_tokyo))


NEW_YORK, PARIS = "America/New_York", "Europe/Paris"


def in_zone(rows, zone, then="same"):
    """Read the times as those of a zone, and then show the same moments in another, or in none."""
    moments = at.dt.replace_time_zone(zone)
    if then != "same":
        is_relabelled = None in (zone, then)
        moments = (
            at.dt.replace_time_zone(then) if is_relabelled else moments.dt.convert_time_zone(then)
        )
    return rows.with_columns(moments)


@pytest.mark.parametrize(
    ("old", "new", "every", "is_harmless"),
    [
        (NEW_YORK, "UTC", "1d", False),
        ("UTC", "Asia/Tokyo", "1d", False),
        (NEW_YORK, None, "1d", False),
        (None, PARIS, "1d", False),
        (PARIS, None, "1h", False),  # The hours begin together, but may be other hours.
        (None, PARIS, "1h", False),
        ("UTC", "Asia/Kolkata", "1h", False),  # Its hours begin at half past.
        (PARIS, "Europe/Berlin", "1d", True),
        ("UTC", "Etc/UTC", "1d", True),
        ("UTC", None, "1d", True),
        (None, "UTC", "1d", True),
        (NEW_YORK, "UTC", "1h", True),
    ],
)
def test_the_gate_stops_the_changes_of_zone_that_update_refuses(old, new, every, is_harmless):
    def profiled(rows):
        return rows.imbalance.profile(time="at", every=every)

    past = reloaded(profiled(in_zone(pl.concat(day(n, 300) for n in range(15)), old)))
    unchanged, changed = in_zone(day(15, 300), old), in_zone(day(15, 300), old, new)
    findings = changed.lazy().imbalance.audit(reference=past).findings
    if is_harmless:
        assert findings == unchanged.imbalance.audit(reference=past).findings
        assert (
            past.update(profiled(changed))
            .limits()
            .equals(past.update(profiled(unchanged)).limits())
        )
        return
    assert (findings[0].severity, findings[0].code) == ("error", "schema_mismatch")
    assert findings[0].evidence == {"time_zone": new, "reference_time_zone": old}
    with pytest.raises(imb.ImbalanceError, match=re.escape(findings[0].message)):
        past.update(profiled(changed))
    # The first expression that the remedy names puts the column right.
    remedy = re.search(r"dt\.(\w+)\('?([\w/]+)'?\)", findings[0].remedy)
    mended = getattr(at.dt, remedy[1])(None if remedy[2] == "None" else remedy[2])
    assert changed.with_columns(mended).equals(unchanged)


def test_a_model_takes_the_same_moments_in_any_zone():
    rows = in_zone(pl.concat(day(n, 300) for n in range(15)), NEW_YORK)
    trained = for_a_model(profile(rows))
    assert verdict(in_zone(day(15, 300), NEW_YORK, "UTC"), trained) == []
    assert ("schema_mismatch", "at") in verdict(in_zone(day(15, 300), NEW_YORK, None), trained)
