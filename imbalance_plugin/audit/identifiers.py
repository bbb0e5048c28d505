"""Tell which columns name a row and do not describe it."""

from __future__ import annotations

import polars as pl

from imbalance_plugin.frames.columns import series
from imbalance_plugin.frames.features import is_identifier, is_measurable
from imbalance_plugin.plugins.subject import Subject

_FEWEST_ROWS = 50
_MOSTLY = 0.8
_WIDEST_STEP = 3


def identifiers(subject: Subject) -> list[str]:
    """Return the columns that are identifiers by name or by content, unless ``kinds`` says no."""
    rows = subject.sample().rows
    thinning = subject.labelled / rows.height
    return [
        name
        for name in subject.columns
        if is_measurable(subject.schema[name])
        and name != subject.options.time
        and name not in subject.options.choice.kinds
        and (_is_named_as_one(subject, name) or _names_rows(rows, name, thinning))
    ]


def _is_named_as_one(subject: Subject, name: str) -> bool:
    """A name such as ``policy_number`` counts if the column's values have made it carried."""
    is_key = name in subject.options.choice.candidates and name not in subject.features
    return is_key or is_identifier(name)


def _names_rows(rows: pl.DataFrame, name: str, thinning: float) -> bool:
    """Distinct integers count if they lie close, as a counter's do, and distinct words always."""
    values = series(rows, name).drop_nulls()
    if values.dtype == pl.Categorical:
        values = values.cast(pl.String)
    if not (values.dtype.is_integer() or values.dtype == pl.String):
        return False
    distinct = values.n_unique()
    if distinct < max(_FEWEST_ROWS, _MOSTLY * values.len()):
        return False
    # An id may repeat where its whole row does.
    if distinct < values.len():
        repeated = rows.filter(
            series(rows, name).is_duplicated() & series(rows, name).is_not_null()
        )
        if repeated.hash_rows().n_unique() > series(repeated, name).n_unique():
            return False
    if values.dtype == pl.String:
        # Not prose, a decimal number or a date.
        return not values.str.strip_chars().str.contains(r"\s|^-?\d*\.\d+$|^\d{4}-\d\d-\d\d").any()
    step = values.unique().cast(pl.Float64).sort().diff().median()
    return isinstance(step, float) and step <= _WIDEST_STEP * thinning
