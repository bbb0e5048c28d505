from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from imbalance_plugin.columns.bins import Bins
from tests.tables import every_dtype

TABLE = every_dtype(200)


def numbers(values, cuts):
    table = pl.DataFrame({"^v.*$": values})
    bins = Bins.of(table.schema, "^v.*$", cuts)
    found = table.select(bins.number()).to_series()
    assert (found.name, found.dtype) == ("^v.*$", pl.UInt32)
    assert bins.numbers(values).to_list() == found.to_list()
    return found.to_list()


@pytest.mark.parametrize(
    "name", [n for n, dtype in TABLE.schema.items() if dtype.is_numeric() or dtype.is_temporal()]
)
def test_a_bin_holds_its_upper_edge_in_every_dtype(name):
    values = [value if value == value else None for value in TABLE[name]]
    cuts = sorted(set(values) - {None})[::17]
    expected = [None if value is None else sum(value > cut for cut in cuts) for value in values]
    assert numbers(TABLE[name], cuts) == expected
    limits = Bins.of(TABLE.schema, name, cuts).limits()
    assert limits.rows() == list(zip([None, *cuts], [*cuts, None], strict=True))
    assert limits.dtypes == [TABLE.schema[name]] * 2


@pytest.mark.parametrize(
    ("values", "dtype", "cuts", "expected"),
    [
        ([-1, 0, 1], pl.Int8, [-0.5, 0.5], [0, 1, 2]),
        ([0, 255], pl.UInt8, [-5, -1, 1000], [2, 2]),
        ([0.1, 0.2], pl.Float32, [0.1], [0, 1]),
        ([-np.inf, -0.0, 0.0, np.inf], pl.Float64, np.array([0]), [0, 0, 0, 1]),
        ([Decimal("0.30"), Decimal("0.31")], pl.Decimal(3, 2), [-99, 0.3, 99], [1, 2]),
        ([date(2024, 1, 1), date(2024, 1, 2)], pl.Date, [datetime(2024, 1, 1, 12)], [0, 1]),
        (
            [datetime(2023, 12, 31, 23, minute, tzinfo=UTC) for minute in (0, 1)],
            pl.Datetime("ms", "Europe/Rome"),
            [date(2024, 1, 1)],
            [0, 1],
        ),
    ],
)
def test_a_cut_point_need_not_be_a_value_of_the_dtype(values, dtype, cuts, expected):
    assert numbers(pl.Series(values, dtype=dtype), cuts) == expected


def test_bins_are_named_by_number_and_range():
    assert Bins.of(TABLE.schema, "i64", [0, 1000]).names() == [
        "bin 0 (up to 0)",
        "bin 1 (above 0, up to 1000)",
        "bin 2 (above 1000)",
    ]


@pytest.mark.parametrize(
    ("name", "cuts", "message"),
    [
        ("text", [0], "'text' is not one"),
        ("f64", 10, "list of cut points; got 10"),
        ("f64", [], "list of cut points"),
        ("f64", "0", "list of cut points"),
        ("f64", [1, 0], "must rise"),
        ("f64", [1, 1.0], "none repeated"),
        ("f64", [0, np.inf], "open already"),
        ("f64", [np.nan], "finite numbers"),
        ("f64", [True], "finite numbers"),
        ("day", [5], "dates or datetimes"),
        ("day", [datetime(2024, 1, 1, tzinfo=UTC)], "time zone only if"),
        ("wait", [time(1)], "timedeltas"),
        ("clock", [timedelta(1)], "times of day"),
    ],
)
def test_bad_cut_points_are_refused(name, cuts, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        Bins.of(TABLE.schema, name, cuts)
