"""On a real cluster of worker processes."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from distributed import Client, get_task_stream
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
from imbalance_plugin import dask as imb_dask
from imbalance_plugin.dask import _resample
from imbalance_plugin.dask._cluster import Cluster
from tests.dask_cluster.clusters import DieOnce, start_cluster
from tests.tables import blobs, refused, sizes, warned


class Midpoints(imb.Strategy):
    needs = "grown"

    def edits(self, task):
        for code, gain in task.growing():
            rows = task.rows(code)
            nearest = rows[imb.nearest_neighbors(task.points(rows), 1).rows[:, 0]]
            for chosen in task.spread(len(rows), gain):
                yield imb.Blend(rows[chosen], nearest[chosen], 0.5)


@pytest.mark.usefixtures("client")
class TestSameAsLocal:
    @pytest.mark.parametrize("by", [None, "kind"])
    def test_distribution(self, table, files, by):
        found = imb_dask.distribution(files, "y", by=by)
        assert_frame_equal(found, table.imbalance.distribution("y", by=by), check_exact=True)

    @pytest.mark.parametrize("bins", [4, [0, 2.5]], ids=str)
    def test_distribution_of_bins(self, table, files, bins):
        found = imb_dask.distribution(files, "x0", bins=bins)
        assert_frame_equal(found, table.imbalance.distribution("x0", bins=bins))

    def test_distribution_warns_of_variants_across_files(self, tmp_path):
        for name in ("fraud", "Fraud"):
            pl.DataFrame({"y": [name]}).write_parquet(tmp_path / f"{name[0].isupper()}.parquet")
        with warned("label_variants"):
            imb_dask.distribution(tmp_path, "y")

    @pytest.mark.parametrize("provenance", [False, True])
    def test_resampled_rows_are_not_split(self, tmp_path, provenance):
        grown = blobs(400, 60, columns=5).imbalance.smote("y", provenance=provenance, seed=0)
        for number, rows in enumerate(grown.iter_slices(390)):
            rows.write_parquet(tmp_path / f"{number}.parquet")
        with refused("resampled_rows"):
            imb_dask.split(tmp_path / "*.parquet", "y", tmp_path / "parts")

    def test_profile_and_a_check_against_it(self, table, files):
        found = imb_dask.profile(files, "y", segments="kind")
        assert found.rows == table.height
        assert table.imbalance.differences(found)["distance"].max() < 0.01
        options = {"ignore": ["class_imbalance"], "fail_on": "warning"}
        imb_dask.check(files, "y", reference=found, **options)
        for code, reference in {
            "covariate_shift": table.with_columns(pl.col("x0") * 3).imbalance.profile("y"),
            "schema_mismatch": table.with_columns(gone=pl.col("x0")).imbalance.profile(),
            "prevalence_mismatch": table.with_columns(y=pl.col("id") % 3),
        }.items():
            with pytest.raises(imb.CheckError, match=code):
                imb_dask.check(files, "y", reference=reference, **options)

    def test_check(self, files):
        with warned("class_imbalance"):
            assert imb_dask.check(files, "y") == files
        with pytest.raises(imb.CheckError, match="too_few_minority"):
            imb_dask.check(files, "y", min_count=100)

    @pytest.mark.parametrize(
        ("strategy", "options"),
        [
            ("random_under", {"by": "kind", "balance": 0.3, "provenance": True}),
            ("random_over", {"counts": {2: 500}}),
            ("smote", {"provenance": True}),
            ("smote", {"counts": 5}),
            ("rose", {"by": "kind", "balance": 0.5}),
            (Midpoints(), {}),
        ],
    )
    def test_resample(self, table, files, tmp_path, strategy, options):
        folder = imb_dask.resample(files, "y", strategy, tmp_path / "out", seed=0, **options)
        expected = table.imbalance.resample("y", strategy, seed=0, **options)
        assert_frame_equal(pl.read_parquet(folder), expected, check_exact=True)
        assert [path.name for path in tmp_path.iterdir()] == ["out"]

    @pytest.mark.parametrize(
        "options",
        [
            {"key": "id"},
            {"key": "id", "stable": True},
            {"group": "customer_id", "key": "id"},
            {"time": "id"},
            {"time": "id", "at": 11_000, "gap": pl.col("id") + pl.col("id") % 900},
        ],
        ids=" ".join,
    )
    def test_split(self, table, files, tmp_path, options):
        folders = imb_dask.split(files, "y", tmp_path / "out", seed=0, **options)
        for folder, part in zip(
            folders, table.imbalance.split("y", seed=0, **options), strict=True
        ):
            assert_frame_equal(pl.read_parquet(folder), part)

    def test_a_hive_folder_keeps_its_columns(self, table, tmp_path):
        source = tmp_path / "run=1" / "input"
        for name in ("01", "b"):
            (source / f"site={name}").mkdir(parents=True)
            table.write_parquet(source / f"site={name}" / "0.parquet")
        folder = imb_dask.resample(source, "y", "random_under", tmp_path / "out", by="site", seed=0)
        expected = pl.read_parquet(source).imbalance.undersample("y", by="site", seed=0)
        assert_frame_equal(pl.read_parquet(folder), expected)


@pytest.mark.parametrize("group", [None, "customer_id"])
def test_a_split_by_position_is_exact_across_files(client, table, files, tmp_path, group):
    folders = imb_dask.split(files, "y", tmp_path / "out", group=group, seed=0)
    train, test = map(pl.read_parquet, folders)
    assert_frame_equal(pl.concat([train, test]).sort("id"), table)
    assert sizes(test) == sizes(table.imbalance.split("y", group=group, seed=0)[1])
    assert np.histogram(test["id"], 2, (0, 14_000))[0] == pytest.approx(200, abs=40)
    if group:
        assert set(train[group]) & set(test[group]) == {None}


def test_the_queries_are_spread_over_the_workers(client, files, tmp_path):
    with get_task_stream(client) as stream:
        imb_dask.resample(files, "y", "smote", tmp_path / "out")
    assert sum(task["key"].startswith("search") for task in stream.data) == 8


class CountsPicklings:
    def __init__(self, times=0):
        self.times = times

    def __reduce__(self):
        return CountsPicklings, (self.times + 1,)


def test_no_worker_pickles_a_value_that_its_tasks_are_reading(client):
    """If it did, one that holds a frame would freeze the worker now and then."""
    cluster = Cluster(client, None)
    shared = cluster.broadcast(CountsPicklings())
    client.replicate(shared)
    assert set(cluster.map(lambda value: value.times, [(shared,)] * 40)) == {1}


def test_workers_that_join_late_are_given_tasks(tmp_path):
    """No task ends until eight have begun, which takes every thread of the late worker."""

    def wait_for_all(number):
        (tmp_path / str(number)).touch()
        while not (tmp_path / "go").exists():
            time.sleep(0.02)
        return number

    def begun(count):
        for _ in range(3000):
            if len(list(tmp_path.iterdir())) >= count:
                return True
            time.sleep(0.02)
        return False

    with (
        start_cluster(1) as cluster,
        Client(cluster, set_as_default=False) as client,
        ThreadPoolExecutor(1) as thread,
    ):
        results = thread.submit(list, Cluster(client, None).map(wait_for_all, zip(range(40))))
        try:
            assert begun(1)
            cluster.new_spec["options"]["nthreads"] = 7
            cluster.scale(2)
            assert begun(8)
        finally:
            (tmp_path / "go").touch()
        assert results.result() == list(range(40))


class ReadsBatches(imb.Strategy):
    effect, needs = "shrink", "batches"

    def edits(self, task):
        return []


@pytest.mark.slow
def test_a_source_of_more_rows_than_polars_can_count(client, tmp_path, resize):
    resize(piece_cells=2**27)
    rows = (
        pl.select(y=pl.repeat(False, 2**26)).extend(pl.DataFrame({"y": [True]})).with_columns(x=0.5)
    )
    rows.write_parquet(first := tmp_path / "in" / "0.parquet", mkdir=True, row_group_size=2**24)
    for number in range(1, 65):
        first.with_stem(str(number)).write_bytes(first.read_bytes())
    assert imb_dask.distribution(first.parent, "y")["count"].to_list() == [65 * 2**26, 65]
    with pytest.raises(imb.ImbalanceError, match="can index at most"):
        imb_dask.resample(first.parent, "y", ReadsBatches(), tmp_path / "out")


def test_one_worker_that_dies_gives_the_rows_of_two(client, files, tmp_path):
    def run(name, client):
        train, _ = imb_dask.split(files, "y", tmp_path / name / "parts", seed=0, client=client)
        folder = imb_dask.resample(
            train, "y", "smote", tmp_path / name / "out", seed=0, client=client
        )
        return pl.read_parquet(folder)

    with start_cluster(1) as cluster, Client(cluster, set_as_default=False) as alone:
        alone.register_plugin(DieOnce("write_new", tmp_path / "died"))
        survived = run("one", alone)
    assert (tmp_path / "died").exists()
    assert_frame_equal(survived, run("two", client), check_exact=True)


@pytest.mark.usefixtures("client")
class TestRefusals:
    @pytest.mark.parametrize("strategy", ["enn", "borderline_smote", "smote_tomek"])
    def test_a_strategy_that_needs_all_rows(self, files, tmp_path, strategy):
        with pytest.raises(imb.ImbalanceError, match=f"'{strategy}' needs all rows.*'smote'"):
            imb_dask.resample(files, "y", strategy, tmp_path / "out")

    def test_a_differing_schema(self, table, tmp_path):
        table.write_parquet(tmp_path / "a.parquet")
        table.with_columns(pl.col("x1").cast(pl.Float32)).write_parquet(tmp_path / "b.parquet")
        with pytest.raises(imb.ImbalanceError, match=r"'x1' is Float32 in .*b\.parquet"):
            imb_dask.distribution(tmp_path, "y")

    def test_no_files_and_no_rows(self, table, tmp_path):
        with pytest.raises(imb.ImbalanceError, match=r"Could not read.*no data files"):
            imb_dask.distribution(tmp_path / "*.parquet", "y")
        table.clear().write_parquet(tmp_path / "a.parquet")
        assert imb_dask.distribution(tmp_path, "y").is_empty()
        with pytest.raises(imb.ImbalanceError, match="no labelled rows"):
            imb_dask.resample(tmp_path / "a.parquet", "y", "smote", tmp_path / "out")

    def test_a_key_repeated_in_another_file(self, table, tmp_path):
        table.write_parquet(tmp_path / "a.parquet")
        table.tail(1).write_parquet(tmp_path / "b.parquet")
        with pytest.raises(imb.ImbalanceError, match="1 repeated value"):
            imb_dask.split(tmp_path / "*.parquet", "y", tmp_path / "out", key="id")

    def test_data_is_replaced_only_when_asked_and_only_by_a_whole_result(
        self, files, tmp_path, monkeypatch
    ):
        output = tmp_path / "out"
        output.mkdir()
        (output / "part-00000099.parquet").touch()
        with pytest.raises(imb.ImbalanceError, match="overwrite=True"):
            imb_dask.resample(files, "y", "random_over", output)
        with monkeypatch.context() as patch:
            patch.setattr(_resample, "_write_new", lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                imb_dask.resample(files, "y", "random_over", output, overwrite=True)
        assert [path.name for path in output.iterdir()] == ["part-00000099.parquet"]
        imb_dask.resample(files, "y", "random_over", output, overwrite=True)
        assert sizes(pl.read_parquet(output)) == [1800] * 3

    @pytest.mark.parametrize("overwrite", [False, True])
    @pytest.mark.parametrize(
        "name", ["notes.txt", "mine.parquet", "train/model.pkl", "old/part-00000000.parquet"]
    )
    def test_a_folder_with_other_files_is_never_replaced(self, files, tmp_path, name, overwrite):
        imb_dask.split(files, "y", tmp_path, seed=0)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
        before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
        with pytest.raises(imb.ImbalanceError, match=f"did not write: '{name}'"):
            imb_dask.split(files, "y", tmp_path, seed=1, overwrite=overwrite)
        assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before

    def test_a_file_that_arrives_during_the_run_is_kept(self, files, tmp_path, monkeypatch):
        output, write = tmp_path / "out", _resample._write_kept

        def write_while_a_user_saves(*arguments):
            (output / "notes.txt").write_text("mine")
            return write(*arguments)

        output.mkdir()
        monkeypatch.setattr(_resample, "_write_kept", write_while_a_user_saves)
        with pytest.raises(imb.ImbalanceError, match="did not write"):
            imb_dask.resample(files, "y", "random_under", output, overwrite=True)
        assert [path.name for path in output.iterdir()] == ["notes.txt"]

    def test_a_failed_run_waits_for_its_tasks_and_leaves_nothing(
        self, files, tmp_path, monkeypatch
    ):
        def write_late_or_fail(output, *arguments):
            *_, number, _ = arguments
            if not number:
                raise OSError("disk full")
            if number == 1:
                time.sleep(0.5)
                output.staging.mkdir(exist_ok=True)
                (tmp_path / "ended").touch()

        monkeypatch.setattr(_resample, "_write_kept", write_late_or_fail)
        with pytest.raises(OSError, match="disk full"):
            imb_dask.resample(files, "y", "random_over", tmp_path / "out")
        assert [path.name for path in tmp_path.iterdir()] == ["ended"]

    @pytest.mark.parametrize("source", ["", "t", "t/**/*.parquet", "t/day=1"])
    @pytest.mark.parametrize(
        ("marker", "name"),
        [
            ("_delta_log/0.json", "a Delta"),
            ("metadata/v1.metadata.json", "an Iceberg"),
            (".hoodie/hoodie.properties", "a Hudi"),
        ],
    )
    def test_a_table_format_but_not_its_files_by_name(self, table, tmp_path, source, marker, name):
        (tmp_path / "t" / marker).parent.mkdir(parents=True)
        (tmp_path / "t" / marker).write_text("{}")
        table.write_parquet(file := tmp_path / "t" / "day=1" / "0.parquet", mkdir=True)
        with pytest.raises(imb.ImbalanceError, match=f"is {name} table"):
            imb_dask.distribution(tmp_path / source, "y")
        assert imb_dask.distribution([f"file://{file}"], "y")["count"].sum() == table.height

    def test_the_input_is_never_overwritten(self, files):
        with pytest.raises(imb.ImbalanceError, match="holds the input"):
            imb_dask.split(files, "y", files.parent, overwrite=True)
