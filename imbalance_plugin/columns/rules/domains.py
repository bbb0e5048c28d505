"""Learn the domain of a numeric column: the values that it may take in a new row.

Interpolating two prices gives a fraction of a cent, and interpolating 20 with the placeholder -999
gives nonsense. So a domain records three things:

- A *grid*, such as whole cents or multiples of 50, to which new values are rounded.
- A *closed set*, such as postal codes, from which new values are chosen. A set is closed if another
  row would seldom bring a new value. The Good-Turing estimate of that chance is the share of rows
  whose value occurs only once (Good, 1953).
- *Point masses*: placeholders, and spikes such as the zeros of a zero-inflated column. These are
  copied from a parent, and never interpolated.

``of_class`` holds a column's sampled values in the class that grows, and ``of_table`` holds them in
all classes.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.rules.evidence import (
    MAX_VIOLATIONS,
    MIN_ROWS,
    MIN_SUPPORT,
    SCREENING_ROWS,
    tally,
)

# A float64 has about 16 digits. With more decimals, too few are left to tell a grid from rounding.
MAX_DECIMALS = 10
# This many values all lie on every second point of a grid by chance only one time in 2,000.
_ENOUGH_VALUES = 12
# A set is closed if a new value is less likely than this. The second limit is for values that use
# less than a share `_SPARSE` of their grid, whose gaps are evidence too. All are set by judgment.
_CLOSED, _CLOSED_IF_SPARSE, _SPARSE = 0.02, 0.2, 0.25
# A spike has this share and number of the rows, and this many times the rows of the values beside
# it. Set by judgment, so that the mode of a smooth distribution is not one.
_SPIKE_SHARE, _SPIKE_ROWS, _SPIKE_RATIO = 0.1, 3, 4


@dataclass(frozen=True)
class Grid:
    """Evenly spaced values: ``(origin + n * step) / 10 ** decimals``, for any integer ``n``.

    A *tick* is one unit of the last decimal. ``is_float32`` says that the values were rounded to a
    float32, whatever their dtype is.
    """

    decimals: int
    step: int = 1
    origin: int = 0
    is_float32: bool = False

    @property
    def spacing(self) -> float:
        return self.step / 10.0**self.decimals

    def snap(self, values: Floats) -> None:
        """Move each value to the nearest point, in place."""
        with np.errstate(over="ignore"):  # Whatever overflows is clipped afterwards.
            values *= 10.0**self.decimals
        if self.step > 1:
            values[:] = np.rint((values - self.origin) / self.step) * self.step + self.origin
        np.rint(values, out=values)
        values /= 10.0**self.decimals  # Unlike a product, this gives the float that 0.3 is read as.
        values += 0.0  # Turns -0.0 into 0.0.
        if self.is_float32:
            values[:] = values.astype(np.float32)


@dataclass(frozen=True)
class Domain:
    """The values that one column may take in a new row.

    Attributes
    ----------
    closed_set
        The sorted values to choose from. It takes precedence over the ``grid``.
    point_masses
        Values that are treated like null: a new row has one only if its nearer parent does.
    placeholders
        The point masses that stand for a missing value, such as -999.
    ordinary_range
        The range of the other values. An end is infinite unless a point mass lies beyond it.
    """

    grid: Grid | None = None
    closed_set: pl.Series | None = field(default=None, compare=False)
    point_masses: tuple[float, ...] = ()
    placeholders: tuple[float, ...] = ()
    ordinary_range: tuple[float, float] = (-math.inf, math.inf)


def is_ordinary(values: Floats, point_masses: tuple[float, ...]) -> Mask:
    """Mark the values that are neither null nor a point mass."""
    marks = ~np.isnan(values)
    for value in point_masses:  # There are so few that this is faster than `np.isin`.
        marks &= values != value
    return marks


def has_decimals(values: Floats, decimals: Ints | int, is_float32: Mask | bool) -> Mask:
    """Mark the values that have at most this many decimals, if their precision can show it."""
    with np.errstate(over="ignore", invalid="ignore"):
        ticks = values * 10.0**decimals
        # The rounding error of a float32, or of a few operations on a float64. Once it nears half a
        # tick, every value would fit.
        error = np.abs(ticks) * np.where(is_float32, 2.0**-23, 2.0**-49) + 1e-6
        near = (np.abs(ticks - np.rint(ticks)) <= error) & (error < 0.2)
    return np.asarray(near & ((np.abs(ticks) > 0.5) | (values == 0)))


def fits_float32(values: Floats) -> Mask:
    """Mark the values that a float32 can hold."""
    with np.errstate(over="ignore"):
        return np.asarray(values.astype(np.float32) == values)


def grid_of(of_class: Floats, of_table: Floats) -> Grid | None:
    """Return the coarsest grid on which a class's values lie, or None if there is none.

    A class with few distinct values could fit a coarse grid by chance, so the table's values are
    added to its own, and the two count equally.
    """
    # The first rows are enough to tell whether the class has many distinct values.
    if len(set(of_class[: 16 * _ENOUGH_VALUES].tolist())) < _ENOUGH_VALUES:
        if len(tally(of_table)[0]) < MIN_SUPPORT:
            return None
        of_class = np.column_stack([np.resize(of_class, len(of_table)), of_table]).ravel()
    for decimals, is_float32 in _precisions(of_class):
        fits = (
            has_decimals(of_class, decimals, is_float32)
            if decimals
            else of_class == np.rint(of_class)
        )
        if np.count_nonzero(fits) / len(fits) >= 1 - MAX_VIOLATIONS:
            ticks = np.rint(of_class[fits] * 10.0**decimals)
            if (largest := np.abs(ticks).max()) >= 2**62:
                return None
            step, origin = _step(ticks.astype(np.int64), len(of_class))
            # Beyond 2**53, all floats are multiples of their own spacing, which is no real grid.
            is_real = largest < 2**53 or step > 1000 * np.spacing(largest)
            return Grid(decimals, step, origin, is_float32) if is_real else None
    return None


def _precisions(values: Floats) -> Iterator[tuple[int, bool]]:
    """Yield each number of decimals that is worth trying, fewest first, with `is_float32`."""
    yield 0, False
    first, is_float32 = values[:SCREENING_ROWS, None], bool(fits_float32(values).all())
    # This only shortlists, so its limit is loose. `grid_of` checks all values.
    fits = has_decimals(first, np.arange(1, MAX_DECIMALS + 1), is_float32).mean(axis=0) > 0.8
    yield from ((int(place) + 1, is_float32) for place in np.flatnonzero(fits))


def _step(ticks: Ints, rows: int) -> tuple[int, int]:
    """Return the longest step between these integers, and its origin.

    One exception would spoil the greatest common divisor of all differences. So short runs of
    values, most of which have no exception, each propose a step.
    """
    runs = ticks[: len(ticks) // _ENOUGH_VALUES * _ENOUGH_VALUES].reshape(-1, _ENOUGH_VALUES)
    proposed = set(np.gcd.reduce(np.diff(runs[:SCREENING_ROWS]), axis=1).tolist())
    if 1 not in proposed:  # If it is, the divisor of all differences is 1 too.
        proposed.add(int(np.gcd.reduce(np.diff(ticks))))
    for step in sorted(proposed, reverse=True):
        if step > 1:
            remainders = ticks % step
            origin = int(np.sort(remainders)[len(remainders) // 2])
            if np.count_nonzero(remainders == origin) >= (1 - MAX_VIOLATIONS) * rows:
                return step, origin
    return 1, 0


def closed_set_of(of_class: Floats, of_table: Floats, grid: Grid | None) -> Floats | None:
    """Return the closed set of a class, or None if its values do not form one.

    The class's own values are used if they are closed. A small class seldom shows that, so the
    table's values are tried next.
    """
    class_values, class_counts = tally(of_class)
    values, counts = tally(of_table)

    def table_is_closed() -> bool:
        if not _is_closed(counts, _CLOSED_IF_SPARSE):
            return False
        allowed = _CLOSED_IF_SPARSE if _is_sparse(values, counts, grid) else _CLOSED
        # The values that occur once in the whole sample, and do so in this class.
        unseen = np.count_nonzero(counts[values.searchsorted(class_values)] == 1)
        return _is_closed(counts, allowed) and bool(unseen <= 1 + 2 * allowed * len(of_class))

    if _is_closed(class_counts, _CLOSED):
        values = class_values
    elif not table_is_closed():
        if _is_closed(class_counts, _CLOSED_IF_SPARSE) and _is_sparse(
            class_values, class_counts, grid
        ):
            values = class_values
        elif not _are_clock_times(values):
            return None
    if grid is not None:  # Drop the values of other classes that are off this class's grid.
        snapped = values.copy()
        grid.snap(snapped)
        is_kept = np.abs(snapped - values) <= 1e-7 * np.abs(values)
        is_kept[values.searchsorted(class_values)] = True
        values = values[is_kept]
    # A set that fills its grid says no more than the grid does.
    return values if grid is None or len(values) < np.ptp(values) / grid.spacing + 0.5 else None


def _is_closed(counts: Ints, allowed: float) -> bool:
    """Return whether the Good-Turing chance of a new value is below ``allowed``."""
    rows = counts.sum()
    return bool(rows >= MIN_ROWS and np.count_nonzero(counts == 1) < allowed * rows)


def _is_sparse(values: Floats, counts: Ints, grid: Grid | None) -> bool:
    """Return whether the values between the quartiles use only a few points of the grid."""
    if grid is None:
        return True
    low, high = np.searchsorted(counts.cumsum(), np.array([0.25, 0.75]) * counts.sum())
    return bool(high - low < _SPARSE * (values[high] - values[low]) / grid.spacing)


def _are_clock_times(values: Floats) -> bool:
    """Return whether these sorted values are times of day, written as HHMM.

    A small table has too few repeats to show that 60 to 99 never follow an hour. So this looks for
    that pattern directly, in values that span more than two hours.
    """
    return bool(
        0 <= values[0] < values[-1] - 200 <= 2200
        and (values == np.rint(values)).all()
        and np.count_nonzero(values >= 100) >= MIN_ROWS
        and (values % 100 < 60).all()
    )


def spikes(values: Floats, counts: Ints) -> list[float]:
    """Return the values of a `tally` that are common, and far more so than the two on each side."""
    found = []
    for at in np.flatnonzero(counts >= max(_SPIKE_ROWS, _SPIKE_SHARE * counts.sum())).tolist():
        beside = counts[max(at - 2, 0) : at].tolist() + counts[at + 1 : at + 3].tolist()
        if beside and counts[at] >= _SPIKE_RATIO * statistics.median(beside):
            found.append(float(values[at]))
    return found
