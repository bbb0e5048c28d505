"""A frequent-items summary: the counts of a category's levels, mergeable and of bounded size."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from typing import Any, cast

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns.privacy import BUCKETS, MANY_LEVELS, buckets_of
from imbalance_plugin.columns.values import commonest_first
from imbalance_plugin.lazy import detached

# These bound the size of a saved column to about 25 KB, and of one in memory to some MB.
STORED_LEVELS = 1000
WORKING_LEVELS = 100_000  # The most levels that are counted in memory.

# Where this share of the values is distinct, most levels of one table are absent from the next.
_NEARLY_UNIQUE = 0.7
# Buckets stand for all pooled rows if they miss no more than this share, which is too small to
# make a distance that the audit reports.
_UNBUCKETED = 0.02

_WORKING_BYTES = 2**25  # Long texts leave room for fewer levels.


@dataclass(frozen=True)
class FrequentItems:
    """The values of a column, without its nulls.

    Attributes
    ----------
    counts
        The rows of each listed level, commonest first.
    rest
        The rows that are pooled, because their levels are too many or too private to list.
    slack
        The most pooled rows that can belong to one level, listed or not.
    pooled_levels
        The most levels that the pooled rows can have.
    maybe_listed
        The most pooled rows that can belong to listed levels. Only a sum has any.
    buckets
        The pooled rows in each hash bucket, or nothing. They may miss some of the ``rest``.
    """

    counts: Mapping[Any, float] = field(default_factory=dict)
    rest: float = 0
    slack: float = 0
    pooled_levels: int = 0
    maybe_listed: float = 0
    buckets: tuple[float, ...] = ()

    @property
    def count(self) -> float:
        return sum(self.counts.values()) + self.rest

    @property
    def distinct(self) -> int:
        """The approximate number of levels. A sum of summaries may count pooled levels twice."""
        are_many = self.buckets or self.rest > self.count / 2
        return len(self.counts) + (self.pooled_levels if are_many else 0)

    def bucketed(self, without: Collection[Any] = ()) -> Floats | None:
        """Count the rows of each hash bucket, except for some levels. Return None if unknown."""
        if self.rest - sum(self.buckets) > _UNBUCKETED * self.count:
            return None
        others = {level: count for level, count in self.counts.items() if level not in without}
        return np.array(_added(self.buckets, _bucket_counts(others)), float)

    @property
    def is_nearly_unique(self) -> bool:
        """Whether nearly every row has its own level, apart from one filler such as "none"."""
        distinct = len(self.counts) + self.pooled_levels
        filler = max(self.counts.values(), default=0) if distinct > MANY_LEVELS else 0
        return distinct >= _NEARLY_UNIQUE * (self.count - filler)

    def all_pooled(self) -> FrequentItems:
        """Pool every level, except a filler such as ``"none"`` that many rows share."""
        has_filler = max(self.counts.values(), default=0) >= max(MANY_LEVELS, self.count / 10)
        return self.shrunk(int(has_filler))

    def __add__(self, other: FrequentItems) -> FrequentItems:
        counts = Counter(self.counts)
        counts.update(other.counts)
        return FrequentItems(
            commonest_first(counts),
            self.rest + other.rest,
            self.slack + other.slack,
            self.pooled_levels + other.pooled_levels,
            sum(
                min(each.rest, each.maybe_listed + each.slack * (len(counts) - len(each.counts)))
                for each in (self, other)
            ),
            _added(self.buckets, other.buckets),
        ).shrunk(WORKING_LEVELS)

    def shrunk(self, most: int) -> FrequentItems:
        """Keep at most ``most`` levels, and pool the rest.

        If any level must be pooled, all levels with a single row are pooled too.
        """
        if len(self.counts) <= most:
            return self
        return self.keeping([at < most and n > 1 for at, n in enumerate(self.counts.values())])

    def keeping(self, marks: Iterable[bool]) -> FrequentItems:
        """Pool the listed levels that are not marked.

        Hash buckets are kept only if many levels are pooled, since a few could be guessed from
        them.
        """
        kept = dict(itertools.compress(self.counts.items(), marks))
        pooled = {level: count for level, count in self.counts.items() if level not in kept}
        has_buckets = self.buckets or len(pooled) >= BUCKETS
        return FrequentItems(
            kept,
            self.rest + sum(pooled.values()),
            self.slack + max(pooled.values(), default=0),
            self.pooled_levels + len(pooled),
            self.maybe_listed,
            _added(self.buckets, _bucket_counts(pooled)) if has_buckets else (),
        )

    def thinned(self, rows: float) -> FrequentItems:
        """Scale the counts down to a total of ``rows``, as whole numbers."""
        part = rows / (self.count or 1)
        ends = np.rint(np.cumsum([0, *self.counts.values()]) * part).astype(np.int64)
        kept = zip(self.counts, np.diff(ends).tolist(), strict=True)
        counts = commonest_first({level: count for level, count in kept if count})
        return replace(self.scaled(part), counts=counts, rest=rows - int(ends[-1]))

    def scaled(self, factor: float) -> FrequentItems:
        counts = {level: count * factor for level, count in self.counts.items()}
        rest, slack, maybe = (factor * each for each in (self.rest, self.slack, self.maybe_listed))
        buckets = tuple(factor * each for each in self.buckets)
        return FrequentItems(counts, rest, slack, self.pooled_levels, maybe, buckets)


def _bucket_counts(counts: Mapping[Any, float]) -> tuple[float, ...]:
    return tuple(np.bincount(buckets_of(list(counts)), list(counts.values()), BUCKETS).tolist())


def _added(first: tuple[float, ...], second: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(map(sum, itertools.zip_longest(first, second, fillvalue=0)))


class LevelCounter:
    """Counts the levels of batch after batch in Polars, which is much faster than in a dict."""

    def __init__(self) -> None:
        self._tables: list[pl.DataFrame] = []
        self._pooled = FrequentItems()
        self._rows = 0

    def add(self, values: pl.Series, weights: pl.Series | None) -> None:
        mostly_pooled = self._pooled.rest > self._rows / 2
        self._rows += values.count()
        if weights is None and mostly_pooled:
            values = self._without_lone_values(values)
        if weights is None:
            table = values.alias("level").value_counts().cast({"count": pl.Int64})
        else:
            table = pl.DataFrame({"level": values, "count": weights}).group_by("level").sum()
        self._tables.append(table.drop_nulls("level") if values.has_nulls() else table)
        size = sum(each.estimated_size() for each in self._tables)
        if sum(each.height for each in self._tables) > WORKING_LEVELS or size > 2 * _WORKING_BYTES:
            self._tables = [detached(self._gathered())]

    def levels(self) -> FrequentItems:
        if not self._tables:
            return FrequentItems()
        table = self._gathered()
        if table["level"].dtype in (pl.Categorical, pl.Enum):
            table = table.cast({"level": pl.String})
        table = table.sort("count", "level", descending=[True, False])
        names = table["level"]
        levels = names.struct.unnest().rows() if names.dtype == pl.Struct else names.to_list()
        if not any(dtype.is_temporal() for dtype in _parts(names)):
            return replace(self._pooled, counts=dict(zip(levels, table["count"], strict=True)))
        counts: Counter[Any] = Counter()  # Python's times end at microseconds, so some merge.
        for level, count in zip(levels, table["count"], strict=True):
            counts[_unambiguous(level)] += count
        return replace(self._pooled, counts=commonest_first(counts))

    def _without_lone_values(self, values: pl.Series) -> pl.Series:
        """Pool the values that occur once in a batch. Hashing finds them faster than counting."""
        values = values.drop_nulls()
        hashes = values.hash()
        repeated = (
            values.filter(hashes.is_duplicated())
            if hashes.n_unique() < len(hashes)
            else values.clear()
        )
        lone = len(values) - len(repeated)
        self._pooled += FrequentItems({}, lone, min(lone, 1), lone)
        return repeated

    def _gathered(self) -> pl.DataFrame:
        table = self._tables[0]
        if len(self._tables) > 1:
            table = pl.concat(self._tables).group_by("level").sum()
        fitting = int(table.height * _WORKING_BYTES / max(table.estimated_size(), 1))
        if table.height <= (most := min(WORKING_LEVELS, fitting)):
            return table
        counts = table["count"]
        cut = counts.sort(descending=True)[most // 2]
        pooled = counts.filter(counts <= cut)
        self._pooled += FrequentItems({}, cast(float, pooled.sum()), cut, len(pooled))
        return table.filter(counts > cut)


def _parts(levels: pl.Series) -> list[pl.DataType]:
    return levels.struct.unnest().dtypes if levels.dtype == pl.Struct else [levels.dtype]


def _unambiguous(level: Any) -> Any:
    """Give a time a fixed UTC offset, so that the hour that a clock change repeats is distinct."""
    if isinstance(level, tuple):
        return tuple(map(_unambiguous, level))
    offset = level.utcoffset() if isinstance(level, datetime) else None
    return level if offset is None else level.replace(tzinfo=timezone(offset))
