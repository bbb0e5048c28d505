"""Estimate how many equal rows each row would have by chance.

The plain estimate multiplies the frequencies of a row's values. That is far too low if columns
depend on each other, as ``a + b`` does on ``a`` and ``b``, or one dummy on the next. So:

1. Flags that exclude each other are merged back into one column.
2. Only a minimal *key* is used: columns that tell the rows apart, none of which could be left out.
3. Near duplicates, which differ in one column of the key, give a second estimate. It holds however
   the other columns depend on each other.

Everything is counted among distinct rows, so that duplicates cannot make themselves look likely.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array, Floats, Ints, Mask
from imbalance_plugin.table.names import series

UNLIKELY = 0.05
"""A duplicate is no evidence of a fault if chance gives its row this many duplicates or more."""

# The estimate of chance is rough, so a result must stand if it is too low by this factor.
_MARGIN = 2
# A judgement: if the distinct rows occur more often than this on average, the table is taken to be
# coarse, and any of its values could repeat by chance.
_MOST_MEAN_REPEATS = 10
# A judgement: a rate of agreement is divided by at least this many pairs, so that a few pairs
# cannot make it large.
_FEWEST_PAIRS = 10
# A judgement: the density of a column's values is estimated in blocks of this many gaps, which are
# enough for a steady median and few enough to follow the distribution.
_GAPS_PER_BLOCK = 256
# A judgement: text of this length is taken for prose, which does not repeat by chance.
_PROSE_CHARACTERS = 30
# A judgement: a key is taken for a design, such as shops by days, only if its frequencies predict
# at least this many times the equal pairs that are found.
_OVERSTATED = 1.2
# The most keys that are tried. Each takes another search, so this bounds the time.
_MOST_KEYS = 3
# A judgement: this many columns outside the key are unlikely all to be derived from it.
_MANY_COLUMNS = 5
# Each column of the key is tested for dependence on this many others, which bounds the time.
_MOST_COMPARED_COLUMNS = 8
# A judgement: dependence raises a chance of agreement to at most this, which keeps its odds at 4.
_MOST_LIFTED = 0.8
# A judgement: a column with more distinct values than this is treated as an amount.
_MANY_VALUES = 200


@dataclass(frozen=True)
class Chance:
    """For each distinct row, the duplicates that chance would give it within its stratum.

    ``by_values`` is the estimate from the frequencies of the row's values. ``by_near_copies`` has
    the estimates from near duplicates: one array for all amounts in the key, and one for each of
    its other columns. ``measured`` marks the rows with a value so precise that only a duplicate
    would share it. ``spare`` is the chance that two rows agree in the columns outside the key.
    """

    by_values: Floats
    by_near_copies: Floats
    measured: Mask
    spare: float


@dataclass(frozen=True, eq=False)
class _Column:
    """A column of the distinct rows. Merged flags have no ``values``.

    Each column has a seed of its own, so that a sum of ``hashes`` stands for a combination.
    """

    hashes: Array
    values: pl.Series | None

    @cached_property
    def codes(self) -> Ints:
        return _codes(self.hashes)

    @cached_property
    def agreement(self) -> float:
        """The chance that two rows agree in this column."""
        return float(np.square(np.bincount(self.codes) / len(self.codes)).sum())


def chance_of_rows(rows: pl.DataFrame, keys: Array, strata: Ints) -> tuple[Chance, Ints]:
    """Estimate chance duplicates for the rows with distinct ``keys``.

    Also return the index of each row among those distinct rows.
    """
    _, first, places, times = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    values = [series(rows, name).gather(first) for name in rows.columns]
    values = [each.fill_nan(None) if each.dtype.is_float() else each for each in values]
    return chance_copies(values, strata[first], times), places


def beyond_chance(
    chance: Chance,
    places: Ints,
    classes: Ints,
    affected: Array,
    scale: Floats,
    *,
    both_sampled: Floats | None,
) -> tuple[Floats, Floats, Floats]:
    """Test whether each class has more duplicates than chance explains.

    Return three arrays with an entry for each class: its ``affected`` rows in the sample, the
    number that chance explains, and the p-value of a Poisson test.

    ``scale`` is the number of rows in the table that a sampled row could equal, divided by that
    number in the sample. ``both_sampled`` is the chance that a sampled row's duplicate in the same
    class is sampled too. It is None when the duplicates are in other classes.
    """
    from scipy import special

    estimates = np.vstack([chance.by_values, chance.by_near_copies])[:, places] * scale[classes]
    telling = (estimates[0] < UNLIKELY) & (estimates.max(axis=0) < 1)
    pairs = pl.DataFrame({"class": classes, "place": places})
    once = pairs.select(pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy()

    def by_class(values: Array) -> Floats:
        return np.bincount(classes, np.where(telling, values, 0), len(scale)).astype(float)

    expected = by_chance = np.max([by_class(np.where(once, each, 0)) for each in estimates], axis=0)
    # One row of common values may be a default, so it is one case however often it occurs.
    cases = by_class(once & (affected > 0))
    if both_sampled is not None:
        cases = np.maximum(cases, np.floor(by_class(affected * chance.measured[places])))
        # Two equal rows count as one case.
        expected, by_chance = expected / 2, by_chance * (1 - both_sampled / 2)
    p_values = special.pdtrc(np.maximum(cases - 1, 0), _MARGIN * by_chance)
    return by_class(affected), expected, np.where(cases < 1, 1, p_values)


def chance_copies(values: Sequence[pl.Series], strata: Ints, times: Ints) -> Chance:
    """Estimate the duplicates that chance would give each distinct row.

    ``values`` has the columns of those rows, and ``times`` says how often each row occurs.
    """
    columns = _merged_flags([_Column(_hashes(each, i), each) for i, each in enumerate(values)])
    columns.sort(key=lambda column: column.codes.max())
    key = _key(columns, len(times))
    best, unused = _by_key(key, columns, strata, times), columns
    # An id, or a design such as shops by days, is unique by construction, so its frequencies
    # overstate the chance of a duplicate. A key from the other columns may then give a lower one.
    for _ in range(_MOST_KEYS - 1):
        unused = [column for column in unused if column not in key]
        if not unused or (len(key) > 1 and not _is_design(key, times)):
            break
        key = _key(unused, len(times))
        other = _by_key(key, columns, strata, times)
        if np.median(other.by_values) < np.median(best.by_values):
            best = other
    return best


def _by_key(key: list[_Column], columns: list[_Column], strata: Ints, times: Ints) -> Chance:
    rows, sizes = len(times), _count_same_key(strata)
    by_values, near, measured = sizes.astype(float), [np.zeros(rows)], np.zeros(rows, bool)
    whole = _combined(key, strata)
    for column in key:
        rest = [other for other in key if other is not column]
        unseen = _unseen_copies(column, rest, times)
        others = _count_same_key(_combined([column], strata)) - 1
        frequency = np.minimum(np.maximum(others, unseen) / sizes, 1 - 1 / (rows + 1))
        by_values *= frequency
        measured |= np.maximum(others, unseen) < UNLIKELY
        near_copies = _count_same_key(whole - column.hashes, times) - _count_same_key(whole, times)
        agreeing = np.maximum(frequency, np.minimum(frequency * _lift(column, rest), _MOST_LIFTED))
        estimate = near_copies * agreeing / (1 - agreeing)
        if column.codes.max() < _MANY_VALUES:
            near.append(estimate)
        else:  # Amounts are often 0, so each is informative for only some rows. Take the largest.
            near[0] = np.maximum(near[0], estimate)
    # Rows that agree in the whole key count as duplicates that chance explains.
    by_values = np.maximum(by_values, _count_same_key(whole) - 1)
    *_, second, first = 0, *np.sort(times)
    if first > 2 * second and not measured[at := times.argmax()]:
        # A row of common values that occurs over twice as often as any other is a default.
        by_values[at] = first
    spare = [column.agreement for column in columns if column not in key]
    # A few spare columns may all be derived from the key, and then they add nothing.
    spare = spare if len(spare) >= _MANY_COLUMNS or measured.mean() > 1 / 2 else []
    return Chance(by_values, np.array(near), measured, float(np.prod(spare)))


def _key(columns: list[_Column], rows: int) -> list[_Column]:
    """Add each column that tells more rows apart, then drop those that later ones made needless."""
    key: list[_Column] = []
    cells, distinct = np.zeros(rows, np.uint64), 1
    for column in columns:
        if distinct == rows:
            break
        # Ignore nulls, or a derived column with missing values would seem to add information.
        known = slice(None) if column.values is None else column.values.is_not_null().to_numpy()
        finer = cells + column.hashes
        if _count(finer[known]) > _count(cells[known]):
            key, cells, distinct = [*key, column], finer, _count(finer)
    for column in list(key):
        if _count(coarser := cells - column.hashes) == distinct:
            key.remove(column)
            cells = coarser
    return key


def _lift(column: _Column, others: list[_Column]) -> float:
    """Return the lift: how much likelier rows are to agree in a column if they agree in another.

    It is the largest such ratio over the ``others``.
    """

    def pairs(hashes: Array) -> float:
        counts = np.unique(hashes, return_counts=True)[1].astype(float)
        return float(counts @ (counts - 1))

    given = [
        pairs(column.hashes + other.hashes) / max(pairs(other.hashes), _FEWEST_PAIRS)
        for other in others[-_MOST_COMPARED_COLUMNS:]
    ]
    return max(given, default=0) / column.agreement


def _unseen_copies(column: _Column, others: list[_Column], times: Ints) -> Floats:
    """Estimate, for each row, the other rows that would share its value by chance, up to 1.

    This stands in for the observed count where no other row has that value.
    """
    values, rows = column.values, len(times)
    if values is None or rows * _MOST_MEAN_REPEATS < times.sum():
        return np.ones(rows)
    # The rows are distinct, so a shared value shows only if they differ in another column.
    differing = 1 - np.prod([other.agreement for other in others])
    shared = np.mean(np.bincount(column.codes) > 1) / differing if others else 0
    return np.asarray(np.minimum(1, np.maximum(_crowding(values), shared)))


def _crowding(values: pl.Series) -> Floats:
    """Return, for each value, the share of the possible values near it that occur in the column."""
    if isinstance(values.dtype, pl.Array | pl.List) and values.dtype.inner.is_float():
        return values.is_null().to_numpy().astype(float)
    if values.dtype == pl.String:
        return (values.str.len_chars() < _PROSE_CHARACTERS).fill_null(True).to_numpy().astype(float)
    if not (values.dtype.is_numeric() or values.dtype.is_temporal()):
        return np.ones(len(values))
    numbers = values.to_physical().cast(pl.Float64).to_numpy()
    is_measurement = np.isfinite(numbers) & (numbers != 0)  # Zero is a default, like null.
    levels, places = np.unique(numbers[is_measurement], return_inverse=True)
    crowding = np.ones(len(values))
    if len(levels) > 2:
        gaps = np.diff(levels)
        blocks = np.array_split(gaps, max(1, len(gaps) // _GAPS_PER_BLOCK))
        steps, usual = (np.array([f(block) for block in blocks]) for f in (np.min, np.median))
        # If a block shows no grid of its own, use the smallest gap in the whole column.
        filled = np.where(steps > UNLIKELY * usual, steps, gaps.min()) / usual
        by_gap = filled.repeat([len(block) for block in blocks])
        crowding[is_measurement] = by_gap[np.minimum(places, len(gaps) - 1)]
    return crowding


def _is_design(key: list[_Column], times: Ints) -> bool:
    """Return whether the key repeats far less often than independent columns would."""
    expected = times.sum() ** 2 / 2 * np.prod([each.agreement - 1 / len(times) for each in key])
    observed = times @ (_count_same_key(_combined(key, np.zeros_like(times)), times) - 1) / 2
    return bool(observed < expected / _OVERSTATED - 3 * np.sqrt(max(expected, 0)))


def _merged_flags(columns: list[_Column]) -> list[_Column]:
    """Undo one-hot encoding, by merging 0/1 columns that are never set in the same row."""
    kept: list[_Column] = []
    merged: list[Ints] = []
    taken: list[int] = []  # For each merged column, one bit for each row in which it is set.
    for column in columns:
        values = column.values
        assert values is not None
        if column.codes.max() != 1 or not (values.dtype.is_numeric() or values.dtype == pl.Boolean):
            kept.append(column)
            continue
        is_set = (values == values.max()).fill_null(False).to_numpy()
        bits = int.from_bytes(np.packbits(is_set).tobytes())
        at = next((at for at, used in enumerate(taken) if not used & bits), len(taken))
        if at == len(taken):
            merged.append(np.zeros(len(is_set), np.int64))
            taken.append(0)
        merged[at][is_set] = merged[at].max() + 1
        taken[at] |= bits
    seeds = enumerate(merged, start=len(columns))
    return kept + [_Column(_hashes(pl.Series(codes), seed), None) for seed, codes in seeds]


def _hashes(values: pl.Series, seed: int) -> Array:
    # Polars hashes an integer by one multiplication, so sums of such hashes would collide.
    codes = _codes(values.hash().to_numpy())
    words = np.random.default_rng(seed).integers(2**64, size=codes.max() + 1, dtype=np.uint64)
    return np.take(words, codes)


def _combined(columns: list[_Column], strata: Ints) -> Array:
    return sum((column.hashes for column in columns), strata.astype(np.uint64))


def _codes(keys: Array) -> Ints:
    return np.unique(keys, return_inverse=True)[1].astype(np.int64)


def _count(keys: Array) -> int:
    return len(np.unique(keys, return_counts=True)[1])  # With counts it sorts, which is faster.


def _count_same_key(keys: Array, weights: Ints | None = None) -> Floats:
    """Count for each row the rows with its key, itself included."""
    codes = _codes(keys)
    return np.asarray(np.bincount(codes, weights)[codes], np.float64)
