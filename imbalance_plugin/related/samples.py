"""The samples in which related rows are sought, with each column encoded as small integers.

A uniform sample of rows shows large groups. It seldom has two rows of a small group, so small
groups are sampled whole, by the hash of their value. All those further samples are drawn together,
in one pass over the table.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array, Ints
from imbalance_plugin.columns.dtypes import TEXT, has_order, is_measurable
from imbalance_plugin.options import random_stream
from imbalance_plugin.related.labels import RowLabels
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.group_samples import in_sampled_groups, rows_matching
from imbalance_plugin.table.names import columns_read, known_values, series
from imbalance_plugin.table.ordering import shuffled_order
from imbalance_plugin.table.samples import sample_rows
from imbalance_plugin.table.table import Table

# These bound the memory of a wide table's samples.
_MOST_CELLS, _FEWEST_ROWS, _MOST_GROUP_SAMPLES = 2**21, 2**11, 16
# A judgement: the uniform sample is enough if this share of its rows share a group with another.
_ENOUGH_PAIRED = 0.5
_NUMPY_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64)
# A column with no repeats in the sample is taken to be unique, provided that this many would be
# expected if a tenth of the rows came in pairs. That misses such pairs once in 150 tables.
_EXPECTED_REPEATS = 5


@dataclass(frozen=True, eq=False)
class CodedSample:
    """Some labelled rows, in the order of their table.

    Attributes
    ----------
    names
        The columns that may show what the rows have in common.
    classes
        The class of each row, as a number.
    share
        The share of the table that was drawn.
    has_whole_groups
        Whether groups were drawn, and not single rows.
    """

    rows: pl.DataFrame
    names: Sequence[str]
    classes: Ints
    share: float
    has_whole_groups: bool

    def __len__(self) -> int:
        return self.rows.height

    def take(self, places: Ints) -> CodedSample:
        return replace(self, rows=self.rows[places], classes=self.classes[places])

    def table_groups(self, sizes: Ints) -> tuple[int, float]:
        """Estimate the number of groups in the table, and the size of the median row's group."""
        sizes = np.sort(sizes[sizes > 0])
        of_middle_row = float(sizes[sizes.cumsum().searchsorted(sizes.sum() / 2)])
        if self.has_whole_groups:
            return round(len(sizes) / self.share), of_middle_row
        # Chao's estimator adds the groups that the sample missed. Sizes are scaled up, since the
        # sample has only its share of the other rows in each group.
        once, twice = np.count_nonzero(sizes == 1), np.count_nonzero(sizes == 2)
        unseen = (1 - self.share) * once * (once - 1) / (2 * (twice + 1))
        return round(len(sizes) + unseen), 1 + (of_middle_row - 1) / self.share

    @cached_property
    def codes(self) -> list[Ints]:
        """The codes of each column. Numbers keep their order, and null is -1."""
        return [dense_ranks(series(self.rows, name), text_in_order=False) for name in self.names]

    def coded(self, keys: Sequence[pl.Expr]) -> Ints:
        """Number the values of each expression in their order."""
        named = [key.alias(str(place)) for place, key in enumerate(keys)]
        parts = [rows.select(named) for rows in self._slices()]
        columns = pl.concat(parts, rechunk=True)  # To gather from several chunks is another copy.
        return np.array([dense_ranks(each) for each in columns], np.int64).reshape(-1, len(self))

    def unordered_codes(self, key: pl.Expr) -> Ints:
        """Number the values of an expression in no order, so that only their hashes are held."""
        parts = (rows.select(key.alias("key")).to_series() for rows in self._slices())
        return dense_ranks(pl.concat(part.hash().set(part.is_null(), None) for part in parts))

    def _slices(self) -> Iterator[pl.DataFrame]:
        """Yield the rows in slices, since each step that tidies a text makes a copy of it."""
        count = math.ceil(self.rows.estimated_size() / capacity.joined_bytes) or 1
        size = math.ceil(len(self) / count)
        return (self.rows.slice(size * i, size) for i in range(count))

    @cached_property
    def levels(self) -> Ints:
        """The number of different values in each column."""
        return np.array([codes.max(initial=-1) + 1 for codes in self.codes])

    @cached_property
    def is_number(self) -> np.ndarray:
        schema = self.rows.schema
        return np.array([schema[n].is_numeric() or schema[n].is_temporal() for n in self.names])

    @cached_property
    def ranks(self) -> Array:
        """The mid-rank of each value in its column, with a row for each row of the sample."""
        lines = np.empty((len(self.names), len(self)), np.float32)  # Exact, even for halves.
        for line, codes in zip(lines, self.codes, strict=True):
            counts = np.bincount(codes + 1)
            line[:] = (counts.cumsum() - counts / 2)[codes + 1]
        return np.ascontiguousarray(lines.T)

    @cached_property
    def shuffled(self) -> Ints:
        """The row indices in a pseudo-random order that depends only on the rows' values."""
        hashes = np.zeros(len(self), np.uint64)
        for codes in (*self.codes, self.classes):
            hashes ^= codes.view(np.uint64)
            hashes *= np.uint64(0x9E3779B97F4A7C15)
            hashes ^= hashes >> np.uint64(29)
        return shuffled_order(hashes, random_stream("shuffle", 0))


def group_sizes(groups: Ints) -> Ints:
    """Count the rows that have each code. Those with -1 are in no group."""
    return np.bincount(groups + 1)[1:]


def dense_ranks(values: pl.Series, *, text_in_order: bool = True) -> Ints:
    """Number the distinct values in their order, from 0. Null and NaN are -1.

    This is ``rank("dense")``, several times faster for the text and the counts that repeat.
    """
    dtype = values.dtype
    if dtype.is_float():
        numbers = values.to_numpy()
        if not (is_nan := np.isnan(numbers)).any():
            return _ranks_of_numbers(numbers)
        # With NaN among the numbers, NumPy sorts eight times slower.
        ranks = np.full(len(numbers), -1)
        ranks[~is_nan] = _ranks_of_numbers(numbers[~is_nan])
        return ranks
    if values.has_nulls():
        ranks, is_known = np.full(len(values), -1), values.is_not_null()
        ranks[is_known.to_numpy()] = dense_ranks(
            values.filter(is_known), text_in_order=text_in_order
        )
        return ranks
    if not len(values):
        return np.empty(0, np.int64)
    if isinstance(dtype, _NUMPY_INTEGERS):
        return _ranks_of_numbers(values.to_numpy())
    if dtype.is_temporal():
        return _ranks_of_numbers(values.to_physical().to_numpy())
    values = values.cast(pl.String) if isinstance(dtype, pl.Categorical | pl.Enum) else values
    places = _ranks_of_numbers(values.hash().to_numpy())
    if not (text_in_order or has_order(values.dtype)) or dtype.is_nested():
        return places
    examples = np.empty(places.max() + 1, np.int64)
    examples[places] = np.arange(len(places))
    return np.asarray(values.gather(examples).rank("dense").to_numpy().astype(np.int64)[places] - 1)


def _ranks_of_numbers(numbers: Array) -> Ints:
    """Return dense ranks: by counting for integers in a narrow range, and otherwise by sorting."""
    if numbers.dtype.kind != "f" and int(numbers.max()) - int(numbers.min()) < 4 * len(numbers):
        offsets = numbers.astype(np.int64) - numbers.min().astype(np.int64)
        is_taken = np.zeros(int(offsets.max()) + 1, bool)
        is_taken[offsets] = True
        return offsets if is_taken.all() else np.asarray((is_taken.cumsum() - 1).take(offsets))
    ranks = np.zeros(len(numbers), np.int64)
    if (numbers[1:] >= numbers[:-1]).all():  # Times and counters often come in order.
        np.cumsum(numbers[1:] != numbers[:-1], out=ranks[1:])
        return ranks
    order = numbers.argsort()
    ordered = numbers.take(order)
    ranks[order[1:]] = (ordered[1:] != ordered[:-1]).cumsum()
    return ranks


def comparable_values(schema: pl.Schema, name: str) -> pl.Expr:
    """Select a column in a form that has an order, however it is stored."""
    values, dtype = known_values(schema, name), schema[name]
    if dtype in TEXT:
        return values.cast(pl.String)
    if is_measurable(dtype) or dtype == pl.Binary:
        return values
    return pl.when(values.is_not_null()).then(values.hash())


def has_fractions(values: pl.Series) -> bool:
    if not (values.dtype.is_float() or values.dtype.is_decimal()):
        return False
    numbers = values.cast(pl.Float64).to_numpy()
    return bool((np.floor(numbers) < numbers).any())


class SampleDrawer:
    """Draws the samples of one search.

    Parameters
    ----------
    key
        Columns that name each row. With them, no sample depends on the order of the rows.
    duplicates
        An expression whose equal rows of one class count once, if the table has duplicates.
    """

    def __init__(
        self,
        table: Table,
        labels: RowLabels,
        names: Sequence[str],
        key: Sequence[str],
        duplicates: pl.Expr | None,
    ) -> None:
        self._labels, self._names, self._duplicates = labels, list(names), duplicates
        needed = {*names, *labels.columns, *key}
        self._table = table
        self._columns = [n for n in table.schema if n in needed or duplicates is not None]
        self._size = min(capacity.related_rows, max(_FEWEST_ROWS, _MOST_CELLS // len(needed)))
        self._requests: list[tuple[pl.Expr, float]] = []
        self._drawn: list[CodedSample] = []
        self.uniform = self._uniform(key)

    def shows_groups(self, sizes: Ints) -> bool:
        """Return whether groups with these sizes in the uniform sample repeat often enough."""
        if self.uniform.share == 1:
            return True
        return bool(np.count_nonzero(sizes == 1) <= (1 - _ENOUGH_PAIRED) * sizes.sum())

    def of_groups(self, key: pl.Expr | None, codes: Ints) -> Callable[[], CodedSample] | None:
        """Request a sample in which groups repeat, given their ``codes`` in the uniform sample.

        Return a function that gives the sample, or None if the values are unique or too many
        samples were requested. Without a ``key``, that sample is the uniform one.
        """
        known, share = np.count_nonzero(codes >= 0), self.uniform.share
        if codes.max() + 1 >= known and (share == 1 or known * share / 20 >= _EXPECTED_REPEATS):
            return None
        if key is None or self.shows_groups(group_sizes(codes)):
            return lambda: self.uniform
        if len(self._requests) >= _MOST_GROUP_SAMPLES:
            return None
        return self.where(key.is_not_null() & in_sampled_groups(key, share), share)

    def where(self, condition: pl.Expr, share: float) -> Callable[[], CodedSample]:
        """Request the rows that meet a condition, and return a function that gives them.

        The first call of any such function draws all pending requests in one pass.
        """
        self._requests.append((condition, share))
        return functools.partial(self._answer, len(self._requests) - 1)

    @property
    def can_preview(self) -> bool:
        """Whether a `preview` could save a read. Duplicates can be told only by whole rows."""
        is_in_memory = isinstance(self._table.frame, pl.DataFrame)
        return bool(self._requests) and self._duplicates is None and not is_in_memory

    @contextmanager
    def preview(self) -> Iterator[None]:
        """Inside this block, a requested sample has only the labels and what the requests read."""
        schema, every_column = self._table.schema, self._columns
        read = (name for each, _ in self._requests for name in columns_read(schema, each))
        self._columns = list(dict.fromkeys([*self._labels.columns, *read]))
        yield
        self._columns, self._drawn = every_column, []

    def _matching(self, conditions: Sequence[pl.Expr]) -> list[pl.DataFrame]:
        return rows_matching(self._table.select(self._columns), conditions, 2 * self._size)

    def _answer(self, number: int) -> CodedSample:
        if number >= len(self._drawn):
            conditions, shares = zip(*self._requests[len(self._drawn) :], strict=True)
            found = self._matching(conditions)
            self._drawn += (self._sample(*each, True) for each in zip(found, shares, strict=True))
        return self._drawn[number]

    def _uniform(self, key: Sequence[str]) -> CodedSample:
        share = min(1.0, self._size / self._labels.rows)
        if key and share < 1:
            keys = pl.struct(comparable_values(self._table.schema, name) for name in key)
            rows = self._matching([in_sampled_groups(keys, share)])[0]
        else:
            rows = sample_rows(self._table, self._columns, self._size).rows
        return self._sample(rows, share, False)

    def _sample(self, rows: pl.DataFrame, share: float, has_whole_groups: bool) -> CodedSample:
        classes = self._labels.codes(rows).astype(np.int64)
        is_kept = self._labels.is_labelled[classes]
        sample = CodedSample(rows, self._names, classes, share, has_whole_groups)
        if self._duplicates is not None:
            # A random row stands for each set. The first ones would crowd into the first days.
            order = sample.shuffled
            pairs = rows.select(row=self._duplicates, label=pl.Series(classes))[order]
            is_first = pl.struct(pl.all()).is_first_distinct() | pl.col("row").is_null()
            is_kept[order] &= pairs.select(is_first).to_series().to_numpy()
        return sample if is_kept.all() else sample.take(np.flatnonzero(is_kept))
