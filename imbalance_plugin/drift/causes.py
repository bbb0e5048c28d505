"""Find the violations that are only effects of another violation.

If one airport's flights are missing, the number of rows, the carriers and the distances all change.
The report should name that one cause.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from imbalance_plugin.drift.series import PeriodSeries
from imbalance_plugin.drift.statistic import NEARLY, Cause, Violation
from imbalance_plugin.drift.statistics.duplicates import Repeats
from imbalance_plugin.drift.statistics.missing import Nulls
from imbalance_plugin.drift.statistics.numbers import GeometricMean

Links = Collection[frozenset[str]]
"""The pairs of columns that go together in the reference."""

# These change which rows there are, and so can move any column.
_OF_THE_MIX = {
    Cause.EXTRA_ROWS,
    Cause.DUPLICATES,
    Cause.LOST_SOURCE,
    Cause.MISSING_ROWS,
    Cause.TIME_OF_DAY,
}


def with_lost_rows_blamed(
    violations: Sequence[Violation], periods: PeriodSeries, history: PeriodSeries
) -> list[Violation]:
    """Reclassify as drift the violations that a period's missing rows can explain."""
    kept = {each.at: each.ratio for each in violations if each.cause == Cause.MISSING_ROWS}
    return [
        replace(each, cause=Cause.DRIFT)
        if each.at in kept
        and each.cause < Cause.NEW_VALUES
        and each.statistic.may_follow_from_lost_rows(each, kept[each.at], periods, history)
        else each
        for each in violations
    ]


def rank(violation: Violation) -> tuple[int, float]:
    """Return a key that puts likely causes before their effects."""
    if violation.cause == Cause.LOST_SOURCE:
        return violation.cause, -violation.limit.usual
    if violation.cause == Cause.WHOLE_COLUMN and not isinstance(violation.statistic, GeometricMean):
        return violation.cause, -math.inf
    if isinstance(violation.statistic, Repeats):
        # A default value in place of an id also shows as repeats, so rank these last.
        return violation.cause, 0
    # If a column has two levels, both shares change. The rarer level is the more informative.
    smaller_first = 1 - violation.limit.usual / 100 if violation.statistic.topic == "level" else 1
    return violation.cause, -violation.excess * smaller_first


def explains(cause: Violation, effect: Violation, links: Links) -> bool:
    if cause.at != effect.at:
        return False
    if isinstance(cause.statistic, Nulls) and isinstance(effect.statistic, Nulls):
        return math.isclose(cause.figure, effect.figure, rel_tol=NEARLY)
    if effect.cause == Cause.DUPLICATES:  # Rows also become equal when a column loses its values.
        return cause.cause != Cause.DAMAGED_ROWS or isinstance(cause.statistic, Repeats)
    if isinstance(effect.statistic, Repeats) and cause.cause == Cause.EXTRA_ROWS:
        return True
    if are_swapped(cause, effect):
        return True
    if effect.cause < Cause.LOST_SOURCE:  # No change in the mix of rows would cause it.
        return False
    one, other = cause.statistic.columns, effect.statistic.columns
    is_linked = any(a == b or frozenset([a, b]) in links for a in one for b in other)
    return cause.cause in _OF_THE_MIX or is_linked


def are_swapped(first: Violation, second: Violation) -> bool:
    """Return whether each of two columns has the geometric mean that is usual for the other."""
    return all(
        isinstance(one.statistic, GeometricMean)
        and one.statistic != other.statistic
        and other.limit.least_seen / (1 + NEARLY) < one.figure
        and one.figure < other.limit.most_seen * (1 + NEARLY)
        for one, other in ((first, second), (second, first))
    )
