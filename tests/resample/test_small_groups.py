"""Many small groups follow the rules of a few large ones."""

import warnings

import numpy as np
import polars as pl
import pytest

from imbalance_plugin.resample import decision
from tests.tables import collect

pytestmark = pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    group = np.r_[rng.integers(130, size=2500), [200] * 400]
    rows = len(group)
    values = np.where(rng.random(rows) < 0.1, np.nan, rng.normal(0, 50, rows))
    return pl.DataFrame(
        {
            "g": group,
            "a": rng.normal(size=rows) * (group > 0),
            "b": np.where(group > 0, values, 0),
            "vector": rng.normal(size=(rows, 3)) * (group > 0)[:, None],
            "word": np.where(group > 0, rng.choice(["u", "v"], rows), "u"),
            "y": pl.Series(rng.choice(4, rows, p=[0.6, 0.25, 0.1, 0.05])).replace(3, None),
        }
    )


def run(rows, strategy, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = rows.imbalance.resample("y", strategy, by="g", provenance=True, seed=0, **options)
        return collect(result), sorted(w.message.code for w in caught)


@pytest.mark.parametrize("strategy", ["random_under", "random_over", "smote"])
def test_sizes_weights_and_warnings_are_those_of_one_task_a_group(table, strategy, monkeypatch):
    monkeypatch.setattr(decision, "_CHUNK_ROWS", 500)
    together, warned = run(table, strategy, reweight=True)
    monkeypatch.setattr(decision, "MANY_GROUPS", 10**9)
    apart, expected = run(table, strategy, reweight=True)
    assert warned == expected
    assert not together.equals(apart)
    columns = ["g", "y", "imb_origin", "sample_weight"]
    assert together[columns].sort(columns).equals(apart[columns].sort(columns))
    children = together.group_by("g", "y", "imb_source").len().group_by("g", "y")
    assert children.agg(pl.max("len") - pl.min("len"))["len"].max() <= 1


@pytest.mark.parametrize("scale", [True, False])
def test_smote_finds_the_same_neighbors(table, scale, monkeypatch):
    def pairs():
        result, _ = run(table, "smote", k_neighbors=2, counts=600, scale=scale)
        untied = result.filter(pl.col("g").is_between(1, 199))
        return set(untied["imb_source", "imb_neighbor"].unique().rows())

    together = pairs()
    monkeypatch.setattr(decision, "MANY_GROUPS", 10**9)
    assert together == pairs()


def test_every_row_has_the_same_chance(frame):
    row = np.arange(6000)
    table = pl.DataFrame({"g": row // 6, "place": row % 6, "y": row % 6 < 2})
    result = collect(frame(table).imbalance.undersample("y", by="g", seed=0))
    assert result.equals(table.imbalance.undersample("y", by="g", seed=0))
    assert np.bincount(result["place"]) == pytest.approx([1000] * 2 + [500] * 4, abs=60)
