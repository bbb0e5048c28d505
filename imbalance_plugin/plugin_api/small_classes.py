"""The input with which a strategy resamples thousands of small ``by`` groups at once.

With a `Task` for each group, the overhead would far exceed the work. A strategy that treats each
class independently can instead work on arrays that concatenate the classes of many groups.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.errors import PluginError, Warn
from imbalance_plugin.neighbors.encoding import Encoding, inverse
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.plugin_api.neighbor_warnings import only_duplicates, too_few_rows

# Differences computed at a time. As float64 they take 2 MiB, about the size of a CPU cache.
_CHUNK_CELLS = 2**18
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
        points, counts = self.points(), self.counts
        neighbors = np.zeros((len(points), min(k_neighbors, counts.max())), np.int64)
        all_duplicates, starts = np.zeros(len(counts), bool), np.cumsum(counts) - counts
        width = points.numbers.shape[1] + points.categories.shape[1]
        for count in np.unique(counts[counts > 1]):
            classes = np.flatnonzero(counts == count)
            k, at_once = min(k_neighbors, count - 1), max(1, _CHUNK_CELLS // (count**2 * width))
            for chunk in np.split(classes, range(at_once, len(classes), at_once)):
                rows = starts[chunk, None] + np.arange(count)
                squared = self._squared_distances(points.numbers[rows], points.categories[rows])
                squared[:, np.arange(count), np.arange(count)] = np.inf
                nearest = self._nearest(squared, k)
                neighbors[rows, :k] = nearest + starts[chunk, None, None]
                all_duplicates[chunk] = ~np.take_along_axis(squared, nearest, -1).any(axis=(1, 2))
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

    def _nearest(self, squared: Floats, k: int) -> Ints:
        """Return the indices of the ``k`` smallest distances. A tie for the last one is random."""
        nearest = np.argsort(squared, kind="stable")
        last, following = np.moveaxis(
            np.take_along_axis(squared, nearest[..., k - 1 : k + 1], -1), -1, 0
        )
        tied = squared[last == following]
        nearest[last == following] = np.lexsort((self.rng.random(tied.shape), tied))
        return nearest[..., :k]

    def _squared_distances(self, numbers: Floats, categories: Ints) -> Floats:
        """Return the squared distances between all pairs of rows within each class.

        The axes of the input are class, row and feature. A category that differs, or a number that
        is missing in only one of the rows, adds 1.
        """
        missing = np.isnan(numbers)
        differences = numbers[:, :, None] - numbers[:, None]
        mismatches = (categories[:, :, None] != categories[:, None]).sum(axis=-1)
        if missing.any():
            mismatches += (missing[:, :, None] != missing[:, None]).sum(axis=-1)
            np.nan_to_num(differences, copy=False)
        if self._scale:
            # The mean squared difference between all pairs is twice the variance.
            pairs = np.maximum((~missing).sum(axis=1), 1) ** 2
            deviations = np.sqrt(np.einsum("cijf,cijf->cf", differences, differences) / (2 * pairs))
            differences *= self._encoding.shared_in_blocks(inverse(deviations))[:, None, None]
        return np.asarray(np.einsum("cijf,cijf->cij", differences, differences) + mismatches)


def spans(starts: Ints, lengths: Ints) -> Ints:
    """Concatenate the integer ranges that have these ``starts`` and ``lengths``."""
    return np.arange(lengths.sum()) + (starts - (np.cumsum(lengths) - lengths)).repeat(lengths)
