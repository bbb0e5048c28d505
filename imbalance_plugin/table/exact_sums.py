"""Add up weights without rounding, so that batches, pieces and threads cannot matter.

Streamed sums of floats differ in their last bits from run to run. But weights of one binary
exponent are whole multiples of one unit, so they can be summed as integers, in any order.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction

import polars as pl

from imbalance_plugin.arrays import Floats

_UNITS = 2**52


def exact_sums(rows: pl.LazyFrame, keys: Sequence[str], **others: pl.Expr) -> pl.LazyFrame:
    """Total the ``weight`` of each key, in a line for each ``power`` of two.

    A line also counts its ``rows``, and names the ``heaviest``. The rows whose weight is null,
    negative or infinite have a line whose power is null.
    """
    weight, power = pl.col("weight"), pl.col("power")
    exponent_bits = weight.reinterpret(dtype=pl.Int64) & (0x7FF * _UNITS)
    usable = weight.is_finite() & (weight >= 0)
    lines = rows.with_columns(
        power=pl.when(usable).then(exponent_bits.clip(_UNITS).reinterpret(dtype=pl.Float64))
    )
    sums = {
        name: ((weight / power).pow(degree) * _UNITS).cast(pl.Int64).cast(pl.Int128).sum()
        for name, degree in (("units", 1), ("square_units", 2))
    }
    return lines.group_by(*keys, "power").agg(
        rows=pl.len(), heaviest=weight.max(), **sums, **others
    )


def added_sums(parts: Iterable[pl.DataFrame], keys: Sequence[str]) -> pl.DataFrame:
    """Merge the `exact_sums` of several batches or pieces, and sort the lines."""
    lines = pl.concat(parts).group_by(*keys, "power")
    added = lines.agg(pl.sum("rows"), pl.max("heaviest"), pl.sum("units", "square_units"))
    return added.sort(*keys, "power")


def line_total() -> pl.Expr:
    return pl.col("units").cast(pl.Float64) / _UNITS * pl.col("power")


def line_squares() -> pl.Expr:
    """The sum of a line's squared weights, in multiples of its squared power."""
    return pl.col("square_units").cast(pl.Float64) / _UNITS


def exact_total(values: Floats, largest: float) -> Fraction:
    """Add finite values, of which none is further from 0 than ``largest``.

    Adding and taking away a large number cuts off their leading digits, which add up without
    rounding. What is left is treated alike (Rump, Ogita and Oishi, 2008).
    """
    total, room = Fraction(0), len(values).bit_length() + 1
    exponent, rest = math.frexp(largest)[1], values.copy()
    while rest.any():
        large = math.ldexp(1, exponent + room)
        leading = rest + large
        leading -= large
        rest -= leading
        total, exponent = total + Fraction(leading.sum()), exponent + room - 52
    return total
