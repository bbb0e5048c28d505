"""Rules that place single rows: by position, by the rank of a key's hash, or by the hash alone."""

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
    def reader(self) -> Reader:
        """Begin a read. The result gives the part of each row of one batch after another.

        A row that is left out gets the number after the last part's.
        """


def lacks_id(batch: pl.DataFrame, group: Sequence[str]) -> Mask:
    return batch.select(lacks_group(batch.schema, group)).to_series().to_numpy()


@dataclass(frozen=True)
class ByPosition:
    """Deals each stratum's quotas to its rows in a random order, at one byte a row.

    This is the one rule that depends on the batches before. To run it on several files at once,
    give each a copy with its own share of ``quotas`` and its own ``seed``.
    """

    classes: Classes
    quotas: CrossTable
    seed: int

    def reader(self) -> Reader:
        cursor = Cursor(replace(self.classes.strata, counts=self.quotas.sum(axis=1)))
        return lambda batch: cursor.look_up(self.classes.keys(batch), self._dealt)

    @functools.cached_property
    def _dealt(self) -> Ints:
        rng = random_stream("split", self.seed, 1)
        strata, parts = self.quotas.shape
        numbers = np.arange(parts, dtype=np.min_scalar_type(parts))
        dealt = np.tile(numbers, strata).repeat(self.quotas.ravel())
        for stratum in np.split(dealt, self.quotas.sum(axis=1).cumsum()[:-1]):
            rng.shuffle(stratum)
        return dealt


@dataclass(frozen=True)
class ByKey:
    """Lines the rows up by stratum and then by their key's hash, and cuts the line at quotas."""

    place: Callable[[pl.DataFrame], Words]
    cuts: Words
    parts: Ints

    @classmethod
    def of(cls, table: Table, request: SplitRequest, classes: Classes, quotas: CrossTable) -> ByKey:
        """With ``group``, the quotas are those of the rows that have none."""
        place = functools.partial(_place, classes, request.key, request.own_seed)
        cells = np.flatnonzero(quotas)
        ends = quotas.ravel()[cells].cumsum()
        measure = functools.partial(_place_ungrouped, place, request.group)
        cuts = values_within(table, measure, ends[:-1], *_likely_ranges(quotas, cells[1:]))
        if cuts is None:
            cuts = values_at(table, measure, int(quotas.sum()), ends[:-1])
        parts = (cells % quotas.shape[1]).astype(np.min_scalar_type(quotas.shape[1]))
        return cls(place, cuts, parts)

    def reader(self) -> Reader:
        return lambda batch: self.parts[count_reached(self.cuts, self.place(batch))]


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


def _place(classes: Classes, key: tuple[str, ...], seed: int, batch: pl.DataFrame) -> Words:
    bits = len(classes.strata).bit_length()
    places = hashed(batch, key, seed)
    places >>= bits
    places |= classes.codes(batch).astype(np.uint64) << (64 - bits)
    return places


def _likely_ranges(quotas: CrossTable, cells: Ints) -> tuple[Words, Words, float]:
    """Bracket the first place of each cell, and estimate the rows within the brackets.

    Hashes are uniform, so a quantile of n of them is off by over 4 / sqrt(n) once in 10^13 times.
    """
    strata = cells // quotas.shape[1]
    sizes = quotas.sum(axis=1)[strata]
    shares = (quotas.cumsum(axis=1) - quotas).ravel()[cells] / sizes
    lows, highs = ((shares + margin / np.sqrt(sizes)).clip(0, 1) for margin in (-4, 4))
    width = 2.0 ** (64 - len(quotas).bit_length())
    low_places, high_places = (
        ((strata + each) * width).astype(np.uint64) for each in (lows, highs)
    )
    return low_places, high_places, float(((highs - lows) * sizes).sum())


def _place_ungrouped(
    place: Callable[[pl.DataFrame], Words], group: tuple[str, ...], batch: pl.DataFrame
) -> Words:
    return place(batch.filter(lacks_id(batch, group)) if group else batch)
