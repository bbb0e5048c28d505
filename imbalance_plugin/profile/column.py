"""What a profile knows of one column, and what it knows of that column in two tables together."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TypeVar

import polars as pl

from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.frames.dtypes import comparable, dtype_name, family
from imbalance_plugin.frames.features import Kind
from imbalance_plugin.frames.kinds import default_reading
from imbalance_plugin.frames.value_tally import MOST_VALUES, ValueTally
from imbalance_plugin.profile.clustering import Clustering
from imbalance_plugin.profile.levels import Levels, commonest_first
from imbalance_plugin.profile.numbers import Numbers, as_written

Part = TypeVar("Part", Levels, Numbers)


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a table. With weights, every count is a sum of weights.

    Attributes
    ----------
    dtype
        The dtype, without details such as an Enum's categories.
    rows, nulls
        All rows of the table, and those that are null or NaN here.
    numbers
        The distribution of a column that is not text, unless it is carried or all null.
    levels
        The counts of a category's levels. Any other kind has none.
    clustering
        What its design effects are made of, if the rows are in groups.
    """

    name: str
    dtype: pl.DataType
    kind: Kind
    rows: float
    nulls: float
    numbers: Numbers | None = None
    levels: Levels | None = None
    clustering: Clustering = field(default_factory=Clustering)

    @property
    def has_values(self) -> bool:
        return self.nulls < self.rows

    def as_kind(self, kind: Kind) -> Column:
        """Read the column as another kind. If too little is known for that, it stays as it is."""
        if kind == self.kind or self.kind == "carried":
            return self
        if kind == "carried":
            return replace(self, kind=kind, numbers=None, levels=None)
        if not self.has_values:
            return replace(self, kind=kind, levels=Levels() if kind == "category" else None)
        if self.numbers is None:
            return self
        if kind != "category":
            return replace(self, kind=kind, levels=None)
        if not (self.numbers.is_exact and self.dtype.is_numeric()):
            return self
        values = map(as_written, self.numbers.knots.tolist())
        counts = dict(zip(values, map(as_written, self.numbers.equal.tolist()), strict=True))
        return replace(self, kind=kind, levels=Levels(commonest_first(counts)))

    def __add__(self, other: Column) -> Column:
        rows, nulls = self.rows + other.rows, self.nulls + other.nulls
        if not (self.has_values and other.has_values):
            # A column of nulls tells nothing of its dtype or kind: a CSV reader makes it text.
            known = max(self, other, key=lambda each: (each.has_values, each.dtype != pl.Null))
            return replace(known, rows=rows, nulls=nulls)
        dtype, numbers = _common_dtype(self, other), [self.numbers, other.numbers]
        if {self.dtype, other.dtype} == {pl.Float32, pl.Float64}:  # Or 0.1 would be two values.
            dtype, numbers = pl.Float32(), [each and each.as_float32() for each in numbers]
        both = Column(
            self.name,
            dtype,
            self.kind,
            rows,
            nulls,
            _added(*numbers),
            _added(self.levels, other.levels),
            self.clustering.joined(other.clustering, other.rows / rows),
        )
        kind = _common_kind(self, other, both)
        return replace(both, kind=kind, levels=both.levels if kind == "category" else None)


def _added(first: Part | None, second: Part | None) -> Part | None:
    return None if first is None or second is None else first + second


def _common_dtype(first: Column, second: Column) -> pl.DataType:
    if first.dtype == second.dtype:
        return first.dtype
    if not comparable(first.dtype, second.dtype):
        raise ImbalanceError(
            f"Column {first.name!r} is {dtype_name(first.dtype)} in one profile and "
            f"{dtype_name(second.dtype)} in the other, so they cannot be added. Cast it to one "
            "type before you make the profiles."
        )
    if family(first.dtype) == "text":
        return pl.String()
    if pl.Decimal in (first.dtype, second.dtype):
        return pl.Float64()
    empty = [pl.DataFrame(schema={"values": each.dtype}) for each in (first, second)]
    return pl.concat(empty, how="vertical_relaxed").dtypes[0]


def _common_kind(first: Column, second: Column, both: Column) -> Kind:
    if "carried" in (first.kind, second.kind):
        return "carried"
    chosen = any(each.kind != _default_kind(each) for each in (first, second))
    if first.kind == second.kind and chosen:
        return first.kind
    kind = _default_kind(both)
    return "whole" if kind == "category" and both.levels is None else kind


def _default_kind(column: Column) -> Kind:
    tally = ValueTally()
    if (numbers := column.numbers) is not None:
        few = numbers.is_exact and len(numbers.knots) <= MOST_VALUES
        values = pl.Series(numbers.knots) if few else None
        tally = ValueTally(round(numbers.count), values, numbers.whole)
    return default_reading(column.name, column.dtype, tally).kind
