"""Make sure that a key tells every row apart."""

from __future__ import annotations

import functools
import itertools

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Words
from imbalance_plugin.errors import ImbalanceError, counted, listed
from imbalance_plugin.frames.columns import series
from imbalance_plugin.frames.scan import Scan, merged
from imbalance_plugin.split.hashing import hashed

_INSPECTED = 1000


def require_unique(scan: Scan, key: tuple[str, ...], rows: int) -> None:
    nulls, spans = zip(*scan.map(functools.partial(_count_nulls_and_span, key)), strict=True)
    for name, count in zip(key, np.sum(nulls, axis=0).tolist(), strict=True):
        if count:
            raise ImbalanceError(
                f"key: column {name!r} is null in {counted(count)}, and each row needs an id of "
                "its own. Fill the nulls, or pass the column as group=, which allows them."
            )
    if None not in spans:  # Ids that count up, as most do, are plainly unique.
        ordered = sorted(span for span in spans if span)
        if all(before[1] < after[0] for before, after in itertools.pairwise(ordered)):
            return
    suspects = scan.repeats(functools.partial(hashed, columns=key, seed=0), rows)
    if not len(suspects):
        return
    # Among a billion keys, two different ones may well share a hash.
    tables = scan.map(functools.partial(_with_hashes, key, suspects[:_INSPECTED]))
    repeats = merged(tables, pl.col("len").sum()).filter(pl.col("len") > 1)
    if repeats.height:
        *example, count = repeats.row(0)
        raise ImbalanceError(
            f"key: {listed(key)} has {counted(len(suspects), 'repeated value')}, such as "
            f"{listed(example)} in {counted(count)}. A key must be unique. To keep rows with the "
            "same value together, pass it as group=."
        )


def _count_nulls_and_span(
    key: tuple[str, ...], batch: pl.DataFrame
) -> tuple[list[int], list[int] | None]:
    """Return each column's nulls, and the first and last id if they are rising integers."""
    ids = series(batch, key[0])
    rising = ids.dtype.is_integer() and not ids.has_nulls() and (ids[1:] > ids[:-1]).all()
    span = [*ids.head(1), *ids.tail(1)] if rising else None
    return [batch[name].null_count() for name in key], span


def _with_hashes(key: tuple[str, ...], hashes: Words, batch: pl.DataFrame) -> pl.DataFrame:
    keys = pl.DataFrame({f"key{i}": series(batch, name) for i, name in enumerate(key)})
    return keys.filter(np.isin(hashed(batch, key, 0), hashes)).group_by(keys.columns).len()
