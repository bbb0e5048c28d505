"""Which rows a split keeps together: those of a tie, and copies."""

from __future__ import annotations

import functools
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from imbalance_plugin.errors import Caller, listed
from imbalance_plugin.related.copies import Copies, find_copies
from imbalance_plugin.related.outcomes import Outcomes
from imbalance_plugin.related.ties import Tie, tie_of
from imbalance_plugin.table.table import Table

_LARGEST_GROUP = 0.1


@dataclass(frozen=True, eq=False)
class Related:
    """A table's tie and its copies. It has at least one of them."""

    tie: Tie | None
    copies: Copies | None

    @property
    def columns(self) -> list[str]:
        tied = [self.tie.column] if self.tie else []
        return list(dict.fromkeys([*tied, *(self.copies.columns if self.copies else ())]))

    def groups(self, table: Table) -> pl.Expr:
        """Give the rows that stay together one value. A row with null stands alone."""
        if self.copies is None:
            assert self.tie is not None
            return self.tie.groups
        copies = self.copies.groups(table.schema)
        if self.tie is None:
            return copies
        groups = pl.when(self.tie.groups.is_null()).then(copies).otherwise(self.tie.groups.hash())
        return _joined(table.select(self.columns), groups, copies)

    def announce(self, caller: Caller) -> None:
        """Say what is kept together, or refuse if two entities have an equal claim."""
        tie, said = self.tie, []
        if tie and tie.crossing:
            caller.refuse(
                "related_rows",
                f"Rows that share a {tie.column!r} agree in their label, and so do those that "
                f"share a {tie.crossing.column!r}. No split keeps both whole. Name the one that "
                f"will be new when the model is used, as in group={tie.column!r}, or pass "
                "group=False if neither will.",
            )
        if tie:
            said.append(f"{about_tie(tie)}, so each {tie.noun} stays on one side.")
            if tie.others:
                others = listed(each.column for each in tie.others)
                said.append(f"Rows agree by {others} too, which this divides.")
        if self.copies:
            share = f"{self.copies.share:.0%}" if self.copies.share >= 0.01 else "Under 1%"
            said.append(
                f"{share} of the rows repeat another, beyond what chance explains, so equal rows "
                "stay on one side."
            )
        caller.warn("related_rows", " ".join([*said, self._advice()]))

    def _advice(self) -> str:
        ties = [self.tie, *self.tie.others] if self.tie else []
        if self.tie is None:
            return "Pass group=False to divide them."
        choices = [
            f"time={tie.column!r}{'' if tie.is_ordered else ', once it is a Date,'} to test on "
            "later days"
            for tie in ties
            if tie.kind == "day"
        ]
        if self.tie.kind == "entity":
            choices.insert(0, f"group={self.tie.column!r} to say so")
        return f"Pass {', '.join(choices)}, or group=False to divide them."


def about_tie(tie: Tie) -> str:
    what = f"a day in {tie.column!r}" if tie.kind == "day" else f"a {tie.column!r}"
    return (
        f"Rows that share {what} agree in their label far beyond chance (a correlation of "
        f"{tie.correlation:.2f})"
    )


def find_related(table: Table, outcomes: Outcomes, but: Collection[str] = ()) -> Related | None:
    """Look for a tie, and for copies in all columns ``but`` these."""
    copies = find_copies(table, outcomes, but)
    tie = tie_of(table, outcomes, copies.hashes(table.schema) if copies else None)
    return Related(tie, copies) if tie or copies else None


def _joined(table: Table, groups: pl.Expr, copies: pl.Expr) -> pl.Expr:
    """Join the groups that share a copy, unless that would leave too little to divide."""
    from scipy import sparse

    pairs = pl.concat(table.map_batches(functools.partial(_pairs, groups, copies))).unique()
    everyone = pairs["group"].n_unique()
    links = pairs.filter(pl.col("copy").is_duplicated() & pl.col("copy").is_not_null())
    names, ends = np.unique(links["group"].to_numpy(), return_inverse=True)
    if not len(names):
        return groups
    by_copy = links["copy"].rank("dense").to_numpy().astype(np.int64) + len(names) - 1
    nodes = by_copy.max() + 1
    graph = sparse.coo_array((np.ones(len(ends)), (ends, by_copy)), shape=(nodes, nodes))
    _, joint = sparse.csgraph.connected_components(graph, directed=False)
    _, first, places, sizes = np.unique(
        joint[: len(names)], return_index=True, return_inverse=True, return_counts=True
    )
    fits = sizes[places] <= max(2, _LARGEST_GROUP * everyone)
    return groups.replace(pl.Series(names[fits]), pl.Series(names[first[places]][fits]))


def _pairs(groups: pl.Expr, copies: pl.Expr, batch: pl.DataFrame) -> pl.DataFrame:
    return batch.select(group=groups, copy=copies).drop_nulls("group").unique()
