"""Make every read of a lazy input give the same rows, in the same order.

A step reads its input once to decide, and again to pass rows on. A scan with filters and new
columns gives the same rows each time, as long as its files stay as they are, so we watch those.
Anything else may not, such as ``unique().head(n)``, a join or a Python source. That is read once,
into a spool.
"""

from __future__ import annotations

import contextlib
import functools
import glob
import math
import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.lazy import (
    OUR_NAME,
    after_the_rows,
    batches,
    deferred,
    scanned_paths,
)
from imbalance_plugin.table.spool import Spool

# The lines of a plan that keep rows and their order. Whatever else Polars prints is read once.
_PLAIN_LINE = re.compile(
    r"(Parquet|Csv|Ipc|NDJson) SCAN |DF \[|\[|SELECT|simple π|WITH_COLUMNS|FILTER|FROM$|PROJECT "
    r"|ESTIMATED ROWS|ROW.INDEX|SLICE|RENAME|UNNEST|EXPLODE|CACHE|PLAN \d|(END )?HCONCAT|$"
    rf"|(END )?UNION(\[maintain_order: true\])?$|(RESOLVER\[name: |PYTHON\[){OUR_NAME}\b"
)
_FREE_EXPRESSION = re.compile(
    r"[.:](python_udf|sample\w*|shuffle|unique|mode|value_counts|top_k\w*|bottom_k\w*|sort_by"
    r"|arg_sort\w*|rank|map\w*|set_\w+)\(|\.(so|pyd|dylib|dll)\b"
)


Stamps = dict[str, tuple[int, ...] | None]


def row_step(
    name: str,
    schema: pl.Schema,
    plan: Callable[..., pl.LazyFrame],
    frame: pl.LazyFrame,
    *arguments: object,
) -> pl.LazyFrame:
    """As `deferred`, for a ``plan(frame, *arguments)`` that passes rows of its input on."""
    return deferred(name, schema, FixedInput(frame).run, plan, frame, *arguments)


class FixedInput:
    """A lazy input that stays the same for one run, or if ``lasting``, for every run."""

    def __init__(self, frame: pl.LazyFrame, *, lasting: bool = False) -> None:
        self._lasting, self._sources = lasting, _plain_sources(frame, lasting)
        self._lock = threading.Lock()
        self._snapshot: pl.LazyFrame | None = None
        self._stamps: Stamps | None = None

    @property
    def is_plain(self) -> bool:
        """Whether it needs no snapshot."""
        return self._sources is not None

    def run(
        self, plan: Callable[..., pl.LazyFrame], frame: pl.LazyFrame, *arguments: object
    ) -> pl.LazyFrame:
        if self._sources is None:
            with self._lock if self._lasting else contextlib.nullcontext():
                if (rows := self._snapshot) is None:
                    rows = Spool(batches(frame)).lazy(frame.collect_schema())
                    self._snapshot = rows if self._lasting else None
            return plan(rows, *arguments)
        stamps = self._stamps or {file: _stamp(file) for file in _files(self._sources)}
        if not stamps:
            return plan(frame, *arguments)
        self._require_unchanged(stamps)
        result = plan(frame, *arguments)
        self._require_unchanged(stamps)
        self._stamps = stamps if self._lasting else None
        after_the_rows(functools.partial(self._require_unchanged, stamps))
        return result

    def _require_unchanged(self, stamps: Stamps) -> None:
        for file in (file for file, stamp in stamps.items() if _stamp(file) != stamp):
            if self._lasting:
                raise ImbalanceError(
                    f"The file {file} has changed since this split first read it, so its parts "
                    "could overlap. Scan and split it again, or pass stable=True."
                )
            raise ImbalanceError(
                f"The file {file} changed while the query ran, so the rows that it passed on may "
                "not be those that it looked at. Run it again once the file is complete."
            )

    def __getstate__(self) -> dict[str, Any]:
        if self._lasting and self._sources is None:
            raise ImbalanceError(
                "The parts of this split share one read of their input, which lives in this "
                "process, so they cannot be pickled. Collect them first, or write the input to a "
                "file and split a scan of that."
            )
        return {**vars(self), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())


def _plain_sources(frame: pl.LazyFrame, lasting: bool) -> list[str] | None:
    """Return what a query scans if each read of it gives the same rows, or else None.

    Within a run, a step of ours does so, and watches its own files. From run to run, it does so if
    its input does, which `guarded` shows beside it.
    """
    plan = frame.explain(optimized=False).splitlines()
    lines = [line.strip() for line in (plan if lasting else _without_guards(plan))]
    if any(not _PLAIN_LINE.match(line) or _FREE_EXPRESSION.search(line) for line in lines):
        return None
    if not any(" SCAN [" in line and not line.startswith("PYTHON") for line in lines):
        return []
    if any(line.strip().startswith(("DF [", "PYTHON")) for line in plan):
        return None  # Listing the files would copy that frame.
    return scanned_paths(frame) or None


def _without_guards(plan: Sequence[str]) -> Iterator[str]:
    depth = math.inf
    for line in plan:
        indent = len(line) - len(line.lstrip())
        if indent < depth and line.strip():
            depth = indent if line.strip() == "FILTER false" else math.inf
            yield line


def _files(sources: Sequence[str]) -> Iterator[str]:
    for source in sources:
        path = Path(source.removeprefix("file://")).expanduser().absolute()
        found = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
        for each in found:
            walk = os.walk(each, followlinks=True)
            inside = [str(Path(folder, name)) for folder, _, names in walk for name in names]
            yield from inside if Path(each).is_dir() else [each]


def _stamp(file: str) -> tuple[int, ...] | None:
    try:
        found = Path(file).stat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns
