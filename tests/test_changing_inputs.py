"""We lose no more than plain Polars would, and never succeed with rows that we did not judge."""

import os
import pickle
import shutil
import tempfile
import uuid
from pathlib import Path

import boto3
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from moto.server import ThreadedMotoServer

import imbalance_plugin as imb
from imbalance_plugin import lazy
from imbalance_plugin.table import inputs, stamps
from tests.test_nothing_is_lost import ROW_STEPS, TABLE, written

pytestmark = pytest.mark.filterwarnings("ignore::imbalance_plugin.ImbalanceWarning")

STEPS = ROW_STEPS | {
    "with_anomaly_score": lambda rows: rows.imbalance.with_anomaly_score("y", "robust_z", seed=0),
    "chain": lambda rows: ROW_STEPS["oversample"](ROW_STEPS["split"](ROW_STEPS["check"](rows))),
}


def ten_files(folder):
    """Name them as a partitioned sink does, so that it overwrites them."""
    folder.mkdir()
    for number, rows in enumerate(TABLE.iter_slices(30)):
        rows.write_parquet(folder / f"{number:08x}.parquet", compression="uncompressed")
    return folder


def flip_labels(file):
    rows = pl.read_parquet(file.read_bytes()).with_columns(y=1 - pl.col("y"))
    rows.write_parquet(file, compression="uncompressed")


def replace_with_a_copy(file):
    Path(shutil.copyfile(file, file.with_suffix(".new"))).replace(file)


HARMLESS = {
    "nothing": lambda _: None,
    "touch": lambda file: os.utime(file, ns=(0, 0)),
    "same bytes": replace_with_a_copy,
    "new file": lambda file: shutil.copyfile(file, file.with_name("later.parquet")),
}
CHANGES = HARMLESS | {"other labels": flip_labels}
SINKS = {
    "file": lambda root: root / "out" / "yesterday.parquet",
    "partitions": lambda root: pl.PartitionBy(root / "out", max_rows_per_file=30),
    "partitions over the input": lambda root: pl.PartitionBy(root / "in", max_rows_per_file=30),
    "keys inside the input": lambda root: pl.PartitionBy(root / "in", key="day"),
}


def contents(root):
    return {file: file.read_bytes() for file in root.rglob("*.parquet")}


def once(action):
    waiting = [action]
    return lambda: waiting and waiting.pop()()


def changing(patch, moment, change):
    """Make a change once the first step has planned, or just before the last comparison."""
    change, register = once(change), lazy.after_the_rows
    if moment == "while planning":
        run = inputs.FixedInput.run

        def run_and_change(self, plan, *arguments):
            return run(self, lambda *given: (plan(*given), change())[0], *arguments)

        patch.setattr(inputs.FixedInput, "run", run_and_change)
    else:
        patch.setattr(inputs, "after_the_rows", lambda check: register(lambda: (change(), check())))


@settings(max_examples=6 * settings().max_examples)
@given(
    name=st.sampled_from([name for name in STEPS if name != "resample"]),  # It reads only once.
    sink=st.sampled_from(list(SINKS)),
    is_deferred=st.booleans(),
    change=st.sampled_from(list(CHANGES)),
    moment=st.sampled_from(["while planning", "while rows flow"]),
)
def test_any_step_sink_and_change(name, sink, is_deferred, change, moment):
    # After a query has raised, Polars' writers may still create files while the folder is removed.
    scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with scratch as folder, pytest.MonkeyPatch.context() as patch:
        root = Path(folder)
        file = ten_files(root / "in") / "00000003.parquet"
        (root / "out").mkdir()
        (root / "out" / "yesterday.parquet").write_bytes(b"yesterday")
        for each in contents(root):
            os.utime(each, ns=(0, 1))
        changing(patch, moment, lambda: CHANGES[change](file))
        query, before = STEPS[name](pl.scan_parquet(root / "in")), contents(root)
        try:
            if is_deferred:
                pl.collect_all([query.sink_parquet(SINKS[sink](root), lazy=True)])
            else:
                query.sink_parquet(SINKS[sink](root))
        except imb.ImbalanceError:
            assert change not in HARMLESS
            if moment == "while planning":
                assert contents(root) | {file: None} == before | {file: None}
            return
        # A sink over the input makes the step read it once, before any change.
        assert change in HARMLESS or "input" in sink
        ours = [
            each
            for each in contents(root)
            if each.stat().st_mtime_ns > 1
            and each.name != "later.parquet"
            and (each != file or sink == "partitions over the input")
        ]
        expected = STEPS[name](TABLE)
        if sink == "partitions over the input" and expected.height <= 90:
            ours = [each for each in ours if each != file]
        found = pl.concat(pl.read_parquet(each) for each in ours).select(expected.columns)
        assert found.sort(pl.all()).equals(expected.sort(pl.all()))


@pytest.mark.parametrize("name", ["check", "with_weights", "with_fold", "chain"])
@pytest.mark.parametrize("through_a_link", [False, True])
def test_a_folder_can_be_partitioned_onto_itself(tmp_path, name, through_a_link):
    folder = ten_files(tmp_path / "in")
    (link := tmp_path / "link").symlink_to(folder)
    sink = pl.PartitionBy(link if through_a_link else folder, max_rows_per_file=30)
    STEPS[name](pl.scan_parquet(folder)).sink_parquet(sink)
    assert pl.read_parquet(folder).equals(STEPS[name](TABLE))


def test_a_sink_through_a_symbolic_link_to_the_input_is_complete(tmp_path):
    TABLE.write_parquet(file := tmp_path / "in.parquet")
    (link := tmp_path / "link.parquet").symlink_to(file)
    STEPS["with_weights"](pl.scan_parquet(file)).sink_parquet(link)
    assert pl.read_parquet(link).equals(STEPS["with_weights"](TABLE))


@pytest.mark.parametrize("is_deferred", [False, True])
def test_a_partitioned_sink_elsewhere_makes_no_copy(tmp_path, monkeypatch, is_deferred):
    monkeypatch.setattr(inputs, "Spool", None)
    query = STEPS["check"](pl.scan_parquet(ten_files(tmp_path / "in")))
    sink = query.sink_parquet(pl.PartitionBy(tmp_path / "i", key="day"), lazy=is_deferred)
    if is_deferred:
        sink.collect()
    assert pl.read_parquet(tmp_path / "i").height == TABLE.height


def test_a_query_can_write_into_the_folder_that_it_scans_again_and_again(tmp_path):
    query = STEPS["check"](pl.scan_parquet(folder := ten_files(tmp_path / "in")))
    for rows in (100, 200):
        query.head(rows).sink_parquet(folder / "out.parquet")
        assert pl.read_parquet(folder / "out.parquet").equals(TABLE.head(rows))


def test_head_does_not_skip_the_last_comparison(tmp_path, monkeypatch):
    folder = ten_files(tmp_path / "in")
    changing(monkeypatch, "while rows flow", lambda: flip_labels(folder / "00000000.parquet"))
    with pytest.raises(imb.ImbalanceError, match="changed while the query ran"):
        STEPS["check"](pl.scan_parquet(folder)).head(5).collect()


@pytest.mark.parametrize("form", ["csv", "parquet", "ipc"])
def test_a_rewrite_that_keeps_the_size_and_the_time_is_noticed(tmp_path, form):
    train, test = written(file := tmp_path / "rows", form=form).imbalance.split("y")
    train.collect()
    status, data = file.stat(), bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(imb.ImbalanceError, match="has changed since"):
        test.collect()


def test_a_sample_of_a_large_parquet_file_tells_a_touch_from_a_rewrite(tmp_path, monkeypatch):
    for name, size in [("_WHOLE_BYTES", 0), ("_PARQUET_SAMPLE_BYTES", 2000), ("_BLOCK_BYTES", 500)]:
        monkeypatch.setattr(stamps, name, size)
    TABLE.write_parquet(file := tmp_path / "rows.parquet", compression="uncompressed")
    train, test = pl.scan_parquet(file).imbalance.split("y")
    train.collect()
    os.utime(file, ns=(0, 0))
    assert test.collect().height == 60
    size = file.stat().st_size
    TABLE.with_columns(pl.col("x0").reverse()).write_parquet(file, compression="uncompressed")
    assert file.stat().st_size == size
    with pytest.raises(imb.ImbalanceError, match="has changed since"):
        test.collect()


def test_a_file_that_the_scan_skips_may_change(tmp_path):
    log = ten_files(tmp_path / "in") / "_log.parquet"
    TABLE.head(1).write_parquet(log)
    train, test = pl.scan_parquet(log.parent, hidden_file_prefix="_").imbalance.split("y")
    train.collect()
    TABLE.head(2).write_parquet(log)
    assert test.collect().height == 60


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("pickled", ["never", "at once", "after train", "after the change"])
@pytest.mark.parametrize("first", [lambda rows: rows, ROW_STEPS["check"]])
def test_pickled_parts_are_whole_or_refused(tmp_path, change, pickled, first):
    def copy_if(moment, part):
        return pickle.loads(pickle.dumps(part)) if pickled == moment else part

    folder = ten_files(tmp_path / "in")
    train, test = (
        copy_if("at once", part) for part in first(pl.scan_parquet(folder)).imbalance.split("y")
    )
    train = train.collect()
    stored = pickle.dumps(test) if pickled in ("at once", "after train") else None
    CHANGES[change](folder / "00000003.parquet")
    test = pickle.loads(stored) if stored else copy_if("after the change", test)
    if change == "other labels" or (change == "new file" and pickled != "never"):
        with pytest.raises(imb.ImbalanceError, match="could overlap"):
            test.collect()
    else:
        assert pl.concat([train, test.collect()]).sort("id").equals(TABLE)


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(endpoint):
    """Return the URL of a new bucket, and the options that reach it."""
    keys, name = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}, uuid.uuid4().hex
    boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys).create_bucket(Bucket=name)
    options = {**keys, "aws_region": "us-east-1", "aws_endpoint_url": endpoint}
    return f"s3://{name}", {"storage_options": options}


@pytest.mark.parametrize("pattern", ["in/a.parquet", "in/", "in/*.parquet", "**/[ab].parquet"])
@pytest.mark.parametrize("is_pickled", [False, True])
def test_an_object_that_is_replaced_between_parts_is_refused(
    bucket, monkeypatch, pattern, is_pickled
):
    monkeypatch.setattr(inputs, "Spool", None)
    url, options = bucket
    TABLE.write_parquet(f"{url}/in/a.parquet", **options)
    train, test = pl.scan_parquet(f"{url}/{pattern}", **options).imbalance.split("y")
    train = train.collect()
    test = pickle.loads(pickle.dumps(test)) if is_pickled else test
    TABLE.write_parquet(f"{url}/in/a.parquet", **options)
    assert pl.concat([train, test.collect()]).sort("id").equals(TABLE)
    TABLE.reverse().write_parquet(f"{url}/in/a.parquet", **options)
    with pytest.raises(imb.ImbalanceError, match=r"in/a\.parquet has changed since"):
        test.collect()


def test_objects_that_cannot_be_listed_are_read_once(bucket, monkeypatch):
    def denied(_):
        raise PermissionError

    monkeypatch.setattr(stamps, "_etags", denied)
    url, options = bucket
    TABLE.write_parquet(f"{url}/a.parquet", **options)
    train, test = pl.scan_parquet(f"{url}/a.parquet", **options).imbalance.split("y")
    train = train.collect()
    TABLE.reverse().write_parquet(f"{url}/a.parquet", **options)
    assert pl.concat([train, test.collect()]).sort("id").equals(TABLE)
    with pytest.raises(Exception, match="cannot be pickled"):
        pickle.dumps(test)
