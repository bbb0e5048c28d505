"""The summary of one column in a profile, and how two such summaries are added."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from imbalance_plugin.arrays import Array, Floats, Mask
from imbalance_plugin.columns.choice import Kind
from imbalance_plugin.columns.dtypes import TEXT, comparable, dtype_name, family
from imbalance_plugin.columns.privacy import are_common, may_name
from imbalance_plugin.columns.schema.accumulators import MOST_VALUES, ValueAccumulator
from imbalance_plugin.columns.schema.inference import default_kind
from imbalance_plugin.columns.values import LARGEST_AVERAGED, commonest_first
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.profile.frequent_items import FrequentItems
from imbalance_plugin.profile.quantile_sketch import QuantileSketch, as_written
from imbalance_plugin.stats.design_effect import (
    design_effect,
    effective_size,
    level_clustering,
    mean_correlation,
    weight_effect,
)

Part = TypeVar("Part", FrequentItems, QuantileSketch, "SquaredWeights")

_DIGITS = 6  # Correlations are rounded, so that the order of summing cannot change a saved profile.


@dataclass(frozen=True)
class Clustering:
    """The inputs to a column's design effects. By default, rows are independent.

    Attributes
    ----------
    group_size
        The size of the average row's group.
    correlation
        The intraclass correlation: how alike two rows of a group are, from 0 to 1.
    by_level
        The same for each level, null included. A level that is not here has ``correlation``.
    are_people
        Whether a group may be one person. It is False for groups such as days.
    """

    group_size: float = 1.0
    correlation: float = 0.0
    by_level: Mapping[Any, float] = field(default_factory=dict)
    are_people: bool = True

    @classmethod
    def of_levels(
        cls, frame: AnyFrame, key: pl.Expr, group: Sequence[str], levels: list[Any], rows: int
    ) -> Clustering:
        size, found = level_clustering(frame, key, group, levels, rows)
        by_level = dict(zip(levels, found.round(_DIGITS).tolist(), strict=True))
        return cls(max(size, 1.0), max(by_level.values()), by_level)

    @property
    def design_effect(self) -> float:
        return float(design_effect(self.group_size, self.correlation))

    def design_effects(self, levels: Sequence[Any]) -> Array:
        return design_effect(self.group_size, self.correlations(levels))

    def correlations(self, levels: Sequence[Any]) -> Array:
        return np.array([self.by_level.get(level, self.correlation) for level in levels])

    def joined(self, other: Clustering, part: float) -> Clustering:
        """Combine the clustering of two tables. ``part`` is the other's share of all rows."""
        if not self.by_level and not other.by_level:
            return self
        # They may share all their groups, so take the largest size that this could give.
        root = math.sqrt((1 - part) * self.group_size) + math.sqrt(part * other.group_size)
        levels = list({**self.by_level, **other.by_level})
        found = (1 - part) * self.correlations(levels) + part * other.correlations(levels)
        return Clustering(
            max(root**2, 1.0),
            round((1 - part) * self.correlation + part * other.correlation, _DIGITS),
            dict(zip(levels, found.round(_DIGITS).tolist(), strict=True)),
            any(each.are_people for each in (self, other) if each.by_level),
        )


def correlation_of_numbers(numbers: Floats, groups: Array) -> float:
    """Return the highest intraclass correlation of the values, or of being below a quartile."""
    finite = np.abs(numbers) < LARGEST_AVERAGED
    numbers, groups = numbers[finite], groups[finite]
    if not len(numbers):
        return 1.0
    views = [numbers, *(numbers <= cut for cut in np.quantile(numbers, [0.25, 0.5, 0.75]))]
    found = [mean_correlation(view, groups) for view in views if view.min() != view.max()]
    return round(max(found, default=1.0), _DIGITS)


@dataclass(frozen=True)
class SquaredWeights:
    """The sum of the squared weights, in all and for each level, and the largest weight."""

    squares: float
    by_level: Mapping[Any, float]
    heaviest: float

    def __add__(self, other: SquaredWeights) -> SquaredWeights:
        by_level = Counter(self.by_level)
        by_level.update(other.by_level)
        return SquaredWeights(
            self.squares + other.squares, by_level, max(self.heaviest, other.heaviest)
        )

    def scaled(self, factor: float) -> SquaredWeights:
        by_level = {level: each * factor**2 for level, each in self.by_level.items()}
        return SquaredWeights(self.squares * factor**2, by_level, self.heaviest * factor)


@dataclass(frozen=True)
class Sharing:
    """What is known of the entities behind a column's values. It is never saved.

    Attributes
    ----------
    values
        The values that enough different entities have, or None if only rows were counted.
    rows_each
        The rows of an average entity, if the column has one value for each.
    """

    values: frozenset[Any] | None = None
    rows_each: float = 1.0


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a table. With weights, every count is a sum of weights whose mean is 1.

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
    clustering, weighing
        What its design effects are made of, if the rows are in groups or have weights.
    is_declared
        Whether ``kinds=`` calls it a category, which says that its levels are not people.
    """

    name: str
    dtype: pl.DataType
    kind: Kind
    rows: float
    nulls: float
    numbers: QuantileSketch | None = None
    levels: FrequentItems | None = None
    clustering: Clustering = field(default_factory=Clustering)
    weighing: SquaredWeights | None = None
    sharing: Sharing = Sharing()
    is_declared: bool = False

    @property
    def has_values(self) -> bool:
        return self.nulls < self.rows * (1 - 1e-12)

    @property
    def typical_weight(self) -> float:
        """The design effect of the weights: rows divided by effective sample size (Kish, 1965)."""
        if not (self.weighing and self.weighing.squares and self.rows):
            return 1.0
        return self.rows / effective_size(self.rows, self.weighing.squares)

    @property
    def design_effect(self) -> float:
        return self.clustering.design_effect * self.typical_weight

    def design_effects(self, levels: Sequence[Any], *, are_classes: bool = False) -> Array:
        """Return the design effect of each level's share.

        With ``are_classes``, the rows that a class might gain are assumed to weigh as its present
        rows do.
        """
        effects = self.clustering.design_effects(levels)
        if self.weighing is None:
            return effects
        hits, squares = self._sums(levels)
        unseen = np.full(len(hits), self.typical_weight)
        unseen = np.divide(squares, hits, out=unseen, where=are_classes & (hits > 0))
        return effects * weight_effect(hits, squares, self.rows, self.weighing.squares, unseen)

    def common_values(self) -> list[Any]:
        """Return the levels, or else the numbers, that have rows enough to be saved."""
        if self.levels is not None:
            levels = list(self.levels.counts)
            return list(itertools.compress(levels, self._are_common(levels, by_share=True)))
        if self.numbers is None:
            return []
        knots = self.numbers.knots
        return list(knots[self.numbers.are_common(knots, self._heaviest)].tolist())

    def may_name(self, levels: Sequence[Any]) -> Mask:
        """Return which levels may be saved. The rows of one entity count as one."""
        has_crowd = self._are_common(levels, by_share=not self.is_declared)
        if (shared := self._shared) is not None:
            has_crowd &= np.array([level in shared for level in levels], bool)
        return may_name(self.name, levels, has_crowd, self.levels.distinct if self.levels else 0)

    def _are_common(self, levels: Sequence[Any], *, by_share: bool) -> Mask:
        hits, squares = self._sums(levels)
        rows = np.maximum(effective_size(hits, squares.clip(1e-300)), hits / self._heaviest)
        return are_common(
            rows / self._people.design_effects(levels),
            self.levels.distinct if self.levels else 0,
            hits / (self.rows or 1) if by_share else 1,
        )

    @property
    def _shared(self) -> frozenset[Any] | None:
        return None if self.is_declared else self.sharing.values

    def blur(self, values: ArrayLike) -> Floats:
        """Return numbers of this column as they may be saved."""
        assert self.numbers is not None
        return self.numbers.blur(np.asarray(values, float), self.one_person, self._shared)

    def withheld(self) -> Column:
        """Return what may be saved of this column."""
        levels = self.levels and self.levels.keeping(self.may_name(list(self.levels.counts)))
        numbers = self.numbers and self.numbers.withheld(self.one_person, self._shared)
        return replace(self.with_levels(levels), numbers=numbers)

    def with_levels(self, levels: FrequentItems | None) -> Column:
        """List only these levels, and forget all that is known of the others."""
        kept = {None, *(levels.counts if levels else ())}

        def cut(part: Any) -> Any:
            by_level = {level: each for level, each in part.by_level.items() if level in kept}
            return replace(part, by_level=by_level)

        weighing = self.weighing and cut(self.weighing)
        return replace(self, levels=levels, clustering=cut(self.clustering), weighing=weighing)

    def scaled(self, factor: float) -> Column:
        """Multiply every row's weight, which is 1 if it has none."""
        counts = {**(self.levels.counts if self.levels else {}), None: self.nulls}
        return replace(
            self,
            rows=self.rows * factor,
            nulls=self.nulls * factor,
            numbers=self.numbers and self.numbers.scaled(factor),
            levels=self.levels and self.levels.scaled(factor),
            weighing=(self.weighing or SquaredWeights(self.rows, counts, 1)).scaled(factor),
        )

    def thinned(self, rows: int, values: int) -> Column:
        """Scale the counts down to ``rows`` rows, of which ``values`` are not null."""
        part = values / (self.rows - self.nulls) if values else 0
        weighing = self.weighing and replace(
            self.weighing,
            squares=self.weighing.squares * rows / self.rows,
            by_level={level: each * part for level, each in self.weighing.by_level.items()},
        )
        return replace(
            self,
            rows=rows,
            nulls=rows - values,
            numbers=self.numbers.scaled(part).rounded(0) if self.numbers and values else None,
            levels=self.levels and self.levels.thinned(values),
            weighing=weighing,
        )

    def for_rows(self, rows: float) -> Column:
        """Extrapolate to ``rows`` rows that were never read.

        Their levels are unknown, so pooled.
        """
        nulls = round(rows * self.nulls / self.rows) if self.rows else rows
        if nulls == rows:
            return Column(self.name, self.dtype, self.kind, rows, rows, weighing=self.weighing)
        levels = self.levels and FrequentItems({}, rows - nulls, 1, round(rows - nulls))
        return replace(self._standing_for(rows - nulls), rows=rows, nulls=nulls, levels=levels)

    @property
    def _heaviest(self) -> float:
        return self.weighing.heaviest if self.weighing and self.rows else 1.0

    @property
    def one_person(self) -> float:
        """An upper estimate of the total weight of one person's rows."""
        return max(self.one_group, self._heaviest * self.sharing.rows_each)

    @property
    def one_group(self) -> float:
        """The same as `one_person`, but estimated from the table's groups alone."""
        return self._heaviest * self._people.design_effect

    @property
    def _people(self) -> Clustering:
        return self.clustering if self.clustering.are_people else Clustering()

    def _sums(self, levels: Sequence[Any]) -> tuple[Floats, Floats]:
        """Return the weight of each level, and the sum of the squares of its weights."""
        counts = {**(self.levels.counts if self.levels else {}), None: self.nulls}
        hits = np.array([counts.get(level, 0) for level in levels], float)
        known = self.weighing.by_level if self.weighing else {}
        guesses = (hits * self.typical_weight).tolist()
        return hits, np.array(list(map(known.get, levels, guesses)), float)

    def as_kind(self, kind: Kind) -> Column:
        """Read the column as another kind. If too little is known for that, it stays as it is."""
        if kind == self.kind or self.kind == "carried":
            return self
        if kind == "carried":
            return replace(self, kind=kind, numbers=None, levels=None)
        if not self.has_values:
            return replace(self, kind=kind, levels=FrequentItems() if kind == "category" else None)
        if self.numbers is None:
            return self
        if kind != "category":
            return replace(self, kind=kind, levels=None)
        if not (self.numbers.is_exact and self.dtype.is_numeric()):
            return self
        values = map(as_written, self.numbers.knots.tolist())
        counts = dict(zip(values, map(as_written, self.numbers.equal.tolist()), strict=True))
        return replace(self, kind=kind, levels=FrequentItems(commonest_first(counts)))

    def __add__(self, other: Column) -> Column:
        rows, nulls = self.rows + other.rows, self.nulls + other.nulls
        weighing = _added(self.weighing, other.weighing)
        if not (self.has_values and other.has_values):
            # An all-null column's dtype and kind mean nothing, since a CSV reader makes it text.
            known = max(self, other, key=lambda each: (each.has_values, each.dtype != pl.Null))
            return replace(known, rows=rows, nulls=nulls, weighing=weighing)
        if {self.kind, other.kind} == {"carried", "category"} and self.dtype in TEXT:
            # A few rows can make a category look like free text.
            return self._with_pooled_levels() + other._with_pooled_levels()
        dtype = _common_dtype(self, other)
        if (self.kind == "carried") != (other.kind == "carried"):
            # A few rows can make a measurement look like an identifier, so follow the larger table.
            few, many = sorted((self, other), key=lambda each: each.rows)
            if few.kind == "carried":
                return replace(
                    many._standing_for(rows - nulls), rows=rows, nulls=nulls, weighing=weighing
                )
        numbers = [self.numbers, other.numbers]
        if {self.dtype, other.dtype} == {pl.Float32, pl.Float64}:
            # Otherwise 0.1 would count as two different values.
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
            weighing,
            _joined_sharing(self, other),
            self.is_declared or other.is_declared,
        )
        kind = _common_kind(self, other, both)
        return replace(both, kind=kind, levels=both.levels if kind == "category" else None)

    def _with_pooled_levels(self) -> Column:
        rows = round(self.rows - self.nulls)
        return replace(
            self, kind="category", levels=self.levels or FrequentItems({}, rows, 1, rows)
        )

    def _standing_for(self, values: float) -> Column:
        """Scale the summary up to this many non-null values. The added ones have pooled levels."""
        known = self.rows - self.nulls
        levels = self.levels and self.levels + FrequentItems(
            {}, values - known, 1, round(values - known)
        )
        return replace(
            self, numbers=self.numbers and self.numbers.scaled(values / known), levels=levels
        )


def _added(first: Part | None, second: Part | None) -> Part | None:
    return None if first is None or second is None else first + second


def _joined_sharing(first: Column, second: Column) -> Sharing:
    """Keep the values that enough entities share within either table.

    The two tables may hold the same entities, so their counts of entities cannot be added.
    """
    if first.sharing.values is None and second.sharing.values is None:
        return Sharing()
    one, another = (
        each.common_values() if each.sharing.values is None else each.sharing.values
        for each in (first, second)
    )
    rows_each = max(first.sharing.rows_each, second.sharing.rows_each)
    return Sharing(frozenset([*one, *another]), rows_each)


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
    tally = ValueAccumulator()
    if (numbers := column.numbers) is not None:
        few = numbers.is_exact and len(numbers.knots) <= MOST_VALUES
        values = pl.Series(numbers.knots) if few else None
        tally = ValueAccumulator(round(numbers.count), values, numbers.whole)
    return default_kind(column.name, column.dtype, tally).kind
