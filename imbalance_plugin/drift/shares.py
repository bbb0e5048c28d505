"""The base class of the statistics that are a share of rows, and their constraints.

A *constraint* is a share of malformed rows that has always been zero, so a few such rows violate
it. The opposite is checked too: a kind of row that every period had, and that is now missing.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.drift.series import PeriodSeries
from imbalance_plugin.drift.statistic import (
    NEARLY,
    PARTS,
    Cause,
    Limit,
    Scale,
    Statistic,
    Violation,
    Wording,
)
from imbalance_plugin.errors import counted
from imbalance_plugin.phrases import percent

FEWEST_HITS = 3
"""The fewest rows that violate a constraint. Any source has one or two stray faults."""

# The significance level of one constraint. It is low because a table has some hundreds of them.
_BY_CHANCE = 1e-5
# A constraint survives a past incident in up to one period in this many, as in 2 of 56.
_PERIODS_AN_INCIDENT = 25

# The angular transformation gives every share of n rows the standard error 0.5 / sqrt(n).
ANGULAR = Scale(
    lambda shares: np.arcsin(np.sqrt(np.clip(shares, 0, 1))),
    lambda angles: np.sin(np.clip(angles, 0, np.pi / 2)) ** 2,
)


class RowShare(Statistic):
    """The share of rows in some ``state``, among the rows that have a value.

    Attributes
    ----------
    state
        The words that follow the column's name, as in "is null".
    must_persist
        Whether it is a fault if the share falls to 0 or rises to 1 for the first time.
    """

    state: ClassVar[str]
    must_persist: ClassVar[bool] = False
    deviation = 0.5
    # On the angular scale. However much a share has varied, about 40 points more is a violation.
    margin = 0.45
    floor = 0.07  # From none to 0.5% of the rows, or from 50% to 57%.

    def matching(self, schema: pl.Schema, history: PeriodSeries) -> pl.Expr | None:
        """Return an expression for the rows that it counts."""
        raise NotImplementedError

    def rounded(self, periods: PeriodSeries) -> Floats:
        """Round the shares for saving, but never to exactly 0 or 1 unless they were so."""
        figures = periods.figures(self)
        is_part = (figures > 0) & (figures < 1 - 1e-12)
        return np.where(is_part, figures.clip(1 / PARTS, 1 - 1 / PARTS), figures).round(4)

    def scale(self, history: PeriodSeries) -> Scale:
        return ANGULAR

    def diagnose(self, violation: Violation, periods: PeriodSeries, history: PeriodSeries) -> Cause:
        is_new = violation.is_high and violation.limit.usual < violation.figure / 4
        return Cause.DAMAGED_ROWS if self.is_defect and is_new else self.cause

    def may_follow_from_lost_rows(
        self, violation: Violation, kept: float, periods: PeriodSeries, history: PeriodSeries
    ) -> bool:
        """Return whether the share rose while the count of such rows stayed in its usual range."""
        most = violation.limit.most_seen * (1 + NEARLY)
        return violation.is_high and violation.figure * kept <= most

    def breaks_constraint(
        self, history: PeriodSeries, figure: float, rows: float, design_effect: float
    ) -> bool:
        if 0 < figure < 1 and not self.is_defect:
            return False
        past = self._known_past(history)
        if self.is_defect and not past.any():
            # If nothing has changed, each such row is among the new rows with this probability.
            chance = rows / (rows + self.rows_seen(history, rows))
            hits = round(figure * rows)
            return hits >= FEWEST_HITS and chance ** (hits / design_effect) < _BY_CHANCE
        if not self.must_persist or history.is_pooled or figure not in (0, 1):
            return False
        others = np.abs(past - figure)  # The share of the rows that are now gone.
        if not _nearly_always(others > 0):
            return False
        return bool((1 - min(np.quantile(others, 0.1), others[-1])) ** rows < _BY_CHANCE)

    def rows_seen(self, history: PeriodSeries, rows: float) -> float:
        """Return how many past rows support a constraint, when tested on ``rows`` new ones."""
        return float(history.rows[np.isfinite(self.past(history))].sum())

    def is_constraint(self, history: PeriodSeries) -> bool:
        return self.is_defect and self.has_been_zero(history)

    def has_been_zero(self, history: PeriodSeries) -> bool:
        return _nearly_always(self._known_past(history) == 0)

    def constraint(
        self, schema: pl.Schema, history: PeriodSeries, limit: Callable[[], Limit]
    ) -> pl.Expr | None:
        return self.matching(schema, history) if self.is_constraint(history) else None

    def rows_behind(
        self, violation: Violation, schema: pl.Schema, history: PeriodSeries
    ) -> pl.Expr | None:
        return self.matching(schema, history) if violation.is_high else None

    def effect(self, violation: Violation, history: PeriodSeries) -> float:
        now, usual = violation.figure, violation.limit.usual
        return abs(now - usual) / (math.sqrt((now * (1 - now) + usual * (1 - usual)) / 2) or 0.5)

    def state_of(self, wording: Wording) -> str:
        return self.state

    def name(self, wording: Wording) -> str:
        return f"the share of rows in which {self.field_name} {self.state_of(wording)}"

    def text(self, figure: float, wording: Wording) -> str:
        return percent(figure)

    def clause(self, violation: Violation, wording: Wording) -> str:
        return f"column {self.field_name} {self.state_of(wording)} in {self.how_many(violation)}"

    def how_many(self, violation: Violation) -> str:
        if not violation.figure:
            return "no row"
        if violation.hits is None:
            return f"{percent(violation.figure)} of the rows"
        return f"{counted(violation.hits)} ({percent(violation.figure)})"

    def evidence(self, violation: Violation, wording: Wording) -> dict[str, Any]:
        return {"share": violation.figure, "reference_share": violation.limit.usual}

    def _known_past(self, history: PeriodSeries) -> Floats:
        past = self.reliable_past(history)
        return past[np.isfinite(past)]


def _nearly_always(held: Any) -> bool:
    """Return whether something held in the latest period, and in all but a few incidents."""
    return bool(len(held) and held[-1] and (~held).sum() <= len(held) / _PERIODS_AN_INCIDENT)
