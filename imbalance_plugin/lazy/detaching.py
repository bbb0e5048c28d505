"""Copy a few chosen rows out of their batch, so that the batch can be freed.

Polars keeps the text of a batch in shared buffers, and a filter or a gather copies only references
to them. A hundredth of the rows would thus keep all the text in memory.
"""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from imbalance_plugin.lazy.polars_api import to_bytes
from imbalance_plugin.lazy.streams import batches


def detached(rows: pl.DataFrame) -> pl.DataFrame:
    """Copy text out of its batch, whose buffers a few chosen rows would otherwise keep alive."""
    texts, others = text_copies(rows.schema)
    rows = _through_ipc(rows, others)
    return rows.with_columns(texts) if texts else rows


def detached_batches(query: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """Yield the `detached` batches of a query that keeps only a few of its source's rows."""
    texts, others = text_copies(query.collect_schema())
    # Rows that wait to be joined must not keep their batches alive.
    for rows in batches(query.with_columns(texts), joins=not others):
        yield _through_ipc(rows, others)


def text_copies(schema: pl.Schema) -> tuple[list[pl.Expr], list[str]]:
    """Return expressions that copy the plain text, and the other columns that may share buffers."""
    texts = [
        (pl.selectors.by_name(name).as_expr() + " ").str.head(-1)
        for name in schema
        if schema[name] == pl.String
    ]
    others = [
        name
        for name, dtype in schema.items()
        if (dtype == pl.Binary or dtype.is_nested() or dtype.is_extension()) and survives_ipc(dtype)
    ]
    return texts, others


def _through_ipc(rows: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """Copy columns of any dtype. That is far slower than to add a character to a text."""
    return rows.with_columns(pl.read_ipc(bytes(to_bytes(rows[names])))) if names else rows


def survives_ipc(dtype: object) -> bool:
    """Return whether Polars can write a column of this dtype as Arrow IPC, and read it back."""
    if isinstance(dtype, pl.Struct):
        return all(survives_ipc(field.dtype) for field in dtype.fields)
    if isinstance(dtype, pl.Array):
        return dtype.size > 0 and survives_ipc(dtype.inner)
    return survives_ipc(dtype.inner) if isinstance(dtype, pl.List) else dtype != pl.Object
