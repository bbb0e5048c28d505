"""Write an output folder atomically: stage the files beside it, then move them into place."""

from __future__ import annotations

import posixpath
import re
import shutil
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import polars as pl

from imbalance_plugin.dask._cluster import Cluster
from imbalance_plugin.dask._storage import Address, glob_pattern
from imbalance_plugin.errors import ImbalanceError, counted, listed

PARTS = ("train", "test")

# The files of a result, relative to the output. overwrite=True deletes nothing else.
_RESULT_FILE = re.compile(r"((train|test)/)?part-\d{8}\.parquet")
_STAGING_FOLDER = re.compile(r".*\.unfinished-[0-9a-f*]+")  # Also as a glob.


class Output(Protocol):
    """The destination of a result, on a local disk or on an object store."""

    def writing(self, cluster: Cluster, *subfolders: str) -> AbstractContextManager[list[str]]:
        """Publish the files that this block adds to the list, if it ends without an error."""

    def write(self, rows: pl.DataFrame, number: int, subfolder: str = "") -> str:
        """Write one file and return its name. This is idempotent, so a task can be retried."""

    def location(self, subfolder: str = "") -> Path | str:
        """Return the folder of the published files."""


def staging_name(folder: str) -> str:
    return f"{folder}.unfinished-{uuid.uuid4().hex[:8]}"


def is_staging_name(name: str) -> bool:
    return bool(_STAGING_FOLDER.fullmatch(name))


def file_name(number: int) -> str:
    return f"part-{number:08d}.parquet"


def require_replaceable(
    folder: object, *, is_file: bool, results: Sequence[str], others: Sequence[str], overwrite: bool
) -> None:
    """Raise unless the folder is empty, or holds only earlier ``results`` that may be replaced."""
    if is_file:
        raise ImbalanceError(f"The output {folder} is a file. Name a folder.")
    if others:
        raise ImbalanceError(
            f"The output {folder} holds {counted(len(others), 'file')} that imbalance_plugin did "
            f"not write: {listed(sorted(others))}. Even overwrite=True replaces only an earlier "
            "result. Choose another folder, or move those files."
        )
    if results and not overwrite:
        raise ImbalanceError(
            f"The output {folder} holds an earlier result. Choose another folder, or pass "
            "overwrite=True to replace it."
        )


def require_apart(output: Address, sources: Sequence[Address], files: Sequence[Address]) -> None:
    """Refuse an output that would replace its input, or that the next run would read as input."""

    def resolved(address: Address) -> str:
        return (
            Path(address.full).resolve().as_posix()
            if address.is_local
            else f"{address.store}:{address.key}"
        )

    folder = resolved(output)
    if any(f"{resolved(each)}/".startswith(f"{folder}/") for each in (*sources, *files)):
        raise ImbalanceError(f"The output {output} holds the input. Choose another folder.")
    written = [f"{folder}/{part}{file_name(0)}" for part in ("", "train/")]
    for source in map(resolved, sources):
        pattern = glob_pattern(source)
        if folder.startswith(f"{source}/") or any(map(pattern.fullmatch, written)):
            raise ImbalanceError(
                f"The output {output} lies inside the input, so the next read of the input would "
                "include the output's rows. Choose another folder."
            )


def require_staged(output: object, written: Collection[str], found: Collection[str]) -> None:
    """Raise unless the client can see every file that the workers wrote."""
    if lost := set(written) - set(found):
        raise ImbalanceError(
            f"The workers wrote {counted(len(written), 'file')} for {output}, and the client "
            f"cannot find {len(lost):,} of them, so nothing was replaced. Make sure that all "
            "reach the same disk or endpoint, and that nothing deletes files beside the output."
        )


@dataclass(frozen=True)
class LocalOutput:
    """A local output. Files are written under ``staging``, and renamed to ``folder`` at the end."""

    folder: Path
    staging: Path
    overwrite: bool

    @classmethod
    def checked(cls, output: Address, overwrite: bool) -> LocalOutput:
        folder = Path(output.full).resolve()
        checked = cls(folder, folder.with_name(staging_name(folder.name)), overwrite)
        checked._require_replaceable()
        return checked

    @contextmanager
    def writing(self, cluster: Cluster, *subfolders: str) -> Iterator[list[str]]:
        new, old = self.staging / "new", self.staging / "old"
        try:
            for subfolder in subfolders or [""]:
                (new / subfolder).mkdir(parents=True)
            written: list[str] = []
            yield written
            require_staged(self.folder, written, [n for n in written if (new / n).is_file()])
            self._require_replaceable()
            if self.folder.exists():
                self.folder.rename(old)
            new.rename(self.folder)
        finally:
            if old.exists() and not self.folder.exists():
                old.rename(self.folder)
            shutil.rmtree(self.staging, ignore_errors=True)

    def write(self, rows: pl.DataFrame, number: int, subfolder: str = "") -> str:
        temporary = self.staging / f"{uuid.uuid4().hex}.tmp"
        rows.write_parquet(temporary)
        name = posixpath.join(subfolder, file_name(number))
        temporary.replace(self.staging / "new" / name)
        return name

    def location(self, subfolder: str = "") -> Path:
        return self.folder / subfolder

    def _require_replaceable(self) -> None:
        files = [path for path in self.folder.rglob("*") if path.is_symlink() or not path.is_dir()]
        names = [path.relative_to(self.folder).as_posix() for path in files]
        require_replaceable(
            self.folder,
            is_file=self.folder.is_file(),
            results=[name for name in names if _RESULT_FILE.fullmatch(name)],
            others=[name for name in names if not _RESULT_FILE.fullmatch(name)],
            overwrite=self.overwrite,
        )
