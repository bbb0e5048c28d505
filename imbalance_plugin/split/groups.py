"""Keep each group whole, while each part gets its share of each class and of all rows.

A group is known by its hash. Should two groups share one, they stay together, which leaks nothing.

The cost is the squared gap between the share that a part has and the one that it should have,
summed over the classes and the row count, plus a penalty for each class that a part lacks. From a
random start, groups move or trade places while that lowers the cost. Only a sample of the groups
is weighed at a time, so the work hardly grows with their number.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from imbalance_plugin.arrays import Floats, Ints, Mask, Words
from imbalance_plugin.split.classes import Classes, cross_table
from imbalance_plugin.split.request import SplitRequest
from imbalance_plugin.split.rules import Reader, Rule, lacks_id
from imbalance_plugin.split.sizes import CrossTable, Sizes
from imbalance_plugin.table.hashing import hashed
from imbalance_plugin.table.strata import changed
from imbalance_plugin.table.table import Table, merged

_POOL = 256
_ROUNDS = 200
_PATIENCE = 3
_RESTARTS = 4
_GOLDEN = (5**0.5 - 1) / 2
_LACKING_CLASS, _EMPTY_PART = 10.0, 1e5


@dataclass(frozen=True)
class GroupValues:
    """A small number for each group, such as its part."""

    group: tuple[str, ...]
    seed: int
    hashes: Words
    values: Ints

    def look_up(self, batch: pl.DataFrame) -> Ints:
        """Return the value of each row's group, which must not be null."""
        hashes = hashed(batch, self.group, self.seed)
        # Hashes are spread evenly, so their first bits lead almost straight to their place.
        places: Ints = self._firsts[hashes >> self._shift]
        unfound = np.arange(len(hashes))
        while len(unfound):
            if places[unfound].max() >= len(self.hashes):
                raise changed()
            found, wanted = self.hashes[places[unfound]], hashes[unfound]
            if (found > wanted).any():
                raise changed()
            unfound = unfound[found < wanted]
            places[unfound] += 1
        return self.values[places]

    @property
    def _shift(self) -> int:
        return 63 - len(self.hashes).bit_length()

    @functools.cached_property
    def _firsts(self) -> Ints:
        prefixes = np.arange(2 ** (64 - self._shift), dtype=np.uint64)
        return self.hashes.searchsorted(prefixes << self._shift)


@dataclass(frozen=True)
class ByGroup:
    parts: GroupValues
    ungrouped: Rule
    """Places the rows whose group is null."""

    def reader(self) -> Reader:
        return functools.partial(self._parts, self.ungrouped.reader())

    def _parts(self, place_ungrouped: Reader, batch: pl.DataFrame) -> Ints:
        ungrouped = lacks_id(batch, self.parts.group)
        if not ungrouped.any():
            return self.parts.look_up(batch)
        parts = np.empty(batch.height, self.parts.values.dtype)
        parts[~ungrouped] = self.parts.look_up(batch.filter(~ungrouped))
        parts[ungrouped] = place_ungrouped(batch.filter(ungrouped))
        return parts


def by_group(
    table: Table,
    request: SplitRequest,
    classes: Classes,
    rng: np.random.Generator,
    rule_for: Callable[[CrossTable], Rule],
) -> tuple[ByGroup, CrossTable]:
    """Return the rule, and how many rows of each stratum it puts in each part."""
    cells = merged(
        table.map_batches(functools.partial(_count, request, classes)), pl.col("len").sum()
    )
    grouped, ungrouped = (cells.filter(pl.col("ungrouped") == flag) for flag in (False, True))
    hashes, numbers = np.unique(grouped["group"].to_numpy(), return_inverse=True)
    ungrouped_strata = ungrouped["stratum"].to_numpy().repeat(ungrouped["len"].to_numpy())
    groups, strata = len(hashes) + len(ungrouped_strata), len(classes.strata)
    request.sizes.require(groups, "group")

    owners = np.r_[numbers, np.arange(len(hashes), groups)]
    kinds = np.r_[grouped["stratum"].to_numpy(), ungrouped_strata]
    counts = np.r_[grouped["len"].to_numpy(), np.ones(len(ungrouped_strata), np.int64)]
    by_stratum = sparse.csr_array((counts, (owners, kinds)), shape=(groups, strata))
    *pairs, names = classes.members
    membership = sparse.csr_array((np.ones(len(pairs[0])), pairs), shape=(strata, len(names)))
    is_class = np.array([name is not None for name in names], bool)
    parts = balanced_parts(
        by_stratum @ membership, by_stratum.sum(axis=1), is_class, request.sizes, rng
    )

    shape = (strata, len(request.sizes))
    placed = np.zeros(shape, np.int64)
    np.add.at(placed, (kinds, parts[owners]), counts)
    values = GroupValues(request.group, request.own_seed, hashes, parts[: len(hashes)])
    quotas = cross_table(ungrouped_strata, parts[len(hashes) :], shape)
    return ByGroup(values, rule_for(quotas)), placed


def _count(request: SplitRequest, classes: Classes, batch: pl.DataFrame) -> pl.DataFrame:
    rows = pl.DataFrame(
        {
            "group": hashed(batch, request.group, request.own_seed),
            "stratum": classes.codes(batch),
            "ungrouped": lacks_id(batch, request.group),
        }
    )
    return rows.group_by(rows.columns).agg(pl.len().cast(pl.Int64))


def balanced_parts(
    counts: Any, rows: Ints, is_class: Mask, sizes: Sizes, rng: np.random.Generator
) -> Ints:
    """Return each group's part, given a sparse table of its rows in each class, and its size."""
    problem = _Problem(counts, rows, is_class, sizes)
    best = None
    for attempt in range(_RESTARTS if len(rows) <= _POOL else 2):
        # Among unequal parts, a greedy start would give the heavy groups to one of them.
        greedy = attempt == 1 and len(set(sizes.shares)) == 1
        search = _Search(problem, problem.start(rng, greedy))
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
        self._hand = min(len(rows), round(1 / self.shares[self.shares > 0].min()))
        self._reach = self.weights.cumsum()

    def start(self, rng: np.random.Generator, greedy: bool) -> Ints:
        """Deal the groups from the heaviest down, so that each part gets its share of each kind.

        If greedy, the heaviest then go where they fit best.
        """
        groups = len(self.weights)
        shuffled = rng.permutation(groups)
        order = shuffled[np.argsort(-self.weights[shuffled], kind="stable")]
        hands = -(-groups // self._hand)
        seats = rng.permuted(np.tile(np.arange(self._hand), (hands, 1)), axis=1)
        # The golden ratio spreads the hands' offsets evenly, so that odd shares add up.
        offsets = (rng.random() + np.arange(hands) * _GOLDEN) % 1
        spots = ((seats + offsets[:, None]) / self._hand).ravel()[:groups]
        parts = np.empty(groups, np.int64)
        parts[order] = self.shares.cumsum()[:-1].searchsorted(spots, side="right")
        if greedy:
            heaviest = order[: 4 * _POOL]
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
