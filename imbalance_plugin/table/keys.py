"""Check that the columns in ``key=`` identify each row: no nulls, and no repeated value."""

from __future__ import annotations

import functools
import itertools

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Words
from imbalance_plugin.errors import ImbalanceError, counted, listed
from imbalance_plugin.table.hashing import hashed
from imbalance_plugin.table.names import series
from imbalance_plugin.table.table import Table, merged

# So many repeated hashes are compared by value. If all are chance collisions, the key passes: even
# ten billion distinct keys have only about three.
_INSPECTED = 1000


def require_unique(table: Table, key: tuple[str, ...], rows: int) -> None:
    """Raise unless the key is unique and never null in this table of so many ``rows``."""
    nulls, spans = zip(
        *table.map_batches(functools.partial(_count_nulls_and_span, key)), strict=True
    )
    for name, count in zip(key, np.sum(nulls, axis=0).tolist(), strict=True):
        if count:
            raise ImbalanceError(
                f"key: column {name!r} is null in {counted(count)}, and each row needs an id of "
                "its own. Fill the nulls. A split also takes the column as group=, which allows "
                "them."
            )
    if None not in spans:  # Ids that count up, as most do, are plainly unique.
        ordered = sorted(span for span in spans if span)
        if all(before[1] < after[0] for before, after in itertools.pairwise(ordered)):
            return
    suspects = table.repeats(functools.partial(hashed, columns=key, seed=0), rows)
    if not len(suspects):
        return
    # Among a billion keys, two different ones may well share a hash.
    tables = table.map_batches(functools.partial(_with_hashes, key, suspects[:_INSPECTED]))
    repeats = merged(tables, pl.col("len").sum()).filter(pl.col("len") > 1)
    if repeats.height:
        *example, count = repeats.row(0)
        raise ImbalanceError(
            f"key: {listed(key)} has {counted(len(suspects), 'repeated value')}, such as "
            f"{listed(example)} in {counted(count)}. A key must be unique, so add a column to it. "
            "To keep rows with the same value together in a split, pass it as group=."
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
    """Count the rows of each key that has one of these hashes."""
    keys = pl.DataFrame({f"key{i}": series(batch, name) for i, name in enumerate(key)})
    return keys.filter(np.isin(hashed(batch, key, 0), hashes)).group_by(keys.columns).len()
