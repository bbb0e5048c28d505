"""Iterative stratification, for rows with several labels.

See Sechidis, Tsoumakas and Vlahavas (2011), "On the Stratification of Multi-label Data". Rows with
the same set of labels are interchangeable, so each such set is first divided in proportion. Only
the rows left over, fewer than one for each part, are assigned one at a time, rarest label first.
That can leave a common label several rows off its quota, so pairs of those rows then swap parts.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from imbalance_plugin.arrays import Floats
from imbalance_plugin.split.classes import Classes
from imbalance_plugin.split.sizes import CrossTable, Sizes, whole_quotas

# Both bound the time on tables with thousands of label sets: the swaps that are tried, and the sets
# on each side of one, all pairs of which are compared.
_MOST_SWAPS = 2000
_SHORTLIST = 200


def iterative_quotas(classes: Classes, sizes: Sizes, rng: np.random.Generator) -> CrossTable:
    """Return how many rows of each label set go to each part. The parts' sizes are exact."""
    counts = classes.strata.counts
    sets, labels, _ = classes.members
    quotas, _ = whole_quotas(counts, sizes)
    fixed = quotas.copy()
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
    return fixed + _after_swaps(classes, quotas - fixed, placed, wanted, rng)


def _after_swaps(
    classes: Classes,
    movable: CrossTable,
    placed: CrossTable,
    wanted: Floats,
    rng: np.random.Generator,
) -> CrossTable:
    """Swap rows until each label is within one row of its quota, or no swap comes closer.

    A swap keeps the parts' sizes, lowers the sum of the labels' squared distances from their
    quotas, and never takes a part's last row of a label.
    """
    *pairs, names = classes.members
    has_label = sparse.csr_array((np.ones(len(pairs[0])), pairs), (len(movable), len(names)))
    order = rng.permutation(len(movable))  # So that ties favor no label.
    stuck = np.zeros(placed.shape, bool)

    def shortlist(
        label: int, source: int, destination: int, holds: bool
    ) -> tuple[Any, Any, Floats]:
        """Return the sets that are best moved, their labels, and what each move would cost."""
        gaps = (placed - wanted)[:, destination] - (placed - wanted)[:, source] + 1
        costs = has_label @ np.where(placed[:, source] > 1, gaps, np.inf)
        fits = (has_label @ (np.arange(len(names)) == label) == holds) & (movable[:, source] > 0)
        sets = order[(fits & np.isfinite(costs))[order]]
        sets = sets[costs[sets].argsort(kind="stable")[:_SHORTLIST]]
        return sets, has_label[sets], costs[sets]

    for _ in range(_MOST_SWAPS):
        gaps = placed - wanted
        distances = np.where(stuck, 0, abs(gaps))
        if not (distances >= 1).any():
            break
        label, part = divmod(int(distances.argmax()), gaps.shape[1])
        other = int((gaps[label] * np.sign(gaps[label, part])).argmin())
        full, short = (part, other) if gaps[label, part] > 0 else (other, part)
        given, given_labels, given_costs = shortlist(label, full, short, holds=True)
        taken, taken_labels, taken_costs = shortlist(label, short, full, holds=False)
        costs = given_costs[:, None] + taken_costs - 2 * (given_labels @ taken_labels.T).toarray()
        if not (costs < -1e-9).any():
            stuck[label, part] = True
            continue
        i, j = divmod(int(costs.argmin()), len(taken))
        for moved, source, destination in ((given[i], full, short), (taken[j], short, full)):
            movable[moved, [source, destination]] += (-1, 1)
            placed[np.ix_(has_label[[moved]].indices, [source, destination])] += (-1, 1)
    return movable
