"""The result of a search for related rows: the keys that keep them together, and the messages."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.errors import Caller, listed
from imbalance_plugin.related.duplicates import EqualRows
from imbalance_plugin.related.grouping import Grouping
from imbalance_plugin.table.table import Table

# A judgement: a merged group holds at most this share of the groups, or it could overfill a part.
_LARGEST_MERGER = 0.1


@dataclass(frozen=True, eq=False)
class RelatedGroups:
    """A table's grouping and its duplicates. It has at least one of them."""

    grouping: Grouping | None
    duplicates: EqualRows | None

    @property
    def columns(self) -> list[str]:
        found = (each.columns for each in (self.grouping, self.duplicates) if each)
        return list(dict.fromkeys(name for names in found for name in names))

    def keys(self, table: Table) -> pl.Expr:
        """Return a key that is equal for rows that must stay together, and null for a lone row."""
        if self.duplicates is None:
            assert self.grouping is not None
            return self.grouping.keys(table)
        if self.grouping is None:
            return self.duplicates.keys(table.schema)
        groups = self.grouping.keys(table)
        return merge_groups(table.select(self.columns), groups, self.duplicates).keys

    def described(self) -> str:
        """Return whole sentences that say what was found, and on what evidence."""
        grouping, said = self.grouping, []
        if grouping:
            said.append(f"{grouping.described()}.")
            if grouping.evidence:
                what = "These are runs in time" if grouping.is_time else "It looks like an entity"
                said.append(f"{what}: {'; '.join(grouping.evidence)}.")
        if self.duplicates:
            said.append(self.duplicates.described())
        return " ".join(said)

    def announce(self, caller: Caller) -> None:
        """Warn which rows are kept together, or refuse if two named entities cross each other."""
        grouping = self.grouping
        if grouping and grouping.is_named:
            for rival in [each for each in grouping.others if each.is_named][:1]:
                caller.refuse(
                    "related_rows",
                    f"Rows that share a {grouping.column!r} agree in their label, and so do those "
                    f"that share a {rival.column!r}. No split keeps both whole. Name the one that "
                    f"will be new when the model is used, as in group={grouping.column!r}, or pass "
                    "group=False if neither will.",
                )
        kept = [f"each {grouping.noun}"] if grouping else []
        kept += ["each set of equal rows"] if self.duplicates else []
        stay = f"{' and '.join(kept)} stay{'s' * (len(kept) == 1)}"
        if grouping and grouping.kind == "near duplicates" and self.duplicates:
            stay = "equal and nearly equal rows stay"
        said = [self.described(), f"So {stay} on one side."]
        if grouping and grouping.others:
            others = listed(dict.fromkeys(each.column for each in grouping.others), most=3)
            said.append(f"Rows that are related by {others} agree too, but may be on both sides.")
        caller.warn("related_rows", " ".join([*said, self._choices()]))

    def refuse_stable(self, caller: Caller) -> None:
        """Refuse ``stable=True``, whose fixed parts cannot keep related rows together."""
        grouping = self.grouping
        if grouping and grouping.kind == "entity":
            keep = f"Pass group={grouping.column!r}"
        else:
            keep = "Give such rows one value in a column and pass that as group="
        caller.refuse(
            "related_rows",
            f"{self.described()} stable=True would put such rows on both sides, which inflates "
            f"scores. {keep} to keep them together, or pass group=False to keep the parts that the "
            "key alone gives.",
        )

    def _choices(self) -> str:
        grouping, choices = self.grouping, []
        if grouping and grouping.kind == "entity":
            choices.append(f"group={grouping.column!r} to confirm that")
        for each in (grouping, *grouping.others) if grouping else ():
            if each.is_time:
                parsed = "" if each.is_ordered else ", once it is a Date,"
                choices.append(f"time={each.column!r}{parsed} to test on later rows")
                break
        return (
            f"Pass {''.join(f'{each}, or ' for each in choices)}group=False to divide single rows."
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        names_of_0_3 = {"tie": "grouping", "copies": "duplicates"}
        vars(self).update({names_of_0_3.get(name, name): x for name, x in state.items()})


@dataclass(frozen=True, eq=False)
class Merger:
    """The ``keys`` of groups after those that share a duplicate have become one.

    ``merged`` counts the groups that joined another, and ``unmerged`` those that share a duplicate
    with so many others that they were left apart.
    """

    keys: pl.Expr
    merged: int = 0
    unmerged: int = 0


def merge_groups(table: Table, groups: pl.Expr, duplicates: EqualRows) -> Merger:
    """Merge the groups that share a duplicate, unless that would leave too few to divide."""
    from scipy import sparse

    equal = duplicates.keys(table.schema)
    groups = pl.when(groups.is_null()).then(equal).otherwise(groups.hash())
    pairs = pl.concat(table.map_batches(functools.partial(_pairs, groups, equal))).unique()
    links = pairs.filter(pl.col("row").is_duplicated() & pl.col("row").is_not_null())
    names, ends = np.unique(links["group"].to_numpy(), return_inverse=True)
    if not len(names):
        return Merger(groups)
    by_row = links["row"].rank("dense").to_numpy().astype(np.int64) + len(names) - 1
    nodes = by_row.max() + 1
    graph = sparse.coo_array((np.ones(len(ends)), (ends, by_row)), shape=(nodes, nodes))
    _, components = sparse.csgraph.connected_components(graph, directed=False)
    _, first, places, sizes = np.unique(
        components[: len(names)], return_index=True, return_inverse=True, return_counts=True
    )
    fits = sizes[places] <= max(2, _LARGEST_MERGER * pairs["group"].n_unique())
    keys = groups.replace(pl.Series(names[fits]), pl.Series(names[first[places]][fits]))
    return Merger(keys, int(fits.sum()), int((~fits).sum()))


def _pairs(groups: pl.Expr, equal: pl.Expr, batch: pl.DataFrame) -> pl.DataFrame:
    return batch.select(group=groups, row=equal).drop_nulls("group").unique()
