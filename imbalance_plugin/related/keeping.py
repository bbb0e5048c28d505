"""Decide which rows a split or a cross-validation keeps together, and tell the user."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl

from imbalance_plugin.columns.roles import lacks_group
from imbalance_plugin.errors import Caller, counted, listed
from imbalance_plugin.related.grouping import Grouping
from imbalance_plugin.related.groups import RelatedGroups, merge_groups
from imbalance_plugin.related.labels import RowLabels
from imbalance_plugin.related.search import find_related
from imbalance_plugin.related.sources.columns import Columns
from imbalance_plugin.table.hashing import hashed
from imbalance_plugin.table.names import known_values
from imbalance_plugin.table.table import Table

# A judgement: if a column has this many values for each combination of the named columns, then
# keeping the combinations whole keeps nearly all of its own groups whole too.
_NEARLY_AS_MANY = 0.9


@dataclass(frozen=True, eq=False)
class NamedGroups(Grouping):
    """The groups that the user named, by one column or several."""

    names: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        return list(self.names)


def named_groups(schema: pl.Schema, names: Sequence[str]) -> Grouping | None:
    if not names:
        return None
    parts = pl.struct(known_values(schema, name) for name in names)
    key = pl.when(~lacks_group(schema, names)).then(parts.hash())
    return NamedGroups(names[0], "entity", key, names=tuple(names))


def groups_to_keep(
    table: Table,
    labels: RowLabels,
    named: Sequence[str],
    caller: Caller,
    but: Collection[str] = (),
    key: Sequence[str] = (),
) -> RelatedGroups | None:
    """Return the related rows to keep together, or None if there are none beyond ``named``."""
    if not named:
        if related := find_related(table, labels, but, key=key):
            related.announce(caller)
        return related
    sources = [Columns] if len(named) > 1 else []
    if (found := find_related(table, labels, [*but, *named], key=key, sources=sources)) is None:
        return None
    if found.grouping:
        _warn_of_divided_entity(table, named, found.grouping, caller)
    if found.duplicates is None:
        return None

    grouping = named_groups(table.schema, named)
    assert grouping is not None
    related = RelatedGroups(grouping, found.duplicates)
    merger = merge_groups(table.select(related.columns), grouping.key, found.duplicates)
    if merger.unmerged:
        caller.warn(
            "related_rows",
            f"{found.duplicates.described()} They link {counted(merger.unmerged, 'group')} of "
            f"{listed(named)}, which are too many to keep together. The groups stay whole, so some "
            "equal rows lie on both sides. If those are copies, drop them first.",
        )
    elif merger.merged:
        caller.warn(
            "related_rows",
            f"{found.duplicates.described()} So {counted(merger.merged, 'group')} of "
            f"{listed(named)} stay on the side of another that has the same rows.",
        )
    return related if merger.merged else None


def _warn_of_divided_entity(
    table: Table, named: Sequence[str], found: Grouping, caller: Caller
) -> None:
    """Warn if one of the named columns is an entity that their combinations would split up."""
    entities = [each for each in (found, *found.others) if each.column in named]
    if not entities:
        return
    batches = table.select(named).map_batches(functools.partial(_combinations, named))
    combinations, entity = pl.concat(batches).unique(), entities[0]
    values = combinations.to_series(list(named).index(entity.column)).n_unique()
    if values < _NEARLY_AS_MANY * combinations.height:
        caller.warn(
            "related_rows",
            f"{entity.described()}. Only each combination of {listed(named)} stays whole, so one "
            f"{entity.noun} can still be in several parts. To keep those whole, pass "
            f"group={entity.column!r} alone.",
        )


def _combinations(named: Sequence[str], batch: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([hashed(batch, [name], 0) for name in named], orient="col").unique()
