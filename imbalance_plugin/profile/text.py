"""A profile as a few lines of text."""

from __future__ import annotations

import math
from contextlib import suppress
from datetime import date, datetime, timedelta

import polars as pl

from imbalance_plugin.errors import counted, listed, quoted
from imbalance_plugin.frames.dtypes import dtype_name
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.numbers import LARGEST
from imbalance_plugin.profile.summary import Summary

_MOST_COLUMNS = 30
_MOST_LEVELS = 3
_WIDEST = 30


def render(summary: Summary) -> str:
    title = f"Profile of {counted(summary.rows)} and {counted(len(summary.columns), 'column')}"
    if summary.group:
        title += f", grouped by {listed(summary.group)}"
    roles = {summary.target: "target"} | dict.fromkeys(summary.segments, "segment")
    table = [
        [_cut(name), dtype_name(column.dtype), roles.get(name, column.kind), _contents(column)]
        for name, column in list(summary.columns.items())[:_MOST_COLUMNS]
    ]
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    if len(summary.columns) > _MOST_COLUMNS:
        lines.append(f"  ... {len(summary.columns) - _MOST_COLUMNS:,} more")
    return "\n".join([title, *lines])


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


def _contents(column: Column) -> str:
    parts = []
    if column.levels is not None:
        counts = list(column.levels.counts.items())
        shown = counts[:_MOST_LEVELS]
        parts = [f"{_cut(quoted(level))} {_share(count, column)}" for level, count in shown]
        if len(counts) > len(shown):
            parts.append(f"{len(counts) - len(shown):,} more")
        if column.levels.rest:
            parts.append(f"{_share(column.levels.rest, column)} pooled")
    elif column.numbers is not None and column.kind != "embedding":
        found = column.numbers.quantiles([0, 0.5, 1])
        found = found.round() if column.numbers.whole else found
        least, median, most = (shown_value(value, column.dtype) for value in found.tolist())
        parts = [f"{least} to {most}", f"median {median}"]
    if column.nulls:
        parts.append(f"{_share(column.nulls, column)} null")
    return ", ".join(parts)


def _share(count: float, column: Column) -> str:
    return f"{100 * count / column.rows:.3g}%"


def _cut(words: str) -> str:
    return words if len(words) <= _WIDEST else f"{words[: _WIDEST - 3]}..."
