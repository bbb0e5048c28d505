"""Squared distances from one matrix product, with a known error.

Since ``|q - r|² = |q|² - 2 q·r + |r|²``, a row ``[r, |r|², 1]`` times a column ``[-2q, 1, |q|²]``
is a squared distance. Nulls and small categories fit the same product as further terms. Rounding
makes the product inexact, so each squared term is shrunk by the most that rounding can add: an
estimate is never above the true distance, and `Estimator.ceiling` says how far below it can be.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.threads import parallel_map

Estimates = NDArray[np.floating[Any]]

PADDING = 256
"""Candidates are padded to a multiple of this, with rows that are far from everything."""

# A category with more levels is compared directly, so that memory does not grow with them.
_MOST_INDICATED_LEVELS = 24
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Probe:
    """A block of queries, laid out for the product."""

    columns: Estimates
    wide_codes: NDArray[np.int32]
    slack: Floats


class Estimator:
    """Estimates the squared distances from any queries to a fixed set of candidates.

    It works in float32, unless asked to be precise or the squares could overflow that.
    """

    def __init__(self, points: Points, candidates: Ints, *, precise: bool = False) -> None:
        dtype: type[np.floating[Any]] = (
            np.float64 if precise or points.extent > 1e15 else np.float32
        )
        self.size = len(candidates)
        self.padded_size = -(-self.size // PADDING) * PADDING
        self._points = points
        self._dtype = dtype
        self._far = np.finfo(dtype).max / 4

        levels = points.categories.max(axis=0, initial=0) + 1
        self._wide = levels > _MOST_INDICATED_LEVELS
        self._levels = levels[~self._wide]
        nullable = np.count_nonzero(points.nullable)
        terms = points.numbers.shape[1] + 2 + 2 * nullable + int(self._levels.sum())
        # Without numbers, every term is a small integer and the product is exact.
        inexact = bool(points.weights.any())
        self._error = inexact * (terms + len(levels) + 8) * 2 * float(np.finfo(dtype).eps)
        underflow = inexact * terms * float(np.finfo(dtype).tiny)
        self._unit_slack = self._error * (3 * nullable + 2 * len(levels)) + underflow

        self._rows = np.zeros((self.padded_size, terms), dtype)
        self._rows[self.size :, 0] = self._far
        self._wide_codes = np.zeros((np.count_nonzero(self._wide), self.padded_size), np.int32)
        self._wide_codes[:, : self.size] = points.categories[:, self._wide][candidates].T
        parallel_map(
            lambda start: self._lay_out(candidates, start), range(0, self.size, _BLOCK_ROWS)
        )

    def probe(self, queries: Ints) -> Probe:
        """Lay out a block of queries."""
        values, known = self._centered(queries)
        norms = np.einsum("ij,ij->i", values, values)
        full, squares = self._squares(values)
        constant = full + known.sum(axis=1) + len(self._levels) - self._unit_slack
        parts = [np.ones(len(queries)), constant, -2 * values, squares + 1 - 2 * known, known]
        columns = np.column_stack([*parts, -self._indicators(queries)])
        return Probe(
            columns.astype(self._dtype).T,
            np.ascontiguousarray(self._points.categories[queries][:, self._wide].T),
            6 * self._error * norms + 2 * self._unit_slack,
        )

    def tile(self, probe: Probe, start: int, stop: int, scratch: Estimates) -> Estimates:
        """Estimate, in ``scratch``, from a range of candidates (down) to the queries (across)."""
        rows = self._rows[start:stop]
        tile = scratch[: len(rows) * probe.columns.shape[1]].reshape(len(rows), -1)
        np.matmul(rows, probe.columns, out=tile)
        for codes, query_codes in zip(self._wide_codes, probe.wide_codes, strict=True):
            tile += codes[start:stop, None] != query_codes
        return tile

    def scratch(self, size: int) -> Estimates:
        return np.empty(size, self._dtype)

    def ceiling(self, estimates: Estimates, slack: Floats) -> Floats:
        """Return the most that the true values can be, given the slack of each one's query."""
        return np.asarray((estimates + slack) / (1 - 4 * self._error))

    def as_limit(self, squared: Floats) -> Estimates:
        """Round true squared distances up, so that they can be compared with estimates."""
        capped = np.minimum(squared, self._far / 2)
        limit: Estimates = capped.astype(self._dtype)
        return np.where(limit < capped, np.nextafter(limit, self._dtype(np.inf)), limit)

    def _lay_out(self, candidates: Ints, start: int) -> None:
        block = candidates[start : start + _BLOCK_ROWS]
        values, known = self._centered(block)
        full, squares = self._squares(values)
        parts = [full[:, None], np.ones((len(block), 1)), values, known, squares]
        rows = self._rows[start : start + len(block)]
        np.concatenate([*parts, self._indicators(block)], axis=1, out=rows, casting="same_kind")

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
        shrink = 1 - self._error
        return np.einsum("ij,ij->i", full, full) * shrink, values[:, nullable] ** 2 * shrink

    def _indicators(self, rows: Ints) -> Estimates:
        indicators = np.zeros((len(rows), self._levels.sum()), self._dtype)
        if len(self._levels):
            places = self._points.categories[rows][:, ~self._wide]
            np.put_along_axis(indicators, places + np.cumsum(self._levels) - self._levels, 1, 1)
        return indicators
