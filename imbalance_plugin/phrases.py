"""Format the numbers and names in the messages of findings."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

import polars as pl

from imbalance_plugin.columns.values import LARGEST
from imbalance_plugin.errors import MOST_LISTED, counted, listed, quoted, shortened

WITHHELD = "one value, which a report may not name,"


def percent(share: Any) -> str:
    """Format a share with enough digits to tell it from 0% and from 100%."""
    margin = 100 * float(min(share, 1 - share))
    digits = max(1, 1 - math.floor(math.log10(margin))) if margin > 1e-9 else 0
    text = f"{100 * float(share):.{digits}f}"
    return f"{text.rstrip('0').rstrip('.') if digits else text}%"


def times(ratio: Any) -> str:
    """Format a ratio as ``1.25``, ``12.5`` or ``1,250``."""
    return f"{float(ratio):.3g}" if ratio < 100 else f"{float(ratio):,.0f}"


def multiple(ratio: float) -> str:
    """Format a ratio as ``60 times``, ``52% of`` or ``1/60 of``."""
    if 0.1 < round(ratio, 2) < 1:
        return f"{ratio:.0%} of"
    return f"{times(ratio)} times" if ratio > 1 else f"1/{times(1 / ratio)} of"


def shown_value(value: float, dtype: pl.DataType) -> str:
    """Write one of a column's numbers as the user knows it, which may be a date or a time."""
    with suppress(OverflowError):
        if dtype == pl.Date:
            return str(date(1970, 1, 1) + timedelta(days=value))
        if dtype == pl.Datetime:
            return f"{datetime(1970, 1, 1) + timedelta(seconds=value):%Y-%m-%d %H:%M:%S}"
        if dtype.is_temporal():
            return str(timedelta(seconds=value))
    if abs(value) >= LARGEST:
        return str(value * math.inf)
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:,.6g}"


def class_sizes(counts: Mapping[Any, int], most: int = MOST_LISTED, *, noun: str = "row") -> str:
    """Format class sizes as ``'a' (1 row), 'b' (12 rows)``."""
    return shortened(list(counts), most, lambda c: f"{quoted(c)} ({counted(counts[c], noun)})")


def segment_name(value: object) -> str:
    return "null" if value is None else quoted(value)


def every_column_but(ignored: Sequence[str]) -> str:
    return f"every column but {listed(ignored, most=5)}" if ignored else "every column"
