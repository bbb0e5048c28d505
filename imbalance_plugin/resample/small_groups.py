"""Undersample, oversample or SMOTE thousands of small ``by`` groups at once.

A task for each would cost far more than its rows do. These three strategies treat every class on
its own, so here they run on arrays that hold the classes of many groups, one after another. The
rules and the warnings are theirs; only the random numbers differ.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.errors import Warn
from imbalance_plugin.neighbors.encoding import Encoding, inverse
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.plugins.smote_family import rows_alike, too_few_rows
from imbalance_plugin.resample.class_sizes import ClassSizes, Group
from imbalance_plugin.resample.recipes import Recipes
from imbalance_plugin.resample.request import Request
from imbalance_plugin.resample.safeguards import warn_of_drastic_changes
from imbalance_plugin.resample.source import Held
from imbalance_plugin.resample.strategies.random_over import RandomOver
from imbalance_plugin.resample.strategies.random_under import RandomUnder
from imbalance_plugin.resample.strategies.smote import Smote

MANY_GROUPS = 100

_SEED_PURPOSE = 2
_MOST_ROWS = 4096
_MOST_SEARCHED_ROWS = 64  # Every pair of a class's rows is measured.
_CHUNK_ROWS = 2**17
_CHUNK_GAPS = 2**18


@dataclass(frozen=True)
class SmallGroups:
    request: Request
    class_sizes: ClassSizes
    held: Held | None
    encoding: Encoding
    warn: Warn

    def decide(self, groups: list[Group], kept: Mask | None, recipes: Recipes) -> list[Group]:
        """Decide on the small groups if there are many, and return the groups that are left."""
        if len(groups) < MANY_GROUPS or not self._is_supported():
            return groups
        small: list[Group] = []
        large: list[Group] = []
        for group in groups:
            (small if self._is_small(group) else large).append(group)
        if len(small) < MANY_GROUPS:
            return groups
        rng = np.random.default_rng([_SEED_PURPOSE, *self.request.seed])
        counts, sizes = self.class_sizes.strata.counts, np.array(self.class_sizes.sizes)
        changing = sizes != counts
        for group in large:
            changing[group.strata] = False
        if kept is None:
            self._grow(np.flatnonzero(changing), sizes - counts, small, rng, recipes)
        else:
            for strata in _chunks(np.flatnonzero(changing), counts):
                places = _spans(self.class_sizes.strata.starts[strata], counts[strata])
                kept[places] = _random_subsets(counts[strata], sizes[strata], rng)
        for group in small:
            warn_of_drastic_changes(group, group.sizes, self.warn)
        return large

    def _is_supported(self) -> bool:
        strategy: Any = self.request.strategy
        if type(strategy) is Smote:
            return strategy.categorical == "nearer"
        return type(strategy) in (RandomOver, RandomUnder)

    def _is_small(self, group: Group) -> bool:
        if max(group.counts + group.sizes) > _MOST_ROWS:
            return False
        return self.request.strategy.needs == "counts" or all(
            count <= _MOST_SEARCHED_ROWS or count == size
            for count, size in zip(group.counts, group.sizes, strict=True)
        )

    def _grow(
        self,
        growing: Ints,
        gains: Ints,
        groups: list[Group],
        rng: np.random.Generator,
        recipes: Recipes,
    ) -> None:
        assert self.held is not None
        strategy, all_counts = self.request.strategy, self.class_sizes.strata.counts
        order = np.argsort(self.held.strata, kind="stable").astype(np.uint32)
        starts = np.searchsorted(self.held.strata[order], np.arange(len(all_counts)))
        alike = np.zeros(len(all_counts), bool)
        for strata in _chunks(growing, all_counts + gains):
            counts, gain = all_counts[strata], gains[strata]
            rows = order[_spans(starts[strata], counts)]
            times = (gain // counts).repeat(counts) + _random_subsets(counts, gain % counts, rng)
            source = np.arange(len(rows)).repeat(times)
            if not isinstance(strategy, Smote):
                recipes.add({"source": source}, rows)
                continue
            points = self.encoding.points(self.held.frame[self.encoding.columns][rows])
            neighbors, alike[strata] = self._neighbors(points, counts, strategy.k_neighbors)
            choices = np.minimum(counts - 1, neighbors.shape[1]).repeat(gain)
            recipes.add({"source": source[choices == 0]}, rows)
            source, choices = source[choices > 0], choices[choices > 0]
            neighbor = neighbors[source, rng.integers(choices)]
            step = rng.random(len(source))
            recipes.add({"source": source, "neighbor": neighbor, "step": step}, rows)
        if isinstance(strategy, Smote):
            self._warn_as_smote_does(groups, alike, strategy.k_neighbors)

    def _neighbors(self, points: Points, counts: Ints, k_neighbors: int) -> tuple[Ints, Mask]:
        """Return each row's nearest rows of its class, and the classes where all are duplicates."""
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
                nearest = np.argsort(squared, kind="stable")[..., :k]
                neighbors[rows, :k] = nearest + starts[some, None, None]
                alike[some] = ~np.take_along_axis(squared, nearest, -1).any(axis=(1, 2))
        return neighbors, alike

    def _squared_distances(self, numbers: Floats, categories: Ints) -> Floats:
        """Measure all pairs within each class. The axes are class, row and feature."""
        missing = np.isnan(numbers)
        gaps = numbers[:, :, None] - numbers[:, None]
        mismatches = (categories[:, :, None] != categories[:, None]).sum(axis=-1)
        if missing.any():
            mismatches += (missing[:, :, None] != missing[:, None]).sum(axis=-1)
            np.nan_to_num(gaps, copy=False)
        if self.request.scale:
            # The mean squared gap between all pairs is twice the variance.
            pairs = np.maximum((~missing).sum(axis=1), 1) ** 2
            spreads = np.sqrt(np.einsum("cijf,cijf->cf", gaps, gaps) / (2 * pairs))
            gaps *= self.encoding.shared_in_blocks(inverse(spreads))[:, None, None]
        return np.asarray(np.einsum("cijf,cijf->cij", gaps, gaps) + mismatches)

    def _warn_as_smote_does(self, groups: list[Group], alike: Mask, k_neighbors: int) -> None:
        def warn(code: str, message: str) -> None:
            self.warn(code, message[:1].upper() + message[1:])

        for group in groups:
            for code, (count, size) in enumerate(zip(group.counts, group.sizes, strict=True)):
                if count < size and count <= k_neighbors:
                    warn(*too_few_rows(group.name(code), count, k_neighbors))
                if alike[group.first + code]:
                    warn(*rows_alike(group.name(code), count))


def _chunks(strata: Ints, rows: Ints) -> Iterator[Ints]:
    """Cut a list of strata into runs of bounded size, given the rows that each stratum has."""
    chunk_of = np.cumsum(rows[strata]) // _CHUNK_ROWS
    yield from np.split(strata, np.flatnonzero(np.diff(chunk_of)) + 1)


def _spans(starts: Ints, lengths: Ints) -> Ints:
    """Return the numbers of several ranges, one range after another."""
    return np.arange(lengths.sum()) + (starts - (np.cumsum(lengths) - lengths)).repeat(lengths)


def _random_subsets(counts: Ints, sizes: Ints, rng: np.random.Generator) -> Mask:
    """Mark so many random rows of each class, where the rows lie class by class."""
    classes = np.arange(len(counts)).repeat(counts)
    shuffled = np.argsort(classes << 44 | rng.integers(2**44, size=len(classes)))
    marked = np.zeros(len(classes), bool)
    marked[shuffled[_spans(np.cumsum(counts) - counts, sizes)]] = True
    return marked
