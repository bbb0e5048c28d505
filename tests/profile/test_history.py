"""The statistics that a profile keeps of each period, how they add up, and how they are stored."""

import json
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from imbalance_plugin.audit.gate import Gate
from imbalance_plugin.drift.statistic import KINDS
from imbalance_plugin.profile import run
from imbalance_plugin.profile.profile import summary_of
from tests.audit.nights import baseline, day, days, gate, reloaded, stored, told
from tests.tables import InPieces

row = pl.int_range(pl.len())


def statistic(topic, *fields):
    return KINDS[topic](*fields)


def profile(rows, **options):
    return rows.imbalance.profile("y", time="paid_at", **options)


def test_each_period_has_the_figures_that_polars_gives(frame):
    rows = days(0, 5).with_columns(age=pl.when(row % 7 > 0).then("age"))
    history = summary_of(profile(frame(rows))).history
    oracle = {
        statistic("nulls", "age"): (pl.col("age").is_null().mean(), 1e-4),
        statistic("level", "country", "MT"): ((pl.col("country") == "MT").mean(), 1e-4),
        statistic("level", "y", True): (pl.col("y").mean(), 1e-4),
        statistic("quantile", "age", 0.5): (pl.col("age").median(), 0.5),
        statistic("size", "amount"): (pl.col("amount").log().mean().exp(), 0.5),
        statistic("correlation", "amount", "items"): (
            pl.corr("amount", "items", method="spearman"),
            0.03,
        ),
    }
    by_day = rows.group_by(pl.col("paid_at").dt.date(), maintain_order=True)
    assert history.rows.tolist() == by_day.len()["len"].to_list()
    for key, (figure, error) in oracle.items():
        expected = by_day.agg(figure=figure)["figure"].to_numpy()
        assert history.series[key] == pytest.approx(expected, abs=error), key


def test_a_sum_joins_the_periods_and_merges_one_that_both_have():
    rows = days(0, 4)
    cut = rows.height // 2 + 200
    whole, total = (
        summary_of(each).history
        for each in (profile(rows), reloaded(profile(rows[cut:])) + profile(rows[:cut]))
    )
    assert (total.starts.tolist(), total.rows.tolist()) == (
        whole.starts.tolist(),
        whole.rows.tolist(),
    )
    for key, error in [(("level", "country", "FR"), 2e-4), (("quantile", "age", 0.5), 1)]:
        assert total.series[statistic(*key)] == pytest.approx(
            whole.series[statistic(*key)], abs=error
        )


@pytest.mark.parametrize("dropped", [[], ["payment_id"]])
def test_a_period_that_is_there_twice_is_refused_and_its_late_rows_are_not(dropped):
    past, again = days(0, 10, 40).drop(dropped), day(7, 40).drop(dropped)
    month = stored(past, time="paid_at")
    with pytest.raises(imb.ImbalanceError, match="same rows for the period 2024-01-08"):
        month + profile(again.reverse())
    late = day(7, 41).drop(dropped).head(again.height)
    assert (month + profile(late)).rows == past.height + late.height


def test_histories_of_other_periods_do_not_add_up():
    for other in (profile(day(1), every="1h"), day(1).imbalance.profile("y")):
        with pytest.raises(imb.ImbalanceError, match="Make both with the same options"):
            profile(day(0)) + other


def test_only_the_latest_periods_are_kept_and_the_file_is_small():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(130 * 100, 30)).cumsum(axis=1)
    rows = pl.DataFrame(numbers).with_columns(night=row // 100, y=row % 7 == 0)
    found = stored(rows, time="night")
    assert summary_of(found).history.starts.tolist() == list(range(10, 130))
    assert found.rows == rows.height
    assert len(found.to_json()) < 500_000


def test_a_history_comes_back_whole_from_text_and_from_bytes():
    text = baseline().to_json()
    assert imb.Profile.from_json(text.encode()).to_json() == text


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content["history"]["rows"].pop(),
        lambda content: content["history"]["starts"].reverse(),
        lambda content: content["history"].update(every="often"),
        lambda content: content["history"].update(zone="Mars/Olympus"),
        lambda content: content["series"][0].__setitem__(0, "mood"),
        lambda content: content["pairs"][0].__setitem__(2, "nobody"),
    ],
)
def test_a_damaged_history_is_refused(damage):
    damage(content := json.loads(baseline().to_json()))
    with pytest.raises(imb.ImbalanceError, match="damaged"):
        imb.Profile.from_json(json.dumps(content))


def test_hours_across_a_clock_change_nanoseconds_and_huge_integers_load_whole():
    start = datetime(2024, 10, 26, 22)
    hours = pl.datetime_range(
        start, start + timedelta(hours=7), "1h", time_zone="Europe/Paris", eager=True
    )
    rows = pl.DataFrame({"hour": hours.gather(np.arange(900) % 9)}).with_columns(
        tick=(row % 3).cast(pl.Datetime("ns")), code=2**60 + row % 3, at="hour"
    )
    made = rows.imbalance.profile(segments=["hour", "tick", "code"], time="at", every="1h")
    # JavaScript reads every number as a float, and writes the whole ones without a point.
    as_floats = json.loads(made.to_json(), parse_int=lambda text: int(float(text)))
    loaded = summary_of(imb.Profile.from_json(json.dumps(as_floats)))
    assert list(loaded.columns["hour"].levels.counts.values()) == [100] * 9
    assert loaded.columns["code"].levels.counts == {2**60 + n: 300 for n in range(3)}
    assert loaded.columns["tick"].levels.count == 900
    assert loaded.history.rows.tolist() == [100] * 9


def test_a_saved_history_and_its_report_hold_no_value_of_one_person():
    salaries = np.random.default_rng(0).integers(10**8, 10**9, 400)
    # The first day has one row, and the second has five.
    night = np.maximum(np.append([0, 1, 1, 1, 1, 1], np.arange(394) // 20 + 2), 0)
    rows = pl.DataFrame({"salary": salaries, "night": night}).with_columns(
        email=pl.format("{}@example.com", row // 5), y=row % 4 == 0
    )
    made = rows.imbalance.profile("y", time="night", kinds={"salary": "whole"})
    tonight = rows.tail(20).with_columns(pl.col("salary") * 1000, night=30)
    report = gate(tonight, made)
    assert ("error", "covariate_shift", "salary") in told(report)
    saved = made.to_json() + report.to_json() + report.to_html()
    assert not [each for each in [*map(str, salaries), "@example"] if each in saved]


def test_a_table_in_pieces_has_the_same_history_and_is_gated_alike():
    rows = days(0, 14).sample(fraction=1, shuffle=True, seed=0)
    options = dict.fromkeys(["features", "kinds", "segments", "group", "weight"])
    found = run.profile(InPieces(rows.iter_slices(3000)), "y", time="paid_at", **options)
    whole, pieces = summary_of(profile(rows)).history, summary_of(found).history
    assert (pieces.rows.tolist(), pieces.marks) == (whole.rows.tolist(), whole.marks)
    for key in [("level", "country", "MT"), ("repeats", "payment_id", None), ("size", "age", None)]:
        assert pieces.series[statistic(*key)] == pytest.approx(whole.series[statistic(*key)])
    judge = Gate.of(rows.schema, "y", fail_on="error", reference=found).judge
    judge(InPieces(day(14).iter_slices(200)))
    with pytest.raises(imb.CheckError, match="stale_rows"):
        judge(InPieces(day(13).iter_slices(200)))


@pytest.mark.parametrize("time", [None, "night"])
def test_a_value_that_many_rows_of_one_customer_have_is_withheld(time):
    rows = pl.DataFrame({"customer_id": np.arange(1800) % 60}).with_columns(
        night=row // 60,
        employer=pl.when(pl.col("customer_id") == 0)
        .then(pl.lit("secret"))
        .otherwise(pl.lit("big")),
        y=pl.col("customer_id") % 4 == 0,
    )
    saved = rows.imbalance.profile("y", time=time).to_json()
    assert "big" in saved
    assert "secret" not in saved
