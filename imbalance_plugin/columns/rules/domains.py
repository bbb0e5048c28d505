"""Rules within a column: a grid, a closed set of values, and values that stand apart."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.rules.evidence import EXCEPTIONS

MOST_DECIMALS = 10
_FEWEST_VALUES, _GLANCED_VALUES = 8, 64
_ENOUGH_VALUES = 12  # One time in 2,000, so many lie on every second point of a grid by chance.
_FEWEST_ROWS = 20
# The share of rows whose value is seen once, which estimates the chance of a new value (Good,
# 1953). Values that fill little of their grid may have more.
_CLOSED, _CLOSED_IF_SPARSE, _SPARSE = 0.02, 0.2, 0.25
_HEAVY, _FEWEST_HEAVY, _SPIKE = 0.1, 3, 4


@dataclass(frozen=True)
class Grid:
    """The values ``(origin + n * step) / 10 ** decimals``, perhaps passed through a float32."""

    decimals: int
    step: int = 1
    origin: int = 0
    is_single: bool = False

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
        if self.is_single:
            values[:] = values.astype(np.float32)


@dataclass(frozen=True)
class ValueRule:
    """Which values one column may take in a new row.

    Attributes
    ----------
    menu
        The sorted values of a closed set. It comes before the ``grid``.
    apart
        Values that are like a null: a new row has one only if its nearer parent does.
    placeholders
        Those of them that are no measurement at all.
    usual
        The range of the others, where a value that stands apart lies beyond it.
    """

    grid: Grid | None = None
    menu: pl.Series | None = field(default=None, compare=False)
    apart: tuple[float, ...] = ()
    placeholders: tuple[float, ...] = ()
    usual: tuple[float, float] = (-math.inf, math.inf)


def on_decimals(values: Floats, decimals: Ints | int, is_single: Mask | bool) -> Mask:
    """Mark the values that have at most so many decimals, where their precision can tell."""
    with np.errstate(over="ignore", invalid="ignore"):
        ticks = values * 10.0**decimals
        error = np.abs(ticks) * np.where(is_single, 2.0**-23, 2.0**-49) + 1e-6
        near = (np.abs(ticks - np.rint(ticks)) <= error) & (error < 0.2)
    return np.asarray(near & ((np.abs(ticks) > 0.5) | (values == 0)))


def are_single(values: Floats) -> Mask:
    """Mark the values that a float32 can hold."""
    with np.errstate(over="ignore"):
        return np.asarray(values.astype(np.float32) == values)


def grid_of(own: Floats, everyone: Floats) -> Grid | None:
    """Return the coarsest grid of a class's values. One with few values borrows from all rows."""
    if len(np.unique(own[: 16 * _ENOUGH_VALUES])) < _ENOUGH_VALUES:
        if len(np.unique(everyone)) < _FEWEST_VALUES:
            return None
        own = np.column_stack([np.resize(own, len(everyone)), everyone]).ravel()
    for decimals, is_single in _precisions(own):
        fits = on_decimals(own, decimals, is_single) if decimals else own == np.rint(own)
        if fits.mean() >= 1 - EXCEPTIONS:
            ticks = np.rint(own[fits] * 10.0**decimals)
            if (largest := np.abs(ticks).max()) >= 2**62:
                return None
            step, origin = _step(ticks.astype(np.int64), len(own))
            # Floats so large are all multiples of something.
            is_real = largest < 2**53 or step > 1000 * np.spacing(largest)
            return Grid(decimals, step, origin, is_single) if is_real else None
    return None


def _precisions(values: Floats) -> list[tuple[int, bool]]:
    """Return the numbers of decimals that most of the first values fit, the fewest first."""
    first, is_single = values[:_GLANCED_VALUES, None], bool(are_single(values).all())
    fits = on_decimals(first, np.arange(1, MOST_DECIMALS + 1), is_single).mean(axis=0) > 0.8
    return [(0, False), *((int(place) + 1, is_single) for place in np.flatnonzero(fits))]


def _step(ticks: Ints, rows: int) -> tuple[int, int]:
    """Return the longest step and its origin. Short runs propose them, as most lack exceptions."""
    runs = ticks[: len(ticks) // _ENOUGH_VALUES * _ENOUGH_VALUES].reshape(-1, _ENOUGH_VALUES)
    proposed = np.gcd.reduce(np.diff(runs[:_GLANCED_VALUES]), axis=1)
    for step in np.unique(np.append(proposed, np.gcd.reduce(np.diff(ticks))))[::-1].tolist():
        if step > 1:
            rests = ticks % step
            origin = int(np.sort(rests)[len(rests) // 2])
            if np.count_nonzero(rests == origin) >= (1 - EXCEPTIONS) * rows:
                return step, origin
    return 1, 0


def closed_set(own: Floats, everyone: Floats, grid: Grid | None) -> Floats | None:
    """Return the values that a class draws from, if it seldom has a new one, and they have gaps."""
    own_values, own_counts = np.unique(own, return_counts=True)
    values, counts = np.unique(everyone, return_counts=True)
    unseen = np.count_nonzero(counts[values.searchsorted(own_values)] == 1)
    allowed = _CLOSED_IF_SPARSE if _is_sparse(values, counts, grid) else _CLOSED
    if _is_closed(own_counts, _CLOSED):
        values = own_values
    elif not (_is_closed(counts, allowed) and unseen <= 1 + 2 * allowed * len(own)):
        if _is_closed(own_counts, _CLOSED_IF_SPARSE) and _is_sparse(own_values, own_counts, grid):
            values = own_values
        elif not _are_clock_times(values):
            return None
    if grid is not None:  # What only other classes hold may lie off the grid of this one.
        snapped = values.copy()
        grid.snap(snapped)
        values = values[np.isclose(snapped, values, 1e-7, 0) | np.isin(values, own_values)]
    return values if grid is None or len(values) < np.ptp(values) / grid.spacing + 0.5 else None


def _is_closed(counts: Ints, allowed: float) -> bool:
    rows = counts.sum()
    return bool(rows >= _FEWEST_ROWS and np.count_nonzero(counts == 1) < allowed * rows)


def _is_sparse(values: Floats, counts: Ints, grid: Grid | None) -> bool:
    """Tell whether the middle half of the rows uses few points of the grid."""
    if grid is None:
        return True
    low, high = np.searchsorted(counts.cumsum(), np.array([0.25, 0.75]) * counts.sum())
    return bool(high - low < _SPARSE * (values[high] - values[low]) / grid.spacing)


def _are_clock_times(values: Floats) -> bool:
    """Tell HHMM, of which a small table has too few repeats to show the gap after each hour."""
    return bool(
        np.count_nonzero(values >= 100) >= _FEWEST_ROWS
        and 0 <= values[0] < values[-1] - 200 <= 2200
        and (values % 100 < 60).all()
        and not (values % 1).any()
    )


def heavy_values(line: Floats) -> list[float]:
    """Return the values that a tenth of the rows hold, and far more than hold those beside them."""
    values, counts = np.unique(line[~np.isnan(line)], return_counts=True)
    heavy = []
    for at in np.flatnonzero(counts >= max(_FEWEST_HEAVY, _HEAVY * counts.sum())).tolist():
        beside = np.append(counts[max(at - 2, 0) : at], counts[at + 1 : at + 3])
        if len(beside) and counts[at] >= _SPIKE * np.median(beside):
            heavy.append(float(values[at]))
    return heavy
