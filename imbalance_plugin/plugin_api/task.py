"""The input of a resampling strategy: the classes of one frame or group, and their features."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin.arrays import Ints, Mask
from imbalance_plugin.errors import PluginError
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.ordering import stable_order
from imbalance_plugin.table.strata import drawn_from_each, repeated_positions

_BATCH_CELLS = 2**21  # Limits the features of one batch to 16 MiB of float64.


@dataclass(frozen=True, eq=False)
class Task:
    """One frame, or one ``by`` group, to resample.

    It has two classes or more, unless ``counts=`` sets the sizes and the strategy needs only
    ``"counts"`` or the ``"grown"`` classes.

    A class is known by its *code*, which indexes ``labels``, ``counts`` and ``sizes``. The rows
    that the strategy needs are numbered from 0, in the frame's order. Rows without a label are
    not among them.

    Attributes
    ----------
    labels
        The label of each class, in sorted order.
    counts
        How many rows each class has.
    sizes
        How many rows each class must end with. For the effects ``"clean"`` and ``"free"``,
        they equal ``counts``.
    rng
        The only source of randomness that a strategy may use.
    spared
        Which classes a cleaning strategy must leave whole: the smallest, or none where it follows
        a growing step in a `Chain`.
    features
        The name and dtype of each feature, in the frame's order. An embedding appears as
        ``name[0]``, ``name[1]`` and so on.
    categorical
        The names of the columns of `Points.categories`. The other features are `Points.numbers`.
    """

    labels: tuple[Any, ...]
    counts: NDArray[np.int64]
    sizes: NDArray[np.int64]
    rng: np.random.Generator
    spared: Mask
    features: Mapping[str, pl.DataType]
    categorical: tuple[str, ...]
    _classes: Ints | None  # None where no rows are held: they are then numbered class by class.
    _read: Callable[[Ints | None], Points] | None  # Encodes some rows, or all.
    _may_load_all: bool  # Whether all features may be in memory at once.
    _scaled: Callable[[Points], Points]
    _name: Callable[[int], str]
    _warn: Callable[[str, str], None]
    _by_key: Callable[[int, int], Ints] | None = None

    @property
    def has_key(self) -> bool:
        """Whether the user passed ``key=``, which then determines the rows that `draw` picks."""
        return self._by_key is not None

    @cached_property
    def classes(self) -> Ints:
        """The class code of each row."""
        if self._classes is None:
            return np.arange(len(self.counts)).repeat(self.counts)
        return self._classes.astype(np.int32)

    def rows(self, code: int) -> Ints:
        """Return the numbers of a class's rows."""
        rows = np.flatnonzero((self.classes if self._classes is None else self._classes) == code)
        if not len(rows):
            raise PluginError(
                f"it asked for the rows of {self.name(code)}, which does not grow. "
                "Declare needs = 'all' to see every class."
            )
        return rows

    def points(self, rows: Ints | None = None) -> Points:
        """Return the features of some rows, or all, standardized on them unless ``scale=False``.

        With ``needs = "batches"``, each call reads the input, and ``rows`` must be given.
        """
        if rows is None:
            return self._all_points
        if self._may_load_all and len(rows) == len(self._unscaled) and (np.diff(rows) == 1).all():
            return self._all_points
        return self._scaled(self._unscaled_rows(rows))

    def batches(self) -> Iterator[tuple[Ints, Points]]:
        """Yield the numbers and the features of all rows, in order and a batch at a time.

        The features are not standardized, so that every batch has the same units. A level of a
        category has the same code in every batch, and in `points`. Call this again for another
        pass.
        """
        count = int(self.counts.sum()) if self._classes is None else len(self._classes)
        for start in range(0, count, self._batch_rows):
            rows = np.arange(start, min(start + self._batch_rows, count))
            yield rows, self._unscaled_rows(rows)

    def growing(self) -> Iterator[tuple[int, int]]:
        """Yield the code of each class that must grow, and how many rows it must gain."""
        for code in np.flatnonzero(self.sizes > self.counts):
            yield int(code), int(self.sizes[code] - self.counts[code])

    def shrinking(self) -> Iterator[tuple[int, int]]:
        """Yield the code of each class that must shrink, and how many rows it must keep."""
        for code in np.flatnonzero(self.sizes < self.counts):
            yield int(code), int(self.sizes[code])

    def draw(self, code: int, size: int) -> Iterator[Ints]:
        """Yield a simple random sample of ``size`` rows of a class, in batches.

        With ``key=``, the keys and the seed fix them, so a second draw gives the same rows.
        """
        rows = None if self._classes is None else self.rows(code)
        first, count = int(self.counts[:code].sum()), int(self.counts[code])
        by_key = self._by_key
        for ranks in [by_key(code, size)] if by_key else _random_subset(self.rng, count, size):
            yield ranks + first if rows is None else rows[ranks]

    def spread(self, among: int, total: int, weights: Any = None) -> Iterator[Ints]:
        """Yield ``total`` indices from ``range(among)``, in batches, with repeats spread evenly.

        Each index occurs equally often, or in proportion to ``weights``. The counts are rounded by
        the largest remainder method.
        """
        weights = np.ones(among) if weights is None else np.asarray(weights, np.float64)
        quotas = total * weights / weights.sum()
        times = np.floor(quotas).astype(np.int64)
        shuffled = stable_order(self.rng.random(among))  # This breaks the ties.
        by_remainder = shuffled[stable_order((times - quotas)[shuffled])]
        times[by_remainder[: total - times.sum()]] += 1
        yield from repeated_positions(times, self._batch_rows)

    def name(self, code: int) -> str:
        """Return a class's name for a message: ``class 'fraud'``, and its group if there is one."""
        return self._name(code)

    def warn(self, code: str, message: str) -> None:
        """Warn the user, such as of a fallback. ``code`` becomes the code of the warning."""
        self._warn(code, message[:1].upper() + message[1:])

    @property
    def _batch_rows(self) -> int:
        return min(capacity.task_rows, _BATCH_CELLS // max(1, len(self.features)))

    @cached_property
    def _all_points(self) -> Points:
        return self._scaled(self._unscaled)

    @cached_property
    def _unscaled(self) -> Points:
        if self._read is None:
            raise PluginError("it asked for features. Declare needs = 'grown', 'batches' or 'all'.")
        if not self._may_load_all:
            raise PluginError(
                "it asked for the features of all rows at once. Use task.batches() or "
                "task.points(rows), or declare needs = 'all'."
            )
        return self._read(None)

    def _unscaled_rows(self, rows: Ints) -> Points:
        if self._may_load_all or self._read is None or self._classes is None:
            return self._unscaled[rows]
        rows = np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64, copy=False)
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self._classes):
            raise PluginError(f"it asked for rows outside 0 to {len(self._classes) - 1}.")
        return self._read(rows)


def _random_subset(rng: np.random.Generator, count: int, size: int) -> Iterator[Ints]:
    """Choose ``size`` numbers below ``count`` without holding more than a batch of them."""
    starts = np.arange(0, count, capacity.task_rows)
    lengths = np.minimum(capacity.task_rows, count - starts)
    taken = drawn_from_each(rng, lengths, size)
    for start, length, wanted in zip(starts, lengths, taken, strict=True):
        yield start + rng.choice(length, wanted, replace=False, shuffle=False)
