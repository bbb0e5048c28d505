"""Decide which values a finding may name, since a report can be saved and shared."""

from __future__ import annotations

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from imbalance_plugin.arrays import Array, Mask
from imbalance_plugin.columns.dtypes import is_measurable
from imbalance_plugin.columns.privacy import are_common, may_name
from imbalance_plugin.plugin_api.subject import Subject
from imbalance_plugin.profile.entities import Entities, can_identify, keys_of
from imbalance_plugin.table.names import series


def may_report(subject: Subject, name: str, values: pl.Series, counts: ArrayLike) -> Mask:
    """Return which distinct ``values`` of a column may be named. ``counts`` has their rows."""
    keys, entities = subject.shared(_entities)
    levels = series(subject.sample().rows, name).n_unique()
    codes = np.zeros(len(keys[name]), np.int64)
    for code, key in enumerate(keys_of(values), start=1):
        codes[keys[name] == key] = code
    has_crowd = are_common(counts, levels, np.asarray(counts) / subject.labelled)
    has_crowd &= entities.are_shared(name, codes, len(values))
    return may_name(name, values.to_list(), has_crowd, levels)


def _entities(subject: Subject) -> tuple[dict[str, Array], Entities]:
    """Return a key for each sampled value of each column, and the entities among those rows."""
    rows = subject.sample().rows.sample(fraction=1, shuffle=True, seed=0)
    schema = {name: dtype for name, dtype in rows.schema.items() if is_measurable(dtype)}
    keys = {name: keys_of(series(rows, name)) for name in schema if name != subject.target}
    candidates = {name: schema[name] for name in keys if can_identify(schema[name])}
    return keys, Entities(keys, candidates, subject.rows)
