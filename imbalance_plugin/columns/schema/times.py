"""Recognize dates and times in the forms that people store them in, and convert them.

A *form* is one way to store a time: a Polars dtype, text with the year first, YYYYMMDD, or a count
of seconds or finer units since 1970. Each of those converts to a Datetime. Other text, such as
``05/03/2025``, is known to be a date, but is never converted, since day and month could be swapped.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import timedelta
from numbers import Real
from typing import Literal

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Mask
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.schema import name_hints
from imbalance_plugin.columns.schema.accumulators import SMALLEST_DATE, Question, accumulate
from imbalance_plugin.columns.schema.proposals import proposal
from imbalance_plugin.columns.texts import PLACEHOLDER
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.table.names import column, column_code
from imbalance_plugin.table.table import Table
from imbalance_plugin.table.time_units import DAY, HOUR, TICKS_PER_SECOND

TimeForm = Literal[
    "date", "datetime", "time of day", "yyyymmdd", "s", "ms", "us", "ns", "ambiguous text"
]

_YEAR = 365.25 * DAY  # In seconds.
# Under a name that says "time", a count of seconds from 1990 to 2049 is one.
_EPOCH_RANGE = (20 * _YEAR, 80 * _YEAR)
# Under any other name it must start in 2005 or later, and span from an hour to 15 years. Ten-digit
# ids and large amounts start lower, at 1e9, or lie closer together, or spread further.
_UNNAMED_EPOCH_START, _UNNAMED_EPOCH_SPANS = 35 * _YEAR, (HOUR, 15 * _YEAR)
# A judgement: a number is read as YYYYMMDD only in the years 1800 to 2199.
_YYYYMMDD_RANGE = (1800_00_00, 2200_00_00)
_FIRST_ROWS = 8  # These only save time.
_LONGEST_DATE = 64  # Characters. Cutting longer text saves work, and it matches no pattern.

_CLOCK = r"\d{1,2}:\d\d"
_THEN_CLOCK = rf",?[T ]{_CLOCK}.{{0,30}}"
_YEAR_FIRST = rf"^[12]\d{{3}}[-/.][01]?\d[-/.][0-3]?\d({_THEN_CLOCK})?$"
_OFFSET = rf"{_CLOCK}.*(Z|[-+]\d\d(:?\d\d)?)$"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_OTHER_DATES = (
    r"[12]\d{3}-(0[1-9]|1[0-2])",
    r"[0-3]?\d[-/][0-3]?\d[-/](\d\d|[12]\d{3})",
    r"[0-3]?\d\.[0-3]?\d\.[12]\d{3}",  # With a shorter year, it might be a version number.
    rf"([0-3]?\d[-/ ]?)?{_MONTH}[-/ ]?(\d\d|[12]\d{{3}})",
    rf"{_MONTH} [0-3]?\d,? [12]\d{{3}}",
)
_OTHER_DATE = rf"(?i)^([a-z]{{3,9}}, )?({'|'.join(_OTHER_DATES)})({_THEN_CLOCK})?$"
# Text that starts with no digit, no sign and no weekday, and names no month.
_NO_TIME = re.compile(rf"(?is)(?!\s*[-+.\d]|.*{_MONTH}|\s*[a-z]+, )")
_TIME_OF_DAY = r"^[0-2]\d:[0-5]\d:[0-5]\d(\.\d+)?$"

_CALENDAR_RANGES = {
    "year": (1800, 2200),
    "quarter": (1, 4),
    "month": (0, 12),
    "week": (0, 53),
    "day": (0, 366),
    "date": (1, 31),
    "weekday": (0, 7),
    "hour": (0, 24),
    "minute": (0, 59),
}


@dataclass(frozen=True)
class TimeAccumulator:
    """Which forms of time a column of text or numbers holds.

    Placeholders, and numbers up to 0, stand for a missing date.

    Attributes
    ----------
    forms
        The forms that were seen, and ``"offset"`` for text with an offset from UTC.
    first, last
        The least and the greatest count since 1970, in seconds.
    has_others
        Whether some value is no time.
    """

    forms: frozenset[str] = frozenset()
    first: float = math.inf
    last: float = -math.inf
    has_others: bool = False

    def __add__(self, other: TimeAccumulator) -> TimeAccumulator:
        return TimeAccumulator(
            self.forms | other.forms,
            min(self.first, other.first),
            max(self.last, other.last),
            self.has_others or other.has_others,
        )

    def with_rows(self, values: pl.Series) -> TimeAccumulator:
        values = values.drop_nulls()
        if values.dtype not in TEXT:
            return self + _of_numbers(values.cast(pl.Float64).to_numpy())
        if len(values) and _is_no_time(values[0]):
            return TimeAccumulator(has_others=True)
        text = values.cast(pl.String).str.head(_LONGEST_DATE).unique().str.strip_chars()
        return self + _of_text(text.filter(~text.str.contains(PLACEHOLDER)))

    def is_settled(self, dtype: pl.DataType) -> bool:
        return self.has_others

    def form(self, name: str, *, is_time: bool = False) -> TimeForm | None:
        """Return the column's form, or None. ``is_time`` says that the user named it as a time."""
        forms = self.forms
        if self.has_others or not forms:
            return None
        if forms <= {"date", "datetime"} or forms == {"offset"}:
            return "date" if forms == {"date"} else "datetime"
        if forms <= {"date", "datetime", "offset", "ambiguous text"}:
            return "ambiguous text"
        if forms == {"time of day"}:
            return "time of day"
        is_named = is_time or name_hints.is_time(name)
        if not is_named and proposal(name):  # An id may well look like 20190101.
            return None
        if not forms <= TICKS_PER_SECOND.keys():
            return "yyyymmdd" if forms == {"yyyymmdd"} else None
        least, most = _UNNAMED_EPOCH_SPANS
        is_evident = self.first >= _UNNAMED_EPOCH_START and least <= self.last - self.first <= most
        if is_named or is_evident:
            return next(unit for unit in TICKS_PER_SECOND if unit in forms)
        return None


def _of_numbers(numbers: Floats) -> TimeAccumulator:
    numbers = numbers[numbers > 0]
    if not len(numbers) or numbers.min() < SMALLEST_DATE:
        return TimeAccumulator(has_others=len(numbers) > 0)
    is_date = _are_yyyymmdd(numbers)
    found = TimeAccumulator(frozenset(["yyyymmdd"] if is_date.any() else []))
    for unit, ticks in TICKS_PER_SECOND.items():
        seconds = numbers / ticks
        fits = (seconds >= _EPOCH_RANGE[0]) & (seconds <= _EPOCH_RANGE[1])
        if fits.any():
            found += TimeAccumulator(frozenset([unit]), seconds[fits].min(), seconds[fits].max())
            is_date |= fits
    return replace(found, has_others=not is_date.all())


def _are_yyyymmdd(numbers: Floats) -> Mask:
    with np.errstate(invalid="ignore"):
        month, day = numbers // 100 % 100, numbers % 100
    fits = (numbers >= _YYYYMMDD_RANGE[0]) & (numbers < _YYYYMMDD_RANGE[1])
    fits &= (numbers == np.floor(numbers)) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    return np.asarray(fits)


def _of_text(text: pl.Series) -> TimeAccumulator:
    value = pl.col("text")
    is_year_first = value.str.contains(_YEAR_FIRST)
    form = (
        pl.when(is_year_first & value.str.contains(_OFFSET))
        .then(pl.lit("offset"))
        .when(is_year_first)
        .then(
            pl.when(value.str.contains(_CLOCK)).then(pl.lit("datetime")).otherwise(pl.lit("date"))
        )
        .when(value.str.contains(_OTHER_DATE))
        .then(pl.lit("ambiguous text"))
        .when(value.str.contains(_TIME_OF_DAY))
        .then(pl.lit("time of day"))
    )
    forms = text.to_frame("text").select(form).to_series()
    numbers = text.filter(forms.is_null()).cast(pl.Float64, strict=False)
    if numbers.has_nulls():
        return TimeAccumulator(has_others=True)
    return TimeAccumulator(frozenset(forms.drop_nulls().unique())) + _of_numbers(numbers.to_numpy())


def _is_no_time(value: object) -> bool:
    """Return whether one value plainly rules its column out, which saves a query."""
    if isinstance(value, str):
        return bool(_NO_TIME.match(value)) and not re.match(PLACEHOLDER, value.strip())
    return isinstance(value, int | float) and 0 < value < SMALLEST_DATE


def _form_of_dtype(dtype: pl.DataType) -> TimeForm | None:
    if dtype == pl.Date:
        return "date"
    if dtype == pl.Datetime:
        return "datetime"
    return "time of day" if dtype == pl.Time else None


def time_forms(table: Table, names: Iterable[str]) -> dict[str, TimeForm]:
    """Return the form of each of these columns that holds times."""
    schema, names = table.schema, list(names)
    possible = [name for name in names if schema[name] in TEXT or schema[name].is_numeric()]
    if isinstance(table.frame, pl.DataFrame):
        first = table.frame.head(_FIRST_ROWS)
        possible = [n for n in possible if not any(map(_is_no_time, first[n].to_list()))]
    questions = {Question(name, "time"): TimeAccumulator() for name in possible}
    seen = {question.column: each for question, each in accumulate(table, questions).items()}
    forms = {n: seen[n].form(n) if n in seen else _form_of_dtype(schema[n]) for n in names}
    return {name: form for name, form in forms.items() if form}


def as_datetime(name: str, dtype: pl.DataType) -> pl.Expr:
    """Convert a column of text or numbers to a Datetime. Text with an offset is put in UTC.

    Each value converts by itself, so batches cannot matter. Text that is no time becomes null.
    """
    if dtype not in TEXT:
        return _from_number(column(name).cast(pl.Float64))
    text = column(name).cast(pl.String).str.strip_chars()
    year_first = pl.when(text.str.contains(_YEAR_FIRST)).then(text)
    parsed = year_first.str.to_datetime(time_unit="us", time_zone="UTC", strict=False)
    number = text.cast(pl.Float64, strict=False)
    return pl.coalesce(parsed.dt.replace_time_zone(None), _from_number(number)).alias(name)


def _from_number(number: pl.Expr) -> pl.Expr:
    """Read YYYYMMDD, or else a count since 1970 in the unit that its size suggests."""
    digits = pl.when(number.is_between(*_YYYYMMDD_RANGE)).then(number.cast(pl.Int64, strict=False))
    date = digits.cast(pl.String).str.to_date("%Y%m%d", strict=False).cast(pl.Datetime("us"))
    microseconds = number / 1000
    for ticks in (10**6, 10**3, 1):
        # No time that people store lies 10¹¹ seconds from 1970, which is past the year 5000.
        is_in_unit = number.abs() < 1e11 * ticks
        microseconds = pl.when(is_in_unit).then(number * (10**6 // ticks)).otherwise(microseconds)
    counted = microseconds.round().cast(pl.Int64, strict=False).cast(pl.Datetime("us"))
    return pl.when(digits.is_null()).then(counted).otherwise(date)


def as_day(name: str, dtype: pl.DataType, form: TimeForm) -> pl.Expr:
    """Give the rows of one day one value. Ambiguous text only loses its time of day."""
    if form == "ambiguous text":
        return column(name).cast(pl.String).str.strip_chars().str.replace(_THEN_CLOCK, "")
    if dtype.is_temporal():
        return column(name).dt.date()
    day = as_datetime(name, dtype).dt.date()
    return pl.when(day > pl.date(1970, 1, 1)).then(day) if form not in ("date", "datetime") else day


@dataclass(frozen=True)
class TimeAxis:
    """The column that ``time=`` names, in the form that orders its rows and cuts it into periods.

    Attributes
    ----------
    values
        The column as a Date or a Datetime if it holds dates, and otherwise as it is.
    unit, ticks
        If it holds dates as numbers, then ``ticks`` of those make one ``unit``.
    is_utc
        Whether the values are instants in UTC, though their dtype has no time zone.
    """

    name: str
    values: pl.Expr
    dtype: pl.DataType
    unit: timedelta | None = None
    ticks: int = 1
    is_utc: bool = False

    def of(self, batch: pl.DataFrame) -> pl.Series:
        return batch.select(self.values.alias("")).to_series()

    def duration(self, length: str | timedelta | float | None) -> str | timedelta | float | None:
        """Convert a number in the column's own unit to a duration. Anything else stays."""
        if self.unit is None or length is None or isinstance(length, str | timedelta):
            return length
        return self.unit * (float(length) / self.ticks)


def time_axis(table: Table, name: str, option: str = "time") -> TimeAxis:
    """Read how the column that an option names is stored. Refuse text that has no sure order."""
    dtype = table.schema[name]
    if dtype not in TEXT and not dtype.is_numeric():
        return TimeAxis(name, column(name), dtype)
    question = Question(name, "time")
    seen = accumulate(table, {question: TimeAccumulator()})[question]
    form = seen.form(name, is_time=True)
    if dtype in TEXT and (form in ("ambiguous text", "time of day") or seen.has_others):
        raise ImbalanceError(f"{option}: {_why_unordered(name, form)}")
    if form is None and dtype not in TEXT:
        return TimeAxis(name, column(name), dtype)
    values = as_datetime(name, dtype)
    if form in ("date", "yyyymmdd"):
        return TimeAxis(
            name, values.cast(pl.Date), pl.Date(), None if form == "date" else timedelta(1)
        )
    if form in TICKS_PER_SECOND:
        ticks = TICKS_PER_SECOND[form]
        return TimeAxis(name, values, pl.Datetime("us"), timedelta(seconds=1), ticks, is_utc=True)
    return TimeAxis(name, values, pl.Datetime("us"), is_utc="offset" in seen.forms)


def _why_unordered(name: str, form: TimeForm | None) -> str:
    if form == "ambiguous text":
        return (
            f"column {name!r} holds dates as text that can be read in more than one way, as "
            "05/03/2025 can, or that is not all written alike. Say how it is written, for example "
            f"with {column_code(name)}.str.to_datetime('%d/%m/%Y')."
        )
    return (
        f"column {name!r} holds text that is not all dates. Parse it first, for example "
        f"with {column_code(name)}.str.to_datetime(strict=False)."
    )


def is_calendar_part(name: str, values: Iterable[object]) -> bool:
    """Return whether a column of whole numbers or text is a month, an hour or the like.

    Such a column changes with the date, as it should. Its values cannot tell it from a count, so
    the name proposes the unit, and each number must lie within that unit's range.
    """
    if (unit := name_hints.calendar_unit(name)) not in _CALENDAR_RANGES:
        return False
    low, high = _CALENDAR_RANGES[unit]
    return all(low <= float(each) <= high for each in values if isinstance(each, Real))
