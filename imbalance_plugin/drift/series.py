"""The figures of some statistics over a run of periods."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from imbalance_plugin.arrays import Floats, Mask
from imbalance_plugin.columns.periods import Clock

FEWEST_ROWS = 5
"""In a period with fewer rows, only the row count is used, as a share would be too noisy."""
FEWEST_PERIODS = 14
"""The fewest periods that show how periods vary: two of each weekday."""
FEWEST_FIGURES = FEWEST_PERIODS - 4
"""A statistic is judged once it has this many figures. A few periods may be too small for one."""


@dataclass(frozen=True, eq=False)
class PeriodSeries:
    """Periods in order of time. Without a ``clock``, the whole table is the only period.

    Attributes
    ----------
    starts, rows
        When each period starts, in the units of the clock, and how many rows it has.
    series
        The figure of each `Statistic` in each period, or NaN where it is not known.
    """

    clock: Clock | None
    starts: Floats
    rows: Floats
    series: Mapping[Any, Floats]

    @property
    def is_pooled(self) -> bool:
        """Whether it holds a whole table as one period, and so cannot show how periods vary."""
        return len(self.rows) == 1

    def figures(self, statistic: Any) -> Floats:
        found = self.series.get(statistic)
        return np.full(len(self.rows), np.nan) if found is None else found

    def known(self, statistic: Any) -> Floats:
        """Return a statistic's figures in the periods that have one and are large enough."""
        figures = self.figures(statistic)
        return figures[np.isfinite(figures) & self.is_substantial]

    def typical(self, statistic: Any) -> float:
        """Return the median of the known figures, or NaN."""
        if statistic not in self._medians:
            known = np.sort(self.known(statistic))
            self._medians[statistic] = float(known[len(known) // 2]) if len(known) else np.nan
        return self._medians[statistic]

    @cached_property
    def is_substantial(self) -> Mask:
        """Which periods are more than a few stray rows, such as those with a wrong date."""
        typical = np.median(self.rows) if len(self.rows) else 0
        return np.asarray(self.rows >= max(FEWEST_ROWS, typical / 100)) | self.is_pooled

    @cached_property
    def span(self) -> slice:
        """The periods from the first substantial one to the last."""
        places = np.flatnonzero(self.is_substantial)
        return slice(places[0], places[-1] + 1) if len(places) else slice(None)

    @cached_property
    def levels(self) -> dict[str, list[Any]]:
        """The levels that have a series of their own, by column."""
        found = defaultdict(list)
        for statistic in self.series:
            if statistic.topic == "level":
                found[statistic.column].append(statistic.detail)
        return dict(found)

    @cached_property
    def _medians(self) -> dict[Any, float]:
        return {}
