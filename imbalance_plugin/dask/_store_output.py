"""Publish an output on an object store, which can write one file at once but rename nothing.

1. The workers write beside the output, so a run that dies here has not touched it.
2. The files are copied into a folder named after the run, next to that of the earlier run.
3. One empty file, ``_SUCCESS.<run>``, publishes all of them at once.
4. The earlier run is deleted, its ``_SUCCESS`` file first.

So a run's files are whole whenever its ``_SUCCESS`` file exists. From step 2 to step 4 there is
also a file ``_UNFINISHED``. It is no Parquet file, so Polars refuses to read the whole output
then, and does not mix the two runs.
"""

from __future__ import annotations

import posixpath
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import polars as pl
from pyarrow import fs

from imbalance_plugin.dask._cluster import Cluster
from imbalance_plugin.dask._filesystems import filesystem
from imbalance_plugin.dask._output import file_name, holds_input, require_free, staging_name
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
    overwrite: bool

    @classmethod
    def checked(
        cls, output: Address, inputs: Sequence[Address], storage: Storage, overwrite: bool
    ) -> StoreOutput:
        if not output.store or "/" not in output.key:
            raise ImbalanceError(
                f"Cannot write to {output}. Name a local folder, or a folder inside a bucket, "
                "such as s3://bucket/out."
            )
        if any(each.store == output.store and _is_in(each.key, output.key) for each in inputs):
            raise holds_input(output)
        run = f"run-{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:8]}"
        checked = cls(output, Address(staging_name(output.full)), run, storage, overwrite)
        storage.attempt(f"list {output}", checked._earlier_entries)
        return checked

    @contextmanager
    def writing(self, cluster: Cluster, *subfolders: str) -> Iterator[None]:
        store = filesystem(self.folder, self.storage)
        try:
            yield
            self.storage.attempt(
                f"publish {self.folder}", self._publish, cluster, store, subfolders
            )
        finally:
            _try_to_delete(store, [self.staging.key])

    def write(self, rows: pl.DataFrame, number: int, subfolder: str = "") -> None:
        file = Address(posixpath.join(self.staging.full, subfolder, file_name(number)))
        options = self.storage.options_for(file)
        self.storage.attempt(
            f"write {file}", lambda: rows.write_parquet(file.full, storage_options=options)
        )

    def location(self, subfolder: str = "") -> str:
        return posixpath.join(self.folder.full, subfolder, self.run, "")

    def _publish(self, cluster: Cluster, store: Any, subfolders: Sequence[str]) -> None:
        root, earlier = self.folder.key, self._earlier_entries()
        folders = [f"{root}/{name}" for name in subfolders] or [root]
        notices = [f"{folder}/{_UNFINISHED}" for folder in dict.fromkeys([root, *folders])]
        success = f"{root}/{_SUCCESS}{self.run}"
        copies = [
            (store, file.path, f"{folder}/{self.run}/{file.base_name}")
            for folder in folders
            for file in _entries(store, self.staging.key + folder.removeprefix(root))
        ]
        try:
            for notice in notices:
                _put(store, notice, _NOTICE)
            list(cluster.map(_copy, copies))
            _put(store, success, b"")
        except BaseException:
            runs = [f"{folder}/{self.run}" for folder in folders]
            _try_to_delete(store, [success, *runs, *set(notices) - earlier])
            raise
        replaced = [path for path in earlier if posixpath.dirname(path) in (root, *folders)]
        for path in sorted(replaced, key=lambda path: f"/{_SUCCESS}" not in path):
            if path not in (*folders, *notices):
                _delete(store, path)
        for notice in notices:
            _delete(store, notice)

    def _earlier_entries(self) -> set[str]:
        """List the files and folders in the output, and raise if they may not be replaced."""
        store = filesystem(self.folder, self.storage)
        is_file = store.get_file_info(self.folder.key).is_file
        found = [] if is_file else _entries(store, self.folder.key, recursive=True)
        is_used = any(entry.is_file for entry in found)
        require_free(self.folder, is_file=is_file, must_stay=is_used and not self.overwrite)
        return {entry.path for entry in found}


def finished_files(store: Any, files: list[str]) -> list[str]:
    """Where a run has begun to publish, keep only the files of the last run that finished."""
    for folder in [posixpath.dirname(file) for file in files if file.endswith(f"/{_UNFINISHED}")]:
        run = _last_run(store, folder) or _last_run(store, posixpath.dirname(folder))
        files = [file for file in files if not _is_in(file, folder) or _run_of(file) == run]
    return files


def _last_run(store: Any, folder: str) -> str | None:
    names = [entry.base_name for entry in _entries(store, folder)]
    return max((n.removeprefix(_SUCCESS) for n in names if n.startswith(_SUCCESS)), default=None)


def _run_of(file: str) -> str | None:
    folder = posixpath.basename(posixpath.dirname(file))
    return folder if _RUN.fullmatch(folder) else None


def _is_in(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _entries(store: Any, folder: str, *, recursive: bool = False) -> list[Any]:
    selector = fs.FileSelector(folder, recursive=recursive, allow_not_found=True)
    return list(store.get_file_info(selector))


def _put(store: Any, path: str, content: bytes) -> None:
    with store.open_output_stream(path) as file:
        file.write(content)


def _copy(store: Any, source: str, destination: str) -> None:
    store.copy_file(source, destination)


def _delete(store: Any, path: str) -> None:
    found = store.get_file_info(path)
    if found.type != fs.FileType.NotFound:
        (store.delete_file if found.is_file else store.delete_dir)(path)


def _try_to_delete(store: Any, paths: list[str]) -> None:
    """Delete in order, up to the first failure. The error to show is the one that ended the run."""
    with suppress(OSError):
        for path in paths:
            _delete(store, path)
