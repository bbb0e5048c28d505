"""Read a reference that is a cross-table: one row for each combination of values, with its count.

A weighted sample of 20 rows tells little, while a table of 20 cells may stand for a whole census.
So a cross-table is recognized by its layout, and is expanded into the rows that it counts. Every
test and every fit then sees the right amount of evidence.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from imbalance_plugin.columns.dtypes import is_measurable, is_number
from imbalance_plugin.columns.row_weights import WEIGHT, WeightOption, is_amount, weight_column
from imbalance_plugin.columns.schema.accumulators import MOST_VALUES
from imbalance_plugin.columns.values import as_floats
from imbalance_plugin.errors import ImbalanceError, listed
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.table.names import selected, series

# The most cells that a cross-table may have, and about the most rows that it is expanded to. This
# many rows put the standard error of any share under 0.16 points.
_MOST_ROWS = 100_000
_MOST_DIMENSIONS = 16  # One more column of two values would make over _MOST_ROWS cells.
_WELL_FILLED = 0.25  # A sample of 50 rows that fills this much of its grid nearly always repeats.
# A sample that is expected to have this many equal pairs has none once in 1,000 times.
_SURE_REPEATS = 7
_LEVEL_DECIMALS = 3  # A judgement: a level, such as a dose of 0.125, has no more decimals.
_COUNT_NAMES = ("count", "len", "n", "proportion", "share")  # As Polars and dplyr name them.
_PERCENT = range(98, 103)  # Whole numbers with such a total are rounded percentages.


def as_rows(reference: AnyFrame, weight: WeightOption, current: Collection[str]) -> AnyFrame:
    """Expand a cross-table into rows with the same weighted shares. Return other frames as given.

    ``current`` has the columns of the frame that is compared with it.
    """
    schema = reference.collect_schema()
    name = weight_column(schema, weight, None)
    if name is None:
        if weight is None:
            _refuse_unused_counts(reference, current)
        return reference
    if not _is_cross_table(reference, [name], current):
        return reference
    cells = reference.lazy().collect()
    counts = as_floats(series(cells, name))
    if not (pl.select(is_amount(pl.lit(pl.Series(counts))).all()).item() and counts.any()):
        return reference  # The later validation of the weights reports the problem.
    total = math.fsum(counts)
    are_counts = (counts == np.rint(counts)).all() and round(total) not in _PERCENT
    # Shares do not say how many rows they come from, so they are taken to be precise.
    wanted = counts if are_counts and total <= _MOST_ROWS else counts / total * _MOST_ROWS
    repeats = np.ceil(wanted).astype(np.int64)
    # Shuffle, since sorted rows would look like groups of related rows.
    places = np.random.default_rng(0).permutation(np.repeat(np.arange(cells.height), repeats))
    return cells[places].with_columns(pl.Series(name, counts[places] / repeats[places]))


def _refuse_unused_counts(reference: AnyFrame, current: Collection[str]) -> None:
    schema = reference.collect_schema()
    counts = [n for n in _COUNT_NAMES if n in schema and n not in current and is_number(schema[n])]
    if counts and _is_cross_table(reference, counts, current):
        raise ImbalanceError(
            f"reference= looks like a table of counts, but {listed(counts)} is not its weight, so "
            f"each combination would count once. Rename {counts[0]!r} to {WEIGHT!r}, or drop it."
        )


def _is_cross_table(reference: AnyFrame, counts: Sequence[str], current: Collection[str]) -> bool:
    """Try the columns that both frames have as the dimensions, and then all columns."""
    schema = reference.collect_schema()
    names = [name for name, dtype in schema.items() if name not in counts and is_measurable(dtype)]
    shared = tuple(name for name in names if name in current)
    return any(
        _are_dimensions(selected(reference, list(each)).lazy().head(_MOST_ROWS + 1).collect())
        for each in dict.fromkeys([shared, tuple(names)])
        if 0 < len(each) <= _MOST_DIMENSIONS
    )


def _are_dimensions(cells: pl.DataFrame) -> bool:
    """Return whether these columns are the dimensions of a cross-table.

    They must form a minimal unique key, in a grid so full that a sample would have had repeats.
    """
    rows = cells.height
    if not 1 < rows <= _MOST_ROWS:
        return False
    varying = [each.alias(str(at)) for at, each in enumerate(cells) if each.n_unique() > 1]
    filled = rows / math.prod(each.n_unique() for each in varying)
    if filled > 1 or (filled < _WELL_FILLED and filled * rows / 2 < _SURE_REPEATS):
        return False
    grid = pl.DataFrame(varying)
    if grid.n_unique() < rows:
        return False
    if grid.width == 1:
        return _are_levels(varying[0])
    # Every column must be needed. That rules out a panel, whose person and wave are a key alone.
    return all(grid.drop(name).n_unique() < rows for name in grid.columns)


def _are_levels(values: pl.Series) -> bool:
    """Return whether distinct values are levels, such as ages, and not measurements or times."""
    if not values.dtype.is_numeric():
        return not values.dtype.is_temporal()
    numbers = as_floats(values)
    numbers = numbers[np.isfinite(numbers)]
    if len(values) <= MOST_VALUES:  # The tolerance allows for levels that are stored as float32.
        return np.allclose(numbers, numbers.round(_LEVEL_DECIMALS), rtol=1e-7, atol=0)
    is_whole = len(numbers) and (numbers == np.rint(numbers)).all()
    return bool(is_whole and len(numbers) >= _WELL_FILLED * np.ptp(numbers))
