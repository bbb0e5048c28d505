"""Check the wanted sizes of a split's parts, and round them to whole rows of each stratum."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from numbers import Integral
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.errors import ImbalanceError, counted
from imbalance_plugin.options import proportion, whole_number

CrossTable = NDArray[np.int64]
"""Counts with a row for each stratum or class, and a column for each part."""

# Quotas take memory for each stratum and fold. More folds than this are most likely a mistake.
MOST_FOLDS = 10_000


@dataclass(frozen=True)
class Sizes:
    """The parts' names and shares.

    ``priorities`` says which parts come first for a class that is too small to be in all. A part
    with priority 0 may be empty. With ``count``, the last part has that many rows, and ``shares``
    is empty until `resolved` is given the size of the table.
    """

    kind: Literal["split", "folds", "sample"]
    names: tuple[str, ...]
    shares: tuple[Fraction, ...]
    priorities: tuple[int, ...]
    count: int | None = None

    @classmethod
    def hold_out(cls, test_size: object) -> Sizes:
        names, priorities = ("train", "test"), (2, 1)
        if isinstance(test_size, Integral):
            return cls("split", names, (), priorities, whole_number("test_size", test_size))
        share = proportion("test_size", test_size)
        return cls("split", names, (1 - share, share), priorities)

    @classmethod
    def named(cls, sizes: object) -> Sizes:
        if not (
            isinstance(sizes, Mapping)
            and len(sizes) > 1
            and all(isinstance(name, str) for name in sizes)
        ):
            raise ImbalanceError(
                "sizes must give two or more named parts their shares, such as "
                f"{{'train': 0.8, 'test': 0.2}}; got {sizes!r}."
            )
        shares = {name: proportion(f"sizes[{name!r}]", size) for name, size in sizes.items()}
        total = sum(shares.values())
        if not math.isclose(total, 1):
            raise ImbalanceError(f"sizes must sum to 1; these sum to {float(total):.10g}.")
        first = "train" if "train" in shares else max(shares, key=shares.__getitem__)
        priorities = tuple(2 if name == first else 1 for name in shares)
        return cls("split", tuple(shares), tuple(s / total for s in shares.values()), priorities)

    @classmethod
    def folds(cls, k: object) -> Sizes:
        k = whole_number("k", k, least=2)
        if k > MOST_FOLDS:
            raise ImbalanceError(f"k can be {MOST_FOLDS:,} at most; got {k:,}.")
        return cls("folds", tuple(f"fold {i}" for i in range(k)), (Fraction(1, k),) * k, (1,) * k)

    @classmethod
    def sample(cls, n: object, fraction: object) -> Sizes:
        if (n is None) == (fraction is None):
            raise ImbalanceError("sample takes either n=, a number of rows, or fraction=.")
        names, priorities = ("the rest", "the sample"), (0, 1)
        if n is not None:
            return cls("sample", names, (), priorities, whole_number("n", n))
        share = proportion("fraction", fraction, allow_one=True)
        return cls("sample", names, (1 - share, share), priorities)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def is_exact(self) -> bool:
        """Whether the parts' sizes matter more than having each class in each part."""
        return self.count is not None or self.kind == "sample"

    def resolved(self, rows: int) -> Sizes:
        """Return these sizes for a frame of this many rows, or raise if it is too small."""
        if self.kind == "folds":
            self.require(rows, "row")
        if self.count is None:
            return self
        if self.kind == "sample" and self.count > rows:
            raise ImbalanceError(
                f"n={self.count:,}, but the frame has only {counted(rows)}. Ask for fewer."
            )
        if self.kind == "split" and self.count >= rows:
            raise ImbalanceError(
                f"test_size={self.count:,} leaves none of the frame's {counted(rows)} for train. "
                "Ask for fewer, or pass a fraction."
            )
        share = Fraction(self.count, rows)
        return replace(self, shares=(1 - share, share))

    def require(self, found: int, noun: str) -> None:
        """Raise unless there is a row or group for each part that needs one."""
        needed = sum(priority > 0 for priority in self.priorities)
        if found < needed:
            parts = counted(needed, "fold" if self.kind == "folds" else "part")
            raise ImbalanceError(
                f"Cannot make {parts} from {counted(found, noun)}. Each needs a {noun} of its "
                f"own, so ask for fewer, or collect more {noun}s."
            )

    def totals(self, rows: int) -> list[int]:
        """Round the parts' sizes so that they sum to ``rows``. Ties favor the later part."""
        quotas = [rows * share for share in self.shares]
        totals = [int(quota) for quota in quotas]
        by_remainder = sorted(range(len(self)), key=lambda i: (quotas[i] % 1, i), reverse=True)
        for part in by_remainder[: rows - sum(totals)]:
            totals[part] += 1
        return totals


def rounded_quotas(counts: Ints, sizes: Sizes, rng: np.random.Generator) -> CrossTable:
    """Round each stratum's quota in each part up or down, so that all totals are kept.

    This is controlled rounding. Rows that are left after rounding down go first to parts that lack
    the stratum, and then by the largest remainder. They then move between parts until the parts'
    sizes are right.
    """
    floors, remainders = whole_quotas(counts, sizes)
    is_open = remainders > 0
    priorities = np.where(floors == 0, sizes.priorities, 0)
    # The tiny random term only breaks ties.
    need = np.where(is_open, priorities + remainders + 1e-9 * rng.random(floors.shape), -1)
    extra = (-need).argsort().argsort() < (counts - floors.sum(axis=1))[:, None]
    room = np.array(sizes.totals(int(counts.sum()))) - floors.sum(axis=0)

    keeps_classes = (priorities == 0) | (sizes.kind == "folds")  # One fold is as good as another.
    for may_leave in [keeps_classes, *([is_open] if sizes.is_exact else [])]:
        while path := _augmenting_path(
            extra & may_leave, is_open & ~extra, extra.sum(axis=0) - room
        ):
            surplus = extra.sum(axis=0) - room
            most = min(surplus[path[0]], -surplus[path[-1]]) if len(path) == 2 else 1
            for source, destination in reversed(list(itertools.pairwise(path))):
                can = (
                    extra[:, source]
                    & may_leave[:, source]
                    & is_open[:, destination]
                    & ~extra[:, destination]
                )
                movable = np.flatnonzero(can)
                moved = movable[
                    np.argsort(need[movable, source] - need[movable, destination])[:most]
                ]
                extra[moved, source], extra[moved, destination] = False, True
    quotas: CrossTable = floors + extra
    return quotas


def whole_quotas(counts: Ints, sizes: Sizes) -> tuple[CrossTable, Floats]:
    """Return the whole and the fractional part of each stratum's quota in each part."""
    distinct, which = np.unique(counts, return_inverse=True)
    tops, bottoms = np.array([share.as_integer_ratio() for share in sizes.shares], object).T
    products = distinct.astype(object)[:, None] * tops  # Python's integers do not overflow.
    floors, remainders = products // bottoms, products % bottoms / bottoms
    return floors.astype(np.int64)[which], remainders.astype(np.float64)[which]


def _augmenting_path(gives: Mask, takes: Mask, surplus: Ints) -> list[int]:
    """Find the shortest path of parts along which rows can move from a full part to one with room.

    It is a breadth-first search. ``gives`` and ``takes`` say, for each stratum and part, whether
    the part can give up or take a row of it. If there is no path, the result is empty.
    """
    paths = [[int(part)] for part in np.flatnonzero(surplus > 0)]
    seen = surplus > 0
    for path in paths:
        reached = np.flatnonzero(takes[gives[:, path[-1]]].any(axis=0) & ~seen)
        seen[reached] = True
        for part in reached.tolist():
            if surplus[part] < 0:
                return [*path, part]
            paths.append([*path, part])
    return []
