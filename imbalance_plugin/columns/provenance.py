"""The columns that say where each row of a resampled frame came from."""

from __future__ import annotations

import polars as pl

from imbalance_plugin.lazy import Frame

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

    def has_expected_dtype(name: str, dtype: pl.DataType) -> bool:
        if name == ORIGIN:
            return dtype in (SCHEMA[ORIGIN], pl.String, pl.Categorical)
        # A column of nulls comes back from a text file as String.
        return dtype == pl.String or (dtype.is_float() if name == STEP else dtype.is_integer())

    return [name for name in SCHEMA if name in schema and has_expected_dtype(name, schema[name])]


def is_new_row() -> pl.Expr:
    return pl.col(ORIGIN).cast(pl.String).is_in(["duplicate", "synthetic"])


def as_originals(rows: Frame, numbers: pl.Series | pl.Expr) -> Frame:
    """Append provenance columns to rows that have these numbers in the input."""
    return rows.with_columns(
        pl.lit("original", SCHEMA[ORIGIN]).alias(ORIGIN),
        numbers.cast(SCHEMA[SOURCE]).alias(SOURCE),
        pl.lit(None, SCHEMA[NEIGHBOR]).alias(NEIGHBOR),
        pl.lit(None, SCHEMA[STEP]).alias(STEP),
    )


def of_new_rows(parents: pl.DataFrame, recipes: pl.DataFrame) -> dict[str, pl.Series]:
    """Derive the provenance columns of new rows from those of their parents.

    Row numbers thus keep pointing into the frame that first got these columns. A duplicate of a
    synthetic row is synthetic. A row that is interpolated from a synthetic parent has no step,
    since no step between two original rows would reproduce it.
    """
    names = present(parents.schema)
    if not names:
        return {}
    known = parents[names].with_columns(
        pl.lit(None, SCHEMA[name]).alias(name) for name in SCHEMA if name not in names
    )
    source = known[recipes["source"]]
    is_synthetic = pl.col(ORIGIN).cast(pl.String).eq_missing("synthetic")
    nothing = pl.lit(None)
    if "neighbor" in recipes:
        neighbor = known[recipes["neighbor"]]
        indirect = is_synthetic | neighbor.select(is_synthetic).to_series()
        changes = {
            ORIGIN: pl.lit("synthetic"),
            NEIGHBOR: pl.lit(neighbor[SOURCE]),
            STEP: pl.when(~indirect).then(recipes["step"]),
        }
    elif "offsets" in recipes or "donors" in recipes:
        changes = {ORIGIN: pl.lit("synthetic"), NEIGHBOR: nothing, STEP: nothing}
    else:
        changes = {ORIGIN: pl.when(is_synthetic).then(ORIGIN).otherwise(pl.lit("duplicate"))}
    derived = source.with_columns(**changes)
    return {name: derived[name].cast(parents.schema[name]) for name in names}
