"""A seeded 64-bit hash of ids.

``stable=True`` promises the same parts in every release, so no result here may ever change.
Polars' own hash makes no such promise. The mixing step is that of SplitMix64 (Steele, Lea and
Flood, 2014).
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Words
from imbalance_plugin.settings import CACHED_VALUES
from imbalance_plugin.table.names import series
from imbalance_plugin.table.time_units import nanoseconds_in_tick

# Stands for null. Any fixed value would do, and this is SplitMix64's increment.
_NULL = np.uint64(0x9E3779B97F4A7C15)
_FIRST_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)


def hashed(batch: pl.DataFrame, columns: Sequence[str], seed: int | str) -> Words:
    """Hash each row's values. An id hashes alike in every integer dtype, or every text dtype."""
    digest = hashlib.sha256(str(seed).encode()).digest()
    state = np.full(batch.height, int.from_bytes(digest[:8], "little"), np.uint64)
    for name in columns:
        words = _words(series(batch, name))
        for start in range(0, batch.height, CACHED_VALUES):
            block = state[start : start + CACHED_VALUES]
            block ^= _mix(block + words[start : start + CACHED_VALUES])
            _mix(block)
    return state


def _mix(words: Words) -> Words:
    """Scramble in place, one to one."""
    words ^= words >> 30
    words *= 0xBF58476D1CE4E5B9
    words ^= words >> 27
    words *= 0x94D049BB133111EB
    words ^= words >> 31
    return words


def _words(values: pl.Series) -> Words:
    """Map each value to 64 bits that depend on the value, and not on its dtype."""
    if values.dtype.is_extension():  # Such as Arrow's UUID. It hashes like the values it wraps.
        values = values.ext.storage()
    dtype = values.dtype
    if dtype.is_float() or dtype in (pl.Int128, pl.UInt128):
        values = values.fill_nan(None) if dtype.is_float() else values
        if dtype.is_float() and not values.has_nulls():
            floats = values.cast(pl.Float64).to_numpy()
            if not (floats == np.floor(floats)).any():  # No value could also be an integer.
                return floats.view(np.uint64)
        small = values.cast(pl.Int64, strict=False)
        fits = (small.cast(dtype) == values).fill_null(False).to_numpy()
        if dtype.is_float():
            others = values.cast(pl.Float64).to_numpy().view(np.uint64)
        else:
            others = _text_words(values)
        words = np.where(fits, _words(small), others)
    elif dtype.is_integer() or dtype.is_temporal() or dtype == pl.Boolean:
        is_int64 = dtype == pl.Int64  # As most ids are. Converting takes longer than to hash.
        whole = values if is_int64 else values.to_physical().cast(pl.Int64, wrap_numerical=True)
        words = (whole.fill_null(0) if whole.has_nulls() else whole).to_numpy().view(np.uint64)
        if isinstance(dtype, pl.Datetime | pl.Duration):
            words = words * nanoseconds_in_tick(dtype)
    elif dtype.is_nested():
        words = _text_words(values.to_frame("value").to_struct().struct.json_encode())
    else:
        words = _text_words(values)
    return np.where(values.is_null().to_numpy(), _NULL, words) if values.has_nulls() else words


def _text_words(values: pl.Series) -> Words:
    """Fold each text's length, then its UTF-8 bytes eight at a time, into one word."""
    text = values.bin.encode("hex") if values.dtype == pl.Binary else values.cast(pl.String)
    left = text.str.len_bytes().fill_null(0).to_numpy().astype(np.int64)
    data = text.str.join().cast(pl.Binary).item() + bytes(8)
    word_at: Words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    words = np.empty(len(left), np.uint64)
    rows, places, state = np.arange(len(left)), left.cumsum() - left, _mix(left.astype(np.uint64))
    while len(rows):
        state = _mix(state ^ (word_at[places] & _FIRST_BYTES[np.minimum(left, 8)]))
        places, left = places + 8, left - 8
        if not (more := left > 0).all():
            words[rows] = state
            rows, places, left, state = rows[more], places[more], left[more], state[more]
    return words
