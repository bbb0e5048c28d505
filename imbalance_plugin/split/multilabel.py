"""Iterative stratification, for rows with several labels.

Sechidis, Tsoumakas and Vlahavas (2011), On the Stratification of Multi-label Data. Rows with the
same labels are interchangeable, so each such set is first divided in proportion. Only the rows
left over, fewer than one for each part, are placed one at a time.
"""

from __future__ import annotations

import numpy as np

from imbalance_plugin.split.classes import Classes, Table
from imbalance_plugin.split.quotas import whole_quotas
from imbalance_plugin.split.sizes import Sizes


def iterative_quotas(classes: Classes, sizes: Sizes, rng: np.random.Generator) -> Table:
    """Return how many rows of each label set go to each part. The parts' sizes are exact."""
    counts = classes.strata.counts
    sets, labels, _ = classes.members
    quotas, _ = whole_quotas(counts, sizes)
    left = counts - quotas.sum(axis=1)
    placed = classes.by_class(quotas)
    wanted = classes.by_class(counts[:, None]) * np.array(sizes.shares, float)
    room = (np.array(sizes.totals(classes.rows)) - quotas.sum(axis=0)).tolist()
    unplaced = classes.by_class(left[:, None])[:, 0]
    labels_of = np.split(labels, sets.searchsorted(np.arange(1, len(counts))))
    order = labels.argsort(kind="stable")
    sets_with = np.split(sets[order], labels[order].searchsorted(np.arange(1, len(placed))))

    while unplaced.any():
        rarest = int(np.where(unplaced > 0, unplaced, np.inf).argmin())
        rows = rng.permutation(sets_with[rarest].repeat(left[sets_with[rarest]]))
        for row, tiebreak in zip(rows.tolist(), rng.random((len(rows), len(sizes))), strict=True):
            own, has = labels_of[row], placed[rarest].tolist()
            desire = (wanted[rarest] - has).tolist()
            # Where the paper breaks a tie by the part's size alone, the other labels come first.
            others = (1 - placed[own] / wanted[own].clip(1e-9)).sum(axis=0).tolist()
            *_, part = max(
                (0 if has[p] else sizes.priorities[p], round(desire[p]), others[p], tiebreak[p], p)
                for p in range(len(sizes))
                if room[p]
            )
            quotas[row, part] += 1
            placed[own, part] += 1
            unplaced[own] -= 1
            room[part] -= 1
        left[sets_with[rarest]] = 0
    unlabelled = rng.permutation(np.arange(len(counts)).repeat(left))
    np.add.at(quotas, (unlabelled, np.arange(len(sizes)).repeat(room)), 1)
    return quotas
