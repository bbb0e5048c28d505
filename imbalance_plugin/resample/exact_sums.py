"""Add up floats by stratum without rounding, so that batches, pieces and threads cannot matter.

A float is a whole number times a power of two. Those with the same power are added as integers.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints

_MANTISSA_BITS = 53
_KEYS = ["stratum", "power"]


def partial_sums(strata: Ints, values: Floats) -> pl.DataFrame:
    """Sum some finite values, in a form that `merged` and `totals` take."""
    fractions, powers = np.frexp(values)
    whole = pl.Series(np.ldexp(fractions, _MANTISSA_BITS).astype(np.int64)).cast(pl.Int128)
    return merged([pl.DataFrame({"stratum": strata, "power": powers, "whole": whole})])


def merged(parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(parts).group_by(_KEYS).sum()


def totals(sums: pl.DataFrame, strata: int) -> Floats:
    """Return the total of each stratum."""
    stratum, power, whole = sums.sort(_KEYS)
    values = np.ldexp(whole.cast(pl.Float64).to_numpy(), power.to_numpy() - _MANTISSA_BITS)
    return np.bincount(stratum.to_numpy(), values, strata).astype(np.float64)
