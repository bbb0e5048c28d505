"""Find the columns that mark a split, so that resampling changes only training rows.

Resampling test rows, or making new training rows from them, leaks data and flatters a model. If a
column divides the rows into parts but does not say which are for training, the call is refused.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Mask
from imbalance_plugin.columns.schema.split_markers import (
    MOST_PARTS,
    is_training_part,
    is_training_row,
    marks_a_split,
    name_agrees,
    possible_markers,
)
from imbalance_plugin.errors import Caller, Warn, listed
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.related.resampled import marked_part_column
from imbalance_plugin.table.names import column_code
from imbalance_plugin.table.strata import Strata
from imbalance_plugin.table.table import Table

# The usual numbers of folds. A column with one fold fewer, such as 0 to 3, most likely holds the
# training rows of such a split, and not a whole split into four.
_USUAL_FOLDS = (3, 5, 10, 20)


def part_columns(
    table: Table, others: Collection[str], meant: Collection[str], caller: Caller, warn: Warn
) -> tuple[str, ...]:
    """Return the columns that mark a split, leaving out the ``others``.

    Refuse a column ``split`` or ``fold`` that does not say which rows are for training, unless the
    user ``meant`` it to be there, as by naming it in ``by``.
    """
    parts, schema = [], table.schema
    for name, values in possible_markers(table, [n for n in schema if n not in others]).items():
        if marks_a_split(name, schema[name], values):
            parts.append(name)
            if not name_agrees(name) and schema[name] != pl.Enum:
                warn("split_marker", _about_marker(name, values))
        elif name not in meant and _mixes_parts(name, values):
            _refuse_mixing(name, values, caller, warn)
    return tuple(parts)


def _about_marker(name: str, values: Sequence[Any]) -> str:
    return (
        f"Column {name!r} holds only {listed(values)}, so it is taken to mark a split, and only "
        "its training rows are changed. Name it 'split' to confirm that. If it is an ordinary "
        f"feature, pass kinds={{{name!r}: 'category'}}, or rename its values."
    )


def refuse_marked_parts(frame: AnyFrame, meant: Collection[str], caller: Caller) -> None:
    """Refuse the result of ``with_fold`` or ``with_split``, unless it says which rows train.

    The values 0 to 3 could be all of four folds, or the training rows of five. So those methods
    also mark the frame object that they return. A frame that is filtered from it has no mark, and
    passes.
    """
    name, schema = marked_part_column(frame), frame.collect_schema()
    if name is None or name in meant or name not in schema:
        return
    dtype = schema[name]
    if not isinstance(dtype, pl.Enum):
        _refuse_mixing(name, None, caller, caller.warn)
        return
    values = dtype.categories.to_list()
    if not (marks_a_split(name, dtype, values) or all(map(is_training_part, values))):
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


def _mixes_parts(name: str, values: Sequence[Any]) -> bool:
    """Return whether a column ``split`` or ``fold`` seems to hold test rows too."""
    if not 1 < len(values) <= MOST_PARTS or all(map(is_training_part, values)):
        return False
    if name == "fold":
        first, count = values[0], len(values)
        is_whole_run = first in (0, 1) and values[-1] == first + count - 1
        return is_whole_run and count + 1 not in _USUAL_FOLDS
    return name == "split"
