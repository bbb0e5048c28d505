"""URLs and options. Nothing here sends a request: obstore is a mock, or is only configured."""

from datetime import timedelta
from pathlib import Path

import pytest

import imbalance_plugin as imb
from imbalance_plugin.dask import _bucket
from imbalance_plugin.dask._storage import Address, Storage

ENDPOINT = "http://127.0.0.1:1"
S3 = {
    "aws_access_key_id": "dummy-id",
    "aws_secret_access_key": "hunter2",
    "aws_endpoint_url": ENDPOINT,
}


@pytest.fixture
def arguments(monkeypatch):
    """A function that returns what obstore would be given."""
    monkeypatch.setattr(_bucket, "from_url", lambda url, **given: {"url": url, **given})
    monkeypatch.setattr(_bucket.fs, "resolve_s3_region", lambda bucket: f"region of {bucket}")
    return lambda url, options: _bucket._open_store(Address.of("source", url), options)


@pytest.mark.parametrize(
    ("url", "store", "key"),
    [
        ("s3://bucket/a/b/", "aws", "bucket/a/b"),
        (Path("s3://bucket/a"), "aws", "bucket/a"),
        ("gs://bucket/a@b", "google", "bucket/a@b"),
        ("az://box/a", "azure", "box/a"),
        ("abfss://box@acme.dfs.core.windows.net/a", "azure", "box/a"),
    ],
)
def test_urls(url, store, key):
    address = Address.of("source", url)
    assert (address.is_local, address.store, address.key) == (False, store, key)


@pytest.mark.parametrize(
    ("url", "message"), [("ftp://host/a", "cannot open ftp"), ("s3://me:hunter2@b/a", "credential")]
)
def test_refused_urls(url, message):
    with pytest.raises(imb.ImbalanceError, match=message) as caught:
        Address.of("source", url)
    assert "hunter2" not in str(caught.value)


def test_each_option_goes_to_its_argument(arguments):
    options = {"AWS_REGION": "north", "aws_timeout": "3s", "aws_allow_http": "false"}
    retries = {"max_retries": 1, "retry_timeout_ms": 2000, "retry_init_backoff_ms": 5}
    assert arguments("s3://b/a", {**S3, **options, **retries, "file_cache_ttl": 0}) == {
        "url": "s3://b",
        "config": {
            "access_key_id": "dummy-id",
            "secret_access_key": "hunter2",
            "endpoint": ENDPOINT,
            "region": "north",
        },
        "client_options": {"allow_http": "false", "timeout": "3s"},
        "retry_config": {
            "max_retries": 1,
            "retry_timeout": timedelta(seconds=2),
            "backoff": {"init_backoff": timedelta(milliseconds=5)},
        },
        "credential_provider": None,
    }


def test_google_options(arguments):
    found = arguments("gcs://b/a", {"token": "t"})
    assert (found["url"], found["config"]) == ("gs://b", {"bearer_token": "t"})


@pytest.mark.parametrize("url", ["az://box/a", "abfss://box@acme.dfs.core.windows.net/a"])
def test_azure_options(url):
    options = {"azure_storage_account_name": "acme", "account_key": "a2V5", "endpoint": ENDPOINT}
    store = _bucket._open_store(Address(url), options)
    assert store.prefix is None
    assert store.config.items() >= {"account_name": "acme", "container_name": "box"}.items()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("acess_key", "hunter2"),
        ("azure_storage_account_key", "hunter2"),
        ("proxy_port", "1"),
        ("rate_write_ceiling", 10),
        ("timeout", 3),
        ("bucket", "another"),
        ("profile", "absent"),
    ],
)
def test_an_option_that_cannot_be_applied_is_refused(name, value):
    with pytest.raises(imb.ImbalanceError, match=f"cannot be used.*{name}") as caught:
        _bucket.Bucket(Address("s3://b/a"), Storage({**S3, name: value}))
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None


def test_secrets_are_hidden_in_every_spelling(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "from-outside")
    storage = Storage.of({"account_key": "a/b+c", "region": "north"})
    text = "a/b+c, a%2Fb%2Bc, from-outside in north: https://me:pw@host/f?sig=abc&x=1 failed"
    assert storage.redacted(text) == "***, ***, *** in north: https://***@host/f?*** failed"
    assert repr(storage) == "Storage()"


def test_an_aws_profile_gives_keys_endpoint_and_region(arguments, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(
        f"[profile local]\nendpoint_url = {ENDPOINT}\nregion = north\n"
        "aws_access_key_id = profile-id\naws_secret_access_key = profile-secret\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    found = arguments("s3://b", {"aws_profile": "local"})
    assert found["config"] == {"endpoint": ENDPOINT, "region": "north"}
    assert found["credential_provider"]()["access_key_id"] == "profile-id"
    monkeypatch.setenv("AWS_PROFILE", "local")
    found = arguments("s3://b", {**S3, "aws_endpoint_url": f"{ENDPOINT}/mine"})
    assert (found["config"]["endpoint"], found["credential_provider"]) == (f"{ENDPOINT}/mine", None)


def test_the_region_is_looked_up_only_if_nothing_gives_it(arguments, monkeypatch):
    assert "region" not in arguments("s3://b", S3)["config"]
    unsigned = {"skip_signature": "true"}
    assert arguments("s3://b", unsigned)["config"]["region"] == "region of b"
    monkeypatch.setenv("AWS_REGION", "north")
    assert "region" not in arguments("s3://b", unsigned)["config"]
