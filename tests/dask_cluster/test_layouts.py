"""On a cluster we read exactly the rows that Polars reads, or refuse."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
from imbalance_plugin import dask as imb_dask
from tests.tables import blobs

pytestmark = pytest.mark.usefixtures("client")

TABLE = blobs(60, 60).with_row_index("id")
# The files of each layout, and a source for them.
LAYOUTS = {
    "folders named like files": (["x.parquet/0.parquet", "y.parquet/0.parquet"], "**/*.parquet"),
    "another extension": (["a.pq", "deep/b.pq"], ""),
    "no extension": (["a", "b"], ""),
    "mixed extensions": (["a.parquet", "b.pq"], ""),
    "folder values": (["day=1/a.parquet", "day=10/a.parquet", "day=2/a.parquet"], ""),
    "folder values above": (["y=7/day=1/a.parquet", "y=7/day=2/a.parquet"], "y=7"),
    "only above": (["y=7/a.parquet", "y=7/b.parquet"], "y=7"),
    "folder values over a column": (["x0=1/a.parquet", "x0=2/a.parquet"], ""),
    "escaped folder values": (
        ["town=a%20b/a.parquet", "town=__HIVE_DEFAULT_PARTITION__/a.parquet"],
        "",
    ),
    "folder values under a glob": (["day=1/a.parquet", "day=2/a.parquet"], "*/*.parquet"),
    "a glob of one level": (["a.parquet", "b.parquet", "deep/c.parquet"], "*.parquet"),
    "a glob with a range": (["a1.parquet", "b2.parquet", "c3.parquet"], "[a-b]?.parquet"),
    "a negated range": (["a1.parquet", "b2.parquet", "c3.parquet"], "[!a]*"),
    "order under a glob": (["a/1.parquet", "a/b/1.parquet", "a/c.parquet"], "**/*.parquet"),
    "dates in folders": (["on=2025-01-02/k=1.5/a.parquet", "on=2025-01-03/k=2/a.parquet"], ""),
    "an underscore in a folder value": (["_day=1/a.parquet", "_day=2/a.parquet"], ""),
    "folder values in later files only": (["a.parquet", "day=1/a.parquet"], ""),
    "folder values in the first file only": (["day=1/a.parquet", "z.parquet"], ""),
    "folder values of different names": (["a=1/a.parquet", "b=1/a.parquet"], ""),
    "one name above and below": (["k=7/k=1/a.parquet", "k=7/k=2/a.parquet"], "k=7"),
    "flags and moments in folders": (
        ["f=true/t=2025-01-02 03%3A04%3A05/a", "f=false/t=2025-01-03 00%3A00%3A00/a"],
        "",
    ),
    "an empty folder value": (["k=/a.parquet", "k=1/a.parquet"], ""),
    "spaces": (["a b/c d.parquet"], "a b"),
    "order of names": (["a-b/1.parquet", "a/1.parquet", "a.parquet", "B.parquet"], ""),
}


def lay_out(folder, names):
    for name, rows in zip(names, TABLE.iter_slices(120 // len(names)), strict=True):
        rows.write_parquet(folder / name, mkdir=True)


def on_the_cluster(source, output):
    folder = imb_dask.resample(source, "y", "random_under", output, counts=1000)
    return pl.read_parquet(folder, hive_partitioning=False)


@pytest.mark.parametrize("twist", ["", "linked", "other order", "empty file", "url"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_rows_are_those_that_polars_reads(tmp_path, layout, twist):
    (names, pattern), root = LAYOUTS[layout], tmp_path / "in"
    lay_out(root, names)
    last, source = root / names[-1], str(root / pattern)
    if twist == "linked" and last.parent != root:
        last.parent.rename(tmp_path / "elsewhere")
        last.parent.symlink_to(tmp_path / "elsewhere")
    elif twist == "other order":
        pl.read_parquet(last).select(reversed(TABLE.columns)).write_parquet(last)
    elif twist == "empty file":
        TABLE.clear().write_parquet(last.with_name(f"z{last.name}"))
    elif twist == "url":
        source = f"file://{source.replace(' ', '%20')}"
    try:
        expected = pl.scan_parquet(root / pattern).collect()
    except pl.exceptions.PolarsError:
        with pytest.raises(imb.ImbalanceError):
            on_the_cluster(source, tmp_path / "out")
    else:
        assert_frame_equal(on_the_cluster(source, tmp_path / "out"), expected)


def test_partitions_that_polars_wrote_keep_their_dtypes(tmp_path):
    keys = {
        "code": pl.format("0{}", "y"),
        "small": pl.col("y").cast(pl.UInt8),
        "flag": pl.col("y") > 0,
        "day": pl.col("y").cast(pl.Date),
        "moment": pl.col("y").cast(pl.Datetime("ms", "Europe/Paris")),
        "level": pl.when(pl.col("y") > 0).then(pl.lit('a,"b"/c')).cast(pl.Categorical),
    }
    table = TABLE.with_columns(**keys)
    table.write_parquet(tmp_path / "in", partition_by=list(keys))
    assert_frame_equal(on_the_cluster(tmp_path / "in", tmp_path / "out").sort("id"), table)


def test_what_spark_leaves_beside_its_files_is_skipped(tmp_path):
    lay_out(tmp_path / "in", ["a.parquet", "_temporary/0/task/a.parquet"])
    (tmp_path / "in" / "_SUCCESS").touch()
    (tmp_path / "in" / ".a.parquet.crc").write_text("crc")
    assert on_the_cluster(tmp_path / "in", tmp_path / "out").equals(TABLE.head(60))


@pytest.mark.parametrize("pattern", ["", "**/*.parquet", "*/*.parquet"])
@pytest.mark.parametrize("hidden", ["_tmp", ".staging", "day=1/_tmp", "out.unfinished-0123abcd"])
def test_hidden_folders_are_skipped_whatever_they_hold(tmp_path, hidden, pattern):
    root = tmp_path / "_above" / "in"
    lay_out(root, ["day=1/a.parquet", f"{hidden}/a.parquet"])
    (root / hidden / "0.parquet").write_text("half written")
    (root / hidden / "log.json").write_text("{}")
    found = on_the_cluster(root / pattern, tmp_path / "out")
    assert found.select(TABLE.columns).equals(TABLE.head(60))


@pytest.mark.parametrize("source", ["_tmp", "_tmp/*.parquet", "_t*/*", "**/_tmp/a.parquet"])
def test_a_hidden_folder_is_read_if_it_is_named(tmp_path, source):
    lay_out(tmp_path / "in", ["a.parquet", "_tmp/a.parquet"])
    assert imb_dask.distribution(tmp_path / "in" / source, "id")["id"].min() == 60


@pytest.mark.parametrize("null_file", ["0.parquet", "2.parquet"])
def test_a_null_column_takes_the_dtype_of_the_other_files(tmp_path, null_file):
    typed = pl.DataFrame({"y": [0, 1], "*": ["a", "b"], "l": [[1], [2]], "s": [{"a": 1.5}] * 2})
    nulls = pl.DataFrame({"y": [0, 1], "*": [None] * 2, "l": [[], []], "s": [{"a": None}] * 2})
    typed.write_parquet(tmp_path / "in" / "1.parquet", mkdir=True)
    nulls.write_parquet(tmp_path / "in" / null_file)
    filled = pl.DataFrame(nulls.to_dict(as_series=False), typed.schema)
    expected = pl.concat([filled, typed] if null_file < "1" else [typed, filled])
    assert_frame_equal(on_the_cluster(tmp_path / "in", tmp_path / "out"), expected)


def test_a_file_that_is_named_twice_is_refused(tmp_path):
    lay_out(tmp_path, ["a.parquet"])
    with pytest.raises(imb.ImbalanceError, match="more than once"):
        imb_dask.distribution([tmp_path, tmp_path / "a.parquet"], "y")


def test_both_parts_of_a_split_are_read_only_if_both_are_named(tmp_path):
    lay_out(tmp_path / "in", ["a.parquet"])
    parts = imb_dask.split(tmp_path / "in", "y", tmp_path / "parts")
    with pytest.raises(imb.ImbalanceError, match="holds both parts of a split"):
        imb_dask.distribution(tmp_path / "parts", "y")
    assert imb_dask.distribution(parts, "y")["count"].sum() == 120


def test_an_output_that_the_source_would_read_is_refused(tmp_path):
    lay_out(tmp_path, ["a.parquet"])
    for pattern in ("", "**/*.parquet"):
        with pytest.raises(imb.ImbalanceError, match="lies inside the input"):
            on_the_cluster(tmp_path / pattern, tmp_path / "out")
    assert on_the_cluster(tmp_path / "*.parquet", tmp_path / "out").equals(TABLE)
