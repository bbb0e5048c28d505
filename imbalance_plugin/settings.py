"""Sizes that bound batches and memory. They affect no result, except where that is stated."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

FEW_ROWS = 50
"""Fewer rows than this are too few to learn from: a share of them is known only to ±14 points."""

INNER_FOLDS = 5
"""The folds of our own cross-fitting. It is the customary number, and it affects results."""

CACHED_VALUES = 2**15
"""NumPy loops work on this many values at a time: 256 KiB, which fits in a CPU cache."""


@dataclass(slots=True)
class Capacity:
    """Memory and batch sizes. Most hold a few tens of MB. Tests shrink them, with `changed`."""

    joined_rows: int = 2**17
    joined_bytes: int = 4 * 2**20
    """A step pays a fixed cost for each batch, so smaller ones are joined to reach either."""
    spool_bytes: int = 32 * 2**20
    """A spool holds this much in memory, and the rest on disk."""
    held_values: int = 2**20
    """A pass over a large table holds this many keys or hashes."""
    shard_rows: int = 2_500_000
    """An aggregation by a key with many values takes this many rows at a time."""
    built_cells: int = 2**21
    """A lazy resample builds this many values at a time, and holds an input this small whole."""
    task_rows: int = 2**17
    """A strategy draws and reads this many rows at a time. It affects seeded results."""
    profile_rows: int = 2**17
    """A profile adds this many rows at a time. It affects quantiles, within their error."""
    sample_rows: int = 100_000
    """The most rows in a sample, which then gives a share to ±0.3 points. It affects results."""
    class_rows: int = 20_000
    """A stratified sample has this many rows of a class (±0.7 points). It affects results."""
    rule_rows: int = 2**12
    """Constraints are learned from this many rows of the table, and of each class that grows.

    It affects results. The sample has about 40 exceptions to a rule that 1% of the rows break.
    """
    related_rows: int = 2**14
    """The search for related rows samples this many. That decides what it can find."""
    sampled_values: int = 2**14
    """Past this many distinct values, their number is estimated from a sample of this size."""
    piece_cells: int = 2**24
    """A task on a cluster reads this many values."""
    compared_hashes: int = 2**24
    """A task on a cluster searches this many hashes for repeats."""

    @contextmanager
    def changed(self, **values: int) -> Iterator[None]:
        """Use other sizes inside this block, on every thread of this process."""
        before = {name: getattr(self, name) for name in values}
        try:
            for name, value in values.items():
                setattr(self, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(self, name, value)


capacity = Capacity()
