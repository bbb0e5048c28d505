"""Know rows that were resampled, and refuse to test on them.

There are three witnesses. Provenance columns say so. The very frame that ``resample`` returned has
a *mark*, which no frame that is derived from it inherits. And blends show in their values.

The results of ``with_split`` and ``with_fold`` have a mark too, which names their new column.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import polars as pl

from imbalance_plugin.columns import provenance
from imbalance_plugin.errors import Caller, counted, quoted
from imbalance_plugin.lazy import AnyFrame, Frame, unguarded
from imbalance_plugin.related.blends import ends_in_blends
from imbalance_plugin.table.table import FrameTable, Table

_MARK = "_imbalance_mark"


class _Mark(NamedTuple):
    """What the call that returned a frame did to it."""

    resampled_by: str | None = None
    part_column: str | None = None


def mark(frame: AnyFrame, strategy: str) -> None:
    """Note on this very frame that a strategy resampled it."""
    vars(frame)[_MARK] = _Mark(resampled_by=strategy)


def mark_parts(frame: Frame, column: str) -> Frame:
    """Note on this very frame that a column divides it into parts or folds, and return it."""
    vars(frame)[_MARK] = _Mark(part_column=column)
    return frame


def mark_of(frame: AnyFrame) -> str | None:
    """Return the strategy that made this very frame, if one did."""
    return _mark_on(frame).resampled_by


def marked_part_column(frame: AnyFrame) -> str | None:
    """Return the column that ``with_split`` or ``with_fold`` added, if this is their result."""
    return _mark_on(frame).part_column


def _mark_on(frame: AnyFrame) -> _Mark:
    return getattr(unguarded(frame), _MARK, _Mark())


def by_mark(strategy: str | None) -> str | None:
    return strategy and f"is the result of resampling with {strategy!r}"


def by_provenance(table: Table, among: pl.Expr | None = None) -> str | None:
    if provenance.ORIGIN not in provenance.present(table.schema):
        return None
    is_new = provenance.is_new_row() if among is None else provenance.is_new_row() & among
    count = sum(table.map(functools.partial(_count, is_new)))
    return f"has {counted(count)} made by resampling" if count else None


def by_values(
    table: Table, labels: Table, targets: Sequence[str], but: Collection[str] = ()
) -> str | None:
    """Ask whether the table ends in blends. ``labels`` holds the targets, and is cheap to read."""
    for target in targets:
        if (label := ends_in_blends(table, labels, target, (*targets, *but))) is not None:
            return (
                f"ends in rows of class {quoted(label)} that lie between earlier rows of that "
                "class, as those that SMOTE makes do"
            )
    return None


def by_anything(given: AnyFrame, rows: pl.DataFrame, target: str) -> str | None:
    """Ask each witness about the frame that was ``given``, whose ``rows`` are at hand."""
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


def _count(is_new: pl.Expr, piece: AnyFrame) -> int:
    return int(piece.lazy().select(is_new.sum()).collect().item())
