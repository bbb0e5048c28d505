"""Decide whether a column holds class labels, and find labels that are misspelt or missing."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal, InvalidOperation
from typing import Any, Literal

import polars as pl

from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.schema.proposals import proposes_codes
from imbalance_plugin.columns.texts import is_missing_mark
from imbalance_plugin.errors import MOST_LISTED, Caller, ImbalanceError, Warn, counted, listed
from imbalance_plugin.settings import FEW_ROWS
from imbalance_plugin.table.names import column_code, existing, nan_as_null

Use = Literal["count", "score", "rebalance"]

# These four are judgements, checked against the targets of benchmarks/corpus.py.
_MANY_CLASSES = 50  # Up to this many values may be classes, however small the table is.
_MANY_AMOUNTS = 20  # More distinct numbers than this may be amounts, if most of them are rare.
_RARE_ROWS = 10  # A number with fewer rows than this is rare.
_MAX_SCALE_STEPS = 10  # A rating from 0 to 5 in half stars has this many steps.
_IN_QUOTES = re.compile(r"""(["'])(.+)\1""")
_WHOLE_WITH_DECIMALS = re.compile(r"(-?\d+)\.0+")
_FREE_TEXT = (pl.String, pl.Categorical)


def label_column(schema: pl.Schema, target: object, option: str = "target") -> str:
    """Return the name of a column that can hold labels, or raise."""
    name = existing(schema, option, target)
    dtype = schema[name]
    if _can_hold_labels(dtype):
        return name
    if option == "target" and dtype == pl.List:
        advice = (
            "distribution, summary and the splits take lists of labels. Elsewhere, study one "
            f"label at a time: .with_columns({column_code(name)}.list.contains(label))."
        )
    elif option == "target" and dtype.is_temporal():
        advice = binning_advice(name, dtype)
    else:
        advice = "Cast it to String, Categorical, Enum, Boolean, Date or an integer type."
    raise ImbalanceError(f"Column {name!r} is {dtype}, which cannot hold class labels. {advice}")


def label_list_column(schema: pl.Schema, name: str) -> None:
    """Raise unless the lists in this List column can hold labels."""
    if not _can_hold_labels(schema[name].inner):  # type: ignore[attr-defined]
        raise ImbalanceError(
            f"Column {name!r} is {schema[name]}, whose items cannot be class labels. Cast it to "
            "pl.List(pl.String) or to lists of integers."
        )


def _can_hold_labels(dtype: pl.DataType) -> bool:
    return dtype in (*TEXT, pl.Boolean, pl.Date, pl.Null) or dtype.is_numeric()


def binning_advice(target: str, dtype: pl.DataType) -> str:
    """Say how to get classes from a target that is a measurement or an id."""
    if not (dtype.is_numeric() or dtype.is_temporal()):
        return "Name another target, or merge its values into fewer classes."
    example = ", such as bins=[0, 1000]" if dtype.is_numeric() else " as bins="
    return (
        "To get classes, bin it: distribution, summary, the splits, resample and with_weights "
        f"take cut points{example}. For other methods, make the classes first, for example with "
        f".with_columns({column_code(target)} > {column_code(target)}.median())."
    )


def label_sets(lists: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Sort each list of labels, and drop its nulls and repeats."""
    label = nan_as_null(pl.element(), dtype.inner)  # type: ignore[attr-defined]
    return lists.list.eval(label).list.drop_nulls().list.unique().list.sort()


def from_text(label: Any, dtype: pl.DataType) -> Any:
    """Read text such as ``"1"`` or ``"true"`` as a label of this dtype. Anything else stays.

    The keys of a TOML or JSON file are always text.
    """
    if isinstance(label, str):
        with suppress(KeyError, ValueError, InvalidOperation):
            if dtype == pl.Boolean:
                return {"true": True, "1": True, "false": False, "0": False}[label.lower()]
            if dtype.is_integer():
                return int(label)
            if dtype.is_float():
                return float(label)
            if dtype.is_decimal():
                return Decimal(label)
            if dtype == pl.Date:
                return date.fromisoformat(label)
    return label


def keys_from_text(option: str, given: Mapping[Any, Any], dtype: pl.DataType) -> dict[Any, Any]:
    """Apply `from_text` to the keys of an option, and raise if two of them name one label."""
    spellings = defaultdict(list)
    for key in given:
        spellings[from_text(key, dtype)].append(key)
    for keys in spellings.values():
        if len(keys) > 1:
            raise ImbalanceError(f"{option}= names one value twice, as {listed(keys)}. Keep one.")
    return {label: given[key] for label, (key,) in spellings.items()}


def why_not_categorical(target: str, labels: pl.Series, rows: int) -> str | None:
    """Say why a target looks like an id or a measurement, given its distinct labels."""
    if labels.dtype.is_float() or labels.dtype.is_decimal():
        is_infinite = labels.cast(pl.Float64).is_infinite()
        fractional = labels.filter((labels != labels.floor()) | is_infinite)
        if fractional.len() and not _is_rating_scale(labels, rows):
            return (
                f"Column {target!r} holds {counted(fractional.len(), 'fractional value')}, such "
                f"as {fractional[0]}, so it is a measurement and not a class label."
            )
    if _too_many_for_classes(labels, rows):
        return (
            f"Column {target!r} has {labels.len():,} different values in {counted(rows)}, so it "
            "is an id or a measurement and not a class label."
        )
    return None


def _is_rating_scale(labels: pl.Series, rows: int) -> bool:
    """Return whether the labels are a few evenly spaced numbers with many rows, as 0, 0.5 and 1."""
    if not 1 < len(labels) - 1 <= _MAX_SCALE_STEPS or rows < FEW_ROWS * len(labels):
        return False
    steps = labels.cast(pl.Float64).sort().diff().drop_nulls()
    return steps.is_finite().all() and steps.round_sig_figs(3).n_unique() == 1


def _too_many_for_classes(labels: pl.Series, rows: int) -> bool:
    return labels.len() > max(_MANY_CLASSES, rows / 2)


def require_categorical(
    target: str, labels: pl.Series, rows: int, advice: str, caller: Caller, warn: Warn | None = None
) -> None:
    """Refuse a column whose distinct ``labels`` look like ids or measurements.

    A few fractional values may still be classes, so `allow` overrules the refusal of those.
    """
    if (reason := why_not_categorical(target, labels, rows)) is None:
        return
    if _too_many_for_classes(labels, rows):
        raise ImbalanceError(f"{reason} {advice}")
    cast = f"If its values are classes after all, use {column_code(target)}.cast(pl.String)."
    caller.refuse("numeric_target", f"{reason} {advice} {cast}", warn)


def check_classes(
    target: str, labels: pl.Series, counts: Any, caller: Caller, use: Use, warn: Warn | None = None
) -> None:
    """Refuse a target whose labels are not the classes that the user means.

    ``counts`` has the rows of each of ``labels``, which may repeat or be null. ``use`` sets how
    strict this is: counting only warns of variants, and rebalancing also refuses placeholders and
    amounts.
    """
    distinct, rows = _rows_of_each_label(labels, pl.Series(counts))
    advice = binning_advice(target, labels.dtype)
    require_categorical(target, distinct, int(rows.sum()), advice, caller, warn)
    if use == "rebalance" and (reason := _why_amounts(target, distinct, rows)):
        caller.refuse("numeric_target", reason, warn)
    if labels.dtype not in _FREE_TEXT and not labels.dtype.is_signed_integer():
        return
    sizes = dict(zip(distinct.to_list(), rows.to_list(), strict=True))
    if use == "rebalance" and (found := placeholder_labels(sizes, labels.dtype)):
        caller.refuse("placeholder_labels", " ".join(about_placeholders(target, found)), warn)
    if alike := variants(sizes, labels.dtype):
        message = _about_variants(target, alike, sizes)
        if use == "count":
            (warn or caller.warn)("label_variants", message)
        else:
            caller.refuse("label_variants", message, warn)


def _rows_of_each_label(labels: pl.Series, counts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the sorted distinct labels, without null, and the whole number of rows of each."""
    are_whole = counts.dtype.is_integer()
    table = pl.DataFrame(
        [labels.alias("label"), counts.cast(pl.Int64 if are_whole else pl.Float64).alias("rows")]
    )
    if labels.has_nulls() or counts.has_nulls() or labels.n_unique() < len(labels):
        table = table.drop_nulls().group_by("label").sum()
    distinct, rows = table.sort("label")
    return distinct, rows if are_whole else rows.round().cast(pl.Int64)


def has_fractions(labels: pl.Series) -> bool:
    return labels.dtype.is_numeric() and bool((labels != labels.floor()).any())


def _why_amounts(target: str, labels: pl.Series, rows: pl.Series) -> str | None:
    """Say why a target of whole numbers looks like amounts, or return None."""
    if not labels.dtype.is_numeric() or len(labels) <= _MANY_AMOUNTS or proposes_codes(target):
        return None
    # Classes are numbered without gaps, whereas rare amounts leave gaps between them.
    if labels[0] in (0, 1) and labels[-1] - labels[0] == len(labels) - 1:
        return None
    if 2 * (rare := int((rows < _RARE_ROWS).sum())) <= len(labels):
        return None
    return (
        f"Column {target!r} has {len(labels):,} different numbers, and each counts as its own "
        f"class, though {rare:,} of them have fewer than {_RARE_ROWS} rows. If they are amounts, "
        "resample and with_weights take cut points such as bins=[0, 1000]. If they are classes, "
        "cast the column to String."
    )


def placeholder_labels(sizes: Mapping[Any, int], dtype: pl.DataType) -> dict[Any, int]:
    """Return the labels that stand for a missing one, with their rows.

    Beside a single other label, a blank is more likely the word for "no".
    """
    found = {
        label: rows
        for label, rows in sizes.items()
        if dtype != pl.Enum and is_missing_mark(str(label), map(str, sizes))
    }
    return found if len(sizes) - len(found) >= 2 else {}


def about_placeholders(target: str, found: Mapping[Any, int]) -> tuple[str, str]:
    """Return a message and a remedy."""
    return (
        f"Column {target!r} has the label {listed(found)} in {counted(sum(found.values()))}. That "
        'means "missing", and yet it counts as a class.',
        f"Make it null: {column_code(target)}.replace({list(found)!r}, None).",
    )


def warn_of_variants(target: str, labels: pl.Series, counts: pl.Series, warn: Warn) -> None:
    """Warn of variants, and suggest the commonest spelling, given the rows of each label."""
    if labels.dtype in _FREE_TEXT and (alike := variants(labels.unique().sort(), labels.dtype)):
        sizes = dict(zip(*_rows_of_each_label(labels, counts), strict=True))
        warn("label_variants", _about_variants(target, alike, sizes))


def variants(labels: Iterable[object], dtype: pl.DataType) -> list[list[str]]:
    """Return each set of labels that differ only in case, spacing or stray punctuation.

    The levels of an Enum were declared, so they are all meant.
    """
    spellings = defaultdict(list)
    for label in labels if dtype != pl.Enum else ():
        if isinstance(label, str):
            spellings[_plain_spelling(label)].append(label)
    return [alike for alike in spellings.values() if len(alike) > 1]


def _plain_spelling(label: str) -> str:
    """Normalize case, spaces, quotes and closing punctuation. Marks as in ``A+`` are kept."""
    text = " ".join(label.split())
    bare = text.rstrip(".,; ")
    if in_quotes := _IN_QUOTES.fullmatch(bare):
        bare = in_quotes[2].rstrip(".,; ")
    text = bare or text
    if whole := _WHOLE_WITH_DECIMALS.fullmatch(text):
        text = whole[1]
    return text.casefold() if len(text) > 1 else text  # "a" and "A" may be two classes.


def _about_variants(target: str, found: list[list[str]], sizes: Mapping[Any, int]) -> str:
    shown = [sorted(each, key=lambda label: -sizes[label]) for each in found[:MOST_LISTED]]
    more = f"; and {len(found) - len(shown):,} more sets" if len(found) > len(shown) else ""
    return (
        f"Column {target!r} has labels that differ only in case, spacing or punctuation, and each "
        f"counts as its own class: {'; '.join(listed(alike) for alike in shown)}{more}. If they "
        f"mean the same, merge them first: {merging_code(target, shown)}."
    )


def merging_code(target: str, found: Iterable[list[str]]) -> str:
    """Write the expression that gives each set of variants the spelling of its first."""
    merged = {label: alike[0] for alike in found for label in alike[1:]}
    return f"{column_code(target)}.cast(pl.String).replace({merged!r})"
