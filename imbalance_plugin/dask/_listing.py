"""Expand a source into its data files, and refuse a folder whose files are not its current rows.

The files and their order are those of ``pl.scan_parquet``, except that hidden folders and
uncommitted runs are skipped. Polars cannot do that, nor list files without reading them.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pyarrow import fs

from imbalance_plugin.dask._bucket import Bucket
from imbalance_plugin.dask._output import PARTS, is_staging_name
from imbalance_plugin.dask._storage import STORAGE_ERRORS, Address, Storage, glob_pattern
from imbalance_plugin.dask._store_output import is_published
from imbalance_plugin.errors import ImbalanceError, listed

_WILDCARD = re.compile(r"[*?\[]")
# For each table format: the metadata that marks its folder, its name, and the reader to use.
_TABLE_FORMATS = {
    r"_delta_log/": ("a Delta", "pl.scan_delta"),
    r"metadata/[^/]*\.metadata\.json": ("an Iceberg", "pl.scan_iceberg"),
    r"\.hoodie/": ("a Hudi", "a reader of Hudi"),
}


@dataclass(frozen=True)
class Listing:
    """The data files of a source. For a folder, also the ``name=value`` folders of each file."""

    files: list[Address]
    partitions: list[dict[str, str]]


def list_files(sources: Sequence[Address], storage: Storage) -> Listing:
    """List the files of all sources. As in Polars, only a single folder has partition columns."""
    listings = [storage.attempt(f"list {each}", _expand, each, storage) for each in sources]
    files = [file for listing in listings for file in listing.files]
    if not files:
        raise ImbalanceError(
            f"Could not read {', '.join(map(str, sources))}: no data files were found. A local "
            "path must be on a file system that the client and all workers share."
        )
    if repeated := [file for file, count in Counter(files).items() if count > 1]:
        raise ImbalanceError(f"The source names {repeated[0]} more than once. Name each file once.")
    if len(sources) > 1:
        return Listing(files, [])
    _refuse_both_parts(sources[0], files)
    return listings[0]


class _LocalDisk:
    """The listing methods of a `Bucket`, for local paths. A folder is listed with size 0."""

    def sizes(self, folder: str, *, recursive: bool = True) -> dict[str, int]:
        selector = fs.FileSelector(folder, recursive=recursive, allow_not_found=True)
        return {each.path: each.size or 0 for each in fs.LocalFileSystem().get_file_info(selector)}

    def is_file(self, path: str) -> bool:
        return Path(path).is_file()


def _expand(source: Address, storage: Storage) -> Listing:
    if not (source.is_local or source.store):
        return Listing([source], [])  # A web server cannot be listed.
    store = _LocalDisk() if source.is_local else Bucket(source, storage)
    exists = source.is_local and Path(source.key).exists()
    is_glob = bool(_WILDCARD.search(source.key)) and not exists
    if not is_glob and store.is_file(source.key):
        return Listing([source], [])

    names = source.key.split("/")
    fixed = list(itertools.takewhile(lambda name: not (is_glob and _WILDCARD.search(name)), names))
    base, globs = "/".join(fixed), names[len(fixed) :]
    sizes, pattern = store.sizes(base), glob_pattern("/".join(globs) or "**")
    below = {key: key.removeprefix(f"{base}/") for key in sorted(sizes) if sizes[key]}
    keys = [
        key
        for key, path in below.items()
        if pattern.fullmatch(path) and not any(_is_hidden(name, globs) for name in path.split("/"))
    ]
    nearby = [*sizes, *_markers_above(store, base, list(sizes))]
    _refuse_table_formats(keys, nearby)
    markers = [key for key in nearby if PurePosixPath(key).name.startswith("_")]
    keys = [key for key in keys if is_published(key, markers)]
    files = [source.with_key(key) for key in keys]
    if is_glob or not files:
        return Listing(files, [])
    _refuse_mixed_extensions(source, keys)
    return Listing(files, [dict(re.findall(r"([^/=]+)=([^/]*)/", below[key])) for key in keys])


def _is_hidden(name: str, globs: Sequence[str]) -> bool:
    """Return whether to skip a file or folder, by the convention of Hadoop and Spark.

    A partition folder such as ``_day=1`` is not hidden. Nor is a name that a glob asks for.
    """
    asked_for = (glob_pattern(glob).fullmatch(name) for glob in globs if _has_hidden_form(glob))
    return _has_hidden_form(name) and not any(asked_for)


def _has_hidden_form(name: str) -> bool:
    is_partition = "=" in name and "." not in name.partition("=")[0]
    return (name.startswith(("_", ".")) and not is_partition) or is_staging_name(name)


def _markers_above(store: Bucket | _LocalDisk, folder: str, inside: Sequence[str]) -> list[str]:
    """List the commit markers and table metadata in the folders above a source."""
    keys, parents = [], PurePosixPath(folder).parents
    # Errors are ignored, because a user may be allowed to list no more than the source itself.
    if any("/_UNFINISHED" in key for key in inside):  # A split's marker lies above its two parts.
        with suppress(*STORAGE_ERRORS):
            keys += [k for k in store.sizes(str(parents[0]), recursive=False) if "/_SUCCESS" in k]
    for parent, name in itertools.product(parents[:-1], ("_delta_log", "metadata", ".hoodie")):
        with suppress(*STORAGE_ERRORS):
            keys += store.sizes(f"{parent}/{name}", recursive=False)
    return keys


def _refuse_table_formats(files: Sequence[str], nearby: Sequence[str]) -> None:
    for marker, (name, reader) in _TABLE_FORMATS.items():
        matches = (re.match(f"(.*)/{marker}", f"{key}/") for key in nearby)
        for folder in {match[1] for match in matches if match}:
            if any(file.startswith(f"{folder}/") for file in files):
                raise ImbalanceError(
                    f"{folder} is {name} table. Its folder keeps the files of deleted and replaced "
                    "rows, so reading them all would count rows that are gone. Read it with "
                    f"{reader}, and call .imbalance on that or write it to plain Parquet."
                )


def _refuse_mixed_extensions(source: Address, files: Sequence[str]) -> None:
    if len(extensions := {PurePosixPath(file).suffix for file in files}) > 1:
        raise ImbalanceError(
            f"{source} holds files with different extensions: {listed(sorted(extensions))}. "
            f"Select the Parquet files with a glob, such as {source}/**/*.parquet."
        )


def _refuse_both_parts(source: Address, files: Sequence[Address]) -> None:
    """Refuse the output folder of a split. A glob or a list may still name both of its parts."""
    subfolders = {file.key.removeprefix(f"{source.key}/").partition("/")[0] for file in files}
    if subfolders >= set(PARTS):
        raise ImbalanceError(
            f"{source} holds both parts of a split, so test rows would be read with the training "
            f"rows. Name one of its folders, such as {source}/train, or list both."
        )
