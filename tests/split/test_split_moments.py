"""``at=``, and ``gap=`` as the moment at which each label became known."""

import pickle
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from imbalance_plugin.sklearn import Splitter
from tests.tables import collect, warned

RNG = np.random.default_rng(0)
# Four rows on each of 60 days, whose labels arrive up to 14 days later.
ROWS = (
    pl.DataFrame({"n": np.arange(240) // 4, "y": [0, 1] * 120, "delay": RNG.integers(0, 15, 240)})
    .sample(240, shuffle=True, seed=0)
    .with_columns(day=date(2024, 3, 1) + pl.duration(days="n"))
    .with_columns(known=pl.col("day") + pl.duration(days="delay"))
    .with_row_index("row")
)
CUT = date(2024, 4, 18)  # Day 48, where a fifth of the rows is left.
N, KNOWN = pl.col("n"), pl.col("n") + pl.col("delay")

FORMS = {
    "date": lambda day: day,
    "nanoseconds": lambda day: day.cast(pl.Datetime("ns")),
    "zoned": lambda day: day.cast(pl.Datetime("ms")).dt.replace_time_zone("UTC"),
    "text": lambda day: day.cast(pl.String),
    "offset": lambda day: day.dt.to_string("%Y-%m-%dT02:00:00+02:00"),
    "yyyymmdd": lambda day: day.dt.to_string("%Y%m%d").cast(pl.Int32),
    "epoch": lambda day: day.dt.epoch("s"),
}


def rows(*parts):
    return [collect(part)["row"].to_list() for part in parts]


def where(*conditions):
    return rows(*map(ROWS.filter, conditions))


@pytest.mark.parametrize("form", FORMS)
def test_at_and_the_column_may_each_have_any_form(form):
    table = ROWS.with_columns(t=FORMS[form](pl.col("day")))
    moments = [CUT, "2024-04-18", 20240418, 1713398400, np.datetime64("2024-04-18")]
    moments += [datetime(2024, 4, 18, tzinfo=UTC), datetime(2024, 4, 17, 0, 0, 1)]
    for at in moments:
        assert rows(*table.imbalance.split("y", time="t", at=at)) == where(N < 48, N >= 48)


@pytest.mark.parametrize("dtype", [pl.UInt8, pl.UInt64, pl.Float32, pl.Decimal(9, 2), pl.Int128])
@pytest.mark.parametrize("at", [48, 47.2])
def test_at_and_label_times_as_plain_numbers(frame, dtype, at):
    table = frame(ROWS.with_columns(t=N.cast(dtype)))
    parts = table.imbalance.split("y", time="t", at=at, gap=KNOWN)
    assert rows(*parts) == where(KNOWN < 48, N >= 48)


def test_at_may_give_test_any_size():
    assert rows(*ROWS.imbalance.split("y", time="n", at=10)) == where(N < 10, N >= 10)


def test_a_gap_is_counted_back_from_at():
    table = ROWS.filter(~N.is_between(45, 47))
    parts = table.imbalance.split("y", time="day", at="2024-04-15", gap="5d")
    assert rows(*parts) == where(N < 40, N >= 48)


@pytest.mark.parametrize("zone", ["Europe/Rome", "America/Santiago"])
def test_a_day_starts_at_midnight_in_the_zone_of_the_column(zone):
    """Santiago's clocks skipped that midnight."""
    hours = pl.datetime_range(datetime(2024, 9, 4), datetime(2024, 9, 9), "1h", eager=True)
    table = pl.DataFrame({"t": hours.dt.convert_time_zone(zone), "y": 0})
    table = table.filter(pl.col("t").dt.day().is_between(4, 8))
    train, test = table.imbalance.split("y", time="t", at="2024-09-08")
    assert (train["t"].dt.day().max(), test["t"].dt.day().min()) == (7, 8)


@pytest.mark.parametrize("form", FORMS)
def test_train_has_the_labels_that_were_known_before_test(form):
    for other in FORMS.values():
        table = ROWS.with_columns(t=FORMS[form](pl.col("day")), known=other(pl.col("known")))
        parts = table.imbalance.split("y", time="t", gap="known")
        assert rows(*parts) == where(KNOWN < 48, N >= 48)


def test_a_label_with_only_a_day_may_arrive_at_the_end_of_it():
    table = ROWS.with_columns(t=pl.col("day").cast(pl.Datetime) + timedelta(hours=12))
    assert rows(*table.imbalance.split("y", time="t", gap="known")) == where(KNOWN < 48, N >= 48)


def test_each_part_and_fold_has_its_own_cut(frame):
    gap = pl.col("day") + pl.duration(days="delay")
    folds = frame(ROWS).imbalance.folds("y", 2, time="day", gap=gap)
    expected = [where(KNOWN < 20, N.is_between(20, 39)), where(KNOWN < 40, N >= 40)]
    assert [rows(*fold) for fold in folds] == expected
    splitter = pickle.loads(pickle.dumps(Splitter(2, time="day", gap=gap)))
    found = splitter.split(ROWS.drop("y").to_pandas(), ROWS["y"])
    assert [[part.tolist() for part in fold] for fold in found] == expected

    shares = {"train": 0.6, "valid": 0.2, "test": 0.2}
    marked = collect(frame(ROWS).imbalance.with_split("y", shares, time="day", gap=gap))
    assert rows(*(marked.filter(split=name) for name in shares)) == where(
        KNOWN < 36, (N >= 36) & (KNOWN < 48), N >= 48
    )


def test_an_expression_may_read_the_target(frame):
    gap = pl.when(pl.col("y") == 1).then("known").otherwise(pl.col("day").dt.offset_by("20d"))
    train, _ = frame(ROWS).imbalance.split("y", time="day", gap=gap)
    assert rows(train) == where(pl.when(pl.col("y") == 1).then(KNOWN < 48).otherwise(N < 28))


@pytest.mark.parametrize(("form", "none"), [("date", None), ("text", "n/a"), ("yyyymmdd", 0)])
def test_a_label_without_a_time_is_not_known_yet(frame, form, none):
    has_time = pl.col("row") % 7 > 0
    known = pl.when(has_time).then(FORMS[form](pl.col("known"))).otherwise(pl.lit(none))
    with warned("rows_left_out") as messages:
        table = frame(ROWS.with_columns(known=known))
        found = rows(*table.imbalance.split("y", time="day", gap="known"))
    assert found == where(has_time & (KNOWN < 48), N >= 48)
    assert f"null in {ROWS.filter(~has_time, N < 48).height} rows" in messages["rows_left_out"]


def test_compare_trains_on_known_labels_and_not_on_their_times():
    table = ROWS.select("y", "day", "known", x=pl.col("y") + pl.Series(RNG.normal(size=240)))
    options = {"model": "naive_bayes", "candidates": ["class_weights"], "k": 2, "seed": 0}
    winner = table.imbalance.compare("y", time="day", gap="known", **options).fit()
    assert list(winner.features) == ["x"]
    trained = [train.tolist() for train, _ in winner.folding.rows(table, table["y"], 2)]
    assert trained == where(KNOWN < 20, KNOWN < 40)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": CUT, "test_size": 0.2}, "Pass one of them"),
        ({"at": CUT, "time": None}, "at= needs time="),
        ({"at": "04/05/2024"}, "year first"),
        ({"at": "2024-02-31"}, "one moment"),
        ({"at": 48}, "holds dates"),
        ({"at": [CUT]}, "one moment"),
        ({"at": pl.lit(CUT)}, "one moment"),
        ({"at": CUT, "time": "n"}, "holds numbers"),
        ({"at": True, "time": "n"}, "holds numbers"),
        ({"at": float("nan"), "time": "n"}, "one moment"),
        ({"at": float("inf"), "time": "n"}, "'test' would be empty"),
        ({"at": "2024-03-01"}, "'train' would be empty"),
        ({"gap": "knwon"}, "Did you mean 'known'"),
        ({"gap": pl.col("knwon")}, "Did you mean 'known'"),
        ({"gap": "y"}, "names the target"),
        ({"gap": "delay"}, "add it to the row's time"),
        ({"gap": "delay", "time": "n"}, "seems to be a delay"),
        ({"gap": pl.duration(days="delay")}, "gives durations"),
        ({"gap": pl.col("known").max().over("y")}, "that row alone"),
        ({"gap": pl.max_horizontal(pl.selectors.date())}, "name each column"),
        ({"gap": pl.col("delay") > 3}, "gives Boolean"),
        ({"gap": pl.col("known").dt.to_string("%d/%m/%Y")}, "gap: column"),
        ({"gap": pl.col("known").dt.offset_by("1y")}, "none of its labels"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        ROWS.imbalance.split("y", **{"time": "day"} | options)
