"""On moto's S3 server, on loopback. Every call names that endpoint, a region and dummy keys."""

import itertools
import logging
import traceback
import uuid

import boto3
import polars as pl
import pytest
from distributed import Client
from moto.server import ThreadedMotoServer
from polars.testing import assert_frame_equal

import imbalance_plugin as imb
from imbalance_plugin import dask as imb_dask
from imbalance_plugin.dask import _resample, _store_output
from tests.dask_cluster.clusters import DieOnce, start_cluster
from tests.tables import warned

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("client")]

KEY, SECRET = "dummy-key-id", "dummy/secret+key"


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


class Bucket:
    """A new bucket, seen through boto3, which the package does not use."""

    def __init__(self, endpoint):
        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
        self.options = {**keys, "aws_region": "us-east-1", "aws_endpoint_url": endpoint}
        self.s3 = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys)
        self.name = uuid.uuid4().hex
        self.url = f"s3://{self.name}"
        self.s3.create_bucket(Bucket=self.name)

    def put(self, key, rows):
        rows.write_parquet(f"{self.url}/{key}", storage_options=self.options)

    def read(self, url):
        return pl.read_parquet(url, storage_options=self.options)

    def objects(self):
        found = self.s3.list_objects_v2(Bucket=self.name)["Contents"]
        return {each["Key"]: each["ETag"] for each in found if not each["Key"].endswith("/")}

    def shrink(self, seed, **options):
        arguments = (f"{self.url}/in", "y", "random_under", f"{self.url}/out")
        options |= {"balance": 0.1, "storage_options": self.options}
        return imb_dask.resample(*arguments, seed=seed, **options)

    def counts(self, source):
        found = imb_dask.distribution(f"{self.url}/{source}", "y", storage_options=self.options)
        return found["count"].to_list()


@pytest.fixture
def bucket(endpoint, table):
    bucket = Bucket(endpoint)
    bucket.put("in/0.parquet", table[:600])
    bucket.put("in/1.parquet", table[1400:])
    return bucket


@pytest.fixture
def rows(table):
    return pl.concat([table[:600], table[1400:]])


def test_a_whole_job_gives_the_rows_of_one_machine(bucket, rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, store = f"{bucket.url}/in/*.parquet", {"storage_options": bucket.options}
    with warned("class_imbalance", "too_few_minority"):
        imb_dask.check(source, "y", **store)
    assert imb_dask.profile(source, **store).rows == rows.height
    parts = imb_dask.split(source, "y", f"{bucket.url}/parts", key="id", seed=0, **store)
    train, test = rows.imbalance.split("y", key="id", seed=0)
    assert_frame_equal(bucket.read(parts[1]), test)
    assert_frame_equal(bucket.read(f"{bucket.url}/parts/test/"), test)
    grown = imb_dask.resample(parts[0], "y", "smote", "grown", balance=0.2, seed=0, **store)
    assert_frame_equal(pl.read_parquet(grown), train.imbalance.smote("y", balance=0.2, seed=0))
    assert [path.name for path in tmp_path.iterdir()] == ["grown"]
    assert {key.split("/")[0] for key in bucket.objects()} == {"in", "parts"}


def test_sources_are_found_as_polars_finds_them(bucket, table):
    for site in ("a%20b", "c d"):
        bucket.put(f"run=1/t/site={site}/0.parquet", table[300:400])
    for source in ["in/1.parquet", "in/", "i*/1*.parquet", "run=1/**/*.parquet"]:
        expected = bucket.read(f"{bucket.url}/{source}").imbalance.distribution("y")
        assert bucket.counts(source) == expected["count"].to_list()
    folder = f"{bucket.url}/run=1/t/"
    found = imb_dask.distribution(folder, "y", by="site", storage_options=bucket.options)
    assert_frame_equal(found, bucket.read(folder).imbalance.distribution("y", by="site"))


def test_an_output_is_replaced_whole_and_only_when_asked(bucket, rows):
    bucket.put("out/foreign.parquet", rows)
    with pytest.raises(imb.ImbalanceError, match="overwrite=True"):
        bucket.shrink(0)
    for seed in (0, 1):
        url = bucket.shrink(seed, overwrite=True)
    run = url.split("/")[-2]
    assert {key.split("/")[1] for key in bucket.objects() if key[0] == "o"} == {
        run,
        f"_SUCCESS.{run}",
    }
    assert_frame_equal(
        bucket.read(f"{bucket.url}/out/"), rows.imbalance.undersample("y", balance=0.1, seed=1)
    )


def test_a_failed_run_changes_nothing(bucket, monkeypatch):
    bucket.shrink(0)
    before, write, copy = bucket.objects(), _resample._write_staying, _store_output._copy

    def write_then_fail(*arguments):
        write(*arguments)
        raise OSError("quota")

    def copy_then_fail(*arguments):
        copy(*arguments)
        raise OSError("quota")

    for step in [
        (_resample, "_write_staying", write_then_fail),
        (_store_output, "_copy", copy_then_fail),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(*step)
            with pytest.raises((OSError, imb.ImbalanceError), match="quota"):
                bucket.shrink(1, overwrite=True)
        assert bucket.objects() == before


class Killed(BaseException):
    pass


def test_wherever_a_run_is_killed_a_reader_gets_one_whole_run(bucket, rows, monkeypatch):
    """From some change of the store on, the client makes no more, as if its process had died."""
    source, output = f"{bucket.url}/in/1.parquet", f"{bucket.url}/out"
    store = {"storage_options": bucket.options}

    def split(size):
        return imb_dask.split(source, "y", output, test_size=size, overwrite=True, **store)

    split(100)
    size, seen = 100, set()
    for allowed in (3, 4, 6):
        changes = iter(range(allowed))

        def mortal(change, changes=changes):
            def attempt(*arguments):
                if next(changes, None) is None:
                    raise Killed
                change(*arguments)

            return attempt

        with monkeypatch.context() as patch:
            for name in ("_put", "_delete"):
                patch.setattr(_store_output, name, mortal(getattr(_store_output, name)))
            with pytest.raises(Killed):
                split(100 + allowed)
        train, test = (sum(bucket.counts(f"out/{part}")) for part in ("train", "test"))
        assert (train + test, test in (size, 100 + allowed)) == (600, True)
        seen.add("earlier" if test == size else "new")
        size = test
        for run in [key.partition(".")[2] for key in bucket.objects() if "_SUCCESS" in key]:
            assert bucket.read(f"{output}/*/{run}/*.parquet").height == 600
    assert seen == {"earlier", "new"}
    with pytest.raises(pl.exceptions.PolarsError, match="extension"):
        bucket.read(f"{output}/test/")
    split(120)
    assert bucket.read(f"{output}/test/").height == 120


def test_a_worker_that_dies_while_publishing(bucket, rows, tmp_path):
    with start_cluster(1) as cluster, Client(cluster, set_as_default=False) as alone:
        alone.register_plugin(DieOnce("copy", tmp_path / "died"))
        url = bucket.shrink(0, client=alone)
    assert (tmp_path / "died").exists()
    assert_frame_equal(bucket.read(url), rows.imbalance.undersample("y", balance=0.1, seed=0))


def test_credentials_reach_no_error_log_or_output(bucket, client, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(f"<AWSAccessKeyId>{KEY}</AWSAccessKeyId> does not match {SECRET}")

    bucket.shrink(0)
    monkeypatch.setattr(_resample, "_write_staying", refuse)
    with caplog.at_level(logging.INFO), pytest.raises(OSError, match="does not match") as caught:
        bucket.shrink(1, overwrite=True)
    logs = str(client.get_worker_logs())
    assert "does not match" in logs
    assert caught.value.__context__ is None
    files = [bucket.s3.get_object(Bucket=bucket.name, Key=key) for key in bucket.objects()]
    said = [
        logs,
        client.get_scheduler_logs(),
        caplog.text,
        traceback.format_exception(caught.value),
    ]
    text = str([*said, *(file["Body"].read() for file in files)])
    assert KEY not in text
    assert SECRET not in text


def test_a_signed_link_is_read_and_never_shown(bucket):
    def link(key):
        return bucket.s3.generate_presigned_url("get_object", {"Bucket": bucket.name, "Key": key})

    assert link("a").startswith("http://127.0.0.1:")
    assert imb_dask.distribution(link("in/0.parquet"), "y")["count"].sum() == 600
    with pytest.raises(imb.ImbalanceError, match=r"read http.*absent") as caught:
        imb_dask.distribution(link("absent.parquet"), "y")
    assert KEY not in str(caught.value)
    assert "Signature" not in str(caught.value)


def test_refusals(bucket, rows):
    bucket.put("delta/day=1/0.parquet", rows)
    bucket.s3.put_object(Bucket=bucket.name, Key="delta/_delta_log/0.json", Body=b"{}")
    for source in ("delta", "delta/day=1", "delta/*/*.parquet"):
        with pytest.raises(imb.ImbalanceError, match="/delta is a Delta table"):
            bucket.counts(source)
    with pytest.raises(imb.ImbalanceError, match="Could not read s3:"):
        bucket.counts("i")
    for output, message in [
        (f"{bucket.url}/in/", "holds the input"),
        (bucket.url, "inside a bucket"),
        (f"{bucket.url}/delta/day=1/0.parquet", "is a file"),
        (f"{bucket.url}-absent/out", "Could not"),
    ]:
        with pytest.raises(imb.ImbalanceError, match=message):
            imb_dask.split(f"{bucket.url}/in", "y", output, storage_options=bucket.options)


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize("moment", range(2))
def test_of_two_runs_that_race_at_most_one_succeeds(bucket, monkeypatch, earlier, moment):
    """A whole second run happens just before the first one's notice, or its mark of success."""
    if earlier:
        bucket.shrink(0)
    put, calls, winner = _store_output._put, itertools.count(), []

    def put_after_a_rival(*arguments):
        if next(calls) == moment:
            with monkeypatch.context() as patch:
                patch.setattr(_store_output, "_put", put)
                winner.append(bucket.shrink(2, overwrite=True))
        put(*arguments)

    monkeypatch.setattr(_store_output, "_put", put_after_a_rival)
    with pytest.raises(imb.ImbalanceError, match="Another run"):
        bucket.shrink(1, overwrite=True)
    assert {run for key in bucket.objects() for run in _store_output._RUN.findall(key)} == {
        winner[0].split("/")[-2]
    }


def test_staged_files_that_vanish_leave_the_earlier_run(bucket, monkeypatch):
    bucket.shrink(0)
    before = bucket.objects()
    monkeypatch.setattr(_resample, "_write_staying", lambda *_: "part-00000000.parquet")
    with pytest.raises(imb.ImbalanceError, match="nothing was replaced"):
        bucket.shrink(1, overwrite=True)
    assert bucket.objects() == before
