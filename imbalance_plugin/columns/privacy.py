"""The one rule for which of a column's values a saved profile, report or model may hold.

A value is saved only if a crowd has it: enough rows, which belong to enough different entities.
This is the threshold rule of statistical disclosure control. `profile/entities.py` counts the
entities. Labels and segments are always named, and never come here.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Decimal
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.schema.proposals import names_individuals, proposes_person
from imbalance_plugin.columns.texts import PLACEHOLDER
from imbalance_plugin.table.hashing import hashed

# The next five are policy, and the manual promises them.
CROWD = 5
"""The fewest rows, and the fewest entities, that a saved value must have."""
MANY_LEVELS = 50
"""A column with more levels than this could be a list of people."""
# A judgement: among that many levels, a saved one needs this many rows.
_ROWS_AMONG_MANY = 20
# A judgement: it also needs this share of all rows.
SHARE_AMONG_MANY = 0.01
BUCKETS = 32
"""Levels that are not named are counted in so many hash buckets. Saved profiles depend on it."""

_CONTACT = r"\S@\S|^\+\d[\d ()-]{8,}$"
# A rare number is rounded to a tenth of the span of this share of the rows, on its denser side.
# That moves its rank by about half a percent, which is the precision of a stored distribution.
_NEARBY_SHARE = 0.05


def are_common(rows: ArrayLike, levels: float, shares: ArrayLike = 1) -> Mask:
    """Return which values have enough rows to be saved, in a column with so many levels.

    Among many levels, a value also needs a large enough share of the rows, if ``shares`` is given.
    """
    rows, shares = (np.asarray(each) * (1 + 1e-6) for each in (rows, shares))
    if levels <= MANY_LEVELS:
        return np.asarray(rows >= CROWD)
    return np.asarray((rows >= _ROWS_AMONG_MANY) & (shares >= SHARE_AMONG_MANY))


def may_name(column: str, values: Sequence[Any], has_crowd: ArrayLike, levels: float) -> Mask:
    """Return which levels may be saved, given which of them a crowd has.

    An email address or a phone number never may. The column's name can only withhold more.
    """
    names_people = levels > 2 and names_individuals(column)

    def is_allowed(value: Any, is_shared: bool) -> bool:
        if not isinstance(value, str) and value in (None, 0, 1):
            return True
        if not is_shared or re.search(_CONTACT, str(value)):
            return False
        return not names_people or re.match(PLACEHOLDER, str(value)) is not None

    return np.array(list(map(is_allowed, values, np.asarray(has_crowd).tolist())), bool)


def may_learn(column: str, texts: pl.Series, rows: ArrayLike) -> Mask:
    """Return which of a column's distinct levels a model may keep a short hash of.

    A model needs more than a profile names, so a level needs no share of the rows. Anyone can test
    a guess against a hash, so a personal column is not learned at all.
    """
    is_personal = texts.str.contains(_CONTACT).fill_null(False)
    if len(texts) > 2 and proposes_person(column):
        is_personal = ~texts.str.contains(PLACEHOLDER).fill_null(True)
    return np.asarray(are_common(rows, len(texts)) & ~is_personal.to_numpy())


def short_hashes(texts: pl.Series) -> pl.Series:
    return pl.Series("key", hashed(texts.to_frame("text"), ["text"], 0) >> 40, pl.UInt32)


def buckets_of(levels: Sequence[Any]) -> Ints:
    """Return the hash bucket of each level. A number has the same one in every dtype."""
    texts = [each if type(each) is str else _as_text(each) for each in levels]
    frame = pl.DataFrame({"text": texts}, {"text": pl.String})
    return (hashed(frame, ["text"], "buckets") % BUCKETS).astype(np.int64)


def _as_text(level: Any) -> str:
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)


def blurred(
    values: Floats, quantiles: Callable[[Floats], Floats], ranks: Floats, rows: float, unit: float
) -> Floats:
    """Round some of a column's values to a local grid.

    ``ranks`` has two lines: the shares of the rows below each value, and up to it. The least and
    the greatest are rounded outward, so that the range still holds every row. The column's
    values are multiples of ``unit``, and one that stands apart loses that last digit.
    """

    def span(reach: float) -> Floats:
        """Return how far each value is from the nearer of the two quantiles at this reach."""
        spans = np.full(len(values), np.inf)
        for others in (ranks[0] - reach, ranks[1] + reach):
            away = np.abs(quantiles(others) - values)
            is_known = (others >= 0) & (others <= 1) & (away > 0)
            spans = np.where(is_known, np.minimum(spans, away), spans)
        return np.where(np.isfinite(spans), spans, most - least or np.inf)

    least, most = quantiles(np.array([0.0, 1.0]))
    crowd = CROWD / max(rows, 1)
    steps = np.minimum(span(max(_NEARBY_SHARE, crowd)), np.abs(values)) / 10
    is_end = (values <= least) | (values >= most)
    # Rounding moves an inner value by up to 5 units, and must not carry it past a crowd.
    stands_apart = span(crowd) >= np.where(is_end, 2, 5) * unit
    steps = np.maximum(steps, stands_apart * np.minimum(10 * unit, np.abs(values)))
    ways = np.select(
        [least == most, values <= least, values >= most],
        [ROUND_HALF_EVEN, ROUND_FLOOR, ROUND_CEILING],
        ROUND_HALF_EVEN,
    )
    return np.array(list(map(on_grid, values.tolist(), steps.tolist(), ways.tolist())), float)


def unit_of(values: Floats) -> float:
    """Return the largest power of ten of which all these finite values are multiples."""
    digits = (Decimal(repr(each)).normalize().as_tuple() for each in values.tolist() if each)
    return float(Decimal(1).scaleb(min((int(each.exponent) for each in digits), default=0)))


def on_grid(value: float, most_step: float, way: str = ROUND_HALF_EVEN) -> float:
    """Round to the largest power of ten that is within ``most_step``."""
    power = math.floor(math.log10(max(most_step, 1e-300)))
    return float(Decimal(repr(value)).scaleb(-power).to_integral_value(way).scaleb(power)) + 0.0
