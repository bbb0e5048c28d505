"""Cut a table into the periods that a history can judge, and find those that should not be there.

An extract seldom holds whole periods and nothing else. It may run from 02:00 to 02:00, or bring a
few late rows. Such parts are judged together with the period that they came with.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.drift.history import A_FEW, History
from imbalance_plugin.drift.limits import usual_rows
from imbalance_plugin.drift.periods import PeriodCounts
from imbalance_plugin.table.time_units import DAY

# No row comes a year of days late. One that is dated so far from all others has a wrong date.
_IMPLAUSIBLE_PERIODS = 366
_TELLS_ITS_HOURS = 20  # So many rows cover four fifths of their period, 93 times in 100.


class TimeBounds(NamedTuple):
    """The ``earliest`` and the ``latest`` start of a period that a new row can belong to."""

    earliest: float
    latest: float

    @classmethod
    def of(cls, history: History) -> TimeBounds:
        clock = history.clock
        if clock is None or not history.is_delivered or not len(history.starts):
            return cls(-math.inf, math.inf)
        first = min(history.earliest, history.starts[0])
        earliest = first - _IMPLAUSIBLE_PERIODS * max(clock.length, DAY * clock.is_calendar)
        if not clock.is_calendar:
            return cls(earliest, math.inf)
        # Version 2 saved no leads, but its periods lay at least as far ahead as they still do.
        lead = max(0, history.starts[-1] - time.time(), *(DAY * x for x in history.leads.values()))
        return cls(earliest, time.time() + lead + DAY)


@dataclass(frozen=True)
class Delivery:
    """How the parts of a table, one for each start in its counts, make up the periods to judge.

    Attributes
    ----------
    places
        The number of the judged period for each part, and then for the rows with no time.
    spans
        For each judged period, the starts of its main parts, largest first.
    is_stale, is_future
        Which parts are of a period that should not be there.
    """

    places: Ints
    spans: list[tuple[float, ...]]
    is_stale: Mask
    is_future: Mask

    @classmethod
    def of(cls, counts: PeriodCounts, history: History, period: float | None = None) -> Delivery:
        """``period`` is the start of the period that the run is for, if the caller named it."""
        parts = _Parts(counts, history)
        is_stale = parts.stale() if period is None else parts.other_than(period)
        is_misdated = parts.is_future | parts.is_ancient
        is_stale = (is_stale | parts.is_ancient) & ~parts.is_future
        if period is None:
            is_whole = parts.whole(is_stale | is_misdated)
        else:
            is_whole = counts.starts == period
        is_whole |= (is_stale | is_misdated) & ~parts.is_few
        absent = parts.absent(is_whole & ~is_stale & ~is_misdated)
        places = np.append(np.where(is_whole, len(absent) + is_whole.cumsum() - 1, -1), -1)
        spans: list[tuple[float, ...]] = [(start,) for start in (*absent, *counts.starts[is_whole])]

        is_rest = places < 0
        if counts.counts[is_rest].any():
            new_rows = counts.rows[~is_whole & ~parts.is_held].max(initial=0)
            is_small = new_rows <= A_FEW * parts.usual.max(initial=0) or period is not None
            if is_whole.any() and (is_small or not history.is_delivered):
                host = np.where(is_whole & ~is_stale, counts.rows, is_whole / 2).argmax()
                places[is_rest] = places[host]
            else:
                places[is_rest] = len(spans)
                spans.append(())
            own = places[:-1] == places[-1]
            spans[places[-1]] = _main_starts(counts.starts[own], counts.rows[own])
        return cls(places, spans, is_stale, parts.is_future)


def _main_starts(starts: Floats, rows: Floats) -> tuple[float, ...]:
    order = np.argsort(-rows, kind="stable")
    return tuple(starts[order][rows[order] > A_FEW * rows.max(initial=0)].tolist())


class _Parts:
    """The rows of a table by the start of their period, beside what the history holds of each."""

    def __init__(self, counts: PeriodCounts, history: History) -> None:
        assert history.clock is not None
        self._history, self._length = history, history.clock.length
        self._starts, self._rows = starts, rows = counts.starts, counts.rows
        self._first, self._last = counts.first, counts.last
        self._held = history.rows_at(starts) * history.is_delivered
        if history.is_long_enough:
            limits = np.array([each[:3] for each in map(usual_rows(history), starts)])
        else:
            limits = np.tile([rows.max(initial=0), 0, math.inf], (len(rows), 1))
        self.usual, self._low, self._high = limits.reshape(-1, 3).T
        # A few stray rows of a period do not make the history hold it.
        self.is_held = (rows <= 2 * self._held) | (self._held >= self.usual / 2)
        self.is_few = rows <= A_FEW * np.where(self.is_held, self._held, self.usual)
        bounds = TimeBounds.of(history)
        self.is_ancient, self.is_future = starts < bounds.earliest, starts > bounds.latest
        if history.is_delivered and len(starts) and len(history.starts):
            main = max(starts[rows.argmax()], history.starts[-1])
            margin = _IMPLAUSIBLE_PERIODS * max(self._length, DAY * history.clock.is_calendar)
            self.is_future |= self.is_few & (starts > main + margin)

    def stale(self) -> Mask:
        """Mark the periods that the history holds or precedes, unless their rows just came late."""
        history, rows = self._history, self._rows
        if not (history.is_delivered and history.is_long_enough):
            return np.zeros(len(rows), bool)
        first, last = history.starts[history.span][[0, -1]]
        is_old = self.is_held | (self._starts < first)
        fits = (self._held + rows <= self._high) & (rows != self._held)
        is_stale = is_old & ~self.is_few & ~(fits & (self._starts >= last))
        # Rows that come late come with new ones.
        has_new_rows = rows[~is_old].sum() > A_FEW**2 * rows[is_old].sum()
        return np.asarray(is_stale if has_new_rows else is_old)

    def other_than(self, period: float) -> Mask:
        """Mark the parts that belong neither to this period nor to its extract."""
        is_other = self._starts != period
        if is_other.all():
            return np.asarray(is_other)
        first, last = self._first[~is_other], self._last[~is_other]
        is_same_extract = (
            np.maximum(self._last, last) - np.minimum(self._first, first) < self._length
        )
        is_stray = is_other & ~is_same_extract
        is_late = self.is_few & (
            self._rows[is_stray & self.is_few].sum() <= A_FEW * self._rows.sum()
        )
        return np.asarray(is_stray & ~is_late)

    def whole(self, is_wrong: Mask) -> Mask:
        """Mark the new periods that are judged by themselves."""
        is_new = ~self.is_held & ~is_wrong
        is_whole = is_new & ~self.is_few & (self._rows >= self._low)
        if not is_whole.any():
            return np.asarray(is_whole)
        first, last = np.flatnonzero(is_whole)[[0, -1]]
        is_whole[first:last] = is_new[first:last]
        # The times of its rows tell better than their number whether a period is whole.
        opens, closes = self._first - self._starts, self._last - self._starts
        covers = closes - opens > max(0.8 * (closes[last] - opens[last]), self._length / 4)
        covers[:last] = False  # Late rows of an earlier period come from all its hours too.
        is_whole |= is_new & covers & (self._rows >= _TELLS_ITS_HOURS)
        end = np.flatnonzero(is_new)[-1]
        if (
            first != end and opens[first] > closes[end]
        ):  # The extract runs from one hour to the same.
            is_whole[[first, end]] = False
        return np.asarray(is_whole)

    def absent(self, is_new: Mask) -> list[float]:
        """Return a period from each gap between the new ones, if the history has no gaps."""
        history, starts = self._history, self._starts[is_new]
        steps = np.diff(history.starts[history.span]) if history.is_long_enough else [math.inf]
        if history.clock is None or not history.is_delivered or max(steps) > 1.5 * self._length:
            return []
        following = map(history.clock.after, starts[:-1][np.diff(starts) > 1.5 * self._length])
        return [start for start in following if start not in history.starts]
