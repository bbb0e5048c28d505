"""Find the values that enough different entities share, so that saving them identifies nobody.

Thirty rows can be thirty people, or one patient's thirty visits. Neither a column's name nor the
label says which, so every column that *could* identify people is assumed to do so. A value is
*shared* if its rows have five different values in each such column.

The search reads the profile's random sample. Only levels that are too rare to judge there take a
further pass over the table.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints, Mask, Words
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.privacy import CROWD, MANY_LEVELS, SHARE_AMONG_MANY
from imbalance_plugin.columns.values import as_floats, level_codes
from imbalance_plugin.profile.column import Column, Sharing
from imbalance_plugin.table.names import series
from imbalance_plugin.table.table import Table

# A judgement: a column with fewer values is more likely a category, such as the month, than people.
_FEWEST_ENTITIES = 20
# An entity with this share of all rows is a default, such as a guest account, and not a person.
_FILLER_SHARE = 0.1
# Nor is it a person if it has this many rows, and this many times the median, like a hub airport.
_HUB_ROWS, _HUB_TIMES = 500, 3
# Five entities of equal size all show in 40 random rows of theirs, 999 times in 1,000.
_ROWS_A_VALUE = 40
_NEARLY_ALL = 0.9  # An attribute may change for a few entities, as an address does.
# These two bound the work on a wide table.
_MOST_IDENTIFIERS, _TESTED_ENTITIES = 8, 64
# This many rows settle most questions, and take far less time than the whole sample.
_FIRST_ROWS = 1024


@dataclass(frozen=True)
class Identifier:
    """A column whose values may stand for people.

    Attributes
    ----------
    crowds
        The keys of the values that are too common to be one person.
    attributes
        The columns that are constant for an entity and differ between entities, such as a name.
        It is empty unless there are enough of them to show that these are entities.
    """

    name: str
    distinct: int
    crowds: Words
    attributes: tuple[str, ...]

    def entities(self, keys: Words) -> Words:
        """Return each row's entity.

        A row with a null or a common value counts as its own entity.
        """
        is_anyone = np.isin(keys, np.append(self.crowds, np.uint64(0)))
        return np.where(is_anyone, np.arange(len(keys), dtype=np.uint64), keys)


def can_identify(dtype: pl.DataType) -> bool:
    return dtype in TEXT or dtype.is_integer() or dtype in (pl.Binary, pl.Decimal)


def keys_of(values: pl.Series) -> Words:
    """Return a number for each value, and 0 for null. These are compared, and never saved."""
    is_coded = values.dtype in (pl.Categorical, pl.Enum)
    hashes = (values.cast(pl.String) if is_coded else values).hash().to_numpy()
    return np.where(values.is_null().to_numpy(), 0, hashes) if values.has_nulls() else hashes


class Entities:
    """The entities of a table, as found in the hashed ``keys`` of a random sample of its ``rows``.

    Only the ``candidates`` can be identifiers. Any column can be an attribute.
    """

    def __init__(
        self, keys: Mapping[str, Words], candidates: Mapping[str, pl.DataType], rows: float
    ) -> None:
        names, lines = list(keys), np.array(list(keys.values()))
        found = (_identifier(name, names, lines, rows) for name in candidates)
        self._found = sorted(
            filter(None, found),
            key=lambda each: (not each.attributes, candidates[each.name].is_numeric()),
        )
        self._identifiers = self._found[:_MOST_IDENTIFIERS]
        self._entities = {each.name: each.entities(keys[each.name]) for each in self._identifiers}

    def identifiers(self, name: str) -> list[Identifier]:
        """Return the identifiers by which to count the people who have a value of this column."""
        return [each for each in self._identifiers if each.name != name or each.attributes]

    def rows_each(self, name: str, rows: float) -> float:
        """Return the rows of an average entity, if the column has one value for each, or else 1."""
        owners = (x for x in self._found if x.attributes and name in (x.name, *x.attributes))
        return max([1.0, *(rows / each.distinct for each in owners)])

    def are_shared(self, name: str, codes: Ints, count: int) -> Mask:
        """Return which values enough entities share. ``codes`` numbers them from 1 to ``count``."""
        entities = [self._entities[each.name] for each in self.identifiers(name)]
        return _are_shared(codes, count, entities)


def with_sharing(
    table: Table, columns: Mapping[str, Column], sample: pl.DataFrame, entities: Entities
) -> dict[str, Column]:
    """Return the columns with their `Sharing` set, which is estimated from a random sample."""
    shared: dict[str, list[Any]] = {}
    too_rare: dict[str, list[Any]] = {}
    for name, column in columns.items():
        if column.kind == "carried" or not entities.identifiers(name):
            continue
        values = column.common_values()
        counts = column.levels.counts if column.levels else {}
        has_rare = any(
            counts.get(x, np.inf) * _FIRST_ROWS < 2 * CROWD * column.rows for x in values
        )
        for rows in (sample.height if has_rare else _FIRST_ROWS, sample.height):
            codes = _codes(column, series(sample, name).head(rows), values)
            is_shared = entities.are_shared(name, codes, len(values))
            if is_shared.all() or rows >= sample.height:
                break
        shared[name] = [value for value, is_so in zip(values, is_shared, strict=True) if is_so]
        unsure = ~is_shared & (np.bincount(codes, minlength=len(values) + 1)[1:] < _ROWS_A_VALUE)
        if column.levels is not None and unsure.any() and sample.height < round(column.rows):
            too_rare[name] = [values[at] for at in np.flatnonzero(unsure)]
    for name, levels in _shared_in_all_rows(table, too_rare, entities).items():
        shared[name] += levels
    return {
        name: replace(
            columns[name],
            sharing=Sharing(frozenset(values), entities.rows_each(name, columns[name].rows)),
        )
        for name, values in shared.items()
    }


def _identifier(name: str, names: Sequence[str], lines: Words, rows: float) -> Identifier | None:
    """Return the column as an `Identifier`, or None. ``lines`` has each column's keys as a row."""
    keys = lines[names.index(name)]
    values, counts = np.unique(keys, return_counts=True)
    values, counts = values[values != 0], counts[values != 0]
    if len(values) < _FEWEST_ENTITIES:
        return None
    attributes = [
        each for each in _attributes(keys, values[counts > 1], names, lines) if each != name
    ]
    # A category often comes with one code or description, so few levels need a second attribute.
    is_entity = len(attributes) >= (1 if len(values) > MANY_LEVELS else 2)
    if not is_entity and len(values) <= MANY_LEVELS:
        return None
    least = SHARE_AMONG_MANY * len(keys)
    if is_entity:
        hub = max(least, _HUB_TIMES * float(np.median(counts)), _HUB_ROWS * len(keys) / rows)
        least = min(hub, _FILLER_SHARE * len(keys))
    crowds = values[counts >= least]
    return Identifier(name, len(values), crowds, tuple(attributes) if is_entity else ())


def _attributes(keys: Words, repeated: Words, names: Sequence[str], lines: Words) -> list[str]:
    """Return the columns that agree in two rows of an entity, and differ between most entities."""
    if len(repeated) < _FEWEST_ENTITIES:
        return []
    for rows in (_FIRST_ROWS, len(keys)):
        order = np.argsort(keys[:rows], kind="stable")
        ordered = keys[order]
        starts = np.flatnonzero(np.diff(ordered, prepend=np.uint64(0))[:-1] != 0)
        starts = starts[ordered[starts] == ordered[starts + 1]]
        if len(starts) >= min(len(repeated), _TESTED_ENTITIES):
            break
    starts = starts[np.argsort(order[starts])[:_TESTED_ENTITIES]]
    first, second = lines[:, order[starts]], lines[:, order[starts + 1]]
    constant = np.flatnonzero((first == second).mean(axis=1) >= _NEARLY_ALL).tolist()
    return [names[at] for at in constant if 2 * len(np.unique(first[at])) > len(starts)]


def _codes(column: Column, values: pl.Series, common: list[Any]) -> Ints:
    """Number each value by its place among the ``common`` ones, from 1. Any other is 0."""
    if not common:
        return np.zeros(0, np.int64)
    if column.levels is not None:
        return level_codes(values, common)
    knots, numbers = np.array(common), as_floats(values)
    places = knots.searchsorted(numbers).clip(max=len(knots) - 1)
    return np.where(knots[places] == numbers, places + 1, 0)


def _are_shared(codes: Ints, count: int, entities: Collection[Words]) -> Mask:
    sizes = np.bincount(codes, minlength=count + 1)
    is_shared = sizes[1:] >= CROWD
    if is_shared.any():
        # Take the first rows of each value, padded with its last row if it has too few.
        offsets = np.minimum(np.arange(_ROWS_A_VALUE), sizes[1:, None] - 1)
        order = np.argsort(codes.astype(np.uint16), kind="stable")
        rows = order[sizes.cumsum()[:-1, None] + offsets]
        for each in entities:
            is_shared &= 1 + np.count_nonzero(np.diff(np.sort(each[rows])), axis=1) >= CROWD
    return np.asarray(is_shared)


def _shared_in_all_rows(
    table: Table, levels: Mapping[str, list[Any]], entities: Entities
) -> dict[str, list[Any]]:
    """Return which of these rare levels are shared, by reading every row that has one."""
    if not levels:
        return {}
    keys = {name: [each.name for each in entities.identifiers(name)] for name in levels}
    needed = list(dict.fromkeys([*levels, *itertools.chain(*keys.values())]))
    parts = list(table.select(needed).map_batches(functools.partial(_rows_with, levels, keys)))
    found = {}
    for name, own in levels.items():
        rows = np.hstack([part[name] for part in parts])
        codes, *lines = rows[:, np.random.default_rng(0).permutation(rows.shape[1])]
        people = list(map(Identifier.entities, entities.identifiers(name), lines))
        is_shared = _are_shared(codes.astype(np.int64), len(own), people)
        found[name] = [own[at] for at in np.flatnonzero(is_shared)]
    return found


def _rows_with(
    levels: Mapping[str, list[Any]], keys: Mapping[str, list[str]], batch: pl.DataFrame
) -> dict[str, Words]:
    """For each column, return the codes of its rows with these levels, and then their keys."""
    codes = {name: level_codes(series(batch, name), own) for name, own in levels.items()}
    rows = np.flatnonzero(functools.reduce(np.logical_or, codes.values()))
    needed = set(itertools.chain(*keys.values()))
    known = {key: keys_of(series(batch, key).gather(rows)) for key in needed}
    found = {}
    for name, own in codes.items():
        lines = np.array([own[rows].astype(np.uint64), *(known[key] for key in keys[name])])
        found[name] = lines[:, lines[0] > 0]
    return found
