from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import imbalance_plugin as imb
from tests.tables import collect, in_batches, overruled, warned

# Two rows on each of 60 days, one of each class, in no order.
DAYS = pl.DataFrame({"n": np.arange(120) // 2, "y": [0, 1] * 60}).sample(120, shuffle=True, seed=0)
DAYS = DAYS.with_columns(day=date(2024, 3, 1) + pl.duration(days="n")).with_row_index("row")


def span(part):
    days = collect(part)["n"]
    assert len(days) == 2 * (days.max() - days.min() + 1)
    return days.min(), days.max()


@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
@pytest.mark.usefixtures("streaming")
@given(times=st.lists(st.integers(-9, 9), min_size=2, max_size=80), data=st.data())
@pytest.mark.usefixtures("either_batching")
def test_the_cut_is_the_nearest_one_between_timestamps(times, data):
    assume(len(set(times)) > 1)
    wanted = data.draw(st.integers(1, len(times) - 1))
    table = in_batches(pl.DataFrame({"t": np.array(times) / 4, "y": 0}))
    train, test = map(collect, table.imbalance.split("y", test_size=wanted, time="t"))
    assert train["t"].max() < test["t"].min()
    assert train.height + test.height == len(times)
    possible = [sum(t >= cut for t in times) for cut in set(times) - {min(times)}]
    assert abs(test.height - wanted) == min(abs(size - wanted) for size in possible)


@pytest.mark.parametrize(
    ("time", "gap", "last"),
    [
        (pl.col("day"), "7d", 40),
        (pl.col("day"), "36h", 46),
        (pl.col("day"), timedelta(hours=36), 46),
        (pl.col("day").cast(pl.Datetime("ns")), timedelta(7), 40),
        (pl.col("day").cast(pl.Datetime("ms")).dt.replace_time_zone("Europe/Rome"), "1mo", 16),
        (pl.col("day") - date(2024, 4, 1), timedelta(7), 40),
        (pl.col("n").cast(pl.UInt8), 7, 40),
        (pl.col("n") / 2 - 25, 3.5, 40),
    ],
    ids=lambda value: "" if isinstance(value, pl.Expr) else str(value),
)
def test_a_gap_comes_out_of_train(time, gap, last):
    train, test = DAYS.with_columns(t=time).imbalance.split("y", time="t", gap=gap)
    assert (span(train), span(test)) == ((0, last), (48, 59))


def test_named_parts_follow_one_another_and_gaps_are_null(frame):
    shares = {"train": 0.6, "valid": 0.2, "test": 0.2}
    marked = collect(frame(DAYS).imbalance.with_split("y", shares, time="day", gap="2d"))
    assert [span(marked.filter(split=name)) for name in shares] == [(0, 33), (36, 45), (48, 59)]
    assert set(marked.filter(pl.col("split").is_null())["n"]) == {34, 35, 46, 47}


@pytest.mark.parametrize("key", [None, "row"])
def test_folds_go_forward(frame, key):
    folds = frame(DAYS).imbalance.folds("y", 2, time="day", gap="3d", key=key)
    assert [tuple(map(span, fold)) for fold in folds] == [((0, 16), (20, 39)), ((0, 36), (40, 59))]
    marked = collect(frame(DAYS).imbalance.with_fold("y", 2, time="day", key=key)).sort("n")
    assert marked["fold"].to_list() == [None] * 40 + [0] * 40 + [1] * 40


def test_a_fold_column_cannot_show_a_gap():
    with overruled("gap_not_marked"):
        DAYS.imbalance.with_fold("y", time="day", gap="1d")


@pytest.mark.parametrize("gap", [None, "5d"])
def test_groups_seen_in_train_are_left_out_of_test(frame, gap):
    rng = np.random.default_rng(0)
    table = DAYS.with_columns(g=pl.col("n") + pl.Series(rng.integers(0, 25, 120)))
    table = table.with_columns(g=pl.when(pl.col("row") % 5 > 0).then("g"))
    for method in (lambda f, **o: [f.split("y", **o)], lambda f, **o: f.folds("y", 2, **o)):
        plain = method(table.imbalance, time="day", gap=gap)
        with warned("rows_left_out") as messages:
            found = method(frame(table).imbalance, time="day", gap=gap, group="g")
            found = [tuple(map(collect, pair)) for pair in found]
        dropped = 0
        for (train, test), (all_train, all_test) in zip(found, plain, strict=True):
            assert train.equals(all_train)
            assert test.equals(all_test.join(train, on="g", how="anti", maintain_order="left"))
            dropped += all_test.height - test.height
        assert f"Left out {dropped} row" in messages["rows_left_out"]


def test_a_part_that_lacks_a_class_warns(frame):
    late = frame(DAYS.with_columns(y=pl.col("n") > 25))
    with warned("class_missing_from_part") as messages:
        collect(late.imbalance.with_fold("y", 2, time="day"))
    message = messages["class_missing_from_part"]
    assert "False (52 rows) is missing from fold 1" in message
    assert "True (68 rows) is missing from the training part of fold 0" in message


def test_a_crowded_timestamp_moves_the_size_and_warns():
    with warned("size_moved"):
        test = DAYS.with_columns(t=pl.col("n").clip(0, 30)).imbalance.split("y", time="t")[1]
    assert span(test) == (30, 59)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"day": pl.when(pl.col("n") > 0).then("day")}, {}, "null in 2 rows"),
        ({"day": pl.col("n") / pl.col("n")}, {}, "null in 2 rows"),
        ({"day": datetime(2024, 1, 1)}, {}, "too few different values"),
        ({}, {"gap": "1y"}, "would be empty. The gap"),
        ({"g": 1}, {"group": "g"}, "would be empty. Each of its"),
    ],
)
def test_refusals(frame, change, options, message):
    rows = frame(DAYS.with_columns(**change)).imbalance
    for call in (lambda **o: rows.split("y", **o), lambda **o: rows.folds("y", **o)[0]):
        with pytest.raises(imb.ImbalanceError, match=message):
            collect(call(time="day", **options)[1])
