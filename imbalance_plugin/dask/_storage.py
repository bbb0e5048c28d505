"""Paths, URLs and storage options. Credentials are redacted from everything that is printed."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import polars as pl
from obstore.exceptions import BaseError

from imbalance_plugin.errors import ImbalanceError, type_name

Location = str | os.PathLike[str]
Result = TypeVar("Result")

STORES = {
    **dict.fromkeys(["s3", "s3a"], "aws"),
    **dict.fromkeys(["gs", "gcs", "gcp"], "google"),
    **dict.fromkeys(["az", "azure", "adl", "abfs", "abfss"], "azure"),
}
STORAGE_ERRORS = (OSError, pl.exceptions.PolarsError, BaseError)

_SECRET_NAME = re.compile("key|secret|token|sas|password|credential|service_account", re.IGNORECASE)
_READ_ONLY = ("http", "https", "hf")
# pathlib turns "s3://" into "s3:/", so one slash is accepted after a known scheme.
_URL = re.compile(rf"(\w\w+(?=://)|{'|'.join([*STORES, *_READ_ONLY])})://?(.*)", re.DOTALL)
_URL_SECRETS = re.compile(r"(?<=://)[^/\s:]*:[^\s@]*(?=@)|(?<=\?)[\w.-]+=[^\s'\")]*")


@dataclass(frozen=True)
class Address:
    """A local path or a URL. Its printed form has any credentials redacted."""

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
        """The path without a scheme: ``bucket/folder/file`` on a store, or the local path."""
        if self.is_local:
            return Path(self.full).as_posix()
        bucket, slash, path = self.full.partition("://")[2].partition("/")
        return bucket.partition("@")[0] + slash + path

    @property
    def root(self) -> str:
        """The URL of the bucket, such as ``s3://bucket``."""
        return "/".join(self.full.split("/")[:3])

    @property
    def bucket(self) -> str:
        return self.key.partition("/")[0]

    @property
    def azure_account(self) -> str:
        """The account in ``abfss://container@account.host``, or "" if the URL names none."""
        return self.root.partition("@")[2].partition(".")[0]

    def with_key(self, key: str) -> Address:
        """Return the address of another path on the same disk or in the same bucket."""
        return Address(key if self.is_local else f"{self.root}/{key.partition('/')[2]}")

    def __repr__(self) -> str:
        return _URL_SECRETS.sub("***", self.full)


@dataclass(frozen=True)
class Storage:
    """The user's ``storage_options``. They never print, since Dask logs a task's arguments."""

    options: dict[str, Any] = field(repr=False)

    @classmethod
    def of(cls, options: object) -> Storage:
        if not isinstance(options, Mapping | None):
            raise ImbalanceError(f"storage_options= must be a dict; got {type_name(options)}.")
        return cls(dict(options or {}))

    def options_for(self, address: Address) -> dict[str, Any] | None:
        return self.options if self.options and not address.is_local else None

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call a function that reads or writes, and redact any credentials in its error."""
        try:
            return function(*arguments)
        except STORAGE_ERRORS as error:
            if (message := self.error_text(error)) == str(error):
                raise
        raise OSError(message)  # Outside the handler, so that the original is not chained.

    def error_text(self, error: Exception) -> str:
        """Return an error's message, redacted, and without the Rust dump that obstore appends."""
        return self.redacted(str(error).partition("\n\nDebug source:")[0])

    def redacted(self, text: str) -> str:
        clouds = ("AWS_", "AZURE_", "GOOGLE_", "HF_")
        variables = [(name, value) for name, value in os.environ.items() if name.startswith(clouds)]
        settings = [*self.options.items(), *variables]
        secrets = [str(value) for name, value in settings if value and _SECRET_NAME.search(name)]
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "***").replace(quote(secret, safe=""), "***")
        return _URL_SECRETS.sub("***", text)

    def attempt(self, what: str, function: Callable[..., Result], *arguments: Any) -> Result:
        """Like `call`, but raise an ImbalanceError that says ``what`` could not be done."""
        try:
            return function(*arguments)
        except STORAGE_ERRORS as error:
            reason = self.error_text(error)
        raise ImbalanceError(f"Could not {what}: {reason}")


def glob_pattern(glob: str) -> re.Pattern[str]:
    """Translate a glob to a regular expression. Only ``**`` matches across folders."""
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

    def translate(token: re.Match[str]) -> str:
        if members := token["members"]:
            negation = "^/" if token["negated"] else ""
            return f"[{negation}{'-'.join(map(re.escape, members.split('-')))}]"
        return wildcards.get(token[0], re.escape(token[0]))

    tokens = r"\*\*/?|\[(?P<negated>!)?(?P<members>[^\]/]+)\]|."
    return re.compile(re.sub(tokens, translate, glob))
