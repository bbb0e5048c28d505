"""The number of rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from imbalance_plugin.arrays import Floats
from imbalance_plugin.drift.series import PeriodSeries
from imbalance_plugin.drift.statistic import Cause, Scale, Statistic, Violation, Wording
from imbalance_plugin.errors import counted

# Counts below this vary mostly by Poisson noise, and larger ones in proportion to their size. It is
# 1 / 0.2**2, where 20% is how much the days of a shop or a hotel differ.
_KNEE = 25
_HOLIDAY = 1.5  # Public holidays take up to a third of New York's flights.


class RowCount(Statistic):
    """The number of rows in a period.

    Its scale stabilizes the variance of a negative binomial count (Anscombe, 1948).
    """

    topic = "rows"
    floor = math.log(1.25)  # The manual's default for row_count.
    # The row count is the first sign of a lost file, so its limits are tight.
    tolerance, margin = 2.5, 0.6
    # A quiet day that passed must not lower the limit for the next day.
    follows_odd_periods = False
    deviation = 0  # The past periods show the sampling error, and a fixed panel has none.
    fewest_rows = 0

    def read(self, periods: PeriodSeries) -> Floats:
        return periods.rows

    def reliable_past(self, history: PeriodSeries) -> Floats:
        return history.rows  # A quiet hour has few rows, and its count is true even so.

    def scale(self, history: PeriodSeries) -> Scale:
        return Scale(
            lambda rows: 2 * np.arcsinh(np.sqrt(rows / _KNEE)),
            lambda scaled: _KNEE * np.sinh(np.maximum(scaled, 0) / 2) ** 2,
        )

    def floor_in(self, history: PeriodSeries) -> float:
        """Return a wider floor if the history has quiet periods, since a holiday can be any day."""
        quiet, usual = np.quantile(history.rows[history.span], [0.1, 0.5])
        factor = min(_HOLIDAY, math.exp(self.floor) * usual / quiet)
        forward = self.scale(history).forward
        return float(forward(usual) - forward(usual / factor))

    def diagnose(self, violation: Violation, periods: PeriodSeries, history: PeriodSeries) -> Cause:
        return Cause.EXTRA_ROWS if violation.is_high else Cause.MISSING_ROWS

    def name(self, wording: Wording) -> str:
        return "the number of rows"

    def text(self, figure: float, wording: Wording) -> str:
        return f"{figure:,.0f}"

    def shown(self, figure: float, violation: Violation) -> Any:
        return round(figure)

    def clause(self, violation: Violation, wording: Wording) -> str:
        rows = round(violation.figure)
        return f"there {'is' if rows == 1 else 'are'} {counted(rows)}"

    def advice(self, violation: Violation) -> str:
        if violation.is_high:
            return "Look for a file that was loaded twice, or a join that multiplied rows."
        return "Look for a file that is missing or cut short, or a filter or join that lost rows."
