"""A quantile sketch: the distribution of a numeric column, mergeable and of bounded size.

It is kept as a curve of cumulative counts. At some of the column's values, the *knots*, we know
how many rows are equal. Between two knots we know how many rows there are, and take them to be
spread evenly. Two curves add up exactly, and are then thinned out again.

Sorting every value would take longer than writing it to a file. So whole numbers in a short range
are counted, and of a long column with many values only a sample is sorted. The count, the least
and greatest value, the mean and the variance always come from every row.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from imbalance_plugin.arrays import Array, Floats, Ints, Mask
from imbalance_plugin.columns.privacy import CROWD, are_common, blurred, unit_of
from imbalance_plugin.columns.values import LARGEST, LARGEST_AVERAGED

WORKING_KNOTS = 2048  # This many knots give any rank to within 0.05 percentage points.
_STORED_CHARACTERS = 3000  # That keeps the error of a saved rank under half a point.

# A long column is sampled, at one row in every `step`. The step grows by 1 for each _ROWS_A_STEP
# rows seen so far, which keeps the standard error of any rank under 0.15 percentage points.
_ROWS_A_STEP = 2**16
_LONGEST_STEP = 32  # A judgement: at least one row in this many is sampled.
_FEWEST_SAMPLED = 256  # A judgement: the step is shortened to sample this many rows of a batch.
_LAST_BITS = 2**-50  # A few roundings change a float by less than this part of itself.
# A knot with a smaller share of the rows changes a distance by less than its precision.
_HEAVY = 0.01
_BLUR_HALF_WIDTH = 0.5  # In standard deviations. A value further from a knot is a real change.


@dataclass(frozen=True)
class Moments:
    """The ``mean`` of ``count`` values, and their ``variance`` with ``count`` as the divisor."""

    count: float = 0
    mean: float = 0.0
    variance: float = 0.0

    def __add__(self, other: Moments) -> Moments:
        if not (self.count and other.count):
            return self if self.count else other
        count, gap = self.count + other.count, other.mean - self.mean
        part = other.count / count
        within = (1 - part) * self.variance + part * other.variance
        return Moments(count, self.mean + part * gap, within + part * (1 - part) * gap**2)


@dataclass(frozen=True, eq=False)
class QuantileSketch:
    """The values of a column, without its nulls. There is at least one.

    Attributes
    ----------
    knots
        Values in rising order. The first and the last are the column's least and greatest.
    equal, between
        The rows that equal each knot, and those that lie strictly between it and the next.
    moments
        The mean and variance of the finite values.
    whole, repeats
        Whether all values are whole, and whether one was seen twice within a batch of rows.
    is_blurred
        Whether some knots were rounded for privacy, and so stand for values near them.
    """

    knots: Floats
    equal: Floats
    between: Floats
    moments: Moments
    whole: bool
    repeats: bool
    is_blurred: bool = False

    @property
    def count(self) -> float:
        return float(self.equal.sum() + self.between.sum())

    @property
    def is_exact(self) -> bool:
        """Whether the knots are all the values that there are."""
        return not self.between.any()

    @cached_property
    def spread(self) -> float:
        """About the standard deviation, from the quartiles unless they are equal. It is never 0."""
        low, high = self.quantiles([0.25, 0.75])
        return float(high - low) / 1.35 or math.sqrt(self.moments.variance) or abs(float(low)) or 1

    @cached_property
    def log_size(self) -> tuple[float, float]:
        """The mean and standard deviation of ``log(abs(value))``, without 0 and infinity."""
        values, counts = self.points()
        has_size = (values != 0) & (np.abs(values) < LARGEST_AVERAGED)
        if not has_size.any():
            return math.nan, math.inf
        logs = np.log(np.abs(values[has_size]))
        moments = _moments(logs, counts[has_size], logs.min(), logs.max())
        return moments.mean, math.sqrt(moments.variance)

    def ranks(self, values: Floats) -> tuple[Floats, Floats]:
        """Count the rows that are below each value, and those that are at most that value."""
        left = np.searchsorted(self.knots, values)
        right = left + (self.knots.take(left, mode="clip") == values)
        at_knots = np.concatenate([[0], np.cumsum(self.equal)])
        spread = np.zeros(len(values))
        if len(self.between):
            gap = (right - 1).clip(0, len(self.between) - 1)
            part = _way_along(values, self.knots[gap], self.knots[gap + 1])
            spread = (np.cumsum(self.between) - self.between)[gap] + part * self.between[gap]
        return at_knots[left] + spread, at_knots[right] + spread

    def count_outside(self, low: float, high: float) -> float:
        """Count the rows that surely lie below ``low`` or above ``high``."""
        sides = np.sign(self.knots - self.knots.clip(low, high))
        both_ends = (sides[1:] == sides[:-1]) & (sides[1:] != 0)
        return float(self.equal[sides != 0].sum() + self.between[both_ends].sum())

    def quantiles(self, shares: ArrayLike) -> Floats:
        """Return the values that have these shares of the rows at or below them."""
        ranks = np.column_stack(self.ranks(self.knots)).ravel()
        return np.asarray(np.interp(np.multiply(shares, self.count), ranks, self.knots.repeat(2)))

    def points(self, steps: int = 8) -> tuple[Floats, Floats]:
        """Return weighted points that approximate the distribution, for computing means over it."""
        parts = (np.arange(steps) + 0.5) / steps
        inner = self.knots[:-1, None] + np.diff(self.knots)[:, None] * parts
        counts = np.append(self.equal, self.between.repeat(steps) / steps)
        return np.append(self.knots, inner)[counts > 0], counts[counts > 0]

    def __add__(self, other: QuantileSketch) -> QuantileSketch:
        knots = _merged(self.knots, other.knots)
        below, through = np.add(self.ranks(knots), other.ranks(knots))
        kept: Ints | slice = slice(None)
        if len(knots) > 2 * WORKING_KNOTS:
            kept = evenly_spaced(through, WORKING_KNOTS)
        return replace(
            self._with_curve(knots[kept], below[kept], through[kept]),
            moments=self.moments + other.moments,
            whole=self.whole and other.whole,
            repeats=self.repeats or other.repeats,
            is_blurred=self.is_blurred or other.is_blurred,
        )

    def shrunk(self) -> QuantileSketch:
        """Keep as many knots as take about 3 KB of JSON: some 100 floats, or 200 small integers."""
        digits = [self.knots, np.rint(self.equal), np.rint(self.equal + self.count / 100)]
        step = 1 + len(self.knots) // 50
        sample = [as_written(value) for each in digits for value in each[::step].tolist()]
        most = int(_STORED_CHARACTERS * (len(sample) / 3) / len(str(sample).replace(" ", "")))
        if len(self.knots) <= most or (self.is_exact and len(self.knots) <= 100):
            return self
        below, through = self.ranks(self.knots)
        kept = _closest_fit(self.knots, below, through, most)
        return self._with_curve(self.knots[kept], below[kept], through[kept])

    def rounded(self, digits: int) -> QuantileSketch:
        """Round the counts, which adding two curves leaves fractional."""
        curve = self._with_curve(self.knots, *np.round(self.ranks(self.knots), digits))
        return replace(curve, equal=curve.equal.round(digits), between=curve.between.round(digits))

    def scaled(self, factor: float) -> QuantileSketch:
        moments = replace(self.moments, count=self.moments.count * factor)
        return replace(
            self, equal=self.equal * factor, between=self.between * factor, moments=moments
        )

    def are_common(self, values: Floats, heaviest: float) -> Mask:
        """Return which values are common enough to save, if a person weighs up to ``heaviest``."""
        below, through = self.ranks(values)
        levels = len(self.knots) if self.is_exact else math.inf
        return are_common((through - below) / heaviest, levels, (through - below) / self.count)

    def blur(self, values: Floats, heaviest: float, shared: Collection[float] | None) -> Floats:
        """Round values for privacy, given that no person weighs more than ``heaviest``.

        A common value is not rounded, unless ``shared`` is given and does not include it.
        """
        is_kept = self.are_common(values, heaviest)
        if shared is not None:
            is_kept &= np.array([each in shared for each in values.tolist()], bool)
        is_kept |= np.abs(values) >= LARGEST_AVERAGED
        ranks = np.array(self.ranks(values)) / self.count
        grid = blurred(values, self.quantiles, ranks, self.count / heaviest, unit_of(self.knots))
        return np.where(is_kept, values, grid.round() if self.whole else grid)

    def withheld(self, heaviest: float, shared: Collection[float] | None) -> QuantileSketch:
        """Move each knot that few people have onto a grid."""
        places = self.blur(self.knots, heaviest, shared)
        moved = int(np.count_nonzero(places != self.knots))
        found = replace(self._moved(places), is_blurred=self.is_blurred or moved > 0)
        # Beside the counts of all other values, an exact mean would give a few hidden ones away.
        hides_a_few = self.is_exact and 0 < moved < CROWD
        is_many = are_common(self.moments.count / heaviest, 1) and not hides_a_few
        if is_many or not self.moments.count:
            return found
        values, counts = found.points()
        blurry = _moments(values, counts, found.knots[0], found.knots[-1])
        return replace(found, moments=replace(blurry, count=self.moments.count))

    def as_float32(self) -> QuantileSketch:
        """Round the knots to Float32, so that they match those of a Float32 column."""
        with np.errstate(over="ignore"):
            rounded = self.knots.astype(np.float32).astype(float).clip(-LARGEST, LARGEST)
        return self._rounded_to(rounded)

    def snapped_to(self, other: QuantileSketch) -> QuantileSketch:
        """Move each knot onto the other sketch's, if the two differ only by a rounding error."""
        if self.whole and other.whole:
            return self
        near = other.knots.take(
            other.knots.searchsorted(self.knots - np.abs(self.knots) * _LAST_BITS), mode="clip"
        )
        places = np.where(np.abs(near - self.knots) <= np.abs(near) * _LAST_BITS, near, self.knots)
        is_apart = np.array_equal(places, self.knots) or np.isin(self.knots, other.knots).all()
        return self if is_apart else self._rounded_to(np.sort(places))

    def restored_by(self, other: QuantileSketch) -> QuantileSketch:
        """Undo the rounding for privacy of each common knot, using the other sketch's values.

        Otherwise all rows of that knot would count as a difference between a table and its own
        profile.
        """
        if not self.is_blurred:
            return self
        places, shares = self.knots.copy(), self.equal / self.count
        # The other's share at each value that is not a knot here. Each restores one knot at most.
        free = np.where(np.isin(other.knots, self.knots), 0, other.equal / other.count)
        strays = np.flatnonzero((shares >= _HEAVY) & ~np.isin(self.knots, other.knots))
        for at in strays[np.argsort(-shares[strays], kind="stable")]:
            half_width = min(unit_of(self.knots[[at]]), _BLUR_HALF_WIDTH * self.spread)
            gaps = np.abs(other.knots - self.knots[at])
            near = np.flatnonzero((gaps < half_width) & (free >= shares[at] / 4))
            if len(near):
                best = near[gaps[near].argmin()]
                places[at], free[best] = other.knots[best], 0
        return self._moved(places) if len(strays) else self

    def _rounded_to(self, places: Floats) -> QuantileSketch:
        curve = self._moved(places)
        if len(curve.knots) > 1:
            return curve
        return replace(curve, moments=Moments(self.moments.count, float(curve.knots[0]), 0.0))

    def _moved(self, places: Floats) -> QuantileSketch:
        """Move the knots to these places. Each keeps its own rows, even if their order changes."""
        order = np.argsort(places, kind="stable")
        knots, first = np.unique(places[order], return_index=True)
        below, through = replace(self, equal=self.equal[order]).ranks(self.knots)
        return self._with_curve(knots, below[first], through[np.append(first[1:], 0) - 1])

    def _with_curve(self, knots: Floats, below: Floats, through: Floats) -> QuantileSketch:
        between = (below[1:] - through[:-1]).clip(0)
        return replace(self, knots=knots, equal=through - below, between=between)


def as_written(value: float) -> float:
    """Return a whole float as an int, which is shorter in JSON."""
    return int(value) if abs(value) < 2**53 and value == int(value) else value


def _merged(first: Floats, second: Floats) -> Floats:
    """Like ``np.union1d``, but several times as fast, since both are in order already."""
    return _without_repeats(np.sort(np.append(first, second), kind="stable"))


def _without_repeats(ordered: Array) -> Array:
    return np.append(ordered[0], ordered[1:][ordered[1:] != ordered[:-1]])


def _way_along(values: Floats, start: Floats, end: Floats) -> Floats:
    return np.asarray((values.clip(start, end) - start) / (end - start))


def evenly_spaced(through: Floats, most: int) -> Ints:
    """Return the indices of both ends, and of points between them at evenly spaced ranks."""
    inner = np.searchsorted(through, np.arange(1, most - 1) * (through[-1] / (most - 1)))
    return _without_repeats(np.concatenate([[0], inner, [len(through) - 1]]))


def _closest_fit(knots: Floats, below: Floats, through: Floats, most: int) -> Ints:
    """Pick the knots whose straight lines stray least from the curve.

    After Douglas and Peucker (1973): the stretches that fit worst are split at their worst knot.
    """

    def misfit(kept: Ints) -> tuple[Floats, Ints]:
        stretch = np.searchsorted(kept[:-1], np.arange(len(knots)), "right") - 1
        start, end = kept[stretch], kept[stretch + 1]
        part = _way_along(knots, knots[start], knots[end])
        line = through[start] + part * (below[end] - through[start])
        errors = np.maximum(through - line, line - below)
        errors[kept] = 0
        return errors, stretch

    kept = evenly_spaced(through, most // 2)
    while len(kept) < most:
        errors, stretch = misfit(kept)
        worst = np.maximum.reduceat(errors, kept[:-1])
        if not worst.any():
            break
        places = np.flatnonzero((errors == worst[stretch]) & (errors >= worst.max() / 2))
        places = places[np.unique(stretch[places], return_index=True)[1]]
        worst_first = places[np.argsort(-errors[places], kind="stable")]
        kept = np.union1d(kept, worst_first[: most - len(kept)])
    # Even spacing is the better choice for values that span very many powers of ten.
    return min(kept, evenly_spaced(through, most), key=lambda each: misfit(each)[0].max())


def with_batch(
    so_far: QuantileSketch | None, values: Floats, weights: Floats | None
) -> QuantileSketch:
    """Return the sketch with a batch added.

    The batch must have at least one value and no NaN, and its weights must be positive.
    """
    least, most = np.clip([values.min(), values.max()], -LARGEST, LARGEST).tolist()
    if max(-least, most) == LARGEST:
        values = values.clip(least, most)
    whole = (so_far is None or so_far.whole) and np.array_equal(values, np.floor(values))
    if whole and most - least < len(values):
        counts = np.bincount((values - least).astype(np.intp), weights).astype(float)
        distinct, counts, seen = least + np.flatnonzero(counts), counts[counts > 0], len(values)
    elif weights is None and (step := _step(so_far, len(values))) > 1:
        sample = values.take(_one_of_every(step, len(values)))
        distinct, counts = _counted(np.append(sample, [least, most]), None)
        counts, seen = counts * (len(values) / counts.sum()), len(sample)
    else:
        (distinct, counts), seen = _counted(values, weights), len(values)

    repeats, between = len(distinct) < seen, np.zeros(len(counts) - 1)
    if len(counts) > WORKING_KNOTS:
        through = np.cumsum(counts)
        kept = evenly_spaced(through, WORKING_KNOTS)
        between = through[kept[1:] - 1] - through[kept[:-1]]
        distinct, counts = distinct[kept], counts[kept]
    moments = _moments(values, weights, least, most)
    found = QuantileSketch(distinct + 0.0, counts, between, moments, whole, repeats)  # No -0.0.
    return found if so_far is None else so_far + found


def _step(so_far: QuantileSketch | None, rows: int) -> int:
    if so_far is None or so_far.is_exact:
        return 1
    return min(int(so_far.count // _ROWS_A_STEP), _LONGEST_STEP, rows // _FEWEST_SAMPLED)


@lru_cache(maxsize=4)  # The columns of a batch mostly ask for the same places.
def _one_of_every(step: int, rows: int) -> Ints:
    """Draw one index from each run of ``step``, since a fixed stride could match a pattern."""
    starts = np.arange(0, rows - step + 1, step)
    return starts + np.random.default_rng(0).integers(step, size=len(starts))


def _counted(values: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """Return the distinct values in rising order, and the rows or weight of each."""
    if weights is None:
        distinct, counts = np.unique(values, return_counts=True)
        return distinct, counts.astype(float)
    distinct, places = np.unique(values, return_inverse=True)
    return distinct, np.bincount(places, weights).astype(float)


def _moments(values: Floats, weights: Floats | None, least: float, most: float) -> Moments:
    if max(-least, most) >= LARGEST_AVERAGED:
        finite = np.abs(values) < LARGEST_AVERAGED
        if not finite.any():
            return Moments()
        values, weights = values[finite], None if weights is None else weights[finite]
        least, most = float(values.min()), float(values.max())
    count = len(values) if weights is None else float(weights.sum())
    if least == most:  # A sum would add rounding errors.
        return Moments(count, least + 0.0, 0.0)
    mean = float(np.average(values, weights=weights))
    squares = values - mean
    return Moments(count, mean, float(np.average(np.square(squares, out=squares), weights=weights)))
