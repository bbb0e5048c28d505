"""Search for neighbors within each of many small groups of rows at once.

`search.py` has a fixed cost for each call, which would far exceed the work on a group of a few
rows. Here, groups of equal size are stacked into one array, and all their pairs are compared. The
distance is the same: both come from `points.differences`.
"""

from __future__ import annotations

import numpy as np

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.neighbors.encoding import Encoding, inverse
from imbalance_plugin.neighbors.points import Points, differences

# Differences computed at a time. As float64 they take 2 MiB, about the size of a CPU cache.
_CHUNK_CELLS = 2**18


def nearest_within_groups(
    points: Points, counts: Ints, k: int, rng: np.random.Generator, *, scale: Encoding | None
) -> tuple[Ints, Mask]:
    """Return each row's ``k`` nearest rows in its group, and which groups have only duplicates.

    The groups follow each other in ``points``, with these ``counts``. A group of ``n`` rows fills
    only the first ``n - 1`` columns. With ``scale``, features are standardized within each group.
    """
    neighbors = np.zeros((len(points), min(k, counts.max())), np.int64)
    only_duplicates, starts = np.zeros(len(counts), bool), np.cumsum(counts) - counts
    width = points.numbers.shape[1] + points.categories.shape[1]
    for count in np.unique(counts[counts > 1]):
        groups = np.flatnonzero(counts == count)
        wanted, at_once = min(k, count - 1), max(1, _CHUNK_CELLS // (count**2 * width))
        for chunk in np.split(groups, range(at_once, len(groups), at_once)):
            rows = starts[chunk, None] + np.arange(count)
            squared = _squared_distances(points.numbers[rows], points.categories[rows], scale)
            squared[:, np.arange(count), np.arange(count)] = np.inf
            nearest = _smallest(squared, wanted, rng)
            neighbors[rows, :wanted] = nearest + starts[chunk, None, None]
            only_duplicates[chunk] = ~np.take_along_axis(squared, nearest, -1).any(axis=(1, 2))
    return neighbors, only_duplicates


def _squared_distances(numbers: Floats, categories: Ints, scale: Encoding | None) -> Floats:
    """Compare all pairs of rows within each group. The input's axes are group, row and feature."""
    missing = np.isnan(numbers)
    gaps, mismatches = differences(
        (numbers[:, :, None], numbers[:, None]),
        (categories[:, :, None], categories[:, None]),
        has_nulls=bool(missing.any()),
    )
    if scale is not None:
        # The mean squared difference between all pairs is twice the variance.
        pairs = np.maximum((~missing).sum(axis=1), 1) ** 2
        deviations = np.sqrt(np.einsum("gijf,gijf->gf", gaps, gaps) / (2 * pairs))
        gaps *= scale.shared_in_blocks(inverse(deviations))[:, None, None]
    return np.asarray(np.einsum("gijf,gijf->gij", gaps, gaps) + mismatches)


def _smallest(squared: Floats, k: int, rng: np.random.Generator) -> Ints:
    """Return the indices of the ``k`` smallest distances. A tie for the last one is random."""
    nearest = np.argsort(squared, kind="stable")
    last, following = np.moveaxis(
        np.take_along_axis(squared, nearest[..., k - 1 : k + 1], -1), -1, 0
    )
    tied = squared[last == following]
    nearest[last == following] = np.lexsort((rng.random(tied.shape), tied))
    return nearest[..., :k]
