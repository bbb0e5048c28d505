"""Validate the options that give a column a role: group, by, segments, key and time.

Each is validated only here, so every method accepts the same dtypes and treats nulls alike. For
``bins`` see `bins.Bins`, and for ``weight`` see `row_weights`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, cast

import polars as pl

from imbalance_plugin.columns.dtypes import TEXT, has_order, is_measurable, is_number, storage_dtype
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.table.names import Names, all_existing, existing, known_values

GroupOption = Names | Literal[False] | None
"""The columns that identify a group. With None it is inferred, and with False there is none."""


def grouping(
    schema: pl.Schema, option: str, names: GroupOption, target: Names | None
) -> tuple[str, ...]:
    """Return the columns whose values divide the rows into groups."""
    if names is False and option == "group":
        return ()
    chosen = all_existing(schema, option, cast(Names | None, names))
    for name in chosen:
        refuse_target(option, name, target)
        if schema[name] == pl.Object:
            raise ImbalanceError(
                f"{option}: column {name!r} holds Python objects, which Polars cannot group. "
                "Convert it to text or numbers."
            )
    return chosen


def segment_columns(
    schema: pl.Schema, segments: Names | None, target: str | None
) -> tuple[str, ...]:
    chosen = grouping(schema, "segments", segments, target)
    for name in chosen:
        if not is_measurable(schema[name]) and schema[name] != pl.Null:
            raise ImbalanceError(
                f"segments: column {name!r} is {schema[name]}. Unpack it into plain columns."
            )
    return chosen


def lacks_group(schema: pl.Schema, group: Sequence[str]) -> pl.Expr:
    """Mark the rows that are null in every column of ``group``. Each is a group of its own."""
    return pl.all_horizontal(known_values(schema, name).is_null() for name in group)


def group_key(schema: pl.Schema, group: Sequence[str]) -> pl.Expr:
    """Give each group one number, and each row that lacks one a number of its own."""
    parts = [known_values(schema, name).alias(f"part{i}") for i, name in enumerate(group)]
    alone = lacks_group(schema, group)
    key = pl.when(alone).then(alone.cum_sum().cast(pl.UInt64)).otherwise(pl.struct(parts).hash())
    return key.alias("group")


def key_columns(schema: pl.Schema, key: Names | None) -> tuple[str, ...]:
    """Return the columns that identify each row."""
    chosen = grouping(schema, "key", key, None)
    for name in chosen:
        # A computed float may differ in its last bits between reads, and its row would move.
        stored = storage_dtype(schema[name])
        if stored.is_nested() or stored.is_float():
            raise ImbalanceError(
                f"key: column {name!r} is {schema[name]}, which cannot serve as an id. Cast it to "
                "String or an integer type."
            )
    return chosen


def time_column(schema: pl.Schema, time: object, target: Names | None) -> str | None:
    """Return the column that orders the rows."""
    if time is None:
        return None
    name = existing(schema, "time", time)
    refuse_target("time", name, target)
    if not (has_order(schema[name]) or schema[name] in TEXT):
        raise ImbalanceError(
            f"time: column {name!r} is {schema[name]}, and must hold dates, times or numbers."
        )
    return name


def number_column(schema: pl.Schema, option: str, name: str) -> pl.Expr:
    """Select a column as floats in which NaN is null, or raise."""
    if not is_number(schema[existing(schema, option, name)]):
        raise ImbalanceError(f"{option}: column {name!r} is {schema[name]}. Cast it to numbers.")
    return known_values(schema, name).cast(pl.Float64)


def refuse_target(option: str, name: str, target: Names | None) -> None:
    if name in ([target] if isinstance(target, str) else target or ()):
        raise ImbalanceError(f"{option}= names the target {name!r}. Leave it out.")
