"""Find the Parquet files that a path, a folder, a glob or a URL stands for."""

from __future__ import annotations

import fnmatch
import glob
import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NoReturn

from pyarrow import fs

from imbalance_plugin.dask._filesystems import filesystem
from imbalance_plugin.dask._output import is_staged
from imbalance_plugin.dask._storage import Address, Storage
from imbalance_plugin.dask._store_output import finished_files
from imbalance_plugin.errors import ImbalanceError

_DELTA_LOG = "_delta_log"
_WILDCARD = re.compile(r"[*?\[]")


def parquet_files(source: Address, storage: Storage) -> list[Address]:
    """Return the files in the order in which Polars reads them. There is at least one."""
    if source.is_local:
        found = _on_disk(source)
    elif source.store:
        found = storage.attempt(f"list {source}", _on_store, source, storage)
    else:
        return [source]  # A web server cannot be listed.
    if not found:
        where = " It must be on a file system that the client and all workers share."
        raise ImbalanceError(f"There is no Parquet file at {source}.{where * source.is_local}")
    return sorted(found, key=lambda address: address.full)


def _on_disk(source: Address) -> list[Address]:
    path = Path(source.full)
    if path.is_dir():
        files = [file for file in path.rglob("*.parquet") if file.is_file()]
    elif path.exists():
        return [source]
    else:
        files = [Path(name) for name in glob.glob(source.full, recursive=True)]  # noqa: PTH207
    for folder in {folder for file in files for folder in file.parents}:
        if (folder / _DELTA_LOG).is_dir():
            _refuse_delta(Address(str(folder)))
    return [Address(str(file)) for file in files if not is_staged(str(file), source.full)]


def _on_store(source: Address, storage: Storage) -> list[Address]:
    store, pattern = filesystem(source, storage), source.key.split("/")
    if store.get_file_info(source.key).is_file:
        return [source]
    base = "/".join(itertools.takewhile(lambda name: not _WILDCARD.search(name), pattern))
    if base == source.key:
        pattern += ["**", "*.parquet"]
    selector = fs.FileSelector(base, recursive=True, allow_not_found=True)
    listed = [file.path for file in store.get_file_info(selector) if file.is_file]
    keys = [
        key
        for key in finished_files(store, listed)
        if _matches(key.split("/"), pattern) and not is_staged(key, source.key)
    ]
    tables = {key.partition(f"/{_DELTA_LOG}/")[0] for key in listed if f"/{_DELTA_LOG}/" in key}
    for folder in PurePosixPath(base).parents[:-1]:
        with suppress(OSError):  # A user may be allowed to see no more than the source.
            if store.get_file_info(f"{folder}/{_DELTA_LOG}").type == fs.FileType.Directory:
                tables.add(str(folder))
    for table in tables:
        if any(key.startswith(f"{table}/") for key in keys):
            _refuse_delta(source.with_key(table))
    return [source.with_key(key) for key in keys]


def _matches(names: Sequence[str], pattern: Sequence[str]) -> bool:
    if not names or not pattern:
        return not names and list(pattern) in ([], ["**"])
    if pattern[0] == "**":
        return _matches(names, pattern[1:]) or _matches(names[1:], pattern)
    return fnmatch.fnmatchcase(names[0], pattern[0]) and _matches(names[1:], pattern[1:])


def _refuse_delta(table: Address) -> NoReturn:
    raise ImbalanceError(
        f"{table} is a Delta table. Its folder keeps the files of deleted and replaced rows, so "
        "reading them all would count rows that are gone. Write its current rows to plain "
        f"Parquet first, with pl.scan_delta({str(table)!r}).sink_parquet(...), or call "
        ".imbalance on that scan."
    )
