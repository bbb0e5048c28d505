"""Blend and shift integers, Decimals and times, in their own dtype and without overflow."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin.arrays import Floats, Ints


class IntegerColumn:
    """A column as whole numbers of its smallest unit, counted from its least value.

    Only the move away from a parent passes through a float, so large values stay exact. Results
    are clipped to ``bounds``, or else to the range of ``values``.
    """

    def __init__(self, values: pl.Series, bounds: pl.Series | None) -> None:
        physical = values.to_physical()
        extent = physical if bounds is None else bounds.to_physical()
        low: Any = extent.min() or 0
        high: Any = extent.max() or 0
        self._dtype, self._storage = values.dtype, physical.dtype
        self._wide: Any = pl.UInt128 if physical.dtype == pl.UInt128 else pl.Int128
        if max(-low, high) < 2**61:
            self._wide = pl.Int64
        self._least = pl.Series([low], dtype=self._wide)
        self._span = high - low
        if self._span < 2**61:
            integers = (physical.cast(self._wide) - self._least).fill_null(0)
            self._integers = integers.cast(pl.Int64).to_numpy()
        else:  # Rare, and beyond NumPy's integers.
            self._integers = np.array([0 if n is None else n - low for n in physical], object)

    def blend(self, source: Ints, neighbor: Ints, step: Floats) -> pl.Series:
        start, end = self._integers[source], self._integers[neighbor]
        # From the nearer parent, so that rounding a huge gap cannot overshoot the other one.
        far = step > 0.5
        distance = (end - start).astype(np.float64) * (step - far)
        return self._moved(np.where(far, end, start), distance)

    def shift(self, source: Ints, offset: Floats) -> pl.Series:
        per_unit = 10.0**self._dtype.scale if isinstance(self._dtype, pl.Decimal) else 1.0
        return self._moved(self._integers[source], offset * per_unit)

    def _moved(self, start: NDArray[Any], distance: Floats) -> pl.Series:
        distance = np.rint(distance).clip(-2.0 * self._span, 2.0 * self._span)
        if start.dtype == object:
            integers = (start + np.frompyfunc(int, 1, 1)(distance)).clip(0, self._span)
            physical = pl.Series((integers + self._least[0]).tolist(), dtype=self._wide)
        else:
            integers = (start + distance.astype(np.int64)).clip(0, self._span)
            physical = pl.Series(integers).cast(self._wide) + self._least
        if isinstance(self._dtype, pl.Decimal):
            scale = self._dtype.scale
            tick = pl.Series([Decimal(1).scaleb(-scale)], dtype=pl.Decimal(38, scale))
            return (physical.cast(pl.Decimal(38, 0)) * tick).cast(self._dtype)
        return physical.cast(self._storage).cast(self._dtype)
