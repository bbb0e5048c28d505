"""Dates and times: how far they lie from their row's period, and their time of day."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.periods import Clock
from imbalance_plugin.columns.schema.times import as_datetime
from imbalance_plugin.drift.expressions import Defect, ExpressionStatistic, SamplingCounter
from imbalance_plugin.drift.series import PeriodSeries
from imbalance_plugin.drift.statistic import Cause, Field, Statistic, Wording, field_of
from imbalance_plugin.drift.statistics.numbers import Largest
from imbalance_plugin.table.time_units import DAY

_YEAR_IN_DAYS = 365  # Only a rough scale, so leap years do not matter.
_ONE_MOMENT = 0.99  # The mean resultant length of times that lie within about half an hour.


def as_seconds(statistic: Statistic, schema: pl.Schema, clock: Clock | None) -> pl.Expr:
    """Convert a date to seconds since 1970, and a time of day to seconds since midnight."""
    values, dtype = field_of(statistic, schema)
    if dtype == pl.Time:
        return values.to_physical() / 1e9
    if not statistic.path and (dtype in TEXT or dtype.is_numeric()):
        values = as_datetime(str(statistic.column), dtype)
    elif dtype not in (pl.Date, pl.Datetime):
        return pl.repeat(None, pl.len(), dtype=pl.Float64)
    return values.dt.epoch("ms") / 1000


def as_days_ahead(statistic: Statistic, schema: pl.Schema, clock: Clock | None) -> pl.Expr:
    if clock is None or not (clock.is_calendar and clock.fits(schema)):
        return pl.repeat(None, pl.len(), dtype=pl.Float64)
    return (as_seconds(statistic, schema, clock) - clock.moments(schema)) / DAY


def _holds_dates(field: Field) -> bool:
    return field.role == "time" and field.dtype != pl.Time


class EpochDates(Defect):
    """Dates that come from a zero, or from seconds that were read as milliseconds."""

    topic = "epoch"
    state = "is in January 1970"
    values = as_seconds
    concerns_values = False
    remedy = "Look for a missing date that became 0, or a timestamp read in the wrong unit."

    @classmethod
    def of_field(cls, field: Field) -> Sequence[Self]:
        return [cls(field.column, None, field.path)] if _holds_dates(field) else []

    def expression(self, values: pl.Expr) -> pl.Expr:
        return values.is_between(-DAY, 31 * DAY)  # West of Greenwich, zero is still in 1969.


class LongestLead(Largest):
    """The most days by which a second date follows the time of its row."""

    topic = "latest"
    values = as_days_ahead
    cause = Cause.NEW_VALUES
    remedy = "Look for a default date, a wrong century, or a day and a month that were swapped."

    @classmethod
    def of_field(cls, field: Field) -> Sequence[Self]:
        return [cls(field.column, None, field.path)] if _holds_dates(field) else []

    def unit(self, history: PeriodSeries) -> float:
        return _YEAR_IN_DAYS  # One row that is some months late or early is ordinary.

    def name(self, wording: Wording) -> str:
        return f"the {self.topic} value of {self.field_name}, in days from its row's time"

    def text(self, figure: float, wording: Wording) -> str:
        return f"{figure:,.0f} days"

    @property
    def furthest(self) -> str:
        return f"Counted from its row's time, the {self.topic}"


class LongestLag(LongestLead):
    topic = "earliest"
    aggregate = "min"


class Cosine(ExpressionStatistic):
    """With `Sine`, the mean time of day as a point in a circle, where 23:59 is next to 00:01."""

    topic = "cosine"
    counter = SamplingCounter
    values = as_seconds

    @classmethod
    def of_field(cls, field: Field) -> Sequence[Self]:
        applies = field.role in ("time", "clock") and field.dtype != pl.Date
        return [cls(field.column, None, field.path)] if applies else []

    def expression(self, values: pl.Expr) -> pl.Expr:
        return (values % DAY * (2 * np.pi / DAY)).cos()

    def judged_as(self, history: PeriodSeries) -> Sequence[Statistic]:
        if (clock := history.clock) is None or clock.is_within_a_day:
            return []
        length = np.hypot(history.known(self), history.known(self.sibling(Sine)))
        if not len(length) or (self.column != clock.time and np.median(length) > _ONE_MOMENT):
            return []  # The times are nearly all equal, as a time of loading is, so skip them.
        return [self.sibling(MeanHour), self.sibling(ResultantLength)]


class Sine(Cosine):
    topic = "sine"

    def expression(self, values: pl.Expr) -> pl.Expr:
        return (values % DAY * (2 * np.pi / DAY)).sin()

    def judged_as(self, history: PeriodSeries) -> Sequence[Statistic]:
        return []


class ResultantLength(Statistic):
    """How closely the times of day lie together, from 0 to 1: the mean resultant length."""

    topic = "focus"
    floor = 0.15  # Losing the evening of a day of flights adds about 0.2.
    tolerance = 3.5  # A mean of bounded angles has no heavy tail.
    deviation = 0.7  # That of the cosine of a uniform angle.
    cause = Cause.TIME_OF_DAY
    remedy = "Look for an extract that was cut short, or a change of time zone."

    @property
    def basis(self) -> Statistic:
        return self.sibling(Cosine)

    def read(self, periods: PeriodSeries) -> Floats:
        return np.asarray(np.abs(self._points(periods)))

    def name(self, wording: Wording) -> str:
        return f"the concentration of {self.field_name} within the day (from 0 to 1)"

    def _points(self, periods: PeriodSeries) -> Any:
        return periods.figures(self.sibling(Cosine)) + 1j * periods.figures(self.sibling(Sine))


class MeanHour(ResultantLength):
    """The circular mean of the time of day, in hours, kept within 12 hours of the usual mean."""

    topic = "hour"
    floor = 1.5  # Daylight saving time shifts the mean by an hour, which must pass.
    deviation = 3  # In hours, that of times which are spread over a working day.

    def past(self, history: PeriodSeries) -> Floats:
        return self.current(history, history)

    def current(self, periods: PeriodSeries, history: PeriodSeries) -> Floats:
        usual = complex(*(history.typical(self.sibling(kind)) for kind in (Cosine, Sine)))
        points = self._points(periods)
        hours = np.angle(usual) * 12 / np.pi % 24 + np.angle(points * np.conj(usual)) * 12 / np.pi
        # Times that are spread over the whole day have no mean.
        return np.where(
            np.minimum(np.abs(points), abs(usual)) > ResultantLength.floor, hours, np.nan
        )

    def name(self, wording: Wording) -> str:
        return f"the average time of day of {self.field_name}"

    def text(self, figure: float, wording: Wording) -> str:
        minutes = round(figure * 60) % (24 * 60)
        return f"{minutes // 60:02}:{minutes % 60:02}"
