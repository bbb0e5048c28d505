"""Test whether the labels within groups agree more often than chance explains.

The measure is the intraclass correlation of each class against the rest: the correlation between
two rows of one group in whether they belong to that class (Fleiss and Cuzick, 1979).
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from imbalance_plugin.arrays import Floats, Ints

FALSE_ALARMS = 0.002
"""The chance that a table of independent rows passes, over all the groupings that are tried."""

# From the larger correlation on, a split of single rows inflates a forest's ROC AUC by 0.05 or so.
# Pupils in a school often have less. Below the smaller one, no score moves.
_STRONG_CORRELATION, _LEAST_CORRELATION = 0.05, 0.01
# A very rare class has a low correlation even if one row of it makes the rest of its group many
# times likelier to be in it. A judgement: a lift of this factor counts as agreement too.
_LEAST_LIFT = 3
# A class with fewer rows cannot show agreement, and only adds to the number of tests.
_FEWEST_CLASS_ROWS = 5
# Neighbors must differ by this many standard errors. It is a second condition, so 1% suffices.
_CLEARLY = 2.33


@dataclass(frozen=True)
class Agreement:
    """The intraclass correlation of the class that agrees most clearly, and its p-value.

    The p-value is corrected for the number of classes, and is 1 if the correlation is negligible.
    """

    correlation: float = 0.0
    p_value: float = 1.0
    class_number: int = 0
    is_strong: bool = False


def agreement(groups: Ints, classes: Ints) -> Agreement:
    """Test whether labels agree within groups, given each row's group and class as numbers from 0.

    All rows have the same weight. A row whose group is -1 is left out.
    """
    if groups.min(initial=0) < 0:
        groups, classes = groups[groups >= 0], classes[groups >= 0]
    class_rows, sizes = np.bincount(classes), np.bincount(groups)
    tested = np.flatnonzero((class_rows >= _FEWEST_CLASS_ROWS) & (class_rows < len(classes)))
    paired_sizes = sizes.compress(sizes > 1)
    if not len(tested) or not len(paired_sizes):
        return Agreement()
    width, rates = len(class_rows), class_rows / len(classes)
    if np.count_nonzero(class_rows) == 2:  # Both classes give the same result, so test the rarer.
        tested = tested[[class_rows[tested].argmin()]]
        in_class = np.flatnonzero(classes == tested[0])
        groups, classes = groups[in_class], classes[in_class]

    # For each pair of rows in a group, multiply their deviations from the class's rate, and divide
    # by the group's size minus 1. ``products`` is the sum over all pairs.
    rates, is_paired = rates[tested], sizes[groups] > 1
    cells, rows = _counted((groups * width + classes).compress(is_paired))
    both = np.bincount(cells % width, rows * (rows - 1) / (sizes[cells // width] - 1), width)[
        tested
    ]
    one = np.bincount(cells % width, rows, width)[tested]
    paired_rows, variances = paired_sizes.sum(), rates * (1 - rates)
    products = (both - 2 * rates * one + rates**2 * paired_rows) / 2
    correlations = products / (paired_rows / 2 * variances)

    by_lift = (_LEAST_LIFT - 1) * rates / (1 - rates)
    is_large = correlations >= np.minimum(_LEAST_CORRELATION, by_lift)
    is_strong = correlations >= np.minimum(_STRONG_CORRELATION, by_lift)
    if not is_large.any():
        return Agreement(float(correlations.max()))
    p_values = np.where(is_large, _p_values(products, rates, paired_sizes), 1)
    best = np.lexsort((-correlations, p_values, ~is_strong | (p_values > FALSE_ALARMS)))[0]
    p_value = min(1.0, float(p_values[best]) * len(tested))
    return Agreement(
        min(float(correlations[best]), 1.0), p_value, int(tested[best]), bool(is_strong[best])
    )


def _counted(numbers: Ints) -> tuple[Ints, Ints]:
    """Return the distinct numbers and their counts. Counting beats sorting, if they are dense."""
    if numbers.max(initial=0) > 8 * len(numbers):
        return np.unique(numbers, return_counts=True)
    counts = np.bincount(numbers)
    return np.flatnonzero(counts), counts[counts > 0]


def _p_values(products: Floats, rates: Floats, sizes: Ints) -> Floats:
    """Return the p-value of each sum of ``products``, if the labels were independent.

    A rare class makes the sum skewed, so it is approximated by a gamma distribution with the same
    first three cumulants.
    """
    from scipy import special

    variances, thirds = rates * (1 - rates), rates * (1 - rates) * (1 - 2 * rates)
    weights, pairs = 1 / (sizes - 1), sizes * (sizes - 1) / 2
    spreads = math.sqrt(weights**2 @ pairs) * variances
    of_pairs, of_triples = weights**3 @ pairs, weights**3 @ (2 * pairs * (sizes - 2))
    skews = (of_pairs * thirds**2 + of_triples * variances**3) / spreads**3
    shapes = 4 / np.maximum(skews, 1e-3) ** 2
    scores = (products - weights.max() / 2) / spreads  # With a continuity correction.
    return np.asarray(special.gammaincc(shapes, np.maximum(0, shapes + scores * np.sqrt(shapes))))


def neighbors_differ(groups: Ints, in_class: np.ndarray) -> bool:
    """Return whether groups differ in a class's share from the next group, beyond chance.

    The groups are numbered in the order of their values. If the share only follows a trend or a
    season in those values, the column is an ordinary feature. Each two neighbors are a 2 by 2
    table, and the chi-squared statistics of those add up.
    """
    rows, hits = np.bincount(groups), np.bincount(groups, in_class)
    rows, hits = rows[rows > 0].astype(float), hits[rows > 0]
    pair_rows, pair_hits = rows[1:] + rows[:-1], hits[1:] + hits[:-1]
    shares = pair_hits / pair_rows
    variances = rows[1:] * rows[:-1] * shares * (1 - shares) / (pair_rows - 1)
    is_mixed = variances > 0
    squares = (hits[1:] - rows[1:] * shares)[is_mixed] ** 2 / variances[is_mixed]
    # A single step from all of one class to all of the other is only a threshold in a feature, so
    # each pair's statistic is capped. The pairs overlap, which gives each a variance of 3, not 2.
    excess = np.minimum(squares, 2 * _CLEARLY**2).sum() - len(squares)
    return bool(len(squares) > 2 and excess > _CLEARLY * math.sqrt(3 * len(squares)))
