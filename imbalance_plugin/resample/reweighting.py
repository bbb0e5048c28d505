"""What becomes of ``sample_weight`` when classes grow or shrink."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.columns.row_weights import WEIGHT
from imbalance_plugin.errors import ImbalanceError


def weight_factors(
    rows: tuple[Ints, Floats],
    weights: tuple[Floats, Floats] | None,
    group_of: Ints,
    name: Callable[[int], str],
    *,
    reweight: bool,
) -> Floats:
    """Return what makes each stratum weigh what it did in the input.

    Without ``reweight``, it weighs in proportion to its new size, and its group's mean weight
    stays. Were weights carried as they are, those that balance the classes would correct a second
    time. ``rows`` and ``weights`` are the totals before and after. Group 0 passes unchanged.
    """
    counts, sizes = rows
    before, after = weights or (counts.astype(np.float64), sizes)
    for stratum in np.flatnonzero((before > 0) & (after == 0) & (sizes > 0)).tolist():
        raise ImbalanceError(
            f"Every row that is left of {name(stratum)} has a {WEIGHT!r} of 0, so the class "
            "cannot weigh what it did. Filter away the rows without weight first."
        )
    if not reweight:
        means = np.bincount(group_of, before) / np.bincount(group_of, counts).clip(1)
        before = np.where(group_of > 0, means[group_of] * sizes, after)
    return np.asarray(np.divide(before, after, out=np.ones(len(counts)), where=after > 0))
