"""Fill the provenance columns."""

from __future__ import annotations

import polars as pl

from imbalance_plugin.frames.provenance import NEIGHBOR, ORIGIN, SCHEMA, SOURCE, STEP, present


def as_originals(rows: pl.DataFrame, numbers: pl.Series) -> pl.DataFrame:
    """Append provenance columns to rows that have these numbers in the input."""
    return rows.with_columns(
        pl.lit("original", SCHEMA[ORIGIN]).alias(ORIGIN),
        numbers.cast(SCHEMA[SOURCE]).alias(SOURCE),
        pl.lit(None, SCHEMA[NEIGHBOR]).alias(NEIGHBOR),
        pl.lit(None, SCHEMA[STEP]).alias(STEP),
    )


def of_new_rows(parents: pl.DataFrame, recipes: pl.DataFrame) -> dict[str, pl.Series]:
    """Derive the provenance columns of new rows from those that their parents have.

    Row numbers thus keep pointing into the frame where provenance began. A copy of a synthetic
    row is synthetic. A blend with a synthetic parent has no step, as none would reproduce it.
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
