"""Cut a time column into periods."""

from __future__ import annotations

import itertools
import math
from datetime import datetime, timedelta
from numbers import Real

import polars as pl

from imbalance_plugin.columns.roles import time_column
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.table.names import column, quotient

_MOST_PERIODS = 12
_EPOCH = datetime(2001, 1, 1)  # A Monday, so that weeks start at 0 too.
_WITHIN_A_DAY = ("1s", "5s", "15s", "1m", "5m", "15m", "30m", "1h", "2h", "6h", "12h")
_CALENDAR = ("1d", "1w", "2w", "1mo", "1q", "6mo", "1y", "2y", "5y", "10y", "25y", "100y", "1000y")


def validate_time(schema: pl.Schema, time: object, every: object, target: str | None) -> None:
    name = time_column(schema, time, target)
    if name is None:
        if every is not None:
            raise ImbalanceError("every= sets the periods of time. Pass time= too.")
        return
    dtype = schema[name]
    if every is not None and not _is_period(every, dtype):
        wanted = "a number above 0" if dtype.is_numeric() else "a period such as '1d' or '1mo'"
        raise ImbalanceError(f"every= must be {wanted}, since {name!r} is {dtype}; got {every!r}.")


def period_start(frame: AnyFrame, time: str, every: str | timedelta | float | None) -> pl.Expr:
    """Give each row the start of its period: by default, the shortest that makes 12 at most."""
    dtype = frame.collect_schema()[time]
    moment = column(time).alias("moment")
    if dtype.is_numeric():
        moment = moment.cast(pl.Float64)
        moment = pl.when(moment.is_finite()).then(moment)
        assert not isinstance(every, str | timedelta)
        width = float(every or _round_width(frame, moment, dtype.is_integer()))
        start = quotient(moment, pl.lit(width)).round(9).floor() * width
        whole = dtype.is_integer() and width.is_integer()
        return start.cast(pl.Int128) if whole else start.round_sig_figs(12)
    # A Duration or a Time is cut as the moment that lies so long after the epoch.
    is_span = dtype in (pl.Duration, pl.Time)
    moment = moment.cast(pl.Duration("us")) + _EPOCH if is_span else moment
    if not isinstance(every, str | timedelta):
        every = _calendar_width(frame, moment, dtype == pl.Date)
    start = moment.dt.truncate(every)
    if is_span:
        return start.dt.time() if dtype == pl.Time else start - _EPOCH
    return start


def period_name(start: object) -> str:
    """Name a period by its start, without the parts of a time that are zero."""
    if isinstance(start, datetime):
        return f"{start:%Y-%m-%d %H:%M:%S}".removesuffix(":00").removesuffix(" 00:00")
    return str(start)


def _is_period(every: object, dtype: pl.DataType) -> bool:
    if dtype.is_numeric():
        return isinstance(every, Real) and 0 < float(every) < math.inf
    try:
        pl.Series([_EPOCH]).cast(pl.Date if dtype == pl.Date else pl.Datetime).dt.truncate(every)  # type: ignore[arg-type]
    except (pl.exceptions.PolarsError, TypeError):
        return False
    return isinstance(every, str | timedelta)


def _round_width(frame: AnyFrame, moment: pl.Expr, whole: bool) -> float:
    first, last = frame.lazy().select(first=moment.min(), last=moment.max()).collect().row(0)
    if first == last:
        return 1
    power = math.floor(math.log10((last - first) / _MOST_PERIODS))
    powers = itertools.count(max(power, 0) if whole else power)
    widths = (step * 10.0**power for power in powers for step in (1, 2, 5))
    return next(width for width in widths if last // width - first // width < _MOST_PERIODS)


def _calendar_width(frame: AnyFrame, moment: pl.Expr, whole_days: bool) -> str:
    span = frame.lazy().select(moment.max() - moment.min()).collect().item()
    short = not whole_days and span is not None and span < timedelta(_MOST_PERIODS)
    widths = (*_WITHIN_A_DAY, *_CALENDAR) if short else _CALENDAR
    # Only periods with rows count, so that one date in 1900 does not merge all the others.
    starts = frame.lazy().select(moment.dt.truncate(widths[0])).unique().collect().to_series()
    fitting = (w for w in widths if starts.drop_nulls().dt.truncate(w).n_unique() <= _MOST_PERIODS)
    return next(fitting, widths[-1])
