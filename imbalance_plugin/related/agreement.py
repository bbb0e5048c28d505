"""Test whether the labels within groups agree more often than chance explains.

The measure is the intraclass correlation of each class against the rest: the correlation between
two rows of one group in whether they belong to that class (Fleiss and Cuzick, 1979).
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from imbalance_plugin.arrays import Array, Floats, Ints
from imbalance_plugin.table.strata import sizes_of

FALSE_ALARMS = 0.002
"""The chance that a table of independent rows passes, over all the groupings that are tried."""

# From the larger correlation on, a split of single rows inflates a forest's ROC AUC by 0.05 or so.
# Pupils in a school often have less. Below the smaller one, no score moves.
STRONG_CORRELATION, _LEAST_CORRELATION = 0.05, 0.01
# A very rare class has a low correlation even if one row of it makes the rest of its group many
# times likelier to be in it. A judgement: a lift of this factor counts as agreement too.
_LEAST_LIFT = 3

FEWEST_CLASS_ROWS = 5
"""A class with fewer rows cannot show agreement, and only adds to the number of tests."""
CLEARLY = 2.33
"""Neighbors must differ by this many standard errors. It is a second condition, so 1% suffices."""


@dataclass(frozen=True)
class Agreement:
    """The intraclass correlation of the class that agrees most clearly, and its p-value.

    The p-value is corrected for the number of classes, and is 1 if the correlation is negligible.
    ``neighbors_differ`` says whether the agreement is more than a trend in the groups' values.
    """

    correlation: float = 0.0
    p_value: float = 1.0
    class_number: int = 0
    is_strong: bool = False
    neighbors_differ: bool = False


def agreement(groups: Ints, classes: Ints, enough: float = math.inf) -> Agreement:
    """Test whether labels agree within groups, given each row's group and class as numbers from 0.

    All rows have the same weight. A row whose group is -1 is left out. A correlation of
    ``enough`` counts as strong, however low that is.
    """
    if groups.min(initial=0) < 0:
        groups, classes = groups[groups >= 0], classes[groups >= 0]
    class_rows, sizes = sizes_of(classes, int(classes.max(initial=0)) + 1), np.bincount(groups)
    all_groups, all_classes = groups, classes
    tested = np.flatnonzero((class_rows >= FEWEST_CLASS_ROWS) & (class_rows < len(classes)))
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
    cell_groups = cells // width
    cell_classes = cells - cell_groups * width  # This is twice as fast as a remainder.
    both = np.bincount(cell_classes, rows * (rows - 1) / (sizes[cell_groups] - 1), width)[tested]
    one = np.bincount(cell_classes, rows, width)[tested]
    paired_rows, variances = paired_sizes.sum(), rates * (1 - rates)
    products = (both - 2 * rates * one + rates**2 * paired_rows) / 2
    correlations = products / (paired_rows / 2 * variances)

    suffices = np.minimum((_LEAST_LIFT - 1) * rates / (1 - rates), enough)
    is_large = correlations >= np.minimum(_LEAST_CORRELATION, suffices)
    is_strong = correlations >= np.minimum(STRONG_CORRELATION, suffices)
    if not is_large.any():
        return Agreement(float(correlations.max()))
    thirds = variances * (1 - 2 * rates)
    p_values = np.where(is_large, pair_p_values(products, variances, thirds, paired_sizes), 1)
    best = np.lexsort((-correlations, p_values, ~is_strong | (p_values > FALSE_ALARMS)))[0]
    p_value = min(1.0, float(p_values[best]) * len(tested))
    number, correlation = int(tested[best]), min(float(correlations[best]), 1.0)
    differ = p_value <= FALSE_ALARMS and _neighbors_differ(all_groups, all_classes == number)
    return Agreement(correlation, p_value, number, bool(is_strong[best]), differ)


def _counted(numbers: Ints) -> tuple[Ints, Ints]:
    """Return the distinct numbers and their counts. Counting beats sorting, if they are dense."""
    if numbers.max(initial=0) > 8 * len(numbers):
        return np.unique(numbers, return_counts=True)
    counts = np.bincount(numbers)
    found = np.flatnonzero(counts > 0)
    return found, counts[found]


def pair_p_values(products: Floats, variances: Floats, thirds: Floats, sizes: Array) -> Floats:
    """Return the p-value of each sum of ``products``, if the rows were independent.

    ``variances`` and ``thirds`` are the central moments of a row's value. A rare class makes the
    sum skewed, so it is approximated by a gamma distribution with the same first three cumulants.
    """
    from scipy import special

    weights, pairs = 1 / (sizes - 1), sizes * (sizes - 1) / 2
    spreads = math.sqrt(weights**2 @ pairs) * variances
    of_pairs, of_triples = weights**3 @ pairs, weights**3 @ (2 * pairs * (sizes - 2))
    skews = (of_pairs * thirds**2 + of_triples * variances**3) / spreads**3
    shapes = 4 / np.maximum(skews, 1e-3) ** 2
    scores = (products - weights.max() / 2) / spreads  # With a continuity correction.
    return np.asarray(special.gammaincc(shapes, np.maximum(0, shapes + scores * np.sqrt(shapes))))


def _neighbors_differ(groups: Ints, in_class: np.ndarray) -> bool:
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
    excess = np.minimum(squares, 2 * CLEARLY**2).sum() - len(squares)
    return bool(len(squares) > 2 and excess > CLEARLY * math.sqrt(3 * len(squares)))
