"""Assign groups to parts by the rank of their hash, so that new rows move few old ones.

This is what ``key=`` does for single rows. The search in `groups` balances the parts better, but
any new row can change its whole result.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints, Mask
from imbalance_plugin.split.sizes import Sizes


def ranked_parts(counts: Any, rows: Ints, hashed: int, is_class: Mask, sizes: Sizes) -> Ints | None:
    """Return each group's part, or None if a part would lack a class that it could have.

    ``counts`` is a sparse table of each group's rows in each class. The first ``hashed`` groups are
    in the order of their hashes, and the others are single rows. A group's stratum is the rarest
    class that it holds. Each stratum is lined up, and cut where its rows reach each part's share.
    """
    present = counts.tocoo()
    rarity = np.argsort(np.argsort(-counts.sum(axis=0), kind="stable"))
    strata = np.zeros(len(rows), np.int64)
    np.maximum.at(strata, present.row, rarity[present.col] + 1)
    is_single = np.arange(len(rows)) >= hashed
    line = pl.DataFrame({"stratum": 2 * strata + is_single, "rows": rows})
    size = pl.col("rows")
    middles = line.select(((size.cum_sum() - size / 2) / size.sum()).over("stratum")).to_series()
    cuts = np.cumsum(np.array(sizes.shares[:-1], float))
    parts = cuts.searchsorted(middles.to_numpy(), side="right")

    has_class = np.zeros((len(sizes), len(is_class)), bool)
    has_class[parts[present.row], present.col] = True
    could_reach_all = is_class & (np.bincount(present.col, minlength=len(is_class)) >= len(sizes))
    is_needed = np.array(sizes.priorities) > 0
    if not (
        has_class[is_needed][:, could_reach_all].all() and has_class[is_needed].any(axis=1).all()
    ):
        return None
    return np.asarray(parts.astype(np.min_scalar_type(len(sizes))))
