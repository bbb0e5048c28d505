"""Group the columns that are faulty in the same rows, so that one cause gives one finding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from imbalance_plugin.arrays import Mask
from imbalance_plugin.errors import listed

# Two masks of a sixth of the rows still correlate this well if each has 1% of stray rows.
_MIN_CORRELATION = 0.9


def columns_with_same_rows(masks: Mapping[str, Mask]) -> list[list[str]]:
    """Group the columns whose masks are nearly equal, in the order given.

    Each column joins the first group whose first column it matches.
    """
    groups: list[list[str]] = []
    for name, mask in masks.items():
        for group in groups:
            if _are_nearly_equal(masks[group[0]], mask):
                group.append(name)
                break
        else:
            groups.append([name])
    return groups


def same_rows_sentence(group: Sequence[str]) -> str:
    """Return a sentence to append that names the group's other columns, if it has any."""
    if len(group) == 1:
        return ""
    return f" The same goes for {listed(group[1:], most=5)}, in nearly the same rows."


def _are_nearly_equal(first: Mask, second: Mask) -> bool:
    """Compare two masks by their correlation, the phi coefficient."""
    a, b, both = (np.count_nonzero(each) / len(first) for each in (first, second, first & second))
    if a == b == both:
        return True
    return bool(both - a * b > _MIN_CORRELATION * np.sqrt(a * (1 - a) * b * (1 - b)))
