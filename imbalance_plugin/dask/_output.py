"""An output folder that appears whole, or not at all."""

from __future__ import annotations

import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import polars as pl

from imbalance_plugin.dask._cluster import Cluster
from imbalance_plugin.dask._storage import Address
from imbalance_plugin.errors import ImbalanceError

_STAGING = re.compile(r"\.unfinished-[0-9a-f]{8}[/\\]")


class Output(Protocol):
    def writing(self, cluster: Cluster, *subfolders: str) -> AbstractContextManager[None]:
        """Publish what is written inside this block, if it ends without an error."""

    def write(self, rows: pl.DataFrame, number: int, subfolder: str = "") -> None:
        """Write one file. A task that is run twice, even at once, leaves one whole copy."""

    def location(self, subfolder: str = "") -> Path | str:
        """Where the published files are."""


def staging_name(folder: str) -> str:
    return f"{folder}.unfinished-{uuid.uuid4().hex[:8]}"


def is_staged(file: str, source: str) -> bool:
    """Tell whether a run has yet to publish this file, unless the source asks for such files."""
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


def holds_input(folder: object) -> ImbalanceError:
    return ImbalanceError(f"The output {folder} holds the input. Choose another folder.")


@dataclass(frozen=True)
class LocalOutput:
    """Files are written beside ``folder``, in ``staging``, which takes its place at the end."""

    folder: Path
    staging: Path
    overwrite: bool

    @classmethod
    def checked(cls, output: Address, inputs: Sequence[Address], overwrite: bool) -> LocalOutput:
        folder = Path(output.full).resolve()
        if any(
            each.is_local and Path(each.full).resolve().is_relative_to(folder) for each in inputs
        ):
            raise holds_input(folder)
        checked = cls(folder, folder.with_name(staging_name(folder.name)), overwrite)
        checked._require_free()
        return checked

    @contextmanager
    def writing(self, cluster: Cluster, *subfolders: str) -> Iterator[None]:
        new, old = self.staging / "new", self.staging / "old"
        try:
            for subfolder in subfolders or [""]:
                (new / subfolder).mkdir(parents=True)
            yield
            self._require_free()
            if self.folder.exists():
                self.folder.rename(old)
            new.rename(self.folder)
        finally:
            if old.exists() and not self.folder.exists():
                old.rename(self.folder)
            shutil.rmtree(self.staging, ignore_errors=True)

    def write(self, rows: pl.DataFrame, number: int, subfolder: str = "") -> None:
        draft = self.staging / f"{uuid.uuid4().hex}.draft"
        rows.write_parquet(draft)
        draft.replace(self.staging / "new" / subfolder / file_name(number))

    def location(self, subfolder: str = "") -> Path:
        return self.folder / subfolder

    def _require_free(self) -> None:
        is_used = self.folder.is_dir() and any(self.folder.iterdir())
        require_free(
            self.folder, is_file=self.folder.is_file(), must_stay=is_used and not self.overwrite
        )
