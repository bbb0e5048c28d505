"""The parts of Polars that are unstable, or that differ between the versions that we support."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from typing import IO, TypeVar

import polars as pl

try:
    from polars.io.plugins import register_io_source as register_io_source
    from polars.lazyframe.resolver import LazyFrameResolver as LazyFrameResolver
    from polars.lazyframe.resolver import ResolvedLazyFrameProps as ResolvedLazyFrameProps

    CAN_STREAM = hasattr(pl.LazyFrame, "sink_batches")
except ImportError:
    LazyFrameResolver = object  # type: ignore[assignment, misc]
    CAN_STREAM = False

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
AnyFrame = pl.DataFrame | pl.LazyFrame


def computed(
    function: Callable[[pl.DataFrame], pl.Series], columns: Sequence[str], dtype: pl.DataType
) -> pl.Expr:
    """Return an expression that gives each batch of these columns to a function.

    A row's value must depend on that row alone. The function may not run a lazy query.
    """

    def of_batch(values: Sequence[pl.Series]) -> pl.Series:
        batch = pl.DataFrame(dict(zip(columns, values, strict=True)))
        return function(batch) if batch.height else pl.Series(dtype=dtype)

    inputs = [pl.selectors.by_name(name).as_expr() for name in columns]
    return pl.map_batches(inputs, of_batch, return_dtype=dtype, is_elementwise=True)


def numbered(frame: AnyFrame, name: str) -> AnyFrame:
    """Add a column of row numbers."""
    if pl.__version__.startswith("2.0."):  # There, `with_row_index` after a step can panic.
        return frame.with_columns(pl.row_index(name))
    return frame.with_row_index(name)  # A filter after this still skips row groups.


def by_dtype(expr: pl.Expr, choose: Callable[[pl.Expr, pl.DataType], pl.Expr]) -> pl.Expr:
    """Let ``choose`` build an expression once the dtype of ``expr`` is known."""
    if hasattr(pl.Expr, "pipe_with_dtype"):
        return expr.pipe_with_dtype(choose)
    return expr.map_batches(
        lambda values: pl.select(choose(pl.lit(values), values.dtype)).to_series(),
        is_elementwise=True,
    )


def is_row_wise(expr: pl.Expr, schema: pl.Schema) -> bool:
    """Return whether the expression's value in a row is known to depend on that row alone."""
    if hasattr(expr.meta, "is_row_separable"):
        return expr.meta.is_row_separable(schema=schema)
    return expr.meta.is_column_selection(allow_aliasing=True)


def to_bytes(frame: pl.DataFrame) -> memoryview:
    """Serialize a frame, dtypes and all, for `polars.read_ipc` in this process."""
    buffer = io.BytesIO()
    write_exactly(frame, buffer)
    return buffer.getbuffer()


def write_exactly(frame: pl.DataFrame, file: IO[bytes]) -> None:
    """Write what `to_bytes` would return, without a copy in between."""
    level = pl.CompatLevel.newest() if hasattr(pl, "CompatLevel") else None
    frame.write_ipc(file, compat_level=level)
