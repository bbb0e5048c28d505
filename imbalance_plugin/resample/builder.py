"""Turn recipes into rows. Every strategy's new rows are made here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.frames.columns import series
from imbalance_plugin.neighbors.encoding import Encoding
from imbalance_plugin.resample import blend_floats, provenance_columns
from imbalance_plugin.resample.blend_integers import IntegerColumn

Columns = Iterator[tuple[str, pl.Series]]


@dataclass(frozen=True)
class Builder:
    """Makes new rows from ``parents``.

    ``bounds`` has the least and greatest value of each numeric feature in the whole input, and
    new values are clipped to them. It is None where all lie between their parents anyway.
    """

    parents: pl.DataFrame
    encoding: Encoding
    bounds: pl.DataFrame | None

    def rows(self, recipes: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
        """Build these columns of one batch. What a recipe does not change is its source's."""
        made = provenance_columns.of_new_rows(self.parents, recipes)
        if "neighbor" in recipes:
            made.update(self._blended_numbers(recipes, set(columns)))
            made.update(self._blended_categories(recipes, set(columns)))
        elif "offsets" in recipes:
            made.update(self._shifted(recipes, set(columns)))
        if carried := [name for name in columns if name not in made]:
            made |= self.parents[carried][recipes["source"]].to_dict()
        return pl.DataFrame({name: made[name] for name in columns})

    def _blended_numbers(self, recipes: pl.DataFrame, wanted: set[str]) -> Columns:
        names = [name for name in self.encoding.numbers if name in wanted]
        parents, (source, neighbor) = self._used(names, recipes["source"], recipes["neighbor"])
        step = recipes["step"].to_numpy()
        reals = [values for values in parents.values() if values.dtype.is_float()]
        blended_reals = iter(blend_floats.blend(reals, source, neighbor, step))
        for name, values in parents.items():
            if values.dtype.is_float():
                made = blend_floats.as_series(next(blended_reals), values.dtype, self._bounds(name))
            else:
                made = IntegerColumn(values, self._bounds(name)).blend(source, neighbor, step)
            if (missing := _missing(values)).any():
                nearer = values.gather(np.where(step > 0.5, neighbor, source))
                made = nearer.zip_with(missing.gather(source) | missing.gather(neighbor), made)
            yield name, made

    def _blended_categories(self, recipes: pl.DataFrame, wanted: set[str]) -> Columns:
        places = {name: i for i, name in enumerate(self.encoding.categories) if name in wanted}
        if "donors" in recipes:
            for name, place in places.items():
                yield name, series(self.parents, name).gather(recipes["donors"].arr.get(place))
        elif places:
            nearer = recipes["neighbor"].zip_with(recipes["step"] > 0.5, recipes["source"])
            yield from self.parents[list(places)][nearer].to_dict().items()

    def _shifted(self, recipes: pl.DataFrame, wanted: set[str]) -> Columns:
        offsets = recipes["offsets"].to_numpy()
        places = {name: i for i, name in enumerate(self.encoding.numbers) if name in wanted}
        parents, (source,) = self._used(list(places), recipes["source"])
        reals = {
            places[name]: values for name, values in parents.items() if values.dtype.is_float()
        }
        shifted_reals = iter(
            blend_floats.shift([*reals.values()], source, offsets, np.array([*reals]))
        )
        for name, values in parents.items():
            if values.dtype.is_float():
                made = blend_floats.as_series(next(shifted_reals), values.dtype, self._bounds(name))
            else:
                made = IntegerColumn(values, self._bounds(name)).shift(
                    source, offsets[:, places[name]]
                )
            if (missing := _missing(values)).any():
                made = values.gather(source).zip_with(missing.gather(source), made)
            yield name, made

    def _used(self, names: list[str], *rows: pl.Series) -> tuple[dict[str, pl.Series], list[Ints]]:
        """Return these columns of just the parents in ``rows``, and ``rows`` renumbered to fit."""
        numbers = [part.to_numpy().astype(np.intp) for part in rows]
        parents = self.parents[names] if names else pl.DataFrame()
        if names and parents.height > len(rows[0]) // 8:
            is_used = np.zeros(parents.height, bool)
            for part in numbers:
                is_used[part] = True
            used = np.flatnonzero(is_used)
            renumbered = np.empty(parents.height, np.intp)
            renumbered[used] = np.arange(len(used))
            parents, numbers = parents[used], [renumbered[part] for part in numbers]
        return {name: series(parents, name) for name in names}, list(numbers)

    def _bounds(self, name: str) -> pl.Series | None:
        return None if self.bounds is None else series(self.bounds, name)


def _missing(values: pl.Series) -> pl.Series:
    """Mark the nulls. No value is invented for one: such a row takes a parent's value as it is."""
    return pl.Series(np.isnan(values.to_numpy())) if values.dtype.is_float() else values.is_null()
