"""URLs and options, as pure functions. Nothing here opens a store."""

from pathlib import Path

import pytest

import imbalance_plugin as imb
from imbalance_plugin.dask._filesystems import filesystem_arguments
from imbalance_plugin.dask._storage import Address, Storage


def arguments(url, options, **environment):
    return filesystem_arguments(Address.of("source", url), options, environment)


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


def test_s3_options_win_over_the_environment():
    options = {"AWS_ACCESS_KEY_ID": "k", "secret_access_key": "s", "token": "t", "max_retries": 1}
    environment = {"AWS_ENDPOINT_URL": "http://minio:9000/", "AWS_SESSION_TOKEN": "other"}
    assert arguments("s3://b", {**options, "skip_signature": "false"}, **environment) == {
        "access_key": "k",
        "secret_key": "s",
        "session_token": "t",
        "anonymous": False,
        "scheme": "http",
        "endpoint_override": "minio:9000",
        "region": "us-east-1",
    }
    assert arguments("s3://b", {"region": "mine"}, AWS_REGION="theirs") == {"region": "mine"}


def test_google_options():
    found = arguments("gs://b", {"token": "t"}, AWS_REGION="elsewhere")
    assert (found.pop("access_token"), list(found)) == ("t", ["credential_token_expiration"])
    assert arguments("gs://b", {"google_skip_signature": True}) == {"anonymous": True}


def test_azure_options():
    found = arguments("abfss://box@acme.dfs.core.windows.net", {"azure_storage_sas_token": "sv=1"})
    assert found == {"account_name": "acme", "sas_token": "?sv=1"}
    options = {"account_key": "k", "endpoint": "https://acme.blob.example.net"}
    found = arguments("az://box", options, AZURE_STORAGE_ACCOUNT_NAME="acme")
    assert (found["account_key"], found["dfs_storage_authority"]) == ("k", ".dfs.example.net")
    with pytest.raises(imb.ImbalanceError, match="account_name"):
        arguments("az://box", {})


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("s3://b", "aws_profile"),
        ("s3://b", "aws_server_side_encryption"),
        ("gs://b", "google_service_account_key"),
        ("az://b", "bearer_token"),
    ],
)
def test_an_option_that_only_polars_could_follow_is_refused(url, name):
    with pytest.raises(imb.ImbalanceError, match=f"cannot use '{name}'") as caught:
        arguments(url, {name: "hunter2"})
    assert "hunter2" not in str(caught.value)


def test_secrets_are_hidden_in_every_spelling(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "from-outside")
    storage = Storage.of({"account_key": "a/b+c", "region": "north"})
    text = "a/b+c, a%2Fb%2Bc, from-outside in north: https://me:pw@host/f?sig=abc&x=1 failed"
    assert storage.redacted(text) == "***, ***, *** in north: https://***@host/f?*** failed"
    assert repr(storage) == "Storage()"


def test_azure_ids_without_a_secret_are_left_to_its_own_library():
    ids, box = {"AZURE_CLIENT_ID": "c", "AZURE_TENANT_ID": "t"}, Address("az://box/a")
    assert filesystem_arguments(box, {"account_name": "acme"}, ids) == {"account_name": "acme"}


def test_an_endpoint_in_an_aws_profile_must_be_named(tmp_path):
    (tmp_path / "config").write_text("[profile local]\nendpoint_url = http://127.0.0.1:1\n")
    bucket, environment = Address("s3://bucket/a"), {"AWS_CONFIG_FILE": str(tmp_path / "config")}
    assert filesystem_arguments(bucket, {}, environment) == {}
    environment["AWS_PROFILE"] = "local"
    with pytest.raises(imb.ImbalanceError, match="profile sets an endpoint"):
        filesystem_arguments(bucket, {}, environment)
    assert filesystem_arguments(bucket, {"endpoint_url": "http://127.0.0.1:1"}, environment)
