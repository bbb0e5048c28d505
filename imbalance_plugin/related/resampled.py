"""Detect resampled rows, and refuse to test a model on them.

There are three kinds of evidence: provenance columns, values that look interpolated, and a *mark*.
The mark is an attribute of the frame object that ``resample`` returned, so a frame that is derived
from it has none. Each ``by_`` function returns its evidence as the end of a sentence, or None.

The results of ``with_split`` and ``with_fold`` have a mark too, which names their new column.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import polars as pl

from imbalance_plugin.columns import provenance
from imbalance_plugin.errors import Caller, counted, quoted
from imbalance_plugin.lazy import AnyFrame, Frame, unguarded
from imbalance_plugin.related.interpolated import find_interpolation
from imbalance_plugin.table.table import FrameTable, Table

_MARK = "_imbalance_mark"


class _Mark(NamedTuple):
    """What the call that returned a frame did to it."""

    resampled_by: str | None = None
    part_column: str | None = None


def mark(frame: AnyFrame, strategy: str) -> None:
    """Record on this frame object that a strategy resampled it."""
    vars(frame)[_MARK] = _Mark(resampled_by=strategy)


def mark_parts(frame: Frame, column: str) -> Frame:
    """Record on this frame object that a column marks its parts or folds, and return the frame."""
    vars(frame)[_MARK] = _Mark(part_column=column)
    return frame


def mark_of(frame: AnyFrame) -> str | None:
    """Return the name of the strategy that made this frame object, or None."""
    return _mark_on(frame).resampled_by


def marked_part_column(frame: AnyFrame) -> str | None:
    """Return the column that ``with_split`` or ``with_fold`` added, if this is their result."""
    return _mark_on(frame).part_column


def _mark_on(frame: AnyFrame) -> _Mark:
    return getattr(unguarded(frame), _MARK, _Mark())


def by_mark(strategy: str | None) -> str | None:
    return strategy and f"is the result of resampling with {strategy!r}"


def by_provenance(table: Table) -> str | None:
    if provenance.ORIGIN not in provenance.present(table.schema):
        return None
    count = sum(table.map(_count_new_rows))
    return f"has {counted(count)} made by resampling" if count else None


def by_values(
    table: Table,
    labels: Table | None,
    targets: Sequence[str],
    but: Collection[str] = (),
    other_part: Table | None = None,
) -> str | None:
    """Test each target's classes for interpolated rows. `find_interpolation` has the options."""
    for target in targets:
        found = find_interpolation(
            table, target, but=(*targets, *but), labels=labels, other_part=other_part
        )
        if found is not None:
            sign = (
                "lie between two other rows of their class"
                if found.is_on_segments
                else "have fractions in columns that otherwise hold only a few whole numbers"
            )
            return (
                f"seems to hold rows that SMOTE made: about {found.share:.0%} of the rows of class "
                f"{quoted(found.label)} {sign}, against "
                f"{found.control_share:.0%} in class {quoted(found.control_label)}"
            )
    return None


def by_anything(given: AnyFrame, rows: pl.DataFrame, target: str) -> str | None:
    """Return the first evidence of any kind. ``rows`` is the ``given`` frame, collected."""
    table = FrameTable(rows)
    return by_provenance(table) or by_mark(mark_of(given)) or by_values(table, table, [target])


def refuse_to_split(caller: Caller, evidence: str | None) -> None:
    if evidence:
        caller.refuse(
            "resampled_rows",
            f"This frame {evidence}. Testing on resampled rows makes even noise score well. Start "
            "from the original rows, and resample only the training part, as compare and "
            "ResampledClassifier do.",
        )


def refuse_to_score(caller: Caller, evidence: str | None, frame: str) -> None:
    if evidence:
        caller.refuse(
            "resampled_rows",
            f"{frame} {evidence}, so what it shows does not hold for real rows. Use held-out rows "
            "that were never resampled.",
        )


def _count_new_rows(piece: AnyFrame) -> int:
    return int(piece.lazy().select(provenance.is_new_row().sum()).collect().item())
