"""How many rows of each stratum go to the test part."""

from __future__ import annotations

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from imbalance_plugin.options import round_half_up


def held_out_counts(
    counts: NDArray[np.int64], share: Fraction, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Round each stratum's quota up or down, so that the total is as near its own as can be.

    A stratum of two rows or more is in both parts, and a single row goes to train.
    """
    quotas = [int(count) * share for count in counts]
    floors = np.array([int(quota) for quota in quotas], np.int64)
    remainders = np.array([float(quota % 1) for quota in quotas])
    least, most = (
        np.minimum(np.maximum(bound, 1), counts - 1)
        for bound in (floors, floors + (remainders > 0))
    )
    missing = round_half_up(int(counts.sum()) * share) - least.sum()
    movable = np.flatnonzero(most > least)
    by_remainder = movable[np.lexsort((rng.random(len(movable)), -remainders[movable]))]
    least[by_remainder[: max(0, missing)]] += 1
    return least
