"""Compare times that are stored in different forms, units or time zones.

A split by time has up to three: the column ``time``, the moment ``at``, and the column of label
times in ``gap``. Only the few cuts are converted, to the `ranks.ordinals` of the column that they
are compared with, so no row's time is ever rounded.
"""

from __future__ import annotations

import math
from datetime import timedelta
from fractions import Fraction

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Words
from imbalance_plugin.columns.schema.times import TimeAxis
from imbalance_plugin.table.ranks import ordinals
from imbalance_plugin.table.time_units import nanoseconds_in_tick


def kind_of(dtype: pl.DataType) -> str | None:
    """Name what the values are, for a message. Only values of one kind can be compared."""
    if dtype in (pl.Date, pl.Datetime):
        return "dates"
    if dtype.is_numeric():
        return "numbers"
    return "durations" if dtype == pl.Duration else "times of day" if dtype == pl.Time else None


def converted(moments: pl.Series, source: TimeAxis, onto: TimeAxis, *, round_up: bool) -> Words:
    """Convert moments of one axis to ordinals of another, which holds the same kind of values."""
    if onto.dtype.is_float():
        return ordinals(moments.cast(pl.Float64).cast(onto.dtype))
    if onto.dtype in (pl.Decimal, pl.Int128, pl.UInt128):  # Their ordinals are those of floats.
        return ordinals(moments.cast(pl.Float64))
    if onto.dtype.is_numeric():
        ticks = [Fraction(min(max(value, -(2**64)), 2**64)) for value in moments]
    else:
        moments = _in_zone(moments, _zone(source), _zone(onto))
        scale = Fraction(nanoseconds_in_tick(moments.dtype), nanoseconds_in_tick(onto.dtype))
        ticks = [value * scale for value in moments.to_physical()]
    zero = 0 if onto.dtype == pl.UInt64 else 2**63
    whole = [math.ceil(value) if round_up else math.floor(value) for value in ticks]
    return np.array([min(max(zero + value, 0), 2**64 - 1) for value in whole], np.uint64)


def _zone(axis: TimeAxis) -> str | None:
    return "UTC" if axis.is_utc else getattr(axis.dtype, "time_zone", None)


def _in_zone(moments: pl.Series, source: str | None, onto: str | None) -> pl.Series:
    """If only one side has a time zone, read the other side as local time in that zone."""
    if (source is None) == (onto is None):
        return moments
    if onto is None:
        return moments.dt.replace_time_zone(None)
    local = moments.cast(pl.Datetime) if moments.dtype == pl.Date else moments
    # A time that daylight saving skips is moved to the next full hour.
    exact, next_hour = (
        each.dt.replace_time_zone(onto, ambiguous="earliest", non_existent="null")
        for each in (local, (local + timedelta(hours=1)).dt.truncate("1h"))
    )
    return exact.fill_null(next_hour)
