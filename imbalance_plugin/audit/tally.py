"""The one pass over the target that every audit and gate begins with."""

from __future__ import annotations

import functools

import polars as pl

from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.table.names import known_values
from imbalance_plugin.table.table import Table


def tally_table(table: Table, target: str | None) -> pl.DataFrame:
    """Of a table in several pieces, only the counts add up."""
    first, *others = table.map(functools.partial(tally, target=target))
    return pl.concat([first, *others]).group_by("label").agg(pl.sum("count")) if others else first


def tally(frame: AnyFrame, target: str | None) -> pl.DataFrame:
    """Give each ``label``, null included, its ``count``, and say where its rows lie.

    ``runs`` counts its unbroken stretches of rows. ``rank_sum`` adds up the places of its rows,
    from 1. Only the last row of each run is aggregated. Without a target, all rows have the label
    null, and only their count is given.
    """
    if target is None:
        rows = frame.lazy().select(label=None, count=pl.len().cast(pl.Int64))
        return rows.collect().filter(pl.col("count") > 0)
    label, place, length = pl.col("label"), pl.col("place"), pl.col("length")
    # Not `rle`, which panics in the streaming engine of Polars 2.2 on input of several chunks.
    ends_a_run = label.ne_missing(label.shift(-1)) | place.shift(-1).is_null()
    return (
        frame.lazy()
        .select(known_values(frame.collect_schema(), target).alias("label"))
        .with_row_index("place", offset=1)
        .filter(ends_a_run)
        .with_columns(length=place - place.shift(fill_value=0))
        .with_columns(rank_sum=length * (place - (length - 1) * 0.5))
        .group_by("label")
        .agg(count=length.sum().cast(pl.Int64), runs=pl.len(), rank_sum=pl.col("rank_sum").sum())
        .collect()
    )
