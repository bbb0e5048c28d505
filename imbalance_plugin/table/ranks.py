"""Find the k-th smallest values of a table exactly, in bounded memory, by radix selection.

Quantiles, splits by time and samples by key all need this. Values are mapped to unsigned 64-bit
integers. Each pass makes a histogram of their next few bits, among the values that share their
leading bits with a wanted one. Once few enough are left to hold, they are sorted.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin.arrays import Array, Ints, Words
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.strata import sizes_of
from imbalance_plugin.table.table import Batched, Measure, Table

Lengths = Callable[[pl.DataFrame], Ints]

_SIGN = np.uint64(2**63)


def values_at(table: Batched, measure: Measure, rows: int, ranks: Sequence[int] | Ints) -> Words:
    """Return ``sorted(values)[ranks]``, where ``measure`` gives ``rows`` values in all."""
    return weighted_values_at(table, measure, None, rows, ranks).values


class RankedValues(NamedTuple):
    """The value at each rank, that value's length, and the rank's offset within that length."""

    values: Words
    lengths: Ints
    offsets: Ints


def weighted_values_at(
    table: Batched,
    measure: Measure,
    length: Lengths | None,
    rows: int,
    ranks: Sequence[int] | Ints,
) -> RankedValues:
    """As `values_at`, but each value takes up as many ranks as its ``length``, if given."""
    within = np.array(ranks, np.int64)
    prefixes, lengths, shift = np.zeros(len(within), np.uint64), np.ones_like(within), 64
    while len(within) and shift and rows > capacity.held_values:
        distinct, which = np.unique(prefixes, return_inverse=True)
        bits = min(shift, max(4, 16 - (len(distinct) - 1).bit_length()))
        summarize = functools.partial(_histogram, measure, length, distinct, shift, bits)
        histogram = functools.reduce(np.add, table.map_batches(summarize))
        counts, totals = histogram[0], histogram[-1]
        ends = totals.cumsum()
        within += (ends - totals)[which << bits]
        buckets = ends.searchsorted(within, side="right")
        within -= (ends - totals)[buckets]
        prefixes = prefixes << bits | (buckets % 2**bits).astype(np.uint64)
        shift -= bits
        rows, lengths = counts[np.unique(buckets)].sum(), totals[buckets]
    if not (len(within) and shift):
        return RankedValues(prefixes, lengths, within)
    summarize_rest = functools.partial(_with_prefixes, measure, length, np.unique(prefixes), shift)
    rest, its_lengths = zip(*table.map_batches(summarize_rest), strict=True)
    values = np.concatenate(rest)
    if length is None:
        values.sort()
        found = values.take(values.searchsorted(prefixes << shift) + within)
        return RankedValues(found, np.ones_like(within), np.zeros_like(within))
    order = values.argsort()
    values, lengths = values[order], np.concatenate(its_lengths)[order]
    ends = lengths.cumsum()
    within += (ends - lengths)[values.searchsorted(prefixes << shift)]
    at = ends.searchsorted(within, side="right")
    return RankedValues(values[at], lengths[at], within - (ends - lengths)[at])


def values_within(
    table: Table, measure: Measure, ranks: Ints, lows: Words, highs: Words, expected_rows: float
) -> Words | None:
    """As `values_at` but in one pass, given a likely range for each of the sorted ``ranks``.

    Return None if a value is outside its range, or if the ranges would hold too many rows.
    """
    if expected_rows > capacity.held_values:
        return None
    bounds = np.maximum.accumulate(np.column_stack([lows, highs]).ravel())
    counts, kept = np.zeros(len(bounds) + 1, np.int64), []
    for some_counts, inside in table.map_batches(functools.partial(_inside, measure, bounds)):
        counts += some_counts
        kept.append(inside)
    zones = counts.cumsum().searchsorted(ranks, side="right")  # The odd ones are the ranges.
    if not (zones % 2).all():
        return None
    found: Words = np.sort(np.concatenate(kept))[ranks - counts[::2].cumsum()[zones // 2]]
    return found


def count_reached(cuts: Array, values: Array) -> Ints:
    """Return the bin of each value: the number of sorted ``cuts`` at or below it."""
    if len(cuts) > 24:  # Up to about here, the loop below is faster.
        return cuts.searchsorted(values, side="right")
    reached = np.zeros(len(values), np.uint8)
    for cut in cuts:  # A binary search of random values mispredicts every other branch.
        reached += values >= cut
    return reached


def ordinals(values: pl.Series) -> Words:
    """Map numbers or times, none of them null, to unsigned integers in the same order."""
    if values.dtype == pl.UInt64:
        return values.to_numpy()
    if _is_whole(values.dtype):
        return values.to_physical().cast(pl.Int64).to_numpy().view(np.uint64) ^ _SIGN
    bits = (values.cast(pl.Float64).to_numpy() + 0.0).view(np.uint64)  # -0.0 becomes 0.0.
    words: Words = np.where(bits >= _SIGN, ~bits, bits | _SIGN)
    return words


def from_ordinals(words: Words, dtype: pl.DataType) -> pl.Series:
    """Undo `ordinals`. Numbers come back in a 64-bit dtype."""
    if dtype == pl.UInt64:
        return pl.Series(words)
    if _is_whole(dtype):
        whole = pl.Series((words ^ _SIGN).view(np.int64))
        return whole.cast(dtype) if dtype.is_temporal() else whole
    return pl.Series(np.where(words >= _SIGN, words ^ _SIGN, ~words).view(np.float64))


def _is_whole(dtype: pl.DataType) -> bool:
    return dtype.is_temporal() or (dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128))


def _inside(measure: Measure, bounds: Words, batch: pl.DataFrame) -> tuple[Ints, Words]:
    """Count a batch's values between each pair of bounds, and return those within a range."""
    values = measure(batch)
    zones = count_reached(bounds, values)
    return sizes_of(zones, len(bounds) + 1), values[zones & 1 == 1]


def _with_prefixes(
    measure: Measure, length: Lengths | None, prefixes: Words, shift: int, batch: pl.DataFrame
) -> tuple[Words, Ints | None]:
    """Return the values whose leading bits are among ``prefixes``, and their lengths."""
    values = measure(batch)
    chosen = slice(None) if shift == 64 else np.isin(values >> shift, prefixes)
    return values[chosen], None if length is None else length(batch)[chosen]


def _histogram(
    measure: Measure,
    length: Lengths | None,
    prefixes: Words,
    shift: int,
    bits: int,
    batch: pl.DataFrame,
) -> NDArray[np.int64]:
    """Return the count of each bucket in one row, and with lengths, their total in a second."""
    values, lengths = _with_prefixes(measure, length, prefixes, shift, batch)
    buckets = (values >> (shift - bits) & (2**bits - 1)).view(np.int64)
    if len(prefixes) > 1:
        buckets += prefixes.searchsorted(values >> shift) << bits
    counts = np.bincount(buckets, minlength=len(prefixes) << bits)
    if lengths is None:
        return counts[None]
    return np.stack([counts, totals_of(buckets, lengths, len(counts))])


def totals_of(codes: Ints, lengths: Ints, count: int) -> Ints:
    """Add up the lengths of each code. Unlike ``bincount``, this never rounds."""
    totals = np.zeros(count, np.int64)
    np.add.at(totals, codes, lengths)
    return totals
