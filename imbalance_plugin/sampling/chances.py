"""Draw exactly so many different rows, each with a chance in proportion to a column, up to 1.

A row's chance is its value over a *bar*, and the bar is set so that the chances add up to the rows
that are wanted. The rows are drawn as in Rosén (1997), "On sampling with probability proportional
to size": those whose lot has the lowest odds, relative to the odds of their chance. A row thus
stays when others are added. That meets the chances to within about ``0.05 / d**2`` of each, where
``d`` is the sum of ``p * (1 - p)`` (Bondesson, Traat and Lundqvist, 2006). Where ``d`` is too small
for that, we sample systematically in the order of the lots, which meets them exactly (Madow, 1949).
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array, Floats, Ints, Mask, Words
from imbalance_plugin.errors import ImbalanceError, counted
from imbalance_plugin.table.exact_sums import exact_total
from imbalance_plugin.table.line import BLOCK_ROWS, Draw, Line, Lots
from imbalance_plugin.table.table import Table
from imbalance_plugin.threads import parallel_map

Result = TypeVar("Result")

_LEAST_SPREAD, _SLIGHT_CHANCE, _MOST_POINTS = 30, 0.02, 2**16
_LIKELY_ODDS = 1.5
_ONE, _HALF_DIGITS = 1023, 26  # The exponent bits of 1.0, and half of a float's other bits.
_INFINITE = _ONE + 960  # Sums of values beyond this could overflow.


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
    lots: Lots,
    name: Callable[[int], str],
) -> tuple[Ints, Floats]:
    """Draw ``sizes`` of each stratum's ``counts`` rows. Give their numbers and inverse chances."""
    bars, is_small = _plain_bar(table, chances, sizes) or _bars(table, chances, sizes, name)
    step = 2 ** min(44, 62 - int(sizes.sum()).bit_length())
    # The odds of the last row to be drawn are near 1, so rows far beyond that need not line up.
    for reach in (np.where(is_small, np.inf, _LIKELY_ODDS * (1 + 20 / sizes.clip(1))), np.inf):
        rules = _Rules(chances, bars, np.broadcast_to(reach, len(sizes)), is_small, step)
        line = Line(table, counts, lots, rules.lined_up)
        if ((totals := line.totals()) >= sizes).all():
            break
    strata = np.flatnonzero(is_small).repeat(sizes[is_small])
    starts = (lots.spare(len(sizes)) % step).astype(np.int64)
    ranks = starts[strata] + step * (np.arange(len(strata)) - strata.searchsorted(strata))
    points = line.covering(strata, np.minimum(ranks, totals[strata] - 1), totals).values
    draw, large = line.empty_draw(), np.flatnonzero(~is_small & (sizes > 0))
    draw.cuts[large] = line.covering(large, sizes[large] - 1, totals).values + 1
    drawn = pl.concat(line.map_batches(functools.partial(_drawn, draw, points)))
    return drawn["row"].to_numpy(), drawn["weight"].to_numpy()


@dataclass(frozen=True)
class _Rules:
    """How each stratum's rows line up. In a small draw, a chance of 1 is one ``step`` long."""

    chances: Chances
    bars: Floats
    reach: Floats
    is_small: Mask
    step: int

    def lined_up(self, batch: pl.DataFrame, lots: Words) -> tuple[Ints, Words, dict[str, Array]]:
        codes, values = self.chances.of(batch)
        uniform = (lots >> 12 | (_ONE << 52 | 1)).view(np.float64)
        uniform -= 1
        with np.errstate(over="ignore", invalid="ignore"):
            bounds = self.bars / self.reach
            near = np.flatnonzero(uniform * bounds[codes if len(bounds) > 1 else 0] < values)
            codes, uniform = codes[near], uniform[near]
            weights = np.maximum(self.bars[codes] / values[near], 1)
            odds = (weights - 1) * uniform / (1 - uniform)
        numbers = odds.view(np.uint64) << 1  # The bits of a float above 0 rise as it does.
        columns = {"row": near, "weight": weights}
        if self.is_small.any():
            in_small = self.is_small[codes]
            numbers = np.where(in_small, lots[near], numbers)
            columns["length"] = np.where(in_small, np.ceil(self.step / weights), 1).astype(np.int64)
        inside = odds < self.reach[codes]
        return codes[inside], numbers[inside], {name: x[inside] for name, x in columns.items()}


def _drawn(draw: Draw, points: Words, placed: pl.DataFrame) -> pl.DataFrame:
    _, marks = draw.of(placed)
    return placed["row", "weight"].filter(marks | np.isin(placed["place"].to_numpy(), points))


def _plain_bar(table: Table, chances: Chances, sizes: Ints) -> tuple[Floats, Mask] | None:
    """As `_bars` but faster, for a single stratum in which no row is likely to be drawn."""
    if len(sizes) > 1:
        return None
    totals, largest = zip(*_by_block(table, functools.partial(_sum_and_most, chances)), strict=True)
    if None in totals:
        return None
    bar = float(sum(totals) / int(sizes[0]))
    is_plain = max(largest) < bar * (0.5 if sizes[0] > 2 * _LEAST_SPREAD else _SLIGHT_CHANCE)
    return (np.array([bar]), np.array([False])) if is_plain else None


def _sum_and_most(chances: Chances, batch: pl.DataFrame) -> tuple[Fraction | None, float]:
    _, values = chances.of(batch)
    most = values.max(initial=0)
    is_sound = values.min(initial=0) == 0 and most < 2.0 ** (_INFINITE - _ONE)
    return exact_total(values, most) if is_sound else None, most


def _bars(
    table: Table, chances: Chances, sizes: Ints, name: Callable[[int], str]
) -> tuple[Floats, Mask]:
    """Return each stratum's bar, and whether its draw is too small for Rosén's method.

    The totals for each power of two tell the bar, unless it lies among the values of one power.
    Those all have a chance over a half, so they are few enough to hold.
    """
    bars, is_small = np.full(len(sizes), np.inf), np.zeros(len(sizes), bool)
    powers = _powers(table, chances)
    ends = powers["code"].to_numpy().searchsorted(np.arange(len(sizes) + 1))
    exponents, rows, totals = (powers[each].to_numpy() for each in ("exponent", "rows", "total"))
    unsure, waiting = np.full(len(sizes), -1), {}
    for code in np.flatnonzero(sizes).tolist():
        own, size = slice(ends[code], ends[code + 1]), int(sizes[code])
        if (possible := int(rows[own].sum())) < size:
            raise ImbalanceError(
                f"The sample needs {counted(size)}{name(code)}, and only {possible:,} have a "
                "chance above 0. Ask for fewer, or give every row a chance, as with .clip(0.001)."
            )
        least, below = np.ldexp(1.0, exponents[own] - _ONE), np.cumsum([0, *totals[own]])
        above = possible - np.cumsum([0, *rows[own]])
        at = np.flatnonzero(above[:-1] + below[:-1] / least >= size)[-1]
        bars[code] = below[at + 1] / (size - above[at + 1])
        if bars[code] < 2 * least[at]:
            unsure[code], waiting[code] = exponents[own][at], (below[at], size - above[at + 1])
    if waiting:
        found = pl.concat(_by_block(table, functools.partial(_of_powers, chances, unsure)))
        for (code,), values in found.partition_by("code", as_dict=True).items():
            bars[code] = _bar_among(np.sort(values["value"].to_numpy()), *waiting[code])
    codes = powers["code"].to_numpy()
    with np.errstate(over="ignore"):
        typical = np.minimum(totals / rows / bars[codes], 1)
    spreads = np.bincount(codes, rows * typical * (1 - typical), len(sizes))
    is_small[codes[typical > _SLIGHT_CHANCE]] = True
    return bars, is_small & (spreads < _LEAST_SPREAD) & (sizes <= _MOST_POINTS)


def _bar_among(rising: Floats, below: float, size: int) -> float:
    """Return the bar for ``size`` rows among these values, and lesser ones that total ``below``."""
    totals = below + np.append(0, rising.cumsum())
    left = size - np.arange(len(rising), -1, -1)  # Were all later values certain.
    fits = (left > 0) & (np.append(0, rising) * left <= totals)
    at = np.flatnonzero(fits)[-1]
    return float(totals[at] / left[at])


def _powers(table: Table, chances: Chances) -> pl.DataFrame:
    """Count and total the values above 0, for each stratum and power of two.

    As in `exact_sums`, they are added as integers, so that their order cannot matter.
    """
    blocks = _by_block(table, functools.partial(_digit_sums, chances))
    lines = pl.DataFrame(np.hstack(list(blocks)), ["cell", "rows", "high", "low"], orient="col")
    cell, digits = pl.col("cell"), 2.0**_HALF_DIGITS
    lines = lines.group_by(cell).sum().sort(cell)
    lines = lines.with_columns(code=cell // 4096, exponent=cell % 4096)
    lines = lines.filter(pl.col("exponent") % 2048 > 0)  # Zero has two signs.
    if bad := int(lines.filter(pl.col("exponent") >= _INFINITE)["rows"].sum()):
        raise ImbalanceError(
            f"chance= is null, negative or infinite in {counted(bad)}. Give those rows a chance of "
            "0 or more, as with fill_null(0), or filter them away."
        )
    mantissas = lines["rows"] + (lines["high"] + lines["low"] / digits) / digits
    return lines.with_columns(total=np.ldexp(mantissas.to_numpy(), lines["exponent"] - _ONE))


def _digit_sums(chances: Chances, batch: pl.DataFrame) -> Ints:
    codes, values = chances.of(batch)
    cells, bits = (values.view(np.uint64) >> 52).view(np.int64), values.view(np.int64)
    distinct = np.arange(4096)
    if codes.any():
        distinct, cells = np.unique(cells + (codes.astype(np.int64) << 12), return_inverse=True)
    halves = (part & (2**_HALF_DIGITS - 1) for part in (bits >> _HALF_DIGITS, bits))
    sums = np.array([np.bincount(cells, part, len(distinct)) for part in (None, *halves)], np.int64)
    return np.asarray(np.vstack([distinct, sums])[:, sums[0] > 0])


def _of_powers(chances: Chances, exponents: Ints, batch: pl.DataFrame) -> pl.DataFrame:
    codes, values = chances.of(batch)
    chosen = values.view(np.int64) >> 52 == exponents[codes]
    return pl.DataFrame({"code": codes[chosen], "value": values[chosen]})


def _by_block(table: Table, summarize: Callable[[pl.DataFrame], Result]) -> Iterable[Result]:
    if isinstance(table.frame, pl.DataFrame) and table.frame.height:
        return parallel_map(summarize, list(table.frame.iter_slices(BLOCK_ROWS)))
    return table.map_batches(summarize)
