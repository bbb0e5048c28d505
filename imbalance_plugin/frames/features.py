"""Which columns describe a row, and which are only carried along."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import polars as pl

from imbalance_plugin.errors import ImbalanceError, listed
from imbalance_plugin.frames import provenance
from imbalance_plugin.frames.columns import existing, series

Features = str | pl.Expr | Sequence[str | pl.Expr]

PART_COLUMNS = ("split", "fold")
ADDED_COLUMNS = (*provenance.SCHEMA, "sample_weight", *PART_COLUMNS)

_IDENTIFIER = re.compile(r"(?i:^id$|_id$)|[a-z](Id|ID)$")
_PLACEHOLDER = r"(?i)^(\W*|n/?a|#n/a|null|none|missing|unknown)$"
_MOSTLY = 0.8


def is_identifier(name: str) -> bool:
    return _IDENTIFIER.search(name.strip()) is not None


def is_category(dtype: pl.DataType) -> bool:
    return dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean)


def is_measurable(dtype: pl.DataType) -> bool:
    """Tell whether two values of this dtype have a distance."""
    return dtype.is_numeric() or dtype.is_temporal() or is_category(dtype)


def feature_columns(
    schema: pl.Schema, features: Features | None, *, target: str, excluded: Iterable[str] = ()
) -> tuple[str, ...]:
    """Return the feature columns, in the frame's order.

    ``excluded`` holds the ``by``, ``group`` and ``time`` columns. They are no features unless
    named, and a selector never picks them, the target, or a column that we added.
    """
    unselectable = {target, *excluded, *ADDED_COLUMNS}
    candidates = {
        name for name, dtype in schema.items() if name not in unselectable and is_measurable(dtype)
    }
    if features is None:
        chosen = {
            name
            for name in candidates
            if not is_identifier(name) and schema[name] not in (pl.Date, pl.Datetime, pl.Time)
        }
    else:
        chosen = set()
        several = isinstance(features, Iterable) and not isinstance(features, str | pl.Expr)
        for item in features if several else [features]:  # type: ignore[union-attr]
            if isinstance(item, pl.Expr):
                chosen |= candidates.intersection(_selected(schema, item))
            else:
                chosen.add(_named(schema, item, target))
    return tuple(name for name in schema if name in chosen)


def numbers_as_text_message(frame: pl.DataFrame, name: str) -> str | None:
    """Warn of a column that holds numbers as text, and say how to convert it."""
    reason = why_numbers_as_text(frame, name)
    return reason and f"{reason} {conversion_to_numbers([name])}"


def why_numbers_as_text(frame: pl.DataFrame, name: str) -> str | None:
    """Describe a String column that a few cells such as ``?`` kept from being read as numbers."""
    text = series(frame, name)
    if text.dtype != pl.String:
        return None
    cells = text.drop_nulls().str.strip_chars()
    is_number = cells.cast(pl.Float64, strict=False).is_not_null()
    others = cells.filter(~is_number)
    placeholders = int(others.str.contains(_PLACEHOLDER).sum())
    if is_number.sum() < max(1, _MOSTLY * (cells.len() - placeholders)):
        return None
    cause = f", beside {listed(others.unique(maintain_order=True), most=3)}" if len(others) else ""
    return (
        f"Column {name!r} holds numbers as text{cause}, so each value counts as its own category."
    )


def conversion_to_numbers(names: Sequence[str]) -> str:
    them = "it" if len(names) == 1 else "them"
    return (
        f"Convert {them} with pl.col({', '.join(map(repr, names))}).str.strip_chars()"
        f".cast(pl.Float64, strict=False), or cast {them} to Categorical if these are codes."
    )


def _selected(schema: pl.Schema, selector: pl.Expr) -> list[str]:
    if not selector.meta.is_column_selection():
        raise ImbalanceError(
            f"features takes names and selectors, not {selector}. Add that as a column first."
        )
    if selector.meta.is_column():
        return [existing(schema, "features", selector.meta.output_name())]
    try:
        return pl.LazyFrame(schema=schema).select(selector).collect_schema().names()
    except pl.exceptions.ColumnNotFoundError as error:
        raise ImbalanceError(f"features: {str(error).splitlines()[0]}") from None


def _named(schema: pl.Schema, item: object, target: str) -> str:
    name = existing(schema, "features", item)
    if name == target:
        raise ImbalanceError(f"features names the target {name!r}. Leave it out.")
    if not is_measurable(schema[name]):
        raise ImbalanceError(
            f"features: column {name!r} is {schema[name]}, whose values have no distance. "
            "Leave it out, or unpack it into plain columns."
        )
    return name
