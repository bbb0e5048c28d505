"""Rows as points, and the distance between two of them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.encoding import FARTHEST, INDICATED_LEVELS
from imbalance_plugin.errors import ImbalanceError, counted
from imbalance_plugin.threads import parallel_map

BLOCK_ROWS = 4096
"""Points that one thread handles at a time: enough to hide Python's overhead, in little memory."""
_LARGEST = 1e150  # Beyond this, a sum of squares could overflow.


@dataclass(frozen=True)
class Points:
    """Rows of mixed features, with a distance between them.

    The squared distance is the sum of ``((a - b) * weight) ** 2`` over the numbers, plus 1 for
    each category that differs and for each null that faces a value.

    Attributes
    ----------
    numbers
        One column for each numeric feature, in its own units. NaN stands for null.
    categories
        One column of integer codes for each categorical feature. Null is 0, and a Boolean or
        0/1 flag is its value plus 1.
    weights
        What each column of ``numbers`` is multiplied by.

    Examples
    --------
    >>> imb.Points.of([[0, 0], [3, 4]]).squared_distances([0], [1]).tolist()
    [25.0]
    """

    numbers: Floats
    categories: NDArray[np.int32]
    weights: Floats

    @classmethod
    def of(cls, numbers: ArrayLike) -> Points:
        """Take a plain matrix as points, at their Euclidean distances."""
        matrix = _as_matrix(numbers)
        points = cls(matrix, np.empty((len(matrix), 0), np.int32), np.ones(matrix.shape[1]))
        if points.extent > _LARGEST:
            too_large = int((np.abs(matrix) > _LARGEST / 2).any(axis=1).sum())
            raise ImbalanceError(
                f"points has values that are infinite, or too large to square, in "
                f"{counted(too_large)}. Replace them with NaN, or scale the columns down."
            )
        return points

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Ints | Mask | slice) -> Points:
        """Return some of the points, at the same distances from each other."""
        return Points(self.numbers[rows], self.categories[rows], self.weights)

    @cached_property
    def nullable(self) -> Mask:
        """Which columns of ``numbers`` hold a null."""
        if not np.isnan(self._span):
            return np.zeros(self.numbers.shape[1], bool)
        return np.asarray(np.isnan(self.numbers).any(axis=0))

    @cached_property
    def center(self) -> Floats:
        """A typical value of each numeric column, which outliers do not move."""
        # The center only keeps rounding errors small, so the median of a few rows will do.
        sample = np.sort(self.numbers[:: max(1, len(self) // 256)], axis=0)
        if not len(sample):
            return np.zeros(self.numbers.shape[1])
        middle = np.count_nonzero(~np.isnan(sample), axis=0) // 2
        medians: Floats = sample[middle, np.arange(sample.shape[1])]
        return np.nan_to_num(medians)

    @cached_property
    def extent(self) -> float:
        """A bound on the weighted gap between any two numbers."""
        span = _span(self.numbers, np.fmin, np.fmax) if self.nullable.any() else self._span
        return span * float(self.weights.max(initial=0))

    @cached_property
    def _span(self) -> float:
        """The gap between the least number and the greatest, or NaN if there is a null."""
        return _span(self.numbers, np.minimum, np.maximum)

    def standardized(self) -> Points:
        """Return the points weighted so that each numeric column has a variance of 1, or 0."""
        center, has_nulls = self.center, self.nullable.any()

        def moments(start: int) -> Floats:
            block = self.numbers[start : start + BLOCK_ROWS] - center
            known = np.full(len(center), len(block))
            if has_nulls:
                known -= np.count_nonzero(np.isnan(block), axis=0)
                block = np.nan_to_num(block)
            return np.array([known, block.sum(axis=0), np.einsum("ij,ij->j", block, block)])

        starts = range(0, len(self), BLOCK_ROWS)
        totals = sum(parallel_map(moments, starts), np.zeros((3, len(center))))
        mean, mean_square = totals[1:] / np.maximum(totals[0], 1)
        spread = np.sqrt(np.maximum(mean_square - mean**2, 0))
        weights = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        points = Points(self.numbers, self.categories, weights)
        # These cached values do not depend on the weights, and each took a pass to compute.
        vars(points).update(center=center, nullable=self.nullable, _span=self._span)
        return points

    def squared_distances(self, rows: Ints, others: Ints) -> Floats:
        """Return the squared distance from each of ``rows`` to the matching one of ``others``."""
        gaps, mismatches = differences(
            (self.numbers.take(rows, axis=0), self.numbers.take(others, axis=0)),
            (self.categories.take(rows, axis=0), self.categories.take(others, axis=0)),
            has_nulls=bool(self.nullable.any()),
        )
        # Subtracting before weighting keeps equal gaps exactly equal, so ties stay ties.
        gaps *= self.weights
        squared: Floats = np.einsum("ij,ij->i", gaps, gaps) + mismatches
        return squared

    def matrix(self, like: Points | None = None) -> Floats:
        """Return plain coordinates for a model, at about the same distances.

        The first columns are ``(numbers - center) * weights``, with 0 for null. Then come an
        indicator for each column with nulls, and one for each of a category's 32 commonest levels.
        With ``like``, the scale and the columns are those of the points that a model learned from.
        """
        like = self if like is None else like
        scaled = self.numbers - like.center
        scaled *= like.weights
        parts = [scaled]
        if self.nullable.any() or like.nullable.any():
            parts = [np.nan_to_num(scaled), np.isnan(scaled[:, like.nullable])]
        for codes, commonest in zip(self.categories.T, like._commonest_levels, strict=True):
            parts.append((codes[:, None] == commonest) * np.sqrt(0.5))
        matrix = np.hstack(parts) if len(parts) > 1 else scaled
        return matrix if like is self else matrix.clip(-FARTHEST, FARTHEST, out=matrix)

    @cached_property
    def _commonest_levels(self) -> list[Ints]:
        tallies = (np.unique(codes, return_counts=True) for codes in self.categories.T)
        return [
            levels[np.argsort(-sizes, kind="stable")[:INDICATED_LEVELS]]
            for levels, sizes in tallies
        ]


def differences(
    numbers: tuple[Floats, Floats], categories: tuple[Ints, Ints], *, has_nulls: bool
) -> tuple[Floats, Ints | int]:
    """Compare two arrays of rows, whose last axis holds the features.

    Return the differences of the numbers, with 0 where either is null, and for each pair of rows
    the count of mismatches: categories that differ, and numbers that are null on one side only.
    """
    gaps = numbers[0] - numbers[1]
    mismatches: Any = 0
    if has_nulls:
        mismatches = np.count_nonzero(np.isnan(numbers[0]) != np.isnan(numbers[1]), axis=-1)
        np.nan_to_num(gaps, copy=False)
    if categories[0].shape[-1]:
        mismatches = mismatches + np.count_nonzero(categories[0] != categories[1], axis=-1)
    return gaps, mismatches


def _span(numbers: Floats, lesser: np.ufunc, greater: np.ufunc) -> float:
    low, high = (float(end.reduce(numbers, axis=None, initial=0)) for end in (lesser, greater))
    return high - low


def _as_matrix(numbers: ArrayLike) -> Floats:
    try:
        given = np.asarray(numbers)
        if np.iscomplexobj(given):
            raise TypeError("complex numbers have no place in a distance")
        matrix = given.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ImbalanceError(
            f"points must be a dense matrix of numbers, and this {type(numbers).__name__} is not: "
            f"{str(error).rstrip('.')}. Pass only numeric columns, with rows of equal length."
        ) from None
    if matrix.ndim != 2:
        raise ImbalanceError(
            f"points must be a matrix with one row for each point; got the shape {matrix.shape}. "
            "Write a single column as [[1.0], [2.0]]."
        )
    return matrix
