"""Choose what a profile measures in each column of a table."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

import polars as pl

import imbalance_plugin.drift.statistics  # noqa: F401 (It registers the statistics.)
from imbalance_plugin.columns.choice import FeatureChoice, Kind
from imbalance_plugin.columns.dtypes import MOMENTS, TEXT
from imbalance_plugin.columns.schema.inference import InferredSchema
from imbalance_plugin.drift.statistic import KINDS, Field, FieldRole, Statistic

# This many columns distinguish two deliveries, and more would only take longer to hash.
_MARKED_COLUMNS = 3
_MOST_TELLING_FIRST = ["continuous", "whole", "discrete", "category", "carried", "embedding"]


def guarded_fields(
    names: Collection[str],
    choice: FeatureChoice,
    inferred: InferredSchema,
    kinds: Mapping[str, Kind],
    keys: Collection[str],
    time: str | None,
) -> Iterator[Field]:
    """Yield the fields of these columns, unless the user's options leave them out.

    ``kinds`` has the columns that are summarized, and ``keys`` the other identifiers.
    """
    for name in names:
        dtype, kind = choice.schema[name], kinds.get(name, "carried")
        role: FieldRole
        if name == choice.target:
            role = "target"
        elif name == time:
            role = "clock"
        elif name in keys:
            role = "identifier"
        elif kind == "category":
            role = "category"
        elif dtype in MOMENTS or (kinds.get(name) == "carried" and inferred[name].is_time):
            role = "time"
        elif kind != "carried":
            role = "number"
        elif name in kinds or (choice.by_default and name not in choice.declined):
            role = "text" if dtype in TEXT else "other"
        else:
            continue
        if dtype != pl.Object:
            yield from _with_inner_fields(Field(name, dtype, role))


def _with_inner_fields(field: Field) -> Iterator[Field]:
    yield field
    for inner in field.dtype.fields if isinstance(field.dtype, pl.Struct) else ():
        dtype = inner.dtype if isinstance(inner.dtype, pl.DataType) else inner.dtype()
        role: FieldRole = "number" if dtype.is_numeric() else "text" if dtype in TEXT else "other"
        role = "time" if dtype in MOMENTS else role
        yield from _with_inner_fields(Field(field.column, dtype, role, (*field.path, inner.name)))


def statistics_of(fields: Collection[Field]) -> list[Statistic]:
    return [each for field in fields for kind in KINDS.values() for each in kind.of_field(field)]


def marked_columns(keys: Collection[str], kinds: Mapping[str, Kind]) -> list[str]:
    """Choose a few columns whose checksum tells one delivery of rows from another.

    An identifier is a last resort, since rows that are sent again may get new ones.
    """
    others = sorted(kinds, key=lambda name: (_MOST_TELLING_FIRST.index(kinds[name]), name))
    first = [] if "continuous" in kinds.values() else sorted(keys)[:1]
    is_telling = (name for name in others if name not in keys)
    return [*first, *is_telling][:_MARKED_COLUMNS]
