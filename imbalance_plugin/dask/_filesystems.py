"""Open a store with ``pyarrow.fs``, from the options that Polars takes.

Polars reads and writes the files, but cannot list, copy or delete them. Both libraries must reach
the same store as the same user, so an option that only Polars could follow there is refused.
"""

from __future__ import annotations

import configparser
import os
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pyarrow import fs

from imbalance_plugin.dask._storage import SECRET_NAME, Address, Storage
from imbalance_plugin.errors import ImbalanceError

# For each store: pyarrow's argument, and Polars' names for it without their prefix.
_ARGUMENTS = {
    "aws": {
        "access_key": ["access_key_id"],
        "secret_key": ["secret_access_key"],
        "session_token": ["session_token", "token"],
        "region": ["region", "default_region"],
        "endpoint_override": ["endpoint_url_s3", "endpoint_url", "endpoint"],
        "anonymous": ["skip_signature"],
        "force_virtual_addressing": ["virtual_hosted_style_request"],
    },
    "google": {
        "access_token": ["token", "bearer_token"],
        "endpoint_override": ["base_url"],
        "anonymous": ["skip_signature"],
    },
    "azure": {
        "account_name": ["account_name"],
        "account_key": ["account_key", "access_key", "master_key"],
        "sas_token": ["sas_key", "sas_token"],
        "client_id": ["client_id"],
        "client_secret": ["client_secret"],
        "tenant_id": ["tenant_id", "authority_id"],
        "blob_storage_authority": ["endpoint"],
    },
}
_SWITCHES = ("anonymous", "force_virtual_addressing")
_PREFIX = re.compile("^(aws|google|azure)_(storage_)?")
_SETS_IDENTITY = re.compile(f"{SECRET_NAME.pattern}|profile|role|encryption|emulator")
_INSTEAD = {
    "aws": "an environment variable such as AWS_PROFILE, or in the bucket's own settings",
    "google": "the environment variable GOOGLE_APPLICATION_CREDENTIALS",
    "azure": "environment variables such as AZURE_CLIENT_ID",
}


def filesystem(address: Address, storage: Storage) -> Any:
    if address.is_local:
        return fs.LocalFileSystem()
    arguments = filesystem_arguments(address, storage.options, os.environ)
    if address.store == "aws":
        if "region" not in arguments:
            arguments["region"] = fs.resolve_s3_region(address.key.partition("/")[0])
        return fs.S3FileSystem(**arguments)
    try:
        return (fs.GcsFileSystem if address.store == "google" else fs.AzureFileSystem)(**arguments)
    except TypeError as error:  # An older pyarrow takes neither a SAS token nor a client secret.
        raise ImbalanceError(
            f"This pyarrow cannot reach {address} with these storage_options: {error}. Upgrade it."
        ) from None


def entries(store: Any, folder: str, *, recursive: bool = False) -> list[Any]:
    selector = fs.FileSelector(folder, recursive=recursive, allow_not_found=True)
    return list(store.get_file_info(selector))


def filesystem_arguments(
    address: Address, options: Mapping[str, Any], environment: Mapping[str, str]
) -> dict[str, Any]:
    """Translate the options, and under them the environment variables that Polars reads."""
    store = address.store
    assert store is not None
    known = _ARGUMENTS[store]
    for name in options:
        plain = _plain(name)
        if _SETS_IDENTITY.search(plain) and not any(plain in names for names in known.values()):
            raise ImbalanceError(
                f"storage_options: pyarrow.fs, which lists and copies the files, cannot use "
                f"{name!r}. Set it on the client and the workers in {_INSTEAD[store]}."
            )
    variables = {
        name: value
        for name, value in environment.items()
        # The cloud's own library reads credentials from there, and renews them.
        if name.lower().startswith(f"{store}_")
        and (store == "azure" or not SECRET_NAME.search(name))
    }
    arguments: dict[str, Any] = {}
    for settings in (variables, options):
        given = {_plain(name): value for name, value in settings.items() if value is not None}
        for argument, names in known.items():
            if values := [str(given[name]) for name in names if name in given]:
                is_on = values[0].lower() in ("true", "1", "yes", "on")
                arguments[argument] = is_on if argument in _SWITCHES else values[0]
    if store == "azure":
        return _for_azure(address, arguments)
    if (
        store == "aws"
        and "endpoint_override" not in arguments
        and _profile_has_endpoint(environment)
    ):
        raise ImbalanceError(
            "Your AWS profile sets an endpoint. Polars follows it, but pyarrow.fs, which lists the "
            "files, does not. Pass it as storage_options={'aws_endpoint_url': ...} too."
        )
    if endpoint := arguments.get("endpoint_override"):
        scheme, _, host = endpoint.rpartition("://")
        arguments |= {"scheme": scheme or "https", "endpoint_override": host.rstrip("/")}
        if store == "aws":
            arguments.setdefault("region", "us-east-1")  # As Polars does.
    if "access_token" in arguments:  # pyarrow asks when it expires, which only the store knows.
        arguments["credential_token_expiration"] = datetime.now(UTC) + timedelta(days=1)
    return arguments


def _plain(name: str) -> str:
    return _PREFIX.sub("", name.lower())


def _profile_has_endpoint(environment: Mapping[str, str]) -> bool:
    config, name = (
        configparser.RawConfigParser(strict=False),
        environment.get("AWS_PROFILE", "default"),
    )
    config.read(Path(environment.get("AWS_CONFIG_FILE", "~/.aws/config")).expanduser())
    sections = [each for each in (name, f"profile {name}") if each in config]
    return any(
        "endpoint_url" in f"{key} {value}" or key == "services"
        for each in sections
        for key, value in config[each].items()
    )


def _for_azure(address: Address, arguments: dict[str, Any]) -> dict[str, Any]:
    if host := urlsplit(address.full).netloc.partition("@")[2]:
        arguments["account_name"] = host.partition(".")[0]
    if "account_name" not in arguments:
        raise ImbalanceError(f"To reach {address}, pass its account_name in storage_options=.")
    if endpoint := arguments.get("blob_storage_authority"):
        url = urlsplit(endpoint)
        # To pyarrow, ".host" stands for "account.host", and "host" for "host/account".
        authority = re.sub(rf"^{re.escape(arguments['account_name'])}(?=\.)", "", url.netloc)
        arguments |= {
            "blob_storage_authority": authority,
            "dfs_storage_authority": authority.replace(".blob.", ".dfs."),
            "blob_storage_scheme": url.scheme,
            "dfs_storage_scheme": url.scheme,
        }
    if "client_secret" not in arguments:  # Alone, these ids are for Azure's library to read.
        arguments = {k: v for k, v in arguments.items() if k not in ("client_id", "tenant_id")}
    if token := arguments.get("sas_token"):
        arguments["sas_token"] = f"?{token.removeprefix('?')}"
    return arguments
