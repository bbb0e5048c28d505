"""The control limits: what widens them, what does not, and what they follow."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from benchmarks.gate_year import replay_year
from imbalance_plugin.drift.limits import _slot_medians
from tests.audit.nights import gate, reloaded, told
from tests.drift.orders import (
    DAYS,
    amount,
    at,
    baseline,
    baseline_of,
    date_of,
    day,
    profile,
    row,
    source,
    verdict,
    where,
)

ROWS, CENTS = ("row_count", None), ("covariate_shift", "amount")


def holidays(number):
    return day(number, 200 if number in (9, 33) else 2000)


def incidents(number):
    rows = day(number)
    return pl.concat([rows.with_columns(amount * 100)] * 2) if number in (9, 33) else rows


def monthly_peaks(number):
    is_first = date_of(number).day == 1
    return day(number, 8000 if is_first else 2000).with_columns(amount * (1 + 4 * is_first))


@pytest.mark.parametrize("make", [holidays, incidents, monthly_peaks])
def test_odd_periods_do_not_widen_the_limits(make):
    past, tonight = baseline_of(make), day(DAYS)
    assert verdict(tonight, past) == []
    assert verdict(tonight.gather_every(10), past) == [ROWS]
    assert verdict(pl.concat([tonight, tonight]), past) == [ROWS]
    for factor in (100, 1.3):
        assert verdict(tonight.with_columns(amount * factor), past) == [CENTS]


def test_each_weekday_has_its_own_values():
    def night(number):
        rows = day(number).with_columns(amount * (3 if number % 7 > 4 else 1))
        return rows.filter(source != "shop") if number % 7 == 6 else rows

    past, wednesday = baseline_of(night), night(DAYS + 2)
    assert [verdict(night(DAYS + number), past) for number in range(7)] == [[]] * 7
    assert verdict(wednesday.filter(source != "shop"), past) == [("covariate_shift", "source")]
    assert verdict(wednesday.with_columns(amount * 2), past) == [CENTS]
    assert verdict(night(DAYS + 5).with_columns(amount * 1.25), past) == [CENTS]


def test_an_hourly_gate_knows_a_quiet_saturday():
    def night(number):
        rows = day(number, 500 if number % 7 > 4 else 2500)
        seconds = np.random.default_rng(number).integers(86_400, size=rows.height)
        return rows.with_columns(at.dt.truncate("1d") + pl.duration(seconds=pl.Series(seconds)))

    past = baseline_of(night, range(33), every="1h")
    assert "History of 672 periods" in repr(past)
    for hour in (3, 12):
        saturday = night(33).filter(at.dt.hour() == hour)
        assert verdict(saturday, past) == []
    assert verdict(saturday.with_columns(at + timedelta(2)), past) == [ROWS]


@pytest.mark.parametrize("days", [28, 60])
def test_a_column_that_keeps_getting_new_values_may_get_another(days):
    def night(number):
        return day(number, 500).with_columns(
            version=pl.format("1.{}", (number - row % 3) // 10 + 5),
            batch_id=1000 + 3 * number + row % 3,
            month=at.dt.strftime("%B"),
        )

    past = baseline_of(night, range(days))
    for number in range(days, days + 12, 2):
        assert verdict(night(number), past) == []
    assert verdict(night(days).with_columns(version=None), past) == [("covariate_shift", "version")]


def test_a_batch_id_that_is_new_in_each_table_is_no_shift_without_a_history():
    past = pl.concat(day(n).with_columns(batch_id=100 + n) for n in range(3))
    assert verdict(day(3).with_columns(batch_id=103), reloaded(past.imbalance.profile("y"))) == []


def test_one_booking_with_two_babies_passes():
    def night(number):
        return day(number, 40).with_columns(babies=(row == number % 90).cast(pl.Int64))

    past, rows = baseline_of(night), night(DAYS).with_columns(where(row == 0, "babies", 2))
    assert verdict(rows, past) == []
    assert rows.imbalance.quarantine("y", reference=past)[1].is_empty()


def test_amounts_that_creep_up_pass_each_night_and_are_warned_of():
    def night(number):
        return day(number, 500).with_columns((amount * 1.03 ** max(0, number - 28)).round(2))

    found = {
        number: told(gate(night(number), baseline_of(night, range(number))))
        for number in (30, 36, 44, 60, 88)
    }
    drift = [("warning", "slow_drift", "amount")]
    assert found == {30: [], 36: [], 44: [], 60: drift, 88: drift}


def test_the_table_of_limits_is_what_the_gate_applies():
    limits, tonight = baseline().limits(), day(DAYS, 4000)
    assert limits.columns == ["column", "statistic", "usual", "low", "high"]
    assert limits.select((pl.col("low") <= pl.col("high")).all()).item()
    *_, usual, low, high = limits.filter(statistic="rows").row(0)
    assert usual == pytest.approx(2000, rel=0.05)
    for rows, found in [(low - 2, [ROWS]), (low + 2, []), (high - 2, []), (high + 2, [ROWS])]:
        assert verdict(tonight.sample(round(rows), seed=0), baseline()) == found
    assert limits.filter(column="amount", statistic="negative").row(0)[2:] == (0, 0, 0)
    share = limits.filter(column="source", statistic="level app")["usual"].item()
    assert share == pytest.approx(0.3, abs=0.02)


def test_the_median_of_the_others_in_a_slot():
    rng = np.random.default_rng(0)
    values, slots = rng.integers(9, size=(5, 30)).astype(float), rng.integers(4, size=30)
    values[rng.random(values.shape) < 0.1] = np.nan
    _, others = _slot_medians(values, slots)
    for line, place in np.argwhere(np.isfinite(values)):
        is_other = (slots == slots[place]) & (np.arange(30) != place)
        assert others[line, place] == np.nanmedian(values[line, is_other])


@pytest.mark.slow
def test_the_gate_is_as_sharp_in_december_as_in_february():
    months = replay_year(rows=1000, probed_months=(2, 12), step=14)
    assert months[2].stopped >= 0.9
    assert months[12].stopped >= months[2].stopped - 0.03  # One of December's 36 breakages.
    assert sum(each.false_alarms for each in months.values()) <= 1


def test_a_quiet_day_that_passed_does_not_let_a_shorter_one_pass():
    low = baseline().limits().filter(statistic="rows")["low"].item()
    quiet = day(DAYS).sample(round(1.02 * low), seed=0)
    assert verdict(quiet) == []
    short = day(DAYS + 1).sample(round(0.9 * low), seed=0)
    assert verdict(short, baseline().update(profile(quiet))) == [("row_count", None)]


def test_a_holiday_lets_short_days_pass_only_while_it_is_the_latest():
    holiday, short = (day(number).gather_every(2) for number in (DAYS, DAYS + 2))
    accepted = baseline().update(profile(holiday))
    assert verdict(short, accepted) == []
    assert verdict(short, accepted.update(profile(day(DAYS + 1)))) == [("row_count", None)]
