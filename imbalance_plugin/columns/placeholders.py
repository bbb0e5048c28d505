"""Find the text and the numbers that stand for "missing" in a column."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array, Mask
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.texts import MAY_BE_A_VALUE, NEVER_A_VALUE, SAYS_MISSING

_NINES = re.compile(r"9{2,}[678]?(\.9+)?")
_INTEGER_LIMITS = {2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1}

_FEWEST_ROWS = 3
_MOST_CODES = 4
_MANY_VALUES = 10
_WIDE_GAP = 2
_FAR_OFF = 3
_SPIKE = 10
_MOST_ZEROS = 0.45


@dataclass(frozen=True)
class Placeholders:
    """The ``values`` of one column, whether they are ``sure`` to be no real ones, and why.

    ``usual`` holds the least and the greatest of the other numbers.
    """

    values: list[Any]
    sure: bool
    usual: tuple[Any, Any] | None = None


def placeholders_in(values: pl.Series) -> Placeholders | None:
    """Return the placeholders among some values of a column, if it has any."""
    values = values.drop_nulls()
    if values.dtype in TEXT:
        return _in_text(values.cast(pl.String))
    return _in_numbers(values) if values.dtype.is_numeric() else None


def is_one_of(values: pl.Expr, dtype: pl.DataType, found: Placeholders) -> pl.Expr:
    """Mark the rows in which a column of this dtype holds one of its placeholders."""
    return values.is_in(pl.Series(found.values).cast(dtype).implode()).fill_null(False)


def _in_text(values: pl.Series) -> Placeholders | None:
    def matches(pattern: str) -> pl.Expr:
        return pl.col("text").str.contains(f"(?i)^({pattern})$")

    # The shape of a value is whether its first two characters are capitals, digits and so on.
    shape = pl.col("text").str.head(2)
    for pattern, mark in {r"\p{Lu}": "A", r"\p{Ll}": "a", r"\d": "9", r"[^Aa9]": "-"}.items():
        shape = shape.str.replace_all(pattern, mark)
    levels = values.alias("value").value_counts(name="rows")
    levels = levels.with_columns(text=pl.col("value").str.strip_chars())
    suspect = matches(f"{NEVER_A_VALUE}|{SAYS_MISSING}|{MAY_BE_A_VALUE}")
    if not levels.select(suspect.any()).item():
        return None
    stands_out = 2 * (~suspect).sum().over(shape) < (~suspect).sum()
    doubtful = matches(SAYS_MISSING) | (matches(MAY_BE_A_VALUE) & stands_out)
    found = (
        levels.with_columns(sure=matches(NEVER_A_VALUE))
        .filter(pl.col("sure") | (doubtful & (pl.col("rows") >= _FEWEST_ROWS)))
        .sort("value")
    )
    return Placeholders(found["value"].to_list(), found["sure"].all()) if found.height else None


def _in_numbers(values: pl.Series) -> Placeholders | None:
    levels = values.alias("value").sort().rle().struct.unnest()
    levels = levels.filter(pl.col("value").cast(pl.Float64).is_finite())
    numbers, rows = levels["value"].cast(pl.Float64).to_numpy(), levels["len"].to_numpy()
    found = placeholder_marks(numbers, rows)
    if not found.any():
        return None
    plain = _plain_numbers(levels["value"].filter(found))
    usual = _plain_numbers(levels["value"].filter(~found)[[0, -1]])
    sure = all(_is_far_off(code, numbers[~found]) for code in plain)
    return Placeholders(plain, sure, (usual[0], usual[1]))


def placeholder_marks(numbers: Array, rows: Array) -> Mask:
    """Mark the placeholders among distinct ascending numbers, given how many rows hold each."""
    found = np.zeros(len(numbers), bool)
    if len(numbers) < 2:
        return found
    found[len(numbers) - _codes_at_the_end(numbers, rows) :] = True
    low = _codes_at_the_end(-numbers[~found][::-1], rows[~found][::-1]) if numbers[0] < 0 else 0
    found[: low or _negative_codes(numbers[~found], rows[~found])] = True
    found |= _negative_spikes(numbers, rows)
    kept = np.flatnonzero(~found)
    if len(kept) and _zero_stands_apart(numbers[kept], rows[kept]):
        found[kept[0]] = True
    return ~found if found.all() else found


def _plain_numbers(values: pl.Series) -> list[Any]:
    """Give numbers as a user would type them: -999.9, and not the float32 nearest to it."""
    if values.dtype.is_integer():
        return values.to_list()
    typed = [float(text) for text in values.cast(pl.String)]
    return [
        int(number) if number.is_integer() and abs(number) < 1e15 else number for number in typed
    ]


def _is_code(number: float) -> bool:
    size = abs(number)
    # Float32 cannot hold eight nines or more, and rounds them up to a power of ten.
    rounded_up = size >= 1e8 and f"{size:.0e}"[0] == "1" and f"{size:.7g}" == f"{size:.0e}"
    typed = f"{size:.0f}" if size.is_integer() else f"{size:.7g}"
    return rounded_up or size in _INTEGER_LIMITS or _NINES.fullmatch(typed) is not None


def _codes_at_the_end(numbers: Array, rows: Array) -> int:
    """Count the codes that end some ascending numbers, past a gap. A cap has no gap before it."""
    codes = 0
    while codes < min(_MOST_CODES, len(numbers) - 1) and _is_code(numbers[-codes - 1]):
        codes += 1
    for count in range(codes, 0, -1):
        others = numbers[:-count]
        gaps = np.diff(others[(len(others) - 1) // 2 :])
        apart = numbers[-count] - others[-1] > _WIDE_GAP * gaps.max(initial=0)
        if apart and rows[-count:].sum() >= _FEWEST_ROWS and not _are_prices(others):
            return count
    return 0


def _are_prices(numbers: Array) -> bool:
    return bool(np.mean([f"{number:.7g}".endswith("9") for number in numbers[-50:]]) > 0.5)


def _negative_codes(numbers: Array, rows: Array) -> int:
    """Count the values such as -1 below a column that is otherwise never negative.

    In an honest tail, the values are evenly spaced and grow rarer toward the end.
    """
    count = int(np.searchsorted(numbers, 0))
    codes, others = numbers[:count], numbers[count:]
    if not 0 < count <= _MOST_CODES or len(others) <= _MANY_VALUES:
        return 0
    if not all(code in range(-9, 0) or _is_code(code) for code in codes):
        return 0
    step = np.median(np.diff(others[:_MANY_VALUES]))
    apart = np.diff(numbers[: count + 1]).max() >= _WIDE_GAP * step
    heaped = rows[:count].max() > _WIDE_GAP * rows[count] + _FEWEST_ROWS
    return count if rows[:count].min() >= _FEWEST_ROWS and (apart or heaped) else 0


def _negative_spikes(numbers: Array, rows: Array) -> Array:
    """Mark a code such as -999 that hides among other negative numbers, such as balances."""
    found = np.zeros(len(numbers), bool)
    for at in np.flatnonzero((numbers <= -99) & (rows >= _SPIKE)):
        if _is_code(numbers[at]) and len(numbers) > _MANY_VALUES:
            nearby = np.sort(rows[max(at - _MANY_VALUES, 0) : at + _MANY_VALUES + 1])
            found[at] = rows[at] >= _SPIKE * nearby[-3]
    return found


def _zero_stands_apart(numbers: Array, rows: Array) -> bool:
    """Tell whether 0 lies below Tukey's fence of the other values, past a gap."""
    if numbers[0] != 0 or len(numbers) <= _MANY_VALUES:
        return False
    if not _FEWEST_ROWS <= rows[0] <= _MOST_ZEROS * rows.sum():
        return False
    others, reached = numbers[1:], np.cumsum(rows[1:])
    low, middle, high = np.searchsorted(reached, np.array([0.25, 0.5, 0.75]) * reached[-1])
    fence = others[low] - 1.5 * (others[high] - others[low])
    widest = np.diff(others[: max(middle, 1) + 1]).max()
    return bool(fence > 0 and others[0] > _WIDE_GAP * widest)


def _is_far_off(code: float, others: Array) -> bool:
    if abs(code) < 999 or len(others) < 2:
        return False
    gap = max(code - others[-1], others[0] - code)
    return bool(code < 0 <= others[0] or gap > _FAR_OFF * (others[-1] - others[0]))
