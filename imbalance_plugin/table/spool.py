"""Keep batches of rows within the machine's memory.

`Spool` stores batches, and spills them to a temporary file once they are large. `require_memory`
refuses a result that cannot fit.
"""

from __future__ import annotations

import math
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import polars as pl

from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.lazy import streamed, survives_ipc, write_exactly
from imbalance_plugin.settings import capacity

CONTAINER_LIMITS = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]
_SURE_TO_FIT = 2**24  # Bytes. Importing Polars takes more, so the limits need not be read.


class Spool:
    """Batches that can be read again, any number of times and from any thread.

    The file has no name, so no other user can open it, and the system frees it with the spool
    even if the process is killed.
    """

    def __init__(self, batches: Iterable[pl.DataFrame] = ()) -> None:
        self._entries: list[pl.DataFrame | tuple[int, int]] = []
        self.heights: list[int] = []
        self._bytes = 0.0
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        for batch in batches:
            self.append(batch)

    def append(self, batch: pl.DataFrame) -> None:
        self.heights.append(batch.height)
        self._bytes += batch.estimated_size()
        fits = self._bytes <= capacity.spool_bytes or not all(map(survives_ipc, batch.dtypes))
        self._entries.append(batch if fits else self._write(batch))

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> pl.DataFrame:
        entry = self._entries[index]
        return entry if isinstance(entry, pl.DataFrame) else self._read(*entry)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        for index in range(len(self)):
            batch = self[index]
            yield batch if columns is None else batch[list(columns)]

    def lazy(self, schema: pl.Schema) -> pl.LazyFrame:
        return streamed(schema, self.batches)

    def _write(self, batch: pl.DataFrame) -> tuple[int, int]:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the spool)
                weakref.finalize(self, self._file.close)
            start = self._file.seek(0, 2)
            write_exactly(batch, self._file)
            size = self._file.seek(0, 2) - start
        except OSError as error:
            raise ImbalanceError(
                f"Could not write a temporary copy of the rows in {tempfile.gettempdir()}: "
                f"{error.strerror or error}. Free some space there, or point TMPDIR at a larger "
                "disk."
            ) from error
        return start, size

    def _read(self, start: int, size: int) -> pl.DataFrame:
        assert self._file is not None
        with self._lock:
            self._file.seek(start)
            data = self._file.read(size)
        return pl.read_ipc(data)


def require_memory(needed_bytes: float, what: str, remedy: str) -> None:
    if needed_bytes < _SURE_TO_FIT:
        return
    memory = min(_memory_limits(), default=math.inf)
    if needed_bytes > memory:
        raise ImbalanceError(
            f"{what} would take about {needed_bytes / 1e9:,.1f} GB of memory, and this process "
            f"may use {memory / 1e9:,.1f} GB. {remedy}"
        )


def _memory_limits() -> Iterator[int]:
    """Yield the machine's memory, and what a container or ``ulimit`` allows of it."""
    if sys.platform == "win32":
        return
    import resource

    yield os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield limit
    for file in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # Without a limit, it is absent or says "max".
            yield int(Path(file).read_text())
