"""Learn whether a column of numbers has few values, and whether they are all whole."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from imbalance_plugin.frames.columns import series
from imbalance_plugin.lazy import AnyFrame, batches

MOST_VALUES = 20

_FIRST_ROWS = 256
_SLICE_ROWS = 2**19
_FEW_TO_COMPARE = 4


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
        finite = column.filter(column.is_finite()) if column.dtype.is_float() else column
        finite = finite.drop_nulls()
        rows = self.rows + finite.len()
        unseen = finite if self.values is None else _unseen(finite, self.values)
        if unseen.is_empty():
            return replace(self, rows=rows)
        whole = self.whole and _are_whole(unseen)
        if self.values is not None:
            unseen = pl.concat([self.values, unseen])
        values = None if self._has_many else _distinct(unseen, self.most)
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


def _are_whole(column: pl.Series) -> bool:
    if isinstance(column.dtype, pl.Decimal):
        unit = pl.Series([10**column.dtype.scale], dtype=pl.Int128)
        return (column.to_physical() % unit == 0).all()
    if not column.dtype.is_float():
        return True
    floats = column.cast(pl.Float64)  # Polars does not round a Float16.
    return (floats == floats.floor()).all()


def _unseen(column: pl.Series, seen: pl.Series) -> pl.Series:
    if len(seen) > _FEW_TO_COMPARE:
        return column.filter(~column.is_in(seen.implode()))
    is_new = column != seen.head(1)
    for place in range(1, len(seen)):
        is_new &= column != seen.slice(place, 1)
    return column.filter(is_new)


def _distinct(column: pl.Series, most: float) -> pl.Series | None:
    values = column.unique()
    if len(values) > most:
        return None
    if values.dtype.is_float():  # Whether 0.0 or -0.0 came first must not matter.
        values = values.abs().zip_with(values == 0, values)
    return values.sort()
