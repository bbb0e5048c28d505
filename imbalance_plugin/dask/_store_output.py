"""Publish an output on an object store, which can write one object atomically but cannot rename.

1. The workers write to a staging folder beside the output, so a failure here leaves it untouched.
2. The files are copied into a folder named after the run, next to that of the earlier run.
3. One empty marker file, ``_SUCCESS.<run>``, commits all of them at once.
4. If a concurrent run has appeared, this one rolls back. Each run writes its marker before it looks
   for others, so at least one of two concurrent runs sees the other.
5. The earlier run is deleted, beginning with its ``_SUCCESS`` marker.

So a run is complete whenever its ``_SUCCESS`` marker exists. From step 2 to step 5 there is also a
marker ``_UNFINISHED.<run>``. That is not a Parquet file, so Polars refuses to read the output while
it holds two runs.
"""

from __future__ import annotations

import posixpath
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import polars as pl

from imbalance_plugin.dask._bucket import Bucket
from imbalance_plugin.dask._cluster import Cluster
from imbalance_plugin.dask._output import (
    file_name,
    require_replaceable,
    require_staged,
    staging_name,
)
from imbalance_plugin.dask._storage import STORAGE_ERRORS, Address, Storage
from imbalance_plugin.errors import ImbalanceError

_SUCCESS, _UNFINISHED = "_SUCCESS.", "_UNFINISHED"
_RUN = re.compile(r"run-\d{8}T\d{6}Z-[0-9a-f]{8}")
# The files of a result, relative to the output. overwrite=True deletes nothing else.
_RESULT_FILE = re.compile(
    rf"((train|test)/)?({_RUN.pattern}/)?"
    rf"(part-\d{{8}}\.parquet|_(SUCCESS|UNFINISHED)(\.{_RUN.pattern})?)"
)
_NOTICE = b"A run is publishing here, or was killed. Read a run that has a _SUCCESS file.\n"


@dataclass(frozen=True)
class StoreOutput:
    """An output on an object store. ``earlier_runs`` were there when this ``run`` began."""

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
        what = f"list {output}"
        bucket = storage.attempt(what, Bucket, output, storage)
        earlier = storage.attempt(what, checked._replaceable_files, bucket)
        return replace(checked, earlier_runs=_runs(earlier))

    @contextmanager
    def writing(self, cluster: Cluster, *subfolders: str) -> Iterator[list[str]]:
        what, written = f"publish {self.folder}", list[str]()
        bucket = self.storage.attempt(what, Bucket, self.folder, self.storage)
        try:
            yield written
            self.storage.attempt(what, self._publish, cluster, bucket, subfolders, written)
        finally:
            with suppress(*STORAGE_ERRORS):  # A failed cleanup must not hide the run's own error.
                _delete_all(bucket, list(bucket.sizes(self.staging.key)))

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
        self, cluster: Cluster, bucket: Bucket, subfolders: Sequence[str], written: Sequence[str]
    ) -> None:
        root, staging = self.folder.key, self.staging.key
        staged = [path.removeprefix(f"{staging}/") for path in bucket.sizes(staging)]
        require_staged(self.folder, written, staged)
        self._require_no_concurrent_run(self._replaceable_files(bucket))
        folders = [root, *(f"{root}/{name}" for name in subfolders)]
        notices = [f"{each}/{_UNFINISHED}.{self.run}" for each in folders]
        success = f"{root}/{_SUCCESS}{self.run}"
        copies = {
            f"{staging}/{name}": posixpath.join(root, folder, self.run, file)
            for name in written
            for folder, file in [posixpath.split(name)]
        }
        try:
            for notice in notices:
                bucket.put(notice, _NOTICE)
            list(
                cluster.map(_copy, ((self.folder, self.storage, *each) for each in copies.items()))
            )
            bucket.put(success, b"")
            found = list(filter(self._is_result, bucket.sizes(root)))
            self._require_no_concurrent_run(found)
        except BaseException:
            with suppress(*STORAGE_ERRORS):  # A failed rollback must not hide the run's own error.
                _delete_all(bucket, [success, *copies.values(), *notices])
            raise
        replaced = [path for path in found if self.run not in path]
        replaced.sort(key=lambda path: f"/{_SUCCESS}" not in path)
        _delete_all(bucket, [*replaced, *notices])

    def _is_result(self, path: str) -> bool:
        return bool(_RESULT_FILE.fullmatch(path.removeprefix(f"{self.folder.key}/")))

    def _replaceable_files(self, bucket: Bucket) -> list[str]:
        """List the files of earlier results in the output, or raise if it may not be replaced."""
        root = self.folder.key
        sizes = bucket.sizes(root)
        results = list(filter(self._is_result, sizes))
        # Other empty objects are left where they are: they cannot be told from folder markers.
        others = [path for path, size in sizes.items() if size and not self._is_result(path)]
        require_replaceable(
            self.folder,
            is_file=bucket.is_file(root),
            results=results,
            others=[path.removeprefix(f"{root}/") for path in others],
            overwrite=self.overwrite,
        )
        return results

    def _require_no_concurrent_run(self, files: Sequence[str]) -> None:
        if others := _runs(files) - self.earlier_runs - {self.run}:
            raise ImbalanceError(
                f"Another run, {min(others)}, has written to {self.folder} since this one began, "
                "so this one published nothing. Give each run its own output, or run them in turn."
            )


def is_published(file: str, markers: Sequence[str]) -> bool:
    """Return whether to read a file. Beside an ``_UNFINISHED`` marker, only the last commit is."""
    for folder in {posixpath.dirname(each) for each in markers if f"/{_UNFINISHED}" in each}:
        if file.startswith(f"{folder}/"):
            prefixes = tuple(f"{each}/{_SUCCESS}" for each in (folder, posixpath.dirname(folder)))
            last = max(_runs([each for each in markers if each.startswith(prefixes)]), default=None)
            if _runs([file.removeprefix(folder)]) != ({last} if last else set()):
                return False
    return True


def _runs(paths: Sequence[str]) -> frozenset[str]:
    return frozenset(run for path in paths for run in _RUN.findall(path)[-1:])


def _copy(folder: Address, storage: Storage, source: str, destination: str) -> None:
    """Copy an object. The worker opens the bucket itself, so that it uses its own credentials."""
    Bucket(folder, storage).copy(source, destination)


def _delete_all(bucket: Bucket, paths: Sequence[str]) -> None:
    """Delete one object at a time: the order matters if the client is killed on the way."""
    for path in paths:
        bucket.delete(path)
