"""Give the parts of a lazy input, which may come in another order on each read."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Words
from imbalance_plugin.errors import ImbalanceError, listed
from imbalance_plugin.lazy import batches, streamed
from imbalance_plugin.split.assignment import Assignment, assign
from imbalance_plugin.split.outputs import Output
from imbalance_plugin.split.request import SplitRequest
from imbalance_plugin.split.rules import lacks_id
from imbalance_plugin.table.spool import Spool
from imbalance_plugin.table.strata import changed, sizes_of
from imbalance_plugin.table.table import SpooledTable

Read = Callable[[Sequence[str]], Iterable[pl.DataFrame]]

_MOST_COMPARED = 4  # A few columns tell the rows apart, at a fraction of the cost of all.
_lock = threading.Lock()  # Not one for each split, which could then not be pickled.


class Reread:
    """A lazy input that each collect reads twice: to assign its rows, then to give them."""

    def __init__(self, request: SplitRequest) -> None:
        self._request = request
        self._changes = InputChanges(request)
        self._last: tuple[Fingerprint, Assignment] | None = None

    def plan(self, frame: pl.LazyFrame, schema: pl.Schema, output: Output) -> pl.LazyFrame:
        request, changes = self._request, self._changes
        if not request.key:
            assignment = _fit(request, Spool(batches(frame, request.schema.names())))
            return _stream(request, schema, output, functools.partial(batches, frame), assignment)
        is_repeat = changes.begin(output)
        deciding, fingerprint = Spool(), Fingerprint()
        for batch in batches(frame, request.schema.names()):
            deciding.append(batch)
            fingerprint += changes.fingerprint(batch)
        changes.compare_parts(output, is_repeat, fingerprint)
        # All parts need the same rule, and fitting it again would repeat its warnings.
        last = self._last
        if last is None or last[0] != fingerprint:
            self._last = last = fingerprint, _fit(request, deciding)
        read = functools.partial(changes.watched_read, frame, fingerprint)
        return _stream(request, schema, output, read, last[1])


class Snapshot:
    """One read of a lazy input, which all parts share.

    Two reads may give the rows in two orders, and parts drawn from each would overlap.
    """

    def __init__(self, request: SplitRequest) -> None:
        self._request = request
        self._lock = threading.Lock()
        self._taken: tuple[Read, Assignment] | None = None

    def plan(self, frame: pl.LazyFrame, schema: pl.Schema, output: Output) -> pl.LazyFrame:
        with self._lock:
            if self._taken is None:
                rows, deciding = Spool(), Spool()
                for batch in batches(frame):
                    rows.append(batch)
                    deciding.append(batch[self._request.schema.names()])
                self._taken = rows.batches, _fit(self._request, deciding)
        return _stream(self._request, schema, output, *self._taken)

    def __reduce__(self) -> NoReturn:
        raise ImbalanceError(
            "The parts of a lazy split share a snapshot that lives in this process, so they "
            "cannot be pickled. Pass key= with a column of unique ids, or collect them first."
        )


def _fit(request: SplitRequest, deciding: Spool) -> Assignment:
    return assign(SpooledTable(request.schema, deciding), request)


def _stream(
    request: SplitRequest, schema: pl.Schema, output: Output, read: Read, assignment: Assignment
) -> pl.LazyFrame:
    deciding, expected = request.schema.names(), assignment.placed.sum(axis=0)

    def produce(wanted: list[str]) -> Iterator[pl.DataFrame]:
        place, seen = assignment.rule.reader(), np.zeros_like(expected)
        shown = [name for name in wanted if name not in output.added] or deciding[:1]
        for batch in read(list(dict.fromkeys([*shown, *deciding]))):
            parts = place(batch)
            seen += sizes_of(parts, len(seen))[: len(seen)]
            yield output.select(batch[shown], batch, parts, assignment.rule)
        if (seen != expected).any():
            raise changed()

    return streamed(schema, produce)


@dataclass(frozen=True)
class Fingerprint:
    values: int = 0
    """Stands for the rows of some columns."""
    values_by_id: int = 0
    """Stands for those rows, each with its id."""

    @classmethod
    def of(cls, rows: pl.DataFrame, ids: Words) -> Fingerprint:
        hashes = rows.hash_rows().to_numpy() | 1  # Odd, so that no product loses bits of the id.
        return cls(int(hashes.sum()), int(hashes @ ids))

    def __add__(self, other: Fingerprint) -> Fingerprint:
        return Fingerprint(
            (self.values + other.values) % 2**64, (self.values_by_id + other.values_by_id) % 2**64
        )

    def is_renumbering_of(self, other: Fingerprint) -> bool:
        """New, lost or edited rows change both sums. Only new ids change the second alone."""
        return self.values == other.values and self.values_by_id != other.values_by_id


class InputChanges:
    """What the reads of one split's parts have seen."""

    def __init__(self, request: SplitRequest) -> None:
        self._request = request
        ids = {*request.key, *request.group} - {*request.targets, request.time}
        self._deciding = [name for name in request.schema if name not in ids]
        self._parts: dict[Hashable, Fingerprint] = {}
        self._full_reads: dict[tuple[str, ...], Fingerprint] = {}

    def begin(self, part: Hashable) -> bool:
        """Forget what this part saw before, and tell whether it is being collected again."""
        with _lock:
            return self._parts.pop(part, None) is not None

    def compare_parts(self, part: Hashable, is_repeat: bool, found: Fingerprint) -> None:
        """Warn if the parts collected so far saw other rows. A repeat begins a new round."""
        with _lock:
            differs = any(seen != found for seen in self._parts.values())
        if differs and not is_repeat and not self._request.stable:
            self._request.caller.warn(
                "parts_saw_different_rows",
                "The input has changed since another part of this split was collected, so the "
                "parts saw different rows and may overlap. Collect all of them again. To split "
                "an input that keeps changing, pass stable=True, or leave out key= so that all "
                "parts share one snapshot.",
            )
        with _lock:
            self._parts = {other: seen for other, seen in self._parts.items() if seen == found}
            self._parts[part] = found

    def watched_read(
        self, frame: pl.LazyFrame, planned: Fingerprint, columns: Sequence[str]
    ) -> Iterator[pl.DataFrame]:
        """Yield the input's batches, then warn if an earlier read gave these rows other ids."""
        schema = frame.collect_schema()
        others = [n for n in columns if n not in self._request.schema and schema[n] != pl.Object]
        others = others[:: len(others) // _MOST_COMPARED + 1]
        deciding = rest = Fingerprint()
        for batch in batches(frame, columns):
            ids = self._ids(batch)
            deciding += Fingerprint.of(batch[self._deciding], ids)
            if others:  # Rows that are sorted by label can trade ids, and their labels not show it.
                rest += Fingerprint.of(batch[others], ids)
            yield batch
        earlier = self._full_reads.get(tuple(others), rest)
        self._full_reads[tuple(others)] = rest
        if deciding.is_renumbering_of(planned) or rest.is_renumbering_of(earlier):
            self._request.caller.warn(
                "ids_change_between_reads",
                f"The ids in {listed(self._request.group + self._request.key)} name other rows on "
                "each read of the input, so the parts overlap. That happens when with_row_index() "
                "follows unique(), join() or group_by(). Use an id that is stored with the rows, "
                "sort by all columns before you number them, or leave out key= and stable=.",
            )

    def fingerprint(self, batch: pl.DataFrame) -> Fingerprint:
        return Fingerprint.of(batch[self._deciding], self._ids(batch))

    def _ids(self, batch: pl.DataFrame) -> Words:
        """Hash what gives each row its part: its group, or else its time or its key."""
        group, time = self._request.group, self._request.time
        own = batch[[time] if time else list(self._request.key)].hash_rows()
        if not group:
            return own.to_numpy()
        return own.zip_with(
            pl.Series(lacks_id(batch, group)), batch[list(group)].hash_rows()
        ).to_numpy()
