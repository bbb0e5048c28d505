"""What a profile knows of a whole table."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.columns.choice import Kind
from imbalance_plugin.columns.dtypes import MOMENTS, TEXT, comparable, dtype_named
from imbalance_plugin.columns.privacy import BUCKETS, MANY_LEVELS, are_common
from imbalance_plugin.columns.schema.accumulators import MOST_VALUES
from imbalance_plugin.columns.schema.proposals import proposal
from imbalance_plugin.drift.history import History
from imbalance_plugin.drift.statistic import Statistic
from imbalance_plugin.drift.statistics.duplicates import Repeats
from imbalance_plugin.drift.statistics.levels import HashBucket, Level, NewValues
from imbalance_plugin.drift.statistics.missing import Nulls
from imbalance_plugin.drift.statistics.numbers import Amount, Largest, Smallest
from imbalance_plugin.drift.statistics.relations import FEWEST_IN_CLASS, ClassMean, Pair
from imbalance_plugin.errors import ImbalanceError, listed
from imbalance_plugin.profile.column import Column
from imbalance_plugin.profile.frequent_items import STORED_LEVELS, FrequentItems
from imbalance_plugin.profile.relations import Relations, rare_labels

# The version of the JSON format that profiles are saved in.
FORMAT_VERSION = 3

# The levels of a column that are measured within a rare class. This bounds the size of a profile.
_CLASS_LEVELS = 4
# The levels that a history follows: in all columns together, and at least and at most in each.
# These bound the size of a profile too.
_LEVELS_IN_ALL, _LEAST_LEVELS, _MOST_LEVELS = 360, 8, 100


@dataclass(frozen=True)
class ColumnSchema:
    """The name of a column's ``dtype``, which is kept for every column, feature or not.

    Attributes
    ----------
    nulls
        The share of null, if the column is guarded.
    repeats
        For an identifier, the share of its values that another row of the same period had first.
    """

    dtype: str
    nulls: float | None = None
    repeats: float | None = None

    def joined(self, other: ColumnSchema, part: float) -> ColumnSchema:
        """Combine the entries of two tables. ``part`` is the other's share of all rows."""

        def mean(one: float | None, another: float | None) -> float | None:
            if one is None or another is None:
                return another if one is None else one
            return (1 - part) * one + part * another

        # A column of nulls tells nothing of its dtype.
        is_other = self.dtype == "Null" or self.nulls == 1 or (part > 0.5 and other.nulls != 1)
        dtype = other.dtype if is_other and other.dtype != "Null" else self.dtype
        return ColumnSchema(dtype, mean(self.nulls, other.nulls), mean(self.repeats, other.repeats))


@dataclass(frozen=True, eq=False)
class Summary:
    """The columns of a table, one by one. ``a + b`` stands for the rows of both tables.

    Attributes
    ----------
    columns
        The target, the segments and the features. The first two are of the kind ``"category"``.
    crossings
        For each segment column with the target and with each other one, the counts of the pairs of
        their levels.
    group
        The columns that group the rows.
    tie
        Without a ``group``, the entity whose rows were found to agree in their label, if any.
    mean_weight
        What the average row weighs, if the rows have weights. Counts are in multiples of it.
    is_withheld
        Whether it holds only what may be saved.
    outlines
        The dtype of every column, with the nulls and repeats of identifiers. Version 1 had none.
    history, totals
        The statistics of each period, or without ``time``, those of the whole table.
    restated_rows
        How many more rows it stands for than ``rows``, since periods were replaced or removed.
    format_version
        That of the file, if it was loaded and has not changed. It tells by which rules the file
        withheld values.
    """

    rows: int
    columns: Mapping[str, Column]
    target: str | None = None
    segments: tuple[str, ...] = ()
    crossings: Mapping[tuple[str, str], FrequentItems] = field(default_factory=dict)
    group: tuple[str, ...] = ()
    mean_weight: float | None = None
    is_withheld: bool = False
    outlines: Mapping[str, ColumnSchema] = field(default_factory=dict)
    relations: Relations = field(default_factory=Relations)
    history: History | None = None
    tie: str | None = None
    format_version: int = FORMAT_VERSION
    totals: History | None = None
    restated_rows: int = 0

    @cached_property
    def baseline(self) -> History:
        """What new rows are judged by: the history if it is long enough, or else all rows."""
        if self.history is not None:
            return self.history if self.history.is_long_enough else self.history.pooled()
        if self.totals is not None:
            return self.totals
        series = {  # A profile of format version 2 has only these statistics.
            key: np.array([share])
            for name, each in self.outlines.items()
            for key, share in ((Nulls(name), each.nulls), (Repeats(name), each.repeats))
            if share is not None
        }
        return History(None, np.zeros(1), np.array([float(self.rows)]), series, ((),))

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema({name: column.dtype for name, column in self.columns.items()})

    @property
    def is_of_a_model(self) -> bool:
        """Whether it describes a model's training rows. Such a summary has no ``outlines``."""
        return not self.outlines and (self.history or self.totals) is not None

    @property
    def grouped_by(self) -> tuple[str, ...]:
        return self.group if self.tie is None else (self.tie,)

    @cached_property
    def identifiers(self) -> list[str]:
        """The columns whose nulls and repeats are known, and which are no features."""
        features = {name for name, column in self.columns.items() if column.kind != "carried"}
        keys = (name for name, outline in self.outlines.items() if outline.repeats is not None)
        return [name for name in keys if name not in features]

    def counts_of(self, name: str | None) -> Mapping[Any, float]:
        """Return the rows of each label in a column, largest first. It is empty if not known."""
        if name is None or name not in self.columns:
            return {}
        levels = self.columns[name].as_kind("category").levels
        return {} if levels is None or levels.rest else levels.counts

    def shares_of(self, name: str) -> dict[Any, float]:
        """Return the share of each label among the labelled rows. It is empty if not known."""
        counts = self.counts_of(name)
        total = sum(counts.values())
        return {label: count / total for label, count in counts.items()}

    def crossing(self, first: str, second: str) -> FrequentItems | None:
        if (pairs := self.crossings.get((second, first))) is not None:
            return replace(pairs, counts={pair[::-1]: n for pair, n in pairs.counts.items()})
        return self.crossings.get((first, second))

    def listed_levels(self) -> dict[str, Mapping[Any, float]]:
        return {name: each.levels.counts for name, each in self.columns.items() if each.levels}

    def followed_levels(self) -> dict[str, list[Any]]:
        """Choose the levels that a history follows. A few whole numbers may be codes."""
        codes = {
            name: self.counts_of(name)
            for name, each in self.columns.items()
            if each.dtype.is_integer() and each.numbers and len(each.numbers.knots) <= MOST_VALUES
        }
        counts, left, chosen = {**codes, **self.listed_levels()}, _LEVELS_IN_ALL, {}
        for done, name in enumerate(sorted(counts, key=lambda name: len(counts[name]))):
            fair = min(max(left // (len(counts) - done), _LEAST_LEVELS), _MOST_LEVELS)
            chosen[name] = list(counts[name])[:fair]
            left -= len(chosen[name])
        return {name: chosen[name] for name in counts}

    def level_statistics(self) -> list[Statistic]:
        return [
            each
            for name, levels in self.followed_levels().items()
            for each in (NewValues(name), *(Level(name, level) for level in levels))
        ]

    def class_statistics(self, most: int | None = None) -> list[ClassMean]:
        """Return the means to measure within the ``most`` rarest classes."""
        return [
            ClassMean(name, (label, level))
            for label in rare_labels(self.counts_of(self.target))[:most]
            for name, column in self.columns.items()
            if name != self.target and column.kind != "carried" and column.dtype not in MOMENTS
            for level in _telling_levels(column)
        ]

    def bucket_statistics(self) -> list[Statistic]:
        """Return the hash buckets that a history follows: those of each column with many levels."""
        return [
            HashBucket(name, bucket)
            for name, column in self.columns.items()
            if name not in (self.target, *self.segments, *self.grouped_by)
            and column.levels is not None
            and column.levels.distinct > MANY_LEVELS
            and not column.levels.is_nearly_unique
            for bucket in range(BUCKETS)
        ]

    def __add__(self, other: Summary) -> Summary:
        first, second = aligned(self, other)
        return first._plus(second)

    def _plus(self, other: Summary) -> Summary:
        rows = self.rows + other.rows
        if self.mean_weight != other.mean_weight:
            mean = sum(each.rows * (each.mean_weight or 1) for each in (self, other)) / max(rows, 1)
            return self._in_multiples(mean or 1)._plus(other._in_multiples(mean or 1))
        _require_same_features(self, other)
        return replace(
            self,
            rows=rows,
            columns={
                name: column + other.columns[name]
                for name, column in self.columns.items()
                if name in other.columns
            },
            crossings={
                names: pairs + another
                for names, pairs in self.crossings.items()
                if (another := other.crossing(*names)) is not None
            },
            is_withheld=False,
            tie=self.tie or other.tie,
            outlines={
                name: each.joined(other.outlines[name], other.rows / max(rows, 1))
                for name, each in self.outlines.items()
                if name in other.outlines
            },
            relations=self.relations + other.relations,
            history=self.history and other.history and self.history + other.history,
            totals=self.totals and other.totals and self.totals + other.totals,
            restated_rows=self.restated_rows + other.restated_rows,
        )

    def with_the_schema_of(self, later: Summary) -> Summary:
        """Adapt this summary to the schema of a ``later`` one.

        Columns that the later one lacks are dropped. A column that it adds or retypes is assumed to
        have always been as it is there.
        """
        outlines, retyped = {}, set()
        for name, new in later.outlines.items():
            old = self.outlines.get(name, new)
            has_type = new.dtype != "Null" and new.nulls != 1
            outlines[name] = replace(old, dtype=new.dtype) if has_type else old
            had_type = old.nulls != 1
            if (
                has_type
                and had_type
                and name != self.target
                and not _mean_the_same(old.dtype, new.dtype)
            ):
                retyped.add(name)
        kept = outlines.keys() - (retyped - later.columns.keys())
        columns = {name: each for name, each in self.columns.items() if name in kept}
        for name, each in later.columns.items():
            if name not in self.outlines or name in retyped:
                columns[name] = each.for_rows(self.rows)

        def is_kept(key: Statistic) -> bool:
            return isinstance(key, Nulls | Repeats) or not retyped.intersection(key.columns)

        relations = Relations(
            {key: each for key, each in self.relations.pairs.items() if is_kept(key)},
            {key: each for key, each in self.relations.class_means.items() if is_kept(key)},
        )
        history = self.history and self.history.keeping(is_kept)
        return replace(
            self, columns=columns, outlines=outlines, relations=relations, history=history
        )

    def _in_multiples(self, mean_weight: float) -> Summary:
        factor = (self.mean_weight or 1) / mean_weight
        columns = {name: column.scaled(factor) for name, column in self.columns.items()}
        pairs = {names: each.scaled(factor) for names, each in self.crossings.items()}
        return replace(self, columns=columns, crossings=pairs, mean_weight=mean_weight)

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
        # Two segments together can single a person out, although each is named.
        pairs = {
            names: each
            if self.target in names
            else each.keeping(are_common([*each.counts.values()], len(each.counts)))
            for names, each in self.crossings.items()
        }
        one_group = {name: each.one_group for name, each in columns.items()}
        means = {
            key: moments
            for key, moments in self.relations.class_means.items()
            if moments.count >= FEWEST_IN_CLASS
            and are_common(moments.count / columns[str(key.column)].one_person, 1)
        }
        return replace(
            self,
            crossings=pairs,
            relations=replace(self.relations, class_means=means),
            history=self.history and self.history.withheld(one_group, self.grouped_by),
            totals=self.totals and self.totals.withheld(one_group, self.grouped_by),
            is_withheld=True,
            format_version=FORMAT_VERSION,
        )._with_columns(columns)

    def shrunk(self) -> Summary:
        """Cut each column down to the size in which it is stored."""
        columns = {
            name: _shrunk(column, keeps_levels=name == self.target)
            for name, column in self.columns.items()
        }
        return self._with_columns(columns)

    def _with_columns(self, columns: Mapping[str, Column]) -> Summary:
        """Take these columns, and forget all that is known of a level that they do not list."""
        cut = replace(self, columns=columns)
        listed = cut.listed_levels()
        crossings = {
            (a, b): FrequentItems(
                {
                    pair: count
                    for pair, count in pairs.counts.items()
                    if pair[0] in listed.get(a, ()) and pair[1] in listed.get(b, ())
                }
            )
            for (a, b), pairs in self.crossings.items()
        }
        means, followed = cut.class_statistics(), cut.followed_levels()
        known = self.relations.class_means
        relations = Relations(
            {
                key: each
                for key, each in self.relations.pairs.items()
                if {*key.columns} <= {*columns}
            },
            {key: known[key] for key in means if key in known},
        )
        rarest = set(cut.class_statistics(1))

        def is_kept(key: Statistic) -> bool:
            name = str(key.column)
            if isinstance(key, Level):
                return key.detail in followed.get(name, ())
            if isinstance(key, ClassMean):
                return key in relations.class_means and key in rarest
            if isinstance(key, Pair):
                return key in relations.pairs
            if (isinstance(key, Amount) or type(key) in (Largest, Smallest)) and not key.path:
                # A few rows may have made an identifier look like a feature.
                return name in columns and columns[name].kind != "carried"
            return key.column is None or name in columns or name in self.outlines

        history, totals = (each and each.keeping(is_kept) for each in (self.history, self.totals))
        return replace(
            cut, crossings=crossings, relations=relations, history=history, totals=totals
        )


def aligned(first: Summary, second: Summary) -> tuple[Summary, Summary]:
    """Prepare two summaries to be added, or raise if their options differ.

    A table gains, loses and retypes columns over time, and its baseline follows the later part.
    """
    one, other = first.history, second.history
    if one and other and one.clock and other.clock and not one.clock.cuts_like(other.clock):
        first = replace(first, history=one.on_calendar(other.clock))
        second = replace(second, history=other.on_calendar(one.clock))
    _require_alike(first, second)
    if not (one and other and first.outlines and second.outlines):
        return first, second
    ends = [each.history.starts.max(initial=-inf) for each in (first, second) if each.history]
    if ends[0] > ends[1]:
        return first, second.with_the_schema_of(first)
    return first.with_the_schema_of(second), second


def _mean_the_same(first: str, second: str) -> bool:
    """Return whether equal values of the dtypes with these names mean the same thing."""
    one, other = (dtype_named(name) or pl.Object() for name in (first, second))
    return comparable(one, other)


def _telling_levels(column: Column) -> list[Any]:
    """Return the levels to measure within a class, or ``[None]`` for a numeric column.

    They are the commonest levels. Of two levels one is enough, since it implies the other.
    """
    if column.levels is None:
        return [None]
    levels = list(itertools.islice(column.levels.counts, _CLASS_LEVELS))
    return [max(levels)] if len(column.levels.counts) == 2 else levels


def _shrunk(column: Column, *, keeps_levels: bool) -> Column:
    numbers, levels = column.numbers, column.levels
    if levels is not None and not keeps_levels:
        levels = levels.shrunk(STORED_LEVELS)
    numbers = numbers and numbers.shrunk().rounded(0 if column.weighing is None else 4)
    return replace(column.with_levels(levels), numbers=numbers)


def _require_alike(first: Summary, second: Summary) -> None:
    clocks = [each.history and each.history.clock for each in (first, second)]
    is_cut_alike = bool(clocks[0] and clocks[1] and clocks[0].cuts_like(clocks[1]))
    lengths = [each.every if each and not is_cut_alike else None for each in clocks]
    for option, one, another in (
        ("target", first.target, second.target),
        ("segments", sorted(first.segments), sorted(second.segments)),
        ("group", sorted(first.group), sorted(second.group)),
        ("time", *(each and each.time for each in clocks)),
        ("every", *lengths),
    ):
        if one != another:
            raise ImbalanceError(
                f"One profile has {option}={one!r} and the other {option}={another!r}, so they "
                "cannot be added. Make both with the same options."
            )
    one, other = clocks
    if one and other and second.history and not one.agrees_with(other, second.history.starts):
        raise ImbalanceError(" ".join(one.about_zone_of(other)))


def _require_same_features(first: Summary, second: Summary) -> None:
    lone = [
        name
        for one, other in ((first, second), (second, first))
        for name, column in one.columns.items()
        if name not in other.columns
        and column.has_values
        and proposal(name) != "identifier"  # Format versions 1 and 2 do not summarize identifiers.
    ]
    if lone:
        raise ImbalanceError(
            f"Only one of the profiles has {listed(lone)}, so they cannot be added. Make both "
            "with the same features=, or add the missing columns as nulls first."
        )
