"""With ``key=``, the same rows are chosen from night to night."""

import numpy as np
import polars as pl
import pytest

import imbalance_plugin as imb
from imbalance_plugin.sklearn import Sampler
from tests.tables import blobs, collect, sizes

TABLE = blobs(3000, 200, 70).with_columns(
    id=pl.format("row {}", pl.int_range(pl.len())), shop=pl.int_range(pl.len()) % 3
)


def ids(rows):
    return sorted(collect(rows)["id"])


@pytest.mark.parametrize("method", ["undersample", "oversample"])
@pytest.mark.parametrize("options", [{}, {"by": "shop", "balance": 0.3}], ids=str)
def test_order_does_not_matter_and_counts_are_exact(frame, resize, method, options):
    expected = getattr(TABLE.imbalance, method)("y", key="id", **options)
    assert sizes(expected) == sizes(getattr(TABLE.imbalance, method)("y", **options))
    resize(held_values=100)
    shuffled = frame(TABLE.sample(fraction=1, shuffle=True, seed=0))
    assert ids(getattr(shuffled.imbalance, method)("y", key="id", **options)) == ids(expected)
    assert ids(getattr(TABLE.imbalance, method)("y", key="id", seed=1, **options)) != ids(expected)


def test_one_percent_more_rows_change_at_most_three_percent():
    table = blobs(100_000, 2000).with_row_index("id")
    for seed in range(3):
        before, after = (
            set(rows.imbalance.undersample("y", key="id", seed=seed)["id"])
            for rows in (table.head(101_000), table)
        )
        assert len(before ^ after) <= 0.03 * len(before)


def test_a_row_leaves_only_for_a_new_one():
    before, after = (
        set(rows.imbalance.undersample("y", counts=50, key="id")["id"])
        for rows in (TABLE.head(3000), TABLE)
    )
    assert after - before
    assert after - before <= set(TABLE["id"][3000:])


def test_copies_are_even_and_stay_when_more_are_wanted():
    fewer, more = (
        TABLE.imbalance.oversample("y", counts={1: size}, key="id")
        .filter(y=1)["id"]
        .unique_counts()
        for size in (450, 460)
    )
    assert (fewer.min(), fewer.max()) == (2, 3)
    assert sorted(more - fewer) == [0] * 190 + [1] * 10


def test_each_row_is_equally_likely_to_stay():
    table = pl.DataFrame({"id": range(150), "y": [0] * 100 + [1] * 50})
    kept = [table.imbalance.undersample("y", key="id", seed=seed)["id"] for seed in range(200)]
    assert np.bincount(pl.concat(kept))[:100] == pytest.approx(100, abs=4 * np.sqrt(50))


@pytest.mark.parametrize("method", ["undersample", "oversample"])
@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
def test_a_group_gets_the_same_rows_among_few_groups_and_many(method):
    table = TABLE.with_columns(shop=pl.int_range(pl.len()) % 150, y=pl.col("x0") > 0.7)
    few = pl.col("shop") < 20
    among_many = getattr(table.imbalance, method)("y", by="shop", key="id").filter(few)
    assert ids(among_many) == ids(
        getattr(table.filter(few).imbalance, method)("y", by="shop", key="id")
    )


def test_a_plugin_can_follow_the_key():
    class HalfByKey(imb.Strategy):
        effect, needs, follows_key = "clean", "counts", True

        def edits(self, task):
            for code in (0, 1):
                yield from map(imb.Keep, task.draw(code, task.counts[code] // 2))

    expected = TABLE.imbalance.undersample("y", counts=1500, key="id").filter(y=0)
    assert ids(TABLE.reverse().imbalance.resample("y", HalfByKey(), key="id").filter(y=0)) == ids(
        expected
    )


def test_a_chain_and_a_sampler_follow_the_key():
    chain = imb.Chain("random_under", "random_over")
    expected = TABLE.imbalance.resample("y", chain, counts=150, key="id")
    rows = TABLE.reverse()
    found, _ = Sampler(chain, counts=150, key="id").fit_resample(rows.drop("y"), rows["y"])
    assert ids(found) == ids(expected)


@pytest.mark.parametrize(
    ("strategy", "key", "message"),
    [
        ("smote", "id", "cannot choose its rows by key"),
        (imb.Chain("random_over", "random_under"), "id", "repeat the keys"),
        ("random_under", "shop", "must be unique"),
        ("random_under", "x0", "cannot serve as an id"),
    ],
)
def test_refusals(frame, strategy, key, message):
    with pytest.raises(imb.ImbalanceError, match=message):
        collect(frame(TABLE).imbalance.resample("y", strategy, key=key))
