"""Recognize a *split marker*: a column that says which rows train and which are held out."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

import polars as pl

from imbalance_plugin.columns.choice import PART_COLUMNS
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.schema import name_hints
from imbalance_plugin.lazy import AnyFrame, batches
from imbalance_plugin.table.names import collected, selected, series
from imbalance_plugin.table.table import Table

MOST_PARTS = 20  # Cross-validation seldom has more folds.

_FIRST_ROWS = 64  # These rule out nearly every column, and so only save time.
_LONGEST_PART_NAME = 32  # Characters. A sentence can hold the word "test" too.
_HELD_OUT = re.compile(r"\b(test|val\b|valid|dev\b|eval|calib|h[eo]ld ?out)")
# Only these words mark a split under any name. "Training" and "Testing" may be departments.
_USUAL_WORDS = frozenset(["train", "test", "val", "valid", "validation", "dev", "holdout"])


def find_split_markers(table: Table, names: Sequence[str]) -> list[str]:
    """Return those of some columns that mark a split."""
    found = possible_markers(table, names)
    return [name for name in found if marks_a_split(name, table.schema[name], found[name])]


def possible_markers(table: Table, names: Sequence[str]) -> dict[str, list[Any]]:
    """Return the sorted values of each column that could name the parts of a split."""
    names = [name for name in names if _could_mark_parts(name, table.schema[name])]
    found = list(table.map(functools.partial(_few_values, names))) if names else []
    return {
        name: sorted(set().union(*(each[name] for each in found)))
        for name in names
        if all(name in each for each in found)
    }


def marks_a_split(name: str, dtype: pl.DataType, values: Sequence[Any]) -> bool:
    """Return whether a column's distinct values are a training part and a held-out one."""
    parts = [_part_name(name, value) for value in values]
    training = sum(map(is_training_part, parts))
    if not all(map(_names_a_part, parts)) or not 0 < training < len(parts):
        return False
    # An Enum of names in lower case is what with_split makes, whatever the column is called.
    is_ours = dtype == pl.Enum and all(str(part).islower() for part in parts)
    are_usual = _USUAL_WORDS.issuperset(name_hints.words(str(part)) for part in parts)
    return name_agrees(name) or are_usual or is_ours


def name_agrees(name: str) -> bool:
    """Return whether the column's name proposes a split marker too."""
    return name_hints.is_split(name) or name_hints.flagged_part(name) is not None


def is_training_row(column: str, values: pl.Series) -> pl.Series:
    """Return which values of a split marker belong to training rows. A null does not."""
    training = values.unique().drop_nulls()
    training = training.filter([is_training_part(_part_name(column, each)) for each in training])
    return values.is_in(training.implode()).fill_null(False)


def is_training_part(part: object) -> bool:
    return isinstance(part, str) and name_hints.words(part).startswith("train")


def is_held_out_part(part: str) -> bool:
    return _HELD_OUT.search(name_hints.words(part)) is not None


def _part_name(column: str, value: object) -> object:
    """Translate the value of a flag such as ``is_test`` to a part's name. Other values stay."""
    if (part := name_hints.flagged_part(column)) is None or value not in (0, 1):
        return value
    return "train" if bool(value) == is_training_part(part) else "test"


def _names_a_part(value: object) -> bool:
    is_short = isinstance(value, str) and len(value) < _LONGEST_PART_NAME
    return is_short and (is_training_part(value) or is_held_out_part(str(value)))


def _takes_any_values(name: str) -> bool:
    return name in PART_COLUMNS or name_hints.flagged_part(name) is not None


def _could_mark_parts(name: str, dtype: pl.DataType) -> bool:
    return dtype in TEXT or (
        _takes_any_values(name) and (dtype.is_integer() or dtype == pl.Boolean)
    )


def _few_values(names: Sequence[str], piece: AnyFrame) -> dict[str, set[Any]]:
    """Return the values of each column, unless they show that it marks no parts."""
    found: dict[str, set[Any]] = {name: set() for name in names}

    def add(rows: pl.DataFrame) -> None:
        for name, values in list(found.items()):
            values.update(series(rows, name).drop_nulls().unique().head(MOST_PARTS + 1))
            are_parts = _takes_any_values(name) or all(map(_names_a_part, values))
            if len(values) > MOST_PARTS or not are_parts:
                del found[name]

    first = collected(selected(piece, names).head(_FIRST_ROWS))
    if first.height:  # One value rules out most columns, which saves a query for each.
        for name, value in zip(names, first.row(0), strict=True):
            if not (value is None or _takes_any_values(name) or _names_a_part(value)):
                del found[name]
    add(first)
    for batch in batches(piece, list(found)) if found else ():
        add(batch)
        if not found:
            break
    return found
