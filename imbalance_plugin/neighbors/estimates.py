"""Estimate squared distances by one fast matrix product, with a proven bound on the error.

Since ``|q - r|² = |q|² - 2 q·r + |r|²``, a candidate's terms ``[|r|², 1, r]`` times a query's
``[1, |q|², -2q]`` are a squared distance. Nulls and small categories fit the same product as
further terms. Rounding makes the product inexact, so each squared term is shrunk by the most that
rounding can add: an estimate is never above the true distance, and `Estimator.ceiling` says how
far below it can be.

The bound: in any order, fused or not, a sum of ``n`` products is off by about ``n * eps / 2`` of
their absolute sum at most, and that sum is at most ``2 (|q|² + |r|²)``. We shrink by
``e = 2 (n + 8) eps``, which is twice that, with room for the rounding of the terms themselves. An
estimate is thus at most ``1.5 e (|q|² + |r|²)`` too low. Since ``|r|² <= 2 |q|² + 2 |q - r|²``,
that is less than ``6 e |q|²``, the query's slack, plus ``4 e`` of the distance.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.neighbors.kernels import current_kernel
from imbalance_plugin.neighbors.points import BLOCK_ROWS, Points
from imbalance_plugin.threads import parallel_map

Estimates = NDArray[np.floating[Any]]

PADDING = 256
"""Candidates are padded to a multiple of this, with rows that are far from everything."""

# A category with up to this many levels is one-hot encoded in the product. One with more is
# compared directly, so that memory does not grow with them. It affects only speed.
_MOST_INDICATED_LEVELS = 24


class QueryBlock(NamedTuple):
    """A block of queries, laid out for the product. ``slack`` bounds each one's rounding error."""

    terms: Estimates
    codes: NDArray[np.int32]
    slack: Floats


class Estimator:
    """Estimates the squared distances from any queries to a fixed set of candidates.

    With a ``sign`` of -1 it estimates their negatives, so that the farthest count as the nearest.
    It works in float32, unless asked to be precise or the squares could overflow that.

    Attributes
    ----------
    terms
        Each candidate's side of the product.
    codes
        Each candidate's categories that are not in the product. Each that differs adds ``sign``.
    is_exact
        Whether the estimates are the true distances.
    is_coarse
        Whether precise estimates would be closer.
    """

    def __init__(self, points: Points, candidates: Ints, sign: int, *, precise: bool) -> None:
        precise = precise or points.extent > 1e15  # Float32 ends near 1e38.
        self.candidates = candidates
        self.sign = sign
        self.kernel = "numpy" if precise else current_kernel()
        self._points = points
        self._dtype: type[np.floating[Any]] = np.float64 if precise else np.float32
        self._far = np.finfo(self._dtype).max / 4

        levels = points.categories.max(axis=0, initial=0) + 1
        # Compiled code compares a category at the cost of about one term.
        self._indicated = (levels <= _MOST_INDICATED_LEVELS) & (self.kernel == "numpy")
        self._levels = levels[self._indicated]
        nullable = np.count_nonzero(points.nullable)
        terms = points.numbers.shape[1] + 2 + 2 * nullable + int(self._levels.sum())
        # Without numbers, every term is a small integer and the product is exact.
        inexact = bool(points.weights.any())
        self.is_exact, self.is_coarse = not inexact, inexact and not precise
        self._error = inexact * (terms + len(levels) + 8) * 2 * float(np.finfo(self._dtype).eps)
        underflow = inexact * terms * float(np.finfo(self._dtype).tiny)
        self._unit_slack = self._error * (3 * nullable + 2 * len(levels)) + underflow
        self.growth: float = (1 - 4 * self._error) ** -sign

        padded = -(-len(candidates) // PADDING) * PADDING
        self.terms: Estimates = np.zeros((padded, terms), self._dtype)
        self.terms[len(candidates) :, 0] = self._far
        self.codes = np.zeros((padded, np.count_nonzero(~self._indicated)), np.int32)
        parallel_map(self._lay_out, range(0, len(candidates), BLOCK_ROWS))

    def reorder(self, order: Ints) -> None:
        """Put the candidates in another order."""
        self.candidates = self.candidates[order]
        for part in (self.terms, self.codes):
            part[: len(order)] = part.take(order, axis=0)

    def probe(self, queries: Ints) -> QueryBlock:
        """Lay out a block of queries."""
        values, known = self._centered(queries)
        full, squares = self._squares(values)
        slack = 6 * self._error * (full + squares.sum(axis=1)) + 2 * self._unit_slack
        indicators, codes = self._categories(queries)
        constant = full + known.sum(axis=1) + len(self._levels) - self.sign * self._unit_slack
        values *= -2
        parts = [np.full(len(queries), self.sign), constant, values, squares + 1 - 2 * known, known]
        terms = np.empty((len(queries), self.terms.shape[1]), self._dtype)
        _join([*parts, -indicators], out=terms)
        terms *= self.sign
        return QueryBlock(terms, codes, slack * max(1, self.growth))

    def ceiling(self, estimates: Estimates, probe: QueryBlock) -> Estimates:
        """Return the most that the true values can be, given one estimate for each query."""
        return self.as_limit(estimates.astype(np.float64) * self.growth + probe.slack)

    def as_limit(self, squared: Floats) -> Estimates:
        """Round true squared distances up, so that they can be compared with estimates."""
        capped = np.minimum(squared, self._far / 2)
        limit: Estimates = capped.astype(self._dtype)
        return np.where(limit < capped, np.nextafter(limit, self._dtype(np.inf)), limit)

    def _lay_out(self, start: int) -> None:
        block = self.candidates[start : start + BLOCK_ROWS]
        place = slice(start, start + len(block))
        values, known = self._centered(block)
        full, squares = self._squares(values)
        indicators, self.codes[place] = self._categories(block)
        parts = [self.sign * full, np.ones(len(block)), values, known, squares, indicators]
        _join(parts, out=self.terms[place])

    def _centered(self, rows: Ints) -> tuple[Floats, Mask]:
        """Return weighted numbers with 0 for null, and which of the nullable ones are known."""
        points = self._points
        values = points.numbers.take(rows, axis=0)
        values -= points.center
        values *= points.weights
        known = ~np.isnan(values[:, points.nullable])
        return (np.nan_to_num(values, copy=False) if known.size else values), known

    def _squares(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the shrunk squares: summed over the full columns, and apart for the nullable."""
        nullable = self._points.nullable
        full = values[:, ~nullable] if nullable.any() else values
        shrink = 1 - self.sign * self._error
        return np.einsum("ij,ij->i", full, full) * shrink, values[:, nullable] ** 2 * shrink

    def _categories(self, rows: Ints) -> tuple[Estimates, NDArray[np.int32]]:
        """Return indicators of the categories that are in the product, and the others' codes."""
        codes = self._points.categories.take(rows, axis=0)
        indicators = np.zeros((len(rows), self._levels.sum()), self._dtype)
        if len(self._levels):
            places = codes[:, self._indicated] + np.cumsum(self._levels) - self._levels
            np.put_along_axis(indicators, places, 1, 1)
        return indicators, np.ascontiguousarray(codes[:, ~self._indicated], np.int32)


def _join(parts: list[Any], *, out: Estimates) -> None:
    """Set columns and blocks of columns side by side, rounding them as they are copied."""
    blocks = [part if part.ndim == 2 else part[:, None] for part in parts]
    np.concatenate(blocks, axis=1, out=out, casting="same_kind")
