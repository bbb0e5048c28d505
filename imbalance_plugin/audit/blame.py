"""Decide whether a slice in which marked rows gather is where the trouble lies.

Marks gather by nature too, as large amounts do in some shops, and a change in all rows leaves them
gathered there. So a slice is to blame only if its own marks have risen, and the others have not. A
reference frame shows how many marks each side usually has. A profile knows only their total.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import polars as pl

from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.slices.binning import FEWEST_ROWS
from imbalance_plugin.slices.estimates import count
from imbalance_plugin.slices.tables import CountedSlice
from imbalance_plugin.table.names import known_values

_LARGEST_SLICE = 0.9  # Trouble in more of the rows than this is trouble in the whole table.
# The share of the excess of marks that may lie outside a slice. A pair must leave less, or else the
# trouble is in one of its parts.
_LEFT_OUTSIDE = {1: 0.25, 2: 0.1}
# The share of the excess that must be known to lie in a slice. In biased samples of real tables, a
# half still let some slices be blamed.
_KNOWN_INSIDE = 2 / 3
# A slice is damaged, however small, if nearly all its rows have a mark that few rows usually have.
# In those samples, the marks that filled a slice by nature were in 40% of the rows or more.
_NEARLY_ALL, _FEW = 0.95, 0.25


@dataclass(frozen=True)
class Marks:
    """The ``rows`` to blame, and the share of rows that are ``usual`` to be like them.

    Damage in a slice moves a distribution by no more than the slice's share of the rows. So the
    slice must have at least the ``least_size``. If a row's value in one ``column`` decides its
    mark, the rows of a reference can be marked too.
    """

    rows: pl.Expr
    usual: float = 0.0
    least_size: float = 0.0
    column: str | None = None


def is_to_blame(subject: Subject, found: CountedSlice, marks: Marks) -> bool:
    if not marks.least_size <= found.size <= _LARGEST_SLICE:
        return False
    measured = _reference_shares(subject, found, marks)
    usual, usual_inside, usual_outside = measured or (marks.usual,) * 3
    rest, rise = 1 - found.size, found.share - usual_inside
    excess = found.size * found.share + rest * found.expected - usual

    # A few rows outside hold little of the excess even if they rose as much as the slice did.
    scale = min(excess / rest, rise)
    by_chance = 2 * math.sqrt(usual_outside * found.size / (rest * found.rows))
    allowed = _LEFT_OUTSIDE[len(found.slice.conditions)] * scale + by_chance
    if abs(found.expected - usual_outside) > allowed:
        return False
    if measured:
        return found.size * rise >= _KNOWN_INSIDE * excess
    if found.share >= _NEARLY_ALL and usual <= _FEW:
        return True
    # At worst, all the usual marks belong in this slice, and every mark outside it is new.
    return found.expected <= (1 - _KNOWN_INSIDE) * min(excess / rest, found.share)


def _reference_shares(
    subject: Subject, found: CountedSlice, marks: Marks
) -> tuple[float, float, float] | None:
    """Return the marked share of a reference frame: in all, in the slice, and outside it."""
    reference, schema = subject.options.population, subject.schema
    if reference is None or reference.frame is None or marks.column is None:
        return None
    names = [marks.column, *found.slice.columns]
    if any(reference.schema.get(name) != schema[name] for name in names):
        return None
    table, weights = reference.weighted_rows(subject.options.target, reference.caller.silent())
    is_inside, marked = found.slice.expression(schema).fill_null(False), marks.rows.fill_null(False)
    judged = marked | known_values(schema, marks.column).is_not_null()
    conditions = [side & rows for rows in (judged, marked) for side in (is_inside, ~is_inside)]
    inside, outside, marked_inside, marked_outside = count(table, conditions, names, weights)
    if any(side.rows < FEWEST_ROWS or not side.weight for side in (inside, outside)):
        return None
    return (
        (marked_inside.weight + marked_outside.weight) / (inside.weight + outside.weight),
        marked_inside.weight / inside.weight,
        marked_outside.weight / outside.weight,
    )
