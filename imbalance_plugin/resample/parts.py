"""Find the columns that divide rows into parts, so that only training rows are changed."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Mask
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.words import is_held_out_part, is_training_part
from imbalance_plugin.errors import Caller, Warn, listed
from imbalance_plugin.lazy import AnyFrame, batches
from imbalance_plugin.related.resampled import marked_part_column
from imbalance_plugin.table.names import collected, column_code, selected, series
from imbalance_plugin.table.strata import Strata
from imbalance_plugin.table.table import FrameTable, Table

_MOST_PARTS = 20
_GLANCED_ROWS = 64
# Folds 0 to 3 may be all of four. Far more often they are the training rows of the last of five.
_USUAL_FOLDS = (3, 5, 10, 20)
# Not "is_valid", which far more often says that a row passed a check.
_PART_FLAG = re.compile(r"is[_ ]?(?P<part>train|training|test|val|validation|holdout)", re.I)


def part_columns(
    table: Table, targets: Collection[str], meant: Collection[str], caller: Caller, warn: Warn
) -> tuple[str, ...]:
    """Return the columns whose values are the names of a training part and a held-out one.

    Refuse a ``split`` or ``fold`` that does not say which rows train, unless it is ``meant`` to be
    there, as one in ``by`` is.
    """
    names = [
        name
        for name, dtype in table.schema.items()
        if name not in targets and _could_mark_parts(name, dtype)
    ]
    found = list(table.map(functools.partial(_few_values, names))) if names else []
    parts = []
    for name in (name for name in names if all(name in each for each in found)):
        values = sorted(set().union(*(each[name] for each in found)))
        words = [_part_name(name, value) for value in values]
        if all(map(_names_a_part, words)) and 0 < sum(map(_trains, words)) < len(words):
            parts.append(name)
        elif name not in meant and _mixes_parts(name, values):
            _refuse_mixing(name, values, caller, warn)
    return tuple(parts)


def refuse_marked_parts(frame: AnyFrame, meant: Collection[str], caller: Caller) -> None:
    """Refuse the result of ``with_fold`` or ``with_split``, unless it says which rows train.

    Its values cannot tell all of four folds from the training rows of five, but its mark can. The
    mark is on that very frame, so a fold that was filtered from it passes.
    """
    name, schema = marked_part_column(frame), frame.collect_schema()
    if name is None or name in meant or name not in schema:
        return
    dtype = schema[name]
    if not isinstance(dtype, pl.Enum):
        _refuse_mixing(name, None, caller, caller.warn)
        return
    values = dtype.categories.to_list()
    one_of_each = FrameTable(pl.DataFrame({name: values}, {name: dtype}))
    names_training_rows = part_columns(one_of_each, (), [name], caller, caller.warn)
    if not (names_training_rows or all(map(_trains, values))):
        _refuse_mixing(name, values, caller, caller.warn)


def _refuse_mixing(name: str, parts: Sequence[Any] | None, caller: Caller, warn: Warn) -> None:
    """Refuse to resample these parts together. None stands for folds that were not read."""
    into, held_out = ("folds", 0) if parts is None else (f"the parts {listed(parts)}", parts[-1])
    caller.refuse(
        "resampled_across_parts",
        f"Column {name!r} divides these rows into {into}. Resampling them together changes the "
        "rows that a model is tested on, and leaks one part into another. Keep the training rows "
        f"with .filter({column_code(name)} != {held_out!r}) or the like. If all of them are for "
        "training, drop the column.",
        warn,
    )


def training_strata(strata: Strata, parts: Sequence[str]) -> Mask:
    """Mark the strata that may change. A row whose part is null was left out of training."""
    marks = np.ones(len(strata), bool)
    for name in parts:
        values = strata.keys.to_series(strata.columns.index(name))
        marks &= is_training_row(name, values).to_numpy()
    return marks


def is_training_row(column: str, values: pl.Series) -> pl.Series:
    """Return which values of a part column belong to training rows. A null does not."""
    training = values.unique().drop_nulls()
    training = training.filter([_trains(_part_name(column, each)) for each in training])
    return values.is_in(training.implode()).fill_null(False)


def _part_name(column: str, value: object) -> object:
    """Translate the value of a flag such as ``is_test`` to a part's name. Other values stay."""
    if (flag := _PART_FLAG.fullmatch(column)) is None or value not in (0, 1):
        return value
    return "train" if bool(value) == _trains(flag["part"]) else "test"


def _could_mark_parts(name: str, dtype: pl.DataType) -> bool:
    if name in ("split", "fold") and dtype.is_integer():
        return True
    if _PART_FLAG.fullmatch(name) and (dtype == pl.Boolean or dtype.is_integer()):
        return True
    return dtype in TEXT or (name == "split" and dtype == pl.Boolean)


def _few_values(names: Sequence[str], piece: AnyFrame) -> dict[str, set[Any]]:
    """Return the values of each column, unless they show that it marks no parts."""
    found: dict[str, set[Any]] = {name: set() for name in names}

    def add(rows: pl.DataFrame) -> None:
        for name, values in list(found.items()):
            values.update(series(rows, name).drop_nulls().unique().head(_MOST_PARTS + 1))
            has_any_names = name in ("split", "fold") or _PART_FLAG.fullmatch(name)
            if len(values) > _MOST_PARTS or not (has_any_names or all(map(_names_a_part, values))):
                del found[name]

    add(collected(selected(piece, names).head(_GLANCED_ROWS)))
    for batch in batches(piece, list(found)) if found else ():
        add(batch)
        if not found:
            break
    return found


def _trains(value: object) -> bool:
    return isinstance(value, str) and is_training_part(value)


def _names_a_part(value: object) -> bool:
    is_short = isinstance(value, str) and len(value) < 32  # A sentence can hold such a word too.
    return is_short and (_trains(value) or is_held_out_part(str(value)))


def _mixes_parts(name: str, values: Sequence[Any]) -> bool:
    if not 1 < len(values) <= _MOST_PARTS or all(map(_trains, values)):
        return False
    if name == "fold":
        first, count = values[0], len(values)
        is_whole_run = first in (0, 1) and values[-1] == first + count - 1
        return is_whole_run and count + 1 not in _USUAL_FOLDS
    return name == "split"
