"""Cut a column of numbers or times into bins, which then stand in for classes.

Bins are numbered from 0, and each holds its upper edge. Null and NaN are in no bin. Each cut point
becomes a value of the column's own dtype, so that no comparison loses digits in a float.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from numbers import Real
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Words
from imbalance_plugin.columns.dtypes import has_order
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.lazy import computed
from imbalance_plugin.options import whole_number
from imbalance_plugin.table.names import existing, known_values, series
from imbalance_plugin.table.ranks import ordinals, values_at
from imbalance_plugin.table.table import Table, merged
from imbalance_plugin.table.time_units import nanoseconds_in_tick

CutPoints = Sequence[float | Decimal | date | time | timedelta]

_EPOCH = datetime(1970, 1, 1)

# Each comparison with an edge takes a column of memory, so with more edges than this we use a
# binary search. It changes no result.
_COMPARED_EDGES = 24


@dataclass(frozen=True)
class Bins:
    """The bins of one column, with edges in its own dtype."""

    column: str
    dtype: pl.DataType
    edges: tuple[float, ...]
    """The upper edge of each bin but the last, as ``to_physical`` gives the column's values."""

    @classmethod
    def of(cls, schema: pl.Schema, target: object, cut_points: object) -> Bins:
        """Check the user's ``bins`` against the schema, and raise unless they are cut points."""
        name = _ordered_column(schema, target)
        dtype = schema[name]
        is_list = isinstance(cut_points, Iterable) and not isinstance(
            cut_points, str | bytes | Mapping
        )
        cuts = list(cut_points) if is_list else []  # type: ignore[call-overload]
        if not cuts:
            raise ImbalanceError(
                f"bins= must be a list of cut points; got {cut_points!r}. For example, bins=[0, "
                "1000] makes three bins: up to 0, above 0 up to 1000, and above 1000."
            )
        positions = [_position(name, dtype, cut) for cut in cuts]
        if any(lower >= upper for lower, upper in itertools.pairwise(positions)):
            raise ImbalanceError(
                f"The cut points in bins= must rise, with none repeated; got {cuts!r}."
            )
        if dtype.is_float():  # As in Polars, a Float32 0.1 is at the cut point 0.1, not above it.
            return cls(name, dtype, tuple(pl.Series(map(float, positions)).cast(dtype)))
        return cls(name, dtype, tuple(map(math.floor, positions)))

    @classmethod
    def or_count(cls, schema: pl.Schema, target: object, bins: object) -> Bins | int:
        """Like `of`, but also accept a number of bins, for `quantile_bins` to cut from the rows."""
        if isinstance(bins, Iterable):
            return cls.of(schema, target, bins)
        _ordered_column(schema, target)
        return whole_number("bins", bins, least=2)

    def __len__(self) -> int:
        return len(self.edges) + 1

    def number(self) -> pl.Expr:
        """Return a streaming expression for each row's bin, as a UInt32 with the column's name."""
        if len(self.edges) > _COMPARED_EDGES:
            return computed(self._of_batch, [self.column], pl.UInt32()).alias(self.column)
        value = known_values(pl.Schema({self.column: self.dtype}), self.column).to_physical()
        always, edges = self._reachable_edges()
        passed = [(value > pl.lit(edge, edges.dtype)).cast(pl.UInt32) for edge in edges]
        number = pl.sum_horizontal(pl.lit(always, pl.UInt32), *passed)
        return pl.when(value.is_not_null()).then(number).alias(self.column)

    def numbers(self, values: pl.Series) -> pl.Series:
        """Return the bin of each of these values, by binary search."""
        known = (values.fill_nan(None) if self.dtype.is_float() else values).to_physical()
        always, edges = self._reachable_edges()
        found = edges.search_sorted(known, side="left").cast(pl.UInt32) + always
        return found.set(known.is_null(), None) if known.has_nulls() else found

    def _of_batch(self, batch: pl.DataFrame) -> pl.Series:
        return self.numbers(series(batch, self.column))

    def limits(self) -> pl.DataFrame:
        """Return a row for each bin, which holds ``lower < value <= upper``. Null is no limit."""
        always, edges = self._reachable_edges()
        padded = [*[None] * (always + 1), *edges, *[None] * (len(self) - always - len(edges))]
        if isinstance(self.dtype, pl.Decimal):
            scale = self.dtype.scale
            padded = [edge if edge is None else Decimal(f"{edge}e-{scale}") for edge in padded]
            values = pl.Series(padded, dtype=self.dtype)
        else:
            values = pl.Series(padded, dtype=edges.dtype).cast(self.dtype)
        return pl.DataFrame({"lower": values.head(-1), "upper": values.tail(-1)})

    def names(self) -> list[str]:
        """Name each bin for a message, as in ``bin 1 (above 0, up to 1000)``."""
        names = []
        for number, limits in enumerate(self.limits().rows()):
            sides = zip(("above", "up to"), limits, strict=True)
            span = ", ".join(f"{word} {edge}" for word, edge in sides if edge is not None)
            names.append(f"bin {number} ({span})" if span else f"bin {number}")
        return names

    def _reachable_edges(self) -> tuple[int, pl.Series]:
        """Return how many edges lie below the dtype's range, and the edges that lie within it."""
        physical = pl.Series(dtype=self.dtype).to_physical().dtype
        least, greatest = _range(self.dtype, physical)
        within = [edge for edge in self.edges if least <= edge <= greatest]
        return sum(edge < least for edge in self.edges), pl.Series(within, dtype=physical)


def _ordered_column(schema: pl.Schema, target: object) -> str:
    name = existing(schema, "target", target)
    if not has_order(schema[name]):
        raise ImbalanceError(
            f"bins= needs a target of numbers or times, and {name!r} is not one: it is "
            f"{schema[name]}. Leave out bins= to use its labels as classes."
        )
    return name


def _range(dtype: pl.DataType, physical: Any) -> tuple[float, float]:
    if isinstance(dtype, pl.Decimal):
        return 1 - 10**dtype.precision, 10**dtype.precision - 1
    least, greatest = pl.select(least=physical.min(), greatest=physical.max()).row(0)
    return least, greatest


def _position(name: str, dtype: pl.DataType, cut: object) -> Fraction:
    """Return a cut point exactly, in the unit in which the column is stored."""
    if dtype.is_numeric():
        if isinstance(cut, Real | Decimal) and not isinstance(cut, bool) and math.isfinite(cut):
            # Through text, since the float 0.3 is a little less than the 0.3 that was typed.
            return Fraction(str(cut)) * int(10 ** getattr(dtype, "scale", 0))
        expected = "finite numbers. The first and the last bin are open already"
    elif (elapsed := _elapsed(dtype, cut)) is not None:
        return Fraction(elapsed // timedelta(microseconds=1) * 1000, nanoseconds_in_tick(dtype))
    elif dtype in (pl.Date, pl.Datetime):
        expected = "dates or datetimes, with a time zone only if the column has one"
    else:
        expected = "timedeltas" if dtype == pl.Duration else "times of day"
    raise ImbalanceError(
        f"bins= holds {cut!r}. Column {name!r} is {dtype}, so its cut points must be {expected}."
    )


def _elapsed(dtype: pl.DataType, cut: object) -> timedelta | None:
    """Return the time from the dtype's zero to a cut point, or None if it is of another kind."""
    if dtype == pl.Duration:
        return cut if isinstance(cut, timedelta) else None
    if dtype == pl.Time:
        fits = isinstance(cut, time) and cut.tzinfo is None
        return datetime.combine(_EPOCH, cut) - _EPOCH if fits else None  # type: ignore[arg-type]
    if not isinstance(cut, date):
        return None
    moment = cut if isinstance(cut, datetime) else datetime.combine(cut, time())
    if zone := getattr(dtype, "time_zone", None):
        return moment.replace(tzinfo=moment.tzinfo or ZoneInfo(zone)) - _EPOCH.replace(tzinfo=UTC)
    return None if moment.tzinfo else moment - _EPOCH


def quantile_bins(table: Table, name: str, count: int) -> Bins:
    """Return about ``count`` bins, none of them empty. Each edge is a value of the column.

    Equal values share a bin. With at most ``count`` different values, each has its own.
    """
    rows, maxima = 0, None
    for size, some in table.map_batches(functools.partial(_count_and_list_values, name, count + 1)):
        rows += size
        maxima = some if maxima is None else pl.concat([maxima, some]).unique().head(count + 1)
    assert maxima is not None
    if len(maxima) > count:
        ranks = (np.arange(1, count) * rows - 1) // count
        found = values_at(table, functools.partial(_known_ordinals, name), rows, ranks)
        edges, spans = np.unique(found, return_counts=True)
        # A value that spans several quantiles, as zero often does, gets a bin of its own.
        edges = np.union1d(edges, edges[(spans > 1) & (edges > 0)] - 1)
        tables = table.map_batches(functools.partial(_maximum_of_each_bin, name, edges))
        maxima = merged(tables, pl.col("top").max())["top"]
    return Bins(name, maxima.dtype, tuple(maxima.sort().head(-1).to_physical()))


def _count_and_list_values(name: str, most: int, batch: pl.DataFrame) -> tuple[int, pl.Series]:
    values = _known(name, batch)
    return len(values), values.unique().head(most)


def _maximum_of_each_bin(name: str, edges: Words, batch: pl.DataFrame) -> pl.DataFrame:
    values = _known(name, batch)
    rows = pl.DataFrame({"bin": edges.searchsorted(ordinals(values)), "top": values})
    return rows.group_by("bin").max()


def _known_ordinals(name: str, batch: pl.DataFrame) -> Words:
    return ordinals(_known(name, batch))


def _known(name: str, batch: pl.DataFrame) -> pl.Series:
    values = series(batch, name).drop_nulls()
    return values.drop_nans() if values.dtype.is_float() else values
