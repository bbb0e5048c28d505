"""Add a batch of values to the `Numbers` of a column.

Sorting every value would take longer than writing it to a file. So whole numbers in a short range
are counted, and of a long column with many values only a sample is sorted. The count, the least
and greatest value, the mean and the variance always come from every row.
"""

from __future__ import annotations

import numpy as np

from imbalance_plugin.arrays import Floats
from imbalance_plugin.profile.numbers import (
    LARGEST,
    LARGEST_AVERAGED,
    WORKING_KNOTS,
    Moments,
    Numbers,
    evenly_spaced,
)

# One row in so many is sorted: one more for each of these rows so far, up to the limit. That
# keeps the standard error of any rank under 0.15 percentage points.
_ROWS_A_STEP = 2**16
_LONGEST_STEP = 32
_FEWEST_SAMPLED = 256


def with_batch(so_far: Numbers | None, values: Floats, weights: Floats | None) -> Numbers:
    """There is at least one value, none is NaN, and weights are above 0."""
    least, most = np.clip([values.min(), values.max()], -LARGEST, LARGEST).tolist()
    if max(-least, most) == LARGEST:
        values = values.clip(least, most)
    whole = (so_far is None or so_far.whole) and np.array_equal(values, np.floor(values))
    if whole and most - least < len(values):
        counts = np.bincount((values - least).astype(np.intp), weights).astype(float)
        distinct, counts, seen = least + np.flatnonzero(counts), counts[counts > 0], len(values)
    elif weights is None and (step := _step(so_far, len(values))) > 1:
        sample = _one_of_every(step, values)
        distinct, counts = _counted(np.append(sample, [least, most]), None)
        counts, seen = counts * (len(values) / counts.sum()), len(sample)
    else:
        (distinct, counts), seen = _counted(values, weights), len(values)

    repeats, between = len(distinct) < seen, np.zeros(len(counts) - 1)
    if len(counts) > WORKING_KNOTS:
        through = np.cumsum(counts)
        kept = evenly_spaced(through, WORKING_KNOTS)
        between = through[kept[1:] - 1] - through[kept[:-1]]
        distinct, counts = distinct[kept], counts[kept]
    moments = _moments(values, weights, least, most)
    found = Numbers(distinct + 0.0, counts, between, moments, whole, repeats)  # No -0.0.
    return found if so_far is None else so_far + found


def _step(so_far: Numbers | None, rows: int) -> int:
    if so_far is None or so_far.is_exact:
        return 1
    return min(int(so_far.count // _ROWS_A_STEP), _LONGEST_STEP, rows // _FEWEST_SAMPLED)


def _one_of_every(step: int, values: Floats) -> Floats:
    """Draw one value from each run of ``step``. A fixed stride could fall in with a pattern."""
    starts = np.arange(0, len(values) - step + 1, step)
    return np.take(values, starts + np.random.default_rng(0).integers(step, size=len(starts)))


def _counted(values: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """Return the distinct values in rising order, and the rows or weight of each."""
    if weights is None:
        distinct, counts = np.unique(values, return_counts=True)
        return distinct, counts.astype(float)
    distinct, places = np.unique(values, return_inverse=True)
    return distinct, np.bincount(places, weights).astype(float)


def _moments(values: Floats, weights: Floats | None, least: float, most: float) -> Moments:
    if max(-least, most) >= LARGEST_AVERAGED:
        finite = np.abs(values) < LARGEST_AVERAGED
        if not finite.any():
            return Moments()
        values, weights = values[finite], None if weights is None else weights[finite]
        least, most = float(values.min()), float(values.max())
    count = len(values) if weights is None else float(weights.sum())
    if least == most:  # A sum would add rounding errors.
        return Moments(count, least + 0.0, 0.0)
    mean = float(np.average(values, weights=weights))
    squares = values - mean
    return Moments(count, mean, float(np.average(np.square(squares, out=squares), weights=weights)))
