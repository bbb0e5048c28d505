"""Decide from a sample of rows which of their values a report may name."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from imbalance_plugin.arrays import Array, Mask
from imbalance_plugin.columns.dtypes import is_measurable
from imbalance_plugin.columns.privacy import are_common, may_name
from imbalance_plugin.profile.entities import Entities, can_identify, keys_of
from imbalance_plugin.table.names import series


class Crowds:
    """The entities among some sampled ``rows`` of a table that has ``total`` rows."""

    def __init__(self, rows: pl.DataFrame, total: float, target: str | None) -> None:
        self._rows, self._total, self._target = rows, total, target

    def may_name(self, name: str, values: pl.Series, counts: ArrayLike, shares: ArrayLike) -> Mask:
        """Return which distinct values may be named, given their rows and shares of the table."""
        levels, keys = series(self._rows, name).n_unique(), self._keys[name]
        codes = np.zeros(len(keys), np.int64)
        for code, key in enumerate(keys_of(values), start=1):
            codes[keys == key] = code
        has_crowd = are_common(counts, levels, shares)
        if has_crowd.any():
            has_crowd &= self._entities.are_shared(name, codes, len(values))
        return may_name(name, values.to_list(), has_crowd, levels)

    @cached_property
    def _keys(self) -> dict[str, Array]:
        """A key for each value of each column, with the rows in a random order."""
        rows = self._rows.sample(fraction=1, shuffle=True, seed=0)
        names = [name for name, dtype in rows.schema.items() if is_measurable(dtype)]
        return {name: keys_of(series(rows, name)) for name in names if name != self._target}

    @cached_property
    def _entities(self) -> Entities:
        schema = self._rows.schema
        candidates = {name: schema[name] for name in self._keys if can_identify(schema[name])}
        return Entities(self._keys, candidates, self._total)
