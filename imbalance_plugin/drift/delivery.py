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

# A judgement: a row that is dated this many periods from all others has a wrong date. Periods that
# are shorter than a day count as days here, so the margin is at least a year.
_IMPLAUSIBLE_PERIODS = 366
# This many rows at random times span four fifths of their period, 93 times in 100.
_ROWS_TO_SPAN_PERIOD = 20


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
        # Format version 2 saved no leads. The last period's lead today is a lower bound on them.
        lead = max(0, history.starts[-1] - time.time(), *(DAY * x for x in history.leads.values()))
        return cls(earliest, time.time() + lead + DAY)


@dataclass(frozen=True)
class Delivery:
    """The assignment of a table's rows to the periods that are judged.

    A *part* is the rows of one period of the clock. Small or incomplete parts are judged together
    with another part.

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
        """Assign the parts. ``period`` is the start of the run's period, if the caller named it."""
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
    """A table's rows in each period, compared with the rows that the history has for it."""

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
        # The history does not count as holding a period of which it has only a few stray rows.
        self.is_held = (rows <= 2 * self._held) | (self._held >= self.usual / 2)
        self.is_few = rows <= A_FEW * np.where(self.is_held, self._held, self.usual)
        bounds = TimeBounds.of(history)
        self.is_ancient, self.is_future = starts < bounds.earliest, starts > bounds.latest
        if history.is_delivered and len(starts) and len(history.starts):
            main = max(starts[rows.argmax()], history.starts[-1])
            margin = _IMPLAUSIBLE_PERIODS * max(self._length, DAY * history.clock.is_calendar)
            self.is_future |= self.is_few & (starts > main + margin)

    def stale(self) -> Mask:
        """Mark the periods that are already in the history or older, except for late rows."""
        history, rows = self._history, self._rows
        if not (history.is_delivered and history.is_long_enough):
            return np.zeros(len(rows), bool)
        first, last = history.starts[history.span][[0, -1]]
        is_old = self.is_held | (self._starts < first)
        fits = (self._held + rows <= self._high) & (rows != self._held)
        is_stale = is_old & ~self.is_few & ~(fits & (self._starts >= last))
        # Late rows arrive together with new ones. Without new rows, all old periods are stale.
        has_new_rows = rows[~is_old].sum() > A_FEW**2 * rows[is_old].sum()
        return np.asarray(is_stale if has_new_rows else is_old)

    def other_than(self, period: float) -> Mask:
        """Mark the parts that are not this period, the rest of its extract, or a few late rows."""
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
        """Mark the new periods that are complete, and so are judged on their own."""
        is_new = ~self.is_held & ~is_wrong
        is_whole = is_new & ~self.is_few & (self._rows >= self._low)
        if not is_whole.any():
            return np.asarray(is_whole)
        first, last = np.flatnonzero(is_whole)[[0, -1]]
        is_whole[first:last] = is_new[first:last]
        # The span of a period's times shows better than its row count whether it is complete.
        opens, closes = self._first - self._starts, self._last - self._starts
        covers = closes - opens > max(0.8 * (closes[last] - opens[last]), self._length / 4)
        covers[:last] = False  # Late rows also span their whole period, so ignore earlier periods.
        is_whole |= is_new & covers & (self._rows >= _ROWS_TO_SPAN_PERIOD)
        end = np.flatnonzero(is_new)[-1]
        # An extract such as 02:00 to 02:00 cuts both its first period and its last.
        if first != end and opens[first] > closes[end]:
            is_whole[[first, end]] = False
        return np.asarray(is_whole)

    def absent(self, is_new: Mask) -> list[float]:
        """Return the first period of each gap between the new ones, if the history has no gaps."""
        history, starts = self._history, self._starts[is_new]
        steps = np.diff(history.starts[history.span]) if history.is_long_enough else [math.inf]
        if history.clock is None or not history.is_delivered or max(steps) > 1.5 * self._length:
            return []
        following = map(history.clock.after, starts[:-1][np.diff(starts) > 1.5 * self._length])
        return [start for start in following if start not in history.starts]
