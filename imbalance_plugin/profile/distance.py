"""How far a column is from the same column of a reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.levels import Levels
from imbalance_plugin.profile.numbers import Moments, Numbers

PRECISION = 0.01
"""Two thinned curves can be this far apart although their rows are alike."""

CLEAR_OF_SLACK = 3
_DEVIATIONS = 3
_MOSTLY_GONE = 0.5


@dataclass(frozen=True)
class Cells:
    """The counts of two columns side by side.

    They begin with those of ``levels``, among which is null. Further cells hold pooled rows,
    by hash bucket where both sides know those.
    """

    levels: list[Any]
    ours: Floats
    theirs: Floats


def distance(ours: Column, theirs: Column) -> float:
    """Return a number from 0, for equal distributions, to 1. It is NaN if a side has no rows.

    That is the largest gap between cumulative shares for numbers, where null comes last, and the
    total variation for categories, where null is a level.
    """
    if not (ours.rows and theirs.rows):
        return float("nan")
    if not are_numbers(ours, theirs):
        found = cells(ours, theirs)
        return min(
            1.0, float(np.abs(found.ours / ours.rows - found.theirs / theirs.rows).sum() / 2)
        )
    _, our_shares, their_shares = cumulative_shares(ours, theirs)
    return min(1.0, float(np.abs(our_shares - their_shares).max()))


def uncovered(ours: Column, theirs: Column) -> float:
    """Return the share of the reference in levels, or beyond the range, where we have no row."""
    if not theirs.rows:
        return float("nan")
    rows = 0 if ours.nulls else theirs.nulls
    if not ours.has_values:
        rows += theirs.rows - theirs.nulls
    elif ours.levels is not None and theirs.levels is not None:
        if not ours.levels.rest:  # Or else any level might be among our pooled rows.
            known, listed = ours.levels.counts, theirs.levels.counts
            rows += sum(count for level, count in listed.items() if level not in known)
            if known.keys() <= listed.keys():
                rows += theirs.levels.rest - theirs.levels.maybe_listed
    elif ours.numbers is not None and theirs.numbers is not None:
        our_numbers, their_numbers = same_precision(ours, theirs)
        below, through = their_numbers.ranks(our_numbers.knots[[0, -1]])
        rows += below[0] + their_numbers.count - through[1]
    return float(np.clip(rows / theirs.rows, 0, 1))


def standardized_gap(
    moments: Sequence[Moments], design_effects: Sequence[float]
) -> tuple[float, float, float]:
    """Return the gap of two means in deviations, its standard error, and a t-test's p-value."""
    from scipy import special

    counts, means, variances = np.array([(m.count, m.mean, m.variance) for m in moments], float).T
    variances *= counts / (counts - 1)
    sizes = counts / design_effects
    gap, spread = means[0] - means[1], np.sqrt(variances.mean())
    if not spread:
        spread = abs(gap) / 2 or 1.0
    # Welch's test and the pooled one are each too eager in one tail of a skewed column.
    pooled = np.average(variances, weights=sizes) * (1 / sizes).sum()
    error = np.sqrt(max((variances / sizes).sum(), pooled)) / spread
    error = error or float(np.sqrt((1 / sizes).sum()))
    return (
        gap / spread,
        error,
        2 * special.stdtr(max(sizes.min() - 1, 1), -abs(gap) / spread / error),
    )


def are_categories(ours: Column, theirs: Column) -> bool:
    return ours.levels is not None and theirs.levels is not None


def are_numbers(ours: Column, theirs: Column) -> bool:
    return not are_categories(ours, theirs) and None not in (ours.numbers, theirs.numbers)


def same_precision(ours: Column, theirs: Column) -> tuple[Numbers, Numbers]:
    """Return the numbers of both columns, rounded so that equal values are equal."""
    assert ours.numbers is not None
    assert theirs.numbers is not None
    if (ours.dtype == pl.Float32) != (theirs.dtype == pl.Float32):
        return ours.numbers.as_float32(), theirs.numbers.as_float32()
    return ours.numbers.snapped_to(theirs.numbers), theirs.numbers.restored_by(ours.numbers)


def cumulative_shares(ours: Column, theirs: Column) -> tuple[Floats, Floats, Floats]:
    """Return values, and each side's shares of rows below them (line 0) and up to them (line 1)."""
    our_numbers, their_numbers = same_precision(ours, theirs)
    if not their_numbers.is_exact:  # Thinned alike, a table is at no distance from its profile.
        our_numbers = our_numbers.shrunk()
    values = np.union1d(our_numbers.knots, their_numbers.knots)
    our_ranks, their_ranks = (np.array(each.ranks(values)) for each in (our_numbers, their_numbers))
    return values, our_ranks / ours.rows, their_ranks / theirs.rows


def cells(ours: Column, theirs: Column) -> Cells:
    """Line up the levels of two columns, commonest first. Without levels, only null is told apart.

    A level that barely made it into a list was lucky, and its count is too high. So where a side
    has pooled rows, only the levels that are far too common to have been pooled get a cell.
    """
    first, second = (
        (each.levels if are_categories(ours, theirs) else None) or Levels()
        for each in (ours, theirs)
    )
    our_counts = {**first.counts, None: ours.nulls}
    their_counts = {**second.counts, None: theirs.nulls}
    totals = {
        level: our_counts.get(level, 0) + their_counts.get(level, 0)
        for level in {**their_counts, **our_counts}
    }
    least = (ours.rows + theirs.rows) * max(_least_share(first, ours), _least_share(second, theirs))
    levels = [
        level for level, total in totals.items() if total and (total >= least or level is None)
    ]
    levels.sort(key=lambda level: -totals[level])
    found = [[counts.get(level, 0) for level in levels] for counts in (our_counts, their_counts)]

    if second.maybe_listed:
        found[1] = _with_pooled_rows(found[1], np.array(found[0]) * theirs.rows / ours.rows, theirs)
    rarer = [level for level in second.counts if totals[level] < least]
    if (left := _share_left(rarer, ours, theirs)) < _MOSTLY_GONE:
        # The rarer levels that are listed are a sample of all those, and stand for the pooled too.
        their_rest = theirs.rows - sum(found[1])
        our_rest = min(ours.rows - sum(found[0]), left * their_rest * ours.rows / theirs.rows)
        found = [[*found[0], our_rest], [*found[1], their_rest]]
    elif first.buckets or second.buckets:
        buckets = [side.bucketed(without=set(levels)) for side in (first, second)]
        if buckets[0] is not None and buckets[1] is not None:
            found = [
                [*counts, *spread_over(own, column.rows - sum(counts))]
                for counts, own, column in zip(found, buckets, (ours, theirs), strict=True)
            ]
    our_cells, their_cells = (
        np.array([*counts, max(0, column.rows - sum(counts))], float)
        for counts, column in zip(found, (ours, theirs), strict=True)
    )
    return Cells(levels, our_cells, their_cells)


def spread_over(buckets: Any, rows: float) -> Floats:
    """Divide so many pooled rows among the buckets, which may have missed a few of them."""
    return np.asarray(buckets * max(rows, 0) / (buckets.sum() or 1))


def _with_pooled_rows(counts: list[float], wanted: Floats, column: Column) -> list[float]:
    """Give listed levels the pooled rows that may be theirs, where that explains a shortfall."""
    assert column.levels is not None
    lacking = (wanted - counts).clip(0, column.levels.slack)
    spare = np.clip(wanted.sum() - sum(counts), 0, column.levels.maybe_listed)
    return [*(counts + lacking * min(1, spare / (lacking.sum() or 1)))]


def _share_left(rarer: list[Any], ours: Column, theirs: Column) -> float:
    """Bound our share of some listed levels from above, as a multiple of the reference's."""
    if ours.levels is None or theirs.levels is None or not rarer:
        return 1
    counts = np.array([theirs.levels.counts[level] for level in rarer], float)
    # Their counts are too high by luck. After Good (1953), the levels that were seen so often hold
    # as many new rows as those seen once more hold old ones.
    more_often = counts[counts > theirs.levels.slack + 1]
    at_least = max(
        more_often.sum() - _DEVIATIONS * np.linalg.norm(more_often),
        (counts - 2 * np.sqrt(counts)).clip(0).sum(),
    )
    seen = sum(ours.levels.counts.get(level, 0) + ours.levels.slack for level in rarer)
    at_most = (np.sqrt(seen) + _DEVIATIONS) ** 2
    return float(at_most * theirs.rows / (at_least * ours.rows)) if at_least else 1


def _least_share(levels: Levels, column: Column) -> float:
    return CLEAR_OF_SLACK * (levels.slack + 1) / column.rows if levels.rest else 0
