"""The sample of rows that rules are learned from, and the test that a rule is not chance.

Every column is held as floats, with text replaced by its hash, so that one NumPy search serves all
dtypes. A candidate rule is accepted if few rows violate it, and far more do once its columns are
shuffled against each other. That is the idea of a permutation test, with one permutation.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask, Words
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.ordering import shuffled_order
from imbalance_plugin.table.samples import MOST_SAMPLED_CELLS, fixed_cells

# The share of rows that may violate a rule, since real tables have errors. This threshold and the
# others in this package are set by judgment, unless they give a derivation. None was measured on
# its own, and benchmarks/new_rows.py measures their joint effect on real tables.
MAX_VIOLATIONS = 0.01
# Fewer rows than this show neither a rule between columns nor a closed set.
MIN_ROWS = 20
# A pattern needs this many cases, such as repeated values or zeros, before it is tested.
MIN_SUPPORT = 8
# Candidates are first screened on this many rows, to save time.
SCREENING_ROWS = 64

# Even a very wide table is sampled to this many rows, of which 1% is still five.
_MIN_SAMPLE_ROWS = 500
# Shuffled columns must violate a rule this many times as often as the real ones, and in at least
# this share of the rows.
_SHUFFLED_TIMES, _SHUFFLED_SHARE = 10, 0.05
# A Bonferroni correction. Where chance gives n violations, it gives none with probability exp(-n).
# So asking for log(tries) + 5 lets a false rule through in about exp(-5), or 0.7%, of searches.
_SURPRISE = 5
# With more rows than this for each distinct one, duplicates are the nature of the table.
_MAX_DUPLICATION = 4

ColumnGetter = Callable[[str], Floats]
"""Takes a column's name, and returns its values as `float_values` does."""


def rule_sample_size(schema: pl.Schema) -> int:
    """Return how many rows of a table, or of one class, rules are learned from."""
    cells = max(1, fixed_cells(schema))
    return min(capacity.rule_rows, max(_MIN_SAMPLE_ROWS, MOST_SAMPLED_CELLS // cells))


def float_values(values: pl.Series) -> Floats:
    """Return a column as floats, with NaN for a null or an infinity, and a hash for text."""
    dtype = values.dtype
    if dtype in TEXT:
        # The top 53 bits of the hash fit a float exactly.
        hashes: Floats = (values.cast(pl.String).hash().to_numpy() >> 11).astype(np.float64)
        if values.has_nulls():
            hashes[values.is_null().to_numpy()] = np.nan
        return hashes
    if dtype.is_temporal():
        values = values.to_physical()
    floats = (values if dtype == pl.Float64 else values.cast(pl.Float64)).to_numpy()
    if dtype.is_float() and (is_infinite := np.isinf(floats)).any():
        return np.where(is_infinite, np.nan, floats)
    return floats


def tally(column: Floats) -> tuple[Floats, Ints]:
    """Return the sorted distinct values of a column, without NaN, and the count of each."""
    return _runs(np.sort(column))


def _runs(ordered: Floats) -> tuple[Floats, Ints]:
    """Return the `tally` of a sorted column. This takes half the time of `np.unique`."""
    ordered = ordered[: ordered.searchsorted(np.nan)]  # NaN sorts last.
    is_edge = np.ones(len(ordered) + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_edge[1:-1])
    (edges,) = is_edge.nonzero()
    return ordered[edges[:-1]], edges[1:] - edges[:-1]


def row_hashes(columns: Sequence[Floats] | Floats) -> Words:
    """Return a hash of each row's values in these columns."""
    state = np.zeros(len(columns[0]), np.uint64)
    for floats in columns:
        state += (floats + 0.0).view(np.uint64)  # Adding turns -0.0 into 0.0.
        state ^= state >> 32
        state *= 0xBF58476D1CE4E5B9  # A multiplier of the SplitMix64 generator.
    return state


def distinct_rows(features: Sequence[Floats]) -> Ints:
    """Return the positions of the distinct rows, shuffled by their hashes.

    Duplicates would make every column seem to determine every other. But they are kept if most rows
    are duplicates, as with a few coarse columns, because too little would be left.
    """
    hashes = row_hashes(features)
    order = hashes.argsort()
    is_first = np.append(True, np.diff(hashes[order]) > 0)
    if _MAX_DUPLICATION * is_first.sum() < len(order):
        return shuffled_order(hashes, np.random.default_rng(0))
    return np.minimum.reduceat(order, np.flatnonzero(is_first))


def is_significant(violations: Any, shuffled_violations: Any, rows: Any, tries: int) -> Any:
    """Return whether shuffling makes a rule fail far more often, allowing for ``tries`` tests."""
    least = np.maximum(_SHUFFLED_SHARE * rows, math.log(tries) + _SURPRISE)
    return shuffled_violations >= np.maximum(least, _SHUFFLED_TIMES * violations)


@dataclass(frozen=True)
class Evidence:
    """Sampled rows in random order, as floats.

    Attributes
    ----------
    values
        A matrix with one row for each of the ``names``. Nulls and placeholders are NaN.
    is_number
        Which columns can be compared and added. Flags and times can, but identifiers cannot.
    is_interpolated
        Which columns are interpolated in a new row. The others are copied from a real row.
    has_levels
        Which columns are categories, carried or discrete.
    """

    names: tuple[str, ...]
    values: Floats
    is_number: Mask
    is_interpolated: Mask
    has_levels: Mask

    def __len__(self) -> int:
        return int(self.values.shape[1])

    def __getitem__(self, rows: Ints) -> Evidence:
        return replace(self, values=self.values.take(rows, axis=1))

    def column(self, name: str) -> Floats:
        return np.asarray(self.values[self._places[name]])

    def at(self, rows: Ints, columns: Ints) -> Floats:
        """Return the cells at these rows and columns, with the smaller intermediate copy.

        The first axis of the result has the columns, and the others are those of ``rows``.
        """
        if rows.size * len(self.values) < len(columns) * len(self):
            return self._rows.take(rows.T, axis=0).take(columns, axis=-1).T
        return self.values.take(columns, axis=0).take(rows, axis=1)

    def tally(self, at: int) -> tuple[Floats, Ints]:
        """Return the `tally` of the column at this index."""
        return _runs(self._sorted[at])

    def codes(self, at: int, *, without: Sequence[float]) -> Ints:
        """Number the values of the column at this index. NaN and those ``without`` get -1."""
        values, counts = self.tally(at)
        ranks, codes = np.arange(len(values)), np.full(len(self), -1, np.int32)
        for value in without:
            ranks[values == value] = -1
        # NumPy sorts far more slowly if there is a NaN, and no column has an infinity.
        order = np.fmin(self.values[at], np.inf).argsort()
        codes[order[: counts.sum()]] = ranks.repeat(counts)
        return codes

    @cached_property
    def repeats(self) -> Ints:
        """For each column, the number of rows that repeat the value of an earlier row."""
        return np.asarray(np.count_nonzero(self._sorted[:, 1:] == self._sorted[:, :-1], axis=1))

    @cached_property
    def off_median(self) -> Ints:
        """For each column, the number of rows that have another value than its median."""
        known = np.count_nonzero(~np.isnan(self.values), axis=1)
        medians = np.take_along_axis(self._sorted, known[:, None] // 2, axis=1)  # NaN sorts last.
        return np.asarray(known - np.count_nonzero(self.values == medians, axis=1))

    @cached_property
    def _sorted(self) -> Floats:
        return np.sort(self.values, axis=1)

    @cached_property
    def _rows(self) -> Floats:
        return np.ascontiguousarray(self.values.T)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}
