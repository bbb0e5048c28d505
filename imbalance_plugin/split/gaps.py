"""Read ``gap=``, which is a length of time, or else the moment at which each label became known."""

from __future__ import annotations

import math
import re
from datetime import timedelta
from numbers import Real

import polars as pl

from imbalance_plugin.columns.dtypes import TEXT, has_order
from imbalance_plugin.columns.roles import refuse_target
from imbalance_plugin.errors import ImbalanceError, suggestion
from imbalance_plugin.lazy import is_row_wise
from imbalance_plugin.table.names import Names, column, existing

Gap = str | timedelta | float | pl.Expr

_DURATION = re.compile(r"(\d+(ns|us|ms|s|mo|m|h|d|w|q|y))+")


def label_time(gap: object) -> pl.Expr | None:
    """Return the moment at which each label became known, or None if the gap is a length."""
    if isinstance(gap, str) and not _is_duration(gap):
        return column(gap)
    return gap if isinstance(gap, pl.Expr) else None


def gap_columns(gap: object) -> list[str]:
    """Return the names of the columns that the gap reads."""
    if isinstance(gap, pl.Expr):
        return list(dict.fromkeys(gap.meta.root_names()))
    return [gap] if isinstance(gap, str) and not _is_duration(gap) else []


def check_gap(schema: pl.Schema, time: str | None, gap: object, target: Names) -> None:
    """Validate ``gap`` against the schema. Whether numbers are dates is checked later, by value."""
    if gap is None:
        return
    if time is None:
        raise ImbalanceError("gap= needs time=, the column that orders the rows.")
    if isinstance(gap, pl.Expr):
        _check_expression(schema, gap)
    elif isinstance(gap, str) and not _is_duration(gap):
        if gap not in schema:
            raise ImbalanceError(
                f"gap= must be a duration such as '7d', or the name of a column; got {gap!r}. "
                f"{suggestion(gap, schema)}"
            )
        refuse_target("gap", gap, target)
        _require_times(schema[gap])
    else:
        stored = schema[time]
        holds_dates = stored in TEXT or (stored.is_numeric() and _is_duration(gap))
        require_gap_fits(gap, time, stored, pl.Datetime() if holds_dates else stored)


def require_gap_fits(gap: object, time: str, stored: pl.DataType, meant: pl.DataType) -> None:
    """Raise unless a length suits a column of the dtype ``stored``, which is read as ``meant``."""
    if meant.is_numeric():
        valid = isinstance(gap, Real) and not isinstance(gap, bool) and 0 <= float(gap) < math.inf
        expected = "a number, 0 or more"
    elif meant in (pl.Date, pl.Datetime):
        valid = _is_duration(gap)
        expected = "a duration such as '7d' or '1h30m', or a timedelta, 0 or more"
    else:
        valid, expected = isinstance(gap, timedelta) and _is_duration(gap), "a timedelta, 0 or more"
    if not valid:
        raise ImbalanceError(
            f"Column {time!r} is {stored}, so gap= must be {expected}; got {gap!r}."
        )


def _is_duration(gap: object) -> bool:
    if isinstance(gap, timedelta):
        return gap >= timedelta(0)
    return isinstance(gap, str) and _DURATION.fullmatch(gap) is not None


def _check_expression(schema: pl.Schema, gap: pl.Expr) -> None:
    advice = "Add it to the frame with with_columns, and pass that column's name."
    if gap.meta.has_multiple_outputs():
        raise ImbalanceError(f"gap= must name each column that it reads with pl.col. {advice}")
    for name in gap_columns(gap):
        existing(schema, "gap", name)
    try:
        [dtype] = pl.LazyFrame(schema=schema).select(gap).collect_schema().dtypes()
    except pl.exceptions.PolarsError as error:
        raise ImbalanceError(f"gap= cannot be computed: {error}") from error
    _require_times(dtype)
    if not is_row_wise(gap, schema):
        raise ImbalanceError(f"gap= must compute each row's value from that row alone. {advice}")


def _require_times(dtype: pl.DataType) -> None:
    if not (has_order(dtype) or dtype in TEXT):
        raise ImbalanceError(
            f"gap= gives {dtype}, and must give the time at which each row's label became known."
        )
