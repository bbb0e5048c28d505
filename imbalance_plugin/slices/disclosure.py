"""Make a slice fit for a report that may be saved, by the rule of `columns/privacy.py`.

A level is named only if a crowd has it. The end of a range that no crowd has is rounded, as any
other rare number is, and the slice is then counted with that end.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.columns.privacy import blurred, unit_of
from imbalance_plugin.columns.values import LARGEST_AVERAGED, as_floats
from imbalance_plugin.profile.crowds import Crowds
from imbalance_plugin.slices.conditions import Condition, Slice
from imbalance_plugin.slices.samples import WeightedRows
from imbalance_plugin.table.names import series

_UNIT_VALUES = 100  # So many values show a column's last digit.


@dataclass(frozen=True)
class Disclosure:
    """Judges the values of slices by the ``sample`` in which they were found.

    Values of the columns that are ``always_named``, such as labels and segments, are not judged.
    Those of columns that the user ``declared`` to be categories need no share of the rows.
    """

    sample: WeightedRows
    crowds: Crowds
    always_named: Collection[str | None] = ()
    declared: Collection[str] = ()

    def may_name(self, found: Slice) -> bool:
        return all(self._has_crowd(x, x.value) for x in found.conditions if x.test == "level")

    def rounded(self, found: Slice) -> Slice:
        return Slice(tuple(map(self._rounded, found.conditions)))

    def _has_crowd(self, condition: Condition, value: Any) -> bool:
        name, rows, weights = condition.column, self.sample.rows, self.sample.weights
        if name in self.always_named:
            return True
        holds = Slice((Condition(name, condition.dtype, "level", value),)).holds_in(rows)
        is_exempt = name in self.declared or condition.test == "range"
        share = 1 if is_exempt else weights[holds].sum() / weights.sum()
        values = series(rows, name).filter(holds).head(1)
        return bool(holds.any() and self.crowds.may_name(name, values, [holds.sum()], share)[0])

    def _rounded(self, condition: Condition) -> Condition:
        # The cuts of times already lie on whole days, hours, minutes or seconds.
        is_number = condition.dtype.is_numeric() or condition.dtype == pl.Date
        if condition.test != "range" or not is_number:
            return condition
        low, high = (
            end if end is None or self._has_crowd(condition, end) else self._blurred(condition, end)
            for end in (condition.low, condition.high)
        )
        return replace(condition, low=low, high=high)

    def _blurred(self, condition: Condition, end: Any) -> Any:
        numbers = as_floats(series(self.sample.rows, condition.column))
        numbers = np.sort(numbers[np.abs(numbers) < LARGEST_AVERAGED])
        value = as_floats(pl.Series([end], dtype=condition.dtype))
        if not (len(numbers) and np.abs(value[0]) < LARGEST_AVERAGED):
            return end
        ranks = np.array([numbers.searchsorted(value, side) for side in ("left", "right")])
        grid = blurred(
            value,
            lambda shares: numbers[(shares.clip(0, 1) * (len(numbers) - 1)).astype(np.int64)],
            ranks / len(numbers),
            len(numbers),
            unit_of(numbers[:: len(numbers) // _UNIT_VALUES + 1]),
        )
        is_whole = condition.dtype.is_integer() or condition.dtype == pl.Date
        ends = pl.Series([round(grid[0])], dtype=pl.Int128) if is_whole else pl.Series(grid)
        ends = ends.cast(pl.Int32) if condition.dtype == pl.Date else ends
        # A value that is rounded past the end of its dtype's range is at that end, and stays.
        return ends.cast(condition.dtype, strict=False).fill_null(end).item()
