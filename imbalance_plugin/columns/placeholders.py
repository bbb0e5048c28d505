"""Find the text and the numbers that stand for "missing" in a column.

These are known as sentinel values, or disguised missing data. Text is matched against a list of
words. A number is a sentinel if it looks like a typed code and lies apart from the rest.
"""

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
_REPEATED_DIGIT = re.compile(r"(\d)\1{2,}")
_INTEGER_LIMITS = {2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1}

# The thresholds below are judgements, checked against the tables of benchmarks/corpus.py.
_MIN_ROWS = 3  # One or two equal values may be outliers.
_MAX_CODES = 4  # Surveys have a few codes, for "refused", "not asked" and the like.
_MANY_VALUES = 10  # With more distinct values, a column is a measurement and not a rating scale.
_WIDE_GAP = 2  # A gap stands out at this many times the gaps between the other values.
_FAR_OFF = 3  # A value this many ranges away from the others cannot be one of them.
_NEAR = 0.25  # A value within this part of the range of the others could be their tail.
_SPIKE = 10  # A spike has this many rows, and this many times the rows of the values around it.
_MAX_ZERO_SHARE = 0.45  # Zeros in about half of the rows or more mean "none", and are real.
_RARE_SHAPE = 0.1  # A word stands out if under this share of the levels are written like it.


@dataclass(frozen=True)
class Placeholders:
    """The placeholder ``values`` of one column, and whether it is ``sure`` that none is real.

    For a numeric column, ``real_range`` holds the least and the greatest of the other values.
    """

    values: list[Any]
    sure: bool
    real_range: tuple[Any, Any] | None = None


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
    stands_out = (~suspect).sum().over(shape) < _RARE_SHAPE * (~suspect).sum()
    doubtful = matches(SAYS_MISSING) | (matches(MAY_BE_A_VALUE) & stands_out)
    found = (
        levels.with_columns(sure=matches(NEVER_A_VALUE))
        .filter(pl.col("sure") | (doubtful & (pl.col("rows") >= _MIN_ROWS)))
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
    real_range = _plain_numbers(levels["value"].filter(~found)[[0, -1]])
    sure = all(_is_far_off(code, numbers[~found]) for code in plain)
    return Placeholders(plain, sure, (real_range[0], real_range[1]))


def placeholder_marks(numbers: Array, rows: Array) -> Mask:
    """Mark the placeholders among distinct ascending numbers, given how many rows hold each."""
    found = np.zeros(len(numbers), bool)
    if len(numbers) < 2:
        return found
    found[len(numbers) - _codes_at_the_end(numbers, rows) :] = True
    low = _codes_at_the_end(-numbers[~found][::-1], rows[~found][::-1]) if numbers[0] < 0 else 0
    found[: low or _negative_codes(numbers[~found], rows[~found])] = True
    found[~found] = _distant_codes(numbers[~found], rows[~found])
    found |= _negative_spikes(numbers, rows)
    kept = np.flatnonzero(~found)
    if len(kept) and _zero_stands_apart(numbers[kept], rows[kept]):
        found[kept[0]] = True
    return ~found if found.all() else found


def _plain_numbers(values: pl.Series) -> list[Any]:
    """Return numbers as a user would type them: -999.9, and not the float32 nearest to it."""
    if values.dtype.is_integer():
        return values.to_list()
    typed = [float(text) for text in values.cast(pl.String)]
    return [
        int(number) if number.is_integer() and abs(number) < 1e15 else number for number in typed
    ]


def _is_code(number: float) -> bool:
    """Return whether a number is a common code: a run of nines, or the limit of an integer."""
    size = abs(number)
    # Float32 cannot hold eight nines or more, and rounds them up to a power of ten.
    rounded_up = size >= 1e8 and f"{size:.0e}"[0] == "1" and f"{size:.7g}" == f"{size:.0e}"
    typed = f"{size:.0f}" if size.is_integer() else f"{size:.7g}"
    return rounded_up or size in _INTEGER_LIMITS or _NINES.fullmatch(typed) is not None


def _codes_at_the_end(numbers: Array, rows: Array) -> int:
    """Count the codes at the end of some ascending numbers that a gap sets apart from the rest.

    A real upper limit, at which values were capped, has no gap before it.
    """
    codes = 0
    while codes < min(_MAX_CODES, len(numbers) - 1) and _is_code(numbers[-codes - 1]):
        codes += 1
    for count in range(codes, 0, -1):
        others = numbers[:-count]
        gaps = np.diff(others[(len(others) - 1) // 2 :])
        gap = numbers[-count] - others[-1]
        apart = gap > _WIDE_GAP * gaps.max(initial=0)
        if gap < _NEAR * (others[-1] - others[0]):
            apart &= _is_heap(rows[-count:].sum(), rows[-count - 1])
        if apart and rows[-count:].sum() >= _MIN_ROWS and not _are_prices(others):
            return count
    return 0


def _is_heap(rows: int, rows_of_neighbor: int) -> bool:
    """Return whether an outer value has too many rows to be part of a tail, which thins out."""
    return bool(rows > _WIDE_GAP * rows_of_neighbor + _MIN_ROWS)


def _distant_codes(numbers: Array, rows: Array) -> Mask:
    """Mark frequent values such as -200 or 7777 that lie over a whole range from all the others."""
    found = np.zeros(len(numbers), bool)
    for outermost_first in (np.arange(len(numbers)), np.arange(len(numbers))[::-1]):
        places = outermost_first[~found[outermost_first]]
        for count in range(1, min(_MAX_CODES, len(places) - _MIN_ROWS) + 1):
            code, nearest, farthest = numbers[places[[count - 1, count, -1]]]
            if rows[places[count - 1]] < _MIN_ROWS or not _may_be_a_code(code):
                break
            is_frequent = rows[places[:count]].sum() >= _SPIKE
            is_distant = abs(code - nearest) > abs(nearest - farthest)
            if is_frequent and is_distant and not _are_prices(numbers[places[count:]]):
                found[places[:count]] = True
    return found


def _may_be_a_code(number: float) -> bool:
    """Return whether a number is whole, and a common code, one digit repeated, or -10 or less."""
    is_repeated = _REPEATED_DIGIT.fullmatch(f"{number:.0f}") is not None
    return number.is_integer() and (_is_code(number) or is_repeated or number <= -10)


def _are_prices(numbers: Array) -> bool:
    """Return whether most of the largest numbers end in 9, so that 99.99 is one of them."""
    return bool(np.mean([f"{number:.7g}".endswith("9") for number in numbers[-50:]]) > 0.5)


def _negative_codes(numbers: Array, rows: Array) -> int:
    """Count the values such as -1 below a column that is otherwise never negative.

    In a real tail, the values are evenly spaced and grow rarer toward the end.
    """
    count = int(np.searchsorted(numbers, 0))
    codes, others = numbers[:count], numbers[count:]
    if not 0 < count <= _MAX_CODES or len(others) <= _MANY_VALUES:
        return 0
    gaps = np.diff(others[:_MANY_VALUES])
    apart = np.diff(numbers[: count + 1]).max() >= _WIDE_GAP * max(np.median(gaps), gaps[0])
    heaped = _is_heap(rows[:count].max(), rows[count])
    if all(code in range(-9, 0) or _is_code(code) for code in codes):
        stands_out = apart or heaped
    else:  # A less common code needs both signs.
        stands_out = apart and heaped and all(code.is_integer() for code in codes)
    return count if stands_out and rows[:count].min() >= _MIN_ROWS else 0


def _negative_spikes(numbers: Array, rows: Array) -> Array:
    """Mark a code such as -999 that hides among other negative numbers, such as balances."""
    found = np.zeros(len(numbers), bool)
    for at in np.flatnonzero((numbers <= -99) & (rows >= _SPIKE)):
        if _is_code(numbers[at]) and len(numbers) > _MANY_VALUES:
            nearby = np.sort(rows[max(at - _MANY_VALUES, 0) : at + _MANY_VALUES + 1])
            found[at] = rows[at] >= _SPIKE * nearby[-3]
    return found


def _zero_stands_apart(numbers: Array, rows: Array) -> bool:
    """Return whether 0 lies below Tukey's fence of the other values, past a gap."""
    if numbers[0] != 0 or len(numbers) <= _MANY_VALUES:
        return False
    if not _MIN_ROWS <= rows[0] <= _MAX_ZERO_SHARE * rows.sum():
        return False
    others, reached = numbers[1:], np.cumsum(rows[1:])
    low, middle, high = np.searchsorted(reached, np.array([0.25, 0.5, 0.75]) * reached[-1])
    fence = others[low] - 1.5 * (others[high] - others[low])
    widest = np.diff(others[: max(middle, 1) + 1]).max()
    return bool(fence > 0 and others[0] > _WIDE_GAP * widest)


def _is_far_off(code: float, others: Array) -> bool:
    """Return whether a code is too large and too far from the other values to be real."""
    if abs(code) < 999 or len(others) < 2:
        return False
    gap = max(code - others[-1], others[0] - code)
    return bool(code < 0 <= others[0] or gap > _FAR_OFF * (others[-1] - others[0]))
