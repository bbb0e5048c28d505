"""Blend and shift the values of one numeric column, in its own dtype and without overflow."""

from __future__ import annotations

from abc import ABC, abstractmethod
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin.frames.strata import Ints
from imbalance_plugin.neighbors.points import Floats

_BLOCK_ROWS = 2**14


class Arithmetic(ABC):
    """Makes new values from the held ``values`` of a column.

    ``bounds`` holds the column's least and greatest value in the whole input, and results are
    clipped to it. It is None where every new value lies between its parents anyway.
    """

    def __init__(self, values: pl.Series, bounds: pl.Series | None) -> None:
        self._values = values
        missing = values.is_null()
        if values.dtype.is_float():
            missing = missing | values.is_nan()
        self._missing = missing.to_numpy() if missing.any() else None

    @staticmethod
    def of(values: pl.Series, bounds: pl.Series | None) -> Arithmetic:
        return (_Real if values.dtype.is_float() else _Whole)(values, bounds)

    def blend(self, source: Ints, neighbor: Ints, step: Floats) -> pl.Series:
        blended = self._blend(source, neighbor, step)
        if self._missing is None:
            return blended
        lacking = self._missing[source] | self._missing[neighbor]
        return self._inherit(blended, lacking, nearer(source, neighbor, step))

    def shift(self, source: Ints, offset: Floats) -> pl.Series:
        shifted = self._shift(source, offset)
        if self._missing is None:
            return shifted
        return self._inherit(shifted, self._missing[source], source)

    @abstractmethod
    def _blend(self, source: Ints, neighbor: Ints, step: Floats) -> pl.Series: ...

    @abstractmethod
    def _shift(self, source: Ints, offset: Floats) -> pl.Series: ...

    def _inherit(self, made: pl.Series, lacking: NDArray[np.bool_], parent: Ints) -> pl.Series:
        """No value is invented for a null: such rows take a parent's value as it is."""
        return self._values.gather(parent).zip_with(pl.Series(lacking), made)


def nearer(source: Ints, neighbor: Ints, step: Floats) -> Ints:
    return np.where(step > 0.5, neighbor, source)


class _Real(Arithmetic):
    def __init__(self, values: pl.Series, bounds: pl.Series | None) -> None:
        super().__init__(values, bounds)
        self._numbers = values.cast(pl.Float64).to_numpy()
        self._bounds = None if bounds is None else bounds.cast(pl.Float64).to_numpy()
        self._huge = np.fmax.reduce(np.abs(self._numbers), initial=0) > 1e307

    def _blend(self, source: Ints, neighbor: Ints, step: Floats) -> pl.Series:
        # Halved where the difference of two values could overflow.
        numbers = self._numbers / 2 if self._huge else self._numbers
        result = np.empty(len(source))
        start = np.empty(_BLOCK_ROWS)
        with np.errstate(over="ignore", invalid="ignore"):
            for first in range(0, len(source), _BLOCK_ROWS):
                rows = slice(first, first + _BLOCK_ROWS)
                block = result[rows]
                origin = numbers.take(source[rows], out=start[: len(block)], mode="clip")
                numbers.take(neighbor[rows], out=block, mode="clip")
                block -= origin
                block *= step[rows]
                block += origin
            if self._huge:
                result *= 2
        return self._series(result)

    def _shift(self, source: Ints, offset: Floats) -> pl.Series:
        with np.errstate(over="ignore"):
            return self._series(self._numbers[source] + offset)

    def _series(self, result: Floats) -> pl.Series:
        if self._bounds is not None:
            result.clip(self._bounds[0], self._bounds[1], out=result)
        return pl.Series(self._values.name, result).cast(self._values.dtype)


class _Whole(Arithmetic):
    """Integers, Decimals and times, as whole numbers of ticks above the least value.

    Only the move from the source passes through a float, so large values stay exact.
    """

    def __init__(self, values: pl.Series, bounds: pl.Series | None) -> None:
        super().__init__(values, bounds)
        physical = values.to_physical()
        extent = physical if bounds is None else bounds.to_physical()
        low: Any = extent.min() or 0
        high: Any = extent.max() or 0
        self._least = pl.Series([low], dtype=physical.dtype)
        self._span = high - low
        physical = physical.fill_null(low)
        if self._span < 2**61:
            wide = physical.dtype if physical.dtype == pl.UInt128 else pl.Int128
            self._ticks = (physical.cast(wide) - self._least.cast(wide)).cast(pl.Int64).to_numpy()
        else:  # Rare, and beyond NumPy's integers.
            self._ticks = np.array(physical.to_list(), object) - low

    def _blend(self, source: Ints, neighbor: Ints, step: Floats) -> pl.Series:
        start, end = self._ticks[source], self._ticks[neighbor]
        moved = self._moved(start, (end - start).astype(np.float64) * step)
        if self._span > 2**53:  # The float may have overshot the neighbor.
            between = np.minimum(np.maximum(moved, np.minimum(start, end)), np.maximum(start, end))
            moved = np.where((step >= 0) & (step <= 1), between, moved)
        return self._series(moved)

    def _shift(self, source: Ints, offset: Floats) -> pl.Series:
        dtype = self._values.dtype
        ticks_per_unit = 10.0**dtype.scale if isinstance(dtype, pl.Decimal) else 1.0
        return self._series(self._moved(self._ticks[source], offset * ticks_per_unit))

    def _moved(self, start: NDArray[Any], distance: Floats) -> NDArray[Any]:
        distance = np.rint(distance).clip(-2.0 * self._span, 2.0 * self._span)
        whole: Any = np.frompyfunc(int, 1, 1)(distance) if start.dtype == object else distance
        moved: NDArray[Any] = start + whole.astype(start.dtype)
        return moved.clip(0, self._span)

    def _series(self, ticks: NDArray[Any]) -> pl.Series:
        storage, dtype = self._least.dtype, self._values.dtype
        if ticks.dtype == object:
            physical = pl.Series((ticks + self._least[0]).tolist(), dtype=storage)
        else:
            wide = storage if storage == pl.UInt128 else pl.Int128
            physical = (pl.Series(ticks).cast(wide) + self._least.cast(wide)).cast(storage)
        if isinstance(dtype, pl.Decimal):
            tick = pl.Series([Decimal(1).scaleb(-dtype.scale)], dtype=pl.Decimal(38, dtype.scale))
            physical = physical.cast(pl.Decimal(38, 0)) * tick
        return physical.cast(dtype).alias(self._values.name)
