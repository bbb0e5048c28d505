"""Keep each group whole.

A group is known by its hash. Should two groups share one, they stay together, which leaks nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from imbalance_plugin.arrays import Ints, Words
from imbalance_plugin.frames.scan import Scan, merged
from imbalance_plugin.frames.strata import changed
from imbalance_plugin.split.classes import Classes, Table, cross_table
from imbalance_plugin.split.group_balance import balanced_parts
from imbalance_plugin.split.hashing import hashed, lacks_id
from imbalance_plugin.split.request import Request
from imbalance_plugin.split.rules import Reader, Rule


@dataclass(frozen=True)
class GroupValues:
    """A small number for each group, such as its part."""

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
    scan: Scan,
    request: Request,
    classes: Classes,
    rng: np.random.Generator,
    rule_for: Callable[[Table], Rule],
) -> tuple[ByGroup, Table]:
    """Return the rule, and how many rows of each stratum it puts in each part."""
    table = merged(scan.map(functools.partial(_count, request, classes)), pl.col("len").sum())
    grouped, ungrouped = (table.filter(pl.col("ungrouped") == flag) for flag in (False, True))
    hashes, numbers = np.unique(grouped["group"].to_numpy(), return_inverse=True)
    ungrouped_strata = ungrouped["stratum"].to_numpy().repeat(ungrouped["len"].to_numpy())
    groups, strata = len(hashes) + len(ungrouped_strata), len(classes.strata)
    request.sizes.require(groups, "group")

    owners = np.r_[numbers, np.arange(len(hashes), groups)]
    kinds = np.r_[grouped["stratum"].to_numpy(), ungrouped_strata]
    counts = np.r_[grouped["len"].to_numpy(), np.ones(len(ungrouped_strata), np.int64)]
    by_stratum = sparse.csr_array((counts, (owners, kinds)), shape=(groups, strata))
    *pairs, names = classes.members
    membership = sparse.csr_array((np.ones(len(pairs[0])), pairs), shape=(strata, len(names)))
    is_class = np.array([name is not None for name in names], bool)
    parts = balanced_parts(
        by_stratum @ membership, by_stratum.sum(axis=1), is_class, request.sizes, rng
    )

    shape = (strata, len(request.sizes))
    placed = np.zeros(shape, np.int64)
    np.add.at(placed, (kinds, parts[owners]), counts)
    values = GroupValues(request.group, request.seed, hashes, parts[: len(hashes)])
    quotas = cross_table(ungrouped_strata, parts[len(hashes) :], shape)
    return ByGroup(values, rule_for(quotas)), placed


def _count(request: Request, classes: Classes, batch: pl.DataFrame) -> pl.DataFrame:
    rows = pl.DataFrame(
        {
            "group": hashed(batch, request.group, request.seed),
            "stratum": classes.codes(batch),
            "ungrouped": lacks_id(batch, request.group),
        }
    )
    return rows.group_by(rows.columns).agg(pl.len().cast(pl.Int64))
