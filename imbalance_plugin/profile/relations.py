"""The associations between columns, and the means of the features within each rare class.

Both are measured so that they do not change when only the shares of the classes do.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from imbalance_plugin.drift.sample import PeriodSample
from imbalance_plugin.drift.statistics.relations import (
    FEWEST_IN_CLASS,
    ClassMean,
    Pair,
    class_moments,
    class_values,
)
from imbalance_plugin.profile.quantile_sketch import Moments

# A judgement: a class is rare below this share. The limit on rare classes bounds a profile's size.
_RARE_SHARE, _MOST_RARE = 0.3, 3
_PARTNERS = 3  # The strongest pairs that are kept for each column, which bounds a profile's size.


class Strength(NamedTuple):
    """A correlation of ranks or Cramér's V, and the rows that it rests on."""

    value: float = 0.0
    rows: float = 0.0

    def joined(self, other: Strength) -> Strength:
        rows = self.rows + other.rows
        total = self.value * self.rows + other.value * other.rows
        return Strength(round(total / (rows or 1), 4), rows)


@dataclass(frozen=True)
class Relations:
    """What a profile knows of two columns at once.

    Attributes
    ----------
    pairs
        The strength of each pair that goes together: in all rows, and in the largest class.
    class_means
        The moments of each number within a rare class, and of each common level as 0 or 1.
    """

    pairs: Mapping[Pair, tuple[Strength, Strength]] = field(default_factory=dict)
    class_means: Mapping[ClassMean, Moments] = field(default_factory=dict)

    def __add__(self, other: Relations) -> Relations:
        pairs, means = dict(self.pairs), dict(self.class_means)
        for key, (overall, within) in other.pairs.items():
            known = pairs.get(key, (Strength(), Strength()))
            pairs[key] = known[0].joined(overall), known[1].joined(within)
        for mean, moments in other.class_means.items():
            means[mean] = means.get(mean, Moments()) + moments
        evidence = {key: abs(each.value) * each.rows for key, (each, _) in pairs.items()}
        return Relations({key: pairs[key] for key in strongest(evidence)}, means)


def notable_labels(counts: Mapping[Any, float]) -> tuple[Any, ...]:
    """Return the two largest classes and then the rare ones, given the counts, largest first."""
    return tuple(dict.fromkeys([*itertools.islice(counts, 2), *rare_labels(counts)]))


def rare_labels(counts: Mapping[Any, float]) -> list[Any]:
    """Return the smallest few classes, first those with rows enough to measure."""
    total = sum(counts.values())
    rare = [label for label in list(counts)[:0:-1] if counts[label] < _RARE_SHARE * total]
    return sorted(rare, key=lambda label: counts[label] < FEWEST_IN_CLASS)[:_MOST_RARE]


def strongest(sizes: Mapping[Pair, float]) -> list[Pair]:
    """Return the pairs that are among the strongest few of either of their columns."""
    partners: Counter[str] = Counter()
    kept = []
    for key in sorted(sizes, key=lambda key: (-sizes[key], key.topic, key.columns)):
        if min(partners[name] for name in key.columns) < _PARTNERS:
            kept.append(key)
        partners.update(key.columns)
    return kept


def class_means(sample: PeriodSample, keys: Sequence[ClassMean]) -> dict[ClassMean, Moments]:
    """Measure these means in the whole table."""
    found: dict[ClassMean, Moments] = {}
    for own, number, values in class_values(sample, keys):
        moments = np.array(class_moments(values[:, sample.fair(-1, number)])).tolist()
        found.update(zip(own, map(Moments, *moments), strict=True))
    return {key: moments for key, moments in found.items() if moments.count}
