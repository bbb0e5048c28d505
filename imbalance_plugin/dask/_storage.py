"""Where files are, and the options that reach them, with every secret kept out of sight."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import polars as pl

from imbalance_plugin.errors import ImbalanceError, type_name

Location = str | os.PathLike[str]
Result = TypeVar("Result")

STORES = {
    **dict.fromkeys(["s3", "s3a"], "aws"),
    **dict.fromkeys(["gs", "gcs", "gcp"], "google"),
    **dict.fromkeys(["az", "azure", "adl", "abfs", "abfss"], "azure"),
}
SECRET_NAME = re.compile("key|secret|token|sas|password|credential|service_account", re.IGNORECASE)

_READ_ONLY = ("http", "https", "hf")
# One slash will do after a known scheme, since that is what pathlib leaves of two.
_URL = re.compile(rf"(\w\w+(?=://)|{'|'.join([*STORES, *_READ_ONLY])})://?(.*)", re.DOTALL)
_URL_SECRETS = re.compile(r"(?<=://)[^/\s:]*:[^\s@]*(?=@)|(?<=\?)[\w.-]+=[^\s'\")]*")


@dataclass(frozen=True)
class Address:
    """A local file or folder, or one on a store or a web server. Printing it shows no secret."""

    full: str

    @classmethod
    def of(cls, option: str, location: object) -> Address:
        if not isinstance(location, str | os.PathLike):
            raise ImbalanceError(f"{option} must be a path or a URL; got {type_name(location)}.")
        text = os.fspath(location)
        scheme, rest = match.groups() if (match := _URL.match(text)) else ("file", text)
        if scheme == "file":
            return cls(str(Path(unquote(rest) if match else rest).expanduser().absolute()))
        if scheme not in (*STORES, *_READ_ONLY):
            raise ImbalanceError(
                f"{option}: Polars cannot open {scheme}:// URLs. Use a path, or a URL that begins "
                "with s3://, gs:// or az://."
            )
        if scheme in STORES and _URL_SECRETS.search(f"://{rest}"):
            raise ImbalanceError(
                f"{option}: the URL holds a credential. Pass that in storage_options= instead."
            )
        return cls(f"{scheme}://{rest.rstrip('/')}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.full

    @property
    def store(self) -> str | None:
        return STORES.get(self.full.partition("://")[0])

    @property
    def key(self) -> str:
        """The bucket and the path within it, as ``pyarrow.fs`` names a file on a store."""
        if self.is_local:
            return Path(self.full).as_posix()
        bucket, slash, path = self.full.partition("://")[2].partition("/")
        return bucket.partition("@")[0] + slash + path

    def __repr__(self) -> str:
        return _URL_SECRETS.sub("***", self.full)


@dataclass(frozen=True)
class Storage:
    """The user's ``storage_options``. Dask logs the arguments of a failed task, so none prints."""

    options: dict[str, Any] = field(repr=False)

    @classmethod
    def of(cls, options: object) -> Storage:
        if not isinstance(options, Mapping | None):
            raise ImbalanceError(f"storage_options= must be a dict; got {type_name(options)}.")
        return cls(dict(options or {}))

    def options_for(self, address: Address) -> dict[str, Any] | None:
        return self.options if self.options and not address.is_local else None

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Run a function that reads or writes. A store may quote a credential in its errors."""
        try:
            return function(*arguments)
        except (OSError, pl.exceptions.PolarsError) as error:
            if (message := self.redacted(str(error))) == str(error):
                raise
        raise OSError(message)  # Raised out here, it does not carry the first error along.

    def redacted(self, text: str) -> str:
        ours = ("AWS_", "AZURE_", "GOOGLE_", "HF_")
        variables = [(name, value) for name, value in os.environ.items() if name.startswith(ours)]
        settings = [*self.options.items(), *variables]
        secrets = [str(value) for name, value in settings if value and SECRET_NAME.search(name)]
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "***").replace(quote(secret, safe=""), "***")
        return _URL_SECRETS.sub("***", text)

    def attempt(self, what: str, function: Callable[..., Result], *arguments: Any) -> Result:
        """As `call`, but a failure is an ImbalanceError that says ``what`` could not be done."""
        try:
            return function(*arguments)
        except (OSError, pl.exceptions.PolarsError) as error:
            reason = self.redacted(str(error))
        raise ImbalanceError(f"Could not {what}: {reason}")
