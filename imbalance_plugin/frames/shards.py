"""Aggregate by a key with millions of values in bounded memory: one slice of the keys a pass."""

from __future__ import annotations

import math

import polars as pl

_SHARD_ROWS = 2_500_000


def shards(frame: pl.LazyFrame, hashed: pl.Expr, rows: int) -> list[pl.LazyFrame]:
    """Divide a frame, given about how many ``rows`` it has, so that equal hashes stay together."""
    count = math.ceil(rows / _SHARD_ROWS)
    if count < 2:
        return [frame]
    return [frame.filter(hashed % count == shard) for shard in range(count)]
