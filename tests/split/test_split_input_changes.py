"""A split says so when its input, or the way that it is named, defeats its promises."""

import itertools
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

from tests.tables import blobs, collect, source, warned

TABLE = blobs(400, 100).with_row_index("id").with_columns(customer=pl.col("id") // 2)
DIFFERENT, RENUMBERED = "parts_saw_different_rows", "ids_change_between_reads"


@pytest.fixture
def file(tmp_path):
    TABLE.head(400).write_csv(path := tmp_path / "rows.csv")
    return path


@pytest.mark.parametrize("options", [{}, {"group": "customer"}, {"time": "id"}], ids=str)
def test_a_file_that_grows_between_two_parts_warns_once(file, options):
    train, test = pl.scan_csv(file).imbalance.split("y", key="id", **options)
    train.collect()
    TABLE.write_csv(file)
    with warned(DIFFERENT):
        test.collect()
    assert sorted([*train.collect()["id"], *test.collect()["id"]]) == list(range(500))


@pytest.mark.parametrize("first", [1, 2])
@pytest.mark.parametrize("gather", [lambda parts: [p.collect() for p in parts], pl.collect_all])
def test_collecting_all_parts_again_is_quiet(file, first, gather):
    parts = pl.scan_csv(file).imbalance.split("y", key="id", group="customer")
    gather(parts[:first])
    TABLE.write_csv(file)
    assert sum(part.height for part in gather(parts)) == 500


def test_a_warning_that_is_raised_comes_again_on_a_retry(file):
    folds = pl.scan_csv(file).imbalance.folds("y", 2, key="id")
    folds[0][0].collect()
    TABLE.write_csv(file)
    for _ in range(2):
        with pytest.raises(Exception, match="saw different rows"):
            folds[0][1].collect()


@pytest.mark.parametrize(
    "change",
    [
        TABLE,
        TABLE.head(400).with_columns(pl.col("y").reverse()),
        TABLE.head(400).with_columns(pl.col("x0").reverse()),
        TABLE.tail(400),
    ],
    ids=["grown", "relabelled", "edited", "rolling"],
)
def test_a_stable_split_may_change_between_parts(file, change):
    train, test = pl.scan_csv(file).imbalance.split("y", key="id", stable=True, seed=0)
    before = train.collect()
    change.write_csv(file)
    assert set(before["id"]).isdisjoint(test.collect()["id"])


def shuffled_on_each_read(table):
    seeds = itertools.count()
    return source(lambda: table.sample(len(table), shuffle=True, seed=next(seeds)), table.schema)


@pytest.mark.parametrize("method", ["with_fold", "sample"])
def test_a_row_number_after_a_shuffle_is_no_key(method):
    rows = shuffled_on_each_read(TABLE).with_row_index("row")
    options = {"fraction": 0.5} if method == "sample" else {}
    with warned(RENUMBERED) as messages:
        getattr(rows.imbalance, method)("y", key="row", stable=True, seed=0, **options).collect()
    assert "'row'" in messages[RENUMBERED]


@pytest.mark.parametrize("stable", [True, False])
def test_other_columns_show_it_when_the_labels_do_not(stable):
    rows = shuffled_on_each_read(TABLE).sort("y").with_row_index("row")
    train, test = rows.imbalance.split("y", key="row", stable=stable, seed=0)
    with warned(RENUMBERED):
        assert set(train.collect()["id"]) & set(test.collect()["id"])


@pytest.mark.parametrize(
    "options",
    [{"key": "id"}, {"key": "name"}, {"key": "row", "group": "customer"}],
    ids=str,
)
def test_another_order_alone_is_quiet(options):
    rows = shuffled_on_each_read(TABLE).with_row_index("row")
    rows = rows.with_columns(name=pl.col("id").cast(str).cast(pl.Categorical)).drop(
        {"row"} - set(options.values())
    )
    train, test = rows.imbalance.split("y", seed=0, **options)
    assert set(train.collect()["id"]).isdisjoint(test.collect()["id"])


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
    with warned(*codes):
        collect(frame(TABLE).imbalance.with_split("y", sizes, key="id", stable=stable, seed=0))


@pytest.mark.parametrize("option", ["key", "group"])
@pytest.mark.parametrize("scale", [0, 3])
def test_a_whole_decimal_id_warns_and_both_remedies_hold(frame, option, scale):
    def folds(ids):
        table = frame(TABLE.with_columns(ids))
        marked = table.imbalance.with_fold("y", stable=True, seed=0, **{option: "id"})
        return collect(marked)["fold"].to_numpy()

    decimals = pl.col("id").cast(pl.Decimal(38, scale))
    with warned("stable_decimal_id"):
        found = folds(decimals)
    assert np.array_equal(found, folds(decimals.cast(pl.String)))
    assert np.array_equal(folds(pl.col("id")), folds(decimals.cast(pl.Int128)))
    folds(pl.col("id").cast(pl.Decimal(9, 2)) + Decimal("0.25"))
