"""What a resample reads from its input. A cluster reads each of its pieces the same way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints, Mask
from imbalance_plugin.frames.columns import column
from imbalance_plugin.frames.strata import Cursor, Strata, rows_where
from imbalance_plugin.lazy import AnyFrame, batches
from imbalance_plugin.resample import provenance_columns


@dataclass(frozen=True)
class Held:
    """The rows in memory, in the input's order: each one's stratum and its number in the input."""

    frame: pl.DataFrame
    strata: Ints
    numbers: Ints

    @classmethod
    def joined(cls, parts: Sequence[Held]) -> Held:
        return cls(
            pl.concat([part.frame for part in parts], rechunk=True),
            np.concatenate([part.strata for part in parts]),
            np.concatenate([part.numbers for part in parts]),
        )


class Source(Protocol):
    @property
    def strata(self) -> Strata: ...

    def hold(self, strata: Ints | None) -> Held:
        """Gather the rows of these strata, or all rows."""

    def bounds(self, names: Sequence[str]) -> pl.DataFrame:
        """Return each column's least value in one row, and its greatest in a second."""

    def some_values(self, name: str) -> pl.Series:
        """Return at least two of a column's distinct values, if it has that many."""


@dataclass(frozen=True)
class FrameSource:
    """A frame with known strata, whose first row has the number ``first`` in the whole input."""

    frame: AnyFrame
    strata: Strata
    first: int = 0

    def hold(self, strata: Ints | None) -> Held:
        if strata is None:
            assert isinstance(self.frame, pl.DataFrame)
            return Held(self.frame, self.strata.codes(self.frame), np.arange(self.frame.height))
        cursor, parts, start = Cursor(self.strata), [], self.first
        for batch in batches(self.frame):
            codes = cursor.advance(batch)
            # For a few values, "sort" makes NumPy compare with each, which beats a lookup table.
            wanted = np.isin(
                codes, strata.astype(codes.dtype), kind="sort" if len(strata) < 9 else None
            )
            rows = np.flatnonzero(wanted)
            parts.append(Held(batch[rows], codes[rows], rows + start))
            start += batch.height
        cursor.finish()
        return Held.joined(parts)

    def bounds(self, names: Sequence[str]) -> pl.DataFrame:
        return bounds_of(self.frame, names)

    def some_values(self, name: str) -> pl.Series:
        values = column(name).drop_nulls().unique().head(2).alias("")
        return self.frame.lazy().select(values).collect().to_series()

    def staying(
        self,
        columns: Sequence[str],
        kept: Mask | None,
        *,
        in_row_order: bool,
        numbered: bool,
    ) -> Iterator[pl.DataFrame]:
        """Yield these columns of the rows that are ``kept``, or of all.

        ``kept`` is in stratum order unless ``in_row_order``. ``numbered`` appends provenance.
        """
        needed = {*columns, *self.strata.columns}
        may_change = isinstance(self.frame, pl.LazyFrame)
        cursor, start = Cursor(self.strata), self.first
        for batch in batches(self.frame, [n for n in self.frame.collect_schema() if n in needed]):
            if numbered:
                numbers = pl.int_range(start, start + batch.height, eager=True)
                batch = provenance_columns.as_originals(batch, numbers)
            start += batch.height
            if kept is not None:
                batch = rows_where(batch, kept if in_row_order else cursor.look_up(batch, kept))
            elif may_change:
                cursor.advance(batch)
            yield batch[list(columns)]
        if may_change:
            cursor.finish()


def bounds_of(frame: AnyFrame, names: Sequence[str]) -> pl.DataFrame:
    plain = frame.lazy().select(column(name).alias(str(i)) for i, name in enumerate(names))
    ends = plain.select(least=pl.struct(pl.all().min()), most=pl.struct(pl.all().max())).collect()
    return pl.concat(ends.get_columns()).struct.rename_fields(names).struct.unnest()
