"""A split says so when its input, or the way that it is named, defeats its promises."""

import itertools
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from tests.tables import blobs, collect, overruled, source

TABLE = blobs(400, 100).with_row_index("id").with_columns(customer=pl.col("id") // 2)
DIFFERENT, RENUMBERED = "parts_saw_different_rows", "ids_change_between_reads"


@pytest.fixture
def file(tmp_path):
    TABLE.head(400).write_csv(path := tmp_path / "rows.csv")
    return path


def shuffled_on_each_read(table):
    seeds = itertools.count()
    return source(lambda: table.sample(len(table), shuffle=True, seed=next(seeds)), table.schema)


@pytest.mark.parametrize(
    ("names", "stable", "codes"),
    [
        (["test", "train"], True, ["stable_part_order"]),
        (["Test", "Training", "Valid"], True, ["stable_part_order"]),
        (["test", "train"], False, []),
        (["train", "valid"], True, []),
        (["valid", "train"], True, []),
        (["control", "treated"], True, []),
    ],
)
def test_stable_parts_in_alphabetical_order(frame, names, stable, codes):
    sizes = dict.fromkeys(names, 1 / len(names))
    with overruled(*codes):
        collect(frame(TABLE).imbalance.with_split("y", sizes, key="id", stable=stable, seed=0))


@pytest.mark.parametrize("option", ["key", "group"])
@pytest.mark.parametrize("scale", [0, 3])
def test_a_whole_decimal_id_warns_and_both_remedies_hold(frame, option, scale):
    def folds(ids):
        table = frame(TABLE.with_columns(ids))
        marked = table.imbalance.with_fold("y", stable=True, seed=0, **{option: "id"})
        return collect(marked)["fold"].to_numpy()

    decimals = pl.col("id").cast(pl.Decimal(38, scale))
    with overruled("stable_decimal_id"):
        found = folds(decimals)
    assert np.array_equal(found, folds(decimals.cast(pl.String)))
    assert np.array_equal(folds(pl.col("id")), folds(decimals.cast(pl.Int128)))
    folds(pl.col("id").cast(pl.Decimal(9, 2)) + Decimal("0.25"))
