"""What the values of a column show, gathered in bounded memory.

A *tally* asks one question of one column. Tallies add up, so the answer never depends on the order
of the rows or on how they are cut up. A column is read only until no further row can change it.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin.arrays import Floats, Ints, Mask, Words
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.texts import PLACEHOLDER
from imbalance_plugin.lazy import AnyFrame, batches
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.names import series
from imbalance_plugin.table.table import Table
from imbalance_plugin.threads import parallel_map

MOST_VALUES = 20

_FIRST_ROWS = 256
_SLICE_ROWS = 2**17
_SAMPLED_CHARACTERS = 40

_LONGEST_DATE = 64
_ISO_DATE = r"^\d{4}-(0[1-9]|1[0-2])(-[0-3]\d([T ]\d\d:\d\d.{0,30})?)?$"
_EPOCH_SECONDS = (6.3e8, 2.5e9)  # From 1990 to 2049.


class Tally(Protocol):
    def with_rows(self, column: pl.Series) -> Self:
        """Return this tally with more rows of its column."""

    def is_settled(self, dtype: pl.DataType) -> bool:
        """Tell whether no further row can change the answer."""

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
class ValueTally:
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
    """

    rows: int = 0
    values: pl.Series | None = None
    whole: bool = True
    infinite: bool = False
    most: float = MOST_VALUES

    def __add__(self, other: ValueTally) -> ValueTally:
        known = [tally.values for tally in (self, other) if tally.rows]
        few = [values for values in known if values is not None]
        values = _distinct(pl.concat(few), self.most) if few and len(few) == len(known) else None
        whole, infinite = self.whole and other.whole, self.infinite or other.infinite
        return ValueTally(self.rows + other.rows, values, whole, infinite, self.most)

    def with_rows(self, column: pl.Series) -> ValueTally:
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
            values = _distinct(pl.concat([*known, column.filter(unseen)]), self.most)
        return ValueTally(rows, values, whole, False, self.most)

    def is_settled(self, dtype: pl.DataType) -> bool:
        return self.infinite or (self._has_many and (dtype.is_integer() or not self.whole))

    @property
    def _has_many(self) -> bool:
        return self.rows > 0 and self.values is None


@dataclass(frozen=True)
class TimeTally:
    """Whether all values are dates: as ISO text, or else as numbers if ``numbers_count``.

    Placeholders and numbers up to 0 stand for a missing date.
    """

    numbers_count: bool
    has_dates: bool = False
    has_others: bool = False

    def __add__(self, other: TimeTally) -> TimeTally:
        dates, others = self.has_dates or other.has_dates, self.has_others or other.has_others
        return TimeTally(self.numbers_count, dates, others)

    def with_rows(self, column: pl.Series) -> TimeTally:
        values, has_dates = column.drop_nulls(), False
        if values.dtype in TEXT:
            values = values.cast(pl.String).str.head(_LONGEST_DATE).unique().str.strip_chars()
            is_date = values.str.contains(_ISO_DATE)
            values, has_dates = values.filter(~is_date), is_date.any()
            values = values.filter(~values.str.contains(PLACEHOLDER))
        if not self.numbers_count:
            return self + TimeTally(False, has_dates, len(values) > 0)
        numbers = (values.fill_nan(None).drop_nulls() if values.dtype.is_float() else values).cast(
            pl.Float64, strict=False
        )
        fits = _are_dates(numbers.filter((numbers > 0).fill_null(True)).fill_null(0).to_numpy())
        return self + TimeTally(True, has_dates or bool(fits.any()), not fits.all())

    def is_settled(self, dtype: pl.DataType) -> bool:
        return self.has_others

    @property
    def are_dates(self) -> bool:
        return self.has_dates and not self.has_others


@dataclass(frozen=True, eq=False)
class RepeatTally:
    """How seldom the values repeat. It gives up after more than ``tolerated`` repeats.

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

    tolerated: float
    rows: int = 0
    repeats: int = 0
    hashes: Words = field(default_factory=lambda: np.empty(0, np.uint64))
    counts: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    values: pl.Series = field(default_factory=pl.Series)

    def __add__(self, other: RepeatTally) -> RepeatTally:
        both = RepeatTally(self.tolerated, self.rows + other.rows, self.repeats + other.repeats)
        if both.gave_up or not both.rows:
            return both
        hashes = np.append(self.hashes, other.hashes)
        order = np.argsort(hashes, kind="stable")
        starts = _run_starts(hashes[order])
        counts = np.add.reduceat(np.append(self.counts, other.counts)[order], starts)
        kept = order[starts[: capacity.sampled_values]]
        values = pl.concat([each.values for each in (self, other) if len(each.values)]).gather(kept)
        return replace(both, hashes=hashes[kept], counts=counts[: len(kept)], values=values)

    def with_rows(self, column: pl.Series) -> RepeatTally:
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
        new = RepeatTally(self.tolerated, len(column), len(column) - len(starts))
        count = int(ordered[starts].searchsorted(np.uint64(self._greatest_hash), "right"))
        if not count or self.repeats + new.repeats > self.tolerated:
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
        return self.gave_up

    @property
    def gave_up(self) -> bool:
        return self.repeats > self.tolerated

    @property
    def distinct(self) -> float:
        """The number of different values."""
        return len(self.hashes) * 2**64 / (self._greatest_hash + 1)

    @property
    def _greatest_hash(self) -> int:
        """The greatest hash that could still be kept."""
        return 2**64 - 1 if len(self.hashes) < capacity.sampled_values else int(self.hashes[-1])


class RunningTallies:
    """Some tallies over a stream of batches."""

    def __init__(self, empty: Mapping[Question, Tally]) -> None:
        self.tallies = dict(empty)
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
            tally = self.tallies[question] = self.tallies[question].with_rows(values)
            return not tally.is_settled(values.dtype)

        each = parallel_map if rows.height > _SLICE_ROWS // 8 else map
        self.open = list(itertools.compress(self.open, each(is_still_open, self.open)))


def tallied(table: Table, empty: Mapping[Question, Tally]) -> dict[Question, Any]:
    """Fill these tallies from all rows of a table."""
    return added_tallies(table.map(functools.partial(_of_piece, empty))) if empty else {}


def added_tallies(pieces: Iterable[Mapping[Question, Tally]]) -> dict[Question, Any]:
    total: dict[Question, Tally] = {}
    for tallies in pieces:
        total |= {key: total[key] + each if key in total else each for key, each in tallies.items()}
    return total


def _of_piece(empty: Mapping[Question, Tally], piece: AnyFrame) -> dict[Question, Tally]:
    running = RunningTallies(empty)
    columns = running.columns
    with closing(batches(piece, columns)) as stream:
        for batch in stream:
            if 2 * len(running.columns) <= len(columns):
                break
            running.add(batch)
            if not running.open:
                return running.tallies
        else:
            return running.tallies
    # Begin again, so that the columns that are settled are no longer read.
    return running.tallies | _of_piece({key: empty[key] for key in running.open}, piece)


def _are_dates(numbers: Floats) -> Mask:
    """Mark YYYYMMDD, and seconds since 1970 or their thousandths, millionths or billionths."""
    with np.errstate(invalid="ignore"):
        month, day = numbers // 100 % 100, numbers % 100
    fits = (numbers >= 1800_00_00) & (numbers < 2200_00_00) & (numbers == np.floor(numbers))
    fits &= (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    for ticks in (1, 1e3, 1e6, 1e9):
        fits |= (numbers >= _EPOCH_SECONDS[0] * ticks) & (numbers <= _EPOCH_SECONDS[1] * ticks)
    return np.asarray(fits)


def _run_starts(ordered: Words) -> Ints:
    return np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)])


def _exact_numbers(column: pl.Series) -> NDArray[Any]:
    """Return a column without nulls for NumPy, whose calls cost far less than those of a Series."""
    physical = column if column.dtype.is_float() else column.to_physical()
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
    values = column.unique()
    if len(values) > most:
        return None
    if values.dtype.is_float():  # Whether 0.0 or -0.0 came first must not matter.
        values = values.abs().zip_with(values == 0, values)
    return values.sort()
