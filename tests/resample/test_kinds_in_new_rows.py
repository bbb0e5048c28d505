"""New rows respect what each column is."""

from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from imblearn.over_sampling import SMOTE

import imbalance_plugin as imb
from tests.resample.test_values import Given, new_rows
from tests.tables import blobs, collect, every_dtype, nearer, overruled

HOT = ["red", "green", "blue", "grey"]
MAKERS = ["smote", "rose", "mgs", "svm_smote", "cluster_centroids"]
MAKERS += [imb.strategy("smote", categorical="vote"), imb.strategy("imblearn", sampler=SMOTE())]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    color = rng.integers(4, size=230)
    return blobs(200, 30).with_columns(
        **{name: (color == level) * 1.0 for level, name in enumerate(HOT)},
        visits=rng.integers(90, size=230) * 1.0,
        plan=rng.choice([250, 750, 3000], 230),
        rate=rng.choice([0.1, 0.25, 0.9], 230).astype(np.float32),
        price=pl.Series([Decimal(int(n)) for n in rng.integers(90, size=230)]).cast(
            pl.Decimal(9, 2)
        ),
        zip_code=rng.choice(rng.integers(10_000, 99_999, 60), 230),
        policy_number=rng.permutation(230) * 41,
        **{"Customer ID": np.arange(230)},
    )


@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
@pytest.mark.parametrize("strategy", MAKERS, ids=lambda s: str(s)[:24])
def test_no_impossible_value(frame, table, strategy):
    result = collect(frame(table).imbalance.resample("y", strategy, provenance=True, seed=0))
    made = result.filter(imb_origin="synthetic")
    assert made.height >= 30
    assert set(made[HOT].rows()) <= set(table[HOT].rows())
    for name in ("visits", "price"):
        assert all(value == int(value) for value in made[name])
    for name in ("plan", "rate", "zip_code"):
        assert set(made[name]) <= set(table[name])
    for name in ("policy_number", "Customer ID"):
        assert made[name].equals(table[name][nearer(made)])
    assert not set(made["visits"]) <= set(table["visits"][made["imb_source"]])


def test_a_vote_keeps_one_hot_columns_with_a_dropped_level_exclusive(table):
    rows = imb.Shift([0] * 230, np.zeros((230, 2)), np.c_[np.arange(230), np.arange(230)[::-1]])
    made = new_rows(table.select("x0", "x1", "red", "green", "y"), Given(rows))
    assert set(made["red", "green"].rows()) == {(0, 0), (0, 1), (1, 0)}


@pytest.mark.parametrize("dtype", [pl.Int8, pl.Float32, pl.Decimal(5, 1), pl.UInt64])
def test_a_discrete_value_is_the_nearest_on_the_menu(frame, dtype):
    table = pl.DataFrame({"x": pl.Series([1, 3, 10] * 5).cast(dtype), "y": [0, 0, 1] * 5})
    blend = imb.Blend([0] * 5, [2] * 5, np.array([0.9, 1.4, 5.4, 5.6, 40]) / 9)
    assert new_rows(frame(table), Given(blend))["x"].to_list() == [1, 3, 3, 10, 10]


def test_kinds_come_from_all_rows_and_kinds_overrules_them(frame):
    count = np.arange(300) % 40 * 1.0
    table = blobs(270, 30).sort("y", descending=True).with_columns(count=count)

    def is_whole(rows, **options):
        return (new_rows(frame(rows), **options)["count"] % 1 == 0).all()

    fraction_at_last = table.with_columns(count=np.append(count[:-1], 0.5))
    assert is_whole(table)
    assert fraction_at_last.imbalance.features("y")["kind"][-1] == "continuous"
    assert not is_whole(table, kinds={"count": "continuous"})
    assert is_whole(table.with_columns(count=count / 7), kinds={"count": "whole"})


@pytest.mark.parametrize("kind", ["category", "discrete"])
@pytest.mark.parametrize("strategy", ["smote", "rose", "local_case_control"])
def test_any_number_or_time_can_be_held_to_its_values(kind, strategy):
    table = every_dtype(200).with_columns(y=pl.int_range(200) < 60, x=np.arange(200) / 3)
    names = [
        name for name, t in table.drop("x").schema.items() if t.is_numeric() or t.is_temporal()
    ]
    kinds = dict.fromkeys(names, kind)
    result = table.imbalance.resample("y", strategy, kinds=kinds, reweight=True, seed=0)
    for name in names:
        assert set(map(repr, result[name].to_physical())) <= set(
            map(repr, table[name].to_physical())
        )


def test_a_chain_reads_kinds_from_its_input():
    table = blobs(600, 20).with_columns(rate=np.arange(620) % 20 / 8)
    chain = imb.Chain(imb.strategy("random_under"), Given(imb.Blend([0], [1], [0.37])))
    result = table.imbalance.resample("y", chain, balance=0.39, seed=0)
    assert set(result["rate"]) <= set(table["rate"])


@pytest.mark.parametrize("step", [1, 10])
def test_a_counter_is_carried_and_chooses_no_neighbor(frame, step):
    table = blobs(200, 60).with_columns(UDI=pl.int_range(260).shuffle(0) * step)
    grown = collect(frame(table).imbalance.smote("y", provenance=True, seed=0))
    assert grown["UDI"].equals(table["UDI"].gather(nearer(grown)))
    assert grown["x0", "x1", "y"].equals(table.drop("UDI").imbalance.smote("y", seed=0))


def embedded(rows=120):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(rows, 6)) * [9, 1, 1, 1, 1, 1]
    table = blobs(rows - 30, 30, columns=1)
    return table.with_columns(vector=pl.Series(vectors).cast(pl.Array(pl.Float32, 6)))


def test_an_embedding_weighs_as_one_column_and_is_blended(frame):
    table = embedded()
    made = new_rows(frame(table), k_neighbors=1, provenance=True)
    rare = np.flatnonzero(table["y"])
    x, vectors = table["x0"].to_numpy(), table["vector"].to_numpy().astype(float)
    scaled = np.c_[x / x[rare].std(), vectors / np.sqrt(vectors[rare].var(axis=0).sum())]
    for source, neighbor, step, vector in made[
        "imb_source", "imb_neighbor", "imb_step", "vector"
    ].rows():
        assert neighbor == rare[np.linalg.norm(scaled[rare] - scaled[source], axis=1).argsort()[1]]
        expected = vectors[source] + step * (vectors[neighbor] - vectors[source])
        assert vector == pytest.approx(expected, abs=1e-5)


def test_a_strategy_sees_an_embedding_unpacked():
    class Looking(Given):
        def edits(self, task):
            assert list(task.features) == ["x0", *(f"vector[{i}]" for i in range(6))]
            assert task.features["vector[0]"] == pl.Float32
            assert np.array_equal(task.points().numbers[:, 1:], table["vector"].to_numpy())
            return super().edits(task)

    table = embedded()
    made = new_rows(table, Looking(imb.Shift([0], [[0, 0, 0.5, 0, 0, 0, 0]])))
    gap = made["vector"].to_numpy() - table["vector"].to_numpy()[0]
    assert gap[0] == pytest.approx([0, 0.5, 0, 0, 0, 0], abs=1e-6)


def test_no_embedding_is_invented_for_a_null():
    table = embedded().sort("y").with_columns(pl.when(pl.int_range(120) > 0).then("vector"))
    made = new_rows(table, Given(imb.Blend([0, 0], [1, 1], [0.2, 0.8])))
    assert made["vector"].to_list() == table["vector"].head(2).to_list()


def test_an_infinite_embedding_is_carried_with_a_warning(frame):
    table = embedded().with_columns(pl.col("vector") / 0)
    with overruled("infinite_embedding"):
        made = new_rows(frame(table), provenance=True)
    assert made["vector"].equals(table["vector"][nearer(made)])


def test_features_gives_each_kind_with_its_reason(frame, table):
    found = collect(frame(table).imbalance.features("y", by="red", kinds={"plan": "category"}))
    assert found.columns == ["column", "kind", "reason"]
    assert found["column"].to_list() == table.drop("y").columns
    readings = {name: (kind, reason) for name, kind, reason in found.rows()}
    assert readings["plan"] == ("category", "kinds= says so.")
    assert readings["rate"] == ("discrete", "It holds only 3 different values.")
    assert [readings[name][0] for name in ("red", "blue", "x0")] == [
        "carried",
        "category",
        "continuous",
    ]
    assert collect(frame(table.clear()).imbalance.features()).height == table.width
