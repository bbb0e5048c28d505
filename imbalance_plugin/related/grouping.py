"""A way to divide the rows into groups, as a source proposes it and the search returns it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

from imbalance_plugin.columns.schema.proposals import proposal, proposes_entity
from imbalance_plugin.table.table import Table

GroupKind = Literal["entity", "stem", "near duplicates", "day", "period"]


@dataclass(frozen=True, eq=False)
class Grouping:
    """Groups of rows that belong together.

    Attributes
    ----------
    column
        The column that the groups come from, or the first of several.
    key
        An expression with one value for each group. A row with null stands alone.
    shared, noun
        For messages: what the rows of a group have in common, and what one group is called.
    evidence
        Why the groups are taken for entities, each as a clause.
    count
        About how many groups there are.
    correlation
        The intraclass correlation of the labels, in the class where it is largest.
    others
        The groupings that stay divided when this one is kept whole.
    is_ordered
        Whether ``time=`` takes the column as it is.
    is_amount
        Whether the column has fractions. A name like ``rancid`` then does not suggest an id.
    """

    column: str
    kind: GroupKind
    key: pl.Expr
    shared: str = ""
    noun: str = "group"
    evidence: tuple[str, ...] = ()
    count: int = 0
    correlation: float = 0.0
    others: tuple[Grouping, ...] = ()
    is_ordered: bool = False
    is_amount: bool = False

    @property
    def columns(self) -> list[str]:
        return [self.column]

    @property
    def is_named(self) -> bool:
        """Whether the groups are entities, and the column's name suggests so too."""
        is_identifier = proposal(self.column) in ("identifier", "likely identifier")
        is_identifier = is_identifier and not self.is_amount
        return self.kind == "entity" and (is_identifier or proposes_entity(self.column))

    @property
    def is_time(self) -> bool:
        return self.kind in ("day", "period")

    def keys(self, table: Table) -> pl.Expr:
        """Return an expression that gives each row of this table its group."""
        return self.key

    def described(self) -> str:
        """Return a sentence, without its full stop, that says what was found."""
        return (
            f"Rows that {self.shared} agree in their label far beyond chance (a correlation of "
            f"{self.correlation:.2f})"
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles of 0.3.0 call the key `groups`.
        vars(self).update({"key" if name == "groups" else name: x for name, x in state.items()})
