"""Rescale ``sample_weight`` after classes grow or shrink.

With ``reweight=True`` this is post-stratification: each class gets back the total weight that it
had in the input. Without it, each class weighs in proportion to its new size. Weights cannot simply
be carried over, since any that balance the classes would then correct the imbalance a second time.
"""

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
    """Return the factor by which to multiply the weights of each stratum.

    Parameters
    ----------
    rows, weights
        The totals of each stratum, before and after resampling.
    group_of
        The number of each stratum's ``by`` group, or 0 if the stratum is unchanged. Without
        ``reweight``, each group keeps its mean weight.
    name
        Names a stratum in a message.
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
