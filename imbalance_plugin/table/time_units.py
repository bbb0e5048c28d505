"""The lengths of the units in which times are counted."""

from __future__ import annotations

from typing import Literal

import polars as pl

TickUnit = Literal["s", "ms", "us", "ns"]

HOUR, DAY = 3600, 86_400
"""The seconds in an hour, and in a day."""

TICKS_PER_SECOND: dict[TickUnit, int] = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
"""A *tick* is the smallest step of a temporal dtype, or of a count of time since 1970."""


def ticks_per_second(dtype: pl.DataType) -> int:
    """Return how many ticks of a Datetime, a Duration or a Time make one second."""
    unit: TickUnit = getattr(dtype, "time_unit", "ns")
    return TICKS_PER_SECOND[unit]


def nanoseconds_in_tick(dtype: pl.DataType) -> int:
    """Return the length of the smallest step of any temporal dtype."""
    second = TICKS_PER_SECOND["ns"]
    return DAY * second if dtype == pl.Date else second // ticks_per_second(dtype)
