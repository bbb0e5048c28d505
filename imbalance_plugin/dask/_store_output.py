"""Publish an output on an object store, which can write one file at once but rename nothing.

1. The workers write beside the output, so a run that dies here has not touched it.
2. The files are copied into a folder named after the run, next to that of the earlier run.
3. One empty file, ``_SUCCESS.<run>``, publishes all of them at once.
4. If another run has appeared meanwhile, this one withdraws. Each writes before it looks, so of two
   that race, at least one sees the other.
5. The earlier run is deleted, its ``_SUCCESS`` file first.

So a run's files are whole whenever its ``_SUCCESS`` file exists. From step 2 to step 5 there is
also a file ``_UNFINISHED.<run>``. It is no Parquet file, so Polars refuses to read the whole output
then, and does not mix the two runs.
"""

from __future__ import annotations

import posixpath
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import polars as pl
from pyarrow import fs

from imbalance_plugin.dask._cluster import Cluster
from imbalance_plugin.dask._filesystems import entries, filesystem
from imbalance_plugin.dask._output import file_name, require_free, require_staged, staging_name
from imbalance_plugin.dask._storage import Address, Storage
from imbalance_plugin.errors import ImbalanceError

_SUCCESS, _UNFINISHED = "_SUCCESS.", "_UNFINISHED"
_RUN = re.compile(r"run-\d{8}T\d{6}Z-[0-9a-f]{8}")
_NOTICE = b"A run is publishing here, or was killed. Read a run that has a _SUCCESS file.\n"


@dataclass(frozen=True)
class StoreOutput:
    folder: Address
    staging: Address
    run: str
    storage: Storage
    earlier_runs: frozenset[str]
    overwrite: bool

    @classmethod
    def checked(cls, output: Address, storage: Storage, overwrite: bool) -> StoreOutput:
        run = f"run-{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:8]}"
        checked = cls(
            output, Address(staging_name(output.full)), run, storage, frozenset(), overwrite
        )
        earlier = storage.attempt(f"list {output}", checked._replaceable_files)
        return replace(checked, earlier_runs=_runs(earlier))

    @contextmanager
    def writing(self, cluster: Cluster, *subfolders: str) -> Iterator[list[str]]:
        store, written = filesystem(self.folder, self.storage), list[str]()
        try:
            yield written
            what = f"publish {self.folder}"
            self.storage.attempt(what, self._publish, cluster, store, subfolders, written)
        finally:
            _try_to_delete(store, [self.staging.key])

    def write(self, rows: pl.DataFrame, number: int, subfolder: str = "") -> str:
        name = posixpath.join(subfolder, file_name(number))
        file = Address(f"{self.staging.full}/{name}")
        options = self.storage.options_for(file)
        self.storage.attempt(
            f"write {file}", lambda: rows.write_parquet(file.full, storage_options=options)
        )
        return name

    def location(self, subfolder: str = "") -> str:
        return posixpath.join(self.folder.full, subfolder, self.run, "")

    def _publish(
        self, cluster: Cluster, store: Any, subfolders: Sequence[str], written: Sequence[str]
    ) -> None:
        root, staging = self.folder.key, self.staging.key
        staged = [path.removeprefix(f"{staging}/") for path in _files(store, staging)]
        require_staged(self.folder, written, staged)
        self._require_no_rival(self._replaceable_files())
        folders = [f"{root}/{name}" for name in subfolders] or [root]
        notices = [f"{each}/{_UNFINISHED}.{self.run}" for each in dict.fromkeys([root, *folders])]
        success = f"{root}/{_SUCCESS}{self.run}"
        copies = [
            (store, f"{staging}/{name}", posixpath.join(root, folder, self.run, file))
            for name in written
            for folder, file in [posixpath.split(name)]
        ]
        try:
            for notice in notices:
                _put(store, notice, _NOTICE)
            list(cluster.map(_copy, copies))
            _put(store, success, b"")
            self._require_no_rival(found := _files(store, root))
        except BaseException:
            _try_to_delete(store, [success, *(f"{each}/{self.run}" for each in folders), *notices])
            raise
        replaced = [path for path in found if self.run not in path]
        for path in sorted(replaced, key=lambda path: f"/{_SUCCESS}" not in path):
            _delete(store, path)
        # Some stores keep a marker for a folder, even once it is empty.
        emptied = {posixpath.dirname(path) for path in replaced} - {root, *folders}
        _try_to_delete(store, sorted(emptied, reverse=True))
        for notice in notices:
            _delete(store, notice)

    def _replaceable_files(self) -> list[str]:
        """List the files in the output, and raise if they may not be replaced."""
        store = filesystem(self.folder, self.storage)
        is_file = store.get_file_info(self.folder.key).is_file
        found = [] if is_file else _files(store, self.folder.key)
        require_free(self.folder, is_file=is_file, must_stay=bool(found) and not self.overwrite)
        return found

    def _require_no_rival(self, files: Sequence[str]) -> None:
        if rivals := _runs(files) - self.earlier_runs - {self.run}:
            raise ImbalanceError(
                f"Another run, {min(rivals)}, has written to {self.folder} since this one began, "
                "so this one published nothing. Give each run its own output, or run them in turn."
            )


def is_published(file: str, nearby: Sequence[str]) -> bool:
    """Where a run has begun to publish, only the files of the last run that finished count."""
    for folder in {posixpath.dirname(each) for each in nearby if f"/{_UNFINISHED}" in each}:
        if file.startswith(f"{folder}/"):
            marks = [f"{each}/{_SUCCESS}" for each in (folder, posixpath.dirname(folder))]
            last = max(_runs([each for each in nearby if each.startswith((*marks,))]), default=None)
            if _runs([file.removeprefix(folder)]) != ({last} if last else set()):
                return False
    return True


def _runs(paths: Sequence[str]) -> frozenset[str]:
    return frozenset(run for path in paths for run in _RUN.findall(path)[-1:])


def _files(store: Any, folder: str) -> list[str]:
    return [entry.path for entry in entries(store, folder, recursive=True) if entry.is_file]


def _put(store: Any, path: str, content: bytes) -> None:
    with store.open_output_stream(path) as file:
        file.write(content)


def _copy(store: Any, source: str, destination: str) -> None:
    store.copy_file(source, destination)


def _delete(store: Any, path: str) -> None:
    """Delete a file, or each file in a folder by its own path: not all stores list folders."""
    found = store.get_file_info(path)
    for file in [path] if found.is_file else _files(store, path):
        store.delete_file(file)
    if found.type == fs.FileType.Directory:
        with suppress(FileNotFoundError):
            store.delete_dir(path)


def _try_to_delete(store: Any, paths: list[str]) -> None:
    """Delete in order, up to the first failure. The error to show is the one that ended the run."""
    with suppress(OSError):
        for path in paths:
            _delete(store, path)
