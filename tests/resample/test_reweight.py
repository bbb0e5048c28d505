"""The weights that undo a resample."""

import math

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
from imbalance_plugin.table.exact_sums import added_sums, exact_sums, subtotal
from tests.plugins.test_contract import strategy_of
from tests.tables import blobs, collect, overruled, source, warned

W = "sample_weight"


@pytest.fixture(scope="module")
def table():
    """Two groups and a third with one class, unlabelled rows, and weights of many sizes."""
    rows = blobs(500, 130, 9).with_row_index("id")
    return rows.with_columns(
        pl.col("y").replace(2, None),
        g=pl.when(pl.col("x0") < -1.5, y=0).then(2).otherwise(pl.col("id") % 2),
        sample_weight=(3 * pl.col("x1")).exp(),
    )


def totals(rows):
    weight = pl.col(W).sum() if W in rows.columns else pl.len().cast(float).alias(W)
    return rows.group_by("g", "y").agg(weight).sort("g", "y")


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "strategy", ["random_under", "smote", "tomek", "cluster_centroids", "smote_enn"]
)
def test_each_class_of_each_group_weighs_what_it_did(frame, table, strategy, weighted):
    table = table if weighted else table.drop(W)
    options = {"by": "g", "reweight": True, "seed": 0}
    with warned("null_labels", "single_class_groups"):
        result = collect(frame(table).imbalance.resample("y", strategy, **options))
        assert result.equals(table.imbalance.resample("y", strategy, **options))
    assert_frame_equal(totals(result), totals(table), rel_tol=1e-12)
    factor = pl.col(W) / (table[W][result["id"]] if weighted else 1)
    spread = result.with_columns(f=factor).group_by("g", "y").agg(pl.max("f") / pl.min("f"))
    assert spread["f"].to_numpy() == pytest.approx(1, rel=1e-12)


def test_totals_hold_if_each_read_has_another_order(streaming):
    table = blobs(500, 60).with_columns(g=0, sample_weight=pl.col("x0").exp())
    orders = iter(range(99))
    frame = source(lambda: table.sample(fraction=1, shuffle=True, seed=next(orders)), table.schema)
    result = frame.imbalance.undersample("y", reweight=True).collect()
    assert_frame_equal(totals(result), totals(table), rel_tol=1e-12)


def test_the_weight_alone_can_be_selected(frame):
    result = frame(blobs(240, 60)).imbalance.undersample("y", reweight=True).select(W)
    assert sorted(collect(result)[W]) == [1] * 60 + [4] * 60


@pytest.mark.parametrize("needs", ["counts", "batches", "all"])
def test_a_strategys_weights_set_the_proportions(frame, needs):
    def edits(task):
        rows = task.rows(1)
        yield imb.Keep(rows[[200, 7]], [3, 2])
        yield imb.Keep(rows[[0]])

    table = blobs(60, 300).with_row_index("id").with_columns(sample_weight=pl.col("id") + 1)
    large = table.filter(y=1)
    strategy = strategy_of(edits, "shrink", needs)
    for rows, own in [(table, large[W].to_numpy()), (table.drop(W), np.ones(300))]:
        result = frame(rows).imbalance.resample("y", strategy, counts={1: 3}, reweight=True)
        kept = collect(result).filter(y=1)
        expected = own[[0, 7, 200]] * [1, 2, 3]
        assert kept["id"].equals(large["id"][[0, 7, 200]])
        assert kept[W].to_numpy() == pytest.approx(expected * own.sum() / expected.sum())
    with overruled("weights_dropped"):
        collect(frame(table.drop(W)).imbalance.resample("y", strategy, counts={1: 3}))


@pytest.mark.parametrize(
    ("weight", "options", "message"),
    [
        (pl.lit("1"), {}, "is String. Cast it"),
        (pl.col("x0"), {}, "null, negative or infinite"),
        (pl.lit(None, pl.Int8), {}, "null, negative or infinite"),
        (pl.lit(math.inf), {}, "null, negative or infinite"),
        (pl.lit(1), {"by": W}, "cannot also be"),
        (
            pl.col("x0") == pl.col("x0").min(),
            {"counts": {0: 1}, "seed": 0},
            "has a 'sample_weight' of 0",
        ),
        (1.0 * (pl.col("x0") == pl.min("x0").over("y")), {"counts": {0: 1}, "seed": 0}, "of 0"),
    ],
)
def test_unusable_weights_are_refused(frame, weight, options, message):
    table = blobs(200, 60).with_columns(sample_weight=weight)
    with pytest.raises(imb.ImbalanceError, match=message):
        collect(frame(table).imbalance.undersample("y", reweight=True, **options))


def test_sums_do_not_depend_on_batches():
    rng = np.random.default_rng(0)
    values, strata = np.exp(rng.normal(0, 9, 5000)), rng.integers(3, size=5000)
    rows = pl.DataFrame({"stratum": strata, "weight": values})

    def totals(parts):
        sums = (exact_sums(rows[part].lazy(), ["stratum"]).collect() for part in parts)
        stratum, total = added_sums(sums, ["stratum"]).select("stratum", subtotal())
        return np.bincount(stratum, total, 4).tolist()

    found = [totals(np.array_split(rng.permutation(5000), n)) for n in (1, 7)]
    assert found[0] == found[1]
    assert found[0] == pytest.approx([math.fsum(values[strata == s]) for s in range(4)], rel=1e-15)
