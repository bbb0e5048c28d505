"""The classes of each ``by`` group: how large they are, and how large they must become."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Mask
from imbalance_plugin.errors import ImbalanceError, Warn, counted, listed, quoted
from imbalance_plugin.frames import labels as label_rules
from imbalance_plugin.frames.strata import Strata
from imbalance_plugin.resample.request import Request

_KEPT = "kept as they are. To leave them out, filter them away first."


@dataclass(frozen=True)
class Group:
    """A ``by`` group with two classes or more. Its classes are the strata from ``first`` on."""

    first: int
    where: str
    labels: tuple[Any, ...]
    counts: list[int]
    sizes: list[int]

    @property
    def strata(self) -> slice:
        return slice(self.first, self.first + len(self.labels))

    def name(self, code: int) -> str:
        return f"class {quoted(self.labels[code])}{self.where}"


@dataclass(frozen=True)
class ClassSizes:
    """The strata, which are each group's classes and its unlabelled rows, and their goals."""

    strata: Strata
    groups: list[Group]

    @classmethod
    def of(cls, strata: Strata, request: Request, warn: Warn) -> ClassSizes:
        """Set the sizes, refusing a target that cannot be rebalanced."""
        request.goal.require_named_among(request.target, checked_labels(strata, warn, _KEPT))
        groups, skipped = [], []
        first = 0
        for key, rows in itertools.groupby(strata.keys.iter_rows(), key=lambda row: row[:-1]):
            found = [row[-1] for row in rows]
            pairs = (f"{name}={quoted(value)}" for name, value in zip(request.by, key, strict=True))
            place = ", ".join(pairs)
            classes = tuple(label for label in found if label is not None)
            if len(classes) < 2:
                skipped.append(f"({place})")
            else:
                counts = strata.counts[first : first + len(classes)].tolist()
                group = Group(first, f" in group ({place})" if place else "", classes, counts, [])
                group.sizes.extend(request.goal.sizes(classes, counts, group.name))
                groups.append(group)
                _warn_of_absent(group, request, warn)
            first += len(found)
        if skipped:
            warn(
                "single_class_groups",
                f"{counted(len(skipped), 'group')} of {listed(request.by)} had fewer than two "
                f"classes and passed unchanged: {', '.join(skipped[:5])}"
                f"{' and more' if len(skipped) > 5 else ''}. Use coarser groups to rebalance them.",
            )
        return cls(strata, groups)

    @property
    def added_rows(self) -> int:
        return sum(max(0, sum(group.sizes) - sum(group.counts)) for group in self.groups)

    def growing(self) -> Mask:
        """Mark the strata that must gain rows."""
        growing = np.zeros(len(self.strata), bool)
        for group in self.groups:
            growing[group.strata] = np.greater(group.sizes, group.counts)
        return growing


def checked_labels(strata: Strata, warn: Warn, fate_of_nulls: str) -> list[Any]:
    """Return the labels in the last column of the strata, if they can be rebalanced."""
    target = strata.columns[-1]
    column = strata.keys.to_series(-1)
    unlabelled = int(strata.counts[column.is_null().to_numpy()].sum())
    labelled = int(strata.counts.sum()) - unlabelled
    distinct: pl.Series = column.drop_nulls().unique().sort()
    label_rules.check_classes(target, distinct, labelled, warn)
    labels = distinct.to_list()
    if not labels:
        raise ImbalanceError(
            f"Column {target!r} has no labelled rows, so there is nothing to rebalance. "
            "Check the steps that come before."
        )
    if len(labels) == 1:
        raise ImbalanceError(
            f"Column {target!r} has a single class, {quoted(labels[0])} ({counted(labelled)}), "
            "and rebalancing needs two. Check the steps that come before."
        )
    if unlabelled:
        warn(
            "null_labels",
            f"Column {target!r} is null in {counted(unlabelled)}. Null is no class, so those are "
            f"{fate_of_nulls}",
        )
    return labels


def _warn_of_absent(group: Group, request: Request, warn: Warn) -> None:
    if absent := [label for label in request.goal.named if label not in group.labels]:
        warn(
            "class_absent",
            f"counts names {listed(absent)}, but there are no such rows{group.where}, so none "
            "were made there. Use coarser groups.",
        )
