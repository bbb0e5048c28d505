"""Make every read of a lazy input give the same rows, in the same order.

A lazy step reads its input once to decide what to do, and again to produce rows. That is right only
if the query is deterministic and its files do not change, so the files are checked before and
after. Any other input is read once, into a `Spool`: a query that may vary, files that cannot be
checked, and files that the query's own sink may overwrite.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.lazy import (
    Scan,
    after_the_rows,
    batches,
    deferred,
    planned,
    scans_of,
    sink_paths,
)
from imbalance_plugin.table.repeatable import file_scans, is_repeatable, without_guards
from imbalance_plugin.table.spool import Spool
from imbalance_plugin.table.stamps import Stamps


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
    """Holds a lazy input constant during one collect.

    With ``lasting``, it does so across all collects, as the lazy parts of a split need.
    """

    def __init__(self, frame: pl.LazyFrame, *, lasting: bool = False) -> None:
        plan = _plan_of(frame)
        self._lasting, self._scans = lasting, _repeatable_scans(frame, plan, lasting)
        # Polars lists a folder once for a query, but again for a pickled copy of that query.
        self._listing = (frame, file_scans(plan)) if lasting and self._scans else None
        self._lock = threading.Lock()
        self._snapshot: pl.LazyFrame | None = None
        self._stamps: Stamps | None = None

    @property
    def is_plain(self) -> bool:
        """Whether the query is known to be repeatable."""
        return self._scans is not None

    def run(
        self, plan: Callable[..., pl.LazyFrame], frame: pl.LazyFrame, *arguments: object
    ) -> pl.LazyFrame:
        """Call ``plan`` on the frame itself if it is safe to read twice, or else on a copy."""
        if self._scans == []:
            return plan(planned(frame), *arguments)
        with self._lock if self._lasting else contextlib.nullcontext():
            if (stamps := self._current_stamps()) is None:
                rows = self._read_once(frame, None)
            elif stamps.has_file_within(sink_paths()):
                rows = self._read_once(frame, stamps)
            else:
                result = plan(planned(frame), *arguments)
                self._require_unchanged(stamps)
                self._stamps = stamps if self._lasting else None
                after_the_rows(functools.partial(self._require_unchanged, stamps))
                return result
        return plan(rows, *arguments)

    def _current_stamps(self) -> Stamps | None:
        """Return the state of the files, or None if the rows must come from a snapshot."""
        if self._scans is None or self._snapshot is not None:
            return None
        if self._listing and file_scans(_plan_of(self._listing[0])) != self._listing[1]:
            raise ImbalanceError(
                "Files were added to the input of this split or quarantine, or removed from it, "
                "after it was made, so its parts could overlap. Scan the input again and repeat "
                "the call. A split with stable=True is not affected."
            )
        if self._stamps is None:
            return Stamps.of(self._scans)
        self._require_unchanged(self._stamps)
        return self._stamps

    def _read_once(self, frame: pl.LazyFrame, stamps: Stamps | None) -> pl.LazyFrame:
        if (rows := self._snapshot) is None:
            rows = Spool(batches(frame)).lazy(frame.collect_schema())
            if stamps is not None:
                self._require_unchanged(stamps)
            self._snapshot = rows if self._lasting else None
        return rows

    def _require_unchanged(self, stamps: Stamps) -> None:
        if (file := stamps.first_changed()) is None:
            return
        if self._lasting:
            raise _changed_under_parts(file)
        raise ImbalanceError(
            f"The file {file} changed while the query ran, so its result may mix old "
            "and new rows. Run it again once the file is complete."
        )

    def __getstate__(self) -> dict[str, Any]:
        if self._lasting and self._scans != []:
            # Copies cannot tell each other what they saw, so they all start from this moment.
            if self._scans and self._stamps is None:
                self._stamps = Stamps.of(self._scans)
            if self._stamps is None or self._snapshot is not None:
                raise ImbalanceError(
                    "The parts of this split or quarantine share one read of their input, which "
                    "lives in this process, so they cannot be pickled. Collect them first, or "
                    "write the input to a local file and scan that."
                )
        return {**vars(self), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(
            _migrated(state) if "_sources" in state else state, _lock=threading.Lock()
        )


def _migrated(state: dict[str, Any]) -> dict[str, Any]:
    """Convert the state of a pickle of 0.3.0.

    It says too little of the files to watch them, so they are read once, into a snapshot.
    """
    for file, stamp in (state["_stamps"] or {}).items():
        status = Path(file).stat()
        if stamp != (status.st_ino, status.st_size, status.st_mtime_ns):
            raise _changed_under_parts(file)
    unset = dict.fromkeys(["_listing", "_snapshot", "_stamps"])
    return {
        "_lasting": state["_lasting"],
        "_scans": [] if state["_sources"] == [] else None,
    } | unset


def _changed_under_parts(file: str) -> ImbalanceError:
    return ImbalanceError(
        f"The file {file} has changed since this split or quarantine first read it, so its parts "
        "could overlap. Scan the input again and repeat the call. A split with stable=True is not "
        "affected."
    )


def _plan_of(frame: pl.LazyFrame) -> list[str]:
    return frame.explain(optimized=False).splitlines()


def _repeatable_scans(frame: pl.LazyFrame, plan: list[str], lasting: bool) -> list[Scan] | None:
    """Return what a query scans if each read of it gives the same rows, or else None.

    One of this package's own steps is repeatable within one collect, and checks its own files.
    Across collects, it is repeatable if its input is, which `lazy.guarded` puts in the plan beside
    it.
    """
    lines = plan if lasting else list(without_guards(plan))
    if not is_repeatable(lines):
        return None
    if not file_scans(lines):
        return []
    if any(line.strip().startswith(("DF [", "PYTHON")) for line in plan):
        return None  # Listing the files would copy that frame.
    return scans_of(frame) or None
