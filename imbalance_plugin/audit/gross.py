"""Changes in a column that no ordinary day explains, and that so need no history to be errors."""

from __future__ import annotations

import math

import polars as pl

from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.labels import variants
from imbalance_plugin.columns.schema.times import is_calendar_part
from imbalance_plugin.errors import quoted
from imbalance_plugin.phrases import multiple, percent
from imbalance_plugin.profile.column import Column
from imbalance_plugin.settings import FEW_ROWS

# Values are in other units if they are so many times as large, or less so but hardly overlap.
_TIMES, _TIMES_IF_APART, _APART = 5, 1.5, 0.9
# A column is gone if it has lost nearly all its values, and respelled if some rows are.
_NEARLY_ALL, _SOME = 0.9, 0.05


def gross_change(current: Column, reference: Column, distance: float) -> str:
    """Say what is grossly wrong with a column that surely differs, or else return no words."""
    filled = [1 - column.nulls / column.rows for column in (current, reference)]
    if filled[0] < (1 - _NEARLY_ALL) * filled[1]:
        return "Its values are gone."
    if current.dtype in (pl.Date, pl.Datetime) or all(map(_is_calendar_part, (current, reference))):
        return ""
    is_telling = distance > 0.25 and current.rows >= FEW_ROWS
    if is_telling and _is_constant(current) and not _is_constant(reference):
        return "It has only one value."
    if current.numbers is not None and reference.numbers is not None and reference.levels is None:
        ratio = math.exp(current.numbers.log_size[0] - reference.numbers.log_size[0])
        if max(ratio, 1 / ratio) >= (_TIMES_IF_APART if distance >= _APART else _TIMES):
            return f"Its values are about {multiple(ratio)} the reference's, as in other units."
    return _respelling(current, reference)


def _respelling(current: Column, reference: Column) -> str:
    """Say if many rows have a level of the reference in a new case or spacing."""
    if current.levels is None or reference.levels is None or current.dtype not in TEXT:
        return ""
    counts, known = current.levels.counts, reference.levels.counts
    new = [level for level in counts if level not in known]
    if (
        sum(map(counts.__getitem__, new)) < _SOME * current.levels.count
        or reference.dtype not in TEXT
    ):
        return ""
    twins = {
        level: alike[0]
        for alike in variants([*known, *new], pl.String())
        for level in alike
        if alike[0] in known and level not in known
    }
    rows = sum(map(counts.__getitem__, twins))
    if rows < max(5, _SOME * current.levels.count):
        return ""
    level = max(twins, key=counts.__getitem__)
    is_named = reference.may_name([twins[level]])[0]
    example = f", such as {quoted(level)} for {quoted(twins[level])}" if is_named else ""
    share = percent(rows / current.levels.count)
    return f"Column {current.name!r} has a new spelling in {share} of the rows{example}."


def _is_calendar_part(column: Column) -> bool:
    if column.numbers is not None:
        return column.numbers.whole and is_calendar_part(column.name, column.numbers.knots)
    return column.levels is not None and is_calendar_part(column.name, column.levels.counts)


def _is_constant(column: Column) -> bool:
    if column.levels is not None:
        return len(column.levels.counts) == 1 and not column.levels.rest
    return column.numbers is not None and len(column.numbers.knots) == 1
