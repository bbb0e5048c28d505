"""Cut a column into bins, so that each condition on it is a run of neighboring bins.

The ordinary bins come first: the levels of a category, or the intervals between the cut points of a
number or a time. Then come one bin for NaN or unlisted levels, and one for null. The count of any
condition is then a difference of two cumulative sums.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.slices.conditions import Condition
from imbalance_plugin.table.time_units import DAY, HOUR, ticks_per_second

FEWEST_ROWS = 5
"""A slice needs this many sampled rows, and as many outside: the usual least count of a cell."""

_MOST_LEVELS = 500  # The commonest are searched. Any other has at most 0.2% of the rows.
# Cuts lie at each percentile, and more closely in the tails, where trouble tends to be.
_QUANTILES = np.array([0.001, 0.002, 0.005, *np.arange(1, 100) / 100, 0.995, 0.998, 0.999])
_QUANTILE_ROWS = 10_000  # So many rows place a cut to within half a percentile.
# How the chance of a false finding is divided among a column's conditions. Any division is valid.
# Ranges with two ends are 25 times as many as the others, and must not use it all up.
_SHARE_OF_MISSING, _SHARE_OF_TWO_ENDS = 0.1, 0.25


@dataclass(frozen=True)
class Runs:
    """Conditions, each of which holds in the bins from its ``start`` up to before its ``stop``.

    ``costs`` has the logarithm of the factor by which a p-value is multiplied for choosing each.
    """

    starts: Ints
    stops: Ints
    costs: Floats

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, places: Ints) -> Runs:
        return Runs(self.starts[places], self.stops[places], self.costs[places])

    def near(self, start: int, stop: int, ordinary_bins: int) -> Runs:
        """Keep the conditions with at most one end, and those that share an end with this run."""
        is_simple = (
            (self.starts == 0) | (self.stops >= ordinary_bins) | (self.stops == self.starts + 1)
        )
        return self.take(np.flatnonzero(is_simple | (self.starts == start) | (self.stops == stop)))

    def apart_from(self, place: int) -> Mask:
        """Return which conditions share no bin with this one."""
        return np.asarray((self.stops <= self.starts[place]) | (self.starts >= self.stops[place]))

    def totals(self, by_bin: Floats) -> Floats:
        """Add up counts by bin, along the last axis, into counts by condition."""
        below = np.zeros((*by_bin.shape[:-1], by_bin.shape[-1] + 1))
        np.cumsum(by_bin, axis=-1, out=below[..., 1:])
        return below.take(self.stops, axis=-1) - below.take(self.starts, axis=-1)


@dataclass(frozen=True, eq=False)
class BinnedColumn:
    """The bin of each row. ``values`` holds the levels, or if it ``is_ordered`` the cut points.

    With ``has_all_values``, each interval holds one value, which is its upper end.
    """

    name: str
    dtype: pl.DataType
    codes: Ints
    values: pl.Series
    is_ordered: bool = False
    has_all_values: bool = False

    @property
    def ordinary_bins(self) -> int:
        return len(self.values) + (self.is_ordered and not self.has_all_values)

    @property
    def bins(self) -> int:
        return self.ordinary_bins + 2

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.codes, minlength=self.bins)

    @cached_property
    def runs(self) -> Runs:
        """All conditions that are searched."""
        has_nulls = bool(self.sizes[-1] >= FEWEST_ROWS)
        return runs_over(self.ordinary_bins, self.is_ordered, self._has_nan, has_nulls)

    def condition(self, start: int, stop: int) -> Condition:
        """Return the condition that holds in a run of bins."""
        made = functools.partial(Condition, self.name, self.dtype)
        if stop > self.ordinary_bins:
            return made("null" if stop == self.bins else "nan" if start else "not null")
        if not self.is_ordered or (self.has_all_values and stop == start + 1):
            return made("level", self.values[start])
        low = self.values[start - 1] if start else None
        high = self.values[stop - 1] if stop < self.ordinary_bins else None
        return made("range", low=low, high=high, has_nan=self._has_nan)

    @property
    def _has_nan(self) -> bool:
        return self.is_ordered and bool(self.sizes[-2])


@functools.lru_cache(maxsize=256)  # Most columns of a table have the same few shapes.
def runs_over(bins: int, is_ordered: bool, has_nan: bool, has_nulls: bool) -> Runs:
    """List the conditions on a column with so many ordinary bins."""
    starts, stops = np.arange(bins), np.arange(bins) + 1
    if is_ordered:
        starts, stops = np.triu_indices(bins + 1, 1)
        is_whole = (starts == 0) & (stops == bins)
        starts, stops = starts[~is_whole], stops[~is_whole]
    has_two_ends = is_ordered & (starts > 0) & (stops < bins)
    missing = [(bins, bins + 1)] * has_nan + [(bins + 1, bins + 2), (0, bins + 1)] * has_nulls
    extra_starts, extra_stops = np.array(missing, int).reshape(-1, 2).T
    families = np.append(has_two_ends.astype(int), np.full(len(missing), 2))
    shares = np.array(
        [1 - _SHARE_OF_TWO_ENDS - _SHARE_OF_MISSING, _SHARE_OF_TWO_ENDS, _SHARE_OF_MISSING]
    )
    members = np.bincount(families, minlength=3)
    costs = np.log(members[families] * shares[members > 0].sum() / shares[families])
    return Runs(np.append(starts, extra_starts), np.append(stops, extra_stops), costs)


def by_nulls(name: str, values: pl.Series) -> BinnedColumn:
    """Bin a column that is no feature, such as an id. Only whether it is null can count."""
    codes = values.is_null().to_numpy().astype(np.uint8)
    return BinnedColumn(name, values.dtype, codes, pl.Series())


def by_levels(name: str, values: pl.Series) -> BinnedColumn:
    dtype = values.dtype
    values = values.cast(pl.String) if dtype in TEXT else values
    known = (values.drop_nans() if dtype.is_float() else values).drop_nulls()
    counts = known.alias("level").value_counts().filter(pl.col("count") >= FEWEST_ROWS)
    levels = counts.sort("count", "level", descending=[True, False])["level"].head(_MOST_LEVELS)
    if dtype in TEXT:  # A cast is several times as fast as a replacement.
        known_places = values.cast(pl.Enum(levels), strict=False).to_physical()
        codes = known_places.cast(pl.UInt16).fill_null(len(levels))
    else:
        places = pl.Series(range(len(levels)), dtype=pl.UInt16)
        codes = values.replace_strict(levels, places, default=len(levels), return_dtype=pl.UInt16)
    return BinnedColumn(name, dtype, (codes + values.is_null()).to_numpy(), levels)


def by_cuts(name: str, values: pl.Series) -> BinnedColumn:
    """Cut numbers or times at round values near their quantiles, or at each of a few values."""
    dtype = values.dtype
    known = (values.drop_nans() if dtype.is_float() else values).drop_nulls()
    ordered = known.gather_every(len(known) // _QUANTILE_ROWS + 1).sort()
    cuts = ordered.unique(maintain_order=True)
    cuts = known.unique().sort() if len(cuts) <= len(_QUANTILES) else cuts
    has_all_values = len(cuts) <= len(_QUANTILES)
    if not has_all_values:
        cuts = _rounded(_quantiles(ordered))
    if dtype.is_temporal() and dtype != pl.Date:
        cuts, has_all_values = _on_the_clock(cuts), False
    if not has_all_values:
        cuts = cuts.filter(cuts < ordered.tail(1))
    ordinary_bins = len(cuts) + (not has_all_values)
    codes = cuts.search_sorted(values, side="left").to_numpy().astype(np.uint8)
    if len(known) < len(values):
        codes[values.is_null().to_numpy()] = ordinary_bins + 1
        if dtype.is_float():
            codes[values.is_nan().fill_null(False).to_numpy()] = ordinary_bins
    return BinnedColumn(name, dtype, codes, cuts, True, has_all_values)


def _quantiles(ordered: pl.Series) -> pl.Series:
    """Return the quantiles, and the value below each common one, so that it gets its own bin."""
    places = (_QUANTILES * len(ordered)).astype(np.int64)
    quantiles = ordered.gather(places)
    common = quantiles.filter(quantiles.is_duplicated())
    below = ordered.search_sorted(common, side="left").to_numpy().astype(np.int64) - 1
    return ordered.gather(np.union1d(places, below[below >= 0])).unique(maintain_order=True)


def _rounded(cuts: pl.Series) -> pl.Series:
    """Raise each number to a round one that lies before the next, so that people can read it."""
    if not (cuts.dtype.is_float() or cuts.dtype.is_integer()) or len(cuts) < 2:
        return cuts
    numbers = cuts.cast(pl.Float64).to_numpy()
    with np.errstate(all="ignore"):  # Infinite and huge numbers stay as they are.
        gaps = np.diff(numbers)
        room = np.append(gaps, gaps[-1])
        steps = 10 ** np.floor(np.log10(room))
        # The tolerances keep 0.3 at 0.3, though it is a little more or less as a float.
        raised = np.ceil(numbers / steps - 1e-3) * steps
        for coarser in (5 * steps, 10 * steps):
            rounder = np.ceil(numbers / coarser - 1e-3) * coarser
            raised = np.where(rounder < numbers + 0.99 * room, rounder, raised)
    is_safe = np.isfinite(raised) & (np.abs(raised) < 1e12 * steps)
    written = pl.Series([float(f"{each:.12g}") + 0.0 for each in raised.tolist()])
    round_cuts = written.cast(cuts.dtype, strict=False)
    is_used = pl.Series(is_safe) & (round_cuts >= cuts).fill_null(False)
    return round_cuts.zip_with(is_used, cuts).unique().sort()


def _on_the_clock(cuts: pl.Series) -> pl.Series:
    """Lower times to the whole days, hours, minutes or seconds that still keep most apart."""
    dtype, ticks = cuts.dtype, cuts.to_physical()
    second = ticks_per_second(dtype)
    steps = [DAY * second, HOUR * second, 60 * second, second]
    if dtype == pl.Duration:  # Polars' SQL has no negative interval.
        ticks, steps = ticks.filter(ticks >= 0), [*steps, math.ceil(second / 10**6)]
    for step in steps:
        lowered = (ticks // step * step).unique().sort()
        if 2 * len(lowered) > len(ticks):
            break
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        in_utc = lowered.cast(pl.Datetime(dtype.time_unit, "UTC"))
        return in_utc.dt.convert_time_zone(dtype.time_zone)
    return lowered.cast(dtype)
