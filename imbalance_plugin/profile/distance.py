"""How far a column is from the same column of a reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.frequent_items import FrequentItems
from imbalance_plugin.profile.quantile_sketch import Moments, QuantileSketch

PRECISION = 0.01
"""Two quantile sketches of the same distribution can be this far apart."""

CLEAR_OF_SLACK = 3
"""A judgement: a level with this many times the rows of any pooled one was not listed by luck."""
_DEVIATIONS = 3  # Chance passes a one-sided bound at three deviations once in 700 times.
# A judgement: rare levels count as gone only if under this share of their rows is left, since their
# counts in the reference may be high by luck.
_MOSTLY_GONE = 0.5


@dataclass(frozen=True)
class Cells:
    """The counts of the current and the reference column, in matching cells.

    The first cells are those of ``levels``, which include null. The others hold the pooled rows,
    divided by hash bucket if both sides have buckets.
    """

    levels: list[Any]
    current: Floats
    reference: Floats


def distance(current: Column, reference: Column) -> float:
    """Return a number from 0, for equal distributions, to 1. It is NaN if a side has no rows.

    That is the largest gap between cumulative shares for numbers, where null comes last, and the
    total variation for categories, where null is a level.
    """
    if not (current.rows and reference.rows):
        return float("nan")
    if not are_numbers(current, reference):
        found = cells(current, reference)
        return min(
            1.0,
            float(
                np.abs(found.current / current.rows - found.reference / reference.rows).sum() / 2
            ),
        )
    _, current_shares, reference_shares = cumulative_shares(current, reference)
    return min(1.0, float(np.abs(current_shares - reference_shares).max()))


def uncovered(current: Column, reference: Column) -> float:
    """Return the share of the reference in levels or ranges that the current column lacks."""
    if not reference.rows:
        return float("nan")
    rows = 0 if current.nulls else reference.nulls
    if not current.has_values:
        rows += reference.rows - reference.nulls
    elif current.levels is not None and reference.levels is not None:
        if not current.levels.rest:
            # Otherwise any level might be among the current column's pooled rows.
            known, listed = current.levels.counts, reference.levels.counts
            rows += sum(count for level, count in listed.items() if level not in known)
            if known.keys() <= listed.keys():
                rows += reference.levels.rest - reference.levels.maybe_listed
    elif current.numbers is not None and reference.numbers is not None:
        current_numbers, reference_numbers = same_precision(current, reference)
        below, through = reference_numbers.ranks(current_numbers.knots[[0, -1]])
        rows += below[0] + reference_numbers.count - through[1]
    return float(np.clip(rows / reference.rows, 0, 1))


def standardized_gap(
    moments: Sequence[Moments], design_effects: Sequence[float]
) -> tuple[float, float, float]:
    """Return the standardized difference of two means, its standard error, and its p-value."""
    from scipy import special

    counts, means, variances = np.array([(m.count, m.mean, m.variance) for m in moments], float).T
    variances *= counts / (counts - 1)
    sizes = counts / design_effects
    gap, spread = means[0] - means[1], np.sqrt(variances.mean())
    if not spread:
        spread = abs(gap) / 2 or 1.0
    # Welch's test and the pooled t-test each reject too often in one tail of a skewed column, so
    # use the larger standard error.
    pooled = np.average(variances, weights=sizes) * (1 / sizes).sum()
    error = np.sqrt(max((variances / sizes).sum(), pooled)) / spread
    error = error or float(np.sqrt((1 / sizes).sum()))
    return (
        gap / spread,
        error,
        2 * special.stdtr(max(sizes.min() - 1, 1), -abs(gap) / spread / error),
    )


def are_categories(current: Column, reference: Column) -> bool:
    return current.levels is not None and reference.levels is not None


def are_numbers(current: Column, reference: Column) -> bool:
    return not are_categories(current, reference) and None not in (
        current.numbers,
        reference.numbers,
    )


def same_precision(current: Column, reference: Column) -> tuple[QuantileSketch, QuantileSketch]:
    """Return the numbers of both columns, rounded so that equal values are equal."""
    assert current.numbers is not None
    assert reference.numbers is not None
    if (current.dtype == pl.Float32) != (reference.dtype == pl.Float32):
        return current.numbers.as_float32(), reference.numbers.as_float32()
    return current.numbers.snapped_to(reference.numbers), reference.numbers.restored_by(
        current.numbers
    )


def cumulative_shares(current: Column, reference: Column) -> tuple[Floats, Floats, Floats]:
    """Return some values, and the cumulative shares of the current and the reference column.

    Row 0 of each array has the share below each value, and row 1 the share at or below it.
    """
    current_numbers, reference_numbers = same_precision(current, reference)
    if not reference_numbers.is_exact:
        # Compress both sketches alike, so that a table has the distance 0 from its own profile.
        current_numbers = current_numbers.shrunk()
    values = np.union1d(current_numbers.knots, reference_numbers.knots)
    current_ranks, reference_ranks = (
        np.array(each.ranks(values)) for each in (current_numbers, reference_numbers)
    )
    return values, current_ranks / current.rows, reference_ranks / reference.rows


def cells(current: Column, reference: Column) -> Cells:
    """Align the levels of two columns, commonest first.

    Columns without levels only have cells for null and not null.

    A level that was barely common enough to be listed has a count that is biased upward. So if a
    side has pooled rows, only the levels that are far too common to have been pooled get a cell.
    """
    first, second = (
        (each.levels if are_categories(current, reference) else None) or FrequentItems()
        for each in (current, reference)
    )
    current_counts = {**first.counts, None: current.nulls}
    reference_counts = {**second.counts, None: reference.nulls}
    totals = {
        level: current_counts.get(level, 0) + reference_counts.get(level, 0)
        for level in {**reference_counts, **current_counts}
    }
    least = (current.rows + reference.rows) * max(
        _least_share(first, current), _least_share(second, reference)
    )
    levels = [
        level for level, total in totals.items() if total and (total >= least or level is None)
    ]
    levels.sort(key=lambda level: -totals[level])
    found = [
        [counts.get(level, 0) for level in levels] for counts in (current_counts, reference_counts)
    ]

    if second.maybe_listed:
        found[1] = _with_pooled_rows(
            found[1], np.array(found[0]) * reference.rows / current.rows, reference
        )
    rarer = [level for level in second.counts if totals[level] < least]
    if (left := _share_left(rarer, current, reference)) < _MOSTLY_GONE:
        # The rare levels that are listed are a sample of all rare levels, so assume that the pooled
        # ones have shrunk as much.
        reference_rest = reference.rows - sum(found[1])
        current_rest = min(
            current.rows - sum(found[0]), left * reference_rest * current.rows / reference.rows
        )
        found = [[*found[0], current_rest], [*found[1], reference_rest]]
    elif first.buckets or second.buckets:
        buckets = [side.bucketed(without=set(levels)) for side in (first, second)]
        if buckets[0] is not None and buckets[1] is not None:
            found = [
                [*counts, *spread_over(own, column.rows - sum(counts))]
                for counts, own, column in zip(found, buckets, (current, reference), strict=True)
            ]
    current_cells, reference_cells = (
        np.array([*counts, max(0, column.rows - sum(counts))], float)
        for counts, column in zip(found, (current, reference), strict=True)
    )
    return Cells(levels, current_cells, reference_cells)


def spread_over(buckets: Any, rows: float) -> Floats:
    """Scale the bucket counts so that they add up to ``rows``, as they may have missed a few."""
    return np.asarray(buckets * max(rows, 0) / (buckets.sum() or 1))


def _with_pooled_rows(counts: list[float], wanted: Floats, column: Column) -> list[float]:
    """Raise the reference's counts toward ``wanted``, with pooled rows that may belong to them."""
    assert column.levels is not None
    lacking = (wanted - counts).clip(0, column.levels.slack)
    spare = np.clip(wanted.sum() - sum(counts), 0, column.levels.maybe_listed)
    return [*(counts + lacking * min(1, spare / (lacking.sum() or 1)))]


def _share_left(rarer: list[Any], current: Column, reference: Column) -> float:
    """Return an upper bound on these levels' current share, divided by their reference share."""
    if current.levels is None or reference.levels is None or not rarer:
        return 1
    counts = np.array([reference.levels.counts[level] for level in rarer], float)
    # The listed counts are biased upward. By the Good-Turing estimate (Good, 1953), the levels seen
    # r times will have as many new rows as those seen r + 1 times have now.
    more_often = counts[counts > reference.levels.slack + 1]
    at_least = max(
        more_often.sum() - _DEVIATIONS * np.linalg.norm(more_often),
        (counts - 2 * np.sqrt(counts)).clip(0).sum(),
    )
    seen = sum(current.levels.counts.get(level, 0) + current.levels.slack for level in rarer)
    at_most = (np.sqrt(seen) + _DEVIATIONS) ** 2
    return float(at_most * reference.rows / (at_least * current.rows)) if at_least else 1


def _least_share(levels: FrequentItems, column: Column) -> float:
    return CLEAR_OF_SLACK * (levels.slack + 1) / column.rows if levels.rest else 0
