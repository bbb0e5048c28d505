"""Summaries of a column's values that take bounded memory.

An *accumulator* answers one question about one column. Accumulators can be merged, so the answer
never depends on the order of the rows or on how they are cut into batches. A column is read only
until no further row can change the answer.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin.arrays import Ints, Words
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.lazy import AnyFrame, batches
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.names import series
from imbalance_plugin.table.table import Table
from imbalance_plugin.threads import parallel_map

MOST_VALUES = 20
"""A number with at most this many values is discrete, as scales and small counts are."""
SMALLEST_DATE = 10**7
"""No date that is stored as a number is smaller, since YYYYMMDD has eight digits."""

# These only bound time and memory.
_FIRST_ROWS = 256
_SLICE_ROWS = 2**17
_SAMPLED_CHARACTERS = 40


class Accumulator(Protocol):
    def with_rows(self, column: pl.Series) -> Self:
        """Return this accumulator with more rows of its column."""

    def is_settled(self, dtype: pl.DataType) -> bool:
        """Return whether no further row can change the answer."""

    def __add__(self, other: Self) -> Self:
        """Return what the rows of both show together."""


@dataclass(frozen=True)
class Question:
    """A ``topic`` of a ``column``, in all rows or in those whose ``target`` has this ``label``."""

    column: str
    topic: str
    target: str | None = None
    label: Any = None


@dataclass(frozen=True)
class ValueAccumulator:
    """Whether a column of numbers has few values, and whether they are all whole.

    Attributes
    ----------
    rows
        How many finite values were seen. Counting may stop once ``values`` is None.
    values
        The distinct finite values, sorted, or None if there are none or more than ``most``.
    whole
        Whether all finite values are whole.
    infinite
        For an Array, whether it holds an infinity.
    rules_out_dates
        Whether a value was seen that is too small for a date. That saves looking for dates.
    """

    rows: int = 0
    values: pl.Series | None = None
    whole: bool = True
    infinite: bool = False
    most: float = MOST_VALUES
    rules_out_dates: bool = False

    def __add__(self, other: ValueAccumulator) -> ValueAccumulator:
        known = [each.values for each in (self, other) if each.rows]
        few = [values for values in known if values is not None]
        values = _distinct(pl.concat(few), self.most) if few and len(few) == len(known) else None
        whole, infinite = self.whole and other.whole, self.infinite or other.infinite
        no_dates = self.rules_out_dates or other.rules_out_dates
        return ValueAccumulator(
            self.rows + other.rows, values, whole, infinite, self.most, no_dates
        )

    def with_rows(self, column: pl.Series) -> ValueAccumulator:
        if column.dtype == pl.Array:
            return replace(self, infinite=self.infinite or column.explode().is_infinite().any())
        column = column.drop_nulls() if column.has_nulls() else column
        numbers = _exact_numbers(column)
        unseen = np.isfinite(numbers) if column.dtype.is_float() else np.ones(len(numbers), bool)
        rows = self.rows + int(np.count_nonzero(unseen))
        if self.values is not None:
            unseen &= ~np.isin(numbers, _exact_numbers(self.values), kind="sort")
        if not unseen.any():
            return replace(self, rows=rows)
        new = numbers if unseen.all() else numbers[unseen]
        whole, values = self.whole and _are_whole(new, column.dtype), None
        if not self._has_many and len(np.unique(new)) <= self.most:
            known = [] if self.values is None else [self.values]
            values = _distinct(pl.concat([*known, column.filter(unseen).unique()]), self.most)
        limit = np.float64(SMALLEST_DATE)  # A plain number would overflow in Float16.
        no_dates = self.rules_out_dates or bool(((new > 0) & (new < limit)).any())
        return ValueAccumulator(rows, values, whole, False, self.most, no_dates)

    def is_settled(self, dtype: pl.DataType) -> bool:
        return self.infinite or (self._has_many and (dtype.is_integer() or not self.whole))

    @property
    def _has_many(self) -> bool:
        return self.rows > 0 and self.values is None


@dataclass(frozen=True, eq=False)
class DistinctAccumulator:
    """How many distinct values a column has, by the k-minimum-values sketch.

    It gives up after more than ``most_repeats`` repeats, and stops at over ``most_values`` values.

    Only the values with the smallest hashes are kept (Bar-Yossef and others, 2002). They are a fair
    sample of the distinct values. The number of those is exact while all fit, and else within 1%.

    Attributes
    ----------
    rows
        How many values were seen. Null and blank text are none.
    repeats
        So many of them, at least, equal an earlier one.
    hashes, counts, values
        The kept hashes in rising order, and each one's rows and value. Long text is cut short.
    """

    most_repeats: float
    most_values: float = math.inf
    rows: int = 0
    repeats: int = 0
    hashes: Words = field(default_factory=lambda: np.empty(0, np.uint64))
    counts: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    values: pl.Series = field(default_factory=pl.Series)

    def __add__(self, other: DistinctAccumulator) -> DistinctAccumulator:
        both = DistinctAccumulator(
            self.most_repeats,
            self.most_values,
            self.rows + other.rows,
            self.repeats + other.repeats,
        )
        if both.gave_up or not both.rows:
            return both
        hashes = np.append(self.hashes, other.hashes)
        order = np.argsort(hashes, kind="stable")
        starts = _run_starts(hashes[order])
        counts = np.add.reduceat(np.append(self.counts, other.counts)[order], starts)
        kept = order[starts[: capacity.sampled_values]]
        values = pl.concat([each.values for each in (self, other) if len(each.values)]).gather(kept)
        return replace(both, hashes=hashes[kept], counts=counts[: len(kept)], values=values)

    def with_rows(self, column: pl.Series) -> DistinctAccumulator:
        if column.dtype in TEXT:
            column = column.cast(pl.String)
            column = column.filter(column != "")
        else:
            column = (
                column.drop_nulls().drop_nans() if column.dtype.is_float() else column.drop_nulls()
            )
        hashes = column.hash().to_numpy()
        ordered = np.sort(hashes)
        starts = _run_starts(ordered)
        new = DistinctAccumulator(
            self.most_repeats, self.most_values, len(column), len(column) - len(starts)
        )
        count = int(ordered[starts].searchsorted(np.uint64(self._greatest_hash), "right"))
        if not count or self.repeats + new.repeats > self.most_repeats:
            return self + new
        kept = ordered[starts[: min(count, capacity.sampled_values)]]
        counts = np.diff(starts[: len(kept) + 1], append=len(column))[: len(kept)]
        # Only a hash that is new needs its value looked up: the sum takes the others from here.
        fresh, places = ~np.isin(kept, self.hashes, assume_unique=True), np.zeros(len(kept), int)
        if fresh.any():
            rows = np.flatnonzero(hashes <= kept[-1])
            places[kept.searchsorted(hashes[rows])] = rows
        values = column.gather(places)
        if values.dtype == pl.String:
            # Joining copies the text out of its batch, whose buffers it would keep alive.
            values = values.str.head(_SAMPLED_CHARACTERS) + " "
        return self + replace(new, hashes=kept, counts=counts, values=values)

    def is_settled(self, dtype: pl.DataType) -> bool:
        return self.gave_up or self.count > self.most_values  # The estimate never falls.

    @property
    def gave_up(self) -> bool:
        return self.repeats > self.most_repeats

    @property
    def share(self) -> float:
        """The share of the rows whose value is a new one."""
        return self.count / max(1, self.rows)

    @property
    def count(self) -> float:
        """The number of different values."""
        return len(self.hashes) * 2**64 / (self._greatest_hash + 1)

    @property
    def _greatest_hash(self) -> int:
        """The greatest hash that could still be kept."""
        return 2**64 - 1 if len(self.hashes) < capacity.sampled_values else int(self.hashes[-1])


class RunningAccumulators:
    """Some accumulators over a stream of batches."""

    def __init__(self, empty: Mapping[Question, Accumulator]) -> None:
        self.accumulators = dict(empty)
        self.open = list(empty)
        self._is_first = True

    @property
    def columns(self) -> list[str]:
        """The columns that the open questions read."""
        names = (name for each in self.open for name in (each.column, each.target))
        return [name for name in dict.fromkeys(names) if name is not None]

    def add(self, batch: pl.DataFrame) -> None:
        if self._is_first:  # A few first rows settle most questions.
            self._is_first = False
            self._add(batch.head(_FIRST_ROWS))
            batch = batch.slice(_FIRST_ROWS)
        for rows in batch.iter_slices(_SLICE_ROWS) if self.open else ():
            self._add(rows)

    def _add(self, rows: pl.DataFrame) -> None:
        @functools.cache
        def in_class(target: str, label: Any) -> pl.Series:
            return series(rows, target).eq_missing(pl.Series([label], dtype=rows.schema[target]))

        def is_still_open(question: Question) -> bool:
            values = series(rows, question.column)
            if question.target is not None:
                values = values.filter(in_class(question.target, question.label))
            seen = self.accumulators[question] = self.accumulators[question].with_rows(values)
            return not seen.is_settled(values.dtype)

        # With fewer values than this, starting the threads takes longer than the work.
        each = parallel_map if rows.height * len(self.open) > 2 * _SLICE_ROWS else map
        self.open = list(itertools.compress(self.open, each(is_still_open, self.open)))


def accumulate(table: Table, empty: Mapping[Question, Accumulator]) -> dict[Question, Any]:
    """Fill these accumulators from all rows of a table."""
    return merge_accumulators(table.map(functools.partial(_of_piece, empty))) if empty else {}


def merge_accumulators(pieces: Iterable[Mapping[Question, Accumulator]]) -> dict[Question, Any]:
    total: dict[Question, Accumulator] = {}
    for accumulators in pieces:
        total |= {
            key: total[key] + each if key in total else each for key, each in accumulators.items()
        }
    return total


def _of_piece(
    empty: Mapping[Question, Accumulator], piece: AnyFrame
) -> dict[Question, Accumulator]:
    running = RunningAccumulators(empty)
    columns = running.columns
    with closing(batches(piece, columns)) as stream:
        for batch in stream:
            if 2 * len(running.columns) <= len(columns):
                break
            running.add(batch)
            if not running.open:
                return running.accumulators
        else:
            return running.accumulators
    # Begin again, so that the columns that are settled are no longer read.
    return running.accumulators | _of_piece({key: empty[key] for key in running.open}, piece)


def _run_starts(ordered: Words) -> Ints:
    return np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)])


def _exact_numbers(column: pl.Series) -> NDArray[Any]:
    """Return a column without nulls for NumPy, whose calls cost far less than those of a Series."""
    is_plain = column.dtype.is_float() or column.dtype.is_integer()
    physical = column if is_plain else column.to_physical()
    if physical.dtype not in (pl.Int128, pl.UInt128):
        return physical.to_numpy()
    narrow = physical.cast(pl.Int64, strict=False)
    return np.array(physical.to_list(), object) if narrow.has_nulls() else narrow.to_numpy()


def _are_whole(numbers: NDArray[Any], dtype: pl.DataType) -> bool:
    if isinstance(dtype, pl.Decimal):
        unit = 10**dtype.scale
        return not ((numbers if unit < 2**63 else numbers.astype(object)) % unit).any()
    return not dtype.is_float() or bool((numbers == np.floor(numbers)).all())


def _distinct(column: pl.Series, most: float) -> pl.Series | None:
    """Return the distinct values of a column of finite numbers in order, unless they are many."""
    numbers, firsts = np.unique(_exact_numbers(column), return_index=True)
    if len(numbers) > most:
        return None
    if column.dtype.is_float():  # Adding turns -0.0 into 0.0, so the first zero does not matter.
        return pl.Series(column.name, numbers + 0.0, column.dtype)
    return column[firsts]
