"""On moto's S3 server, on loopback. Every call names that endpoint, a region and dummy keys."""

import itertools
import logging
import threading
import traceback
import uuid

import boto3
import polars as pl
import pytest
from distributed import Client
from moto.server import DomainDispatcherApplication, create_backend_app
from obstore.exceptions import GenericError
from polars.testing import assert_frame_equal
from werkzeug.serving import make_server

import imbalance_plugin as imb
from imbalance_plugin import dask as imb_dask
from imbalance_plugin.dask import _bucket, _resample, _store_output
from imbalance_plugin.dask._storage import Address, Storage
from tests.dask_cluster.clusters import DieOnce, start_cluster
from tests.tables import warned

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("client")]

KEY, SECRET = "dummy-key-id", "dummy/secret+key"


class Server:
    """moto's S3, which records its requests. All servers in a process hold the same buckets."""

    def __init__(self):
        self.requests, self.intercept = [], lambda request: None
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._server = make_server("127.0.0.1", 0, self._respond, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.port}"

    def _respond(self, request, start_response):
        self.requests.append(dict(request))
        if status := self.intercept(request):
            start_response(status, [])
            return []
        return self._moto(request, start_response)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()


@pytest.fixture(scope="module")
def endpoint():
    with Server() as server:
        yield server.url


@pytest.fixture
def server(bucket):
    """A server of this test's own, to which the bucket's options point."""
    with Server() as server:
        bucket.options["aws_endpoint_url"] = server.url
        yield server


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
    bucket.shrink(2)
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


def test_other_files_in_the_output_are_never_deleted(bucket, rows):
    bucket.s3.put_object(Bucket=bucket.name, Key="out/empty-folder/", Body=b"")
    bucket.shrink(0)
    bucket.put("out/mine.parquet", rows)
    before = bucket.objects()
    with pytest.raises(imb.ImbalanceError, match=r"did not write: 'mine\.parquet'"):
        bucket.shrink(1, overwrite=True)
    assert bucket.objects() == before


def test_a_file_that_arrives_while_a_run_publishes_is_kept(bucket, server, rows):
    def save_a_file(request):
        if "HTTP_X_AMZ_COPY_SOURCE" in request:
            bucket.s3.put_object(Bucket=bucket.name, Key="out/notes.txt", Body=b"mine")

    server.intercept = save_a_file
    bucket.shrink(0, overwrite=True)
    assert "out/notes.txt" in bucket.objects()


def test_hidden_folders_are_skipped(bucket, rows):
    bucket.put("in/_tmp/0.parquet", rows)
    bucket.s3.put_object(Bucket=bucket.name, Key="in/.staging/log.json", Body=b"{}")
    assert sum(bucket.counts("in")) == rows.height


def test_request_payer_is_on_every_request(bucket, server):
    bucket.options["aws_request_payer"] = "true"
    bucket.shrink(0)
    assert any("HTTP_X_AMZ_COPY_SOURCE" in request for request in server.requests)
    assert {each.get("HTTP_X_AMZ_REQUEST_PAYER") for each in server.requests} == {"requester"}


def test_the_keys_of_an_aws_profile_sign_the_requests(bucket, server, tmp_path, monkeypatch):
    keys = "aws_access_key_id = profile-id\naws_secret_access_key = profile-secret\n"
    (tmp_path / "config").write_text(f"[profile local]\n{keys}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    options = {"aws_profile": "local", "aws_endpoint_url": server.url, "aws_region": "us-east-1"}
    assert len(_bucket.Bucket(Address(bucket.url), Storage(options)).sizes(bucket.name)) == 2
    assert "Credential=profile-id/" in server.requests[0]["HTTP_AUTHORIZATION"]


def test_every_request_goes_through_the_proxy(bucket, server):
    with Server() as proxy:
        bucket.options["proxy_url"] = proxy.url
        bucket.shrink(0)
    assert any("HTTP_X_AMZ_COPY_SOURCE" in request for request in proxy.requests)
    assert server.requests == []


@pytest.mark.parametrize("retries", [0, 2])
def test_max_retries_limits_the_attempts(bucket, server, retries):
    server.intercept = lambda request: "503 Slow Down"
    bucket.options |= {"max_retries": retries, "retry_init_backoff_ms": 1}
    with pytest.raises(imb.ImbalanceError, match="Could not list"):
        bucket.shrink(0)
    assert len(server.requests) == retries + 1


def test_timeout_ends_a_copy_that_hangs(bucket, server):
    released, before = threading.Event(), bucket.objects()

    def hang_on_copy(request):
        if "HTTP_X_AMZ_COPY_SOURCE" in request and released.wait(20):
            return "500 Too Late"
        return None

    server.intercept = hang_on_copy
    bucket.options |= {"timeout": "1s", "max_retries": 0}
    storage = Storage(bucket.options)
    try:
        with pytest.raises(GenericError, match=r"(?i)timed ?out"):
            _store_output._copy(
                Address(bucket.url), storage, f"{bucket.name}/in/0.parquet", f"{bucket.name}/copy"
            )
    finally:
        released.set()
    assert bucket.objects() == before


def test_a_failed_run_changes_nothing(bucket, monkeypatch):
    bucket.shrink(0)
    before, write, copy = bucket.objects(), _resample._write_kept, _store_output._copy

    def write_then_fail(*arguments):
        write(*arguments)
        raise OSError("quota")

    def copy_then_fail(*arguments):
        copy(*arguments)
        raise OSError("quota")

    for step in [
        (_resample, "_write_kept", write_then_fail),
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
            for name in ("put", "delete"):
                patch.setattr(_bucket.Bucket, name, mortal(getattr(_bucket.Bucket, name)))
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
    monkeypatch.setattr(_resample, "_write_kept", refuse)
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
    put, calls, winner = _bucket.Bucket.put, itertools.count(), []

    def put_after_a_rival(*arguments):
        if next(calls) == moment:
            with monkeypatch.context() as patch:
                patch.setattr(_bucket.Bucket, "put", put)
                winner.append(bucket.shrink(2, overwrite=True))
        put(*arguments)

    monkeypatch.setattr(_bucket.Bucket, "put", put_after_a_rival)
    with pytest.raises(imb.ImbalanceError, match="Another run"):
        bucket.shrink(1, overwrite=True)
    assert {run for key in bucket.objects() for run in _store_output._RUN.findall(key)} == {
        winner[0].split("/")[-2]
    }


def test_staged_files_that_vanish_leave_the_earlier_run(bucket, monkeypatch):
    bucket.shrink(0)
    before = bucket.objects()
    monkeypatch.setattr(_resample, "_write_kept", lambda *_: "part-00000000.parquet")
    with pytest.raises(imb.ImbalanceError, match="nothing was replaced"):
        bucket.shrink(1, overwrite=True)
    assert bucket.objects() == before
