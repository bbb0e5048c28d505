"""The statistics of a table's latest periods. Histories can be added, and periods replaced."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.periods import Clock
from imbalance_plugin.columns.privacy import MANY_LEVELS, are_common
from imbalance_plugin.drift.limits import usual_rows
from imbalance_plugin.drift.measure import Measurements
from imbalance_plugin.drift.series import FEWEST_PERIODS, FEWEST_ROWS, PeriodSeries
from imbalance_plugin.drift.statistic import PARTS, Statistic
from imbalance_plugin.drift.statistics.duplicates import Repeats
from imbalance_plugin.drift.statistics.levels import HashBucket, Level, NewValues
from imbalance_plugin.drift.statistics.missing import Nulls
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.table.time_units import DAY

A_FEW = 0.25
"""Up to this part of a period's rows may come late. An extract from 02:00 brings a twelfth."""

# Four months of days, or four weeks of hours, which shows each hour of the week four times.
_MOST_PERIODS, _MOST_SHORT_PERIODS = 120, 4 * 7 * 24
# A smaller period gets no checksum: it could match by chance, or reveal the rows.
_MARKED_ROWS = 20
_MOST_ROWS_OF_ONE = 100  # A cautious bound on one person's rows in one period.
# Checksums lie from this value to twice it. Those of format version 2 came from Polars' own hash,
# and are smaller.
_LEAST_MARK = 2**30

Marks = tuple[tuple[int, ...], ...]


def most_periods(clock: Clock | None) -> int:
    return _MOST_SHORT_PERIODS if clock and clock.is_within_a_day else _MOST_PERIODS


@dataclass(frozen=True, eq=False)
class History(PeriodSeries):
    """The latest periods of a table. ``a + b`` joins the parts of a period that both have.

    Attributes
    ----------
    marks
        For each period, a checksum of each delivery of rows that went into it.
    marked
        The columns that make up the latest checksums.
    leads
        For each period that was in the future when it was measured, the days by which it was.
    earliest
        The start of the earliest period that it has ever held.
    is_delivered
        Whether new rows are expected to be later periods. It is False for a model's history.
    """

    marks: Marks
    marked: tuple[str, ...] = ()
    leads: Mapping[float, float] = field(default_factory=dict)
    earliest: float = math.inf
    is_delivered: bool = True

    @classmethod
    def of(cls, measured: Measurements, marked: Collection[str] = ()) -> History:
        clock, starts = measured.clock, measured.starts
        ahead = (starts - time.time()) / DAY if clock and clock.is_calendar else 0 * starts
        pairs = zip(starts.tolist(), ahead.round(1).tolist(), strict=True)
        leads = {start: days for start, days in pairs if days > 0}
        marks = marks_of(measured) if marked else ((),) * len(starts)
        series = {key: each for key, each in measured.series.items() if not np.isnan(each).all()}
        earliest = starts.min(initial=math.inf)
        history = cls(clock, starts, measured.rows, series, marks, tuple(marked), leads, earliest)
        return history.rounded()

    @property
    def is_long_enough(self) -> bool:
        return bool((self.rows >= FEWEST_ROWS).sum() >= FEWEST_PERIODS)

    def rows_at(self, starts: Floats) -> Floats:
        """Return the number of rows that the history has in each of these periods."""
        return np.append(self.rows, 0)[self._places(starts)]

    def pooled(self) -> History:
        """Return the history as a single period, with only the statistics that need no history."""
        rows = self.rows[:, None]
        series = {
            key: key.merged(figures[:, None], rows)
            for key, figures in self.series.items()
            if key.needs_no_history and len(rows)
        }
        return History(self.clock, np.zeros(1), rows.sum(axis=0), series, ((),))

    def __add__(self, other: History) -> History:
        starts = np.union1d(self.starts, other.starts)
        first, second = (side._spread_over(starts) for side in (self, other))
        rows = np.array([first.rows, second.rows])
        series = {
            key: key.merged(np.array([key.read(first), key.read(second)]), rows)
            for key in {**self.series, **other.series}
        }
        both = replace(
            self,
            starts=starts,
            rows=rows.sum(axis=0),
            series=series,
            marks=tuple(a + b for a, b in zip(first.marks, second.marks, strict=True)),
            marked=other.marked or self.marked,
            leads={**self.leads, **other.leads},
            earliest=min(self.earliest, other.earliest),
        )
        for at in np.flatnonzero(rows.all(axis=0)).tolist() if self.clock else ():
            _refuse_twice(first, second, both, at)
        return both._spread_over(starts[-most_periods(self.clock) :]).rounded()

    def without(self, starts: Floats) -> History:
        kept = self._spread_over(np.setdiff1d(self.starts, starts))
        is_gone = self.earliest in starts
        return replace(kept, earliest=kept.starts.min(initial=math.inf)) if is_gone else kept

    def replacing(self, earlier: History, is_inherited: Callable[[Statistic], bool]) -> History:
        """Return this history, with the checksums and ``is_inherited`` series of ``earlier``.

        Use it when these periods replace an earlier delivery of the same periods.
        """
        held = earlier._spread_over(self.starts)
        series = {key: figures for key, figures in held.series.items() if is_inherited(key)}
        pairs = zip(held.marks, self.marks, strict=True)
        marks = tuple(tuple(dict.fromkeys(old + new)) for old, new in pairs)
        return replace(self, series={**self.series, **series}, marks=marks)

    def late_parts(self, other: History) -> Mask:
        """Mark the other history's periods that hold only a few late rows."""
        few = A_FEW * np.minimum(self.rows_at(other.starts), other.rows.max(initial=0))
        return np.asarray(other.rows <= few)

    def on_calendar(self, wanted: Clock | None = None) -> History:
        """Convert a history that 0.3.0 made from dates that were stored as numbers.

        By default its periods were one unit long, which for a timestamp is a second or less. Such
        periods are useless, so they are dropped, and the ``wanted`` clock is used instead.
        """
        if self.clock is None or self.clock.is_calendar or not len(self.starts):
            return self
        clock, starts = self.clock.on_calendar(self.starts)
        if wanted and clock.is_within_a_day and self.clock.every == 1 and wanted.is_calendar:
            return replace(self.without(self.starts), clock=wanted, earliest=math.inf)
        if clock == self.clock or not (np.diff(starts) > 0).all():
            return self
        return replace(self, clock=clock, starts=starts, earliest=starts[0])

    def keeping(self, is_kept: Callable[[Statistic], bool]) -> History:
        """Keep only these series. A dropped level's share is added to the unlisted share."""
        series = {key: figures for key, figures in self.series.items() if is_kept(key)}
        for key, figures in self.series.items():
            rest = NewValues(key.column)
            if isinstance(key, Level) and key not in series and rest in series:
                series[rest] = np.minimum(series[rest] + np.nan_to_num(figures), 1).round(4)
        return replace(self, series=series)

    def rounded(self) -> History:
        """Round each series for saving, which also hides any one row's exact value."""
        return replace(self, series={key: key.rounded(self) for key in self.series})

    def withheld(self, one_person: Mapping[str, float], group: Collection[str]) -> History:
        """Remove a column's amounts and hash buckets from each period that has only a few people.

        ``one_person`` is the most rows that a person has in all periods together. That overstates
        the rows in one period, so the period's own number of groups is used if it is known.
        """
        distinct = (self.rows * (1 - self.figures(Repeats(name))) for name in group)
        people = np.fmax.reduce([self.rows / _MOST_ROWS_OF_ONE, *distinct])
        series = dict(self.series)
        for key, figures in self.series.items():
            if key.is_amount:
                enough = np.maximum(people, self.rows / one_person.get(key.column, np.inf))
                series[key] = np.where(are_common(enough, 1), figures, np.nan)
            elif isinstance(key, HashBucket):
                series[key] = np.where(self.rows > MANY_LEVELS, figures, np.nan)
        return replace(self, series=series)

    def _places(self, starts: Floats) -> Ints:
        return np.where(np.isin(starts, self.starts), self.starts.searchsorted(starts), -1)

    def _spread_over(self, starts: Floats) -> History:
        places = self._places(starts)
        return replace(
            self,
            starts=starts,
            rows=self.rows_at(starts),
            series={key: np.append(each, np.nan)[places] for key, each in self.series.items()},
            marks=tuple(self.marks[at] if at >= 0 else () for at in places),
            leads={start: days for start, days in self.leads.items() if start in starts},
        )


def marks_of(measured: Measurements) -> Marks:
    return tuple(
        (_LEAST_MARK + int(total + count) % _LEAST_MARK,) if count >= _MARKED_ROWS else ()
        for total, count in zip(measured.checksums.tolist(), measured.rows.tolist(), strict=True)
    )


def _refuse_twice(first: History, second: History, both: History, at: int) -> None:
    """Raise if adding these two parts of a period would count its rows twice."""
    assert both.clock is not None
    if _hold_the_same_rows(first, second, at):
        fault = "hold the same rows for the period {}, so a sum would count them twice"
    elif _are_too_many(both, at, min(first.rows[at], second.rows[at])):
        fault = "hold the period {}, which in a sum would have far more rows than usual"
    else:
        return
    raise ImbalanceError(
        f"Both profiles {fault.format(both.clock.name(both.starts[at]))}. To replace a period "
        "that was delivered again, use baseline.update(profile)."
    )


def _are_too_many(both: History, at: int, smaller_part: float) -> bool:
    if not both.is_long_enough or smaller_part <= A_FEW * both.rows[at]:
        return False
    limit = usual_rows(both)(both.starts[at])
    # Where volume varies widely, a double load may stay within the limit. So two parts of nearly
    # equal size, each large enough to be a whole period, are held to 1.5 times the usual rows.
    are_twins = smaller_part > 0.49 * both.rows[at] and smaller_part > limit.least_seen
    return bool(both.rows[at] > (1.5 * limit.usual if are_twins else limit.high))


def _hold_the_same_rows(first: History, second: History, at: int) -> bool:
    one, other = first.marks[at], second.marks[at]
    if not (one and other) or set(one) & set(other):
        return bool(one and other)
    if min(*one, *other) >= _LEAST_MARK or first.rows[at] != second.rows[at]:
        return False
    # A checksum of format version 2 cannot be recomputed, so compare the exact shares instead.
    counted = [key for key in first.series if isinstance(key, Nulls | Level)]
    return not any(abs(key.read(first)[at] - key.read(second)[at]) > 1 / PARTS for key in counted)
