"""Sample a fixed number of rows without replacement, with probability proportional to a column.

A row's chance (its inclusion probability) is its value divided by the *sampling interval*, up to 1.
Each stratum's interval is set so that its chances add up to its sample size.

The rows are drawn by Pareto sampling (Rosén, 1997, "On sampling with probability proportional to
size"). It takes the rows whose random number has the lowest odds, relative to the odds of their
chance, so most rows stay in the sample when others are added to the table. It meets the chances to
within about ``0.05 / d**2`` of each, where ``d`` is the sum of ``p * (1 - p)`` (Bondesson, Traat
and Lundqvist, 2006). Where ``d`` is too small for that, a stratum is sampled systematically in a
random order, which meets the chances exactly (Madow, 1949).
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array, Floats, Ints, Mask, Words
from imbalance_plugin.errors import ImbalanceError, counted
from imbalance_plugin.table.bottom_k import BottomK, RandomNumbers, RandomOrder
from imbalance_plugin.table.exact_sums import exact_sums, subtotal
from imbalance_plugin.table.table import Table

# With a `d` of at least this, the error of Pareto sampling is below 0.01% of a chance.
_LEAST_VARIANCE = 30
# If all chances are below this, Pareto sampling is close to exact whatever `d` is.
_SLIGHT_CHANCE = 0.02
# Systematic sampling looks up one rank for each sampled row, which is too slow beyond this many.
_MOST_SYSTEMATIC_ROWS = 2**16
# The last sampled row has relative odds near 1, so at first only rows below this are ordered. It
# affects only speed: if too few rows are below it, all are ordered.
_LIKELY_ODDS = 1.5
_LARGEST_VALUE = 2.0**960  # A sum of 2**63 smaller values cannot overflow.
_BITS_OF_ONE = 1023 << 52  # The float 1.0, seen as an integer.


@dataclass(frozen=True)
class Chances:
    """Reads each row's stratum, and its value in the Float64 ``column``."""

    column: str
    codes: Callable[[pl.DataFrame], Ints] | None

    def of(self, batch: pl.DataFrame) -> tuple[Ints, Floats]:
        codes = np.zeros(batch.height, np.uint8) if self.codes is None else self.codes(batch)
        return codes, batch[self.column].to_numpy()


def draw_by_chance(
    table: Table,
    chances: Chances,
    counts: Ints,
    sizes: Ints,
    numbers: RandomNumbers,
    name: Callable[[int], str],
) -> tuple[Ints, Floats]:
    """Draw ``sizes[i]`` of the ``counts[i]`` rows of each stratum.

    Return the positions of those rows, and the inverse of each one's chance. ``name`` describes a
    stratum for an error message.
    """
    intervals, is_systematic = _intervals(table, chances, sizes, name)
    # Use the finest step at which a stratum's lengths still add up within 64 bits.
    step = 2 ** min(44, 62 - int(sizes.sum()).bit_length())
    # The odds of the last row vary more in a small sample, so it gets a wider margin.
    likely = np.where(is_systematic, np.inf, _LIKELY_ODDS * (1 + 20 / sizes.clip(1)))
    for most_odds in (likely, np.full(len(sizes), np.inf)):
        design = _Design(chances, intervals, most_odds, is_systematic, step)
        order = RandomOrder(table, counts, numbers, design.rank)
        if ((totals := order.totals()) >= sizes).all():
            break

    # A systematic sample takes the row at every `step`-th rank, from a random start.
    strata = np.flatnonzero(is_systematic).repeat(sizes[is_systematic])
    starts = (numbers.spare(len(sizes)) % step).astype(np.int64)
    ranks = starts[strata] + step * (np.arange(len(strata)) - strata.searchsorted(strata))
    systematic = order.at_ranks(strata, np.minimum(ranks, totals[strata] - 1), totals).values

    pareto, others = order.empty_sample(), np.flatnonzero(~is_systematic & (sizes > 0))
    pareto.thresholds[others] = order.at_ranks(others, sizes[others] - 1, totals).values + 1
    drawn = pl.concat(order.map_batches(functools.partial(_drawn, pareto, systematic)))
    return drawn["row"].to_numpy(), drawn["weight"].to_numpy()


@dataclass(frozen=True)
class _Design:
    """How the rows of each stratum are ordered.

    For Pareto sampling that is by their relative odds, and rows beyond ``most_odds`` are left out.
    For systematic sampling it is at random, and a row's length is its chance times ``step``.
    """

    chances: Chances
    intervals: Floats
    most_odds: Floats
    is_systematic: Mask
    step: int

    def rank(self, batch: pl.DataFrame, random: Words) -> tuple[Ints, Words, dict[str, Array]]:
        """The `Ranker` of this design."""
        codes, values = self.chances.of(batch)
        uniform = (random >> 12 | (_BITS_OF_ONE | 1)).view(np.float64)  # Between 1 and 2.
        uniform -= 1
        with np.errstate(over="ignore", invalid="ignore"):
            # A cheap test drops most rows before their odds are computed.
            bounds = self.intervals / self.most_odds
            near = np.flatnonzero(uniform * bounds[codes if len(bounds) > 1 else 0] < values)
            codes, uniform = codes[near], uniform[near]
            weights = np.maximum(self.intervals[codes] / values[near], 1)
            odds = (weights - 1) * uniform / (1 - uniform)
        order_by = odds.view(np.uint64) << 1  # The bits of positive floats sort as the floats do.
        columns = {"row": near, "weight": weights}
        if self.is_systematic.any():
            systematic = self.is_systematic[codes]
            order_by = np.where(systematic, random[near], order_by)
            lengths = np.where(systematic, np.ceil(self.step / weights), 1)
            columns["length"] = lengths.astype(np.int64)
        kept = odds < self.most_odds[codes]
        return codes[kept], order_by[kept], {name: each[kept] for name, each in columns.items()}


def _drawn(pareto: BottomK, systematic: Words, keyed: pl.DataFrame) -> pl.DataFrame:
    _, is_drawn = pareto.of(keyed)
    is_drawn |= np.isin(keyed["sort_key"].to_numpy(), systematic)
    return keyed["row", "weight"].filter(is_drawn)


def _intervals(
    table: Table, chances: Chances, sizes: Ints, name: Callable[[int], str]
) -> tuple[Floats, Mask]:
    """Return each stratum's sampling interval, and whether it needs systematic sampling.

    Rows with a value above the interval are certain to be drawn, and the others share the rest of
    the sample. The totals for each power of two settle which rows those are, unless the interval
    lies among the values of one power. Those have chances over a half, so they are few enough to
    read into memory.
    """
    sums = _sums_by_power(table, chances)
    codes, powers, rows, totals = (each.to_numpy() for each in sums)
    ends = codes.searchsorted(np.arange(len(sizes) + 1))
    intervals, unsettled_powers = np.full((2, len(sizes)), np.inf)
    unsettled = {}
    for code in np.flatnonzero(sizes).tolist():
        own, size = slice(ends[code], ends[code + 1]), int(sizes[code])
        if (possible := int(rows[own].sum())) < size:
            raise ImbalanceError(
                f"The sample needs {counted(size)}{name(code)}, and only {possible:,} have a "
                "chance above 0. Ask for fewer, or give every row a chance, as with .clip(0.001)."
            )
        total_below = np.cumsum([0, *totals[own]])
        rows_above = possible - np.cumsum([0, *rows[own]])
        # The largest power that, as an interval, would give enough rows.
        at = np.flatnonzero(rows_above[:-1] + total_below[:-1] / powers[own] >= size)[-1]
        intervals[code] = total_below[at + 1] / (size - rows_above[at + 1])
        if intervals[code] < 2 * powers[own][at]:
            unsettled_powers[code] = powers[own][at]
            unsettled[code] = total_below[at], size - rows_above[at + 1]
    if unsettled:
        read = functools.partial(_values_of_powers, chances, unsettled_powers)
        found = pl.concat(table.map_batches(read))
        for (code,), values in found.partition_by("code", as_dict=True).items():
            intervals[code] = _interval_among(np.sort(values["value"].to_numpy()), *unsettled[code])

    with np.errstate(over="ignore"):
        mean_chances = np.minimum(totals / rows / intervals[codes], 1)
    variances = np.bincount(codes, rows * mean_chances * (1 - mean_chances), len(sizes))
    has_large_chances = np.isin(np.arange(len(sizes)), codes[mean_chances > _SLIGHT_CHANCE])
    is_inexact = has_large_chances & (variances < _LEAST_VARIANCE)
    return intervals, is_inexact & (sizes <= _MOST_SYSTEMATIC_ROWS)


def _interval_among(values: Floats, total_below: float, size: int) -> float:
    """Return the interval that draws ``size`` rows from these sorted values and smaller ones."""
    totals = total_below + np.append(0, values.cumsum())
    left = size - np.arange(len(values), -1, -1)  # The rows to draw, if all later ones are certain.
    fits = (left > 0) & (np.append(0, values) * left <= totals)
    at = np.flatnonzero(fits)[-1]
    return float(totals[at] / left[at])


def _sums_by_power(table: Table, chances: Chances) -> pl.DataFrame:
    """Return the ``rows`` and ``total`` of the positive values, by stratum and power of two."""
    parts = table.map_batches(functools.partial(_batch_sums, chances))
    sums = pl.concat(parts).group_by("code", "power").sum().sort("code", "power")
    power = pl.col("power")
    if bad := int(sums.filter(power.is_null() | (power >= _LARGEST_VALUE))["rows"].sum()):
        raise ImbalanceError(
            f"chance= is null, negative or infinite in {counted(bad)}. Give those rows a chance of "
            "0 or more, as with fill_null(0), or filter them away."
        )
    positive = sums.filter(power > np.finfo(float).tiny)  # Zeros are summed under the least power.
    return positive.select("code", "power", pl.col("rows").cast(pl.Int64), total=subtotal())


def _batch_sums(chances: Chances, batch: pl.DataFrame) -> pl.DataFrame:
    codes, values = chances.of(batch)
    rows = pl.LazyFrame({"code": codes, "weight": values})
    if chances.codes is None:  # Grouping by one key is faster than by two.
        sums = exact_sums(rows, []).with_columns(code=0)
    else:
        sums = exact_sums(rows, ["code"])
    return sums.select("code", "power", "rows", "units").collect()


def _values_of_powers(chances: Chances, powers: Floats, batch: pl.DataFrame) -> pl.DataFrame:
    """Return the values that lie between their stratum's power of two and the next."""
    codes, values = chances.of(batch)
    chosen = (powers[codes] <= values) & (values < 2 * powers[codes])
    return pl.DataFrame({"code": codes[chosen], "value": values[chosen]})
