"""Find the files that a query reads.

Only a serialized query names all its paths. Polars does not promise to keep that format, so a query
that cannot be decoded counts as one whose scans are unknown.
"""

from __future__ import annotations

import contextvars
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import polars as pl

_HEADER_BYTES = 79  # "DSL_VERSION", two version numbers and a hash of the format.

wants_only_paths = contextvars.ContextVar("wants_only_paths", default=False)
"""Whether a query is serialized only to read its paths, so that a step may omit its plan."""


@dataclass(frozen=True)
class Scan:
    """The files that one scan reads, and the options that reach them."""

    format: str
    paths: tuple[str, ...]
    """Files, folders, globs or URLs."""
    is_glob: bool
    hidden: tuple[str, ...]
    """Polars skips a file whose name starts with one of these."""
    s3_options: dict[str, str] = field(repr=False)
    client_options: dict[str, str] = field(repr=False)
    has_default_credentials: bool


def scans_of(query: pl.LazyFrame) -> list[Scan] | None:
    """Return the scans of a query that holds no DataFrame, or None if they cannot all be named."""
    try:
        found = [_scan(node) for node in _scan_nodes(serialized(query)[_HEADER_BYTES:])]
    except (pl.exceptions.PolarsError, ValueError, LookupError, TypeError, RecursionError):
        return None
    # The branches that guard a chain of steps show one scan many times.
    return [scan for place, scan in enumerate(found) if scan not in found[:place]]


def _scan_nodes(data: Any) -> Iterator[Any]:
    """Decode only the branches that lead to a scan. A Series would become a list of its bytes."""
    from msgspec import Raw, msgpack

    tree = msgpack.decode(data, type=dict[str, Raw] | list[Raw] | str)
    if isinstance(tree, dict) and "Scan" in tree:
        yield msgpack.decode(tree["Scan"])
    elif not isinstance(tree, str):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            if re.search(rb"\xb1unified_scan_args", memoryview(branch)):
                yield from _scan_nodes(branch)


def _scan(node: dict[str, Any]) -> Scan:
    def snake_case(name: str) -> str:
        return re.sub(r"\B([A-Z])", r"_\1", name).lower()

    arguments = node["unified_scan_args"]
    cloud = arguments["cloud_options"] or {}
    options = (cloud.get("config") or {}).get("Aws", [])
    provider = cloud.get("credential_provider")
    return Scan(
        next(iter(node["scan_type"])),
        tuple(path["inner"] for path in node["sources"]["Paths"]),
        arguments["glob"],
        tuple(arguments["hidden_file_prefix"] or ()),
        {snake_case(key): value for key, value in options if isinstance(key, str)},
        {snake_case(key["Client"]): value for key, value in options if isinstance(key, dict)},
        provider is None or "AutoInit" in provider,
    )


def serialized(query: pl.LazyFrame) -> bytes:
    """Serialize a query without the plans of our steps. It is MessagePack, after a header."""
    token = wants_only_paths.set(True)
    try:
        return query.serialize()
    finally:
        wants_only_paths.reset(token)
