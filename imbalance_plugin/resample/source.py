"""The passes that a resample makes over its input: to count, to hold rows, and to filter them.

Each pass handles the pieces of a table separately and then combines their results, so one
implementation serves eager frames, lazy frames and Dask.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin import lazy
from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns import provenance
from imbalance_plugin.columns.row_weights import WEIGHT, refuse_bad_weights
from imbalance_plugin.columns.rules.evidence import rule_sample_size
from imbalance_plugin.columns.schema.accumulators import (
    Accumulator,
    Question,
    RunningAccumulators,
    merge_accumulators,
)
from imbalance_plugin.lazy import AnyFrame, Frame, batches, detached
from imbalance_plugin.table.exact_sums import added_sums, exact_sums, subtotal
from imbalance_plugin.table.names import column, selected, unused_name, with_computed
from imbalance_plugin.table.samples import sample_positions
from imbalance_plugin.table.strata import Cursor, Strata, count_strata, rows_where
from imbalance_plugin.table.table import FrameTable, Table


@dataclass(frozen=True)
class Held:
    """Rows that were read into memory, in the input's order, with their strata and row numbers.

    ``sample`` has rows of all strata from the same read, from which rules are learned.
    """

    frame: pl.DataFrame
    strata: Ints
    numbers: Ints
    sample: Held | None = None

    @classmethod
    def joined(cls, parts: Sequence[Held]) -> Held:
        if len(parts) == 1:
            return parts[0]
        samples = [part.sample for part in parts if part.sample]
        return cls(
            pl.concat([part.frame for part in parts], rechunk=True),
            np.concatenate([part.strata for part in parts]),
            np.concatenate([part.numbers for part in parts]),
            cls.joined(samples) if samples else None,
        )


@dataclass(frozen=True)
class Source:
    """The input table, with the rows of each stratum counted in all of it and in each piece."""

    table: Table
    strata: Strata
    pieces: list[CountedPiece]

    @classmethod
    def of(cls, table: Table, columns: tuple[str, ...]) -> Source:
        whole, each = table.once(count_strata, columns)
        firsts = itertools.accumulate((int(own.counts.sum()) for own in each), initial=0)
        return cls(table, whole, list(map(CountedPiece, each, firsts)))

    def hold(
        self,
        strata: Ints | None,
        questions: Mapping[Question, Accumulator],
        *,
        sampled: bool = False,
    ) -> tuple[Held, dict[Question, Any]]:
        """Read the rows of these strata, or all rows, into memory.

        The same pass answers the ``questions`` of type inference and, if ``sampled``, draws the
        sample for learning rules.
        """
        sample = self._sampled_rows if sampled and strata is not None else None
        hold = functools.partial(_hold, strata, questions, sample)
        parts, accumulators = zip(*self.table.map(hold, self.pieces), strict=True)
        return Held.joined(parts), merge_accumulators(accumulators)

    def sample(self, held: Held) -> Held:
        """Return the sample of all strata, reading the table again only if ``held`` lacks it."""
        if len(held.numbers) == self.strata.counts.sum():
            rows = self._sampled_rows
            return Held(held.frame[rows], held.strata[rows], rows)
        sample = held.sample or self.hold(np.empty(0, np.int64), {}, sampled=True)[0].sample
        assert sample is not None
        return sample

    @property
    def _sampled_rows(self) -> Ints:
        return sample_positions(int(self.strata.counts.sum()), rule_sample_size(self.table.schema))

    def row_strata(self) -> Ints:
        """Return the stratum of every row."""
        return np.concatenate(list(self.table.map(_row_strata, self.pieces)))

    def weight_totals(self, kept: Kept | None) -> Floats:
        """Return each stratum's total weight, over the rows that are ``kept`` or over all."""
        sums = added_sums(self.table.map(_weight_sums, self.keeping(kept)), ["stratum"])
        # A row without a label passes as it is, and with_weights leaves its weight null.
        sums = sums.filter(self.strata.keys.to_series(-1).is_not_null().gather(sums["stratum"]))
        refuse_bad_weights(WEIGHT, int(sums.filter(pl.col("power").is_null())["rows"].sum()))
        strata, totals = (each.to_numpy() for each in sums.select("stratum", subtotal()))
        return np.bincount(strata, totals, len(self.strata)).astype(np.float64)

    def keeping(self, kept: Kept | None) -> list[CountedPiece]:
        """Return the pieces, each with its own part of the mask of kept rows."""
        if kept is None or len(self.pieces) == 1:
            return [replace(piece, kept=kept) for piece in self.pieces]
        counts = np.array([piece.strata.counts for piece in self.pieces])
        if kept.in_row_order:
            counts = counts.sum(axis=1, keepdims=True)
        ends = counts.cumsum(axis=0) + (0 if kept.in_row_order else self.strata.starts)
        parts = kept.parts(
            [list(map(slice, *span)) for span in zip(ends - counts, ends, strict=True)]
        )
        return [replace(piece, kept=part) for piece, part in zip(self.pieces, parts, strict=True)]


@dataclass(frozen=True)
class CountedPiece:
    """One piece of the input: its counts, the number of its ``first`` row, and the rows it keeps.

    ``kept`` is None if all rows stay.
    """

    strata: Strata
    first: int
    kept: Kept | None = None

    def staying(self, frame: Frame, factors: Floats | None, *, numbered: bool) -> Frame:
        """Return the rows that stay.

        ``factors`` rescale the weights of each stratum. ``numbered`` appends provenance.
        """
        kept = self.kept and self.kept.by_row(frame, self.strata)
        if numbered:
            frame = provenance.as_originals(frame, pl.int_range(pl.len()) + self.first)
        if kept is not None:
            frame = rows_where(frame, kept.mask)
        if factors is None:
            return frame
        relative, row = (
            None if kept is None else kept.weights,
            unused_name("row", frame.collect_schema()),
        )

        def weigh(rows: pl.DataFrame) -> pl.Series:
            own = 1.0 if relative is None else relative[rows[row].to_numpy()]
            return rows[WEIGHT] * pl.Series(own * factors[self.strata.codes(rows)])

        columns: list[str] = [*self.strata.columns, WEIGHT]
        if relative is not None:
            frame = cast(Frame, lazy.numbered(frame, row))
            columns.append(row)
        return with_computed(frame, WEIGHT, weigh, columns, pl.Float64()).drop(row, strict=False)


def _hold(
    strata: Ints | None,
    questions: Mapping[Question, Accumulator],
    sampled: Ints | None,
    frame: AnyFrame,
    piece: CountedPiece,
) -> tuple[Held, dict[Question, Accumulator]]:
    def some(batch: pl.DataFrame, codes: Ints, rows: Ints) -> Held:
        own = batch[rows] if isinstance(frame, pl.DataFrame) else detached(batch[rows])
        return Held(own, codes[rows], rows + start)

    cursor, running, parts, start = (
        Cursor(piece.strata),
        RunningAccumulators(questions),
        [],
        piece.first,
    )
    for batch in batches(frame):
        codes = cursor.advance(batch)
        running.add(batch)
        if strata is None:
            parts.append(Held(batch, codes, np.arange(start, start + batch.height)))
        else:
            # For a few values, "sort" makes NumPy compare with each, which beats a lookup table.
            kind: Any = "sort" if len(strata) < 9 else None
            rows = np.flatnonzero(np.isin(codes, strata.astype(codes.dtype), kind=kind))
            parts.append(some(batch, codes, rows))
        if sampled is not None:
            low, high = sampled.searchsorted([start, start + batch.height])
            parts[-1] = replace(parts[-1], sample=some(batch, codes, sampled[low:high] - start))
        start += batch.height
    cursor.finish()
    return Held.joined(parts), running.accumulators


def _row_strata(frame: AnyFrame, piece: CountedPiece) -> Ints:
    cursor = Cursor(piece.strata)
    codes = [cursor.advance(batch) for batch in batches(frame, piece.strata.columns)]
    cursor.finish()
    return np.concatenate(codes)


def _weight_sums(frame: AnyFrame, piece: CountedPiece) -> pl.DataFrame:
    def sums(rows: pl.DataFrame) -> pl.DataFrame:
        weights = pl.LazyFrame({"stratum": piece.strata.codes(rows), "weight": rows[WEIGHT]})
        return exact_sums(weights, ["stratum"]).collect()

    columns, unchanged = [*piece.strata.columns, WEIGHT], np.ones(len(piece.strata))
    rows = piece.staying(selected(frame, columns).lazy(), unchanged, numbered=False)
    return added_sums(FrameTable(rows).map_batches(sums), ["stratum"])


def rescaled(rows: pl.DataFrame, factors: Floats) -> pl.DataFrame:
    return rows.with_columns(pl.Series(WEIGHT, rows[WEIGHT].to_numpy() * factors))


def bounds(table: Table, names: Sequence[str]) -> pl.DataFrame:
    """Return each column's least value in one row, and its greatest in a second."""
    first, *others = table.map(functools.partial(_bounds, names))
    return _bounds(names, pl.concat([first, *others])) if others else first


def _bounds(names: Sequence[str], frame: AnyFrame) -> pl.DataFrame:
    plain = frame.lazy().select(column(name).alias(str(i)) for i, name in enumerate(names))
    ends = plain.select(least=pl.struct(pl.all().min()), most=pl.struct(pl.all().max())).collect()
    return pl.concat(ends.get_columns()).struct.rename_fields(names).struct.unnest()


@dataclass(frozen=True)
class Kept:
    """A mask of the input rows that stay, either in row order or sorted by stratum.

    If the strategy gave ``weights``, there is one for each kept row, in the same order.
    """

    mask: Mask
    in_row_order: bool
    weights: Floats | None = None

    def parts(self, pieces: Sequence[Sequence[slice]]) -> list[Kept]:
        """Divide the mask and the weights, given the slices that belong to each piece."""
        marked = None if self.weights is None else np.flatnonzero(self.mask)

        def part(spans: Sequence[slice]) -> Kept:
            mask = np.concatenate([self.mask[span] for span in spans])
            if self.weights is None or marked is None:
                return replace(self, mask=mask)
            ends = np.searchsorted(marked, [(span.start, span.stop) for span in spans])
            weights = np.concatenate([self.weights[start:stop] for start, stop in ends])
            return replace(self, mask=mask, weights=weights)

        return [part(spans) for spans in pieces]

    def by_row(self, frame: AnyFrame, strata: Strata) -> Kept:
        """Return the mask and the weights in the order of the frame's rows."""
        if self.in_row_order:
            return self
        cursor, marks, weights = Cursor(strata), [np.empty(0, bool)], [np.empty(0)]
        if self.weights is not None:
            ends = np.searchsorted(np.flatnonzero(self.mask), strata.starts + strata.counts)
            among_kept = Cursor(replace(strata, counts=np.diff(ends, prepend=0)))
        for batch in batches(frame, strata.columns):
            marks.append(cursor.look_up(batch, self.mask))
            if self.weights is not None:
                weights.append(among_kept.look_up(rows_where(batch, marks[-1]), self.weights))
        cursor.finish()
        return Kept(
            np.concatenate(marks), True, None if self.weights is None else np.concatenate(weights)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the mask as one bit for each row, since it is sent to Dask's workers."""
        return _unpacked, (np.packbits(self.mask), len(self.mask), self.in_row_order, self.weights)


def _unpacked(
    bits: NDArray[np.uint8], rows: int, in_row_order: bool, weights: Floats | None
) -> Kept:
    return Kept(np.unpackbits(bits, count=rows).view(bool), in_row_order, weights)
