"""The columns that say where each row of a resampled frame came from."""

from __future__ import annotations

import polars as pl

ORIGIN, SOURCE, NEIGHBOR, STEP = "imb_origin", "imb_source", "imb_neighbor", "imb_step"

SCHEMA = pl.Schema(
    {
        ORIGIN: pl.Enum(["original", "duplicate", "synthetic"]),
        SOURCE: pl.get_index_type(),
        NEIGHBOR: pl.get_index_type(),
        STEP: pl.Float64(),
    }
)


def present(schema: pl.Schema) -> list[str]:
    """Return the provenance columns that a frame has, even after a trip through a CSV file."""

    def is_ours(name: str, dtype: pl.DataType) -> bool:
        if name == ORIGIN:
            return dtype in (SCHEMA[ORIGIN], pl.String, pl.Categorical)
        # A column of nulls comes back from a text file as String.
        return dtype == pl.String or (dtype.is_float() if name == STEP else dtype.is_integer())

    return [name for name in SCHEMA if name in schema and is_ours(name, schema[name])]


def is_new_row() -> pl.Expr:
    return pl.col(ORIGIN).cast(pl.String).is_in(["duplicate", "synthetic"])
