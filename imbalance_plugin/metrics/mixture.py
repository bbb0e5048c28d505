"""Explain the scores of unlabelled rows as a mixture of the scores of the two classes.

This task is known as quantification, or prevalence estimation. Scores are sorted into bins, and
each bin has a *value*. If each class scores as it did, the mean value of the new rows lies between
the two classes' means, as far along as the share of positives. That holds for any values. Those
near the probability of the positive class merely give the least noise.

A class whose scores have drifted a little looks much like a change in the share, and biases that
estimate. So the interval also holds the shares that fit the rows if either class has shifted,
or both have.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from imbalance_plugin.arrays import Floats

# The largest shift of a class that the interval allows for, in its standard deviations. This is
# Cohen's "small" effect. Without a limit, a score with two values would give no interval at all.
_LARGEST_SHIFT = 0.2
_FEW_ROWS = 10  # Of a class. With fewer, its mean is uncertain by over a third of a deviation.
_LEAST_ERRORS_APART = 4  # Or else the share is uncertain by half of itself, however many new rows.
_LEAST_DEVIATIONS_APART = 0.5  # About a ROC AUC of 0.63.
_BINS_TESTED = 10  # As in Hosmer and Lemeshow's test. More bins would be too thinly filled.
_NEARLY_ZERO = 1e-9  # Far above rounding errors, and far below any share that can be measured.


@dataclass(frozen=True)
class _Shift:
    """A drift of the scores of one class, or of both by the same amount."""

    of_positives: bool
    of_negatives: bool

    def slopes(self, positives: Floats, negatives: Floats, share: Floats) -> Floats:
        """Return how fast this shift changes each bin's part of a mixture of the classes."""
        by_positives = self.of_positives * share * _shift_slopes(positives)
        return by_positives + self.of_negatives * (1 - share) * _shift_slopes(negatives)


_SHIFTS = (_Shift(False, True), _Shift(True, False), _Shift(True, True))


@dataclass(frozen=True)
class Mixture:
    """For each bin of scores: the labelled rows of each class, and the value of a row there.

    The methods take ``counts`` of new rows, with a row for each group and a column for each bin.
    ``values`` may have a row for each group too.
    """

    positives: Floats
    negatives: Floats
    values: Floats

    @property
    def gap(self) -> Floats:
        """How far the mean value of the positives lies above that of the negatives."""
        return self._mean(self.positives) - self._mean(self.negatives)

    @property
    def separates_classes(self) -> bool:
        """Whether the classes lie far enough apart for a share to mean much."""
        classes = self.positives, self.negatives
        error = np.sqrt(sum(self._variance(rows) / rows.sum() for rows in classes))
        deviation = np.sqrt(self._variance(self.negatives))
        return bool(
            min(rows.sum() for rows in classes) >= _FEW_ROWS
            and self.gap > max(_LEAST_ERRORS_APART * error, _LEAST_DEVIATIONS_APART * deviation)
        )

    def shares(self, counts: Floats) -> Floats:
        """Return each group's share of positives, and the two ends of its 95% interval."""
        if self.gap <= _NEARLY_ZERO * self.values.max():
            return np.outer([np.nan, 0, 1], np.ones(len(counts)))
        share, low, high = self._fieller(counts)
        intervals = [(low, high)]
        for shift in _SHIFTS:
            robust = replace(self, values=self._values_unmoved_by(shift, share))
            _, robust_low, robust_high = robust._fieller(counts)
            least, most = (
                low - self._largest_bias(shift, low),
                high + self._largest_bias(shift, high),
            )
            intervals.append((np.maximum(robust_low, least), np.minimum(robust_high, most)))
        lows, highs = zip(*intervals, strict=True)
        return np.stack([share, np.min(lows, axis=0), np.max(highs, axis=0)])

    def p_values(self, counts: Floats) -> Floats:
        """Test each group against the mixture that fits it best, with a chi-square test."""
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

    def _fieller(self, counts: Floats) -> Floats:
        """Return the share and its 95% interval, on the assumption that no class has changed.

        The interval is Fieller's (1954). It holds each share from which the new mean is not too
        far, given the noise that all three means would have at that share.
        """
        rows, has_gap = counts.sum(axis=1), self.gap > _NEARLY_ZERO * np.ptp(self.values, axis=-1)
        gap = np.where(has_gap, self.gap, 1)
        share = ((self._mean(counts) - self._mean(self.negatives)) / gap).clip(0, 1)
        sizes = self.positives.sum(), self.negatives.sum()
        of_positive = self._variance(self.positives) / gap**2
        of_negative = self._variance(self.negatives) / gap**2
        t2 = special.stdtrit(max(min(sizes) - 1, 1), 0.975) ** 2

        # At a share s, the estimate's variance is constant + linear * s + square * s².
        constant = of_negative / rows + of_negative / sizes[1]
        linear = (of_positive - of_negative + 1) / rows - 2 * of_negative / sizes[1]
        square = of_positive / sizes[0] + of_negative / sizes[1] - 1 / rows
        a, b, c = 1 - t2 * square, share + t2 * linear / 2, share**2 - t2 * constant
        bounded = (a > 0) & has_gap
        a, root = np.where(bounded, a, 1), np.sqrt((b**2 - a * c).clip(0))
        low = np.where(bounded, (b - root) / a, 0).clip(0, share)
        return np.stack([share, low, np.where(bounded, (b + root) / a, 1).clip(share, 1)])

    def _largest_bias(self, shift: _Shift, share: Floats) -> Floats:
        """Return how far the largest shift would move the estimate of each share."""
        slopes = shift.slopes(self.positives, self.negatives, share[:, None])
        return np.asarray(_LARGEST_SHIFT * np.abs((slopes * self.values).sum(axis=1)) / self.gap)

    def _values_unmoved_by(self, shift: _Shift, share: Floats) -> Floats:
        """Return values for each group whose mean stays put under a small shift.

        They are the efficient score for the share, with the shift as a nuisance parameter: the
        derivative of the log-likelihood by the share, less its regression on that by the shift.
        """
        # `values` are calibrated probabilities, which give smoother densities than the counts do.
        rows = self.positives + self.negatives
        chances = self.values.clip(_NEARLY_ZERO, 1 - _NEARLY_ZERO)
        positives, negatives = (
            each / each.sum() for each in (rows * chances, rows * (1 - chances))
        )
        # Half a labelled row of each class keeps the values bounded at a share of 0 or 1.
        share = share.clip(0.5 / self.positives.sum(), 1 - 0.5 / self.negatives.sum())[:, None]
        mixed = share * positives + (1 - share) * negatives
        by_share = (positives - negatives) / mixed
        by_shift = shift.slopes(positives, negatives, share) / mixed
        slopes = shift.slopes(self.positives, self.negatives, share)
        moved, movable = (
            (each * slopes).sum(axis=1, keepdims=True) for each in (by_share, by_shift)
        )
        return np.asarray(by_share - by_shift * moved / np.where(movable > 0, movable, np.inf))

    def _mean(self, counts: Floats) -> Floats:
        return np.asarray((counts * self.values).sum(axis=-1) / counts.sum(axis=-1))

    def _variance(self, rows: Floats) -> Floats:
        """Return the variance of a class's values.

        It includes half a row that looks like the other class, which a small sample may well lack.
        """
        squares = (rows * (self.values - self._mean(rows)[..., None]) ** 2).sum(axis=-1)
        return np.asarray((squares + self.gap**2 / 2) / rows.sum())


def _shift_slopes(rows: Floats) -> Floats:
    """Return how fast each bin's share of a class changes as the scores of the class rise.

    The rise is in standard deviations, on the scale on which the class is normally distributed.
    So it does not matter whether the scores are probabilities, log odds or ranks.
    """
    edges = special.ndtri((np.append(0, rows.cumsum()) / rows.sum()).clip(0, 1))
    return np.asarray(-np.diff(np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi)))
