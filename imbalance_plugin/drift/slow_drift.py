"""Find the statistics that have doubled or halved in steps too small to stop any one period."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from imbalance_plugin.drift.series import FEWEST_PERIODS, PeriodSeries
from imbalance_plugin.drift.statistic import Statistic

# The change from the first weeks to the latest must be this many times the median difference
# between consecutive periods. With noise alone, it is about half of that median difference.
_CLEAR_OF_NOISE = 5


class Drift(NamedTuple):
    """A statistic's median in the ``first`` weeks of the history, and its ``latest`` one."""

    statistic: Statistic
    first: float
    latest: float

    @property
    def ratio(self) -> float:
        return self.latest / self.first


def slow_drifts(
    history: PeriodSeries, statistics: Sequence[Statistic], current: PeriodSeries, factor: float
) -> Iterator[Drift]:
    """Yield each statistic that has changed by ``factor`` in small steps, up to ``current``."""
    assert history.clock is not None
    week = FEWEST_PERIODS // 2 * min(history.clock.periods_a_day, 24)
    for each in statistics:
        figures = np.append(each.reliable_past(history), each.current(current, history))
        if math.isnan(figures[-1]) or len(figures := figures[figures == figures]) < 3 * week:
            continue
        first, latest = np.median(figures[: 2 * week]), np.median(figures[-week:])
        if min(first, latest) <= 0 or max(latest / first, first / latest) < factor:
            continue
        scaled = each.scale(history).forward(figures)
        levels = np.median(sliding_window_view(scaled, week), axis=1)
        start = np.median(scaled[: 2 * week])
        change = levels[-1] - start
        noise = np.median(np.abs(np.diff(scaled)))
        # A single step is not slow drift: the gate stopped it, and the user then accepted it.
        is_gradual = np.abs(np.diff(levels)).max() < abs(change) / 2
        is_clear = abs(change) > max(each.floor, _CLEAR_OF_NOISE * noise)
        if is_gradual and is_clear and (scaled[-1] - start) / change > 1 / 2:
            yield Drift(each, float(first), float(latest))
