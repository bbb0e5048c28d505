"""Parts never overlap, and a lazy split gives what an eager one does."""

import gc
import os
import pickle
import stat
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
from tests.tables import blobs, every_dtype, in_batches, source

ROWS = pl.LazyFrame({"id": range(30_000)}).with_columns(y=pl.col("id") % 10 == 0)
UNORDERED = {
    "unique": ROWS.unique(),
    "group_by": ROWS.group_by("id").agg(pl.col("y").any()),
    "join": ROWS.select("id").join(ROWS, on="id"),
    "union": pl.union([ROWS.head(15_000), ROWS.tail(15_000)]),
}


def from_two_threads(parts):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(pl.LazyFrame.collect, parts))


@pytest.mark.parametrize("key", [None, "id"])
@pytest.mark.parametrize("step", UNORDERED)
@pytest.mark.parametrize(
    "gather",
    [lambda parts: [part.collect() for part in parts], pl.collect_all, from_two_threads],
    ids=["apart", "together", "threads"],
)
def test_parts_of_an_unordered_input_never_overlap(step, gather, key):
    parts = UNORDERED[step].imbalance.split("y", key=key)
    (train, test), (_, again) = gather(parts), gather(parts)
    assert_frame_equal(pl.concat([train, test]).sort("id"), ROWS.collect())
    assert_frame_equal(again, test, check_row_order=False)


CALLS = {
    "with_split": lambda rows, **o: [rows.with_split("y", {"a": 0.5, "b": 0.3, "c": 0.2}, **o)],
    "folds": lambda rows, **o: [part for fold in rows.folds("y", 2, **o) for part in fold],
    "with_fold": lambda rows, **o: [rows.with_fold("y", **o)],
    "sample": lambda rows, **o: [rows.sample("y", fraction=0.4, **o)],
}
TABLE = blobs(70, 30).hstack(every_dtype(100)).with_row_index("id")


@pytest.mark.usefixtures("streaming")
@pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")
@pytest.mark.parametrize("options", [{}, {"key": "id"}, {"group": "i8"}], ids=str)
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.usefixtures("either_batching")
def test_lazy_equals_eager_whatever_follows(name, options):
    reads = []
    rows = source(lambda: reads.append(1) or TABLE, TABLE.schema)
    queries = CALLS[name](rows.imbalance, seed=0, **options)
    assert not reads
    for query, eager in zip(queries, CALLS[name](TABLE.imbalance, seed=0, **options), strict=True):
        assert_frame_equal(query.collect(), eager, check_exact=True)
    assert_frame_equal(eager[TABLE.columns], TABLE[eager["id"].sort()], check_exact=True)
    for later in [
        lambda frame: frame.filter(pl.col("x0") > 0.5).head(9).select("id"),
        lambda frame: frame.select(pl.last()).tail(9),
        lambda frame: frame.select(pl.len()),
    ]:
        assert_frame_equal(later(query).collect(), later(eager))
    if name != "sample" and "key" not in options:
        assert len(reads) == 1
        with pytest.raises(Exception, match="cannot be pickled"):
            pickle.dumps(query)


@pytest.mark.usefixtures("streaming")
@pytest.mark.usefixtures("either_batching")
def test_a_snapshot_is_private_and_goes_with_its_last_part(monkeypatch, tmp_path):
    opened, create = [], tempfile.TemporaryFile
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda: opened.append(create(dir=tmp_path)) or opened[-1]
    )
    train, test = in_batches(blobs(80, 20)).unique().imbalance.split("y")
    train.collect()
    del train
    gc.collect()
    (file,) = (file for file in opened if not file.closed)
    assert not os.fstat(file.fileno()).st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    assert not list(tmp_path.iterdir())
    assert test.collect().height == 20
    del test
    for _ in range(500):  # Polars' threads let go of a query a moment after it ends.
        gc.collect()
        if file.closed:
            break
        time.sleep(0.01)
    assert file.closed


@pytest.mark.usefixtures("streaming")
@pytest.mark.usefixtures("either_batching")
def test_a_full_disk_is_a_clear_error_and_spares_the_old_output(monkeypatch, tmp_path):
    full = Path("/dev/full")
    if not full.exists():
        pytest.skip("needs a device that is always full")

    output = tmp_path / "train.csv"
    output.write_text("old")
    train, _ = in_batches(blobs(80, 20)).imbalance.split("y")
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "TemporaryFile", lambda: full.open("r+b"))
        with pytest.raises(imb.ImbalanceError, match=r"No space left.*TMPDIR"):
            train.sink_csv(output)
    assert output.read_text() == "old"
    assert train.collect().height == 80
