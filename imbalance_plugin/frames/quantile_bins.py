"""Find bins that hold equally many rows, without holding the column."""

from __future__ import annotations

import functools

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Words
from imbalance_plugin.frames.bins import Bins
from imbalance_plugin.frames.columns import series
from imbalance_plugin.frames.ranks import ordinals, values_at
from imbalance_plugin.frames.scan import Scan, merged


def quantile_bins(scan: Scan, name: str, count: int) -> Bins:
    """Return about ``count`` bins, none of them empty. Each edge is a value of the column.

    Equal values share a bin. With at most ``count`` different values, each has its own.
    """
    rows, tops = 0, None
    for size, some in scan.map(functools.partial(_count_and_list_values, name, count + 1)):
        rows += size
        tops = some if tops is None else pl.concat([tops, some]).unique().head(count + 1)
    assert tops is not None
    if len(tops) > count:
        ranks = (np.arange(1, count) * rows - 1) // count
        found = values_at(scan, functools.partial(_known_ordinals, name), rows, ranks)
        edges, spans = np.unique(found, return_counts=True)
        # A value that fills a bin, as zero often does, shares it with no smaller one.
        edges = np.union1d(edges, edges[(spans > 1) & (edges > 0)] - 1)
        tables = scan.map(functools.partial(_top_of_each_bin, name, edges))
        tops = merged(tables, pl.col("top").max())["top"]
    return Bins(name, tops.dtype, tuple(tops.sort().head(-1).to_physical()))


def _count_and_list_values(name: str, most: int, batch: pl.DataFrame) -> tuple[int, pl.Series]:
    values = _known(name, batch)
    return len(values), values.unique().head(most)


def _top_of_each_bin(name: str, edges: Words, batch: pl.DataFrame) -> pl.DataFrame:
    values = _known(name, batch)
    rows = pl.DataFrame({"bin": edges.searchsorted(ordinals(values)), "top": values})
    return rows.group_by("bin").max()


def _known_ordinals(name: str, batch: pl.DataFrame) -> Words:
    return ordinals(_known(name, batch))


def _known(name: str, batch: pl.DataFrame) -> pl.Series:
    values = series(batch, name).drop_nulls()
    return values.drop_nans() if values.dtype.is_float() else values
