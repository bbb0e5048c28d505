"""Which columns describe a row, and which are only carried along."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import polars as pl

from imbalance_plugin.errors import ImbalanceError, listed
from imbalance_plugin.frames import provenance
from imbalance_plugin.frames.columns import existing
from imbalance_plugin.frames.embeddings import is_embedding, unpacked_names
from imbalance_plugin.options import one_of

Features = str | pl.Expr | Sequence[str | pl.Expr]
Kind = Literal["embedding", "carried", "category", "discrete", "whole", "continuous"]
Kinds = Mapping[str, Kind]

PART_COLUMNS = ("split", "fold")
ADDED_COLUMNS = (*provenance.SCHEMA, "sample_weight", *PART_COLUMNS)

_PLAIN_IDENTIFIER = re.compile(r"(?i:^id$|_id$)|[a-z](Id|ID)$")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


@dataclass(frozen=True)
class FeatureChoice:
    """What ``features=``, ``kinds=`` and the schema say of each column, before any row is read.

    Attributes
    ----------
    candidates
        The columns that are features unless their values say otherwise, in the frame's order.
    carried
        Why each other column but the target is no feature.
    kinds
        The kinds that the user gave to candidates.
    by_default
        Whether ``features=`` was left out.
    """

    schema: pl.Schema
    target: str | None
    candidates: tuple[str, ...]
    carried: Mapping[str, str]
    kinds: Kinds
    by_default: bool

    @classmethod
    def checked(
        cls,
        schema: pl.Schema,
        *,
        target: str | None,
        features: Features | None,
        kinds: Kinds | None,
        excluded: Iterable[str] = (),
    ) -> FeatureChoice:
        """Check both options. ``excluded`` holds the ``by``, ``group`` and ``time`` columns."""
        kinds = _checked_kinds(schema, kinds, target)
        excluded = set(excluded)
        unfit = {
            name: reason
            for name in schema
            if name != target and (reason := _why_unfit(schema, name, excluded, kinds))
        }
        fit = [name for name in schema if name != target and name not in unfit]
        if features is None:
            carried = unfit | _carried_by_default(schema, fit, kinds)
        else:
            chosen = _chosen(schema, features, fit, target)
            left_out = dict.fromkeys(fit, "features= leaves it out.") | unfit
            carried = {name: reason for name, reason in left_out.items() if name not in chosen}
        carried |= {name: "kinds= says so." for name, kind in kinds.items() if kind == "carried"}
        candidates = tuple(name for name in schema if name != target and name not in carried)
        given = {name: kind for name, kind in kinds.items() if name not in carried}
        return cls(schema, target, candidates, carried, given, features is None)


def last_word(name: str) -> str:
    """Return the last word of a name in lower case, however its words are joined."""
    words = re.findall(r"[^\W\d_]+|\d+", _CAMEL_HUMP.sub(" ", name))
    return words[-1].casefold() if words else ""


def is_identifier(name: str) -> bool:
    return last_word(name) in ("id", "uuid", "guid")


def is_code(name: str) -> bool:
    return last_word(name) in ("zip", "zipcode", "postcode", "code")


def is_category(dtype: pl.DataType) -> bool:
    return dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean)


def is_measurable(dtype: pl.DataType) -> bool:
    """Tell whether two values of this dtype have a distance."""
    return dtype.is_numeric() or dtype.is_temporal() or is_category(dtype)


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


def _why_unfit(schema: pl.Schema, name: str, excluded: set[str], kinds: Kinds) -> str | None:
    """Say why neither the default nor a selector picks a column."""
    dtype = schema[name]
    if name in excluded:
        return "It groups or orders the rows."
    if name in ADDED_COLUMNS and name not in kinds:
        return "Splitting, weighting or resampling adds a column of this name."
    if is_embedding(dtype):
        taken = [part for part in unpacked_names(name, dtype) if part in schema]
        return f"The frame holds it unpacked too, as {taken[0]!r}." if taken else None
    if not is_measurable(dtype):
        return f"It is {dtype.base_type()}, whose values have no distance."
    return None


def _carried_by_default(schema: pl.Schema, fit: list[str], kinds: Kinds) -> dict[str, str]:
    free = [name for name in fit if name not in kinds]
    times = [name for name in free if schema[name] in (pl.Date, pl.Datetime, pl.Time)]
    named = [name for name in free if is_identifier(name)]
    if len({*times, *named}) == len(fit):
        # A looser spelling must not take away the only features, which would make a call fail.
        named = [name for name in named if _PLAIN_IDENTIFIER.search(name.strip())]
    return dict.fromkeys(times, "It is a date or a time.") | {
        name: f"Its name ends in {last_word(name)!r}, so it is an identifier." for name in named
    }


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
