"""What is usual for one statistic, given its figures in past periods.

No real period is a random draw from the others, so no test of that can be a guide. A figure is
unusual if it is much further from the past median than any past figure was.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.profile.history import FEWEST_PERIODS, History
from imbalance_plugin.profile.measures import DAY

ERRORS = 5
"""A figure must also be so many standard errors from the median, for the rows that it rests on."""

FEWEST_FIGURES = FEWEST_PERIODS - 4  # A few periods may be too small, or lack the column.

_TIMES_AS_FAR, _ODD = 3, 4
_BRIEF, _WIDER_IF_BRIEF = 21, 1.5
_CLEAR_TREND = 3
_ROWS_MARGIN, _SLOT_MARGIN = math.log(1.25), math.log(1.6)


@dataclass(frozen=True)
class Usual:
    """The past ``low`` to ``high``, and the ``least`` to ``most`` that is no cause for alarm.

    If the latest period was unlike the others, its change may have been accepted. A figure within
    ``reach`` of that ``latest`` one is then usual too.
    """

    center: float
    low: float
    high: float
    least: float
    most: float
    latest: float = math.nan
    reach: float = 0

    def excess(self, figure: float) -> float:
        """Give how far out a figure is, which passes 1 where it becomes unusual."""
        if abs(figure - self.latest) <= self.reach or self.least <= figure <= self.most:
            return 0
        edge = self.most if figure > self.most else self.least
        return 1 + abs(figure - edge) / max((self.most - self.least) / 2, 1e-12)


def usual(history: History, past: Floats, now: float, floor: float, margin: float) -> Usual:
    """Judge a statistic, on a scale where distances compare, for the period that starts ``now``.

    The bounds are at least ``floor`` from the median, and at most ``margin`` past the furthest.
    """
    past, times = past[np.isfinite(past)], history.starts[np.isfinite(past)]
    center = float(np.median(past))
    is_kept = ordinary(past, floor)
    kept = past[is_kept]
    furthest = float(np.abs(kept - center).max())
    reach = min(_TIMES_AS_FAR * furthest, furthest + margin)
    # A brief history has seen little. The hours of a day share its weather, and count as one.
    seen = len(np.unique(times // DAY) if isinstance(history.clock.every, str) else times)
    reach = max(floor, reach * (_WIDER_IF_BRIEF if seen < _BRIEF else 1))
    ahead = np.nan_to_num(trend(kept, times[is_kept]) * (now - np.median(times)))
    least, most = center - reach + min(ahead, 0), center + reach + max(ahead, 0)
    latest = math.nan if is_kept[-1] else float(past[-1])
    return Usual(center, kept.min(), kept.max(), least, most, latest, reach)


def ordinary(past: Floats, floor: float) -> Mask:
    """Unmark the odd periods: one that was broken, and the first and last, which may be partial."""
    away = np.abs(past - np.median(past))
    suspects = [0, len(past) - 1, 1 + int(away[1:-1].argmax())]
    is_kept = np.ones(len(past), bool)
    is_kept[suspects] = away[suspects] <= max(_ODD * np.delete(away, suspects).max(), floor)
    return is_kept


def trend(past: Floats, times: Floats, slots: Ints | None = None) -> float:
    """Return the slope of Theil and Sen, or 0 unless Kendall's test is sure of it.

    With ``slots``, only the periods of one slot are compared with each other.
    """
    later = times[:, None] > times
    if slots is not None:
        later &= slots[:, None] == slots
    rises = (past[:, None] - past)[later]
    sizes = np.array([len(past)]) if slots is None else np.bincount(slots)
    variance = (sizes * (sizes - 1) * (2 * sizes + 5)).sum() / 18
    if abs(np.sign(rises).sum()) <= _CLEAR_TREND * math.sqrt(variance):
        return 0
    return float(np.median(rises / (times[:, None] - times)[later]))


class UsualRows:
    """The number of rows that a period should have, allowing for growth and for its *slot*.

    A slot is the day of the week, or for shorter periods the time of day.
    """

    def __init__(self, history: History, floor: float) -> None:
        self._times, self._logs = history.starts, np.log(history.rows)
        self._margin = math.log(floor)
        steps = np.diff(self._times)
        self.length = float(np.median(steps))
        self.has_gaps = bool((steps > 1.5 * self.length).any())
        in_days = self.length / DAY if isinstance(history.clock.every, str) else 1
        self._cycle = 7 if in_days == 1 else max(1, round(1 / in_days))
        self._slope = trend(self._logs, self._times, self._slots(self._times))

    def at(self, start: float) -> Usual:
        """Return the bounds for the period with this start, as numbers of rows."""
        is_kept, level = self._kept, self._level
        # Growth may go on, or stop.
        ahead = np.nan_to_num(self._slope * (start - self._times[-1]))
        low, center, high = np.quantile(level[is_kept], [0, 0.5, 1])
        least = low - max(self._margin, 0.7 * (center - low))
        most = high + max(self._margin, 0.7 * (high - center))
        if (own := level[is_kept & self._near(start)]).size > 1 and self._cycle > 1:
            low, center, high = np.quantile(own, [0, 0.5, 1])
            reach = max(_SLOT_MARGIN + self._margin - _ROWS_MARGIN, 2 * self._slot_spread)
            least, most = max(least, min(low, center - reach)), min(most, max(high, center + reach))
        counts = np.exp(np.add([center, low, high], ahead))
        # The root of a count has a standard error of 1/2, which is much where periods are small.
        root, root_low, root_high = np.sqrt(counts)
        by_chance = max(min(root - 2.2, root_low - 1), 0), max(root + 2.5, root_high + 1)
        return Usual(
            counts[0],
            counts[1],
            counts[2],
            min(math.exp(least + min(ahead, 0)), by_chance[0] ** 2),
            max(math.exp(most + max(ahead, 0)), by_chance[1] ** 2),
            math.nan if is_kept[-1] else math.exp(level[-1]),
            math.exp(level[-1]) * math.expm1(self._margin),
        )

    @cached_property
    def _level(self) -> Floats:
        """The logs of the counts, as if each period were the latest."""
        return np.asarray(self._logs - self._slope * (self._times - self._times[-1]))

    @cached_property
    def _residuals(self) -> Floats:
        slots = self._slots(self._times)
        medians = {slot: np.median(self._level[slots == slot]) for slot in set(slots)}
        return np.asarray(self._level - [medians[slot] for slot in slots])

    @cached_property
    def _kept(self) -> Mask:
        return ordinary(self._residuals, _SLOT_MARGIN)

    @cached_property
    def _slot_spread(self) -> float:
        # A median of two or three periods lies closer to them than it will to the next.
        each = len(self._times) / len(set(self._slots(self._times)))
        return float(np.abs(self._residuals[self._kept]).max() * (1 + 4 / each**2))

    def _slots(self, times: Floats) -> Ints:
        steps = np.rint((times - self._times[-1]) / self.length)
        return np.asarray(steps % self._cycle, np.int64)

    def _near(self, start: float) -> Mask:
        """Mark the periods of a slot. A clock change moves the hours, so their neighbors count."""
        if math.isnan(start):
            return np.zeros(len(self._times), bool)
        apart = (self._slots(self._times) - self._slots(np.array([start]))) % self._cycle
        return np.asarray(np.minimum(apart, self._cycle - apart) <= self._cycle // 12)
