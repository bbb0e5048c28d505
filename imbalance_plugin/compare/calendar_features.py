"""Encode a date or a time by its place in the week, the day and the year.

The moment itself is left out. New rows lie after all training rows, so a model could only
extrapolate from it, and folds that mix all times would overrate that.
"""

from __future__ import annotations

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.schema.times import as_datetime
from imbalance_plugin.table.time_units import DAY

_MICROSECONDS_A_DAY = DAY * 10**6
_DAYS_A_YEAR = 365.2425  # The mean length of a Gregorian year.
# With less history, some season has never been seen, and the place in the year is only a trend.
# This leaves room for a year of monthly dates, which spans 334 days.
_LEAST_DAYS_FOR_SEASONS = 330
_THURSDAY, _SATURDAY = 3, 5  # Counted from Monday. 1 January 1970 was a Thursday.
_TIME_OF_DAY = r"^\s*\d\d:\d\d:"


class CalendarEncoder:
    """Gives flags for the weekday, and each cycle's phase with its sine and cosine.

    It stores only which of those vary in training, and the time zone. A missing time gives zeros.
    """

    def fit_transform(self, values: pl.Series, codes: Ints) -> Floats:
        self._zone = getattr(values.dtype, "time_zone", None)
        days = self._days(values)
        known = days[~np.isnan(days)]
        if not len(known):
            known = np.zeros(1)
        self._has_week = bool(np.ptp(np.floor(known)) > 0)
        self._periods = [1.0] if np.ptp(known % 1) > 0 else []
        self._periods += [_DAYS_A_YEAR] if np.ptp(known) >= _LEAST_DAYS_FOR_SEASONS else []
        return self._encoded(days)

    def transform(self, values: pl.Series) -> Floats:
        return self._encoded(self._days(values))

    def count_unknown(self, values: pl.Series) -> int:
        """Count the rows whose time is missing, or cannot be read."""
        return int(np.isnan(self._days(values)).sum())

    def _encoded(self, days: Floats) -> Floats:
        columns = [np.empty((len(days), 0))]
        if self._has_week:
            weekdays = (np.floor(days)[:, None] + _THURSDAY) % 7
            columns += [weekdays == np.arange(7), weekdays >= _SATURDAY]
        for period in self._periods:
            # A line can follow the sine and the cosine, and a tree can cut the phase.
            phase = days[:, None] / period % 1
            columns += [np.sin(2 * np.pi * phase), np.cos(2 * np.pi * phase), phase]
        return np.asarray(np.nan_to_num(np.hstack(columns)))

    def _days(self, values: pl.Series) -> Floats:
        """Return the days since 1970 on the local clock, with NaN where there is no time."""
        if values.null_count() == len(values):
            return np.full(len(values), np.nan)
        if values.dtype in TEXT and values.cast(pl.String).str.contains(_TIME_OF_DAY).any():
            values = values.cast(pl.String).str.strip_chars().str.to_time("%T%.f", strict=False)
        elif not values.dtype.is_temporal():
            if values.dtype.is_numeric():  # Among times that are numbers, 0 means "none".
                values = values.set(values <= 0, None)
            values = values.to_frame("time").select(as_datetime("time", values.dtype)).to_series()
        if values.dtype == pl.Date:
            return np.asarray(values.to_physical().to_numpy(), np.float64)
        if values.dtype == pl.Time:
            return np.asarray(values.to_physical().to_numpy() / 1000 / _MICROSECONDS_A_DAY)
        if getattr(values.dtype, "time_zone", None):
            values = values.dt.convert_time_zone(self._zone or "UTC").dt.replace_time_zone(None)
        return np.asarray(values.dt.epoch("us").to_numpy() / _MICROSECONDS_A_DAY)
