"""Find the segment between two neighbors on which a row lies, and weigh the evidence for it.

Each column says how far along a segment the row is, give or take the column's resolution. One
column can always be matched. Each further column that agrees is a coincidence, whose chance is
about the closeness of the match divided by the distance to the nearer end. The evidence is the sum
of those surprises, in bits.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from imbalance_plugin.arrays import Floats, Ints

# The pairs that are checked column by column. With more, benchmarks/resampled_rows.py only slows.
_PAIRS = 12
# A judgement: one column in five may be off the segment, as a row number or a score added later is.
_LEAST_AGREEMENT = 0.8
# The relative error of a value that was stored as Float32, with room for the arithmetic before it.
_ROUNDING = 1e-6
_MOST_DIGITS = 12  # The most decimals that are looked for. A Float64 has about 16 digits in all.


@dataclass(frozen=True)
class Segments:
    """For each row, the ``bits`` of evidence for its best segment, and that segment's direction.

    A direction is 0 in a column that is off the segment. ``resolutions`` has the most by which
    rounding may have moved a value, for each row and column.
    """

    bits: Floats
    directions: Floats
    resolutions: Floats

    def __len__(self) -> int:
        return len(self.bits)

    def share(self, least_bits: float) -> float:
        """Return the share of the rows with at least this much evidence."""
        return float((self.bits >= least_bits).mean())

    def count(self, least_bits: float) -> int:
        """Count the segments with at least this much evidence. Parallel ones count once."""
        order = np.argsort(-self.bits, kind="stable")[: (self.bits >= least_bits).sum()]
        kept: list[int] = []
        for at in order:
            if not self._is_parallel(at, kept):
                kept.append(at)
        return len(kept)

    def _is_parallel(self, at: int, others: list[int]) -> bool:
        """Return whether a segment is parallel to one of the others, in the columns of both."""
        own, theirs = self.directions[at], self.directions[others]
        is_shared = (own != 0) & (theirs != 0)
        with np.errstate(all="ignore"):
            ratios = np.where(is_shared, own / theirs, np.nan)
            errors = self.resolutions[at] / abs(own) + self.resolutions[others] / abs(theirs)
            slack = abs(ratios) * errors
        highest_low = np.fmax.reduce(ratios - slack, axis=1)
        lowest_high = np.fmin.reduce(ratios + slack, axis=1)
        return bool(((is_shared.sum(axis=1) > 1) & (highest_low <= lowest_high)).any())


def find_segments(rows: Floats, pool: Floats, neighbors: Ints, weights: Floats) -> Segments:
    """Find each row's best segment, given the positions of its ``neighbors`` in the pool."""
    values = np.sort(pool[np.unique(neighbors)], axis=0)
    steps = np.diff(values, axis=0)
    grid = np.where(steps > 0, steps, np.inf).min(axis=0, initial=np.inf)
    sizes = np.fmax.reduce(abs(pool[neighbors]), axis=1, initial=0)
    resolutions = np.maximum(np.where(np.isfinite(grid), grid, 1), _ROUNDING * sizes)
    precisions = np.minimum(resolutions, _own_precisions(rows, values))
    found = []
    for row, near, resolution, precision in zip(
        rows, neighbors, resolutions, precisions, strict=True
    ):
        offsets = np.nan_to_num(pool[np.unique(near)] - row)
        offsets[abs(offsets) < resolution / 2] = 0
        found.append(_best_segment(offsets, resolution, precision, weights))
    bits, directions = map(np.array, zip(*found, strict=True))
    return Segments(bits, directions, resolutions)


def _own_precisions(rows: Floats, values: Floats) -> Floats:
    """Return the unit of each value's last digit, or infinity if another row has that value too.

    A value with many digits that no other row has is on no grid, so a close match of it is no
    accident of rounding. ``values`` has the sorted values of each column.
    """
    units = np.full(rows.shape, 10.0**-_MOST_DIGITS)
    for digits in reversed(range(_MOST_DIGITS)):
        units[np.isclose(rows.round(digits), rows, rtol=1e-14, atol=0)] = 10.0**-digits
    for at, (own, known) in enumerate(zip(rows.T, values.T, strict=True)):
        units[known.searchsorted(own, "right") - known.searchsorted(own) > 1, at] = np.inf
    return units


def _best_segment(
    offsets: Floats, resolution: Floats, precision: Floats, weights: Floats
) -> tuple[float, Floats]:
    """Return the bits and the direction of the best segment through the origin of the offsets.

    A column in which the row equals an end is ignored, since tools copy some from one parent.
    """
    one, other = (offsets[ends] for ends in _straightest_pairs(offsets * weights))
    is_between = one * other < 0
    length = np.where(is_between, one - other, 1)
    # These are fractions of the segment, for each pair and column.
    along, slack, blur = one / length, resolution / abs(length), precision / abs(length)
    to_end = np.minimum(along, 1 - along)
    # These also have an axis for the column that sets the row's place, which is no evidence itself.
    mismatch = abs(along[:, :, None] - along[:, None])
    agrees = mismatch <= slack[:, :, None] + slack[:, None]
    agrees &= is_between[:, :, None] & is_between[:, None]
    closeness = np.maximum(mismatch, np.maximum(blur[:, :, None], blur[:, None]))
    bits = np.log2((to_end[:, None] / (2 * closeness)).clip(1)) * agrees
    evidence = bits.sum(axis=2) - bits.diagonal(axis1=1, axis2=2)
    differing = (one * other != 0).sum(axis=1, keepdims=True)
    evidence[agrees.sum(axis=2) < _LEAST_AGREEMENT * differing] = 0
    pair, column = np.unravel_index(evidence.argmax(), evidence.shape)
    return float(evidence[pair, column]), length[pair] * agrees[pair, column]


def _straightest_pairs(offsets: Floats) -> tuple[Ints, Ints]:
    """Return the few pairs of neighbors that lie most nearly in opposite directions."""
    signs = np.sign(offsets)
    differs = abs(signs)
    shared = differs @ differs.T
    opposed = (shared - signs @ signs.T) / 2
    one, other = np.nonzero(np.triu((opposed >= 2) & (opposed >= _LEAST_AGREEMENT * shared)))
    if not len(one):
        return np.zeros(1, np.int64), np.zeros(1, np.int64)
    squares = offsets**2 @ differs.T
    with np.errstate(all="ignore"):
        cosines = (offsets @ offsets.T)[one, other] / np.sqrt(
            squares[one, other] * squares[other, one]
        )
    # Few columns line up by chance more easily than many.
    surprise = (opposed[one, other] - 1) * -np.log((1 + cosines).clip(1e-12))
    best = np.argsort(-surprise, kind="stable")[:_PAIRS]
    return one[best], other[best]
