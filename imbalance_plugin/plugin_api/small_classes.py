"""The input with which a strategy resamples thousands of small ``by`` groups at once.

With a `Task` for each group, the overhead would far exceed the work. A strategy that treats each
class independently can instead work on arrays that concatenate the classes of many groups.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from imbalance_plugin.arrays import Ints
from imbalance_plugin.errors import PluginError, Warn
from imbalance_plugin.neighbors.encoding import Encoding
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.neighbors.small_groups import nearest_within_groups
from imbalance_plugin.plugin_api.neighbor_warnings import only_duplicates, too_few_rows
from imbalance_plugin.table.strata import spans

# An int64 sort key has these random bits. The 19 bits above them number up to 524,288 classes.
_RANDOM_BITS = 44


@dataclass(frozen=True, eq=False)
class SmallClasses:
    """Classes of many groups that must all change in size. Rows are numbered class by class.

    Attributes
    ----------
    counts, sizes
        How many rows each class has, and how many it must end with.
    rng
        The only source of randomness that a strategy may use.
    """

    counts: Ints
    sizes: Ints
    rng: np.random.Generator
    _read: Callable[[], Points] | None
    _encoding: Encoding
    _scale: bool
    _name: Callable[[int], str]
    _warn: Warn
    _by_key: Callable[[Ints], Ints] | None = None

    @cached_property
    def classes(self) -> Ints:
        """The class of each row, as an index into ``counts``."""
        return np.arange(len(self.counts)).repeat(self.counts)

    def draw(self, sizes: Ints) -> Ints:
        """Sample ``sizes`` rows from each class without replacement, as `Task.draw` does."""
        if self._by_key:
            return self._by_key(sizes)
        keys = self.classes << _RANDOM_BITS | self.rng.integers(
            2**_RANDOM_BITS, size=len(self.classes)
        )
        return np.argsort(keys)[spans(np.cumsum(self.counts) - self.counts, sizes)]

    def spread(self, totals: Ints) -> Ints:
        """Return ``totals`` rows of each class, sorted, with repeats spread evenly."""
        times = (totals // self.counts).repeat(self.counts)
        times[self.draw(totals % self.counts)] += 1
        return np.arange(len(times)).repeat(times)

    def points(self) -> Points:
        """Return the features of all rows, not standardized."""
        if self._read is None:
            raise PluginError("it asked for features. Declare needs = 'grown' or 'all'.")
        return self._read()

    def neighbors(self, k_neighbors: int) -> Ints:
        """Return each row's nearest rows of its class, with the warnings of `class_neighbors`.

        A class of ``n`` rows fills only the first ``n - 1`` columns. The search is brute force.
        """
        counts, scale = self.counts, self._encoding if self._scale else None
        neighbors, all_duplicates = nearest_within_groups(
            self.points(), counts, k_neighbors, self.rng, scale=scale
        )
        for code in np.flatnonzero((counts <= k_neighbors) | all_duplicates).tolist():
            if counts[code] <= k_neighbors:
                self.warn(*too_few_rows(self.name(code), int(counts[code]), k_neighbors))
            if all_duplicates[code]:
                self.warn(*only_duplicates(self.name(code), int(counts[code])))
        return neighbors

    def name(self, code: int) -> str:
        """Return the name of a class and its group, for use in a message."""
        return self._name(code)

    def warn(self, code: str, message: str) -> None:
        """Warn the user, as `Task.warn` does."""
        self._warn(code, message[:1].upper() + message[1:])
