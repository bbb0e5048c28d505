"""Recognize the columns that name a row or an entity, and do not describe it."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.schema import name_hints
from imbalance_plugin.columns.schema.accumulators import DistinctAccumulator
from imbalance_plugin.columns.schema.proposals import IdentifierHint, proposal
from imbalance_plugin.settings import FEW_ROWS
from imbalance_plugin.table.names import known_values

# The shares of distinct values that make a column a row's id, and that make it free text. Both
# leave room for a few rows that were loaded twice.
UNIQUE_SHARE, FREE_TEXT_SHARE = 0.95, 0.75

# Under a name that is in doubt, it takes this many values to make an identifier. Counts and ages
# seldom have 100, and `schoolid` or `patient_nbr` is in less doubt than `review_num`.
_LEAST_VALUES: dict[IdentifierHint, int] = {
    "identifier": 0,
    "likely identifier": 10,
    "possible identifier": 100,
}
# Where chance would repeat 10 values, it repeats at most one in 1 of 2,000 columns (Poisson).
_FEWEST_EXPECTED_REPEATS = 10
_PLAIN_NUMBER = r"^[-+]?([1-9]\d{0,8}|0)?([.,]\d+)*([eE][-+]?\d+)?$"


def normalized_id(schema: pl.Schema, name: str) -> pl.Expr:
    """Select an identifier without letter case, surrounding white space or leading zeros.

    This serves the searches for related rows. Keys and stable parts take values exactly.
    """
    values = known_values(schema, name)
    if schema[name] not in TEXT:
        return values
    text = values.cast(pl.String).str.strip_chars().str.to_lowercase()
    return text.str.replace(r"^0+(\d+)$", "${1}")


def what_it_identifies(
    name: str, distinct: DistinctAccumulator
) -> tuple[Literal["rows", "entities"], str] | None:
    """Return what the values of a column of text or whole numbers name, and the evidence."""
    proposed, numbers = proposal(name), _numbers(distinct)
    is_unique = distinct.share >= UNIQUE_SHARE and distinct.count > 1
    ends = f"Its name ends in {name_hints.last_word(name)!r}"
    if proposed and is_unique:
        return "rows", f"{ends} and its values hardly repeat, so it is an identifier."
    if proposed == "identifier":
        return "entities", by_name_alone(name)
    if proposed and distinct.count >= _LEAST_VALUES[proposed]:
        is_sure = name_hints.is_entity_key(name)
        if is_sure or numbers is None or not _pile_up_low(numbers, distinct.counts):
            return "entities", f"{ends} and it has many values, so it is an identifier."
    if not is_unique or distinct.rows < FEW_ROWS:
        return None
    if numbers is not None:
        is_counter = _is_counter(numbers, distinct.counts, distinct.rows)
        return ("rows", "It numbers the rows.") if is_counter else None
    has_spaces = distinct.values.str.strip_chars().str.contains(r"\s").any()
    return None if has_spaces else ("rows", "Each row has a word of its own.")


def by_name_alone(name: str) -> str:
    return f"Its name ends in {name_hints.last_word(name)!r}, so it is an identifier."


def is_free_text(distinct: DistinctAccumulator) -> bool:
    """Return whether the values are sentences or names that hardly repeat."""
    is_varied = distinct.rows >= FEW_ROWS and distinct.share >= FREE_TEXT_SHARE
    return is_varied and _numbers(distinct) is None


def _numbers(distinct: DistinctAccumulator) -> Floats | None:
    """Return the sampled values as numbers, unless most of them are other text."""
    values = distinct.values
    if values.dtype == pl.String:
        values = values.str.strip_chars()
        if 2 * values.str.contains(_PLAIN_NUMBER).sum() < len(values):
            return None
    return values.cast(pl.Float64, strict=False).to_numpy()


def _pile_up_low(numbers: Floats, counts: Ints) -> bool:
    """Return whether the mean lies in the lowest tenth of the range, as that of a count does."""
    return bool(np.average(numbers - numbers.min(), weights=counts) < 0.1 * np.ptp(numbers))


def _is_counter(numbers: Floats, counts: Ints, rows: int) -> bool:
    """Return whether whole numbers lie too close together to be so distinct by chance.

    That holds for a counter in any step, and also after a split or a filter has thinned it.
    """
    if not (np.abs(numbers) < 2**53).all() or (numbers % 1).any():
        return False
    steps = (numbers - numbers.min()).astype(np.int64)
    density = rows / (steps.max() / max(1, np.gcd.reduce(steps)) + 1)
    # Of all distributions over that range, an even one gives the fewest repeats.
    expected = len(numbers) * (density / -math.expm1(-density) - 1)
    return bool(expected >= _FEWEST_EXPECTED_REPEATS and (counts - 1).sum() <= expected / 10)
