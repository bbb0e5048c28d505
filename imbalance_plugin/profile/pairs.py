"""Find the pairs of columns that are associated in a table."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from imbalance_plugin.drift.dependence import strengths
from imbalance_plugin.drift.sample import PeriodSample
from imbalance_plugin.drift.statistics.relations import Association, Correlation, Pair
from imbalance_plugin.profile.relations import Strength, strongest

# A pair is kept if it is this strong, and this many standard errors from 0, which chance does not
# give among all the pairs that are tried.
_WEAKEST, _ERRORS = 0.25, 5
# All pairs are tried up to about 180 columns. In a wider table, each column is paired with the next
# few only.
_TRIED_PAIRS, _FEWEST_NEIGHBORS = 32_000, 32
_TRIED_ROWS = 1000  # This many rows give a correlation a standard error of about 0.03.


def find_pairs(sample: PeriodSample, names: Sequence[str]) -> dict[Pair, tuple[Strength, Strength]]:
    """Return each column's few strongest pairs, measured in all rows and in the largest class."""
    target = sample.target
    names = sorted(names, key=sample.places.__getitem__)
    neighbors = max(_FEWEST_NEIGHBORS, _TRIED_PAIRS // max(len(names), 1))
    tried = [
        sorted((a, b)) for at, a in enumerate(names) for b in names[at + 1 : at + 1 + neighbors]
    ]
    tried += [[str(target), name] for name in names] if len(sample.labels) > 1 else []
    values = dict(zip(sample.places, sample.values, strict=True))
    # A correlation has a sign, so it is more informative. It needs numbers or two-level categories.
    has_order = {
        name: name == target or name not in sample.categories or np.ptp(values[name]) == 1
        for name in sample.places
        if sample.rows.height
    }
    keys = [
        kind(a, b)
        for a, b in (tried if sample.rows.height else [])
        for kind in (Association, Correlation)[: 1 + (has_order[a] and has_order[b])]
    ]
    found, rows = strengths(sample, keys, most=_TRIED_ROWS)
    best: dict[tuple[str, ...], tuple[Pair, float]] = {}
    for at in np.flatnonzero(np.abs(found) >= np.maximum(_WEAKEST, _ERRORS / np.sqrt(rows + 1))):
        key, size = keys[at], abs(found[at])
        if size >= 0.8 * best.get(key.columns, (key, 0))[1]:
            best[key.columns] = key, size
    return measured_pairs(sample, strongest(dict(best.values())))


def measured_pairs(
    sample: PeriodSample, keys: Sequence[Pair]
) -> dict[Pair, tuple[Strength, Strength]]:
    def measured(number: int) -> list[Strength]:
        values, rows = strengths(sample, keys, number=number)
        rows = np.where(np.isnan(values), 0, rows)
        return list(map(Strength, np.nan_to_num(values).round(4).tolist(), rows.tolist()))

    overall = measured(0)
    within = measured(1) if sample.labels else [Strength()] * len(keys)
    return dict(zip(keys, zip(overall, within, strict=True), strict=True))
