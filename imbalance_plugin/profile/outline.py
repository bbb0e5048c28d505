"""What a profile knows of every column, also of those whose values it does not describe."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Outline:
    """The name of a column's ``dtype``, and what is known of its rows.

    Attributes
    ----------
    nulls
        The share of null, for an identifier or a time.
    repeats
        For an identifier, the share of its values that another row of the same period had first.
    """

    dtype: str
    nulls: float | None = None
    repeats: float | None = None


def joined_outlines(
    first: Mapping[str, Outline], second: Mapping[str, Outline], part: float
) -> dict[str, Outline]:
    """Keep the columns of both tables, of which the second has this part of the rows."""

    def mean(ours: float | None, theirs: float | None) -> float | None:
        if ours is None or theirs is None:
            return theirs if ours is None else ours
        return (1 - part) * ours + part * theirs

    joined = {}
    for name in filter(second.__contains__, first):
        a, b = first[name], second[name]
        # A column of nulls tells nothing of its dtype.
        is_second = a.dtype == "Null" or a.nulls == 1 or (part > 0.5 and b.nulls != 1)
        dtype = b.dtype if is_second and b.dtype != "Null" else a.dtype
        joined[name] = Outline(dtype, mean(a.nulls, b.nulls), mean(a.repeats, b.repeats))
    return joined
