"""The control limits of a history for its next period, as a table."""

from __future__ import annotations

import math

import polars as pl

from imbalance_plugin.drift.limits import ControlLimits
from imbalance_plugin.drift.series import PeriodSeries
from imbalance_plugin.drift.shares import RowShare
from imbalance_plugin.drift.statistic import Violation
from imbalance_plugin.drift.violations import judged_statistics

_SCHEMA = {"column": str, "statistic": str, "usual": float, "low": float, "high": float}


def limits_table(history: PeriodSeries, target: str | None) -> pl.DataFrame:
    starts = []
    if history.clock is not None and not history.is_pooled:
        starts = [history.clock.after(history.starts[history.span][-1])]
    statistics = judged_statistics(history, target, max(starts, default=math.nan))
    statistics = [each for each in statistics if each.is_defect or not history.is_pooled]
    if not statistics:
        return pl.DataFrame(schema=_SCHEMA)
    limits, rows = ControlLimits(history, statistics), []
    for line, each in enumerate(statistics):
        limit = limits.limit(line, starts)
        is_open = [
            each.accepts(Violation(each, 0, figure, history.rows[-1], limit, 1), history)
            for figure in (-math.inf, math.inf)
        ]
        ends = limits.scales[line].inverse(-math.inf), limits.scales[line].inverse(math.inf)
        low, high = (ends[side] if is_open[side] else limit[1 + side] for side in (0, 1))
        if isinstance(each, RowShare) and each.is_defect and not (each.past(history) > 0).any():
            high = 0.0
        if not all(is_open):
            rows.append((each.column, each.label, limit.usual, float(low), float(high)))
    return pl.DataFrame(rows, schema=_SCHEMA, orient="row")
