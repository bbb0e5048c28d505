"""Discover functional dependencies, inequalities and conditional zeros between columns.

- A *functional dependency*: rows with the same origin and destination have the same distance.
- An *inequality*: debt is never above assets.
- A *conditional zero*: the balance is 0 wherever the customer has no card.

All three are approximate, in that a small share of rows may violate them, and all are found in the
same way. One column is fixed, and every other is tested against it, first on a few rows and then on
more. A candidate passes if it is seldom violated, and is violated far more often once the rows are
shuffled, as in a permutation test.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.rules.domains import Domain, is_ordinary
from imbalance_plugin.columns.rules.evidence import (
    MAX_VIOLATIONS,
    MIN_SUPPORT,
    SCREENING_ROWS,
    ColumnGetter,
    Evidence,
    is_significant,
    row_hashes,
    tally,
)

# Candidates are screened on this many rows in turn, to save time. Most fail on the first few.
_STAGES = (16, 96, 512)
# A determinant repeats rarely if under a quarter of its rows share a value. Such repeats are taken
# for near duplicates if they differ in under 30% of their numbers. Both are set by judgment.
_RARE_REPEATS, _NEAR_DUPLICATES = 0.25, 0.3
# These bound the time on a wide table. They limit the columns that are paired as determinants, the
# levels that are tried as conditions in one column and in all, and the inequalities that are kept.
_PAIRED_COLUMNS = 24
_MAX_LEVELS, _MAX_CONDITIONS = 8, 4000
_MAX_INEQUALITIES = 200

Violations = Callable[[slice, Floats, Ints], Mask]
"""Marks the cells that violate a rule.

It takes a slice of the tested rows, the candidates' values in them, and the candidates' indices.
"""


def _passing_columns(
    evidence: Evidence,
    violations: Violations,
    rows: Ints,
    columns: Ints,
    *,
    shuffled: Ints | None = None,
    share: float = MAX_VIOLATIONS,
) -> Ints:
    """Return the candidate ``columns`` that satisfy a rule in these ``rows``, and not by chance.

    At most a ``share`` of the rows may violate it. The ``shuffled`` rows show what chance would
    give. By default they are the same rows, rotated by half.
    """

    def count(tested: Ints, size: int) -> Ints:
        values = evidence.at(tested[:size], columns)
        return np.asarray(violations(slice(size), values, columns).sum(axis=0, dtype=np.int32))

    def by_chance(size: int) -> Ints:
        if shuffled is not None:
            return count(shuffled, size)
        return count(np.concatenate([rows[-(total // 2) :][:size], rows[:size]]), size)

    total = len(rows)
    for size in (size for size in _STAGES if size < total):
        # Allow twice the share and two more, so that a true rule seldom fails by bad luck.
        columns = columns[count(rows, size) <= 2 + 2 * share * size]
        if size > _STAGES[0] and len(columns):
            columns = columns[by_chance(size) > 0]
        if not len(columns):
            return columns
    violated = count(rows, total)
    is_rare = violated <= share * total
    if not len(columns := columns[is_rare]):
        return columns
    tries = len(evidence.names) ** 2
    return np.asarray(columns[is_significant(violated[is_rare], by_chance(total), total, tries)])


@dataclass(frozen=True)
class FunctionalDependency:
    """Rows that agree in the ``determinant`` columns also agree in the ``dependent`` column."""

    determinant: tuple[str, ...]
    dependent: str


def functional_dependencies(
    evidence: Evidence, in_class: Mask, domains: Mapping[str, Domain], *, votes: bool
) -> Iterator[FunctionalDependency]:
    """Yield the dependencies whose determinant is one column, or two columns that have levels.

    Each must also hold in the rows that are ``in_class``. Only repeated values are evidence, and
    point masses are not. Columns that are not interpolated all come from one parent, so
    dependencies among them cannot be violated and are skipped, unless each category is chosen by
    ``votes``.
    """
    names, repeating = evidence.names, np.flatnonzero(evidence.repeats >= MIN_SUPPORT)
    changing = repeating if votes else repeating[evidence.is_interpolated[repeating]]
    dependents: dict[int, list[int]] = {}
    keys, has_levels = {}, evidence.has_levels.copy()
    for at in repeating.tolist():
        column, domain = evidence.values[at], domains.get(names[at], Domain())
        keys[at] = np.unique(column, return_inverse=True)[1]
        keys[at][~is_ordinary(column, domain.point_masses)] = -1
        has_levels[at] |= domain.closed_set is not None
        columns = repeating if evidence.is_interpolated[at] else changing
        dependents[at] = _dependents(evidence, in_class, keys[at], columns[columns != at])
        yield from (FunctionalDependency((names[at],), names[each]) for each in dependents[at])

    with_levels = repeating[has_levels[repeating]] if len(changing) else changing
    most_levels_first = with_levels[evidence.repeats[with_levels].argsort(kind="stable")]
    paired = sorted(most_levels_first[:_PAIRED_COLUMNS].tolist())
    for one, other in itertools.combinations(paired, 2):
        if one not in dependents[other] and other not in dependents[one]:
            is_candidate = np.ones(len(names), bool)
            is_candidate[[one, other, *dependents[one], *dependents[other]]] = False
            key = np.where(keys[other] < 0, -1, keys[one] * len(evidence) + keys[other])
            for each in _dependents(evidence, in_class, key, changing[is_candidate[changing]]):
                yield FunctionalDependency((names[one], names[other]), names[each])


def _dependents(evidence: Evidence, in_class: Mask, key: Ints, columns: Ints) -> list[int]:
    """Return the ``columns`` in which rows with the same key agree. A negative key is missing."""
    first, second = _agreeing_rows(key if len(columns) else key[:0])
    if len(first) < MIN_SUPPORT:
        return []
    # Shuffling cannot make a nearly constant column differ often, as a row is in two pairs at most.
    most_differences, tries = 2 * evidence.off_median[columns], len(evidence.names) ** 2
    columns = columns[is_significant(0, most_differences, len(first), tries)]

    def differ(cases: slice, values: Floats, places: Ints) -> Mask:
        partners = evidence.at(first[cases], places)
        return np.asarray((values < partners) | (values > partners))

    def differences(places: Ints) -> Mask:
        return differ(slice(None), evidence.at(second, places), places)

    # One exceptional row spoils two pairs, so twice the usual share may differ.
    found = _passing_columns(evidence, differ, second, columns, share=2 * MAX_VIOLATIONS)
    if not len(found):
        return []
    # A few near duplicates agree in most columns, which says nothing about the other rows.
    is_rare = len(first) < _RARE_REPEATS * np.count_nonzero(key >= 0)
    numbers = np.flatnonzero(evidence.is_interpolated)
    if is_rare and len(numbers) and differences(numbers).mean() < _NEAR_DUPLICATES:
        return []
    of_class = in_class[first] | in_class[second]
    violated = differences(found)[of_class].sum(axis=0)
    return list(found[violated <= 2 * MAX_VIOLATIONS * of_class.sum()].tolist())


def _agreeing_rows(key: Ints) -> tuple[Ints, Ints]:
    """Pair each row with the next that has its key. The pairs keep the random order of the rows."""
    rows = np.flatnonzero(key >= 0)
    # Sort by key and then by row, in one integer. A sample has fewer than 2**20 rows.
    ordered = np.sort(key[rows] << 20 | rows)
    keys, rows = ordered >> 20, ordered & (2**20 - 1)
    agree, before = keys[1:] == keys[:-1], np.full(len(key), -1)
    before[rows[1:][agree]] = rows[:-1][agree]
    second = np.flatnonzero(before >= 0)[::-1]  # Reversed, as the first pairs favor common keys.
    return before[second], second


@dataclass(frozen=True)
class SeenCombination:
    """The constraint that these columns hold a combination of values that a sampled row has.

    This is how a functional dependency is enforced. ``seen`` has the hashes of those combinations.
    """

    columns: tuple[str, ...]
    seen: pl.Series = field(compare=False)

    @classmethod
    def of(cls, columns: Sequence[str], column: ColumnGetter) -> SeenCombination:
        hashes = pl.Series(row_hashes([column(name) for name in columns]))
        return cls(tuple(columns), hashes.unique())

    def holds(self, column: ColumnGetter) -> Mask:
        made = pl.Series(row_hashes([column(name) for name in self.columns]))
        return made.is_in(self.seen.implode()).to_numpy()


@dataclass(frozen=True)
class Inequality:
    """The first column is never above the second, nor equal to it if ``is_strict``."""

    columns: tuple[str, str]
    is_strict: bool = field(compare=False)

    def holds(self, column: ColumnGetter) -> Mask:
        low, high = map(column, self.columns)
        return np.asarray(~(low >= high if self.is_strict else low > high))


def inequalities(evidence: Evidence) -> list[Inequality]:
    """Find the pairs of columns in which one is never above the other.

    Linear interpolation preserves an inequality, but rounding, noise and other repairs may not.
    """

    def is_above(column: Floats, cases: slice, values: Floats, _: Ints) -> Mask:
        return np.asarray(column[cases, None] > values)

    numbers, rows, found = np.flatnonzero(evidence.is_number), np.arange(len(evidence)), []
    first = evidence.values[numbers, :SCREENING_ROWS].T.copy()
    is_interpolated = evidence.is_interpolated[numbers]
    for at, low in enumerate(numbers.tolist()):
        # Screen all pairs at once, which is far cheaper than a first stage for each. The
        # limit of 3 is what `_passing_columns` would allow on this many rows.
        is_candidate = (first[:, at, None] > first).sum(axis=0, dtype=np.uint8) <= 3
        is_candidate &= (is_interpolated | is_interpolated[at]) & (numbers != low)
        if not is_candidate.any():
            continue
        column, columns = evidence.values[low], numbers[is_candidate]
        violations = functools.partial(is_above, column)
        for high in _passing_columns(evidence, violations, rows, columns).tolist():
            names = evidence.names[low], evidence.names[high]
            found.append(Inequality(names, not (column == evidence.values[high]).any()))
        if len(found) >= _MAX_INEQUALITIES:
            break
    return found


@dataclass(frozen=True)
class ConditionalZero:
    """``dependent`` is 0 wherever the column ``condition`` has ``value``. None stands for null."""

    condition: str
    value: float | None
    dependent: str

    def holds_in(self, column: ColumnGetter) -> bool:
        """Return whether few enough of these rows violate the rule."""
        condition = column(self.condition)
        values = column(self.dependent)[
            np.isnan(condition) if self.value is None else condition == self.value
        ]
        return bool(np.count_nonzero(np.abs(values) > 0) <= MAX_VIOLATIONS * len(values))


def conditional_zeros(evidence: Evidence) -> Iterator[ConditionalZero]:
    """Yield the columns that are zero wherever another is zero, null or at a common level."""

    def is_not_zero(_: slice, values: Floats, __: Ints) -> Mask:
        return np.asarray(np.abs(values) > 0)

    repeating = np.flatnonzero(evidence.is_interpolated & (evidence.repeats > 0))
    with_zeros = repeating[(evidence.values[repeating] == 0).sum(axis=1) >= MIN_SUPPORT]
    levels = min(_MAX_LEVELS, _MAX_CONDITIONS // len(evidence.names) + 1)
    for at, column in enumerate(evidence.values if len(with_zeros) else ()):
        common, columns = [0.0], with_zeros[with_zeros != at]
        if evidence.has_levels[at]:
            values, counts = tally(column)
            common += values[np.argsort(-counts, kind="stable")[:levels]].tolist()
        for value in (None, *dict.fromkeys(common)):
            rows = np.flatnonzero(np.isnan(column) if value is None else column == value)
            if len(rows) >= MIN_SUPPORT:
                anywhere = np.arange(len(rows))
                found = _passing_columns(evidence, is_not_zero, rows, columns, shuffled=anywhere)
                for each in found:
                    yield ConditionalZero(evidence.names[at], value, evidence.names[each])
