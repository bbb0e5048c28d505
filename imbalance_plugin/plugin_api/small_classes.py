"""What a strategy is given to resample thousands of small ``by`` groups at once.

A `Task` for each group would cost far more than its rows do. A strategy that treats every class on
its own can instead work on arrays that hold the classes of many groups, one after another.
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

_CHUNK_GAPS = 2**18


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
        """The class of each row, as a place in ``counts``."""
        return np.arange(len(self.counts)).repeat(self.counts)

    def draw(self, sizes: Ints) -> Ints:
        """Return so many different rows of each class, as `Task.draw` does."""
        if self._by_key:
            return self._by_key(sizes)
        keys = self.classes << 44 | self.rng.integers(2**44, size=len(self.classes))
        return np.argsort(keys)[spans(np.cumsum(self.counts) - self.counts, sizes)]

    def spread(self, totals: Ints) -> Ints:
        """Return so many rows of each class, in order, each as often as the next within one."""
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

        A class of ``n`` rows fills only the first ``n - 1`` places. Every pair is measured.
        """
        points, counts = self.points(), self.counts
        neighbors = np.zeros((len(points), min(k_neighbors, counts.max())), np.int64)
        alike, starts = np.zeros(len(counts), bool), np.cumsum(counts) - counts
        width = points.numbers.shape[1] + points.categories.shape[1]
        for count in np.unique(counts[counts > 1]):
            classes = np.flatnonzero(counts == count)
            k, at_once = min(k_neighbors, count - 1), max(1, _CHUNK_GAPS // (count**2 * width))
            for some in np.split(classes, range(at_once, len(classes), at_once)):
                rows = starts[some, None] + np.arange(count)
                squared = self._squared_distances(points.numbers[rows], points.categories[rows])
                squared[:, np.arange(count), np.arange(count)] = np.inf
                nearest = self._nearest(squared, k)
                neighbors[rows, :k] = nearest + starts[some, None, None]
                alike[some] = ~np.take_along_axis(squared, nearest, -1).any(axis=(1, 2))
        for code in np.flatnonzero((counts <= k_neighbors) | alike).tolist():
            if counts[code] <= k_neighbors:
                self.warn(*too_few_rows(self.name(code), int(counts[code]), k_neighbors))
            if alike[code]:
                self.warn(*only_duplicates(self.name(code), int(counts[code])))
        return neighbors

    def name(self, code: int) -> str:
        """Name a class and its group for a message."""
        return self._name(code)

    def warn(self, code: str, message: str) -> None:
        """As `Task.warn`."""
        self._warn(code, message[:1].upper() + message[1:])

    def _nearest(self, squared: Floats, k: int) -> Ints:
        """Rank each line of distances. A tie for the last place is broken at random."""
        nearest = np.argsort(squared, kind="stable")
        last, following = np.moveaxis(
            np.take_along_axis(squared, nearest[..., k - 1 : k + 1], -1), -1, 0
        )
        tied = squared[last == following]
        nearest[last == following] = np.lexsort((self.rng.random(tied.shape), tied))
        return nearest[..., :k]

    def _squared_distances(self, numbers: Floats, categories: Ints) -> Floats:
        """Measure all pairs within each class. The axes are class, row and feature."""
        missing = np.isnan(numbers)
        gaps = numbers[:, :, None] - numbers[:, None]
        mismatches = (categories[:, :, None] != categories[:, None]).sum(axis=-1)
        if missing.any():
            mismatches += (missing[:, :, None] != missing[:, None]).sum(axis=-1)
            np.nan_to_num(gaps, copy=False)
        if self._scale:
            # The mean squared gap between all pairs is twice the variance.
            pairs = np.maximum((~missing).sum(axis=1), 1) ** 2
            spreads = np.sqrt(np.einsum("cijf,cijf->cf", gaps, gaps) / (2 * pairs))
            gaps *= self._encoding.shared_in_blocks(inverse(spreads))[:, None, None]
        return np.asarray(np.einsum("cijf,cijf->cij", gaps, gaps) + mismatches)


def spans(starts: Ints, lengths: Ints) -> Ints:
    """Return the numbers of several ranges, one range after another."""
    return np.arange(lengths.sum()) + (starts - (np.cumsum(lengths) - lengths)).repeat(lengths)
