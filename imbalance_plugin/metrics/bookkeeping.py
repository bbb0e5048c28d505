"""The columns in which a comparison's predictions say how they were made, and what those mean."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

ROW, MODEL, REMEDY, FOLD = _NUMBERING = ("row", "model", "remedy", "fold")
"""The first columns of a comparison's predictions. A frame that has all four is taken for those."""
GROUP = "imb_group"
"""The column that numbers the groups of related rows."""
POSITIVE = "imb_positive"
"""The column that names the class that the score is for."""


@dataclass(frozen=True)
class Bookkeeping:
    """What the columns of a frame record about a comparison. Most frames record nothing.

    Attributes
    ----------
    numbering
        The columns that number the rows and name the trials. They are neither times nor groups.
    group, positive
        The columns `GROUP` and `POSITIVE`, if the frame has them.
    nulls_are_by_design
        Whether a null output marks a row that was not tested. A comparison leaves rows out by their
        time, fold or class, whatever their errors, so such nulls bias no figure.
    """

    numbering: tuple[str, ...]
    group: str | None
    positive: str | None
    nulls_are_by_design: bool

    @classmethod
    def of(cls, schema: pl.Schema) -> Bookkeeping:
        numbering = _NUMBERING if all(name in schema for name in _NUMBERING) else ()
        group, positive = (name if name in schema else None for name in (GROUP, POSITIVE))
        return cls(numbering, group, positive, nulls_are_by_design=bool(numbering))
