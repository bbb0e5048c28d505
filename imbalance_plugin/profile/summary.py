"""What a profile knows of a whole table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from imbalance_plugin.columns.choice import Kind
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.privacy import MANY_LEVELS
from imbalance_plugin.errors import ImbalanceError, listed
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.levels import STORED_LEVELS, Levels


@dataclass(frozen=True, eq=False)
class Summary:
    """The columns of a table, one by one. ``a + b`` stands for the rows of both tables.

    Attributes
    ----------
    columns
        The target, the segments and the features. The first two are of the kind ``"category"``.
    segment_classes
        For each segment column, the counts of its pairs of a level and a label.
    group
        The columns that group the rows.
    mean_weight
        What the average row weighs, if the rows have weights. Counts are in multiples of it.
    is_withheld
        Whether it holds only what may be saved.
    """

    rows: int
    columns: Mapping[str, Column]
    target: str | None = None
    segments: tuple[str, ...] = ()
    segment_classes: Mapping[str, Levels] = field(default_factory=dict)
    group: tuple[str, ...] = ()
    mean_weight: float | None = None
    is_withheld: bool = False

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema({name: column.dtype for name, column in self.columns.items()})

    def counts_of(self, name: str | None) -> Mapping[Any, float]:
        """Return the rows of each label in a column, largest first. It is empty if not known."""
        if name is None or name not in self.columns:
            return {}
        levels = self.columns[name].as_kind("category").levels
        return {} if levels is None or levels.rest else levels.counts

    def __add__(self, other: Summary) -> Summary:
        _require_alike(self, other)
        rows = self.rows + other.rows
        if self.mean_weight != other.mean_weight:
            mean = sum(each.rows * (each.mean_weight or 1) for each in (self, other)) / max(rows, 1)
            return self._in_multiples(mean or 1) + other._in_multiples(mean or 1)
        return replace(
            self,
            rows=rows,
            columns={
                name: column + other.columns[name]
                for name, column in self.columns.items()
                if name in other.columns
            },
            segment_classes={
                name: pairs + other.segment_classes[name]
                for name, pairs in self.segment_classes.items()
            },
            is_withheld=False,
        )

    def _in_multiples(self, mean_weight: float) -> Summary:
        factor = (self.mean_weight or 1) / mean_weight
        columns = {name: column.scaled(factor) for name, column in self.columns.items()}
        pairs = {name: each.scaled(factor) for name, each in self.segment_classes.items()}
        return replace(self, columns=columns, segment_classes=pairs, mean_weight=mean_weight)

    def with_kinds(self, kinds: Mapping[str, Kind]) -> Summary:
        """Read some columns as other kinds, where enough is known of them."""
        columns = {
            name: column.as_kind(kinds.get(name, column.kind))
            for name, column in self.columns.items()
        }
        return replace(self, columns=columns)

    def without_unique_levels(self) -> Summary:
        """Pool the levels of nearly unique text, which differ between any two tables."""
        columns = dict(self.columns)
        for name, column in columns.items():
            is_text = column.dtype in TEXT and name != self.target
            levels = column.levels
            if is_text and levels and len(levels.counts) > MANY_LEVELS and levels.is_nearly_unique:
                columns[name] = column.with_levels(levels.all_pooled())
        return replace(self, columns=columns)

    def withheld(self) -> Summary:
        """Return what may be saved. Labels are always named, and so are segments that repeat."""
        if self.is_withheld:
            return self
        columns = {
            name: column if name in (self.target, *self.segments) else column.withheld()
            for name, column in self.without_unique_levels().columns.items()
        }
        pairs = {
            name: _of_listed_levels(each, columns[name])
            for name, each in self.segment_classes.items()
        }
        return replace(self, columns=columns, segment_classes=pairs, is_withheld=True)

    def shrunk(self) -> Summary:
        """Cut each column down to the size in which it is stored."""
        columns = {
            name: _shrunk(column, keeps_levels=name == self.target)
            for name, column in self.columns.items()
        }
        pairs = {
            name: _of_listed_levels(found, columns[name])
            for name, found in self.segment_classes.items()
        }
        return replace(self, columns=columns, segment_classes=pairs)


def _shrunk(column: Column, *, keeps_levels: bool) -> Column:
    numbers, levels = column.numbers, column.levels
    if levels is not None and not keeps_levels:
        levels = levels.shrunk(STORED_LEVELS)
    numbers = numbers and numbers.shrunk().rounded(0 if column.weighing is None else 4)
    return replace(column.with_levels(levels), numbers=numbers)


def _of_listed_levels(pairs: Levels, segment: Column) -> Levels:
    known = segment.levels.counts if segment.levels else {}
    return Levels({pair: count for pair, count in pairs.counts.items() if pair[0] in known})


def _require_alike(first: Summary, second: Summary) -> None:
    for option, ours, theirs in (
        ("target", first.target, second.target),
        ("segments", sorted(first.segments), sorted(second.segments)),
        ("group", sorted(first.group), sorted(second.group)),
    ):
        if ours != theirs:
            raise ImbalanceError(
                f"One profile has {option}={ours!r} and the other {option}={theirs!r}, so they "
                "cannot be added. Make both with the same options."
            )
    lone = [
        name
        for one, other in ((first, second), (second, first))
        for name, column in one.columns.items()
        if name not in other.columns and column.has_values
    ]
    if lone:
        raise ImbalanceError(
            f"Only one of the profiles has {listed(lone)}, so they cannot be added. Make both "
            "with the same features=, or add the missing columns as nulls first."
        )
