"""Judge the figures of new periods by the control limits of a history."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

import imbalance_plugin.drift.statistics  # noqa: F401 (It registers the statistics.)
from imbalance_plugin.arrays import Ints, Mask
from imbalance_plugin.drift.causes import with_lost_rows_blamed
from imbalance_plugin.drift.expressions import Extreme
from imbalance_plugin.drift.limits import ControlLimits
from imbalance_plugin.drift.measure import Measurements
from imbalance_plugin.drift.moving_columns import moving_columns
from imbalance_plugin.drift.periods import Periods
from imbalance_plugin.drift.series import FEWEST_FIGURES, PeriodSeries
from imbalance_plugin.drift.statistic import Statistic, Violation
from imbalance_plugin.drift.statistics.duplicates import Repeats
from imbalance_plugin.drift.statistics.volume import RowCount
from imbalance_plugin.table.table import Table


def judged_statistics(history: PeriodSeries, target: str | None, latest: float) -> list[Statistic]:
    """Return the statistics that a history can judge in rows that run up to ``latest``."""
    if history.is_pooled:
        judged = [each for saved in history.series for each in saved.judged_as(history)]
        return [each for each in judged if np.isfinite(each.read(history)).all()]
    moving = moving_columns(history, latest) - {target}
    return [
        each
        for saved in (RowCount(), *history.series)
        if not (saved.concerns_values and moving.intersection(saved.columns))
        for each in saved.judged_as(history)
        if np.isfinite(each.reliable_past(history)).sum() >= FEWEST_FIGURES
    ]


def without_history(
    statistics: Sequence[Statistic], reference: PeriodSeries, keys: Collection[str]
) -> list[Statistic]:
    """Keep the statistics that can be judged against a single reference sample.

    Those are the defects that the reference lacks, the defects of identifiers, and repeats. Any
    other difference is left to the two-sample tests of the distributions.
    """
    return [
        each
        for each in statistics
        if each.is_defect
        and (not each.read(reference)[0] or each.column in keys or isinstance(each, Repeats))
    ]


def find_violations(
    history: PeriodSeries,
    statistics: Sequence[Statistic],
    current: Measurements,
    spans: Sequence[Sequence[float]],
    design_effects: Mapping[Statistic, float] | None = None,
) -> list[Violation]:
    """Judge each period of ``current``. ``spans`` has the starts of the parts that make it up."""
    figures = {each: each.current(current, history) for each in statistics}
    # Most statistics are constraints that hold, and those need no limits.
    statistics = [
        each
        for each, now in figures.items()
        if (np.abs(now[:, None] - each.reliable_past(history)) > 0).any()
    ]
    if not statistics:
        return []
    limits = ControlLimits(history, statistics)
    now = np.array([figures[each] for each in statistics])
    support = np.array([current.support.get(each.basis, current.rows) for each in statistics])
    effects = np.array([(design_effects or {}).get(each, 1.0) for each in statistics])
    can_judge = np.isfinite(now) & (support >= [[each.fewest_rows] for each in statistics])
    can_judge &= ~_lags_behind_a_change(limits)[:, None]

    def of_period(at: int) -> Iterator[Violation]:
        rows = current.rows[at]
        excesses = limits.excesses(now[:, at], spans[at], rows, support[:, at] / effects)
        for line in np.flatnonzero(can_judge[:, at]).tolist():
            each, figure, own = statistics[line], float(now[line, at]), float(support[line, at])
            is_broken = each.breaks_constraint(history, figure, own, effects[line])
            if not (is_broken or excesses[line] > 1):
                continue
            limit = limits.limit(line, spans[at], rows, own / effects[line], figure)
            hits = round(figure * own) if each in current.exact else None
            found = Violation(each, at, figure, own, limit, max(1, float(excesses[line])), hits)
            is_fault = is_broken or not each.accepts(found, history)
            if is_fault and (cause := each.diagnose(found, current, history)):
                yield replace(found, cause=cause)

    violations = [found for at in range(len(spans)) for found in of_period(at)]
    return with_lost_rows_blamed(violations, current, history)


def _lags_behind_a_change(limits: ControlLimits) -> Mask:
    """Mark the statistics with no figure in the latest period, if their column changed in it.

    Their limits do not reflect that accepted change yet.
    """
    changed = {each.column for each in np.array(limits.statistics, object)[limits.has_changed]}
    is_affected = [bool(changed.intersection(each.columns)) for each in limits.statistics]
    return np.asarray(~limits.knows_latest & is_affected)


def with_outliers_counted(
    violations: Sequence[Violation], table: Table, periods: Periods, history: PeriodSeries
) -> list[Violation]:
    """Count the rows beyond each extreme's limit, which takes one more read of their columns."""
    extremes = [each for each in violations if isinstance(each.statistic, Extreme)]
    if not extremes:
        return list(violations)
    marks = [each.statistic.rows_behind(each, table.schema, history) for each in extremes]
    names = dict.fromkeys([*(str(each.statistic.column) for each in extremes), *periods.columns])
    count = functools.partial(_count_marked, marks, [each.at for each in extremes], periods)
    totals = np.sum(list(table.select(list(names)).map_batches(count)), axis=0).tolist()
    counted = [
        replace(each, hits=hits)
        for each, hits in zip(extremes, totals, strict=True)
        if isinstance(each.statistic, Extreme) and hits >= each.statistic.fewest_hits
    ]
    return [each for each in violations if not isinstance(each.statistic, Extreme)] + counted


def _count_marked(
    marks: Sequence[Any], wanted: Sequence[int], periods: Periods, batch: pl.DataFrame
) -> Ints:
    places = periods.of(batch)
    marked = (batch.select(mark).to_series().to_numpy() for mark in marks)
    return np.array([(places[own] == at).sum() for own, at in zip(marked, wanted, strict=True)])
