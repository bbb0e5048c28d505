"""Discover functional dependencies, inequalities and conditional zeros between columns.

- A *functional dependency*: rows with the same origin and destination have the same distance.
- An *inequality*: debt is never above assets.
- A *conditional zero*: the balance is 0 wherever the customer has no card.

All three are approximate, in that a small share of rows may violate them. Each search lists its
candidates, and `trials` tests them.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.rules.domains import Domain
from imbalance_plugin.columns.rules.evidence import (
    MAX_VIOLATIONS,
    MIN_SUPPORT,
    SCREENING_ROWS,
    ColumnGetter,
    Evidence,
    is_significant,
    row_hashes,
)
from imbalance_plugin.columns.rules.trials import Trials, in_blocks

# A determinant repeats rarely if under a quarter of its rows share a value. Such repeats are taken
# for near duplicates if they differ in under 30% of their numbers. Both are set by judgment.
_RARE_REPEATS, _NEAR_DUPLICATES = 0.25, 0.3
# These bound the time on a wide table. They limit the columns that are paired as determinants, the
# levels that are tried as conditions in one column and in all, and the inequalities that are kept.
_PAIRED_COLUMNS = 24
_MAX_LEVELS, _MAX_CONDITIONS = 8, 4000
_MAX_INEQUALITIES = 200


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
    names, is_repeating = evidence.names, evidence.repeats >= MIN_SUPPORT
    is_changing = is_repeating & (evidence.is_interpolated | votes)
    if not is_changing.any():
        return
    keys, has_levels = {}, evidence.has_levels.copy()
    for at in np.flatnonzero(is_repeating).tolist():
        domain = domains.get(names[at], Domain())
        keys[at] = evidence.codes(at, without=domain.point_masses)
        has_levels[at] |= domain.closed_set is not None
    with_levels = np.flatnonzero(is_repeating & has_levels)
    most_levels_first = with_levels[evidence.repeats[with_levels].argsort(kind="stable")]
    paired = sorted(most_levels_first[:_PAIRED_COLUMNS].tolist())

    dependents: dict[int, Mask] = {}
    for block in in_blocks(list(keys), len(evidence) + len(names)):
        candidates = np.where(evidence.is_interpolated[block, None], is_repeating, is_changing)
        candidates[range(len(block)), block] = False
        found = _dependents(evidence, in_class, np.array([keys[at] for at in block]), candidates)
        dependents |= {at: marks for at, marks in zip(block, found, strict=True) if at in paired}
        for place, each in np.argwhere(found).tolist():
            yield FunctionalDependency((names[block[place]],), names[each])

    pairs = [
        (one, other)
        for one, other in itertools.combinations(paired, 2)
        if not (dependents[one][other] or dependents[other][one])
    ]
    for some in in_blocks(pairs, len(evidence) + len(names)):
        candidates = is_changing & ~np.array([dependents[a] | dependents[b] for a, b in some])
        np.put_along_axis(candidates, np.array(some), False, axis=1)
        ones, others = (np.array([keys[at] for at in side]) for side in zip(*some, strict=True))
        both = ones.astype(np.int64) * (others.max() + 1) + others
        both[others < 0] = -1
        for place, each in np.argwhere(_dependents(evidence, in_class, both, candidates)).tolist():
            yield FunctionalDependency(tuple(names[at] for at in some[place]), names[each])


def _dependents(evidence: Evidence, in_class: Mask, keys: Ints, candidates: Mask) -> Mask:
    """Mark the candidate columns in which rows with the same key agree.

    ``keys`` and ``candidates`` have a row for each determinant. A negative key is missing.
    """
    first, second, totals = _agreeing_rows(keys)
    # Shuffling cannot make a nearly constant column differ often, as a row is in two pairs at most.
    most_differences, tries = 2 * evidence.off_median, len(evidence.names) ** 2
    candidates = candidates & is_significant(0, most_differences, totals[:, None], tries)
    candidates[totals < MIN_SUPPORT] = False

    def differ(cases: Ints, values: Floats, columns: Ints) -> Mask:
        partners = evidence.at(first.take(cases), columns)
        return np.asarray((values < partners) | (values > partners))

    def differences(cases: Ints, is_wanted: Mask) -> Mask:
        columns = np.flatnonzero(is_wanted)
        return differ(cases, evidence.at(second[cases], columns), columns)

    # One exceptional row spoils two pairs, so twice the usual share may differ.
    trials, share = Trials(evidence, differ, second, totals), 2 * MAX_VIOLATIONS
    found, numbers = trials.passing(candidates, share), evidence.is_interpolated
    for at in np.flatnonzero(found.any(axis=1)):
        cases = trials.starts[at] + np.arange(totals[at])
        # A few near duplicates agree in most columns, which says nothing about the other rows.
        is_rare = len(cases) < _RARE_REPEATS * np.count_nonzero(keys[at] >= 0)
        if is_rare and numbers.any() and differences(cases, numbers).mean() < _NEAR_DUPLICATES:
            found[at] = False
        else:
            cases = cases[in_class[first[cases]] | in_class[second[cases]]]
            violated = differences(cases, found[at]).sum(axis=1)
            found[at, found[at].nonzero()[0]] = violated <= share * len(cases)
    return found


def _agreeing_rows(keys: Ints) -> tuple[Ints, Ints, Ints]:
    """Pair each row with the next that has its key. The pairs keep the random order of the rows.

    Return the first and the second row of each pair, for one row of ``keys`` after another, and
    the number of pairs that each gave.
    """
    count, rows = keys.shape
    bits = rows.bit_length()
    # Sort by key and then by row, in one integer. A narrow one sorts twice as fast.
    dtype = np.int32 if np.abs(keys).max() < 2 ** (31 - bits) else np.int64
    ordered = np.sort(keys.astype(dtype) << bits | np.arange(rows, dtype=dtype))
    keys, places = ordered >> bits, ordered & (2**bits - 1)
    agree = (keys[:, 1:] == keys[:, :-1]) & (keys[:, 1:] >= 0)
    # Order the pairs by their second rows, last to first, as the first pairs favor common keys.
    # Until then, first rows are counted from 1, so that 0 stands for none.
    firsts = np.zeros(count * rows, dtype)
    lasts = np.arange(1, count + 1) * rows - 1
    firsts[lasts[:, None] - places[:, 1:]] = (places[:, :-1] + 1) * agree
    (pairs,) = (firsts > 0).nonzero()
    totals = np.diff(pairs.searchsorted(lasts, "right"), prepend=0)
    return firsts.take(pairs) - 1, lasts.repeat(totals) - pairs, totals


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
    names, found = evidence.names, []
    first = evidence.values[:, :SCREENING_ROWS].T.copy()
    cells = len(evidence) + first.size // first.itemsize  # The screen needs a byte for each value.
    for lows in in_blocks(np.flatnonzero(evidence.is_number).tolist(), cells):
        # Screen all pairs at once. The limit of 3 is what `Trials` would allow on this many rows.
        candidates = (first[:, lows, None] > first[:, None]).sum(axis=0, dtype=np.uint8) <= 3
        is_interpolated = evidence.is_interpolated | evidence.is_interpolated[lows, None]
        candidates &= evidence.is_number & is_interpolated
        candidates[range(len(lows)), lows] = False
        if not candidates.any():
            continue
        for low, highs in zip(lows, _never_below(evidence, lows, candidates), strict=True):
            for high in highs.nonzero()[0].tolist():
                is_strict = not (evidence.values[low] == evidence.values[high]).any()
                found.append(Inequality((names[low], names[high]), is_strict))
            if len(found) >= _MAX_INEQUALITIES:
                return found
    return found


def _never_below(evidence: Evidence, lows: Sequence[int], candidates: Mask) -> Mask:
    """Mark the candidate columns that are not below each of the columns ``lows``."""
    low_values = evidence.values.take(lows, axis=0)

    def is_below(cases: Ints, values: Floats, _: Ints) -> Mask:
        return np.asarray(values < low_values.take(cases))

    rows, totals = np.tile(np.arange(len(evidence)), len(lows)), np.full(len(lows), len(evidence))
    return Trials(evidence, is_below, rows, totals).passing(candidates)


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

    def is_not_zero(_: Ints, values: Floats, __: Ints) -> Mask:
        return np.asarray(np.abs(values) > 0)

    names, has_zeros = evidence.names, evidence.is_interpolated & (evidence.repeats > 0)
    has_zeros[has_zeros] = (evidence.values[has_zeros] == 0).sum(axis=1) >= MIN_SUPPORT
    for block in in_blocks(_conditions(evidence) if has_zeros.any() else [], len(evidence)):
        rows = [
            (np.isnan(column) if value is None else column == value).nonzero()[0]
            for at, value in block
            for column in [evidence.values[at]]
        ]
        totals = np.array([len(each) for each in rows])
        trials = Trials(evidence, is_not_zero, np.concatenate(rows), totals, against_any_rows=True)
        candidates = has_zeros & (np.arange(len(names)) != [[at] for at, _ in block])
        for place, each in np.argwhere(trials.passing(candidates)).tolist():
            at, value = block[place]
            yield ConditionalZero(names[at], value, names[each])


def _conditions(evidence: Evidence) -> list[tuple[int, float | None]]:
    """List each column with those of null, zero and its commonest levels that enough rows have."""
    levels = min(_MAX_LEVELS, _MAX_CONDITIONS // len(evidence.names) + 1)
    nulls, zeros = np.isnan(evidence.values).sum(axis=1), (evidence.values == 0).sum(axis=1)
    found = []
    for at in range(len(evidence.names)):
        rows: dict[float | None, int] = {None: nulls[at], 0.0: zeros[at]}
        if evidence.has_levels[at]:
            values, counts = evidence.tally(at)
            commonest = np.argsort(-counts, kind="stable")[:levels]
            rows.update(zip(values[commonest].tolist(), counts[commonest].tolist(), strict=True))
        found += [(at, value) for value, count in rows.items() if count >= MIN_SUPPORT]
    return found
