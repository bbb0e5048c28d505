"""Count the classes of each ``by`` group, and set the size that each must reach."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from imbalance_plugin.arrays import Array, Ints
from imbalance_plugin.columns import labels as label_rules
from imbalance_plugin.errors import Caller, ImbalanceError, Warn, counted, listed, quoted
from imbalance_plugin.resample.parts import training_strata
from imbalance_plugin.resample.request import ResampleRequest
from imbalance_plugin.table.strata import Strata, spans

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
    """The strata of the input, the groups that may be resampled, and the wanted sizes.

    The groups are kept as arrays, since an object for each of thousands would keep Python's garbage
    collector busy. `group` describes one of them.

    Attributes
    ----------
    firsts, lengths
        The first stratum of each group, and the number of its classes.
    sizes
        How many rows each stratum must end with.
    """

    strata: Strata
    firsts: Ints
    lengths: Ints
    sizes: list[int]
    names: Naming

    @classmethod
    def of(
        cls, strata: Strata, request: ResampleRequest, parts: Sequence[str], warn: Warn
    ) -> ClassSizes:
        """Set the wanted sizes, or raise if the target cannot be rebalanced.

        ``parts`` are the columns that mark a split. If there are any, only training rows may
        change.
        """
        trains = training_strata(strata, parts)
        training = strata
        if parts:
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
        firsts, lengths, skipped, sizes, end = [], [], [], counts.copy(), 0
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
            sizes[first:last] = known[case]
            firsts.append(first)
            lengths.append(last - first)
            if named:
                _warn_of_absent(group, named, warn)
        if skipped:
            warn(
                "single_class_groups",
                f"{counted(len(skipped), 'group')} of {listed(request.by)} had fewer than two "
                f"classes and passed unchanged: {', '.join(map(names.of_group, skipped[:5]))}"
                f"{' and more' if len(skipped) > 5 else ''}. Use coarser groups, or pass counts=.",
            )
        return cls(strata, np.array(firsts, np.int64), np.array(lengths, np.int64), sizes, names)

    @property
    def added_rows(self) -> int:
        return max(0, sum(self.sizes) - int(self.strata.counts.sum()))

    def growing(self) -> Ints:
        """Return the strata that must gain rows."""
        return np.flatnonzero(np.greater(self.sizes, self.strata.counts))

    def group(self, index: int) -> Group:
        first = int(self.firsts[index])
        own = slice(first, first + int(self.lengths[index]))
        *by_values, labels = self._keys
        key, counts = tuple(values[first] for values in by_values), self.strata.counts[own].tolist()
        return Group(first, key, tuple(labels[own]), counts, self.sizes[own], self.names)

    def strata_of(self, groups: Ints) -> Ints:
        """Return the strata of the groups at these indices."""
        return spans(self.firsts[groups], self.lengths[groups])

    def per_group(self, combine: np.ufunc, values: Array) -> Array:
        """Reduce a value for each stratum to one for each group, as by ``np.add``."""
        return combine.reduceat(values[self._members], self.lengths.cumsum() - self.lengths)

    def name(self, stratum: int) -> str:
        group = self.group(int(self.firsts.searchsorted(stratum, "right")) - 1)
        return group.name(stratum - group.first)

    def group_numbers(self) -> Ints:
        """Number the group of each stratum from 1. A stratum that passes unchanged has 0."""
        numbers = np.zeros(len(self.strata), np.int64)
        numbers[self._members] = np.arange(1, len(self.firsts) + 1).repeat(self.lengths)
        return numbers

    @cached_property
    def _keys(self) -> list[list[Any]]:
        return [column.to_list() for column in self.strata.keys]

    @cached_property
    def _members(self) -> Ints:
        return spans(self.firsts, self.lengths)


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
    if not are_bins:
        label_rules.check_classes(target, column, strata.counts, caller, "rebalance", warn)
    distinct = column if strata.keys.width == 1 else column.unique().sort()
    labels = [label for label in distinct.to_list() if label is not None]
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
