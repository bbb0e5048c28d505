"""List, copy and delete the objects in a bucket, with the ``storage_options`` that Polars takes.

Polars reads and writes the data, but has no calls for these operations. obstore has them, and wraps
the same Rust library (``object_store``), so it understands the same options. An option that it
cannot apply is refused, because both libraries must reach the same store as the same user.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from datetime import timedelta
from importlib.util import find_spec
from typing import Any

from obstore.exceptions import BaseError
from obstore.store import ObjectStore, from_url
from pyarrow import fs

from imbalance_plugin.dask._storage import Address, Storage
from imbalance_plugin.errors import ImbalanceError

# Polars takes one dict. obstore takes the options of the HTTP client as a separate argument.
_CLIENT_OPTION = re.compile(
    r"(allow|http[12]|pool|proxy)_\w+|(connect_|read_)?timeout"
    "|default_content_type|randomize_addresses|user_agent"
)
_BACKOFF_OPTIONS = {
    "retry_init_backoff_ms": "init_backoff",
    "retry_max_backoff_ms": "max_backoff",
    "retry_base_multiplier": "base",
}
_ALIASES = {
    "aws": {"endpoint_url": "endpoint", "endpoint_url_s3": "endpoint"},
    "google": {"token": "bearer_token", "bucket_name": "bucket"},
    "azure": {},
}
# Polars takes its credentials from an AWS profile only if its S3 options are among these.
_PROFILE_COMPATIBLE = re.compile(r"(default_)?region|endpoint|request_payer|virtual_hosted_\w+")


class Bucket:
    """The bucket, or Azure container, of an address. Paths begin with its name, as keys do."""

    def __init__(self, address: Address, storage: Storage) -> None:
        self._prefix = f"{address.bucket}/"
        try:
            self._store = _open_store(address, storage.options)
        except (BaseError, TypeError, ValueError) as error:
            reason = storage.error_text(error)
        else:
            return
        raise ImbalanceError(
            f"These storage_options cannot be used for {address}: {reason.rstrip('.')}. Correct "
            "or remove that option: each must also apply to listing, copying and deleting files."
        )

    def sizes(self, folder: str, *, recursive: bool = True) -> dict[str, int]:
        """Return the size of each object in a folder. A folder marker is an object of size 0."""
        if recursive:
            found = self._store.list(self._relative(folder)).collect()
        else:
            found = self._store.list_with_delimiter(self._relative(folder))["objects"]
        return {self._prefix + each["path"]: each["size"] for each in found}

    def is_file(self, path: str) -> bool:
        with suppress(FileNotFoundError):
            return bool(name := self._relative(path)) and self._store.head(name)["size"] > 0
        return False

    def put(self, path: str, content: bytes) -> None:
        self._store.put(self._relative(path), content)

    def copy(self, source: str, destination: str) -> None:
        self._store.copy(self._relative(source), self._relative(destination))

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._store.delete(self._relative(path))

    def _relative(self, path: str) -> str:
        return path.partition("/")[2]


def _open_store(address: Address, options: dict[str, Any]) -> ObjectStore:
    """Sort the options into obstore's arguments. obstore raises for any that it does not know."""
    assert address.store is not None
    config: Any = {}
    client: Any = {"allow_http": True}  # Polars allows it by default.
    retry: Any = {"backoff": {}}
    for given, value in options.items():
        name = re.sub(f"^{address.store}_(storage_)?", "", given.lower())
        if given in (*_BACKOFF_OPTIONS, "retry_timeout_ms", "max_retries"):
            setting = timedelta(milliseconds=value) if given.endswith("_ms") else value
            group = retry["backoff"] if given in _BACKOFF_OPTIONS else retry
            group[_BACKOFF_OPTIONS.get(given, given.removesuffix("_ms"))] = setting
        elif given == "file_cache_ttl":
            continue  # It applies to downloads, and only Polars makes those.
        elif not isinstance(value, str):
            raise TypeError(f"{given!r} is not supported, or its value is not a string.")
        elif _CLIENT_OPTION.fullmatch(name):
            client[name] = value
        else:
            config[_ALIASES[address.store].get(name, name)] = value

    # Where an option contradicts the URL, Polars follows the URL and obstore the option.
    in_url = dict.fromkeys(["bucket", "bucket_name", "container_name"], address.bucket)
    for name, value in {**in_url, "account_name": address.azure_account}.items():
        if value and config.get(name, value) != value:
            raise ValueError(f"{name!r} differs from the one in the URL.")

    credentials = _apply_aws_defaults(config, address.bucket) if address.store == "aws" else None
    return from_url(
        re.sub("^gc[ps]:", "gs:", address.root),
        config=config,
        client_options=client,
        retry_config=retry,
        credential_provider=credentials,
    )


def _apply_aws_defaults(config: dict[str, str], bucket: str) -> Any:
    """Add the endpoint and region that Polars would find. Return a credential provider, or None.

    Both libraries read the environment and a machine's role. Only Polars also reads AWS profiles,
    if boto3 is installed, and looks up the region of a bucket.
    """
    credentials, profile = None, {}
    if find_spec("boto3"):
        from botocore.exceptions import BotoCoreError  # type: ignore[import-untyped]
        from botocore.session import Session  # type: ignore[import-untyped]
        from obstore.auth.boto3 import Boto3CredentialProvider

        session = Session(profile=config.pop("profile", None))
        try:
            profile = session.get_scoped_config()
            if all(map(_PROFILE_COMPATIBLE.fullmatch, config)) and session.get_credentials():
                credentials = Boto3CredentialProvider(session)
        except BotoCoreError as error:
            raise ValueError(error) from None
    if "endpoint_url" in profile:
        config.setdefault("endpoint", profile["endpoint_url"])
    if not ("region" in config or os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION")):
        if region := profile.get("region", config.get("default_region")):
            config["region"] = region
        elif "endpoint" not in config and not any(n.startswith("AWS_ENDPOINT") for n in os.environ):
            config["region"] = fs.resolve_s3_region(bucket)
    return credentials
