"""Which rows of the input stay, and how many rows each one stands for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin.arrays import Floats, Mask
from imbalance_plugin.frames.strata import Cursor, Strata, rows_where


@dataclass(frozen=True)
class Kept:
    """A mark for each row of the input, in the order of the rows or else stratum by stratum.

    ``weights``, if the strategy gave any, has one for each row that is marked, in the same order.
    """

    mask: Mask
    in_row_order: bool
    weights: Floats | None = None

    def parts(self, pieces: Sequence[Sequence[slice]]) -> list[Kept]:
        """Cut this up, given the spans of the mask that belong to each piece of the input."""
        marked = None if self.weights is None else np.flatnonzero(self.mask)

        def part(spans: Sequence[slice]) -> Kept:
            mask = np.concatenate([self.mask[span] for span in spans])
            if self.weights is None or marked is None:
                return replace(self, mask=mask)
            ends = np.searchsorted(marked, [(span.start, span.stop) for span in spans])
            weights = np.concatenate([self.weights[start:stop] for start, stop in ends])
            return replace(self, mask=mask, weights=weights)

        return [part(spans) for spans in pieces]

    def __reduce__(self) -> tuple[Any, ...]:
        """Travel to a worker as one bit a row."""
        return _unpacked, (np.packbits(self.mask), len(self.mask), self.in_row_order, self.weights)


def _unpacked(
    bits: NDArray[np.uint8], rows: int, in_row_order: bool, weights: Floats | None
) -> Kept:
    return Kept(np.unpackbits(bits, count=rows).view(bool), in_row_order, weights)


class KeptReader:
    """One read of the input, which picks the rows that stay out of each batch."""

    def __init__(self, strata: Strata, kept: Kept | None, *, may_change: bool) -> None:
        self._kept, self._may_change = kept, may_change
        self._cursor = Cursor(strata)
        self._rows_read = self._rows_kept = 0
        if kept is not None and kept.weights is not None and not kept.in_row_order:
            ends = np.searchsorted(np.flatnonzero(kept.mask), strata.starts + strata.counts)
            self._among_kept = Cursor(replace(strata, counts=np.diff(ends, prepend=0)))

    def pick(self, batch: pl.DataFrame) -> tuple[pl.DataFrame, Floats | float]:
        """Return the rows of the next batch that stay, and the strategy's weights for them."""
        kept = self._kept
        if kept is not None and not kept.in_row_order:
            batch = rows_where(batch, self._cursor.look_up(batch, kept.mask))
            if kept.weights is None:
                return batch, 1.0
            return batch, self._among_kept.look_up(batch, kept.weights)
        if self._may_change:
            self._cursor.advance(batch)
        if kept is None:
            return batch, 1.0
        start, self._rows_read = self._rows_read, self._rows_read + batch.height
        batch = rows_where(batch, kept.mask[start : self._rows_read])
        start, self._rows_kept = self._rows_kept, self._rows_kept + batch.height
        return batch, 1.0 if kept.weights is None else kept.weights[start : self._rows_kept]

    def finish(self) -> None:
        if self._may_change:
            self._cursor.finish()
