"""Turn recipes into rows. Every strategy's new rows are made here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns import provenance
from imbalance_plugin.columns.bins import Bins
from imbalance_plugin.columns.dtypes import as_matrix
from imbalance_plugin.columns.reading import Reading, Readings
from imbalance_plugin.neighbors.encoding import Encoding
from imbalance_plugin.resample.moves import Number, moved
from imbalance_plugin.table.names import series

Columns = Iterator[tuple[str, pl.Series]]

_ROUNDING = 1e-6


@dataclass(frozen=True)
class Builder:
    """Makes new rows from ``parents``.

    ``bounds`` has the least and greatest values of the whole input, to which new numbers are
    clipped. It is None where all lie between their parents anyway. ``binned_target`` describes a
    target that is blended too.
    """

    parents: pl.DataFrame
    encoding: Encoding
    readings: Readings
    bounds: pl.DataFrame | None
    binned_target: tuple[Bins, Reading] | None

    def rows(self, recipes: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
        """Build these columns of one batch. What a recipe does not change is its source's."""
        wanted = set(columns)
        made = provenance.of_new_rows(self.parents, recipes)
        if "step" in recipes or "offsets" in recipes:
            numbers = [number for number in self._numbers if number.name in wanted]
            made.update(moved(self.parents, recipes, numbers))
        if "step" in recipes or "donors" in recipes:
            made.update(self._categories(recipes, wanted))
        if "step" in recipes:
            made.update(self._blended_target(recipes, wanted))
        if carried := [name for name in columns if name not in made]:
            made |= self.parents[carried][recipes["source"]].to_dict()
        return pl.DataFrame({name: made[name] for name in columns})

    @cached_property
    def _numbers(self) -> list[Number]:
        return [
            Number(name, self.readings[name], places, self._bounds(name))
            for name, places in self.encoding.numbers.items()
        ]

    def _bounds(self, name: str) -> pl.Series | None:
        if self.readings[name].kind == "embedding":
            matrix = as_matrix(series(self.parents, name))
            return pl.Series(np.stack([np.fmin.reduce(matrix), np.fmax.reduce(matrix)]))
        return None if self.bounds is None or name not in self.bounds else series(self.bounds, name)

    def _categories(self, recipes: pl.DataFrame, wanted: set[str]) -> Columns:
        places = {name: i for i, name in enumerate(self.encoding.categories) if name in wanted}
        if not places:
            return
        nearer = recipes["source"]
        if "step" in recipes:
            nearer = recipes["neighbor"].zip_with(recipes["step"] > 0.5, nearer)
        if "donors" not in recipes:
            yield from self.parents[list(places)][nearer].to_dict().items()
            return
        donors = recipes["donors"].to_numpy(writable=True)
        if len(flags := self._flag_places) > 1:
            broken = np.flatnonzero(self._flag_rules.broken(donors[:, flags]))
            donors[broken[:, None], flags] = nearer.to_numpy()[broken, None]
        for name, place in places.items():
            yield name, series(self.parents, name).gather(donors[:, place])

    @cached_property
    def _flag_places(self) -> list[int]:
        return [i for i, name in enumerate(self.encoding.categories) if name in self.encoding.flags]

    @cached_property
    def _flag_rules(self) -> FlagRules:
        columns = [series(self.parents, self.encoding.categories[i]) for i in self._flag_places]
        return FlagRules.of(np.column_stack([c.cast(pl.Float64).to_numpy() == 1 for c in columns]))

    def _blended_target(self, recipes: pl.DataFrame, wanted: set[str]) -> Columns:
        if self.binned_target is None or self.binned_target[0].column not in wanted:
            return
        bins, reading = self.binned_target
        own = series(self.parents, bins.column).gather(recipes["source"])
        parents, ends = self._finite_targets
        if ends.has_nulls():
            return
        ((_, made),) = moved(parents, recipes, [Number(bins.column, reading, range(1), ends)])
        # A step away from the neighbor, or toward one in another bin, can leave the source's bin.
        stays = (bins.numbers(made) == bins.numbers(own)).fill_null(False)
        yield bins.column, made.zip_with(stays, own)

    @cached_property
    def _finite_targets(self) -> tuple[pl.DataFrame, pl.Series]:
        """The parents' targets with null for an infinite one, and the least and the greatest."""
        assert self.binned_target is not None
        name = self.binned_target[0].column
        values = series(self.parents, name)
        if values.dtype.is_float():
            values = values.set(~values.is_finite().fill_null(False), None)
        return pl.DataFrame({name: values}), pl.concat([values.bottom_k(1), values.top_k(1)])


@dataclass(frozen=True)
class FlagRules:
    """What holds for the 0/1 columns of every parent, and so must hold for a new row.

    Some sums never change, as one-hot columns add up to 1. And some pairs are never both set,
    which is all that is left of that where one level was dropped.
    """

    flags: Mask
    fixed_sums: Floats
    exclusive: NDArray[np.float32]

    @classmethod
    def of(cls, flags: Mask) -> FlagRules:
        """Learn the rules from a line of flags for each parent."""
        rows = _with_one(flags)
        together = rows.T @ rows
        sizes, directions = np.linalg.eigh(together)
        exclusive = (together[:-1, :-1] == 0).astype(np.float32)
        return cls(flags, directions[:, sizes < _ROUNDING + 1e-14 * sizes[-1]], exclusive)

    def broken(self, donors: Ints) -> Mask:
        """Mark the new rows that break a rule, given the parent that each flag is taken from."""
        made = np.take_along_axis(self.flags, donors, axis=0)
        off = np.abs(_with_one(made) @ self.fixed_sums).max(axis=1, initial=0) > _ROUNDING
        return np.asarray(off | ((made @ self.exclusive > 0) & made).any(axis=1))


def _with_one(flags: Mask) -> Floats:
    return np.column_stack([flags, np.ones(len(flags))])
