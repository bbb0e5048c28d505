"""Find the columns that divide rows into parts, so that only training rows are changed."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Mask
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.words import is_held_out_part, is_training_part
from imbalance_plugin.errors import Caller, Warn, listed
from imbalance_plugin.lazy import AnyFrame, batches
from imbalance_plugin.table.names import collected, column_code, selected, series
from imbalance_plugin.table.strata import Strata
from imbalance_plugin.table.table import Table

_MOST_PARTS = 20
_GLANCED_ROWS = 64
# Folds 0 to 3 may be all of four. Far more often they are the training rows of the last of five.
_USUAL_FOLDS = (3, 5, 10, 20)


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
        if all(map(_names_a_part, values)) and 0 < sum(map(_trains, values)) < len(values):
            parts.append(name)
        elif name not in meant and _mixes_parts(name, values):
            caller.refuse(
                "resampled_across_parts",
                f"Column {name!r} divides these rows into the parts {listed(values)}. Resampling "
                "them together changes the rows that a model is tested on, and leaks one part into "
                f"another. Keep the training rows with .filter({column_code(name)} != "
                f"{values[-1]!r}) or the like. If all of them are for training, drop the column.",
                warn,
            )
    return tuple(parts)


def training_strata(strata: Strata, parts: Sequence[str]) -> Mask:
    """Mark the strata that may change. A row whose part is null was left out of training."""
    marks = np.ones(len(strata), bool)
    for name in parts:
        values = strata.keys.to_series(strata.columns.index(name)).cast(pl.String)
        marks &= values.is_in([*filter(_trains, values.unique())]).fill_null(False).to_numpy()
    return marks


def _could_mark_parts(name: str, dtype: pl.DataType) -> bool:
    if name in ("split", "fold") and dtype.is_integer():
        return True
    return dtype in TEXT or (name == "split" and dtype == pl.Boolean)


def _few_values(names: Sequence[str], piece: AnyFrame) -> dict[str, set[Any]]:
    """Return the values of each column, unless they show that it marks no parts."""
    found: dict[str, set[Any]] = {name: set() for name in names}

    def add(rows: pl.DataFrame) -> None:
        for name, values in list(found.items()):
            values.update(series(rows, name).drop_nulls().unique().head(_MOST_PARTS + 1))
            has_any_names = name in ("split", "fold")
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
