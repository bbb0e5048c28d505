"""``pl.col(...).imbalance.lump`` merges the classes that have few rows."""

from datetime import date

import polars as pl
import pytest

import imbalance_plugin as imb

DAYS = [date(2024, 1, day) for day in (1, 2, 3)]


@pytest.mark.parametrize(
    ("labels", "dtype", "other", "keeps_dtype"),
    [
        ("ab", pl.String, "other", True),
        ("ab", pl.Categorical, "other", True),
        ("ab", pl.Enum(["a", "b", "other"]), "other", True),
        ("ab", pl.Enum(["a", "b"]), "other", False),
        ("ab", pl.String, 0, False),
        ((1, 2), pl.Int8, -1, True),
        ((1, 2), pl.UInt8, -1, False),
        ((1, 2), pl.Int64, 0.5, False),
        ((1, 2), pl.Int64, "9", False),
        ((1, 2), pl.Int64, None, True),
        ((1.0, 2.0), pl.Float32, -1, True),
        (DAYS[:2], pl.Date, DAYS[2], True),
    ],
)
def test_the_dtype_stays_if_it_can_hold_the_new_label(frame, labels, dtype, other, keeps_dtype):
    common, rare = labels
    table = pl.DataFrame({"y": pl.Series([common, common, rare, None], dtype=dtype)})
    found = frame(table).with_columns(pl.col("y").imbalance.lump(2, other)).lazy().collect()["y"]
    expected = [common, common, other] if keeps_dtype else [str(common), str(common), str(other)]
    assert (found.to_list(), found.dtype) == (
        [*expected, None],
        dtype if keeps_dtype else pl.String,
    )


def test_it_counts_within_a_group_and_checks_its_options():
    table = pl.DataFrame({"g": [1, 1, 2], "y": ["a", "a", "a"]})
    lumped = pl.col("y").imbalance.lump(2).over("g")
    assert table.select(lumped)["y"].to_list() == ["a", "a", "other"]
    with pytest.raises(imb.ImbalanceError, match="min_count"):
        pl.col("y").imbalance.lump(0.05)
    with pytest.raises(imb.ImbalanceError, match="other= must be one label"):
        pl.col("y").imbalance.lump(2, ["x"])
