"""The rules that assign single rows to the parts of a split.

`ByPosition` is the default, a stratified shuffle. `ByKey` serves ``key=``, and has the same exact
sizes whatever the order of the rows. `ByHash` serves ``stable=True``: sizes are approximate, but a
row's part never changes.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints, Mask, Words
from imbalance_plugin.columns.roles import lacks_group
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.options import random_stream
from imbalance_plugin.split.classes import Classes
from imbalance_plugin.split.request import SplitRequest
from imbalance_plugin.split.sizes import CrossTable
from imbalance_plugin.table.hashing import hashed
from imbalance_plugin.table.ranks import count_reached, values_at, values_within
from imbalance_plugin.table.strata import Cursor
from imbalance_plugin.table.table import Table

Reader = Callable[[pl.DataFrame], Ints]


class Rule(Protocol):
    """Says which part each row goes to. It is fitted once, and then applied in each pass."""

    def reader(self) -> Reader:
        """Return a function for one pass, which takes each batch in turn and gives its parts.

        A row that is left out of all parts gets the number after the last part's.
        """


def lacks_id(batch: pl.DataFrame, group: Sequence[str]) -> Mask:
    """Return whether each row's group is null."""
    return batch.select(lacks_group(batch.schema, group)).to_series().to_numpy()


@dataclass(frozen=True)
class ByPosition:
    """Shuffles the part numbers within each stratum, and gives them to its rows in order.

    It holds one byte for each row. This is the one rule that depends on the batches before. To run
    it on several files at once, give each a copy with its own share of ``quotas`` and its own
    ``seed``.
    """

    classes: Classes
    quotas: CrossTable
    seed: int

    def reader(self) -> Reader:
        cursor = Cursor(replace(self.classes.strata, counts=self.quotas.sum(axis=1)))
        return lambda batch: cursor.look_up(self.classes.keys(batch), self._shuffled_parts)

    @functools.cached_property
    def _shuffled_parts(self) -> Ints:
        rng = random_stream("split", self.seed, 1)
        strata, parts = self.quotas.shape
        numbers = np.arange(parts, dtype=np.min_scalar_type(parts))
        shuffled = np.tile(numbers, strata).repeat(self.quotas.ravel())
        for stratum in np.split(shuffled, self.quotas.sum(axis=1).cumsum()[:-1]):
            rng.shuffle(stratum)
        return shuffled


@dataclass(frozen=True)
class ByKey:
    """Orders the rows by stratum and then by their key's hash, and cuts that order at the quotas.

    ``cuts`` has the sort keys at which the part changes, and ``parts`` the part between each two.
    """

    sort_keys: Callable[[pl.DataFrame], Words]
    cuts: Words
    parts: Ints

    @classmethod
    def of(cls, table: Table, request: SplitRequest, classes: Classes, quotas: CrossTable) -> ByKey:
        """With ``group``, the quotas are those of the rows that have none."""
        sort_keys = functools.partial(_sort_keys, classes, request.key, request.own_seed)
        cells = np.flatnonzero(quotas)
        ends = quotas.ravel()[cells].cumsum()
        measure = functools.partial(_sort_keys_of_ungrouped, sort_keys, request.group)
        cuts = values_within(table, measure, ends[:-1], *_likely_ranges(quotas, cells[1:]))
        if cuts is None:
            cuts = values_at(table, measure, int(quotas.sum()), ends[:-1])
        parts = (cells % quotas.shape[1]).astype(np.min_scalar_type(quotas.shape[1]))
        return cls(sort_keys, cuts, parts)

    def reader(self) -> Reader:
        return lambda batch: self.parts[count_reached(self.cuts, self.sort_keys(batch))]


@dataclass(frozen=True)
class ByHash:
    """Gives each part a fixed range of hashes, so that no row's part depends on another row."""

    request: SplitRequest

    def reader(self) -> Reader:
        return self._parts

    def _parts(self, batch: pl.DataFrame) -> Ints:
        group, key, seed = self.request.group, self.request.key, self.request.own_seed
        hashes = hashed(batch, group or key, seed)
        if group and (ungrouped := lacks_id(batch, group)).any():
            if not key:
                raise ImbalanceError(
                    f"Column {group[0]!r} has nulls, and stable=True cannot tell such rows apart. "
                    "Pass key= as well, or fill the nulls."
                )
            hashes[ungrouped] = hashed(batch.filter(ungrouped), key, seed)
        bounds = itertools.accumulate(self.request.sizes.shares[:-1])
        return count_reached(np.array([int(b * 2**64) for b in bounds], np.uint64), hashes)


def _sort_keys(classes: Classes, key: tuple[str, ...], seed: int, batch: pl.DataFrame) -> Words:
    """Return each row's sort key: its stratum in the first bits, and its key's hash in the rest."""
    bits = len(classes.strata).bit_length()
    keys = hashed(batch, key, seed)
    keys >>= bits
    keys |= classes.codes(batch).astype(np.uint64) << (64 - bits)
    return keys


def _likely_ranges(quotas: CrossTable, cells: Ints) -> tuple[Words, Words, float]:
    """Return a likely range for each cell's first sort key, and about how many rows they hold.

    A cell is one stratum in one part. Hashes are uniform, so a quantile of n of them is off by more
    than 4 / sqrt(n) once in 10^13 times.
    """
    strata = cells // quotas.shape[1]
    sizes = quotas.sum(axis=1)[strata]
    shares = (quotas.cumsum(axis=1) - quotas).ravel()[cells] / sizes
    lows, highs = ((shares + margin / np.sqrt(sizes)).clip(0, 1) for margin in (-4, 4))
    width = 2.0 ** (64 - len(quotas).bit_length())
    low_keys, high_keys = (((strata + each) * width).astype(np.uint64) for each in (lows, highs))
    return low_keys, high_keys, float(((highs - lows) * sizes).sum())


def _sort_keys_of_ungrouped(
    sort_keys: Callable[[pl.DataFrame], Words], group: tuple[str, ...], batch: pl.DataFrame
) -> Words:
    return sort_keys(batch.filter(lacks_id(batch, group)) if group else batch)
