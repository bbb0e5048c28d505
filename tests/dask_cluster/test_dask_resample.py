"""Kinds, weights, bins and batches on a cluster."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
from imbalance_plugin import dask as imb_dask
from tests.resample.test_rules import Reckless
from tests.tables import blobs, broken_rules, orders

pytestmark = pytest.mark.slow


class WeighedByPlace(imb.Strategy):
    effect, needs = "shrink", "counts"

    def edits(self, task):
        for code, size in task.shrinking():
            yield from (imb.Keep(rows, rows + 1) for rows in task.draw(code, size))


@pytest.mark.parametrize(
    ("target", "strategy", "options"),
    [
        ("y", "smote", {"by": "g"}),
        ("y", "rose", {"kinds": {"x1": "discrete"}}),
        ("y", WeighedByPlace(), {}),
        ("y", "local_case_control", {"by": "g"}),
        ("x0", "smote", {"bins": [1.2]}),
    ],
)
def test_a_cluster_gives_the_eager_rows(client, tmp_path, target, strategy, options):
    row = np.arange(1500)
    table = blobs(1350, 150).with_columns(
        g=row % 2,
        menu=np.where(row < 1499, row % 2, 7)
        * 1.0,  # Only the last piece shows that it is no flag.
        count=row % 15 + row // 500 * 15.0,  # In each piece it has few values.
        policy_number=row * 13,
        vector=np.random.default_rng(0).normal(size=(1500, 3)),
        sample_weight=pl.col("x1").exp(),
    )
    table.write_parquet(tmp_path / "in.parquet")
    options = {"reweight": True, "provenance": True, "seed": 0, **options}
    imb_dask.resample(tmp_path / "in.parquet", target, strategy, tmp_path / "out", **options)
    expected = table.imbalance.resample(target, strategy, **options)
    assert_frame_equal(pl.read_parquet(tmp_path / "out/*.parquet"), expected, check_exact=True)


@pytest.mark.parametrize("strategy", ["smote", "rose", "mgs", Reckless()])
def test_a_cluster_learns_the_same_rules(client, tmp_path, resize, strategy):
    resize(rule_rows=500)
    table, rule = orders(), pl.col("x0").abs() > 0.1
    table = table.filter(rule)
    table.write_parquet(tmp_path / "in.parquet")
    imb_dask.resample(tmp_path / "in.parquet", "y", strategy, tmp_path / "out", rules=rule, seed=0)
    result = pl.read_parquet(tmp_path / "out/*.parquet")
    expected = table.imbalance.resample("y", strategy, rules=rule, seed=0)
    assert_frame_equal(result, expected, check_exact=True)
    assert broken_rules(result, table) == []
    assert result.select(rule.all()).item()


@pytest.mark.parametrize(
    ("method", "arguments", "options"),
    [
        ("resample", ["y", "random_under"], {"key": "id", "by": "kind", "counts": 60}),
        ("resample", ["y", "random_over"], {"key": "id"}),
        ("sample", [None], {"n": 500, "chance": pl.col("x0").exp()}),
        ("sample", ["y"], {"n": 30, "chance": pl.col("x0").exp(), "key": "id"}),
        ("sample", ["y"], {"n": 300}),
        ("sample", [None], {"fraction": 0.3, "key": "id", "stable": True}),
        ("mix", [["y", "kind"]], {"n": 9000, "max_repeats": 30}),
        ("mix", ["y"], {"size": "id", "temperature": 2, "key": "id"}),
    ],
)
def test_a_cluster_draws_the_eager_rows(client, table, files, tmp_path, method, arguments, options):
    options = {"reweight": True, "seed": 0, **options}
    folder = getattr(imb_dask, method)(files, *arguments, tmp_path / "out", **options)
    expected = getattr(table.imbalance, method)(*arguments, **options)
    assert_frame_equal(pl.read_parquet(folder), expected, check_exact=True)


def test_a_chance_that_needs_other_rows_is_refused(client, files, tmp_path):
    with pytest.raises(imb.ImbalanceError, match="cannot use other rows"):
        imb_dask.sample(files, None, tmp_path / "out", n=9, chance=1 / pl.len().over("y"))


def test_a_cluster_leaves_the_test_rows_alone(client, table, tmp_path):
    marked = table.imbalance.with_split("y", {"train": 0.8, "test": 0.2}, group=False, seed=0)
    marked = marked.cast({"split": pl.String}).sort("split")
    marked.write_parquet(tmp_path / "in.parquet")
    folder = imb_dask.resample(tmp_path / "in.parquet", "y", "random_over", tmp_path / "out")
    assert_frame_equal(pl.read_parquet(folder).filter(split="test"), marked.filter(split="test"))
