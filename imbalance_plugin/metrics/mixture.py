"""Unlabelled scores as a mix of two known classes.

If each class scores as it did, the mean of any function of the score lies between the two classes'
means, as far along as the share of positives. That holds whether or not the function is a true
probability; one that is merely gives the least noise.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from imbalance_plugin.arrays import Floats

_FEW_ROWS = 10
_LEAST_ERRORS_APART = 4  # Or else the share is uncertain by half of itself, however many new rows.
_LEAST_DEVIATIONS_APART = 0.5  # About a ROC AUC of 0.63.
_BINS_TESTED = 10


@dataclass(frozen=True)
class Mixture:
    """For each bin of scores: the labelled rows of each class, and the ``value`` of a row there."""

    positives: Floats
    negatives: Floats
    values: Floats

    @property
    def gap(self) -> float:
        return float(self._mean(self.positives) - self._mean(self.negatives))

    @property
    def is_telling(self) -> bool:
        """Whether the classes lie far enough apart for a share to mean much."""
        classes = self.positives, self.negatives
        error = np.sqrt(sum(self._variance(rows) / rows.sum() for rows in classes))
        deviation = np.sqrt(self._variance(self.negatives))
        return bool(
            min(rows.sum() for rows in classes) >= _FEW_ROWS
            and self.gap > max(_LEAST_ERRORS_APART * error, _LEAST_DEVIATIONS_APART * deviation)
        )

    def shares(self, counts: Floats) -> Floats:
        """Return the share, and its 95% interval, for each row of counts by bin.

        The interval is Fieller's (1954). It holds each share from which the new mean is not too
        far, given the noise that all three means would have at that share.
        """
        rows, gap = counts.sum(axis=1), self.gap
        if gap <= 1e-9 * self.values.max():
            return np.outer([np.nan, 0, 1], np.ones(len(rows)))
        share = ((self._mean(counts) - self._mean(self.negatives)) / gap).clip(0, 1)
        sizes = self.positives.sum(), self.negatives.sum()
        of_positive = self._variance(self.positives) / gap**2
        of_negative = self._variance(self.negatives) / gap**2
        t2 = special.stdtrit(min(sizes) - 1, 0.975) ** 2

        # At a share s, the estimate's variance is constant + linear * s + square * s².
        constant = of_negative / rows + of_negative / sizes[1]
        linear = (of_positive - of_negative + 1) / rows - 2 * of_negative / sizes[1]
        square = of_positive / sizes[0] + of_negative / sizes[1] - 1 / rows
        a, b, c = 1 - t2 * square, share + t2 * linear / 2, share**2 - t2 * constant
        bounded = a > 0
        a, reach = np.where(bounded, a, 1), np.sqrt((b**2 - a * c).clip(0))
        low = np.where(bounded, (b - reach) / a, 0).clip(0, share)
        return np.stack([share, low, np.where(bounded, (b + reach) / a, 1).clip(share, 1)])

    def p_values(self, counts: Floats) -> Floats:
        """Test each row of counts against the mix that fits it best, by chi-square."""
        starts = np.unique(np.arange(_BINS_TESTED) * len(self.values) // _BINS_TESTED)
        new, positives, negatives = (
            np.add.reduceat(each, starts, axis=-1)
            for each in (counts, self.positives, self.negatives)
        )
        rows, sizes = new.sum(axis=1, keepdims=True), (positives.sum(), negatives.sum())
        excess = new / rows - negatives / sizes[1]
        direction = positives / sizes[0] - negatives / sizes[1]
        share = np.full_like(rows, 0.5)
        for _ in range(4):  # The variances depend on the share, and its fit on the variances.
            expected = negatives / sizes[1] + share * direction
            # The larger of the two, and a spare row, keep a nearly empty bin from raising an alarm.
            larger = np.maximum(new / rows, expected)
            variance = (
                (larger + 1 / rows) / rows
                + (1 - share) ** 2 * np.maximum(larger, (negatives + 1) / sizes[1]) / sizes[1]
                + share**2 * np.maximum(larger, (positives + 1) / sizes[0]) / sizes[0]
            )
            fit, norm = ((each * direction / variance).sum(axis=1) for each in (excess, direction))
            share = (fit / np.where(norm > 0, norm, 1)).clip(0, 1)[:, None]
        statistic = ((excess - share * direction) ** 2 / variance).sum(axis=1)
        return np.asarray(special.chdtrc(max(len(starts) - 2, 1), statistic))

    def _mean(self, counts: Floats) -> Floats:
        return np.asarray((counts * self.values).sum(axis=-1) / counts.sum(axis=-1))

    def _variance(self, rows: Floats) -> float:
        """Count in half a row that looks like the other class, which few rows may well lack."""
        squares = (rows * (self.values - self._mean(rows)) ** 2).sum()
        return float((squares + self.gap**2 / 2) / rows.sum())
