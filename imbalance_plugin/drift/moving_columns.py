"""Find the columns whose values are meant to change with time, such as the month or a version."""

from __future__ import annotations

import calendar
import re
from typing import Any

import numpy as np

from imbalance_plugin.arrays import Floats, Mask
from imbalance_plugin.columns.schema.times import is_calendar_part
from imbalance_plugin.drift.series import PeriodSeries
from imbalance_plugin.drift.statistics.levels import Level, arrivals
from imbalance_plugin.drift.statistics.numbers import Constant, Quantile
from imbalance_plugin.table.time_units import DAY

# A week's number changes on 14% of the days, and three incidents in four months make 5%.
_OFTEN = 0.1
_SOME_YEARS = 500 * DAY  # After this long, the year, the quarter and the month have all changed.
# A judgement: a column's levels turn over if this many new ones have appeared and stayed, each
# reaching this share of a period's rows.
_ARRIVALS, _ARRIVING_SHARE = 2, 0.05
_PASSING_ARRIVALS = 4  # More than the three incidents that a history should survive.
# A level that is expected in this many rows is absent by chance under once in 100,000 times.
_SURELY_ABSENT = 12


def moving_columns(history: PeriodSeries, latest: float) -> set[str]:
    """Return the columns whose past values cannot be used to judge rows up to ``latest``."""
    if not len(history.rows):
        return set()
    names = {each.column for each in history.series if isinstance(each, Level | Constant)}
    return {
        name
        for name in map(str, names)
        if _follows_the_time(history, name, latest) or _has_turnover(history, name)
    }


def _follows_the_time(history: PeriodSeries, name: str, latest: float) -> bool:
    """Return whether a column has one value in each period, which the period's time decides."""
    values, is_constant = _period_values(history, name)
    # Periods that begin in another time zone mix two months now and then.
    if is_constant.sum() < max(2, (1 - _OFTEN) * history.is_substantial.sum()):
        return False
    clock, starts, values = history.clock, history.starts[is_constant], values[is_constant]
    assert clock is not None
    changes = np.flatnonzero(values[1:] != values[:-1])
    if len(changes) >= _OFTEN * len(starts) / clock.periods_a_day:
        return True
    levels = history.levels.get(name, [])
    if not clock.is_calendar:
        # Without dates, only the column's name can distinguish a year from a constant such as a
        # currency.
        return bool(levels) and is_calendar_part(name, levels)
    if len(changes):
        before, after = _months(starts[changes] - DAY), _months(starts[changes + 1] + DAY)
        return bool((before != after).all())
    return len(levels) == 1 and _names_a_past_time(levels[0], starts[-1], latest)


def _period_values(history: PeriodSeries, name: str) -> tuple[Floats, Mask]:
    """Return a number for each period's commonest value, and whether it is the only one there."""
    is_constant = history.figures(Constant(name)) == 1
    values = history.figures(Quantile(name, 0.5))
    if levels := history.levels.get(name):
        shares = np.nan_to_num([history.figures(Level(name, level)) for level in levels])
        is_listed = shares.max(axis=0) == 1
        values, is_constant = (
            np.where(is_listed, shares.argmax(axis=0), values),
            is_constant | is_listed,
        )
    return values, is_constant & history.is_substantial


def _months(seconds: Any) -> Any:
    return np.asarray(seconds).astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)


def _names_a_past_time(value: Any, then: float, now: float) -> bool:
    """Return whether a value names the year, quarter or month of ``then``, which has ended."""
    if isinstance(value, bool):
        return False
    now = min(now, then + _SOME_YEARS)
    words = set(re.findall(r"\d+|[a-z]+", str(value).lower().removesuffix(".0")))
    before, after = (_calendar_words(int(_months(moment))) for moment in (then, now + DAY))
    return any(words & old and old != new for old, new in zip(before, after, strict=True))


def _calendar_words(months: int) -> list[set[str]]:
    """Return the spellings of the year, quarter and month, ``months`` after January 1970."""
    year, month = 1970 + months // 12, 1 + months % 12
    names = {calendar.month_name[month].lower(), calendar.month_abbr[month].lower()}
    return [
        {str(year), str(year)[2:]},
        {str((month + 2) // 3)},
        {str(month), f"{month:02}", f"{year}{month:02}", *names},
    ]


def _has_turnover(history: PeriodSeries, name: str) -> bool:
    """Return whether new levels keep taking over, as versions, campaigns and batches do."""
    came, stayed = set(), set()
    for first, shares in arrivals(history, name):
        later = np.nan_to_num(shares[first:])
        would_have_had = history.rows[:first].sum() * later.mean()
        if later.max() >= _ARRIVING_SHARE and would_have_had >= _SURELY_ABSENT:
            came.add(first)
            stayed |= {first} if len(later) > 1 and later[1] > 0 else set()
    return len(stayed) >= _ARRIVALS or len(came) >= _PASSING_ARRIVALS + _OFTEN * len(history.rows)
