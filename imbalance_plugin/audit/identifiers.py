"""Tell which columns name a row and do not describe it."""

from __future__ import annotations

import polars as pl

from imbalance_plugin.frames.columns import series
from imbalance_plugin.frames.features import is_identifier, is_measurable
from imbalance_plugin.plugins.subject import Subject

_FEWEST_ROWS = 50
_WIDEST_STEP = 3


def identifiers(subject: Subject) -> list[str]:
    """Return the columns that are identifiers by name, or by content."""
    rows = subject.sample().rows
    thinning = subject.labelled / rows.height
    return [
        name
        for name in subject.columns
        if is_measurable(subject.schema[name])
        and name != subject.options.time
        and (is_identifier(name) or _names_rows(series(rows, name).drop_nulls(), thinning))
    ]


def _names_rows(values: pl.Series, thinning: float) -> bool:
    """Distinct integers count if they lie close, as a counter's do, and distinct words always."""
    if values.dtype == pl.Categorical:
        values = values.cast(pl.String)
    if not (values.dtype.is_integer() or values.dtype == pl.String):
        return False
    if values.len() < _FEWEST_ROWS or values.n_unique() < values.len():
        return False
    if values.dtype == pl.String:
        # Not prose, a decimal number or a date.
        return not values.str.strip_chars().str.contains(r"\s|^-?\d*\.\d+$|^\d{4}-\d\d-\d\d").any()
    step = values.cast(pl.Float64).sort().diff().median()
    return isinstance(step, float) and step <= _WIDEST_STEP * thinning
