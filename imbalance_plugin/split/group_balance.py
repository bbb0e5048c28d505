"""Share out whole groups so that each part gets its share of each class, and of all rows.

The cost is the squared gap between the share that a part has and the one that it should have,
summed over the classes and the row count, plus a penalty for each class that a part lacks. From a
random start, groups move or trade places while that lowers the cost. Only a sample of the groups
is weighed at a time, so the work hardly grows with their number.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.split.sizes import Sizes

_POOL = 256
_ROUNDS = 200
_PATIENCE = 3
_RESTARTS = 4
_LACKING_CLASS, _EMPTY_PART = 10.0, 1e5


def balanced_parts(
    counts: Any, rows: Ints, is_class: Mask, sizes: Sizes, rng: np.random.Generator
) -> Ints:
    """Return each group's part, given a sparse table of its rows in each class, and its size."""
    problem = _Problem(counts, rows, is_class, sizes)
    best = None
    for attempt in range(_RESTARTS if len(rows) <= _POOL else 2):
        search = _Search(problem, problem.start(rng, greedy=attempt == 1))
        idle = 0
        for _ in range(_ROUNDS):
            idle = 0 if search.improve(problem.pool(rng)) else idle + 1
            if idle == _PATIENCE or len(rows) <= _POOL:
                break
        if best is None or search.cost() < best.cost():
            best = search
        if best.is_close():
            break
    assert best is not None
    return best.parts.astype(np.min_scalar_type(len(sizes)))


class _Problem:
    """Each group as a vector: its share of each class, and lastly of all rows."""

    def __init__(self, counts: Any, rows: Ints, is_class: Mask, sizes: Sizes) -> None:
        table = sparse.hstack([counts, sparse.csr_array(rows[:, None])], format="csr")
        self.one_row = 1 / table.sum(axis=0)
        if sizes.count is not None:  # A row count was asked for, so it outweighs the classes.
            self.one_row[-1] = 10 * self.one_row.max()
        self.vectors = table @ sparse.diags_array(self.one_row)
        self.shares = np.array(sizes.shares, float)
        self.wanted = np.outer(self.shares, self.vectors.sum(axis=0))
        self.penalties = np.outer(sizes.priorities, np.r_[is_class * _LACKING_CLASS, _EMPTY_PART])
        self.penalties[:, -1] *= max(1, self.one_row[-1] * rows.sum()) ** 2
        self.weights = (counts @ self.one_row[:-1]) + rows / rows.sum()
        self._reach = self.weights.cumsum()

    def start(self, rng: np.random.Generator, greedy: bool) -> Ints:
        """Deal the groups at random. If greedy, then place the heaviest where they fit best."""
        groups = len(self.weights)
        spots = (rng.permutation(groups) + rng.random()) / groups
        parts = self.shares.cumsum()[:-1].searchsorted(spots, side="right")
        if greedy:
            heaviest = np.argsort(-self.weights, kind="stable")[: 4 * _POOL]
            gaps, order = -self.wanted, rng.permutation(len(self.shares))
            for group, vector in zip(heaviest, self.vectors[heaviest].toarray(), strict=True):
                parts[group] = order[(gaps * vector).sum(axis=1)[order].argmin()]
                gaps[parts[group]] += vector
        return parts

    def pool(self, rng: np.random.Generator) -> Ints:
        """Sample groups: half by weight, which finds the rare classes, and half evenly."""
        groups = len(self.weights)
        if groups <= _POOL:
            return rng.permutation(groups)
        heavy = self._reach[:-1].searchsorted(rng.random(_POOL // 2) * self._reach[-1])
        return rng.permutation(np.union1d(heavy, rng.integers(groups, size=_POOL // 2)))


class _Search:
    # Products are sparse, never BLAS calls, whose last bits could vary with the thread count.

    def __init__(self, problem: _Problem, parts: Ints) -> None:
        self._problem = problem
        self.parts = parts
        groups = len(parts)
        homes = sparse.csr_array(
            (np.ones(groups), (parts, np.arange(groups))), shape=(len(problem.shares), groups)
        )
        self._gaps = (homes @ problem.vectors).toarray() - problem.wanted
        self._holders = (homes @ problem.vectors.sign()).toarray()

    def cost(self) -> float:
        return float((self._gaps**2).sum() / 2 + self._problem.penalties[self._holders == 0].sum())

    def is_close(self) -> bool:
        """Tell whether each part has each class, to within a row or a hundredth of a percent."""
        lacks = self._problem.penalties[self._holders == 0].any()
        return not lacks and bool((abs(self._gaps) < self._problem.one_row.clip(1e-4)).all())

    def improve(self, pool: Ints) -> bool:
        """Make the best move or trade among these groups until none helps. Tell if any did."""
        vectors = self._problem.vectors[pool]
        present, dense = vectors.sign(), vectors.toarray()
        has, each = dense > 0, np.arange(len(pool))
        products = vectors @ dense.T
        least_gain = 1e-6 * self._problem.one_row.min() ** 2
        for step in range(8 * _POOL):
            homes = self.parts[pool]
            pull = vectors @ self._gaps.T
            moves = pull - pull[each, homes, None] + products.diagonal()[:, None]
            losses = (self._problem.penalties * (self._holders == 1))[homes] * has
            gains = present @ (self._problem.penalties * (self._holders == 0)).T
            moves += losses.sum(axis=1)[:, None] - gains
            moves[each, homes] = np.inf
            group, part = divmod(int(moves.argmin()), moves.shape[1])
            changes = [(group, part)]
            if moves[group, part] > -least_gain:
                trades = moves[:, homes] - products
                if losses.any():  # No class is lost if the other group brings it back.
                    trades -= present @ losses.T
                trades = trades + trades.T
                first, second = divmod(int(trades.argmin()), len(pool))
                if trades[first, second] > -least_gain:
                    return step > 0
                changes = [(first, homes[second]), (second, homes[first])]
            for group, part in changes:
                self._move(pool[group], dense[group], part)
        return True

    def _move(self, group: int, vector: Floats, part: int) -> None:
        for where, sign in ((self.parts[group], -1), (part, 1)):
            self._gaps[where] += sign * vector
            self._holders[where] += sign * (vector > 0)
        self.parts[group] = part
