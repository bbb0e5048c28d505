"""Stratified group split: keep each group whole, and give each part its share of each class.

Groups are identified by their hash. If two share one, they stay together, which leaks nothing.

The assignment is found by local search. Its cost is the squared difference between each part's
actual and wanted share, summed over the classes and the row count, plus a penalty for each class
that a part lacks. From a random start, a group moves to another part, or two groups swap, for as
long as that lowers the cost. Each round considers only a sample of the groups, so the work hardly
grows with their number.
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
from imbalance_plugin.split.ranked_groups import ranked_parts
from imbalance_plugin.split.request import SplitRequest
from imbalance_plugin.split.rules import Reader, Rule, lacks_id
from imbalance_plugin.split.sizes import CrossTable, Sizes
from imbalance_plugin.table.hashing import hashed
from imbalance_plugin.table.strata import changed
from imbalance_plugin.table.table import Table, merged

# Groups considered in one round. Each step compares all their pairs, so time grows with its square.
_POOL = 256
# The next three trade time for balance: the most rounds in a search, the rounds without a gain that
# end it, and the searches from different starts when all groups fit in one pool.
_ROUNDS = 200
_PATIENCE = 3
_RESTARTS = 4
_GOLDEN = (5**0.5 - 1) / 2  # The fractional part of the golden ratio.
# A squared gap in one class costs at most 1, so a missing class outweighs it, and an empty part
# outweighs thousands of missing classes.
_LACKING_CLASS, _EMPTY_PART = 10.0, 1e5


@dataclass(frozen=True)
class GroupValues:
    """A lookup table from each group's hash to a small number, such as its part."""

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
    """The `Rule` that gives each row the part of its group."""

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
    is_inferred: bool,
) -> tuple[ByGroup, CrossTable]:
    """Return the rule, and how many rows of each stratum it puts in each part.

    ``is_inferred`` says that we found the groups, and the user did not name them.
    """
    cells = merged(
        table.map_batches(functools.partial(_count, request, classes)), pl.col("len").sum()
    )
    grouped, ungrouped = (cells.filter(pl.col("ungrouped") == flag) for flag in (False, True))
    hashes, numbers = np.unique(grouped["group"].to_numpy(), return_inverse=True)
    ungrouped_strata = ungrouped["stratum"].to_numpy().repeat(ungrouped["len"].to_numpy())
    groups, strata = len(hashes) + len(ungrouped_strata), len(classes.strata)
    request.sizes.require(groups, "group")

    cell_groups = np.r_[numbers, np.arange(len(hashes), groups)]
    cell_strata = np.r_[grouped["stratum"].to_numpy(), ungrouped_strata]
    counts = np.r_[grouped["len"].to_numpy(), np.ones(len(ungrouped_strata), np.int64)]
    by_stratum = sparse.csr_array((counts, (cell_groups, cell_strata)), shape=(groups, strata))
    *pairs, names = classes.members
    membership = sparse.csr_array((np.ones(len(pairs[0])), pairs), shape=(strata, len(names)))
    is_class = np.array([name is not None for name in names], bool)
    by_class, rows = by_stratum @ membership, by_stratum.sum(axis=1)
    parts = None
    if is_inferred and request.key and request.sizes.count is None:
        parts = ranked_parts(by_class, rows, len(hashes), is_class, request.sizes)
    if parts is None:
        parts = balanced_parts(by_class, rows, is_class, request.sizes, rng)

    shape = (strata, len(request.sizes))
    placed = np.zeros(shape, np.int64)
    np.add.at(placed, (cell_strata, parts[cell_groups]), counts)
    values = GroupValues(request.group, request.own_seed, hashes, parts[: len(hashes)])
    quotas = cross_table(ungrouped_strata, parts[len(hashes) :], shape)
    return ByGroup(values, rule_for(quotas)), placed


def _count(request: SplitRequest, classes: Classes, batch: pl.DataFrame) -> pl.DataFrame:
    """Count the rows of a batch by group and stratum."""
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
    """Return each group's part, given its rows in each class (sparse) and its total ``rows``."""
    problem = _Problem(counts, rows, is_class, sizes)
    best = None
    for attempt in range(_RESTARTS if len(rows) <= _POOL else 2):
        # Among unequal parts, a greedy start would give the heavy groups to one of them.
        greedy = attempt == 1 and len(set(sizes.shares)) == 1
        search = _LocalSearch(problem, problem.start(rng, greedy))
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
    """The fixed data of the search.

    ``vectors`` has a row for each group: its share of each class, and last, its share of all rows.
    ``wanted`` has the same columns for each part, and ``penalties`` has the cost of a part that has
    nothing in a column. ``weights`` adds up each group's shares, so a group of a rare class is
    heavy.
    """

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
        self._block_size = min(len(rows), round(1 / self.shares[self.shares > 0].min()))
        self._cumulative_weights = self.weights.cumsum()

    def start(self, rng: np.random.Generator, greedy: bool) -> Ints:
        """Return a random first assignment, in which each part has its share of heavy groups.

        The groups are sorted by weight, and each block of consecutive ones is spread over the parts
        at random. With ``greedy``, the heaviest then go where they lower the cost most.
        """
        groups = len(self.weights)
        shuffled = rng.permutation(groups)
        order = shuffled[np.argsort(-self.weights[shuffled], kind="stable")]
        blocks = -(-groups // self._block_size)
        slots = rng.permuted(np.tile(np.arange(self._block_size), (blocks, 1)), axis=1)
        # The golden ratio spreads the blocks' offsets evenly, so that uneven shares add up.
        offsets = (rng.random() + np.arange(blocks) * _GOLDEN) % 1
        quantiles = ((slots + offsets[:, None]) / self._block_size).ravel()[:groups]
        parts = np.empty(groups, np.int64)
        parts[order] = self.shares.cumsum()[:-1].searchsorted(quantiles, side="right")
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
        heavy = self._cumulative_weights[:-1].searchsorted(
            rng.random(_POOL // 2) * self._cumulative_weights[-1]
        )
        return rng.permutation(np.union1d(heavy, rng.integers(groups, size=_POOL // 2)))


class _LocalSearch:
    """One assignment of groups to parts, and the local search that improves it.

    ``_gaps`` has each part's actual share minus its wanted share. ``_holders`` counts its groups
    that have each class.
    """

    # Products are sparse, never BLAS calls, whose last bits could vary with the thread count.

    def __init__(self, problem: _Problem, parts: Ints) -> None:
        self._problem = problem
        self.parts = parts
        groups = len(parts)
        current = sparse.csr_array(
            (np.ones(groups), (parts, np.arange(groups))), shape=(len(problem.shares), groups)
        )
        self._gaps = (current @ problem.vectors).toarray() - problem.wanted
        self._holders = (current @ problem.vectors.sign()).toarray()

    def cost(self) -> float:
        return float((self._gaps**2).sum() / 2 + self._problem.penalties[self._holders == 0].sum())

    def is_close(self) -> bool:
        """Return whether each part has its share of each class, to within a row or 0.01%."""
        lacks = self._problem.penalties[self._holders == 0].any()
        return not lacks and bool((abs(self._gaps) < self._problem.one_row.clip(1e-4)).all())

    def improve(self, pool: Ints) -> bool:
        """Make the best move or swap in the pool until none helps. Return whether any did."""
        vectors = self._problem.vectors[pool]
        present, dense = vectors.sign(), vectors.toarray()
        has, each = dense > 0, np.arange(len(pool))
        products = vectors @ dense.T
        least_gain = 1e-6 * self._problem.one_row.min() ** 2
        for step in range(8 * _POOL):  # Only a guard: each step lowers the cost.
            current = self.parts[pool]
            gradient = vectors @ self._gaps.T
            moves = gradient - gradient[each, current, None] + products.diagonal()[:, None]
            losses = (self._problem.penalties * (self._holders == 1))[current] * has
            gains = present @ (self._problem.penalties * (self._holders == 0)).T
            moves += losses.sum(axis=1)[:, None] - gains
            moves[each, current] = np.inf
            group, part = divmod(int(moves.argmin()), moves.shape[1])
            changes = [(group, part)]
            if moves[group, part] > -least_gain:
                swaps = moves[:, current] - products
                if losses.any():  # No class is lost if the other group brings it back.
                    swaps -= present @ losses.T
                swaps = swaps + swaps.T
                first, second = divmod(int(swaps.argmin()), len(pool))
                if swaps[first, second] > -least_gain:
                    return step > 0
                changes = [(first, current[second]), (second, current[first])]
            for group, part in changes:
                self._move(pool[group], dense[group], part)
        return True

    def _move(self, group: int, vector: Floats, part: int) -> None:
        for where, sign in ((self.parts[group], -1), (part, 1)):
            self._gaps[where] += sign * vector
            self._holders[where] += sign * (vector > 0)
        self.parts[group] = part
