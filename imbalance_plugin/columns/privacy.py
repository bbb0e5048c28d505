"""The one rule for which of a column's values a saved profile, report or model may hold.

Labels and segments are always named, and never come here. A model names no level at all: it knows
those that `are_common` among few by a short hash, which very many other values share.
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

from imbalance_plugin.arrays import Floats, Mask
from imbalance_plugin.columns.texts import PLACEHOLDER
from imbalance_plugin.columns.words import names_individuals
from imbalance_plugin.table.hashing import hashed

MANY_LEVELS = 50

_ROWS, _ROWS_AMONG_FEW = 20, 5
_CONTACT = re.compile(r"\S@\S|^\+\d[\d ()-]{8,}$")
# A rare number is rounded to a tenth of the span of the next so many rows, on its denser side.
# It keeps two digits at least.
_NEARBY_SHARE, _NEARBY_ROWS = 0.05, 5


def are_common(rows: ArrayLike, levels: float) -> Mask:
    """Tell which values are shared widely enough, given their rows and the number of levels."""
    least = _ROWS_AMONG_FEW if levels <= MANY_LEVELS else _ROWS
    return np.asarray(np.asarray(rows) >= least * (1 - 1e-6))


def may_name(column: str, values: Sequence[Any], rows: ArrayLike, levels: float) -> Mask:
    """Tell which levels may be saved: the common ones, and never one that is a person's."""
    is_own = levels > 2 and names_individuals(column)
    is_harmless = [not isinstance(each, str) and each in (None, 0, 1) for each in values]
    is_personal = [
        bool(_CONTACT.search(str(each))) or (is_own and not re.match(PLACEHOLDER, str(each)))
        for each in values
    ]
    is_shared = are_common(rows, levels) & ~np.array(is_personal, bool)
    return np.asarray(np.array(is_harmless, bool) | is_shared)


def short_hashes(texts: pl.Series) -> pl.Series:
    return pl.Series("key", hashed(texts.to_frame("text"), ["text"], 0) >> 40, pl.UInt32)


def blurred(
    values: Floats, quantiles: Callable[[Floats], Floats], ranks: Floats, rows: float
) -> Floats:
    """Round some of a column's values, which have these ``ranks`` from 0 to 1, to a local grid.

    The least and the greatest are rounded outward, so that the range still holds every row.
    """
    reach = max(_NEARBY_SHARE, _NEARBY_ROWS / max(rows, 1))
    spans = np.full(len(values), np.inf)
    for others in (ranks - reach, ranks + reach):
        away = np.abs(quantiles(others) - values)
        spans = np.where((others >= 0) & (others <= 1) & (away > 0), np.minimum(spans, away), spans)
    least, most = quantiles(np.array([0.0, 1.0]))
    spans = np.minimum(np.where(np.isfinite(spans), spans, most - least or np.inf), np.abs(values))
    ways = np.select(
        [least == most, values <= least, values >= most],
        [ROUND_HALF_EVEN, ROUND_FLOOR, ROUND_CEILING],
        ROUND_HALF_EVEN,
    )
    return np.array(
        list(map(on_grid, values.tolist(), (spans / 10).tolist(), ways.tolist())), float
    )


def on_grid(value: float, most_step: float, way: str = ROUND_HALF_EVEN) -> float:
    """Round to the largest power of ten that is within ``most_step``."""
    power = math.floor(math.log10(max(most_step, 1e-300)))
    return float(Decimal(repr(value)).scaleb(-power).to_integral_value(way).scaleb(power)) + 0.0
