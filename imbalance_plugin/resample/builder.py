"""Turn recipes into rows. Every strategy's new rows are made here."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from imbalance_plugin.neighbors.encoding import Encoding
from imbalance_plugin.resample import lineage
from imbalance_plugin.resample.arithmetic import Arithmetic, nearer
from imbalance_plugin.threads import parallel_map

_THREADED_ROWS = 10_000


class Builder:
    """Makes new rows from ``parents``. ``bounds`` has each number's least and greatest value."""

    def __init__(
        self, parents: pl.DataFrame, encoding: Encoding, bounds: pl.DataFrame | None
    ) -> None:
        self._parents = parents
        self._encoding = encoding
        self._bounds = bounds
        self._arithmetic: dict[str, Arithmetic] = {}

    def rows(self, recipes: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
        """Build these columns of one batch. What a recipe does not change is its source's."""
        made = lineage.of_new_rows(self._parents, recipes)
        if "neighbor" in recipes:
            made |= self._blended(recipes, columns)
        elif "offsets" in recipes:
            made |= self._shifted(recipes, columns)
        if carried := [name for name in columns if name not in made]:
            made |= self._parents[carried].gather(recipes["source"]).to_dict()
        return pl.DataFrame({name: made[name] for name in columns})

    def _blended(self, recipes: pl.DataFrame, columns: Sequence[str]) -> dict[str, pl.Series]:
        source = recipes["source"].to_numpy().astype(np.intp)
        neighbor = recipes["neighbor"].to_numpy().astype(np.intp)
        step = recipes["step"].to_numpy()
        parent = functools.cache(lambda: pl.Series(nearer(source, neighbor, step), dtype=pl.UInt32))
        categories = {name: place for place, name in enumerate(self._encoding.categories)}

        def blend(name: str) -> pl.Series:
            if name not in categories:
                return self._arithmetic_of(name).blend(source, neighbor, step)
            if "donors" in recipes:
                return self._parents[name].gather(recipes["donors"].arr.get(categories[name]))
            return self._parents[name].gather(parent())

        return _each(blend, [*self._encoding.numbers, *categories], columns, recipes.height)

    def _shifted(self, recipes: pl.DataFrame, columns: Sequence[str]) -> dict[str, pl.Series]:
        source = recipes["source"].to_numpy().astype(np.intp)
        offsets = dict(zip(self._encoding.numbers, recipes["offsets"].to_numpy().T, strict=True))

        def shift(name: str) -> pl.Series:
            return self._arithmetic_of(name).shift(source, offsets[name])

        return _each(shift, self._encoding.numbers, columns, recipes.height)

    def _arithmetic_of(self, name: str) -> Arithmetic:
        if name not in self._arithmetic:
            bounds = None if self._bounds is None else self._bounds[name]
            self._arithmetic[name] = Arithmetic.of(self._parents[name], bounds)
        return self._arithmetic[name]


def _each(
    make: Callable[[str], pl.Series], features: Sequence[str], wanted: Sequence[str], rows: int
) -> dict[str, pl.Series]:
    names = sorted(set(features).intersection(wanted))
    made = parallel_map(make, names) if rows >= _THREADED_ROWS else map(make, names)
    return dict(zip(names, made, strict=True))
