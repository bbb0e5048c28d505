"""Constraint repair: make interpolated rows satisfy the rules between columns.

A new row that violates a constraint takes that constraint's columns from its nearer parent, and
then satisfies it because that real row does. For a formula, the result is first recomputed from the
new terms, which keeps the row from becoming a duplicate.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.bins import Bins
from imbalance_plugin.columns.rules.evidence import ColumnGetter, float_values
from imbalance_plugin.columns.rules.formulas import Formula
from imbalance_plugin.columns.rules.user_rules import UserRule
from imbalance_plugin.resample.interpolation import NumericColumn, fitted_to_domain
from imbalance_plugin.table.names import series

# Sums of flags are whole numbers, so anything this small is the error of floats.
_ROUNDING = 1e-6


class RowConstraint(Protocol):
    """A condition on each new row."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that a violating row takes from its nearer parent."""

    def holds(self, column: ColumnGetter, /) -> Mask:
        """Mark the rows that satisfy the constraint."""


class NewRows:
    """Some columns of a batch of new rows, which `repair` changes.

    ``nearer`` has the position in ``parents`` of each row's nearer parent. The ``computed`` columns
    were interpolated or chosen by a vote, and all others are already that parent's.
    """

    def __init__(
        self, columns: dict[str, pl.Series], computed: set[str], parents: pl.DataFrame, nearer: Ints
    ) -> None:
        self.columns = columns
        self._parents, self._nearer = parents, pl.Series(nearer, dtype=pl.get_index_type())
        self._is_computed = {name: np.ones(len(nearer), bool) for name in computed}
        self._floats: dict[str, Floats] = {}

    def repair(
        self,
        learned: Sequence[RowConstraint],
        others: Sequence[RowConstraint],
        numbers: Mapping[str, NumericColumn],
    ) -> None:
        """Enforce all constraints. ``numbers`` are the columns that a formula may recompute."""
        formulas = [
            each for each in learned if isinstance(each, Formula) and each.result in numbers
        ]
        if formulas:
            self._revert_violations([each for each in learned if not isinstance(each, Formula)])
            # One formula's result can be a term of another, so make up to three passes. Longer
            # chains are left to the reverting below. Exact formulas come last, so that they hold.
            formulas.sort(key=lambda formula: not formula.tolerance)
            for formula in formulas * min(len(formulas), 3):
                self._recompute(formula, numbers[formula.result])
        self._revert_violations([*learned, *others])

    def of_parent(self, name: str) -> pl.Series:
        """Return the value that each row's nearer parent has in this column."""
        return series(self._parents, name)[self._nearer]

    def _floats_of(self, name: str) -> Floats:
        if name not in self._floats:
            self._floats[name] = float_values(self.columns[name])
        return self._floats[name]

    def _revert_violations(self, constraints: Sequence[RowConstraint]) -> None:
        """Revert violating cells to the nearer parent's values, until nothing changes.

        Repairing one constraint can violate another. The loop still ends, because each cell is
        reverted at most once.
        """
        changed = set(self._is_computed)
        while waiting := [
            constraint for constraint in constraints if changed.intersection(constraint.columns)
        ]:
            changed = set()
            for constraint in waiting:
                violated = ~constraint.holds(self._floats_of)
                if not violated.any():
                    continue
                for name in self._is_computed.keys() & constraint.columns:
                    if (rows := violated & self._is_computed[name]).any():
                        self._put(name, self.of_parent(name), rows)
                        self._is_computed[name] &= ~rows
                        changed.add(name)

    def _recompute(self, formula: Formula, number: NumericColumn) -> None:
        """Compute a formula's result from its terms, in the rows where it fits the domain."""
        name = formula.result
        is_computed = self._is_computed.setdefault(name, np.ones(len(self._nearer), bool))
        of_parent = self.of_parent(name)
        values, fits = fitted_to_domain(
            formula.value(self._floats_of), of_parent, number, formula.is_exact
        )
        # Where every term equals the parent's, keep the parent's result, which is exact.
        is_unchanged = np.all(
            [self._floats_of(x) == float_values(self.of_parent(x)) for x in formula.terms], axis=0
        )
        self._put(name, of_parent.zip_with(pl.Series(is_unchanged), values), fits & is_computed)

    def _put(self, name: str, values: pl.Series, rows: Mask) -> None:
        self.columns[name] = values.zip_with(pl.Series(rows), self.columns[name])
        self._floats.pop(name, None)


@dataclass(frozen=True)
class UserConstraint:
    """A rule from ``rules=``. It ``applies`` only to the new rows whose parents satisfy it."""

    columns: tuple[str, ...]
    rule: UserRule
    new_rows: NewRows
    applies: Mask

    def holds(self, _: ColumnGetter) -> Mask:
        return self.rule.holds(pl.DataFrame(self.new_rows.columns)) | ~self.applies


@dataclass(frozen=True)
class SameBin:
    """The constraint that a numeric target stays in the bin of its nearer parent.

    A step away from the neighbor, or toward a neighbor in another bin, could leave it.
    """

    bins: Bins
    new_rows: NewRows

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.bins.column,)

    def holds(self, _: ColumnGetter) -> Mask:
        made = self.new_rows.columns[self.bins.column]
        of_parent = self.new_rows.of_parent(self.bins.column)
        return (self.bins.numbers(made) == self.bins.numbers(of_parent)).fill_null(False).to_numpy()


@dataclass(frozen=True)
class FlagConstraint:
    """Keeps one-hot columns valid when each 0/1 column is chosen by a vote of its own.

    ``fixed_sums`` has the coefficients of each linear equation that every parent obeys, as one-hot
    columns add up to 1.
    ``exclusive`` marks the pairs that are never both set, which is all that remains of that rule if
    one level was dropped.
    """

    columns: tuple[str, ...]
    fixed_sums: Floats
    exclusive: NDArray[np.float32]

    @classmethod
    def of(cls, parents: pl.DataFrame, flags: Sequence[str]) -> FlagConstraint:
        rows = _with_intercept(
            np.column_stack([float_values(series(parents, name)) == 1 for name in flags])
        )
        together = rows.T @ rows
        exclusive = (together[:-1, :-1] == 0).astype(np.float32)
        # An eigenvector whose eigenvalue is 0 is a linear equation that every parent satisfies.
        eigenvalues, eigenvectors = np.linalg.eigh(together)
        is_zero = eigenvalues < _ROUNDING + 1e-14 * eigenvalues[-1]
        return cls(tuple(flags), eigenvectors[:, is_zero], exclusive)

    def holds(self, column: ColumnGetter) -> Mask:
        made = np.column_stack([column(name) == 1 for name in self.columns])
        off = np.abs(_with_intercept(made) @ self.fixed_sums).max(axis=1, initial=0) > _ROUNDING
        return np.asarray(~off & ~((made @ self.exclusive > 0) & made).any(axis=1))


def _with_intercept(flags: Mask) -> Floats:
    return np.column_stack([flags, np.ones(len(flags))])
