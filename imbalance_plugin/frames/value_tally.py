"""Learn whether a column of numbers has few values, and whether they are all whole."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin.frames.columns import series
from imbalance_plugin.lazy import AnyFrame, batches

MOST_VALUES = 20

_FIRST_ROWS = 256
_SLICE_ROWS = 2**17


@dataclass(frozen=True)
class ValueTally:
    """What some rows show of one column. ``a + b`` is what they show together.

    Attributes
    ----------
    rows
        How many finite values were seen. Counting may stop once ``values`` is None.
    values
        The distinct finite values, sorted, or None if there are none or more than ``most``.
    whole
        Whether all finite values are whole.
    infinite
        For an Array, whether it holds an infinity.
    """

    rows: int = 0
    values: pl.Series | None = None
    whole: bool = True
    infinite: bool = False
    most: float = MOST_VALUES

    def __add__(self, other: ValueTally) -> ValueTally:
        known = [tally.values for tally in (self, other) if tally.rows]
        few = [values for values in known if values is not None]
        values = _distinct(pl.concat(few), self.most) if few and len(few) == len(known) else None
        whole, infinite = self.whole and other.whole, self.infinite or other.infinite
        return ValueTally(self.rows + other.rows, values, whole, infinite, self.most)

    def with_rows(self, column: pl.Series) -> ValueTally:
        """Return this tally with more rows of its column."""
        if column.dtype == pl.Array:
            return replace(self, infinite=self.infinite or column.explode().is_infinite().any())
        column = column.drop_nulls() if column.has_nulls() else column
        numbers = _exact_numbers(column)
        unseen = np.isfinite(numbers) if column.dtype.is_float() else np.ones(len(numbers), bool)
        rows = self.rows + int(np.count_nonzero(unseen))
        if self.values is not None:
            unseen &= ~np.isin(numbers, _exact_numbers(self.values), kind="sort")
        if not unseen.any():
            return replace(self, rows=rows)
        new = numbers if unseen.all() else numbers[unseen]
        whole, values = self.whole and _are_whole(new, column.dtype), None
        if not self._has_many and len(np.unique(new)) <= self.most:
            known = [] if self.values is None else [self.values]
            values = _distinct(pl.concat([*known, column.filter(unseen)]), self.most)
        return ValueTally(rows, values, whole, False, self.most)

    def is_settled(self, dtype: pl.DataType) -> bool:
        """Tell whether no further row can change the column's kind."""
        return self.infinite or (self._has_many and (dtype.is_integer() or not self.whole))

    @property
    def _has_many(self) -> bool:
        return self.rows > 0 and self.values is None


class RunningTallies:
    """The tallies of some columns over a stream of batches.

    Those ``in_full`` keep their values, however many they have.
    """

    def __init__(self, names: Sequence[str], in_full: Sequence[str]) -> None:
        self.tallies = dict.fromkeys(names, ValueTally())
        self.tallies |= dict.fromkeys(in_full, ValueTally(most=float("inf")))
        self.in_doubt = list(self.tallies)
        self._is_first = True

    def add(self, batch: pl.DataFrame) -> None:
        if self._is_first:  # A few first rows settle most columns that are continuous.
            self._is_first = False
            self.add(batch.head(_FIRST_ROWS))
            batch = batch.slice(_FIRST_ROWS)
        for rows in batch.iter_slices(_SLICE_ROWS) if self.in_doubt else ():
            in_doubt, self.in_doubt = self.in_doubt, []
            for name in in_doubt:
                values = series(rows, name)
                self.tallies[name] = self.tallies[name].with_rows(values)
                if not self.tallies[name].is_settled(values.dtype):
                    self.in_doubt.append(name)


def tally_values(
    frame: AnyFrame, names: Sequence[str], in_full: Sequence[str] = ()
) -> dict[str, ValueTally]:
    """Tally these columns, and read each only as long as it is in doubt."""
    running = RunningTallies(names, in_full)
    for number, batch in enumerate(batches(frame, running.in_doubt)):
        if number == 1 and len(running.in_doubt) < len(running.tallies):
            # Begin again, so that the columns that the first batch settled are not read.
            rest = [name for name in running.in_doubt if name not in in_full]
            return running.tallies | tally_values(frame, rest, in_full)
        running.add(batch)
        if not running.in_doubt:
            break
    return running.tallies


def _exact_numbers(column: pl.Series) -> NDArray[Any]:
    """Return a column without nulls for NumPy, whose calls cost far less than those of a Series."""
    physical = column if column.dtype.is_float() else column.to_physical()
    if physical.dtype not in (pl.Int128, pl.UInt128):
        return physical.to_numpy()
    narrow = physical.cast(pl.Int64, strict=False)
    return np.array(physical.to_list(), object) if narrow.has_nulls() else narrow.to_numpy()


def _are_whole(numbers: NDArray[Any], dtype: pl.DataType) -> bool:
    if isinstance(dtype, pl.Decimal):
        unit = 10**dtype.scale
        return not ((numbers if unit < 2**63 else numbers.astype(object)) % unit).any()
    return not dtype.is_float() or bool((numbers == np.floor(numbers)).all())


def _distinct(column: pl.Series, most: float) -> pl.Series | None:
    values = column.unique()
    if len(values) > most:
        return None
    if values.dtype.is_float():  # Whether 0.0 or -0.0 came first must not matter.
        values = values.abs().zip_with(values == 0, values)
    return values.sort()
