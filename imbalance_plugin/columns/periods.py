"""Cut a time column into periods."""

from __future__ import annotations

import itertools
import math
import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from numbers import Real
from typing import cast

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.roles import time_column
from imbalance_plugin.columns.schema.times import TimeAxis, as_datetime, time_axis
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.table.names import column, quotient
from imbalance_plugin.table.table import FrameTable, Table
from imbalance_plugin.table.time_units import DAY, HOUR

Every = str | timedelta | float | None
Moment = date | str | float
"""How a user names a period: by any moment in it, in any form that its time column may have."""

_MOST_PERIODS = 12  # As many as a chart by period shows well.
_DAY = timedelta(days=1)
_WEEK_DAYS, _DAY_HOURS = 7, 24  # The days in a week, and the hours in a day.
_EPOCH = datetime(2001, 1, 1)  # A Monday, so that weeks start at 0 too.
_UTC_OFFSET = re.compile(r":.*(Z|[-+]\d\d(:?\d\d)?)$")
_WITHIN_A_DAY = ("1s", "5s", "15s", "1m", "5m", "15m", "30m", "1h", "2h", "6h", "12h")
_CALENDAR = ("1d", "1w", "2w", "1mo", "1q", "6mo", "1y", "2y", "5y", "10y", "25y", "100y", "1000y")


@dataclass(frozen=True)
class Clock:
    """How a history cuts the column ``time`` into periods of the length ``every``.

    Moments are numbers: the column's own, or else seconds since 1970. Days begin in ``zone``.
    """

    time: str
    every: str | float
    zone: str | None = None

    @classmethod
    def of(cls, table: Table, time: str, every: Every) -> Clock:
        """By default a period is a day, or 1 among numbers that are no dates."""
        axis = time_axis(table, time)
        length = _period_length(axis, table.schema[time], every)
        if axis.dtype.is_numeric():
            return cls(time, float(cast(float | None, length) or 1))
        return cls(time, _as_text(length or _DAY), getattr(axis.dtype, "time_zone", None))

    def on_calendar(self, starts: Floats) -> tuple[Clock, Floats]:
        """Convert the clock and the starts of a history that 0.3.0 made from dates as numbers."""
        if isinstance(self.every, str):
            return self, starts
        rows = pl.DataFrame({self.time: starts})
        axis = time_axis(FrameTable(rows), self.time)
        if axis.dtype.is_numeric() or (axis.dtype == pl.Date and self.every != 1):
            return self, starts
        clock = Clock(self.time, _as_text(axis.duration(self.every)))
        return clock, rows.select(clock.starts(rows.schema)).to_series().to_numpy()

    @property
    def is_calendar(self) -> bool:
        return isinstance(self.every, str)

    @cached_property
    def length(self) -> float:
        """The length of a period, in the units of the moments. A month counts as 31 days."""
        if not isinstance(self.every, str):
            return self.every
        end: datetime = pl.Series([_EPOCH]).dt.offset_by(self.every).item()
        return (end - _EPOCH).total_seconds()

    @property
    def is_within_a_day(self) -> bool:
        return self.is_calendar and self.length < DAY

    @property
    def periods_a_day(self) -> int:
        """How many periods make a day. Longer periods and plain numbers count as days."""
        return round(DAY / self.length) if self.is_within_a_day else 1

    def cuts_like(self, other: Clock) -> bool:
        """Return whether both have periods of one length, however that is written."""
        return (self.is_calendar, self.length) == (other.is_calendar, other.length)

    def agrees_with(self, other: Clock, starts: Floats) -> bool:
        """Return whether these periods of a clock in another zone are surely periods of its own."""
        if self.zone == other.zone:
            return True
        if not (self.zone and other.zone):
            # A time without a zone may be local time or UTC. It is in no doubt where those agree.
            zoned = (self if self.zone else other)._as_datetimes(starts)
            return bool((zoned.dt.base_utc_offset() + zoned.dt.dst_offset() == timedelta()).all())
        rows = self._as_datetimes(starts).to_frame(self.time)
        return np.array_equal(rows.select(self.starts(rows.schema)).to_series(), starts)

    def about_zone_of(self, other: Clock) -> tuple[str, str]:
        """Say why new rows on a clock that disagrees do not fit this baseline, and what to do."""
        new, old = (
            f"the time zone {each.zone!r}" if each.zone else "no time zone"
            for each in (other, self)
        )
        effect = "its times may mean other moments"
        if not self.zone:
            step = (
                "dt.replace_time_zone(None) if the baseline has local times, or with "
                "dt.convert_time_zone('UTC') if it has UTC"
            )
        elif not other.zone:
            step = (
                f"dt.replace_time_zone({self.zone!r}) if it has local times, or with "
                f"dt.replace_time_zone('UTC').dt.convert_time_zone({self.zone!r}) if it has UTC"
            )
        else:
            effect = "its periods begin at other moments"
            step = f"dt.convert_time_zone({self.zone!r})"
        return (
            f"Column {self.time!r} has {new}, and the baseline has {old}, so {effect}.",
            f"Change the column back with {step}. To keep the change, make a new baseline.",
        )

    def slots(self, starts: Floats) -> list[Ints]:
        """Return the place of each period in each cycle that a table may follow."""
        if not self.is_calendar:  # The numbers may count days or hours.
            steps = np.rint(starts / self.length).astype(np.int64)
            return [steps % _WEEK_DAYS, steps % _DAY_HOURS]
        if self.length > DAY:
            return []
        if self.zone not in (None, "UTC"):
            local = self._as_datetimes(starts).dt.replace_time_zone(None)
            starts = local.dt.epoch("s").to_numpy()
        hours = np.asarray(starts // HOUR, np.int64)
        weekdays = hours // _DAY_HOURS % _WEEK_DAYS
        if not self.is_within_a_day:
            return [weekdays]
        return [hours % _DAY_HOURS, hours % (_WEEK_DAYS * _DAY_HOURS)]

    def after(self, start: float) -> float:
        """Return the start of the next period."""
        if not isinstance(self.every, str):
            return float(f"{start + self.every:.12g}")
        return float(
            self._as_datetimes(np.array([start])).dt.offset_by(self.every).dt.epoch("s")[0]
        )

    def start_of(self, option: str, moment: object) -> float:
        """Return the start of the period that holds a moment which the user gave as an option."""
        is_moment = isinstance(moment, date | str | Real) and not isinstance(moment, bool)
        rows = pl.DataFrame({self.time: [moment if is_moment else None]})
        if not self.is_calendar and isinstance(moment, str):
            rows = rows.cast(pl.Float64, strict=False)
        if self.zone and is_moment and getattr(moment, "tzinfo", None) is None:
            # Text with an offset is read in UTC, and any other moment is in the clock's zone.
            zone = (
                "UTC" if _UTC_OFFSET.search(str(moment)) or isinstance(moment, Real) else self.zone
            )
            moments = self._datetimes(rows.schema)
            rows = rows.select(moments.dt.replace_time_zone(zone, ambiguous="earliest"))
        start = rows.select(self.starts(rows.schema)).item() if self.fits(rows.schema) else None
        if start is None:
            wanted = "a date or a datetime, or its ISO text" if self.is_calendar else "a number"
            raise ImbalanceError(
                f"{option} must be {wanted}, like the periods of {self.time!r}; got {moment!r}."
            )
        return float(start)

    def fits(self, schema: pl.Schema) -> bool:
        dtype = schema.get(self.time, pl.Null())
        return dtype.is_numeric() or (
            isinstance(self.every, str) and (dtype.is_temporal() or dtype in TEXT)
        )

    @property
    def is_sound(self) -> bool:
        """Whether Polars can cut by it. A stored one may be damaged."""
        try:
            self.name(0)
        except pl.exceptions.PolarsError:
            return False
        return _is_period(
            self.every, pl.Datetime() if isinstance(self.every, str) else pl.Float64()
        )

    def starts(self, schema: pl.Schema) -> pl.Expr:
        if isinstance(self.every, str):
            return _seconds(self._datetimes(schema).dt.truncate(self.every))
        return _start_of_number(_finite(self.time), self.every)

    def moments(self, schema: pl.Schema) -> pl.Expr:
        if isinstance(self.every, str):
            return _seconds(self._datetimes(schema))
        return pl.max_horizontal(_finite(self.time), self.starts(schema))  # A start is rounded.

    def name(self, start: float) -> str:
        if not isinstance(self.every, str):
            return f"{start:.15g}"
        name = str(self._as_datetimes(np.array([start])).dt.to_string("%F %T").item()).removesuffix(
            ":00"
        )
        return name if self.every.endswith(("h", "m", "s")) else name.removesuffix(" 00:00")

    def _as_datetimes(self, starts: Floats) -> pl.Series:
        return pl.Series(np.rint(starts * 1e6).astype(np.int64)).cast(pl.Datetime("us", self.zone))

    def _datetimes(self, schema: pl.Schema) -> pl.Expr:
        dtype, moment = schema[self.time], column(self.time)
        if not dtype.is_temporal():
            return as_datetime(self.time, dtype)
        if dtype in (pl.Duration, pl.Time):
            return moment.cast(pl.Duration("us")) + _EPOCH
        if self.zone and getattr(dtype, "time_zone", None):
            return moment.dt.convert_time_zone(self.zone)
        return moment.cast(pl.Datetime("us"))


def validate_time(schema: pl.Schema, time: object, every: object, target: str | None) -> None:
    name = time_column(schema, time, target)
    if name is None:
        if every is not None:
            raise ImbalanceError("every= sets the periods of time. Pass time= too.")
        return
    # Only their values show whether numbers are dates.
    dtype = schema[name]
    holds_dates = dtype in TEXT or (dtype.is_numeric() and _is_period(every, pl.Datetime()))
    _require_period(every, name, dtype, pl.Datetime() if holds_dates else dtype)


def _require_period(every: object, time: str, stored: pl.DataType, meant: pl.DataType) -> None:
    """Raise unless ``every`` suits a column of the dtype ``stored``, which is read as ``meant``."""
    if every is not None and not _is_period(every, meant):
        wanted = "a number above 0" if meant.is_numeric() else "a period such as '1d' or '1mo'"
        raise ImbalanceError(f"every= must be {wanted}, since {time!r} is {stored}; got {every!r}.")


def _period_length(axis: TimeAxis, stored: pl.DataType, every: Every) -> Every:
    length = axis.duration(every)
    _require_period(length, axis.name, stored, axis.dtype)
    return length


def _as_text(length: Every) -> str:
    if not isinstance(length, timedelta):
        return str(length)
    return f"{length // timedelta(microseconds=1)}us" if length % _DAY else f"{length.days}d"


def period_start(frame: AnyFrame, time: str, every: Every) -> pl.Expr:
    """Give each row the start of its period: by default, the shortest that makes 12 at most."""
    table = FrameTable(frame)
    axis = time_axis(table, time)
    dtype, moment = axis.dtype, axis.values.alias("moment")
    every = _period_length(axis, table.schema[time], every)
    if dtype.is_numeric():
        assert not isinstance(every, str | timedelta)
        width = float(every or _round_width(frame, _finite(time), dtype.is_integer()))
        start = _start_of_number(_finite(time), width)
        whole = dtype.is_integer() and width.is_integer()
        return start.cast(pl.Int128) if whole else start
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


def _finite(time: str) -> pl.Expr:
    moment = column(time).cast(pl.Float64).alias("moment")
    return pl.when(moment.is_finite()).then(moment)


def _start_of_number(moment: pl.Expr, width: float) -> pl.Expr:
    start = quotient(moment, pl.lit(width)).round(9).floor() * width
    return start if width.is_integer() else start.round_sig_figs(12)


def _seconds(datetimes: pl.Expr) -> pl.Expr:
    return (datetimes.dt.epoch("ms") // 1000).cast(pl.Float64)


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
