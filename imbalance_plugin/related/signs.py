"""Tell an entity, such as a patient or a machine, from a category that predicts the label.

The labels agree within the values of both. Only an entity also shows in the table's layout, which
is judged from pairs of rows in one group. On real tables, each sign alone shows a third to a half
of the entities, and seldom shows where the rows are independent.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from imbalance_plugin.arrays import Array, Floats, Ints
from imbalance_plugin.related.samples import CodedSample, group_sizes, has_fractions
from imbalance_plugin.table.names import series
from imbalance_plugin.table.ordering import stable_order

_MOST_PAIRS, _MOST_COLUMNS = 2**13, 200  # These only bound the time.
# Two columns form a key if chance would repeat a pair of their values 10 times or more, and they
# repeat a twentieth as often. Chance gives that less than once in 2,000 columns (Poisson).
_EXPECTED_REPEATS, _MOST_OF_EXPECTED = 10, 1 / 20
# A column is an attribute if the group explains this much of its variance. Two are needed, since a
# category often has one, as a product has its price.
_EXPLAINED, _ATTRIBUTES = 0.6, 2
# A column follows the groups' own values smoothly if neighboring groups differ in it by less than
# this share of what any two groups do. Of five equal bands, neighbors are 1 apart, and any two
# have a mean squared distance of 4, which gives 0.25.
_SMOOTH = 0.35
# A judgement: a column is evidence only if it differs in this many pairs of neighboring groups.
_FEW_PAIRS = 10
# Rows are sorted if they form at most twice as many runs as groups, as two appended files do.
_RUNS_A_GROUP = 2


@dataclass(frozen=True)
class Signs:
    """The signs that groups are entities.

    ``key`` is a column that forms a unique key with the group, as a visit number does with a
    patient. ``attributes`` are the columns that are nearly constant within a group. ``is_sorted``
    says whether each group's rows are adjacent.
    """

    key: str | None
    attributes: list[str]
    is_sorted: bool

    def clauses(self, *, order_is_evidence: bool) -> list[str]:
        """Return each sign that the groups show, in words."""
        found = []
        if self.key is not None:
            found.append(f"it forms a key with {self.key!r}")
        if len(self.attributes) >= _ATTRIBUTES:
            first, second, *_ = self.attributes
            found.append(f"its rows are alike in {first!r} and {second!r}")
        if self.is_sorted and order_is_evidence:
            found.append("the rows are sorted by it")
        return found


def signs_of(sample: CodedSample, groups: Ints, column: str) -> Signs:
    """Look for the signs of an entity in groups that are numbered in the order of their values."""
    others = np.array([at for at, name in enumerate(sample.names) if name != column], int)
    others = others[sample.levels[others] > 1][:_MOST_COLUMNS]
    names = [sample.names[at] for at in others]
    rows, *partners = _pairs(sample, groups)
    own = sample.ranks.take(rows, axis=0)
    within, adjacent, random = (_differences(sample, others, own, each) for each in partners)

    repeats, by_chance = (len(rows) - each.unequal for each in (within, random))
    is_key = (by_chance >= _EXPECTED_REPEATS) & (repeats <= _MOST_OF_EXPECTED * by_chance)
    key = names[np.argmax(by_chance * is_key)] if is_key.any() else None

    explained = _explained(within, adjacent, random)
    if has_fractions(series(sample.rows, column)):
        # A score that is computed from other columns makes those constant, and is no entity.
        explained[within.unequal / len(rows) < 1 - _EXPLAINED] = 0
    attributes = [names[at] for at in np.argsort(-explained) if explained[at] >= _EXPLAINED]
    return Signs(key, attributes, _is_sorted(groups))


def pairs_within(sample: CodedSample, groups: Ints) -> Ints:
    """Return random pairs of rows that share a group, as row numbers of shape (2, pairs)."""
    return np.array(_pairs(sample, groups)[:2])


def _pairs(sample: CodedSample, groups: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Return some rows, and three partners of each: in its group, in the next one, and anywhere."""
    places = sample.shuffled[groups[sample.shuffled] >= 0]
    ordered = places[stable_order(groups[places])]
    sizes = group_sizes(groups)
    sizes = sizes[sizes > 0]
    starts, numbers = sizes.cumsum() - sizes, np.arange(len(sizes)).repeat(sizes)
    firsts = np.flatnonzero(numbers[1:] == numbers[:-1])
    firsts = firsts[:: len(firsts) // _MOST_PAIRS + 1]
    # The next group's row at the same offset, so that no one row stands for that group. The last
    # group takes the one before it.
    own = numbers[firsts]
    following = np.where(own + 1 < len(sizes), own + 1, own - 1)
    in_next = starts[following] + (firsts - starts[own]) % sizes[following]
    return ordered[firsts], ordered[firsts + 1], ordered[in_next], places[: len(firsts)]


class _Differences(NamedTuple):
    """For each column, the number of pairs of rows that are ``unequal``, and their mean distance.

    The distance of two numbers is the squared difference of their ranks. Other values are 0 or 1
    apart.
    """

    unequal: Ints
    distance: Floats


def _differences(sample: CodedSample, columns: Ints, own: Array, partners: Ints) -> _Differences:
    """Compare the ranks of some rows, their ``own``, with those of their partners."""
    steps = sample.ranks.take(partners, axis=0) - own
    squares = np.einsum("ij,ij->j", steps, steps, dtype=np.float64) / len(sample) ** 2
    unequal = (steps != 0).sum(axis=0)
    distance = np.where(sample.is_number, squares, unequal) / len(steps)
    return _Differences(unequal[columns], distance[columns])


def _explained(within: _Differences, adjacent: _Differences, random: _Differences) -> Floats:
    """Return the share of each column's variance that the rows of a group have in common.

    What follows smoothly from the group's own value, as a band does from an amount, counts as none.
    """
    inside, beside, anywhere = within.distance, adjacent.distance, random.distance
    is_smooth = beside - inside < _SMOOTH * (anywhere - inside)
    explained = 1 - inside / np.maximum(anywhere, 1e-12)
    return np.asarray(np.where(is_smooth | (adjacent.unequal < _FEW_PAIRS), 0, explained))


def _is_sorted(groups: Ints) -> bool:
    """Return whether the rows of each group lie next to each other."""
    known = groups[groups >= 0]
    runs, count = 1 + np.count_nonzero(np.diff(known)), np.count_nonzero(np.bincount(known))
    # Where groups hardly repeat, any order has few runs, so most repeats must be adjacent too.
    return bool(runs <= _RUNS_A_GROUP * count and len(known) - runs >= (len(known) - count) / 2)
