"""Rules between columns: one follows from others, is never above another, or is zero with one.

All are found alike. One column leads, and all others are tried against it, first on a few rows and
then on more. Those that hardly ever break the rule, and often do once shuffled, are tied to it.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask, Words
from imbalance_plugin.columns.rules.domains import ValueRule
from imbalance_plugin.columns.rules.evidence import (
    EXCEPTIONS,
    Evidence,
    Line,
    fingerprints,
    is_telling,
)

_STAGES = (16, 96, 512)
_FEWEST_ROWS, _GLANCED_ROWS = 8, 64
_REPEATING, _UNLIKE = 0.25, 0.3  # Shares of a leader's rows, and of the numbers in a pair.
_PAIRED_COLUMNS = 24
_MOST_LEVELS, _MOST_CONDITIONS = 8, 4000
_MOST_ORDERS = 200

Breaks = Callable[[slice, Floats, Ints], Mask]
"""Takes some of a leader's cases, the values that face them, and the columns that those are of."""


def _tied(
    evidence: Evidence,
    breaks: Breaks,
    facing: Ints,
    columns: Ints,
    *,
    shuffled: Ints | None = None,
    share: float = EXCEPTIONS,
) -> Ints:
    """Return the ``columns`` whose values in the ``facing`` rows keep a rule, and not by chance."""

    def count(rows: Ints, size: int) -> Ints:
        values = evidence.at(rows[:size], columns)
        return np.asarray(breaks(slice(size), values, columns).sum(axis=0, dtype=np.int32))

    total = len(facing)
    for size in (size for size in _STAGES if size < total):
        columns = columns[count(facing, size) <= 2 + 2 * share * size]
        if not len(columns):
            return columns
        shuffled = np.roll(facing, total // 2) if shuffled is None else shuffled
        if size > _STAGES[0]:
            columns = columns[count(shuffled, size) > 0]
    shuffled = np.roll(facing, total // 2) if shuffled is None else shuffled
    broken, tries = count(facing, total), len(evidence.names) ** 2
    tells = is_telling(broken, count(shuffled, total), total, tries)
    return np.asarray(columns[(broken <= share * total) & tells])


@dataclass(frozen=True)
class Dependence:
    """Rows that agree in the ``leaders`` agree in the ``follower``."""

    leaders: tuple[str, ...]
    follower: str


def dependences(
    evidence: Evidence, own: Mask, rules: Mapping[str, ValueRule], *, votes: bool
) -> Iterator[Dependence]:
    """Find the columns that follow from another, or from two with levels, in the ``own`` rows too.

    Only repeated values can tell, but for those that stand apart. What does not move can contradict
    nothing else that does not, unless ``votes`` choose each category on its own.
    """
    names, repeating = evidence.names, np.flatnonzero(evidence.repeats >= _FEWEST_ROWS)
    changing = repeating if votes else repeating[evidence.moves[repeating]]
    followed: dict[int, list[int]] = {}
    keys, has_levels = {}, evidence.has_levels.copy()
    for at in repeating.tolist():
        line, rule = evidence.lines[at], rules.get(names[at], ValueRule())
        keys[at] = np.unique(line, return_inverse=True)[1]
        keys[at][np.isnan(line) | np.isin(line, rule.apart)] = -1
        has_levels[at] |= rule.menu is not None
        columns = repeating if evidence.moves[at] else changing
        followed[at] = _followers(evidence, own, keys[at], columns[columns != at])
        yield from (Dependence((names[at],), names[each]) for each in followed[at])

    levelled = repeating[has_levels[repeating]] if len(changing) else changing
    richest = levelled[evidence.repeats[levelled].argsort(kind="stable")[:_PAIRED_COLUMNS]]
    for one, other in itertools.combinations(sorted(richest.tolist()), 2):
        if one not in followed[other] and other not in followed[one]:
            is_open = np.ones(len(names), bool)
            is_open[[one, other, *followed[one], *followed[other]]] = False
            key = np.where(keys[other] < 0, -1, keys[one] * len(evidence) + keys[other])
            for each in _followers(evidence, own, key, changing[is_open[changing]]):
                yield Dependence((names[one], names[other]), names[each])


def _followers(evidence: Evidence, own: Mask, key: Ints, columns: Ints) -> list[int]:
    """Return the ``columns`` in which rows with the same key agree. A negative key is none."""
    first, second = _agreeing_rows(key if len(columns) else key[:0])
    if len(first) < _FEWEST_ROWS:
        return []

    def differ(cases: slice, values: Floats, places: Ints) -> Mask:
        theirs = evidence.at(first[cases], places)
        return np.asarray((values < theirs) | (values > theirs))

    def differences(places: Ints) -> Mask:
        return differ(slice(None), evidence.at(second, places), places)

    # A row that is an exception differs from the row before it, and from the row after.
    found = _tied(evidence, differ, second, columns, share=2 * EXCEPTIONS)
    if not len(found):
        return []
    # A few near copies agree in most columns, and say nothing of the other rows.
    is_rare = len(first) < _REPEATING * np.count_nonzero(key >= 0)
    if is_rare and differences(np.flatnonzero(evidence.moves)).mean() < _UNLIKE:
        return []
    ours = own[first] | own[second]
    return list(found[differences(found)[ours].sum(axis=0) <= 2 * EXCEPTIONS * ours.sum()].tolist())


def _agreeing_rows(key: Ints) -> tuple[Ints, Ints]:
    """Pair each row with the next that has its key. The pairs keep the random order of the rows."""
    rows = np.flatnonzero(key >= 0)
    ordered = np.sort(key[rows] << 20 | rows)
    keys, rows = ordered >> 20, ordered & (2**20 - 1)
    agree, before = keys[1:] == keys[:-1], np.full(len(key), -1)
    before[rows[1:][agree]] = rows[:-1][agree]
    second = np.flatnonzero(before >= 0)[::-1]  # Late rows are of rare keys as often as any.
    return before[second], second


@dataclass(frozen=True)
class Combination:
    """These columns hold values that a real row holds together."""

    columns: tuple[str, ...]
    seen: Words = field(compare=False)

    @classmethod
    def of(cls, columns: Sequence[str], line: Line) -> Combination:
        return cls(tuple(columns), np.unique(fingerprints([line(name) for name in columns])))

    def keeps(self, line: Line) -> Mask:
        made = pl.Series(fingerprints([line(name) for name in self.columns]))
        return made.is_in(pl.Series(self.seen).implode()).to_numpy()


@dataclass(frozen=True)
class Order:
    """The first column is never above the second, nor equal to it if ``is_strict``."""

    columns: tuple[str, str]
    is_strict: bool = field(compare=False)

    def keeps(self, line: Line) -> Mask:
        low, high = map(line, self.columns)
        return np.asarray(~(low >= high if self.is_strict else low > high))


def orders(evidence: Evidence) -> list[Order]:
    """Find the pairs in order. A blend keeps it, but rounding, noise and other rules may not."""

    def is_above(line: Floats, cases: slice, values: Floats, _: Ints) -> Mask:
        return np.asarray(line[cases, None] > values)

    numbers, rows, found = np.flatnonzero(evidence.is_number), np.arange(len(evidence)), []
    first, moves = evidence.lines[numbers, :_GLANCED_ROWS].T.copy(), evidence.moves[numbers]
    for at, low in enumerate(numbers.tolist()):
        # Most pairs fail at a glance, which costs far less than a first stage.
        is_open = (first[:, at, None] > first).sum(axis=0, dtype=np.uint8) <= 3
        is_open &= (moves | moves[at]) & (numbers != low)
        if not is_open.any():
            continue
        line, columns = evidence.lines[low], numbers[is_open]
        for high in _tied(evidence, functools.partial(is_above, line), rows, columns).tolist():
            names = evidence.names[low], evidence.names[high]
            found.append(Order(names, not (line == evidence.lines[high]).any()))
        if len(found) >= _MOST_ORDERS:
            break
    return found


@dataclass(frozen=True)
class ZeroWith:
    """The ``follower`` is 0 wherever the ``leader`` holds this value, or None for null."""

    leader: str
    value: float | None
    follower: str

    def holds_in(self, line: Line) -> bool:
        leader = line(self.leader)
        values = line(self.follower)[
            np.isnan(leader) if self.value is None else leader == self.value
        ]
        return bool(np.count_nonzero(np.abs(values) > 0) <= EXCEPTIONS * len(values))


def zeros(evidence: Evidence) -> Iterator[ZeroWith]:
    """Find the columns that are zero wherever another is zero, null or at a common level."""

    def is_not_zero(_: slice, values: Floats, __: Ints) -> Mask:
        return np.asarray(np.abs(values) > 0)

    repeating = np.flatnonzero(evidence.moves & (evidence.repeats > 0))
    followers = repeating[(evidence.lines[repeating] == 0).sum(axis=1) >= _FEWEST_ROWS]
    levels = min(_MOST_LEVELS, _MOST_CONDITIONS // len(evidence.names) + 1)
    for at, line in enumerate(evidence.lines if len(followers) else ()):
        common = [0.0]
        if evidence.has_levels[at]:
            values, counts = np.unique(line[~np.isnan(line)], return_counts=True)
            common += values[np.argsort(-counts, kind="stable")[:levels]].tolist()
        for value in (None, *dict.fromkeys(common)):
            rows = np.flatnonzero(np.isnan(line) if value is None else line == value)
            if len(rows) >= _FEWEST_ROWS:
                columns, anywhere = followers[followers != at], np.arange(len(rows))
                for each in _tied(evidence, is_not_zero, rows, columns, shuffled=anywhere):
                    yield ZeroWith(evidence.names[at], value, evidence.names[each])
