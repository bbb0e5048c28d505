"""Put many numbers in order, faster than the stable sorts of NumPy and Polars do."""

from __future__ import annotations

import numpy as np

from imbalance_plugin.arrays import Array, Ints, Words


def stable_order(values: Array) -> Ints:
    """Return ``values.argsort(kind="stable")`` for numbers of which none is NaN.

    NumPy uses vector instructions only for its unstable sort, which is then some four times as
    fast. A second such sort puts equal values back in their first order.
    """
    order = values.argsort()
    ordered = values[order]
    is_new = ordered[1:] != ordered[:-1]
    if is_new.all():
        return order
    offsets = np.append(0, is_new.cumsum()) * len(values)
    return np.asarray(np.sort(offsets + order) - offsets)


def shuffled_order(hashes: Words, rng: np.random.Generator) -> Ints:
    """Return a random order of some rows that depends on their hashes, and not on their places.

    The order of the hashes alone would leave equal rows next to each other.
    """
    return stable_order(hashes)[rng.permutation(len(hashes))]
