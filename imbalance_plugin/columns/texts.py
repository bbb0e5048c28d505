"""Recognize text that stands for a missing value or for a number."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import polars as pl

from imbalance_plugin.columns.schema.proposals import proposes_codes, proposes_postal_codes
from imbalance_plugin.errors import Caller, Warn, listed, quoted
from imbalance_plugin.table.names import column_code, series

NEVER_A_VALUE = r"\?*|#?n/a|n\.a\.?|<?null>?|\(null\)|<na>|nan|\\n|-9{3,}"
SAYS_MISSING = r"unknown|missing|undefined|unspecified|not (available|known|specified)"
# These are real values beside others that are written alike: NA beside EU, or none beside mild.
MAY_BE_A_VALUE = r"na|none|nil|-+|\."
PLACEHOLDER = rf"(?i)^(\W*|{NEVER_A_VALUE}|{SAYS_MISSING}|{MAY_BE_A_VALUE})$"
"""Matches any text that could stand for "missing", once its outer spaces are gone."""
_REGIONS = frozenset(["EU", "EMEA", "APAC", "LATAM"])  # Beside these, NA is North America.
_SYMBOLS = r"[\p{Sc}%\s]"  # Currency signs, percent signs and spaces.
_SYMBOLS_AND_COMMAS = r"[\p{Sc}%\s,]"
_THOUSANDS_COMMAS = r"^-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$"
_DECIMAL_COMMA = r"^-?(\d+|\d{1,3}(\.\d{3})+),\d+$"
# Every number, however it is formatted, matches this. It only saves time on columns of words.
_MAY_BE_A_NUMBER = r"^[^A-DF-Za-df-z]*\d[^A-DF-Za-df-z]*$|(?i)^[^a-z]*(inf|infinity|nan)[^a-z]*$"
_CODE = r"^(0\d+|[A-Z]\d+(\.\d+)?)$"  # Such as the postal code 02134, or the diagnosis V45.
# A judgement: a column of numbers may have notes such as "<5" in up to a fifth of its cells.
_MIN_NUMBER_SHARE = 0.8
# A judgement: up to this many levels, a model loses little by treating numbers as categories.
_FEW_LEVELS = 20


def is_missing_mark(label: str, labels: Iterable[str]) -> bool:
    """Return whether a label stands for "missing". ``NA`` is real among other two-letter codes."""
    text = label.strip()
    if text.casefold() != "na":
        return re.fullmatch(NEVER_A_VALUE, text, re.IGNORECASE) is not None
    others = [other.strip() for other in labels if other != label]
    codes = [each for each in others if len(each) == 2 and each.casefold() not in ("no", "ok")]
    return 2 * len(codes) < len(others) and not _REGIONS.intersection(map(str.upper, others))


def check_numbers_as_text(
    frame: pl.DataFrame, names: Iterable[str], caller: Caller, warn: Warn | None = None
) -> None:
    """Refuse features that hold measurements as text. Only warn if they could be categories."""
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
    return not are_codes and len(values) > min(_FEW_LEVELS, max(4, _MIN_NUMBER_SHARE * len(cells)))


def why_numbers_as_text(frame: pl.DataFrame, name: str, *, saved: bool = False) -> str | None:
    """Describe a String column that holds numbers, or return None if this one does not.

    A message that may be ``saved`` shows only the shapes of the cells that it gives as examples.
    """
    if frame.schema[name] != pl.String or proposes_postal_codes(name):
        return None
    if not series(frame, name).str.contains(_MAY_BE_A_NUMBER).any():
        return None
    cells, unparsed = series(frame, name).count(), _unparsed_cells(frame, name)
    levels = unparsed.alias("text").value_counts()  # Each text is then matched only once.
    levels = levels.filter(~pl.col("text").str.contains(PLACEHOLDER))
    words = levels.filter(~_are_formatted_numbers(levels["text"]))
    known = cells - len(unparsed) + int(levels["count"].sum())
    if known - int(words["count"].sum()) < max(1, _MIN_NUMBER_SHARE * known):
        return None
    values = series(frame, name).unique()
    # A short scale such as 9, 10, 11 and "other" is a category. A conversion would lose a level.
    if len(values) <= _FEW_LEVELS and (words["text"] != name).any():
        return None
    # In a column of diagnoses, as few as one value in 100 may have a letter.
    codes = values.str.contains(_CODE).sum()
    if codes > max(1, len(values) / 50) or codes > max(4, len(values) / 200):
        return None
    examples = listed(_examples(unparsed, saved), most=3)
    cause = f", with cells such as {examples}" if len(unparsed) else ""
    return f"Column {name!r} holds numbers as text{cause}, so it cannot be used as a number."


def has_formatted_numbers(frame: pl.DataFrame, name: str) -> bool:
    """Return whether a String column has cells such as ``$307,650`` or ``20.8%``."""
    return _are_formatted_numbers(_unparsed_cells(frame, name)).any()


def conversion_to_numbers(frame: pl.DataFrame, names: Sequence[str], *, saved: bool = False) -> str:
    """Write the advice that converts these columns, and name a cell that it would turn to null."""
    unparsed = {name: _unparsed_cells(frame, name) for name in names}
    cells = pl.concat(unparsed.values())
    bare = cells.str.replace_all(_SYMBOLS, "")
    # Without its decimal comma, 9,99 would silently become 999.
    has_decimal_commas = (
        bare.str.contains(_DECIMAL_COMMA) & ~bare.str.contains(_THOUSANDS_COMMAS)
    ).any()
    removed = _SYMBOLS if has_decimal_commas else _SYMBOLS_AND_COMMAS
    is_formatted = _are_formatted_numbers(cells).any()
    cleaning = f"replace_all(r'{removed}', '')" if is_formatted else "strip_chars()"
    them = "it" if len(names) == 1 else "them"
    remedy = (
        f"Convert {them} with {column_code(*names)}.str.{cleaning}"
        f".cast(pl.Float64, strict=False), or cast {them} to Categorical if these are codes."
    )
    for name, texts in unparsed.items():
        is_kept = _are_numbers(texts.str.replace_all(removed, "") if is_formatted else texts)
        if len(lost := texts.filter(~is_kept & ~texts.str.contains(PLACEHOLDER))):
            return (
                f"First fix cells such as {quoted(_examples(lost, saved)[0])} in {name!r} with "
                f".str.replace_all, or the conversion will make them null. {remedy}"
            )
    return remedy


def _are_numbers(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.Float64, strict=False).is_not_null()


def _unparsed_cells(frame: pl.DataFrame, name: str) -> pl.Series:
    """Return the cells that are neither null nor a number that Polars can parse."""
    cells = series(frame, name).drop_nulls().str.strip_chars()
    return cells.filter(~_are_numbers(cells))


def _are_formatted_numbers(cells: pl.Series) -> pl.Series:
    """Mark the cells that are numbers but for commas, or a currency or percent sign at one end."""
    bare = cells.str.replace(rf"^(-?){_SYMBOLS}+", "${1}").str.replace(f"{_SYMBOLS}+$", "")
    return _are_numbers(bare) | bare.str.contains(f"{_THOUSANDS_COMMAS}|{_DECIMAL_COMMA}")


def _examples(cells: pl.Series, saved: bool) -> pl.Series:
    """Return the distinct cells. For a message that is ``saved``, mask their digits and letters."""
    if saved:
        shapes = cells.str.replace_all(r"\d", "9").str.replace_all(r"\p{L}", "x")
        cells = cells.zip_with(cells.str.contains(PLACEHOLDER), shapes)
    return cells.unique(maintain_order=True)
