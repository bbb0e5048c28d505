"""An output folder that appears whole, or not at all."""

from __future__ import annotations

import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from imbalance_plugin.dask._files import Location
from imbalance_plugin.errors import ImbalanceError


@dataclass(frozen=True)
class Output:
    """Files are written beside ``folder``, in ``staging``, which takes its place at the end."""

    folder: Path
    staging: Path
    overwrite: bool

    @classmethod
    def checked(cls, output: Location, inputs: Sequence[Path], *, overwrite: bool) -> Output:
        folder = Path(output).expanduser().resolve()
        if any(path.resolve().is_relative_to(folder) for path in inputs):
            raise ImbalanceError(f"The output {folder} holds the input. Choose another folder.")
        name = f"{folder.name}.unfinished-{uuid.uuid4().hex[:8]}"
        checked = cls(folder, folder.with_name(name), overwrite)
        checked._require_free()
        return checked

    @contextmanager
    def writing(self, *subfolders: str) -> Iterator[None]:
        """Publish what is written inside this block, if it ends without an error."""
        try:
            for subfolder in subfolders or [""]:
                (self.staging / "new" / subfolder).mkdir(parents=True)
            yield
            self._require_free()
            if self.folder.exists():
                self.folder.rename(self.staging / "old")
            (self.staging / "new").rename(self.folder)
        finally:
            if self.folder.exists() or not (self.staging / "old").exists():
                shutil.rmtree(self.staging, ignore_errors=True)

    def write(self, rows: pl.DataFrame, number: int, subfolder: str = "") -> None:
        """Write one file. A task that is run twice, even at once, leaves one whole copy."""
        draft = self.staging / f"{uuid.uuid4().hex}.draft"
        rows.write_parquet(draft)
        draft.replace(self.staging / "new" / subfolder / f"part-{number:08d}.parquet")

    def _require_free(self) -> None:
        if self.folder.is_file():
            raise ImbalanceError(f"The output {self.folder} is a file. Name a folder.")
        if self.folder.exists() and any(self.folder.iterdir()) and not self.overwrite:
            raise ImbalanceError(
                f"The output {self.folder} is not empty. Choose another folder, or pass "
                "overwrite=True to replace all that it holds."
            )
