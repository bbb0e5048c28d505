"""SMOTE, and the variants that choose other rows to grow from."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from imbalance_plugin.arrays import Ints
from imbalance_plugin.neighbors.partitions import cluster
from imbalance_plugin.neighbors.ranking import exact_distances
from imbalance_plugin.neighbors.search import nearest_neighbors, nearest_or_outsiders
from imbalance_plugin.plugin_api.small_classes import SmallClasses
from imbalance_plugin.plugin_api.smote_family import (
    Surroundings,
    class_neighbors,
    interpolate,
    plain_smote,
    surroundings,
)
from imbalance_plugin.plugin_api.strategy import Blend, Copy, Edit
from imbalance_plugin.plugin_api.task import Task
from imbalance_plugin.resample.strategies.base import BuiltIn

# A cluster's mean distance is estimated from at most this many rows, which make 19,900 pairs.
_MEASURED_ROWS = 200


@dataclass(kw_only=True)
class Smote(BuiltIn):
    """Add rows by interpolating between neighbors of one class.

    Chawla, Bowyer, Hall and Kegelmeyer (2002), "SMOTE: Synthetic Minority Over-sampling
    Technique". With ``categorical="vote"``, each category is the commonest among the source's
    neighbors, as in their SMOTE-NC and SMOTE-N.
    """

    needs = "grown"

    k_neighbors: int = 5
    categorical: Literal["nearer", "vote"] = "nearer"

    def edits(self, task: Task) -> Iterator[Edit]:
        for code, gain in task.growing():
            rows = task.rows(code)
            neighbors = class_neighbors(task, code, self.k_neighbors)
            for edit in interpolate(task, rows, neighbors, gain):
                if self.categorical == "vote" and task.categorical and isinstance(edit, Blend):
                    voters = neighbors[np.searchsorted(rows, edit.source)]
                    yield Blend(edit.source, edit.neighbor, edit.step, _winners(task, voters))
                else:
                    yield edit

    @property
    def small_class(self) -> int:  # type: ignore[override]
        # Small classes are searched together by comparing all pairs, which is quadratic in their
        # size. The limit is set by judgment.
        return 64 if self.categorical == "nearer" else 0

    def edits_at_once(self, classes: SmallClasses) -> Iterator[Edit]:
        source = classes.spread(classes.sizes - classes.counts)
        neighbors = classes.neighbors(self.k_neighbors)
        choices = np.minimum(classes.counts - 1, neighbors.shape[1])[classes.classes[source]]
        yield Copy(source[choices == 0])
        source, choices = source[choices > 0], choices[choices > 0]
        neighbor = neighbors[source, classes.rng.integers(choices)]
        yield Blend(source, neighbor, classes.rng.random(len(source)))


def _winners(task: Task, voters: Ints) -> Ints:
    """Return, for each new row and each category, a voter that has the most common level."""
    # A random voter breaks ties. It is the same for every category, so real pairs stay together.
    voters = task.rng.permuted(voters, axis=1)
    winners = []
    for codes in task.points().categories.T:
        levels = codes[voters]
        votes = np.column_stack([(levels == level[:, None]).sum(axis=1) for level in levels.T])
        winners.append(voters[np.arange(len(voters)), votes.argmax(axis=1)])
    return np.column_stack(winners)


@dataclass(kw_only=True)
class BorderlineSmote(BuiltIn):
    """SMOTE from border rows, of whose neighbors half or more, but not all, are of other classes.

    Han, Wang and Mao (2005), "Borderline-SMOTE: A New Over-Sampling Method in Imbalanced Data
    Sets Learning". Kind 2 also steps toward the nearest of those, less than half the way.
    """

    kind: Literal[1, 2] = 1
    k_neighbors: int = 5
    m_neighbors: int = 10

    def edits(self, task: Task) -> Iterator[Edit]:
        for code, gain in task.growing():
            around = contested_surroundings(task, code, self.m_neighbors, option="m_neighbors")
            danger = np.flatnonzero(around.danger)
            if not len(danger):
                yield from plain_smote(
                    task, code, self.k_neighbors, because="lies on the border with another class"
                )
                continue
            seeds = task.rows(code)[danger]
            neighbors = class_neighbors(task, code, self.k_neighbors, seeds)
            reach = np.ones(neighbors.shape[1])
            if self.kind == 2:
                nearest_foreign = around.rows[danger, around.foreign[danger].argmax(axis=1)]
                neighbors = np.column_stack([neighbors, nearest_foreign])
                reach = np.append(reach, 0.5)
            yield from interpolate(task, seeds, neighbors, gain, reach=reach)


@dataclass(kw_only=True)
class Adasyn(BuiltIn):
    """SMOTE that grows each row in proportion to its neighbors of other classes.

    He, Bai, Garcia and Li (2008), "ADASYN: Adaptive Synthetic Sampling Approach for Imbalanced
    Learning".
    """

    k_neighbors: int = 5

    def edits(self, task: Task) -> Iterator[Edit]:
        for code, gain in task.growing():
            around = contested_surroundings(task, code, self.k_neighbors, option="k_neighbors")
            hardness = around.foreign.sum(axis=1)
            if not hardness.any():
                yield from plain_smote(
                    task, code, self.k_neighbors, because="has a neighbor of another class"
                )
                continue
            seeds = task.rows(code)[hardness > 0]
            neighbors = class_neighbors(task, code, self.k_neighbors, seeds)
            yield from interpolate(task, seeds, neighbors, gain, weights=hardness[hardness > 0])


def contested_surroundings(task: Task, code: int, count: int, *, option: str) -> Surroundings:
    """Like `surroundings`, but ``rows`` is undefined where all neighbors are of other classes.

    That is true of many rows of a rare class, and lets their search end early.
    """
    members = task.rows(code)
    if len(members) <= count:
        return surroundings(task, code, count, option=option)
    rows = nearest_or_outsiders(task.points(), count, members=members)
    return Surroundings(rows, ~np.isin(rows, members))


@dataclass(kw_only=True)
class KMeansSmote(BuiltIn):
    """SMOTE inside the clusters that a class dominates, most of all in the sparse ones.

    Douzas, Bacao and Last (2018), "Improving Imbalanced Learning Through a Heuristic Oversampling
    Method Based on k-means and SMOTE". A cluster counts if the class has ``min_share`` of its
    rows, and two or more. ``density_exponent`` defaults to the number of features.
    """

    n_clusters: int = 8
    k_neighbors: int = 5
    min_share: float = 0.5
    density_exponent: float | None = None

    def edits(self, task: Task) -> Iterator[Edit]:
        points = task.points()
        clusters, _ = cluster(points.matrix(), self.n_clusters, task.rng)
        cluster_sizes = np.bincount(clusters)
        for code, gain in task.growing():
            rows = task.rows(code)
            groups = [rows[clusters[rows] == number] for number in range(len(cluster_sizes))]
            groups = [
                group
                for group, size in zip(groups, cluster_sizes, strict=True)
                if len(group) >= max(2, self.min_share * size)
            ]
            sparsity = np.array([self._log_sparsity(task, group) for group in groups])
            if not np.isfinite(sparsity).any():
                because = f"is in a cluster where it has min_share={self.min_share} and rows differ"
                yield from plain_smote(task, code, self.k_neighbors, because=because)
                continue
            shares = task.spread(len(groups), gain, np.exp(sparsity - sparsity.max()))
            gains = np.sum([np.bincount(part, minlength=len(groups)) for part in shares], axis=0)
            for group, group_gain in zip(groups, gains, strict=True):
                k = min(self.k_neighbors, len(group) - 1)
                neighbors = nearest_neighbors(points, k, of=group, among=group, rng=task.rng).rows
                yield from interpolate(task, group, neighbors, int(group_gain))

    def _log_sparsity(self, task: Task, group: Ints) -> float:
        """The logarithm of (mean distance) ^ exponent / rows, which itself could overflow."""
        measured = group[:: -(-len(group) // _MEASURED_ROWS)]
        first, second = np.triu_indices(len(measured), 1)
        mean = np.sqrt(exact_distances(task.points(), measured[first], measured[second])).mean()
        exponent = len(task.features) if self.density_exponent is None else self.density_exponent
        return float(exponent * np.log(mean) - np.log(len(group))) if mean else -np.inf


@dataclass(kw_only=True)
class ProWSyn(BuiltIn):
    """Peel a class into levels by nearness to the others, and grow the outer levels most.

    Barua, Islam and Murase (2013), "ProWSyn: Proximity Weighted Synthetic Oversampling Technique
    for Imbalanced Data Set Learning". A new row lies between two random rows of one level, and
    each level's rows weigh ``exp(-theta)`` times those of the level before.
    """

    k_neighbors: int = 5
    levels: int = 5
    theta: float = 1.0

    def edits(self, task: Task) -> Iterator[Edit]:
        for code, gain in task.growing():
            rows = task.rows(code)
            nearest = class_neighbors(task, code, 1)
            if not nearest.size:
                yield from interpolate(task, rows, nearest, gain)
                continue
            level = self._levels(task, code)
            order, sizes = np.argsort(level, kind="stable"), np.bincount(level)
            first, size = (np.cumsum(sizes) - sizes)[level[order]], sizes[level[order]]
            for chosen in task.spread(len(rows), gain, np.exp(-self.theta * level[order])):
                hop = 1 + task.rng.integers(np.maximum(size[chosen] - 1, 1))
                partner = order[first[chosen] + (chosen - first[chosen] + hop) % size[chosen]]
                # A row that is alone in its level pairs with its nearest neighbor.
                others = np.where(size[chosen] > 1, rows[partner], nearest[order[chosen], 0])
                yield Blend(rows[order[chosen]], others, task.rng.random(len(chosen)))

    def _levels(self, task: Task, code: int) -> Ints:
        """Return each row's level, from 0 for those that the other classes have as neighbors."""
        left, foreign = task.rows(code), task.classes != code
        level = np.zeros(len(task.classes), np.int64)
        for _ in range(self.levels - 1):
            if len(left) <= self.k_neighbors:
                break
            reached = nearest_neighbors(
                task.points(), self.k_neighbors, of=foreign, among=left, rng=task.rng
            )
            left = np.setdiff1d(left, reached.rows)
            level[left] += 1
        return level[task.rows(code)]
