"""Draw bounded samples of whole groups, by the hash of each group's key.

A row is drawn with all other rows of its group, wherever they lie. So small groups, which a random
sample of rows would tear apart, can be seen, and neither the order of the rows nor their batches
matter. Survey statistics calls this cluster sampling with permanent random numbers.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.lazy import AnyFrame, detached_batches
from imbalance_plugin.table.table import Table


def in_sampled_groups(key: pl.Expr, share: float) -> pl.Expr:
    """Return a condition that holds for all rows of about this share of the groups."""
    return key.hash() <= pl.lit(min(int(share * 2**64), 2**64 - 1), pl.UInt64)


def sample_groups(
    keys: pl.Series, strata: Ints, sizes: Ints, *, least_groups: int, seed: int
) -> tuple[Ints, Floats]:
    """Draw whole groups of up to ``sizes[i]`` rows in all from stratum ``i``, lowest hash first.

    ``keys`` and ``strata`` have a value for each row, and a group lies in one stratum. Each stratum
    gives at least ``least_groups`` if it has them. Return the sorted positions of the rows, and
    how many rows of its stratum each stands for.
    """
    rows = pl.DataFrame({"hash": keys.hash(seed % 2**64), "stratum": strata, "most": sizes[strata]})
    rows_so_far, groups_so_far = (
        pl.col("hash").rank(method).over("stratum") for method in ("max", "dense")
    )
    drawn = (
        rows.with_row_index("position")
        .with_columns(total=pl.len().over("stratum"))
        .filter((rows_so_far <= pl.col("most")) | (groups_so_far <= least_groups))
        .select(pl.col("position").cast(pl.Int64), pl.col("total") / pl.len().over("stratum"))
    )
    return drawn["position"].to_numpy(), drawn["total"].to_numpy()


def rows_matching(table: Table, conditions: Sequence[pl.Expr], most: int) -> list[pl.DataFrame]:
    """Return the rows that meet each condition, in one pass.

    Only the first ``most`` are kept of each, so that one huge group cannot fill the memory.
    """
    pieces = table.map(functools.partial(_matching, list(conditions), most))
    return [pl.concat(parts, rechunk=True).head(most) for parts in zip(*pieces, strict=True)]


def _matching(conditions: list[pl.Expr], most: int, piece: AnyFrame) -> list[pl.DataFrame]:
    marks = [each.fill_null(False).alias(str(at)) for at, each in enumerate(conditions)]
    if isinstance(piece, pl.DataFrame):
        return [piece[np.flatnonzero(each.to_numpy())[:most]] for each in piece.select(marks)]
    found = [piece.collect_schema().to_frame() for _ in conditions]
    # The filter goes down to the scan, which then decodes only the rows that may be wanted.
    for batch in detached_batches(piece.filter(pl.any_horizontal(conditions))):
        for rows, more in zip(found, _matching(conditions, most, batch), strict=True):
            rows.vstack(more.head(most - rows.height), in_place=True)
    return found
