"""On a Polars that lacks an unstable API, everything still works and gives the same rows."""

import pickle
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
from imbalance_plugin.lazy import polars_api, steps
from tests.tables import blobs, in_batches, source, warned

TABLE = (
    blobs(190, 60)
    .with_row_index("id")
    .with_columns(guess=(pl.col("x0") > 0.5).cast(pl.Int64), shop=pl.col("id") % 25)
    .with_columns(name=pl.format("class {}", "y"))
)
STEPS = {
    "distribution": lambda q: q.imbalance.distribution("name"),
    "check": lambda q: q.imbalance.check("y", max_ratio=9),
    "smote": lambda q: q.imbalance.smote("y", features=["x0", "x1"], seed=0),
    "provenance": lambda q: q.imbalance.oversample("y", provenance=True, seed=0),
    "undersample": lambda q: q.imbalance.undersample("y", seed=0),
    "tomek": lambda q: q.imbalance.resample("y", "tomek", features=["x0", "x1"]),
    "split": lambda q: q.imbalance.split("y", seed=0)[1],
    "split by key": lambda q: q.imbalance.split("y", key="id", seed=0)[0],
    "folds by group": lambda q: q.imbalance.with_fold("y", group="shop", seed=0),
    "weights": lambda q: q.imbalance.with_weights("y"),
    "reference": lambda q: q.imbalance.with_weights(reference=TABLE[["x0"]]),
    "differences": lambda q: q.imbalance.differences(TABLE[["x0", "x1"]].head(200)),
    "features": lambda q: q.imbalance.features("y"),
    "probability": lambda q: q.imbalance.with_probability("y", "x0", fit_on=TABLE),
    "local case-control": lambda q: q.imbalance.resample(
        "y", "local_case_control", features=["x0", "x1"], reweight=True, seed=0
    ),
    "metrics": lambda q: q.imbalance.metrics("y", "guess", score="x0"),
    "anomaly": lambda q: q.imbalance.with_anomaly_score("y", "robust_z", features="x0"),
}
HIDDEN = {
    "resolver": "sys.modules['polars.lazyframe.resolver'] = None",
    "io source": "import polars.io.plugins; del polars.io.plugins.register_io_source",
    "all": "sys.modules['polars.lazyframe.resolver'] = sys.modules['polars.io.plugins'] = None\n"
    "del pl.LazyFrame.sink_batches, pl.Expr.pipe_with_dtype, pl.CompatLevel",
    "sink": "del pl.LazyFrame.sink_batches",
}
PROGRAM = """
import sys, warnings
import polars as pl
{hide}
import imbalance_plugin as imb

table = pl.DataFrame({{"x": range(240), "y": [0.0, 0.0, 0.0, 1.0] * 60}})
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    train = table.imbalance.split("y", seed=0)[0].imbalance.oversample("y", seed=0)
    assert table.imbalance.audit("y").rows == 240
    labels = pl.DataFrame({{"y": [1.0, 1.0, 2.0, 2.0, float("nan")]}})
    assert labels.select(pl.col("y").imbalance.share())["y"].to_list() == [0.5] * 4 + [None]
    assert not caught
    query = table.lazy().imbalance.split("y", seed=0)[0].imbalance.oversample("y", seed=0)
    assert query.collect().equals(train)
print(*(warning.message.code for warning in caught))
"""


@pytest.fixture
def fall_back(monkeypatch):
    def switch():
        monkeypatch.setattr(polars_api, "CAN_STREAM", False)
        steps._warn_of_fallback.cache_clear()
        return warned("lazy_in_memory")

    return switch


@pytest.mark.slow
@pytest.mark.parametrize("hide", HIDDEN.values(), ids=HIDDEN)
def test_with_an_api_hidden_eager_calls_are_silent_and_lazy_ones_warn_once(hide):
    command = [sys.executable, "-c", PROGRAM.format(hide=hide)]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.stdout == "lazy_in_memory\n", run.stderr


@pytest.mark.usefixtures("streaming")
@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_each_step_gives_the_rows_of_the_eager_call(step, fall_back):
    expected = step(TABLE)
    with fall_back():
        query = step(in_batches(TABLE))
    assert_frame_equal(query.collect(), expected)
    assert_frame_equal(query.tail(2).select(pl.last()).collect(), expected[-2:, [-1]])


@pytest.mark.usefixtures("streaming")
def test_a_chain_reads_its_source_once_and_not_before_it_is_collected(fall_back):
    reads = []
    query = source(lambda: reads.append(1) or TABLE[["x0", "y"]], TABLE[["x0", "y"]].schema)
    with fall_back():
        for balance in (0.5, 0.75, 1):
            query = query.imbalance.check("y", ignore="sorted_by_label")
            query = query.imbalance.smote("y", balance=balance)
    assert not reads
    assert query.collect().height == 380
    assert len(reads) == 1


def test_a_failed_gate_keeps_its_error_and_the_old_file(fall_back, tmp_path):
    path = tmp_path / "out.parquet"
    path.write_bytes(b"yesterday")
    with fall_back():
        query = TABLE.lazy().imbalance.check("y", max_ratio=2)
    with pytest.raises(imb.CheckError):
        query.sink_parquet(path)
    assert path.read_bytes() == b"yesterday"


def test_a_query_can_be_pickled(fall_back):
    with fall_back():
        query = STEPS["smote"](TABLE.lazy())
    assert_frame_equal(pickle.loads(pickle.dumps(query)).collect(), STEPS["smote"](TABLE))
