"""Resample the ``X``, ``y`` and weights of scikit-learn, which come as separate objects."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Labels
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.estimators import containers
from imbalance_plugin.estimators.fitting import weights_at
from imbalance_plugin.frames.columns import unused_name
from imbalance_plugin.frames.features import PART_COLUMNS
from imbalance_plugin.resample.request import (
    OWN_OPTIONS,
    WEIGHT,
    steps_of,
    with_plugin_options_apart,
)


@dataclass(frozen=True)
class Resampled:
    """The new ``table``, the input row that each row is or was grown from, and its weight."""

    table: Any
    sources: Ints
    weights: Floats | None


def resampled(
    table: Any, labels: Labels, weights: Floats | None, strategy: Any, options: Mapping[str, Any]
) -> Resampled:
    """Resample the result of `containers.checked_table`, with the options of ``resample``."""
    if len(np.unique(labels)) < 2:
        raise ImbalanceError("y has only one class, and rebalancing needs two.")
    reads = reads_features(strategy, options)
    frame = containers.to_polars(table) if reads else _grouping_columns(table, options)
    ours = with_plugin_options_apart(strategy, options)
    if not reads:  # These two name columns that were not read.
        unread = {"features", "kinds"}.intersection(ours)
        options = {name: value for name, value in options.items() if name not in unread}
    target, source = (unused_name(name, frame.columns) for name in ("y", "source"))
    # A Struct is never a feature, so each new row copies its source's number.
    numbers = pl.int_range(len(labels), eager=True).to_frame().to_struct(source)
    columns = {each.name: each for each in [*frame, label_series(target, labels), numbers]}
    reweights = ours.get("reweight")
    if reweights:  # It rewrites this column, so one of that name in X is set aside.
        columns.pop(WEIGHT, None)
        columns |= {} if weights is None else {WEIGHT: pl.Series(weights)}
    # The public method, since it holds the defaults of all the options that a user may leave out.
    result = pl.DataFrame(columns).imbalance.resample(target, strategy, **options)  # type: ignore[attr-defined]

    sources = result[source].struct[0].to_numpy()
    weights = weights_at(weights, sources)
    if reweights:
        weights = result.drop_in_place(WEIGHT).to_numpy(writable=True)
    if not reads:
        return Resampled(containers.take(table, sources), sources, weights)
    rows = [
        result[name] if name in result.columns else frame[name][sources] for name in frame.columns
    ]
    return Resampled(containers.from_polars(pl.DataFrame(rows), table), sources, weights)


def reads_features(strategy: Any, options: Mapping[str, Any]) -> bool:
    """Tell whether a strategy looks at rows, or only counts them."""
    ours = with_plugin_options_apart(strategy, options).keys() & OWN_OPTIONS
    its_own = {name: value for name, value in options.items() if name not in ours}
    return any(step.needs != "counts" for _, step in steps_of(strategy, its_own))


def label_series(name: str, labels: Labels) -> pl.Series:
    return pl.Series(name, labels.tolist() if labels.dtype == object else labels)


def _grouping_columns(table: Any, options: Mapping[str, Any]) -> pl.DataFrame:
    """Read what matters even to a strategy that only counts: ``by``, and the parts of a split."""
    by = options.get("by")
    if not hasattr(table, "columns"):
        return pl.DataFrame() if by is None else containers.to_polars(table)
    names = [by] if isinstance(by, str) else list(by or [])
    return containers.named_columns(
        table, [*names, *(n for n in PART_COLUMNS if n in table.columns)]
    )
