"""The rows of a comparison: those that can be used, and the sample of them that is tried."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Labels
from imbalance_plugin.describe.distribution import label_counts
from imbalance_plugin.errors import Caller, ImbalanceError, counted, listed
from imbalance_plugin.frames import labels, provenance
from imbalance_plugin.frames.columns import existing, series
from imbalance_plugin.frames.encoding import require_finite
from imbalance_plugin.frames.text_numbers import numbers_as_text_message

_MOST_CLASSES = 100
_BALANCED = 0.2  # Balancing weights are only roughly even in a part of their table.


@dataclass(frozen=True)
class Rows:
    """What a model is fitted to. ``weights_optional`` if only a sample brought the weights."""

    frame: pl.DataFrame
    labels: Labels
    weights: Floats | None
    weights_optional: bool = False

    @cached_property
    def classes(self) -> Labels:
        return np.unique(self.labels)


def weight_column(schema: pl.Schema, weight: str | None, target: str, caller: Caller) -> str | None:
    if weight is None:
        if "sample_weight" in schema and target != "sample_weight":
            caller.warn(
                "weights_ignored",
                "The frame has a column 'sample_weight', which this comparison does not use. Pass "
                "weight='sample_weight' to fit and score with it, or drop the column.",
            )
        return None
    if existing(schema, "weight", weight) == target:
        raise ImbalanceError(f"weight= names the target {weight!r}. Name a column of weights.")
    if not (schema[weight].is_numeric() or schema[weight] == pl.Boolean):
        raise ImbalanceError(f"weight: column {weight!r} is {schema[weight]}. Cast it to numbers.")
    return weight


def usable_rows(
    frame: pl.DataFrame, target: str, weight: str | None, caller: Caller
) -> pl.DataFrame:
    """Drop the rows with no label or no weight, and refuse those that resampling made."""
    rows = frame.filter(labels.values(frame.schema, target).is_not_null())
    if unlabelled := frame.height - rows.height:
        caller.warn(
            "null_labels",
            f"Column {target!r} has no label in {counted(unlabelled)}, which the comparison "
            "leaves out.",
        )
    if provenance.ORIGIN in provenance.present(rows.schema) and (
        new := rows.select(provenance.is_new_row().sum()).item()
    ):
        raise ImbalanceError(
            f"The frame has {counted(new)} made by resampling, and testing on those makes even "
            "noise score well. Pass the original rows: compare resamples inside each fold."
        )
    labels.check_classes(target, series(rows, target), rows.height, caller.warn)
    weights = weights_of(rows, weight)
    if weights is None:
        return rows
    if bad := int(np.count_nonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise ImbalanceError(
            f"weight: column {weight!r} is null, negative or infinite in {counted(bad)}. "
            "Give those rows a weight of 0 or more."
        )
    return rows.filter(weights > 0)


def weights_of(rows: pl.DataFrame, weight: str | None) -> Floats | None:
    return None if weight is None else series(rows, weight).cast(pl.Float64).to_numpy(writable=True)


def check_features(rows: pl.DataFrame, features: Sequence[str], caller: Caller) -> None:
    """Warn of or refuse, once, what would trouble every trial."""
    for name in features:
        if message := numbers_as_text_message(rows, name):
            caller.warn("numbers_as_text", message)
    require_finite(rows[list(features)])


def class_sizes(rows: pl.DataFrame, target: str) -> dict[Any, int]:
    """Count each class, largest first."""
    table = label_counts(rows.lazy(), target, {}).collect()
    if not 2 <= table.height <= _MOST_CLASSES:
        found = listed(table["label"]) or "no row has a label and a weight above 0"
        raise ImbalanceError(
            f"compare needs from 2 to {_MOST_CLASSES} classes, and {target!r} has "
            f"{table.height:,}: {found}."
        )
    return dict(table.select("label", "count").iter_rows())


def rarer_class(rows: pl.DataFrame, target: str, both: list[Any], weights: Floats | None) -> Any:
    """Of two classes, largest first, return the lighter. Weights that balance them do not count."""
    if weights is not None:
        larger, smaller = np.bincount(class_numbers(rows, target, both), weights)
        if larger < (1 - _BALANCED) * smaller:
            return both[0]
    return both[1]


def class_numbers(rows: pl.DataFrame, target: str, classes: Sequence[Any]) -> Ints:
    """Return the place of each row's label among ``classes``."""
    known = pl.Series(classes, dtype=rows.schema[target])
    places = pl.int_range(len(classes), eager=True)
    return series(rows, target).replace_strict(known, places).to_numpy()
