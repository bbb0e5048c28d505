"""How lazy steps read their input."""

import gc
import pickle
import threading
import weakref

import numpy as np
import polars as pl
import pytest
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
from imbalance_plugin.lazy import batches, deferred, masked, streamed
from tests.tables import blobs, in_batches, sizes, source, warned

pytestmark = pytest.mark.usefixtures("streaming")


class Counted:
    def __init__(self, table):
        self.table, self.reads = table, 0
        self.frame = source(self._read, table.schema, name="imbalance")

    def _read(self):
        self.reads += 1
        return self.table


def gate(frame):
    def plan():
        frame.select(pl.len()).collect()
        return frame

    return deferred("imbalance.gate()", frame.collect_schema(), plan)


@pytest.mark.parametrize(
    ("step", "reads_per_step"),
    [
        (lambda q, i: q.imbalance.smote("y", counts=200 + i), 2),
        (lambda q, i: q.imbalance.undersample("y", counts=150 - i), 4),
        (lambda q, i: gate(q), 1),
    ],
    ids=["smote", "undersample", "gate"],
)
def test_a_chain_reads_its_source_linearly_often(step, reads_per_step):
    counted = Counted(blobs(190, 60))
    query = counted.frame
    for i in range(6):
        query = step(query, i).filter(pl.col("x0") > -99)
    assert counted.reads == 0
    query.collect()
    assert 6 < counted.reads <= 6 * reads_per_step + 1


def test_adjacent_steps_start_linearly_many_queries_and_give_the_eager_rows(monkeypatch):
    def chain(rows, steps):
        for i in range(steps):
            rows = rows.imbalance.undersample("y", counts=180 - i, seed=i)
            rows = rows.imbalance.sample("y", fraction=0.99, seed=i)
        return rows

    queries, sink_batches = [], pl.LazyFrame.sink_batches
    monkeypatch.setattr(
        pl.LazyFrame, "sink_batches", lambda *given: queries.append(1) or sink_batches(*given)
    )
    table, counts = blobs(190, 60), []
    for steps in (2, 4, 6):
        queries.clear()
        assert_frame_equal(chain(table.lazy(), steps).collect(), chain(table, steps))
        counts.append(len(queries))
    assert 0 < counts[1] - counts[0] == counts[2] - counts[1]


def test_each_collect_sees_the_data_of_its_time_while_another_thread_is_planning():
    counted = Counted(blobs(190, 60))
    inner = counted.frame.imbalance.oversample("y")
    planning, release = threading.Event(), threading.Event()

    def slow_plan():
        rows = inner.collect()
        planning.set()
        release.wait(30)
        return rows.lazy()

    other = threading.Thread(target=deferred("slow", counted.table.schema, slow_plan).collect)
    other.start()
    try:
        assert planning.wait(30)
        counted.table = blobs(100, 70)
        assert sizes(inner) == [100, 100]
    finally:
        release.set()
        other.join()


@pytest.mark.parametrize("strategy", ["random_over", "random_under", "smote"])
@pytest.mark.usefixtures("either_batching")
def test_any_order_gives_exact_counts_and_true_provenance(strategy):
    table = blobs(190, 60)
    shuffled = source(lambda: table.sample(fraction=1, shuffle=True), table.schema)
    assert len(set(sizes(shuffled.imbalance.resample("y", strategy)))) == 1
    result = shuffled.imbalance.oversample("y", provenance=True).collect()
    assert result[result["imb_source"]]["x0"].equals(result["x0"])


@pytest.mark.usefixtures("either_batching")
def test_a_refusal_leaves_the_previous_output_intact(tmp_path):
    path = tmp_path / "out.parquet"
    path.write_bytes(b"yesterday")
    table = blobs(190, 60).with_columns(x0=float("inf"))
    with pytest.raises(imb.ImbalanceError, match="infinite"):
        in_batches(table).imbalance.smote("y").sink_parquet(path)
    assert path.read_bytes() == b"yesterday"


def test_a_warning_points_at_the_call():
    query = blobs(463, 5).lazy().imbalance.oversample("y")
    with pytest.warns(imb.ImbalanceWarning) as caught:
        query.collect()
    assert caught[0].filename == __file__
    assert pickle.loads(pickle.dumps(caught[0].message)).code == "steep_growth"


def test_a_query_can_be_joined_to_itself_and_collected_with_others():
    query = blobs(190, 60).lazy().imbalance.smote("y")
    joined, counted = pl.collect_all([query.join(query, on="x0"), query.select(pl.len())])
    assert joined.height == counted.item() == 380


def test_a_query_survives_pickling_before_and_after_a_collect():
    query = blobs(190, 60).lazy().imbalance.smote("y").imbalance.undersample("y", counts=99)
    assert_frame_equal(pickle.loads(pickle.dumps(query)).collect(), query.collect())
    assert_frame_equal(pickle.loads(pickle.dumps(query)).collect(), query.collect())


@pytest.mark.parametrize(
    ("rows", "size", "heights"),
    [(100, 10**6, [111, 111, 28]), (10**6, 500, [74, 74, 74, 28]), (10, 10**6, [37] * 6 + [28])],
)
def test_small_batches_are_joined_until_long_or_large_enough(resize, rows, size, heights):
    resize(joined_rows=rows)
    resize(joined_bytes=size)
    table = pl.DataFrame({"n": range(250)})
    found = list(batches(in_batches(table)))
    assert [batch.height for batch in found] == heights
    assert_frame_equal(pl.concat(found), table)


@pytest.mark.usefixtures("either_batching")
def test_an_abandoned_read_ends_its_thread():
    before = set(threading.enumerate())
    stream = batches(in_batches(blobs(20_000)))
    next(stream)
    readers = [thread for thread in set(threading.enumerate()) - before if "read" in thread.name]
    stream.close()
    for thread in readers:
        thread.join(10)
    assert [thread.is_alive() for thread in readers] == [False]


def test_the_namespace_keeps_no_frame_alive():
    gc.disable()
    try:
        table = blobs(90, 60)
        with warned():
            table.imbalance.smote("y")
        alive = weakref.ref(table)
        del table
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("step", "narrow", "full"),
    [
        (lambda q: q.imbalance.summary("y"), 1, 0),
        (lambda q: q.imbalance.check("y", max_ratio=9), 1, 1),
        (lambda q: q.imbalance.with_weights("y"), 1, 1),
        (lambda q: q.imbalance.with_fold("y", group=False), 1, 1),
        (lambda q: q.imbalance.with_fold("y", group=False, key="id"), 1, 1),
        (lambda q: q.imbalance.sample("y", n=50), 1, 1),
        (lambda q: q.imbalance.sample(n=50, chance="id"), 1, 1),
        (lambda q: q.imbalance.mix("y", size="id"), 3, 2),
        (lambda q: q.imbalance.undersample("y"), 2, 1),
        (lambda q: q.imbalance.oversample("y"), 1, 2),
        (lambda q: q.imbalance.smote("y"), 2, 2),
        (lambda q: q.imbalance.resample("y", "rose", features=["x0"]), 2, 2),
        (lambda q: q.imbalance.resample("y", "borderline_smote"), 0, 1),
        (lambda q: q.imbalance.resample("y", "smote_tomek"), 0, 1),
    ],
)
def test_the_reads_are_those_of_the_manual(step, narrow, full):
    table, is_full = blobs(190, 60).with_row_index("id"), []

    def read(columns, *_):
        is_full.append(len(columns or table.columns) == table.width)
        yield table[columns or table.columns]

    step(register_io_source(read, schema=table.schema, explain_name="imbalance")).collect()
    assert (is_full.count(False), is_full.count(True)) == (narrow, full)


def test_a_query_that_is_collected_again_is_planned_again():
    counted = Counted(blobs(190, 60))
    query = counted.frame.imbalance.oversample("y")
    assert sizes(query) == [190, 190]
    counted.table = blobs(60, 250)
    assert sizes(query) == [250, 250]


@pytest.mark.parametrize(
    "ending",
    [
        lambda rows: rows,
        lambda rows: rows.select("x1"),
        lambda rows: rows.filter(pl.col("x0") > 0).select("y"),
        lambda rows: rows.head(300).filter(pl.col("x0") > 0),
        lambda rows: rows.filter(pl.col("x0") > 0).head(120),
    ],
)
def test_new_rows_after_a_stream_take_filters_and_limits(ending):
    def query(rows):
        return ending(rows.imbalance.sample("y", n=230, seed=0).imbalance.smote("y", seed=0))

    table = blobs(190, 60)
    assert_frame_equal(query(table.lazy()).collect(), query(table))


def test_head_stops_a_stream_at_its_row():
    made = []

    def produce(_):
        for batch in blobs(100).iter_slices(10):
            made.append(batch)
            yield batch

    assert_frame_equal(streamed(blobs(1).schema, produce).head(25).collect(), blobs(100).head(25))
    assert len(made) == 3


@pytest.mark.parametrize("rows", [0, 1, 1000])
@pytest.mark.parametrize(
    "later",
    [
        lambda q: q,
        lambda q: q.filter(pl.col("a") > 700),
        lambda q: q.slice(3, 5),
        lambda q: q.tail(2),
        lambda q: q.select(pl.len()),
        lambda q: pl.concat([q, q.filter(pl.col("a") < 90)]),
    ],
    ids=["whole", "filter", "slice", "tail", "len", "twice"],
)
def test_a_mask_counts_the_rows_that_an_earlier_filter_leaves(tmp_path, rows, later):
    table = pl.DataFrame({"a": range(2 * rows)}, {"a": pl.Int64})
    table.write_parquet(tmp_path / "rows.parquet", row_group_size=64)
    odd = pl.scan_parquet(tmp_path / "rows.parquet").filter(pl.col("a") % 2 == 1)
    step = deferred(
        "imbalance.mask()", table.schema, masked, odd, pl.Series(np.arange(rows) % 3 == 0)
    )
    assert_frame_equal(later(step).collect(), later(table.filter(pl.col("a") % 6 == 1)))


def test_adjacent_steps_read_a_file_in_one_query_unless_a_filter_can_skip_rows(tmp_path):
    blobs(190, 60).write_parquet(tmp_path / "rows.parquet")
    checked = pl.scan_parquet(tmp_path / "rows.parquet").imbalance.check("y", max_ratio=10)
    train, _ = checked.imbalance.split("y", seed=0)
    assert "Parquet SCAN" in train.imbalance.smote("y", seed=0).explain()
    assert "Parquet SCAN" not in train.filter(pl.col("x0") > 0).explain()
