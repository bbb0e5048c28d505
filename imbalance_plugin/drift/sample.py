"""A random sample of a table, stratified by period and class."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.values import (
    LARGEST_AVERAGED,
    as_floats,
    commonest_first,
    level_codes,
)
from imbalance_plugin.stats.design_effect import effective_size
from imbalance_plugin.table.names import series
from imbalance_plugin.table.ordering import stable_order

CODED_LEVELS = 11
"""A category's commonest levels get a code each. More would leave a table of two of them sparse."""


@dataclass(frozen=True, eq=False)
class PeriodSample:
    """A sample of each period and class, and of the whole table, which counts as period -1.

    Each row has a random ``key`` from 0 to 1. ``chances`` is a matrix of sampling probabilities, by
    period and class. The rows whose key is below such a probability are a uniform sample of that
    class in that period. Column 0 is for all of the period's rows.
    """

    rows: pl.DataFrame
    keys: Floats
    periods: Ints
    classes: Ints
    weights: Floats | None
    chances: Floats
    labels: tuple[Any, ...]
    categories: frozenset[str]
    target: str | None

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.rows.columns)}

    @cached_property
    def values(self) -> Floats:
        """A float matrix with a row for each column. Null is NaN, and levels are sorted codes."""
        lines = np.empty((self.rows.width, self.rows.height))
        for name, at in self.places.items():
            column = series(self.rows, name)
            if name in self.categories:
                lines[at] = level_codes(column, self._common_levels[name])
            else:
                lines[at] = as_floats(column).clip(-LARGEST_AVERAGED, LARGEST_AVERAGED)
        return lines

    def marks(self, name: str, level: Any) -> Mask:
        """Mark the rows in which this column has this level."""
        if level in (common := self._common_levels.get(name, [])):
            return np.asarray(self.values[self.places[name]] == common.index(level) + 1)
        return np.asarray(level_codes(series(self.rows, name), [level]) == 1)

    @cached_property
    def _common_levels(self) -> dict[str, list[Any]]:
        found, fair = {}, self.rows[self.fair()]
        for name in self.categories:
            counts = series(fair, name).alias("level").value_counts().iter_rows()
            common = commonest_first({x: count for x, count in counts if x is not None and x == x})
            found[name] = sorted(itertools.islice(common, CODED_LEVELS))
        return found

    @cached_property
    def is_category(self) -> Mask:
        return np.array([name in self.categories for name in self.places], bool)

    def fair(self, period: int = -1, number: int = 0) -> Ints:
        """Return the indices of a uniform sample of a period, or of the class ``number`` in it.

        They come in random order. Weighted rows are resampled systematically, so that the result
        needs no weights.
        """
        rows = self._by_period[period]
        rows = rows[self.keys[rows] < self.chances[period, number]]
        rows = rows[self.classes[rows] == number] if number else rows
        if self.weights is None or not len(rows):
            return np.asarray(rows)
        weights = self.weights[rows]
        size = round(effective_size(weights.sum(), (weights**2).sum()))
        marks = (np.arange(size) + 0.5) * weights.sum() / size
        return np.asarray(rows[weights.cumsum().searchsorted(marks)])

    @cached_property
    def _by_period(self) -> list[Ints]:
        shuffled = stable_order(self.keys)
        order = shuffled[np.argsort(self.periods[shuffled].astype(np.int16), kind="stable")]
        ends = self.periods[order].searchsorted(np.arange(len(self.chances)))
        return [*np.split(order, ends)[1:-1], shuffled]
