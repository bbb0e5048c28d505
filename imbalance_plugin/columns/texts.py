"""What a cell of text stands for: a missing value, or a number."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import polars as pl

from imbalance_plugin.columns.schema.proposals import proposes_codes, proposes_postal_codes
from imbalance_plugin.errors import Caller, Warn, listed, quoted
from imbalance_plugin.table.names import column_code, series

NEVER_A_VALUE = r"\?*|#?n/a|n\.a\.?|<?null>?|\(null\)|<na>|nan|\\n|-9{3,}"
SAYS_MISSING = r"unknown|missing|undefined|unspecified|not (available|known|specified)"
# These are honest beside values of their own shape: NA beside EU, or none beside mild.
MAY_BE_A_VALUE = r"na|none|nil|-+|\."
PLACEHOLDER = rf"(?i)^(\W*|{NEVER_A_VALUE}|{SAYS_MISSING}|{MAY_BE_A_VALUE})$"
"""Matches any text that could stand for "missing", once its outer spaces are gone."""
_REGIONS = frozenset(["EU", "EMEA", "APAC", "LATAM"])  # Beside these, NA is North America.
_WITH_COMMAS = r"^-?(\d{1,3}(,\d{3})+(\.\d+)?|(\d+|\d{1,3}(\.\d{3})+),\d+)$"
_MOSTLY = 0.8
_CODE = r"^(0\d+|[A-Z]\d+(\.\d+)?)$"
_FEW_LEVELS = 20


def is_missing_mark(label: str, labels: Iterable[str]) -> bool:
    """Tell a label that cannot be a real one. ``NA`` is a code, too, if it is among its like."""
    text = label.strip()
    if text.casefold() != "na":
        return re.fullmatch(NEVER_A_VALUE, text, re.IGNORECASE) is not None
    others = [other.strip() for other in labels if other != label]
    codes = [each for each in others if len(each) == 2 and each.casefold() not in ("no", "ok")]
    return 2 * len(codes) < len(others) and not _REGIONS.intersection(map(str.upper, others))


def check_numbers_as_text(
    frame: pl.DataFrame, names: Iterable[str], caller: Caller, warn: Warn | None = None
) -> None:
    """Refuse features that hold measurements as text. A few levels do well as categories."""
    for name in names:
        if reason := why_numbers_as_text(frame, name):
            message = f"{reason} {conversion_to_numbers(frame, [name])}"
            if _are_measurements(series(frame, name).drop_nulls()) and not proposes_codes(name):
                caller.refuse("numbers_as_text", message, warn)
            else:
                (warn or caller.warn)("numbers_as_text", message)


def _are_measurements(cells: pl.Series) -> bool:
    values = cells.str.strip_chars().unique()
    values = values.filter(~values.str.contains(PLACEHOLDER))
    # Postal codes and account numbers have one length.
    are_codes = values.str.contains(r"^\d{4,}$").all() and values.str.len_bytes().n_unique() == 1
    return not are_codes and len(values) > min(_FEW_LEVELS, max(4, _MOSTLY * len(cells)))


def why_numbers_as_text(frame: pl.DataFrame, name: str, *, saved: bool = False) -> str | None:
    """Describe a String column that cells such as ``?`` kept from being read as numbers."""
    if frame.schema[name] != pl.String or proposes_postal_codes(name):
        return None
    cells, others = series(frame, name).count(), _other_cells(frame, name)
    placeholders, with_commas = (
        int(others.str.contains(pattern).sum()) for pattern in (PLACEHOLDER, _WITH_COMMAS)
    )
    if cells - len(others) + with_commas < max(1, _MOSTLY * (cells - placeholders)):
        return None
    values = series(frame, name).unique()
    # Such as 02134, or V45. Of the diagnoses of a class, only one in 100 may have a letter.
    codes = values.str.contains(_CODE).sum()
    if codes > max(1, len(values) / 50) or codes > max(4, len(values) / 200):
        return None
    cause = f", beside {listed(_examples(others, saved), most=3)}" if len(others) else ""
    return (
        f"Column {name!r} holds numbers as text{cause}, so each value counts as its own category."
    )


def conversion_to_numbers(frame: pl.DataFrame, names: Sequence[str], *, saved: bool = False) -> str:
    them = "it" if len(names) == 1 else "them"
    remedy = (
        f"Convert {them} with {column_code(*names)}.str.strip_chars()"
        f".cast(pl.Float64, strict=False), or cast {them} to Categorical if these are codes."
    )
    for name in names:
        others = _other_cells(frame, name)
        if len(lost := others.filter(~others.str.contains(PLACEHOLDER))):
            return (
                f"First mend cells such as {quoted(_examples(lost, saved)[0])} in {name!r} with "
                f".str.replace_all, or the conversion will make them null. {remedy}"
            )
    return remedy


def _other_cells(frame: pl.DataFrame, name: str) -> pl.Series:
    """Return the cells that are neither null nor a number that Polars reads."""
    cells = series(frame, name).drop_nulls().str.strip_chars()
    return cells.filter(cells.cast(pl.Float64, strict=False).is_null())


def _examples(cells: pl.Series, saved: bool) -> pl.Series:
    """Return the different cells. In a message that is ``saved``, a value shows only its shape."""
    if saved:
        shapes = cells.str.replace_all(r"\d", "9").str.replace_all(r"\p{L}", "x")
        cells = cells.zip_with(cells.str.contains(PLACEHOLDER), shapes)
    return cells.unique(maintain_order=True)
