"""How far the rows of one ``group`` agree in a column, so that a test does not count them twice."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array, Floats
from imbalance_plugin.frames.design_effect import design_effect, level_clustering, mean_correlation
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.profile.numbers import LARGEST_AVERAGED

_DIGITS = 6


@dataclass(frozen=True)
class Clustering:
    """The makings of a column's design effects. By default, rows are independent.

    Attributes
    ----------
    group_size
        The size of the average row's group.
    correlation
        How alike two rows of a group are, from 0 to 1.
    by_level
        The same for each level, null included. A level that is not here has ``correlation``.
    """

    group_size: float = 1.0
    correlation: float = 0.0
    by_level: Mapping[Any, float] = field(default_factory=dict)

    @classmethod
    def of_levels(
        cls, frame: AnyFrame, key: pl.Expr, group: Sequence[str], levels: list[Any], rows: int
    ) -> Clustering:
        size, found = level_clustering(frame, key, group, levels, rows)
        by_level = dict(zip(levels, found.round(_DIGITS).tolist(), strict=True))
        return cls(max(size, 1.0), max(by_level.values()), by_level)

    @property
    def design_effect(self) -> float:
        return float(design_effect(self.group_size, self.correlation))

    def design_effects(self, levels: Sequence[Any]) -> Array:
        return design_effect(self.group_size, self.correlations(levels))

    def correlations(self, levels: Sequence[Any]) -> Array:
        return np.array([self.by_level.get(level, self.correlation) for level in levels])

    def joined(self, other: Clustering, part: float) -> Clustering:
        """Stand for two tables, of which the ``other`` has this part of the rows."""
        if not self.by_level and not other.by_level:
            return self
        # They may share all their groups, so take the largest size that this could give.
        reach = math.sqrt((1 - part) * self.group_size) + math.sqrt(part * other.group_size)
        levels = list({**self.by_level, **other.by_level})
        found = (1 - part) * self.correlations(levels) + part * other.correlations(levels)
        return Clustering(
            max(reach**2, 1.0),
            round((1 - part) * self.correlation + part * other.correlation, _DIGITS),
            dict(zip(levels, found.round(_DIGITS).tolist(), strict=True)),
        )


def correlation_of_numbers(numbers: Floats, groups: Array) -> float:
    """Return the highest correlation among the values' own, and those of lying below a quartile."""
    finite = np.abs(numbers) < LARGEST_AVERAGED
    numbers, groups = numbers[finite], groups[finite]
    if not len(numbers):
        return 1.0
    views = [numbers, *(numbers <= cut for cut in np.quantile(numbers, [0.25, 0.5, 0.75]))]
    found = [mean_correlation(view, groups) for view in views if view.min() != view.max()]
    return round(max(found, default=1.0), _DIGITS)
