"""Add up weights without rounding, so that the total does not depend on batches or threads.

A sum of floats changes in its last bits with the order of its terms. But floats between one power
of two and the next are whole multiples of one unit, so they can be added as integers, in any order.
The result is a small table with one subtotal for each key and power of two.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import polars as pl

_UNITS = 2**52  # A Float64 has 52 bits of fraction, so a power of two is this many units.
STREAMED_DIGITS = 11
"""A plain sum of floats is rounded to so many digits, which its order seldom changes."""


def exact_sums(rows: pl.LazyFrame, keys: Sequence[str], **others: pl.Expr) -> pl.LazyFrame:
    """Sum the column ``weight`` by the keys and by ``power``, the power of two at or below it.

    Each row of the result also has the number of ``rows``, the ``heaviest`` weight, and the
    ``others``. Weights that are null, negative or infinite are counted under a null power.
    """
    weight, power = pl.col("weight"), pl.col("power")
    exponent_bits = weight.reinterpret(dtype=pl.Int64) & (0x7FF * _UNITS)
    usable = weight.is_finite() & (weight >= 0)
    with_powers = rows.with_columns(
        power=pl.when(usable).then(exponent_bits.clip(_UNITS).reinterpret(dtype=pl.Float64))
    )
    sums = {
        name: ((weight / power).pow(degree) * _UNITS).cast(pl.Int64).cast(pl.Int128).sum()
        for name, degree in (("units", 1), ("square_units", 2))
    }
    return with_powers.group_by(*keys, "power").agg(
        rows=pl.len(), heaviest=weight.max(), **sums, **others
    )


def added_sums(parts: Iterable[pl.DataFrame], keys: Sequence[str]) -> pl.DataFrame:
    """Merge the `exact_sums` of several batches or pieces, and sort them by key and power."""
    groups = pl.concat(parts).group_by(*keys, "power")
    added = groups.agg(pl.sum("rows"), pl.max("heaviest"), pl.sum("units", "square_units"))
    return added.sort(*keys, "power")


def subtotal() -> pl.Expr:
    """The total weight in each row of `exact_sums`, as a float."""
    return pl.col("units").cast(pl.Float64) / _UNITS * pl.col("power")


def subtotal_of_squares() -> pl.Expr:
    """The sum of squared weights in each row of `exact_sums`, divided by its squared power."""
    return pl.col("square_units").cast(pl.Float64) / _UNITS
