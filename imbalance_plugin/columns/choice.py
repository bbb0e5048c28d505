"""Decide which columns may be features, from ``features=``, ``kinds=`` and the dtypes alone.

A *feature* is a column that distances and models use. Any other is *carried*: it stays in the
result, but is not looked at. `schema.inference` then reads the values, and may carry more columns.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import polars as pl

from imbalance_plugin.columns import provenance
from imbalance_plugin.columns.dtypes import (
    MOMENTS,
    is_category,
    is_embedding,
    is_measurable,
    unpacked_names,
)
from imbalance_plugin.columns.row_weights import WEIGHT
from imbalance_plugin.errors import ImbalanceError, listed
from imbalance_plugin.options import one_of
from imbalance_plugin.table.names import existing

Features = str | pl.Expr | Sequence[str | pl.Expr]
Kind = Literal["embedding", "carried", "category", "discrete", "whole", "continuous"]
Kinds = Mapping[str, Kind]

PART_COLUMNS = ("split", "fold")
ADDED_COLUMNS = (*provenance.SCHEMA, WEIGHT, *PART_COLUMNS)


@dataclass(frozen=True, eq=False)
class FeatureChoice:
    """What ``features=``, ``kinds=`` and the schema say of each column, before any row is read.

    Attributes
    ----------
    candidates
        The columns that are features unless their values say otherwise, in the frame's order.
    carried
        The reason why each other column, except the target, is not a feature.
    kinds
        The kinds that the user gave to candidates.
    by_default
        Whether ``features=`` was left out.
    declined
        The columns to which ``kinds=`` gives the kind ``"carried"``.
    """

    schema: pl.Schema
    target: str | None
    candidates: tuple[str, ...]
    carried: Mapping[str, str]
    kinds: Kinds
    by_default: bool
    declined: tuple[str, ...] = ()

    @classmethod
    def checked(
        cls,
        schema: pl.Schema,
        *,
        target: str | None,
        features: Features | None,
        kinds: Kinds | None,
        excluded: Iterable[str | None] = (),
    ) -> FeatureChoice:
        """Check both options. ``excluded`` holds the columns of other options, such as ``by``."""
        kinds = _checked_kinds(schema, kinds, target)
        excluded = set(excluded)
        unfit = {
            name: reason
            for name in schema
            if name != target and (reason := _why_unfit(schema, name, excluded, kinds))
        }
        fit = [name for name in schema if name != target and name not in unfit]
        if features is None:
            times = [name for name in fit if schema[name] in MOMENTS and name not in kinds]
            carried = unfit | dict.fromkeys(times, "It is a date or a time.")
        else:
            chosen = _chosen(schema, features, fit, target)
            left_out = dict.fromkeys(fit, "features= leaves it out.") | unfit
            carried = {name: reason for name, reason in left_out.items() if name not in chosen}
        declined = tuple(name for name, kind in kinds.items() if kind == "carried")
        carried |= dict.fromkeys(declined, "kinds= says so.")
        candidates = tuple(name for name in schema if name != target and name not in carried)
        given = {name: kind for name, kind in kinds.items() if name not in carried}
        return cls(schema, target, candidates, carried, given, features is None, declined)

    def guessed(self, names: Iterable[str]) -> list[str]:
        """Return the names whose kind the user has not given."""
        return [name for name in names if name not in self.kinds]


def _checked_kinds(schema: pl.Schema, kinds: Kinds | None, target: str | None) -> dict[str, Kind]:
    if kinds is None:
        return {}
    if not isinstance(kinds, Mapping):
        raise ImbalanceError(
            "kinds= must be a dict of columns to kinds, such as {'price': 'continuous'}; "
            f"got {kinds!r}."
        )
    for name, kind in kinds.items():
        if existing(schema, "kinds", name) == target:
            raise ImbalanceError(f"kinds= names the target {name!r}. Leave it out.")
        one_of(f"kinds[{name!r}]", kind, get_args(Kind))
        if kind not in (possible := _possible_kinds(schema[name])):
            raise ImbalanceError(
                f"kinds: column {name!r} is {schema[name]}, which cannot be {kind!r}. Choose "
                f"from {listed(possible)}, or cast the column first."
            )
    return dict(kinds)


def _possible_kinds(dtype: pl.DataType) -> list[Kind]:
    if dtype.is_numeric():
        return ["carried", "category", "discrete", "whole", "continuous"]
    if dtype.is_temporal():
        return ["carried", "category", "discrete", "continuous"]
    if is_category(dtype):
        return ["carried", "category"]
    return ["carried", "embedding"] if is_embedding(dtype) else ["carried"]


def _why_unfit(schema: pl.Schema, name: str, excluded: set[str | None], kinds: Kinds) -> str | None:
    """Return why a column is a feature only if it is named, or None if it can be by default."""
    dtype = schema[name]
    if name in ADDED_COLUMNS and name not in kinds:
        return "Splitting, weighting or resampling adds a column of this name."
    if name in excluded:
        return "It groups or orders the rows."
    if is_embedding(dtype):
        taken = [part for part in unpacked_names(name, dtype) if part in schema]
        return f"The frame holds it unpacked too, as {taken[0]!r}." if taken else None
    if not is_measurable(dtype):
        return f"It is {dtype.base_type()}, whose values have no distance."
    return None


def _chosen(schema: pl.Schema, features: Features, fit: list[str], target: str | None) -> set[str]:
    chosen: set[str] = set()
    several = isinstance(features, Iterable) and not isinstance(features, str | pl.Expr)
    for item in features if several else [features]:  # type: ignore[union-attr]
        if isinstance(item, pl.Expr):
            chosen |= set(fit).intersection(_selected(schema, item))
        else:
            chosen.add(_named(schema, item, target))
    return chosen


def _selected(schema: pl.Schema, selector: pl.Expr) -> list[str]:
    if not selector.meta.is_column_selection():
        raise ImbalanceError(
            f"features= takes names and selectors, not {selector}. Add that as a column first."
        )
    if selector.meta.is_column():
        return [existing(schema, "features", selector.meta.output_name())]
    try:
        return pl.LazyFrame(schema=schema).select(selector).collect_schema().names()
    except pl.exceptions.ColumnNotFoundError as error:
        raise ImbalanceError(f"features: {str(error).splitlines()[0]}") from None


def _named(schema: pl.Schema, item: object, target: str | None) -> str:
    name = existing(schema, "features", item)
    if name == target:
        raise ImbalanceError(f"features= names the target {name!r}. Leave it out.")
    if not (is_measurable(schema[name]) or is_embedding(schema[name])):
        raise ImbalanceError(
            f"features: column {name!r} is {schema[name]}, whose values have no distance. "
            "Leave it out, or unpack it into plain columns."
        )
    return name
