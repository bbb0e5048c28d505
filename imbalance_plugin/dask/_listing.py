"""Find the files that Polars reads for a source, and refuse one whose files are not its rows."""

from __future__ import annotations

import fnmatch
import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

import polars as pl
from pyarrow import fs

from imbalance_plugin.dask._filesystems import entries, filesystem
from imbalance_plugin.dask._output import PARTS, is_leftover
from imbalance_plugin.dask._storage import Address, Storage
from imbalance_plugin.dask._store_output import is_published
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.table.names import column, count_rows

_WILDCARD = re.compile(r"[*?\[]")
# What marks the folder of a table format, and the call that reads its current rows.
_TABLE_FORMATS = {
    r"_delta_log/": ("a Delta", "pl.scan_delta"),
    r"metadata/[^/]*\.metadata\.json": ("an Iceberg", "pl.scan_iceberg"),
    r"\.hoodie/": ("a Hudi", "a reader of Hudi"),
}
_PATH = " path"


@dataclass(frozen=True)
class File:
    """A file with ``rows`` rows, and one row of the ``folder_values`` that its path spells."""

    address: Address
    rows: int
    folder_values: pl.DataFrame


def parquet_files(sources: Sequence[Address], storage: Storage) -> tuple[pl.Schema, list[File]]:
    """Return the schema, and the files that have rows, in the order in which Polars reads them."""
    shown = ", ".join(map(str, sources))
    nearby = [storage.attempt(f"list {each}", _files_nearby, each, storage) for each in sources]
    for source, keys in zip(sources, nearby, strict=True):
        _refuse_table_formats(source, keys)
    try:
        schema, files = storage.attempt(
            f"read {shown} as Parquet", _as_polars_reads, sources, storage
        )
    except ImbalanceError as error:
        is_local = all(each.is_local for each in sources)
        where = " It must be on a file system that the client and all workers share." * is_local
        if any("/_temporary/" in key for keys in nearby for key in keys):
            where = " It holds a _temporary folder of Spark's. Delete that once its job has ended."
        reason = str(error).partition(" (path expansion input")[0]
        raise ImbalanceError(f"{reason}.{where}") from None
    markers = [key for keys in nearby for key in keys if "/_" in key]
    files = [
        file
        for file in files
        if not any(is_leftover(file.address.key, each.key) for each in sources)
        and is_published(file.address.key, markers)
    ]
    if len(sources) == 1:
        _refuse_both_parts(sources[0], files)
    return schema, files


def _as_polars_reads(sources: Sequence[Address], storage: Storage) -> tuple[pl.Schema, list[File]]:
    first = sources[0]
    # On a store, Polars takes a path for a folder only if it ends in a slash.
    paths = [each.full + "/" * _is_folder(each, storage) for each in sources]
    scan = pl.scan_parquet(
        paths[0] if len(paths) == 1 else paths,
        storage_options=next(filter(None, map(storage.options_for, sources)), None),
        include_file_paths=_PATH,
        hidden_file_prefix=("_", ".") if first.is_local or first.store else None,
    )
    schema = scan.drop(_PATH).collect_schema()
    path = pl.col(_PATH)
    runs = scan.select(path).with_row_index("row").filter(path.ne_missing(path.shift())).collect()
    ends = [*runs["row"][1:], count_rows(scan)]
    below = runs[_PATH][0].removeprefix(paths[0]) if runs.height and paths[0].endswith("/") else ""
    spelt = [name for name in schema if len(paths) == 1 and f"/{name}=" in f"/{below}"]
    values = pl.DataFrame({_PATH: runs[_PATH]})
    if spelt:
        values = scan.group_by(path).agg(column(name).first() for name in spelt).collect()
    files = [
        File(Address(name), end - start, values.filter(path == name).head(1).drop(_PATH))
        for start, name, end in zip(runs["row"], runs[_PATH], ends, strict=False)
    ]
    return schema, files


def _is_folder(source: Address, storage: Storage) -> bool:
    if not (source.is_local or source.store) or _WILDCARD.search(source.key):
        return False
    found = filesystem(source, storage).get_file_info(source.key)
    return bool(found.type == fs.FileType.Directory)


def _files_nearby(source: Address, storage: Storage) -> list[str]:
    """List what lies in a source's folder, and what marks a table or a run in those above it."""
    if not (source.is_local or source.store):
        return []  # A web server cannot be listed.
    store, names = filesystem(source, storage), source.key.split("/")
    base = "/".join(itertools.takewhile(lambda name: not _WILDCARD.search(name), names))
    if base == source.key and not _is_folder(source, storage):
        return []
    keys = [entry.path for entry in entries(store, base, recursive=True)]
    if any("/_UNFINISHED" in key for key in keys):  # The parent of a part says which run is whole.
        with suppress(OSError):
            keys += [
                entry.path
                for entry in entries(store, str(PurePosixPath(base).parent))
                if "/_SUCCESS" in entry.path
            ]
    for folder in PurePosixPath(base).parents[:-1]:
        with suppress(OSError):  # A user may be allowed to see no more than the source.
            for name in ("_delta_log", "metadata", ".hoodie"):
                keys += [entry.path for entry in entries(store, f"{folder}/{name}")]
    return keys


def _refuse_table_formats(source: Address, keys: Sequence[str]) -> None:
    pattern = source.key if _WILDCARD.search(source.key) else f"{source.key}/*"
    for marker, (name, reader) in _TABLE_FORMATS.items():
        for folder in {
            found[1] for key in keys if (found := re.match(f"(.*)/{marker}", f"{key}/"))
        }:
            inside = (key for key in keys if key.startswith(f"{folder}/"))
            if any(fnmatch.fnmatchcase(key, pattern.replace("**/", "*")) for key in inside):
                raise ImbalanceError(
                    f"{folder} is {name} table. Its folder keeps the files of deleted and replaced "
                    "rows, so reading them all would count rows that are gone. Read it with "
                    f"{reader}, and call .imbalance on that or write it to plain Parquet."
                )


def _refuse_both_parts(source: Address, files: Sequence[File]) -> None:
    """Refuse the output of a split, unless a glob or a list says that both parts are meant."""
    tops = {file.address.key.removeprefix(f"{source.key}/").partition("/")[0] for file in files}
    if tops >= set(PARTS):
        raise ImbalanceError(
            f"{source} holds both parts of a split, so test rows would be read with the training "
            f"rows. Name one of its folders, such as {source}/train, or list both."
        )
