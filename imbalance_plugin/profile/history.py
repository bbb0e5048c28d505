"""A few statistics of each of a table's latest periods, as something that can be added up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.columns.periods import Clock
from imbalance_plugin.columns.privacy import MANY_LEVELS, are_common
from imbalance_plugin.errors import ImbalanceError

MOST_PERIODS = 120
FEWEST_PERIODS = 14
FEWEST_ROWS = 5
"""A period with fewer rows is counted, and tells nothing else."""

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
SHARES = ("nulls", "level", "unlisted", "zeros", "constant", "repeats")
PAIRS = ("correlation", "association")
AMOUNTS = ("quantile", "size", "class_mean")
"""The topics whose figures are in the column's own units."""
TOPICS = (*SHARES, *PAIRS, *AMOUNTS, "cosine", "sine", "bucket")
PARTS = 10_000
"""Any figure but an amount is kept in so many parts of 1."""

# Together with the number of periods, these bound the size of the file.
_LEVELS_IN_ALL, _LEAST_LEVELS, _MOST_LEVELS = 360, 8, 100
_MARKED_ROWS, _MOST_ROWS_OF_ONE = 20, 100
# Marks lie from here to twice this. Format version 2 has smaller ones, made by a hash of Polars.
_LEAST_MARK = 2**30


class Statistic(NamedTuple):
    """One of `TOPICS`, about one column.

    The ``detail`` is a level, a hash bucket, the share below a quantile, the other column of a
    pair, or for a class's mean its label and the level that is counted, if any.
    """

    topic: str
    column: str
    detail: Any = None


@dataclass(frozen=True, eq=False)
class History:
    """Periods in order. ``a + b`` merges those that both have, and keeps the latest.

    Attributes
    ----------
    starts, rows
        When each period starts, in the units of the ``clock``, and how many rows it has.
    series
        Each statistic's figure for each period, or NaN where it is not known. Levels are shares of
        the rows that are not null, and ``"unlisted"`` is the share of those without a figure.
    marks
        For each period, a checksum of each lot of rows that went into it.
    is_delivered
        Whether new rows come as further periods. Those that a model scores need not.
    """

    clock: Clock
    starts: Floats
    rows: Floats
    series: Mapping[Statistic, Floats]
    marks: tuple[tuple[int, ...], ...]
    is_delivered: bool = True

    @property
    def is_long_enough(self) -> bool:
        return bool((self.rows >= FEWEST_ROWS).sum() >= FEWEST_PERIODS)

    def figures(self, statistic: Statistic) -> Floats:
        """Return a series. A level without one had no rows wherever all others were listed."""
        unknown = self._unknown
        found = self.series.get(statistic, unknown)
        if statistic.topic != "level":
            return found
        unlisted = self.series.get(Statistic("unlisted", statistic.column), unknown)
        return np.where(np.isnan(found) & (unlisted == 0), 0.0, found)

    @cached_property
    def _unknown(self) -> Floats:
        return np.full(len(self.starts), np.nan)

    @cached_property
    def levels(self) -> dict[str, list[Any]]:
        """The levels that have a series, by column."""
        found = defaultdict(list)
        for topic, column, level in self.series:
            if topic == "level":
                found[column].append(level)
        return found

    def follows_the_clock(self, column: str) -> bool:
        """Tell a column that has one value in a period, as the month has."""
        constant = self.figures(Statistic("constant", column)) == 1
        if 2 * constant.sum() <= len(constant) or len(constant) < 2:
            return False
        # A rare flag is constant on most days too, but then always at the same value.
        own = (
            figures[constant]
            for (topic, name, _), figures in self.series.items()
            if name == column and topic in ("quantile", "level")
        )
        is_always = constant[self.rows >= FEWEST_ROWS].all()
        return bool(is_always or any(len(np.unique(each[each == each])) > 1 for each in own))

    def __add__(self, other: History) -> History:
        starts = np.union1d(self.starts, other.starts)
        sides = [side._spread_over(starts) for side in (self, other)]
        for period, start in enumerate(starts):
            if _hold_the_same_rows(sides[0], sides[1], period):
                raise ImbalanceError(
                    f"Both profiles hold the same rows for the period {self.clock.name(start)}, "
                    "so a sum would count them twice. Add each period once."
                )
        rows = np.array([side.rows for side in sides])
        series = {
            statistic: _averaged(np.array([side.figures(statistic) for side in sides]), rows)
            for statistic in {**self.series, **other.series}
        }
        for name in {each.column for each in series if each.topic == "quantile"}:
            keys = [Statistic("quantile", name, share) for share in QUANTILES]
            curves = np.array([[side.figures(key) for key in keys] for side in sides])
            for at in np.flatnonzero(np.isfinite(curves).all(axis=(0, 1))):
                for key, value in zip(keys, _mixed(curves[:, :, at], rows[:, at]), strict=True):
                    series[key][at] = value
        marks = tuple(a + b for a, b in zip(sides[0].marks, sides[1].marks, strict=True))
        both = replace(self, starts=starts, rows=rows.sum(axis=0), series=series, marks=marks)
        return both._spread_over(starts[-MOST_PERIODS:]).rounded()

    def keeping(self, is_kept: Callable[[Statistic], bool]) -> History:
        """Drop the other series. The shares of their levels become unlisted."""
        series = {key: figures for key, figures in self.series.items() if is_kept(key)}
        for key, figures in self.series.items():
            rest = Statistic("unlisted", key.column)
            if key.topic == "level" and key not in series and rest in series:
                series[rest] = np.minimum(series[rest] + np.nan_to_num(figures), 1).round(4)
        return replace(self, series=series)

    def rounded(self) -> History:
        """Keep the digits that matter. An amount is then no row's exact value either."""
        series = {}
        for key, figures in self.series.items():
            if key.topic == "quantile":
                ends = (self.figures(key._replace(detail=QUANTILES[at])) for at in (-1, 0))
                series[key] = _to_a_part_of(figures, np.subtract(*ends) / 100)
            elif key.topic in AMOUNTS:
                spread = np.nanstd(figures) if np.isfinite(figures).any() else 0
                # Figures that differ only by rounding errors may all be one person's value.
                steps = np.where(spread > 1e-9 * np.abs(figures), spread / 10, 0)
                series[key] = _to_a_part_of(figures, np.minimum(np.abs(figures) / 200, steps))
            else:  # Only none is 0.
                series[key] = np.where(figures > 0, figures.clip(1 / PARTS), figures).round(4)
        return replace(self, series=series)

    def withheld(self, one_person: Mapping[str, float], group: Collection[str]) -> History:
        """Forget a column's amounts and buckets in each period that holds only a few people.

        ``one_person`` counts the rows of all periods, so a period's own groups tell more.
        """
        distinct = (self.rows * (1 - self.figures(Statistic("repeats", name))) for name in group)
        people = np.fmax.reduce([self.rows / _MOST_ROWS_OF_ONE, *distinct])
        series = dict(self.series)
        for key in (key for key in series if key.topic in AMOUNTS):
            enough = np.maximum(people, self.rows / one_person.get(key.column, np.inf))
            series[key] = np.where(are_common(enough, 1), series[key], np.nan)
        for key in (key for key in series if key.topic == "bucket"):
            series[key] = np.where(self.rows > MANY_LEVELS, series[key], np.nan)
        return replace(self, series=series)

    def _spread_over(self, starts: Floats) -> History:
        places: Ints = np.where(np.isin(starts, self.starts), self.starts.searchsorted(starts), -1)
        return replace(
            self,
            starts=starts,
            rows=np.append(self.rows, 0)[places],
            series={key: np.append(each, np.nan)[places] for key, each in self.series.items()},
            marks=tuple(self.marks[at] if at >= 0 else () for at in places),
        )


def _hold_the_same_rows(first: History, second: History, at: int) -> bool:
    """Return whether two histories with the same periods have some of the same rows in one."""
    ours, theirs = first.marks[at], second.marks[at]
    if not (ours and theirs) or set(ours) & set(theirs):
        return bool(ours and theirs)
    if min(*ours, *theirs) >= _LEAST_MARK or first.rows[at] != second.rows[at]:
        return False
    # A mark of version 2 cannot be made again, so the figures that count every row must tell.
    gaps = [
        abs(figures[at] - second.figures(key)[at])
        for key, figures in first.series.items()
        if key.topic in ("nulls", "level")
    ]
    return not any(gap > 1 / PARTS for gap in gaps)


def marks_of(checksums: Floats, rows: Floats) -> tuple[tuple[int, ...], ...]:
    """Mark each period. A few rows may be equal by chance, and their checksum would name them."""
    return tuple(
        (_LEAST_MARK + int(total + count) % _LEAST_MARK,) if count >= _MARKED_ROWS else ()
        for total, count in zip(checksums.tolist(), rows.tolist(), strict=True)
    )


def followed_levels(counts: Mapping[str, Collection[Any]]) -> dict[str, list[Any]]:
    """Choose the levels that get a series, given those of each column, commonest first."""
    left, chosen = _LEVELS_IN_ALL, {}
    for done, name in enumerate(sorted(counts, key=lambda name: len(counts[name]))):
        fair = min(max(left // (len(counts) - done), _LEAST_LEVELS), _MOST_LEVELS)
        chosen[name] = list(counts[name])[:fair]
        left -= len(chosen[name])
    return {name: chosen[name] for name in counts}


def _averaged(figures: Floats, rows: Floats) -> Floats:
    """Weigh two lines of figures by their rows. One must stand for half the rows to count alone."""
    known = np.where(np.isnan(figures), 0, rows)
    total = known.sum(axis=0)
    shares = known / np.maximum(total, 1)
    return np.where(2 * total >= rows.sum(axis=0), np.nansum(figures * shares, axis=0), np.nan)


def _mixed(curves: Floats, rows: Floats) -> Floats:
    """Return the quantiles of two lots of rows together, given those of each."""
    grid = np.linspace(0, 1, 101)
    values = np.concatenate([np.interp(grid, QUANTILES, curve) for curve in curves])
    order = np.argsort(values)
    ranks = np.cumsum(rows.repeat(len(grid))[order])
    return np.asarray(np.interp(QUANTILES, ranks / ranks[-1], values[order]))


def _to_a_part_of(figures: Floats, steps: Floats) -> Floats:
    """Round to the largest power of ten within each step, or without one to three digits."""
    steps = np.where(steps > 0, steps, np.abs(figures) / 100)
    powers = np.floor(np.log10(np.where(steps > 1e-300, steps, 1)))
    # Dividing by a whole power of ten gives the float that is shortest to write.
    up, down = 10 ** np.maximum(-powers, 0), 10 ** np.maximum(powers, 0)
    return np.asarray(np.rint(figures * up / down) * down / up + 0.0)
