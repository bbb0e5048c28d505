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
from imbalance_plugin.estimators.containers import without_decimals
from imbalance_plugin.estimators.folding import Folding
from imbalance_plugin.metrics.curve import rarer_class
from imbalance_plugin.related.search import find_group_column
from imbalance_plugin.table.group_samples import sample_groups
from imbalance_plugin.table.names import column_code, known_values, series, unused_name
from imbalance_plugin.table.samples import sample_strata
from imbalance_plugin.table.table import FrameTable

_MOST_CLASSES = 100  # Boosting grows a tree for each class, so more would take too long.

# This much of a sample is shared equally between the classes, and the rest goes by their size. It
# is a judgement, which keeps all rows of a rare class and leaves a common one's weights moderate.
_EVEN_SHARE = 0.4


@dataclass(frozen=True)
class Rows:
    """The training data. ``weights_optional`` is true if the weights only undo our sampling."""

    frame: pl.DataFrame
    labels: Labels
    weights: Floats | None
    weights_optional: bool = False

    @cached_property
    def classes(self) -> Labels:
        return np.unique(self.labels)

    @cached_property
    def codes(self) -> Ints:
        """The place of each row's label among ``classes``."""
        return np.searchsorted(self.classes, self.labels)

    def never_learned(self, folds: Sequence[tuple[Ints, Ints]]) -> list[Any]:
        """Return the classes that are tested only in folds that do not train on them."""
        tested, learned = set[int](), set[int]()
        for fold in folds:
            train, test = (set(np.unique(self.codes[part]).tolist()) for part in fold)
            tested |= test
            learned |= train & test
        return list(self.classes[sorted(tested - learned)].tolist())


def usable_rows(
    frame: pl.DataFrame, target: str, weight: WeightOption, caller: Caller
) -> tuple[pl.DataFrame, Ints, Floats | None]:
    """Return the rows that have a label and a weight, their numbers, and their weights."""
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


def positive_class(rows: Rows, target: str, classes: list[Any], given: Any) -> Any:
    """Return the class that the scores are for, or None if there are more than two."""
    if given is None:
        is_binary = len(classes) == 2
        return rows.classes.tolist()[rarer_class(rows.codes, rows.weights)] if is_binary else None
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
    return without_decimals(np.array([classes[classes.index(given)]], object)).tolist()[0]


def sample_by_class(
    codes: Ints,
    weights: Floats | None,
    size: int,
    *,
    seed: int,
    groups: Ints | None = None,
    least_groups: int = 1,
) -> tuple[Ints, Floats]:
    """Draw a sample that favors the rare classes. Return its rows, and weights that undo that.

    A group is drawn for the sake of the rarest class that it holds, so groups fall into one stratum
    for each class.
    """
    _, places, counts = np.unique(codes, return_inverse=True, return_counts=True)
    classes = np.argsort(np.argsort(-counts, kind="stable"))[places]  # The largest class is 0.
    stands_for: Floats | float
    if groups is None:
        table = FrameTable(pl.DataFrame({"class": classes}))
        sizes = _stratum_sizes(classes, classes, size)
        rows, stands_for = (
            sample_strata(table, ["class"], ["class"], sizes, seed=seed).positions,
            1.0,
        )
    else:
        rarest = np.zeros(groups.max() + 1, np.int64)
        np.maximum.at(rarest, groups, classes)
        strata = rarest[groups]
        sizes = _stratum_sizes(strata, classes, size)
        rows, stands_for = sample_groups(
            pl.Series(groups), strata, sizes, least_groups=least_groups, seed=seed
        )
    weights = np.ones(len(classes)) if weights is None else weights
    drawn = weights[rows] * stands_for
    wanted = np.bincount(classes, weights) * len(rows) / len(classes)
    return rows, drawn * wanted[classes[rows]] / np.bincount(classes[rows], drawn)[classes[rows]]


def related_numbers(frame: pl.DataFrame, labels: pl.Series, folding: Folding) -> Ints | None:
    """Number the sets of rows that an interval should count as one, if there are any."""
    keys, group = folding.keys(frame)
    if not group and folding.time is not None:  # A cut by time has not looked for groups.
        target = labels.alias(unused_name(labels.name, frame.columns))
        if found := find_group_column(FrameTable(frame.hstack([target])), target.name):
            keys, group = frame.select(group=found.key), ("group",)
    return group_numbers(keys, group)


def group_numbers(frame: pl.DataFrame, group: Sequence[str]) -> Ints | None:
    """Number each row's group by its first row, if any columns make groups."""
    if not group:
        return None
    rows = frame.select(group_key(frame.schema, group)).with_row_index("row")
    return rows.select(pl.col("row").min().over("group")).to_series().to_numpy()


def _stratum_sizes(strata: Ints, classes: Ints, max_rows: int) -> Ints:
    """Return how many rows each stratum may give. Its groups may hold other classes too."""
    count = int(classes.max()) + 1
    rows = np.bincount(strata, minlength=count)
    own_rows = np.bincount(strata[strata == classes], minlength=count).clip(1)
    even = np.minimum(rows, max_rows / count * np.minimum(1, _EVEN_SHARE * rows / own_rows))
    quotas = even + (rows - even) * (max_rows - even.sum()) / (rows - even).sum()
    ends: Floats = np.floor(quotas.cumsum() + 0.5)  # Rounded, with the total kept.
    return np.diff(ends, prepend=0).astype(np.int64)
