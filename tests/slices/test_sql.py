"""A slice's SQL selects exactly its rows, in Polars and in DuckDB, for any names and values."""

import warnings
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

import imbalance_plugin as imb
from imbalance_plugin.slices.binning import by_cuts, by_levels
from imbalance_plugin.slices.conditions import Slice

AWKWARD = st.text(st.sampled_from("'\"\\%_;-* \n\0.^$aé名"), max_size=6) | st.text(max_size=6)
MOMENTS = st.datetimes(datetime(1700, 1, 1), datetime(2200, 1, 1))
VALUES = {
    pl.String(): AWKWARD,
    pl.Categorical(): AWKWARD,
    pl.Boolean(): st.booleans(),
    pl.Int8(): st.integers(-128, 127),
    pl.Int64(): st.integers(-(2**63), 2**63 - 1),
    pl.UInt64(): st.integers(0, 2**64 - 1),
    pl.Float32(): st.floats(width=32),
    pl.Float64(): st.floats(),
    pl.Decimal(30, 4): st.decimals(Decimal(-(10**24)), Decimal(10**24), places=4),
    pl.Date(): st.dates(date(1, 1, 1)),
    pl.Time(): st.times(),
    pl.Datetime("ns"): MOMENTS,
    pl.Datetime("ms"): MOMENTS,
    pl.Datetime("us", "Asia/Kolkata"): MOMENTS,
    pl.Duration("us"): st.timedeltas(timedelta(days=-9), timedelta(days=900)),
}


def selected_by_polars(table, sql):
    return table.select(pl.sql_expr(sql).fill_null(False).alias("holds")).to_series().to_list()


def selected_by_duckdb(table, sql):
    arrow = table.to_arrow()  # noqa: F841  DuckDB finds it by its name.
    return [bool(each) for (each,) in duckdb.execute(f"SELECT {sql} FROM arrow").fetchall()]


def as_series(values, dtype):
    if getattr(dtype, "time_zone", None):
        return pl.Series(values, dtype=pl.Datetime("us")).dt.convert_time_zone(dtype.time_zone)
    return pl.Series(values, dtype=dtype)


def check_conditions(values):
    table = values.to_frame("v")
    is_ordered = values.dtype.is_numeric() or values.dtype.is_temporal()
    column = (by_cuts if is_ordered else by_levels)("v", values)
    runs = [*zip(column.runs.starts.tolist(), column.runs.stops.tolist(), strict=True)]
    for start, stop in runs[:: len(runs) // 6 + 1] + runs[-3:]:
        found = Slice((column.condition(start, stop),))
        searched = ((column.codes >= start) & (column.codes < stop)).tolist()
        assert found.holds_in(table).tolist() == searched, found.sql
        assert selected_by_polars(table, found.sql) == searched, found.sql
        assert selected_by_duckdb(table, found.sql) == searched, found.sql


@pytest.mark.parametrize("dtype", VALUES, ids=str)
@given(data=st.data())
def test_each_condition_selects_the_rows_that_were_searched(dtype, data):
    values = data.draw(st.lists(VALUES[dtype], min_size=2, max_size=6))
    check_conditions(as_series([*values, None] * 5, dtype))


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64, pl.Int64])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e4, 1e17])
def test_rounded_cuts_select_the_rows_that_were_searched(dtype, scale):
    numbers = np.random.default_rng(0).normal(size=1000).round(2) * scale
    check_conditions(pl.Series(numbers).cast(dtype))


@given(names=st.lists(AWKWARD, min_size=2, max_size=2, unique_by=str.casefold), level=AWKWARD)
@example(names=['a"b', "x' OR 1=1 --"], level="'; DROP TABLE t; --")
@example(names=["*", "^a.*$"], level="")
def test_a_reported_slice_selects_its_rows_for_any_names(names, level):
    assume("bad" not in map(str.casefold, names))
    rng = np.random.default_rng(0)
    is_level, number = rng.random(600) < 0.4, rng.normal(size=600)
    columns = [level if each else f"{level}?" for each in is_level], number
    table = pl.DataFrame([pl.Series(n, x) for n, x in zip(names, columns, strict=True)])
    table = table.hstack([pl.Series("bad", is_level & (number > 0))])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", imb.ImbalanceWarning)
        found = table.imbalance.slices("bad")
    assert found.height or [each.message.code for each in caught] == ["features_left_out"]
    for sql, rows in found.select("slice", "rows").rows():
        assert sum(selected_by_polars(table, sql)) == rows
        # Arrow cannot pass on a name with NUL. No slice names such a column.
        usable = table[[name for name in table.columns if name and "\0" not in name]]
        assert sum(selected_by_duckdb(usable, sql)) == rows


@pytest.mark.parametrize(
    ("values", "sql"),
    [
        ([1.5, float("nan"), 2.5], "\"v\" = CAST('NaN' AS DOUBLE)"),
        (["a", "it's", "c"], "\"v\" = 'it''s'"),
        ([1, None, 2], '"v" IS NULL'),
        ([date(2024, 1, day) for day in (1, 2, 3)], "\"v\" = DATE '2024-01-02'"),
        ([time(1), time(0), time(2)], "CAST(\"v\" AS TIME) <= TIME '00:00:00'"),
    ],
)
def test_how_a_value_is_written(values, sql):
    table = pl.DataFrame({"v": values * 100, "bad": [False, True, False] * 100})
    assert table.imbalance.slices("bad", group=False)["slice"].to_list() == [sql]
