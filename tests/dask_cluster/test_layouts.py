"""On a cluster we read exactly the rows that Polars reads, or refuse."""

import polars as pl
import pytest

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
        assert on_the_cluster(source, tmp_path / "out").equals(expected)


def test_what_spark_leaves_beside_its_files_is_skipped(tmp_path):
    lay_out(tmp_path / "in", ["a.parquet", "_temporary/0/task/a.parquet"])
    (tmp_path / "in" / "_SUCCESS").touch()
    (tmp_path / "in" / ".a.parquet.crc").write_text("crc")
    assert on_the_cluster(tmp_path / "in", tmp_path / "out").equals(TABLE.head(60))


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
