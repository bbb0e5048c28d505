"""Tell an entity, such as a patient or a machine, from a category that predicts the label.

The labels agree within the values of both. Only an entity also shows in the table's layout, which
is judged from pairs of rows in one group. On real tables, each sign alone shows a third to a half
of the entities, and seldom shows where the rows are independent.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.related.samples import CodedSample, has_fractions
from imbalance_plugin.table.names import series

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
    names, codes = [sample.names[at] for at in others], sample.codes[others]
    within, adjacent, random = _pairs(sample, groups)

    def differing(pairs: Ints) -> Floats:
        return np.asarray((codes[:, pairs[0]] != codes[:, pairs[1]]).mean(axis=1))

    repeats, by_chance = ((1 - differing(each)) * within.shape[1] for each in (within, random))
    is_key = (by_chance >= _EXPECTED_REPEATS) & (repeats <= _MOST_OF_EXPECTED * by_chance)
    key = names[np.argmax(by_chance * is_key)] if is_key.any() else None

    explained = _explained(sample, others, within, adjacent, random)
    if has_fractions(series(sample.rows, column)):
        # A score that is computed from other columns makes those constant, and is no entity.
        explained[differing(within) < 1 - _EXPLAINED] = 0
    attributes = [names[at] for at in np.argsort(-explained) if explained[at] >= _EXPLAINED]
    return Signs(key, attributes, _is_sorted(groups))


def pairs_within(sample: CodedSample, groups: Ints) -> Ints:
    """Return random pairs of rows that share a group, as row numbers of shape (2, pairs)."""
    return _pairs(sample, groups)[0]


def _pairs(sample: CodedSample, groups: Ints) -> tuple[Ints, Ints, Ints]:
    """Pair rows with one of their own group, with one of the next group, and with any row."""
    places = sample.shuffled[groups[sample.shuffled] >= 0]
    ordered = places[groups[places].argsort(kind="stable")]
    own = groups[ordered]
    firsts = np.flatnonzero(own[1:] == own[:-1])
    firsts = firsts[:: len(firsts) // _MOST_PAIRS + 1]
    # The next group's row at the same offset, so that no one row stands for that group. The last
    # group takes the one before it.
    starts, ends = (own.searchsorted(own[firsts], side) for side in ("left", "right"))
    following = own.searchsorted(own[np.where(ends < len(own), ends, starts - 1)])
    lengths = own.searchsorted(own[following], "right") - following
    in_next = following + (firsts - starts) % lengths
    return (
        np.array([ordered[firsts], ordered[firsts + 1]]),
        np.array([ordered[firsts], ordered[in_next]]),
        np.array([ordered[firsts], places[: len(firsts)]]),
    )


def _explained(
    sample: CodedSample, columns: Ints, within: Ints, adjacent: Ints, random: Ints
) -> Floats:
    """Return the share of each column's variance that the rows of a group have in common.

    What follows smoothly from the group's own value, as a band does from an amount, counts as none.
    """
    codes, ranks, is_number = (
        sample.codes[columns],
        sample.ranks(columns),
        sample.is_number[columns],
    )

    def distances(pairs: Ints) -> tuple[Floats, Floats]:
        differ = codes[:, pairs[0]] != codes[:, pairs[1]]
        squares = (ranks[:, pairs[0]] - ranks[:, pairs[1]]) ** 2
        return np.where(is_number, squares.mean(axis=1), differ.mean(axis=1)), differ.sum(axis=1)

    (inside, _), (beside, unequal_pairs), (anywhere, _) = map(distances, (within, adjacent, random))
    is_smooth = beside - inside < _SMOOTH * (anywhere - inside)
    explained = 1 - inside / np.maximum(anywhere, 1e-12)
    return np.asarray(np.where(is_smooth | (unequal_pairs < _FEW_PAIRS), 0, explained))


def _is_sorted(groups: Ints) -> bool:
    """Return whether the rows of each group lie next to each other."""
    known = groups[groups >= 0]
    runs, count = 1 + np.count_nonzero(np.diff(known)), np.count_nonzero(np.bincount(known))
    # Where groups hardly repeat, any order has few runs, so most repeats must be adjacent too.
    return bool(runs <= _RUNS_A_GROUP * count and len(known) - runs >= (len(known) - count) / 2)
