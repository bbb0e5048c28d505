"""How many rows of each stratum go to each part."""

from __future__ import annotations

import itertools

import numpy as np

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.split.classes import Table
from imbalance_plugin.split.sizes import Sizes


def rounded_quotas(counts: Ints, sizes: Sizes, rng: np.random.Generator) -> Table:
    """Round each stratum's quota in each part up or down.

    Rows that are left after rounding down go first to parts that lack the stratum, then by the
    largest remainder. They then shift between parts until the parts' sizes are right.
    """
    floors, remainders = whole_quotas(counts, sizes)
    is_open = remainders > 0
    priorities = np.where(floors == 0, sizes.priorities, 0)
    need = np.where(is_open, priorities + remainders + 1e-9 * rng.random(floors.shape), -1)
    extra = (-need).argsort().argsort() < (counts - floors.sum(axis=1))[:, None]
    room = np.array(sizes.totals(int(counts.sum()))) - floors.sum(axis=0)

    keeps_classes = (priorities == 0) | (sizes.kind == "folds")  # One fold is as good as another.
    for may_leave in [keeps_classes, *([is_open] if sizes.is_exact else [])]:
        while chain := _chain(extra & may_leave, is_open & ~extra, extra.sum(axis=0) - room):
            surplus = extra.sum(axis=0) - room
            most = min(surplus[chain[0]], -surplus[chain[-1]]) if len(chain) == 2 else 1
            for source, sink in reversed(list(itertools.pairwise(chain))):
                can = extra[:, source] & may_leave[:, source] & is_open[:, sink] & ~extra[:, sink]
                movable = np.flatnonzero(can)
                moved = movable[np.argsort(need[movable, source] - need[movable, sink])[:most]]
                extra[moved, source], extra[moved, sink] = False, True
    quotas: Table = floors + extra
    return quotas


def whole_quotas(counts: Ints, sizes: Sizes) -> tuple[Table, Floats]:
    """Return the whole and the fractional part of each stratum's quota in each part."""
    distinct, which = np.unique(counts, return_inverse=True)
    tops, bottoms = np.array([share.as_integer_ratio() for share in sizes.shares], object).T
    products = distinct.astype(object)[:, None] * tops  # Python's integers do not overflow.
    floors, remainders = products // bottoms, products % bottoms / bottoms
    return floors.astype(np.int64)[which], remainders.astype(np.float64)[which]


def _chain(gives: Mask, takes: Mask, surplus: Ints) -> list[int]:
    """Find the fewest parts through which a row can pass from a full part to one with room."""
    paths = [[int(part)] for part in np.flatnonzero(surplus > 0)]
    seen = surplus > 0
    for path in paths:
        reached = np.flatnonzero(takes[gives[:, path[-1]]].any(axis=0) & ~seen)
        seen[reached] = True
        for part in reached.tolist():
            if surplus[part] < 0:
                return [*path, part]
            paths.append([*path, part])
    return []
