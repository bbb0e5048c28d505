"""Build the new rows of every strategy, from their recipes.

A *recipe* (see `edits`) names the real rows that a new row is made from, its *parents*. The new row
starts as a copy of the nearer parent. Its numeric features are then interpolated, and the row is
repaired to satisfy the rules of its class.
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
from imbalance_plugin.columns.rules.discovery import RuleSet
from imbalance_plugin.columns.rules.domains import Domain
from imbalance_plugin.columns.rules.user_rules import UserRule
from imbalance_plugin.columns.schema.inference import InferredColumn
from imbalance_plugin.neighbors.encoding import Encoding
from imbalance_plugin.resample.edits import nearer_parents
from imbalance_plugin.resample.interpolation import NumericColumn, from_float_values, new_numbers
from imbalance_plugin.resample.repair import (
    FlagConstraint,
    NewRows,
    RowConstraint,
    SameBin,
    UserConstraint,
)
from imbalance_plugin.table.names import series


@dataclass(frozen=True)
class Builder:
    """Builds new rows from ``parents``. Given nothing else, it can only duplicate them.

    Attributes
    ----------
    strata
        The stratum of each parent.
    set_numbers
        The index in ``rule_sets`` of each stratum's rules.
    strata_columns
        The target and the ``by`` columns. They always come from the source row.
    bounds
        The least and greatest values of the whole input, to which new numbers are clipped. It is
        None if every new row lies between its parents.
    bins
        The bins of a numeric target, which is interpolated too.
    user_rules
        Each rule from ``rules=``, with a mask of the parents that satisfy it.
    """

    parents: pl.DataFrame
    encoding: Encoding | None = None
    inferred: Mapping[str, InferredColumn] = field(default_factory=dict)
    strata: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    set_numbers: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    rule_sets: Sequence[RuleSet] = ()
    strata_columns: tuple[str, ...] = ()
    bounds: pl.DataFrame | None = None
    bins: Bins | None = None
    user_rules: Sequence[tuple[UserRule, Mask]] = ()

    def rows(self, recipes: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
        """Build these columns of one batch of recipes."""
        if self.encoding is None or recipes.width == 1:
            made = self.parents[list(columns)][recipes["source"]].to_dict()
            made |= provenance.of_new_rows(self.parents, recipes[["source"]])
            return pl.DataFrame({name: made[name] for name in columns})
        if len(self.rule_sets) == 1:
            return self._synthetic(recipes, columns, 0)
        set_numbers = self.set_numbers[self.strata[recipes["source"].to_numpy()]]
        rows = pl.concat(
            self._synthetic(recipes.filter(set_numbers == set_number), columns, set_number)
            for set_number in np.unique(set_numbers).tolist()
        )
        if (np.diff(set_numbers) >= 0).all():
            return rows
        places: Ints = set_numbers.argsort(kind="stable").argsort()
        return rows[places]

    @property
    def free_columns(self) -> list[str]:
        """The continuous features that no closed set or learned relation restricts."""
        restricted = {
            name
            for rule_set in self.rule_sets
            for name in (
                *rule_set.inherited,
                *(name for each in rule_set.constraints for name in each.columns),
                *(name for name, each in rule_set.domains.items() if each.closed_set is not None),
            )
        }
        names = self.encoding.numbers if self.encoding else ()
        return [n for n in names if self.inferred[n].kind == "continuous" and n not in restricted]

    def _synthetic(
        self, recipes: pl.DataFrame, columns: Sequence[str], set_number: int
    ) -> pl.DataFrame:
        """Build the rows of recipes that share one rule set."""
        rule_set, numbers = self.rule_sets[set_number], self._numbers[set_number]
        constraints: list[RowConstraint] = list(rule_set.constraints)
        if "donors" in recipes:
            constraints += self._flag_constraints
        constrained = {name for constraint in constraints for name in constraint.columns}
        constrained.update(*(rule.visible for rule, _ in self.user_rules))
        # A repair needs all constrained columns, or a query's projection would change the values.
        needs_repair = bool(constrained.intersection(columns))
        wanted = dict.fromkeys([*columns, *(constrained if needs_repair else ())])
        nearer = functools.cache(functools.partial(nearer_parents, recipes, self.strata))

        made = self._voted(recipes, [name for name in wanted if name not in rule_set.inherited])
        if "step" in recipes or "offsets" in recipes:
            changing = [number for name, number in numbers.items() if name in wanted]
            made |= new_numbers(self.parents, recipes, changing, nearer)
        computed = set(made)
        made |= provenance.of_new_rows(self.parents, recipes)
        if own := [name for name in self.strata_columns if name in wanted and name not in made]:
            made |= self.parents[own][recipes["source"]].to_dict()
        if others := [name for name in wanted if name not in made]:
            made |= self.parents[others][nearer()].to_dict()

        binned = self.bins if self.bins and self.bins.column in wanted else None
        if binned or needs_repair:
            new_rows = NewRows(
                {name: made[name].alias("") for name in wanted}, computed, self.parents, nearer()
            )
            bin_constraints: list[RowConstraint] = [SameBin(binned, new_rows)] if binned else []
            if needs_repair:
                unlearned = [*bin_constraints, *self._user_constraints(recipes, new_rows)]
                new_rows.repair(constraints, unlearned, numbers)
            else:
                new_rows.repair([], bin_constraints, numbers)
            made = new_rows.columns
        return pl.DataFrame({name: made[name] for name in columns})

    def _voted(self, recipes: pl.DataFrame, names: Sequence[str]) -> dict[str, pl.Series]:
        """Return the categories that a vote chose. A *donor* is a row with the winning level."""
        if self.encoding is None or "donors" not in recipes:
            return {}
        donors, wanted = recipes["donors"].to_numpy(), set(names)
        return {
            name: series(self.parents, name).gather(donors[:, place])
            for place, name in enumerate(self.encoding.categories)
            if name in wanted
        }

    def _user_constraints(self, recipes: pl.DataFrame, new_rows: NewRows) -> list[RowConstraint]:
        """Return two constraints for each of the user's rules.

        The first reverts the columns that the rule names. If that is not enough, as with a
        selector, the second reverts all columns.
        """
        parents = [recipes[name].to_numpy() for name in ("source", "neighbor") if name in recipes]
        return [
            UserConstraint(columns, rule, new_rows, applies)
            for rule, satisfied in self.user_rules
            for applies in [np.logical_and.reduce([satisfied[rows] for rows in parents])]
            for columns in (rule.named, rule.visible)
        ]

    @cached_property
    def _flag_constraints(self) -> list[FlagConstraint]:
        assert self.encoding is not None
        flags = [name for name in self.encoding.categories if name in self.encoding.flags]
        return [FlagConstraint.of(self.parents, flags)] if len(flags) > 1 else []

    @cached_property
    def _numbers(self) -> list[dict[str, NumericColumn]]:
        """The columns whose values are computed, for each rule set."""
        assert self.encoding is not None
        places = {**self.encoding.numbers, **({self.bins.column: None} if self.bins else {})}
        return [
            {
                name: NumericColumn(
                    name, self.inferred[name], domain, places[name], self._bounds(name, domain)
                )
                for name in places
                if name not in rule_set.inherited
                for domain in [rule_set.domains.get(name, Domain())]
            }
            for rule_set in self.rule_sets
        ]

    def _bounds(self, name: str, domain: Domain) -> pl.Series | None:
        """Return the least and greatest value that a new row may have, if it could exceed them."""
        if self.inferred[name].kind == "embedding":
            matrix = as_matrix(series(self.parents, name))
            return pl.Series(np.stack([np.fmin.reduce(matrix), np.fmax.reduce(matrix)]))
        if self.bounds is not None and name in self.bounds:
            ends = series(self.bounds, name)
        elif domain.grid or (self.bins and name == self.bins.column):
            ends = _finite_ends(series(self.parents, name))
        else:
            return None
        if len(ends) < 2:
            return None
        if not (is_set := np.isfinite(domain.ordinary_range)).any():
            return ends
        ordinary = from_float_values(np.array(domain.ordinary_range), ends.dtype)
        return ordinary.zip_with(pl.Series(is_set), ends)


def _finite_ends(values: pl.Series) -> pl.Series:
    """Return the least and the greatest finite value, or no values if there is none."""
    if values.dtype.is_float() and not (is_finite := np.isfinite(values.to_numpy())).all():
        values = values.filter(is_finite)
    places = [place for place in (values.arg_min(), values.arg_max()) if place is not None]
    return values[np.array(places, np.int64)]
