"""What a resample reads from its input. A cluster reads each of its pieces the same way."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.frames.columns import column
from imbalance_plugin.frames.spool import Spool
from imbalance_plugin.frames.strata import Cursor, Strata
from imbalance_plugin.frames.value_tally import RunningTallies
from imbalance_plugin.lazy import AnyFrame, batches
from imbalance_plugin.resample import exact_sums, provenance_columns
from imbalance_plugin.resample.kept import Kept, KeptReader
from imbalance_plugin.resample.request import WEIGHT

Result = TypeVar("Result")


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

    def each_piece(self, function: Callable[[AnyFrame], Result]) -> Iterable[Result]:
        """Apply a function to the input, or to each of its pieces."""

    def hold(self, strata: Ints | None) -> Held:
        """Gather the rows of these strata, or all rows."""

    def row_strata(self) -> Ints:
        """Return the stratum of every row."""

    def take(self, rows: Ints, columns: Sequence[str]) -> pl.DataFrame:
        """Read these columns of the rows with these numbers, which rise."""

    def weight_sums(self, kept: Kept | None) -> pl.DataFrame:
        """Return the `exact_sums` of the weights of the rows that are ``kept``, or of all."""


@dataclass(frozen=True)
class FrameSource:
    """A frame with known strata, whose first row has the number ``first`` in the whole input."""

    frame: AnyFrame
    strata: Strata
    first: int = 0

    def each_piece(self, function: Callable[[AnyFrame], Result]) -> list[Result]:
        return [function(self.frame)]

    def hold(self, strata: Ints | None, tallies: RunningTallies | None = None) -> Held:
        if strata is None:
            assert isinstance(self.frame, pl.DataFrame)
            return Held(self.frame, self.strata.codes(self.frame), np.arange(self.frame.height))
        cursor, parts, start = Cursor(self.strata), [], self.first
        for batch in batches(self.frame):
            codes = cursor.advance(batch)
            if tallies is not None:
                tallies.add(batch)
            # For a few values, "sort" makes NumPy compare with each, which beats a lookup table.
            wanted = np.isin(
                codes, strata.astype(codes.dtype), kind="sort" if len(strata) < 9 else None
            )
            rows = np.flatnonzero(wanted)
            parts.append(Held(batch[rows], codes[rows], rows + start))
            start += batch.height
        cursor.finish()
        return Held.joined(parts)

    def row_strata(self) -> Ints:
        cursor = Cursor(self.strata)
        codes = [cursor.advance(batch) for batch in batches(self.frame, self.strata.columns)]
        cursor.finish()
        return np.concatenate(codes)

    def take(self, rows: Ints, columns: Sequence[str]) -> pl.DataFrame:
        start, stop = (int(rows[0]), int(rows[-1]) + 1) if len(rows) else (self.first, self.first)
        span = self.frame.slice(start - self.first, stop - start)
        if isinstance(span, pl.LazyFrame):
            span = span.select(map(column, columns)).collect()
        return _at(span[list(columns)], rows - start)

    def weight_sums(self, kept: Kept | None) -> pl.DataFrame:
        reader, sums = self._reader(kept), []
        for batch in batches(self.frame, [*self.strata.columns, WEIGHT]):
            rows, relative = reader.pick(batch)
            weights = _usable(rows[WEIGHT]) * relative
            sums.append(exact_sums.partial_sums(self.strata.codes(rows), weights))
        reader.finish()
        return exact_sums.merged(sums)

    def staying(
        self, columns: Sequence[str], kept: Kept | None, factors: Floats | None, *, numbered: bool
    ) -> Iterator[pl.DataFrame]:
        """Yield these columns of the rows that are ``kept``, or of all.

        ``factors`` rescale the weights of each stratum. ``numbered`` appends provenance.
        """
        needed = {*columns, *self.strata.columns}
        reader, start = self._reader(kept), self.first
        for batch in batches(self.frame, [n for n in self.frame.collect_schema() if n in needed]):
            if numbered:
                numbers = pl.int_range(start, start + batch.height, eager=True)
                batch = provenance_columns.as_originals(batch, numbers)
            start += batch.height
            rows, relative = reader.pick(batch)
            if factors is not None and WEIGHT in needed:
                rows = rescaled(rows, relative * factors[self.strata.codes(rows)])
            yield rows[list(columns)]
        reader.finish()

    def _reader(self, kept: Kept | None) -> KeptReader:
        return KeptReader(self.strata, kept, may_change=isinstance(self.frame, pl.LazyFrame))


@dataclass(frozen=True, kw_only=True)
class SpooledSource(FrameSource):
    """A lazy input that was read once, so that a row's number means the same on every read."""

    spool: Spool
    ends: Ints

    @classmethod
    def of(cls, frame: pl.LazyFrame, strata_columns: Sequence[str]) -> SpooledSource:
        spool, heights = Spool(), []
        for batch in batches(frame):
            spool.append(batch)
            heights.append(batch.height)
        fixed = spool.lazy(frame.collect_schema())
        return cls(fixed, Strata.of(fixed, strata_columns), spool=spool, ends=np.cumsum(heights))

    def take(self, rows: Ints, columns: Sequence[str]) -> pl.DataFrame:
        parts = [self.frame.collect_schema().to_frame()[list(columns)]]
        for number, inside in enumerate(np.split(rows, np.searchsorted(rows, self.ends[:-1]))):
            if len(inside):
                batch = self.spool[number][list(columns)]
                parts.append(_at(batch, inside - (self.ends[number] - batch.height)))
        return pl.concat(parts)


def rescaled(rows: pl.DataFrame, factors: Floats) -> pl.DataFrame:
    return rows.with_columns(pl.Series(WEIGHT, rows[WEIGHT].to_numpy() * factors))


def bounds(source: Source, names: Sequence[str]) -> pl.DataFrame:
    """Return each column's least value in one row, and its greatest in a second."""
    first, *others = source.each_piece(functools.partial(_bounds, names))
    return _bounds(names, pl.concat([first, *others])) if others else first


def _bounds(names: Sequence[str], frame: AnyFrame) -> pl.DataFrame:
    plain = frame.lazy().select(column(name).alias(str(i)) for i, name in enumerate(names))
    ends = plain.select(least=pl.struct(pl.all().min()), most=pl.struct(pl.all().max())).collect()
    return pl.concat(ends.get_columns()).struct.rename_fields(names).struct.unnest()


def _at(frame: pl.DataFrame, rising: Ints) -> pl.DataFrame:
    return frame if len(rising) == frame.height else frame[rising]


def _usable(weights: pl.Series) -> Floats:
    values = weights.to_numpy()
    if not (usable := np.isfinite(values) & (values >= 0)).all():
        found = weights[int(usable.argmin())]
        raise ImbalanceError(
            f"Column {WEIGHT!r} holds {'a null' if found is None else found}, and reweight=True "
            "needs weights that are finite and 0 or more. Fill in those weights, or filter their "
            "rows away."
        )
    return values
