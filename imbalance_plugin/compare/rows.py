"""The rows of a comparison: those that can be used, and the sample of them that is tried."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Labels
from imbalance_plugin.columns import labels
from imbalance_plugin.columns.roles import group_key
from imbalance_plugin.columns.row_weights import WeightOption, weight_in_force
from imbalance_plugin.describe.distribution import label_counts
from imbalance_plugin.errors import Caller, ImbalanceError, counted, listed, quoted
from imbalance_plugin.estimators.tuned_classifier import Folding
from imbalance_plugin.options import random_stream
from imbalance_plugin.related.search import find_group_column
from imbalance_plugin.table.names import column_code, known_values, series, unused_name
from imbalance_plugin.table.table import FrameTable

_MOST_CLASSES = 100
_BALANCED = 0.2  # Balancing weights are only roughly even in a part of their table.

# This much of the sample is shared equally between the classes, and the rest goes by their size.
_EVEN_SHARE = 0.4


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


def usable_rows(
    frame: pl.DataFrame, target: str, weight: WeightOption, caller: Caller
) -> tuple[pl.DataFrame, Ints, Floats | None]:
    """Return the rows that have a label and a weight, their numbers, and their weights.

    The weights have a mean of 1, since a model's penalties take a row to weigh about that.
    """
    is_usable = (
        frame.select(known_values(frame.schema, target).is_not_null()).to_series().to_numpy()
    )
    if unlabelled := int((~is_usable).sum()):
        caller.warn(
            "null_labels",
            f"Column {target!r} has no label in {counted(unlabelled)}, which the comparison "
            "leaves out.",
        )
    found, counts = series(frame, target).filter(is_usable).value_counts()
    labels.check_classes(target, found, counts, caller, "rebalance")
    labels.require_no_fractions(target, found, caller)
    if (in_force := weight_in_force(FrameTable(frame), weight, target, caller)) is None:
        return frame.filter(is_usable), np.flatnonzero(is_usable), None
    weights = in_force.of(frame)
    numbers = np.flatnonzero(is_usable & (weights > 0))
    return frame[numbers], numbers, weights[numbers]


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


def positive_class(
    rows: pl.DataFrame, target: str, classes: list[Any], weights: Floats | None, given: Any
) -> Any:
    """Return the class that the scores are for, or None if there are more than two."""
    if given is None:
        return _rarer_class(rows, target, classes, weights) if len(classes) == 2 else None
    if given not in classes:
        raise ImbalanceError(
            f"positive= is {quoted(given)}, which no row of {target!r} has. The labels found are "
            f"{listed(classes)}."
        )
    if len(classes) > 2:
        raise ImbalanceError(
            f"positive= chooses one of two classes, and {target!r} has {len(classes):,}. To study "
            f"one against the rest, use .with_columns({column_code(target)} == {given!r})."
        )
    return classes[classes.index(given)]


def _rarer_class(rows: pl.DataFrame, target: str, both: list[Any], weights: Floats | None) -> Any:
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


def sample_rows(
    frame: pl.DataFrame,
    classes: Ints,
    weights: Floats | None,
    *,
    group: Sequence[str],
    max_rows: int,
    least_groups: int,
    seed: int,
) -> tuple[Ints, Floats]:
    """Return the sample's rows, in order, and weights that give each class its share back.

    ``classes`` numbers each row's class, from 0 for the largest. A group is drawn for the sake of
    the rarest class that it holds, so groups fall into one stratum for each class.
    """
    groups = _group_numbers(frame, group) if group else np.arange(len(classes))
    group_sizes = np.bincount(groups)
    group_strata = np.zeros(len(group_sizes), np.int64)
    np.maximum.at(group_strata, groups, classes)
    strata = group_strata[groups]

    rng = random_stream("sample", seed)
    group_weights = np.zeros(len(group_sizes))
    for stratum, quota in enumerate(_quotas(strata, classes, max_rows)):
        members = rng.permutation(np.flatnonzero((group_strata == stratum) & (group_sizes > 0)))
        if len(members):
            so_far = group_sizes[members].cumsum()
            taken = min(max(int((so_far <= quota).sum()), least_groups), len(members))
            group_weights[members[:taken]] = so_far[-1] / so_far[taken - 1]
    rows = np.flatnonzero(group_weights[groups])

    weights = np.ones(len(classes)) if weights is None else weights
    drawn = weights[rows] * group_weights[groups[rows]]
    wanted = np.bincount(classes, weights) * len(rows) / len(classes)
    return rows, drawn * wanted[classes[rows]] / np.bincount(classes[rows], drawn)[classes[rows]]


def related_numbers(frame: pl.DataFrame, labels: pl.Series, folding: Folding) -> Ints | None:
    """Number the sets of rows that an interval should count as one, if there are any."""
    keys, group = folding.keys(frame)
    if not group and folding.time is not None:  # A cut by time has not looked for a tie.
        target = labels.alias(unused_name(labels.name, frame.columns))
        if tie := find_group_column(FrameTable(frame.hstack([target])), target.name):
            keys, group = frame.select(group=tie.key), ("group",)
    return _group_numbers(keys, group) if group else None


def _group_numbers(frame: pl.DataFrame, group: Sequence[str]) -> Ints:
    """Number each row's group by its first row."""
    rows = frame.select(group_key(frame.schema, group)).with_row_index("row")
    return rows.select(pl.col("row").min().over("group")).to_series().to_numpy()


def _quotas(strata: Ints, classes: Ints, max_rows: int) -> Floats:
    """Return how many rows each stratum may give. Its groups may hold other classes too."""
    count = int(classes.max()) + 1
    rows = np.bincount(strata, minlength=count)
    own_rows = np.bincount(strata[strata == classes], minlength=count).clip(1)
    even = np.minimum(rows, max_rows / count * np.minimum(1, _EVEN_SHARE * rows / own_rows))
    quotas = even + (rows - even) * (max_rows - even.sum()) / (rows - even).sum()
    ends: Floats = np.floor(quotas.cumsum() + 0.5)  # Rounded, with the total kept.
    return np.diff(ends, prepend=0)
