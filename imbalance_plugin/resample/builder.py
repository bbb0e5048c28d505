"""Turn recipes into rows. Every strategy's new rows are made here.

A new row is its nearer parent with some numbers moved, as far as the rules of its class allow.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints, Mask
from imbalance_plugin.columns import provenance
from imbalance_plugin.columns.bins import Bins
from imbalance_plugin.columns.dtypes import as_matrix
from imbalance_plugin.columns.rules.discovery import Rulebook
from imbalance_plugin.columns.rules.domains import ValueRule
from imbalance_plugin.columns.rules.user_rules import GivenRule
from imbalance_plugin.columns.schema.inference import InferredColumn
from imbalance_plugin.neighbors.encoding import Encoding
from imbalance_plugin.resample.edits import nearer_parents
from imbalance_plugin.resample.interpolation import Number, from_line, moved
from imbalance_plugin.resample.repair import Asked, Check, Draft, FlagRules, SameBin
from imbalance_plugin.table.names import series


@dataclass(frozen=True)
class Builder:
    """Makes new rows from ``parents``. With only those, it makes copies.

    Attributes
    ----------
    strata, books
        The stratum of each parent, and the place of each stratum's rules in ``rulebooks``.
    of_source
        The columns of the strata, in which the source stands in for the nearer parent.
    bounds
        The least and greatest values of the whole input, to which new numbers are clipped. It is
        None where all lie between their parents anyway.
    bins
        Those of a target that is blended too.
    given
        Each of the user's rules, and which parents keep it.
    """

    parents: pl.DataFrame
    encoding: Encoding | None = None
    readings: Mapping[str, InferredColumn] = field(default_factory=dict)
    strata: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    books: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    rulebooks: Sequence[Rulebook] = ()
    of_source: tuple[str, ...] = ()
    bounds: pl.DataFrame | None = None
    bins: Bins | None = None
    given: Sequence[tuple[GivenRule, Mask]] = ()

    def rows(self, recipes: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
        """Build these columns of one batch."""
        if self.encoding is None or recipes.width == 1:
            made = self.parents[list(columns)][recipes["source"]].to_dict()
            made |= provenance.of_new_rows(self.parents, recipes[["source"]])
            return pl.DataFrame({name: made[name] for name in columns})
        if len(self.rulebooks) == 1:
            return self._synthetic(recipes, columns, 0)
        books = self.books[self.strata[recipes["source"].to_numpy()]]
        rows = pl.concat(
            self._synthetic(recipes.filter(books == book), columns, book)
            for book in np.unique(books).tolist()
        )
        if (np.diff(books) >= 0).all():
            return rows
        places: Ints = books.argsort(kind="stable").argsort()
        return rows[places]

    def _synthetic(self, recipes: pl.DataFrame, columns: Sequence[str], book: int) -> pl.DataFrame:
        rulebook, numbers = self.rulebooks[book], self._numbers[book]
        checks: list[Check] = [*rulebook.checks, *(self._flag_rules if "donors" in recipes else ())]
        tied = {name for check in checks for name in check.columns}
        tied.update(*(rule.visible for rule, _ in self.given))
        # Which columns a query asks for must not change their values.
        wanted = dict.fromkeys([*columns, *(tied if tied.intersection(columns) else ())])
        nearer = functools.cache(functools.partial(nearer_parents, recipes, self.strata))

        made = self._voted(recipes, [name for name in wanted if name not in rulebook.held])
        if "step" in recipes or "offsets" in recipes:
            moving = [number for name, number in numbers.items() if name in wanted]
            made |= moved(self.parents, recipes, moving, nearer)
        loose = set(made)
        made |= provenance.of_new_rows(self.parents, recipes)
        if own := [name for name in self.of_source if name in wanted and name not in made]:
            made |= self.parents[own][recipes["source"]].to_dict()
        if others := [name for name in wanted if name not in made]:
            made |= self.parents[others][nearer()].to_dict()

        binned = self.bins if self.bins and self.bins.column in wanted else None
        if binned or tied.intersection(columns):
            draft = Draft(
                {name: made[name].alias("") for name in wanted}, loose, self.parents, nearer()
            )
            own_checks: list[Check] = [SameBin(binned, draft)] if binned else []
            if tied.intersection(columns):
                draft.obey(checks, [*own_checks, *self._asked(recipes, draft)], numbers)
            else:
                draft.obey([], own_checks, numbers)
            made = draft.columns
        return pl.DataFrame({name: made[name] for name in columns})

    def _voted(self, recipes: pl.DataFrame, names: Sequence[str]) -> dict[str, pl.Series]:
        if self.encoding is None or "donors" not in recipes:
            return {}
        donors, wanted = recipes["donors"].to_numpy(), set(names)
        return {
            name: series(self.parents, name).gather(donors[:, place])
            for place, name in enumerate(self.encoding.categories)
            if name in wanted
        }

    def _asked(self, recipes: pl.DataFrame, draft: Draft) -> list[Check]:
        parents = [recipes[name].to_numpy() for name in ("source", "neighbor") if name in recipes]
        return [
            Asked(columns, rule, draft, np.logical_and.reduce([kept[rows] for rows in parents]))
            for rule, kept in self.given
            for columns in (rule.named, rule.visible)
        ]

    @cached_property
    def _flag_rules(self) -> list[FlagRules]:
        assert self.encoding is not None
        flags = [name for name in self.encoding.categories if name in self.encoding.flags]
        return [FlagRules.of(self.parents, flags)] if len(flags) > 1 else []

    @cached_property
    def _numbers(self) -> list[dict[str, Number]]:
        """The columns that move under each rulebook."""
        assert self.encoding is not None
        places = {**self.encoding.numbers, **({self.bins.column: None} if self.bins else {})}
        return [
            {
                name: Number(
                    name, self.readings[name], rule, places[name], self._bounds(name, rule)
                )
                for name in places
                if name not in rulebook.held
                for rule in [rulebook.values.get(name, ValueRule())]
            }
            for rulebook in self.rulebooks
        ]

    def _bounds(self, name: str, rule: ValueRule) -> pl.Series | None:
        if self.readings[name].kind == "embedding":
            matrix = as_matrix(series(self.parents, name))
            return pl.Series(np.stack([np.fmin.reduce(matrix), np.fmax.reduce(matrix)]))
        if self.bounds is not None and name in self.bounds:
            ends = series(self.bounds, name)
        elif rule.grid or (self.bins and name == self.bins.column):
            values = series(self.parents, name)
            values = values.filter(values.is_finite()) if values.dtype.is_float() else values
            ends = pl.concat([values.bottom_k(1), values.top_k(1)])
        else:
            return None
        if len(ends) < 2:
            return None
        if not (is_set := np.isfinite(rule.usual)).any():
            return ends
        return from_line(np.array(rule.usual), ends.dtype).zip_with(pl.Series(is_set), ends)
