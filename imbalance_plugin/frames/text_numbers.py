"""Find text columns that hold numbers, and say how to convert them without loss."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from imbalance_plugin.errors import listed, quoted
from imbalance_plugin.frames.columns import column_code, series
from imbalance_plugin.frames.features import is_code

_PLACEHOLDER = r"(?i)^(\W*|n/?a|#n/a|null|none|missing|unknown)$"
_WITH_COMMAS = r"^-?(\d{1,3}(,\d{3})+(\.\d+)?|(\d+|\d{1,3}(\.\d{3})+),\d+)$"
_MOSTLY = 0.8


def numbers_as_text_message(frame: pl.DataFrame, name: str) -> str | None:
    """Warn of a column that holds numbers as text, and say how to convert it."""
    reason = why_numbers_as_text(frame, name)
    return reason and f"{reason} {conversion_to_numbers(frame, [name])}"


def why_numbers_as_text(frame: pl.DataFrame, name: str) -> str | None:
    """Describe a String column that cells such as ``?`` kept from being read as numbers."""
    if frame.schema[name] != pl.String or is_code(name):
        return None
    cells, others = series(frame, name).count(), _other_cells(frame, name)
    placeholders, with_commas = (
        int(others.str.contains(pattern).sum()) for pattern in (_PLACEHOLDER, _WITH_COMMAS)
    )
    if cells - len(others) + with_commas < max(1, _MOSTLY * (cells - placeholders)):
        return None
    cause = f", beside {listed(others.unique(maintain_order=True), most=3)}" if len(others) else ""
    return (
        f"Column {name!r} holds numbers as text{cause}, so each value counts as its own category."
    )


def conversion_to_numbers(frame: pl.DataFrame, names: Sequence[str]) -> str:
    them = "it" if len(names) == 1 else "them"
    remedy = (
        f"Convert {them} with {column_code(*names)}.str.strip_chars()"
        f".cast(pl.Float64, strict=False), or cast {them} to Categorical if these are codes."
    )
    for name in names:
        others = _other_cells(frame, name)
        if len(lost := others.filter(~others.str.contains(_PLACEHOLDER))):
            return (
                f"First mend cells such as {quoted(lost[0])} in {name!r} with .str.replace_all, "
                f"or the conversion will make them null. {remedy}"
            )
    return remedy


def _other_cells(frame: pl.DataFrame, name: str) -> pl.Series:
    """Return the cells that are neither null nor a number that Polars reads."""
    cells = series(frame, name).drop_nulls().str.strip_chars()
    return cells.filter(cells.cast(pl.Float64, strict=False).is_null())
