"""Validate a strategy's edits, and record each new row as a *recipe* until it is built.

A recipe is a few numbers: the row's ``source``, and either a ``neighbor`` and a ``step``, or
``offsets``. It may also name ``donors``, the rows that its categories come from.

A lazy query records all recipes while it is planned, so that a strategy fails or warns before a
sink opens its file. They wait in a spool, which can spill to disk, and are built a batch at a time.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.errors import PluginError, counted
from imbalance_plugin.neighbors.encoding import Encoding
from imbalance_plugin.plugin_api.small_classes import SmallClasses
from imbalance_plugin.plugin_api.strategy import Blend, Copy, Keep, Shift, Strategy
from imbalance_plugin.resample.class_sizes import Group
from imbalance_plugin.table.spool import Spool
from imbalance_plugin.table.strata import sizes_of

_MAX_WEIGHT = 1e100  # Far enough below the largest float that sums of weights cannot overflow.

Additions = dict[str, NDArray[Any]]
"""New rows as arrays: ``source``, and ``neighbor``, ``step``, ``offsets`` or ``donors``."""

_ROW_NUMBERS = ("source", "neighbor", "donors")


class EditChecker:
    """Checks that the edits of one call keep the contract of a `Strategy`.

    ``classes`` has the class of each row, or is None if no rows are held. The classes that are
    ``spared`` by a cleaning strategy keep all their rows.
    """

    def __init__(
        self,
        strategy: Strategy,
        group: Group | SmallClasses,
        classes: Ints | None,
        encoding: Encoding,
        spared: Mask,
    ) -> None:
        self._strategy = strategy
        self._group = group
        self._classes = classes
        self._width, self._categories = encoding.width, len(encoding.categories)
        self._keeps_all = np.equal(group.sizes, group.counts) if self._takes_sizes else spared
        self._row_count = int(sum(group.counts)) if classes is None else len(classes)
        self._added = np.zeros(len(group.counts), np.int64)
        self.kept = None if strategy.effect == "grow" else np.zeros(self._row_count, bool)
        self._weighted: list[tuple[Ints, Floats]] = []

    def enter(self, edit: object) -> Additions | None:
        """Check and count one edit. Return the rows that it adds, if any."""
        if isinstance(edit, Keep):
            rows = self._rows(edit.rows)
            if self.kept is not None:
                self.kept[rows] = True
            if edit.weights is not None:
                self._enter_weights(rows, edit.weights)
            return None
        additions = self._additions(edit)
        if self._classes is None or self._strategy.effect == "clean":
            raise PluginError(f"it yielded {type(edit).__name__}, but may only keep rows.")
        self._added += sizes_of(self._classes.take(additions["source"]), len(self._added))
        if self._takes_sizes and (self._added > self._group.sizes).any():
            self.close()  # Raises now, since the strategy might never stop.
        return additions

    def close(self) -> Ints:
        """Return the size that each class ends with, or raise if that is not the wanted one."""
        group, sizes = self._group, self._added + self._kept_counts()
        for code in np.flatnonzero(sizes != group.sizes).tolist() if self._takes_sizes else ():
            raise PluginError(
                f"it gave {group.name(code)} {counted(int(sizes[code]))}, where "
                f"{group.sizes[code]:,} were wanted."
            )
        return sizes

    def weights(self) -> tuple[Ints, Ints, Floats]:
        """Return the rows that were kept with a weight, their classes and those weights."""
        given = self._weighted or [(np.empty(0, np.int64), np.empty(0))]
        rows, weights = map(np.concatenate, zip(*given, strict=True))
        if repeats := len(rows) - len(np.unique(rows)):
            raise PluginError(f"it gave a second weight to a row, {counted(repeats, 'time')}.")
        if self._classes is None:
            return rows, np.searchsorted(np.cumsum(self._group.counts), rows, "right"), weights
        return rows, self._classes[rows], weights

    def _enter_weights(self, rows: Ints, given: ArrayLike) -> None:
        if self.kept is None:
            raise PluginError("it gave weights to rows, but a growing strategy keeps them all.")
        weights = _finite("weights", given, rows.shape)
        if (weights <= 0).any():
            raise PluginError(f"{np.count_nonzero(weights <= 0):,} of its weights are not above 0.")
        if (weights > _MAX_WEIGHT).any():
            raise PluginError(f"its weights must be at most {_MAX_WEIGHT:g}. Scale them down.")
        # Copies, since the strategy may fill the same arrays again for its next edit.
        self._weighted.append((rows.copy(), weights.copy()))

    @property
    def _takes_sizes(self) -> bool:
        return self._strategy.effect in ("grow", "shrink")

    def _kept_counts(self) -> Ints:
        counts = np.asarray(self._group.counts)
        if self.kept is None:
            return counts
        if self._classes is None:
            parts = np.split(self.kept, np.cumsum(counts)[:-1])
            for code in np.flatnonzero(self._keeps_all):
                parts[code][:] = True
            return np.array([np.count_nonzero(part) for part in parts])
        self.kept |= self._keeps_all[self._classes]
        return sizes_of(self._classes[self.kept], len(counts))

    def _additions(self, edit: object) -> Additions:
        if isinstance(edit, Copy):
            return {"source": self._rows(edit.rows)}
        if not isinstance(edit, Blend | Shift):
            raise PluginError(f"it yielded {type(edit).__name__}, not Keep, Copy, Blend or Shift.")
        if self._strategy.needs == "counts":
            raise PluginError("it makes synthetic rows. Declare needs = 'grown' or 'all'.")
        source = self._rows(edit.rows if isinstance(edit, Shift) else edit.source)
        additions: Additions = {"source": source}
        if isinstance(edit, Blend):
            additions["neighbor"] = self._rows(edit.neighbor, source.shape)
            additions["step"] = _finite("steps", edit.step, source.shape)
        elif (offsets := _finite("offsets", edit.offsets, (len(source), self._width))).shape[1]:
            additions["offsets"] = offsets
        if edit.donors is not None and self._categories:
            additions["donors"] = self._rows(edit.donors, (len(source), self._categories))
        return additions

    def _rows(self, given: ArrayLike, shape: tuple[int, ...] | None = None) -> Ints:
        rows = np.asarray(given)
        shape = shape or (rows.size,)
        if rows.shape != shape or (rows.size and rows.dtype.kind not in "iu"):
            raise PluginError(
                f"its row numbers must be integers of shape {shape}; they are {rows.dtype} of "
                f"shape {rows.shape}."
            )
        if rows.size and not 0 <= rows.min() <= rows.max() < self._row_count:
            raise PluginError(
                f"it named rows from {rows.min()} to {rows.max()}, out of range for a task with "
                f"rows 0 to {self._row_count - 1}."
            )
        return rows.astype(np.int64, copy=False)


def _finite(what: str, given: ArrayLike, shape: tuple[int, ...]) -> Floats:
    try:
        values = np.asarray(np.broadcast_to(given, shape), np.float64)
    except (TypeError, ValueError):
        raise PluginError(f"its {what} must be numbers of shape {shape}.") from None
    if not np.isfinite(values).all():
        raise PluginError(
            f"{np.count_nonzero(~np.isfinite(values)):,} of its {what} are not finite."
        )
    return values


class Recipes:
    """The recipes of all new rows, as frames whose row numbers point into the held rows.

    With ``batch_rows``, they are spooled in batches of that size. Without it, they stay in memory.
    Room is made for the ``expected_rows`` at once, though more may come.
    """

    def __init__(self, batch_rows: int | None, expected_rows: int) -> None:
        self._batch_rows = batch_rows
        self._room = min(expected_rows, batch_rows or expected_rows)
        # One buffer for each set of columns, so that many small groups still make few batches.
        self._buffers: dict[tuple[str, ...], _RecipeBuffer] = {}
        self.leaves_parents = False
        """Whether any new row may lie outside the span of its parents."""
        self._parents: Ints | None = None
        self.synthetic_rows = 0
        """How many new rows are interpolated or shifted, and not just duplicated."""

    def add(self, additions: Additions, held_rows: Ints | None) -> None:
        """Record new rows. ``held_rows``, if given, maps their row numbers to the held rows."""
        if not len(additions["source"]):
            return
        steps = additions.get("step", np.zeros(1))
        if "offsets" in additions or steps.min() < 0 or steps.max() > 1:
            self.leaves_parents = True
        buffer = self._buffers.setdefault(tuple(additions), _RecipeBuffer(self._room))
        buffer.append(
            {
                name: _positions(values, held_rows) if name in _ROW_NUMBERS else values
                for name, values in additions.items()
            }
        )
        if len(additions) > 1:
            self.synthetic_rows += len(additions["source"])
        if self._batch_rows and buffer.waiting_rows >= self._batch_rows:
            for batch in buffer.taken().iter_slices(self._batch_rows):
                buffer.spool.append(batch)

    def close(self) -> None:
        for buffer in self._buffers.values():
            buffer.last = [buffer.taken()] if buffer.waiting_rows else []

    def __bool__(self) -> bool:
        return bool(self._buffers)

    @property
    def are_synthetic(self) -> bool:
        """Whether any new row is interpolated or shifted."""
        return self.synthetic_rows > 0

    @property
    def have_donors(self) -> bool:
        return any("donors" in columns for columns in self._buffers)

    def narrow_to_parents(self) -> Ints:
        """Return the rows that any recipe names. Later batches point into these rows alone."""
        named = np.empty(0, np.uint32)
        for batch in self.batches():
            parts = [batch[name].to_numpy().ravel() for name in _ROW_NUMBERS if name in batch]
            named = np.union1d(named, np.concatenate(parts))
        self._parents = named
        return named

    def batches(self) -> Iterator[pl.DataFrame]:
        for buffer in self._buffers.values():
            yield from map(self._renumbered, itertools.chain(buffer.spool.batches(), buffer.last))

    def _renumbered(self, batch: pl.DataFrame) -> pl.DataFrame:
        if self._parents is None:
            return batch
        return batch.with_columns(
            pl.Series(name, np.searchsorted(self._parents, batch[name].to_numpy()))
            for name in _ROW_NUMBERS
            if name in batch
        )


def _positions(rows: Ints, held_rows: Ints | None) -> Ints:
    return rows.astype(np.uint32) if held_rows is None else held_rows.take(rows)


class _RecipeBuffer:
    """Recipes that have the same columns: those in the spool, and those that wait to join it.

    The waiting ones are copied into long arrays. A list of short ones would have to be joined, and
    the system takes far longer to provide its memory.
    """

    def __init__(self, room: int) -> None:
        self.spool = Spool()
        self.waiting_rows = 0
        self.last: list[pl.DataFrame] = []
        self._room = room
        self._waiting: Additions = {}

    def append(self, additions: Additions) -> None:
        start, end = self.waiting_rows, self.waiting_rows + len(additions["source"])
        for name, values in additions.items():
            array = self._waiting.get(name, values[:0])
            if end > len(array):
                size = max(self._room, end, 2 * len(array))
                longer = np.empty((size, *array.shape[1:]), array.dtype)
                longer[:start] = array[:start]
                array = self._waiting[name] = longer
            array[start:end] = values
        self.waiting_rows = end

    def taken(self) -> pl.DataFrame:
        """Remove and return the waiting recipes."""
        waiting = {name: array[: self.waiting_rows] for name, array in self._waiting.items()}
        self._waiting, self.waiting_rows = {}, 0
        return pl.DataFrame(waiting)


def nearer_parents(recipes: pl.DataFrame, strata: Ints) -> Ints:
    """Return each new row's nearer parent, which supplies all that is not interpolated.

    A neighbor of another stratum is never chosen, however near it is.
    """
    source = recipes["source"].to_numpy()
    if "step" not in recipes:
        return source
    neighbor, step = recipes["neighbor"].to_numpy(), recipes["step"].to_numpy()
    is_same_stratum = strata.take(source) == strata.take(neighbor)
    return np.where((step > 0.5) & is_same_stratum, neighbor, source)
