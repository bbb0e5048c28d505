"""Count the classes of each ``by`` group, and set the size that each must reach."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.columns import labels as label_rules
from imbalance_plugin.errors import Caller, ImbalanceError, Warn, counted, listed, quoted
from imbalance_plugin.resample.parts import training_strata
from imbalance_plugin.resample.request import ResampleRequest
from imbalance_plugin.table.strata import Strata

_KEPT = "kept as they are. To leave them out, filter them away first."


@dataclass(slots=True)
class Group:
    """A ``by`` group that may be resampled. Its classes are the strata from index ``first`` on.

    ``counts`` has the rows of each class in the input, and ``sizes`` has the rows that are wanted.
    """

    first: int
    key: tuple[Any, ...]
    labels: tuple[Any, ...]
    counts: list[int]
    sizes: list[int]
    names: Naming

    @property
    def strata(self) -> slice:
        return slice(self.first, self.first + len(self.labels))

    @property
    def where(self) -> str:
        return f" in group {self.names.of_group(self.key)}" if self.key else ""

    def name(self, code: int) -> str:
        return self.names.of_class(self.labels[code]) + self.where


@dataclass(frozen=True)
class Naming:
    """Names groups and classes in messages."""

    by: tuple[str, ...]
    bins: list[str] | None

    def of_group(self, key: tuple[Any, ...]) -> str:
        pairs = [f"{name}={quoted(value)}" for name, value in zip(self.by, key, strict=True)]
        return f"({', '.join(pairs)})"

    def of_class(self, label: Any) -> str:
        return self.bins[label] if self.bins else f"class {quoted(label)}"


@dataclass(frozen=True)
class ClassSizes:
    """The strata of the input, the groups that may be resampled, and the wanted sizes."""

    strata: Strata
    groups: list[Group]
    sizes: list[int]
    """How many rows each stratum must end with."""

    @classmethod
    def of(
        cls, strata: Strata, request: ResampleRequest, parts: Sequence[str], warn: Warn
    ) -> ClassSizes:
        """Set the wanted sizes, or raise if the target cannot be rebalanced.

        ``parts`` are the columns that mark a split. If there are any, only training rows may
        change.
        """
        trains = training_strata(strata, parts)
        training = Strata(strata.columns, strata.keys.filter(trains), strata.counts[trains])
        fewest = 2 if request.goal.counts is None else 1  # counts= needs no second class.
        found = checked_labels(
            training, request.caller, warn, _KEPT, are_bins=bool(request.bins), fewest=fewest
        )
        request.goal.require_named_among(request.target, found)
        names = Naming(request.by, request.bins.names() if request.bins else None)
        *by_values, labels = (column.to_list() for column in strata.keys)
        keys = zip(*by_values, strict=True) if by_values else [()] * len(labels)
        counts = strata.counts.tolist()
        groups, skipped, sizes, end = [], [], counts.copy(), 0
        named = request.goal.named
        known: dict[tuple[Any, ...], list[int]] = {}  # Many small groups have the same counts.
        for key, members in itertools.groupby(keys):
            first, end = end, end + len(list(members))
            last = end - (labels[end - 1] is None)
            if not trains[first]:
                continue
            if last - first < fewest:
                skipped.append(key)
                continue
            group = Group(first, key, tuple(labels[first:last]), counts[first:last], [], names)
            if (case := (group.labels, *group.counts)) not in known:
                known[case] = request.goal.sizes(group.labels, group.counts, group.name)
            sizes[first:last] = group.sizes = known[case]
            groups.append(group)
            if named:
                _warn_of_absent(group, named, warn)
        if skipped:
            warn(
                "single_class_groups",
                f"{counted(len(skipped), 'group')} of {listed(request.by)} had fewer than two "
                f"classes and passed unchanged: {', '.join(map(names.of_group, skipped[:5]))}"
                f"{' and more' if len(skipped) > 5 else ''}. Use coarser groups, or pass counts=.",
            )
        return cls(strata, groups, sizes)

    @property
    def added_rows(self) -> int:
        return max(0, sum(self.sizes) - int(self.strata.counts.sum()))

    def growing(self) -> Ints:
        """Return the strata that must gain rows."""
        return np.flatnonzero(np.greater(self.sizes, self.strata.counts))

    def name(self, stratum: int) -> str:
        group = self.groups[bisect.bisect(self.groups, stratum, key=lambda each: each.first) - 1]
        return group.name(stratum - group.first)

    def group_numbers(self) -> Ints:
        """Number the group of each stratum from 1. A stratum that passes unchanged has 0."""
        numbers = np.zeros(len(self.strata), np.int64)
        for number, group in enumerate(self.groups, 1):
            numbers[group.strata] = number
        return numbers


def checked_labels(
    strata: Strata,
    caller: Caller,
    warn: Warn,
    fate_of_nulls: str,
    *,
    are_bins: bool = False,
    fewest: int = 2,
) -> list[Any]:
    """Return the labels in the last column of the strata, or raise if they cannot be rebalanced.

    ``fate_of_nulls`` ends the warning about null labels, by saying what happens to those rows.
    """
    target = strata.columns[-1]
    column = strata.keys.to_series(-1)
    unlabelled = int(strata.counts[column.is_null().to_numpy()].sum()) if column.has_nulls() else 0
    labelled = int(strata.counts.sum()) - unlabelled
    distinct: pl.Series = column.drop_nulls().unique().sort()
    if not are_bins:
        label_rules.check_classes(target, column, strata.counts, caller, "rebalance", warn)
    labels = distinct.to_list()
    if not labels:
        raise ImbalanceError(
            f"Column {target!r} has no labelled rows, so there is nothing to rebalance. "
            "Check the steps that come before."
        )
    if len(labels) < fewest:
        raise ImbalanceError(
            f"Column {target!r} has a single class, {quoted(labels[0])} ({counted(labelled)}), "
            "and rebalancing needs two. Check the steps that come before."
        )
    if unlabelled:
        warn(
            "null_labels",
            f"Column {target!r} is null in {counted(unlabelled)}. Null is not a class, so those "
            f"are {fate_of_nulls}",
        )
    return labels


def _warn_of_absent(group: Group, named: Sequence[Any], warn: Warn) -> None:
    if absent := [label for label in named if label not in group.labels]:
        warn(
            "class_absent",
            f"counts= names {listed(absent)}, but there are no such rows{group.where}, so none "
            "were made there. Use coarser groups.",
        )
