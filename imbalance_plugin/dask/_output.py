"""An output folder that appears whole, or not at all."""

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
from imbalance_plugin.dask._storage import Address
from imbalance_plugin.errors import ImbalanceError, counted

PARTS = ("train", "test")

_STAGING = re.compile(r"(\.unfinished-[0-9a-f]{8}|/_temporary)/")


class Output(Protocol):
    def writing(self, cluster: Cluster, *subfolders: str) -> AbstractContextManager[list[str]]:
        """Publish the files that this block adds to the list, if it ends without an error."""

    def write(self, rows: pl.DataFrame, number: int, subfolder: str = "") -> str:
        """Write a file and return its name. A task that is run twice leaves one whole copy."""

    def location(self, subfolder: str = "") -> Path | str:
        """Where the published files are."""


def staging_name(folder: str) -> str:
    return f"{folder}.unfinished-{uuid.uuid4().hex[:8]}"


def is_leftover(file: str, source: str) -> bool:
    """Tell a file that we or Spark have yet to publish, unless the source asks for such files."""
    return bool(_STAGING.search(file)) and not _STAGING.search(f"{source}/")


def file_name(number: int) -> str:
    return f"part-{number:08d}.parquet"


def require_free(folder: object, *, is_file: bool, must_stay: bool) -> None:
    if is_file:
        raise ImbalanceError(f"The output {folder} is a file. Name a folder.")
    if must_stay:
        raise ImbalanceError(
            f"The output {folder} is not empty. Choose another folder, or pass overwrite=True to "
            "replace all that it holds."
        )


def require_apart(output: Address, sources: Sequence[Address], files: Sequence[Address]) -> None:
    """Refuse an output that would replace its input, or that the next run would read as input."""

    def place(address: Address) -> str:
        return (
            Path(address.full).resolve().as_posix()
            if address.is_local
            else f"{address.store}:{address.key}"
        )

    folder = place(output)
    if any(f"{place(each)}/".startswith(f"{folder}/") for each in (*sources, *files)):
        raise ImbalanceError(f"The output {output} holds the input. Choose another folder.")
    written = [f"{folder}/{part}{file_name(0)}" for part in ("", "train/")]
    for source in map(place, sources):
        pattern = re.escape(source).replace(r"\*\*/", "(.*/)?").replace(r"\*\*", ".*")
        pattern = pattern.replace(r"\*", "[^/]*").replace(r"\?", "[^/]")
        if folder.startswith(f"{source}/") or any(re.fullmatch(pattern, each) for each in written):
            raise ImbalanceError(
                f"The output {output} lies inside the input, so the next read of that would have "
                "its rows twice. Choose another folder."
            )


def require_staged(output: object, written: Collection[str], found: Collection[str]) -> None:
    if lost := set(written) - set(found):
        raise ImbalanceError(
            f"The workers wrote {counted(len(written), 'file')} for {output}, and the client "
            f"cannot find {len(lost):,} of them, so nothing was replaced. Make sure that all "
            "reach the same disk or endpoint, and that nothing deletes files beside the output."
        )


@dataclass(frozen=True)
class LocalOutput:
    """Files are written beside ``folder``, in ``staging``, which takes its place at the end."""

    folder: Path
    staging: Path
    overwrite: bool

    @classmethod
    def checked(cls, output: Address, overwrite: bool) -> LocalOutput:
        folder = Path(output.full).resolve()
        checked = cls(folder, folder.with_name(staging_name(folder.name)), overwrite)
        checked._require_free()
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
            self._require_free()
            if self.folder.exists():
                self.folder.rename(old)
            new.rename(self.folder)
        finally:
            if old.exists() and not self.folder.exists():
                old.rename(self.folder)
            shutil.rmtree(self.staging, ignore_errors=True)

    def write(self, rows: pl.DataFrame, number: int, subfolder: str = "") -> str:
        draft = self.staging / f"{uuid.uuid4().hex}.draft"
        rows.write_parquet(draft)
        name = posixpath.join(subfolder, file_name(number))
        draft.replace(self.staging / "new" / name)
        return name

    def location(self, subfolder: str = "") -> Path:
        return self.folder / subfolder

    def _require_free(self) -> None:
        is_used = self.folder.is_dir() and any(self.folder.iterdir())
        require_free(
            self.folder, is_file=self.folder.is_file(), must_stay=is_used and not self.overwrite
        )
