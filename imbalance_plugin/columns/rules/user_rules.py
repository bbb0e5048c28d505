"""Check and evaluate the constraints that the user passes in ``rules=``.

Each works like a CHECK constraint in SQL: it is a Boolean expression on one row, and only False
violates it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import polars as pl

from imbalance_plugin.arrays import Mask
from imbalance_plugin.errors import ImbalanceError, type_name

Rules = pl.Expr | Sequence[pl.Expr]

# An aggregate or a shift shows on a few rows, and evaluating each row alone is slow.
_TRIED_ROWS = 256


@dataclass(frozen=True, eq=False)
class UserRule:
    """A Boolean expression, its index in ``rules=``, and the columns that are visible to it."""

    expression: pl.Expr
    place: int
    visible: tuple[str, ...]

    @property
    def named(self) -> tuple[str, ...]:
        """The columns that the expression names. If it has a selector, it may read others too."""
        return tuple(name for name in self.expression.meta.root_names() if name in self.visible)

    def holds(self, rows: pl.DataFrame) -> Mask:
        """Mark the rows that satisfy the rule. A null result satisfies it."""
        return self._results(rows, self.expression).fill_null(True).to_numpy()

    def require_row_wise(self, rows: pl.DataFrame) -> None:
        """Raise if a row's result depends on other rows, since batching would then change it."""
        rows = rows.head(_TRIED_ROWS)
        alone = self.expression.over(pl.int_range(pl.len()))
        if self.expression.meta.root_names() and not self._results(rows, alone).equals(
            self._results(rows, self.expression)
        ):
            raise ImbalanceError(
                f"rules[{self.place}] looks at other rows, as a mean or a shift does, and a rule "
                "must judge each row alone. Compute that value first, and write it into the rule."
            )

    def _results(self, rows: pl.DataFrame, expression: pl.Expr) -> pl.Series:
        with _explained(self.place):
            return rows[list(self.visible)].with_columns(_=expression)["_"]


def checked_rules(schema: pl.Schema, rules: Rules | None) -> tuple[UserRule, ...]:
    """Return the user's rules, or raise unless each gives one Boolean column on this schema."""
    several = rules if isinstance(rules, Sequence) and not isinstance(rules, str) else [rules]
    checked = []
    for place, rule in enumerate(() if rules is None else several):
        if not isinstance(rule, pl.Expr):
            raise ImbalanceError(
                "rules= takes Polars expressions, such as pl.col('paid') <= pl.col('billed'); "
                f"got {type_name(rule)}."
            )
        with _explained(place):
            dtypes = pl.LazyFrame(schema=schema).select(rule).collect_schema().dtypes()
        if dtypes != [pl.Boolean]:
            given = dtypes[0] if len(dtypes) == 1 else f"{len(dtypes)} columns"
            raise ImbalanceError(
                f"rules[{place}] must give one Boolean for each row; it gives {given}. Write a "
                "comparison, and join several with pl.all_horizontal."
            )
        checked.append(UserRule(rule, place, tuple(schema)))
    return tuple(checked)


@contextmanager
def _explained(place: int) -> Iterator[None]:
    """Turn an error of Polars into one that names the rule."""
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise ImbalanceError(f"rules[{place}] cannot run: {str(error).splitlines()[0]}") from None
