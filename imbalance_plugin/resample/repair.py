"""Make new rows obey the rules between columns.

There is one remedy, whatever the rule. A new row that breaks it takes the rule's columns from its
nearer parent, and then it holds because a real row's does. A formula first tries to compute its
result anew, which keeps the row new.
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
from imbalance_plugin.columns.rules.evidence import Line, as_line
from imbalance_plugin.columns.rules.formulas import Formula
from imbalance_plugin.columns.rules.user_rules import GivenRule
from imbalance_plugin.resample.interpolation import Number, conformed
from imbalance_plugin.table.names import series

_ROUNDING = 1e-6


class Check(Protocol):
    @property
    def columns(self) -> tuple[str, ...]:
        """What a row that breaks the rule takes from its nearer parent."""

    def keeps(self, line: Line, /) -> Mask:
        """Mark the rows that keep the rule."""


class Draft:
    """Some columns of new rows, of which the ``loose`` ones are not yet the ``nearer`` parent's."""

    def __init__(
        self, columns: dict[str, pl.Series], loose: set[str], parents: pl.DataFrame, nearer: Ints
    ) -> None:
        self.columns = columns
        self._parents, self._nearer = parents, nearer
        self._loose = {name: np.ones(len(nearer), bool) for name in loose}
        self._lines: dict[str, Floats] = {}

    def obey(
        self, learned: Sequence[Check], others: Sequence[Check], numbers: Mapping[str, Number]
    ) -> None:
        """Keep all rules. ``numbers`` are the columns that a formula may compute."""
        formulas = [
            each for each in learned if isinstance(each, Formula) and each.result in numbers
        ]
        if formulas:
            self._settle([each for each in learned if not isinstance(each, Formula)])
            # One result can be a term of another. Formulas that hold exactly have the last word.
            formulas.sort(key=lambda formula: not formula.slack)
            for formula in formulas * min(len(formulas), 3):
                self._compute(formula, numbers[formula.result])
        self._settle([*learned, *others])

    def real(self, name: str) -> pl.Series:
        return series(self._parents, name).gather(self._nearer)

    def _line(self, name: str) -> Floats:
        if name not in self._lines:
            self._lines[name] = as_line(self.columns[name])
        return self._lines[name]

    def _settle(self, checks: Sequence[Check]) -> None:
        """Keeping one rule can break another. This ends, since a row can only grow more real."""
        changed = set(self._loose)
        while waiting := [check for check in checks if changed.intersection(check.columns)]:
            changed = set()
            for check in waiting:
                broken = ~check.keeps(self._line)
                for name in self._loose.keys() & check.columns if broken.any() else ():
                    if (rows := broken & self._loose[name]).any():
                        self._put(name, self.real(name), rows)
                        self._loose[name] &= ~rows
                        changed.add(name)

    def _compute(self, formula: Formula, number: Number) -> None:
        name = formula.result
        loose = self._loose.setdefault(name, np.ones(len(self._nearer), bool))
        real = self.real(name)
        values, fits = conformed(formula.value(self._line), real, number, formula.is_exact)
        # Where no term has moved, the parent's value is right to the last bit.
        is_still = np.all([self._line(x) == as_line(self.real(x)) for x in formula.terms], axis=0)
        self._put(name, real.zip_with(pl.Series(is_still), values), fits & loose)

    def _put(self, name: str, values: pl.Series, rows: Mask) -> None:
        self.columns[name] = values.zip_with(pl.Series(rows), self.columns[name])
        self._lines.pop(name, None)


@dataclass(frozen=True)
class Asked:
    """A rule of the user's, for the rows of a ``draft`` that are ``judged``."""

    columns: tuple[str, ...]
    rule: GivenRule
    draft: Draft
    judged: Mask

    def keeps(self, _: Line) -> Mask:
        return self.rule.keeps(pl.DataFrame(self.draft.columns)) | ~self.judged


@dataclass(frozen=True)
class SameBin:
    """A step away from the neighbor, or toward one in another bin, must not leave the bin."""

    bins: Bins
    draft: Draft

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.bins.column,)

    def keeps(self, _: Line) -> Mask:
        made, real = self.draft.columns[self.bins.column], self.draft.real(self.bins.column)
        return (self.bins.numbers(made) == self.bins.numbers(real)).fill_null(False).to_numpy()


@dataclass(frozen=True)
class FlagRules:
    """What holds for the 0/1 columns of every parent, and so must hold after a vote.

    Some sums never change, as one-hot columns add up to 1. And some pairs are never both set,
    which is all that is left of that where one level was dropped.
    """

    columns: tuple[str, ...]
    fixed_sums: Floats
    exclusive: NDArray[np.float32]

    @classmethod
    def of(cls, parents: pl.DataFrame, flags: Sequence[str]) -> FlagRules:
        rows = _with_one(np.column_stack([as_line(series(parents, name)) == 1 for name in flags]))
        together = rows.T @ rows
        sizes, directions = np.linalg.eigh(together)
        exclusive = (together[:-1, :-1] == 0).astype(np.float32)
        return cls(tuple(flags), directions[:, sizes < _ROUNDING + 1e-14 * sizes[-1]], exclusive)

    def keeps(self, line: Line) -> Mask:
        made = np.column_stack([line(name) == 1 for name in self.columns])
        off = np.abs(_with_one(made) @ self.fixed_sums).max(axis=1, initial=0) > _ROUNDING
        return np.asarray(~off & ~((made @ self.exclusive > 0) & made).any(axis=1))


def _with_one(flags: Mask) -> Floats:
    return np.column_stack([flags, np.ones(len(flags))])
