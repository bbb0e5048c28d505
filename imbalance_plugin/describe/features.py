"""The kind of each column, as a table."""

from __future__ import annotations

import polars as pl

from imbalance_plugin.columns.choice import FeatureChoice, Features, Kinds
from imbalance_plugin.columns.reading import read_columns
from imbalance_plugin.columns.roles import grouping
from imbalance_plugin.lazy import AnyFrame, Frame, deferred
from imbalance_plugin.table.names import Names, existing
from imbalance_plugin.table.table import FrameTable

_SCHEMA = pl.Schema(dict.fromkeys(["column", "kind", "reason"], pl.String()))


def features(
    frame: Frame,
    target: str | None,
    *,
    features: Features | None,
    by: Names | None,
    kinds: Kinds | None,
) -> Frame:
    schema = frame.collect_schema()
    target = None if target is None else existing(schema, "target", target)
    excluded = grouping(schema, "by", by, target)
    choice = FeatureChoice.checked(
        schema, target=target, features=features, kinds=kinds, excluded=excluded
    )
    if isinstance(frame, pl.LazyFrame):
        return deferred(_SCHEMA, _table, frame, choice)
    return _table(frame, choice).collect()


def _table(frame: AnyFrame, choice: FeatureChoice) -> pl.LazyFrame:
    readings = read_columns(FrameTable(frame), choice).columns
    rows = [(name, reading.kind, reading.reason) for name, reading in readings.items()]
    return pl.LazyFrame(rows, _SCHEMA, orient="row")
