"""Sampling by ``key=``: keep the rows of each class whose keys have the smallest hashes.

This is bottom-k sampling, in which a key's hash is its permanent random number. So the sample does
not depend on the order of the rows, and changes little when rows are added.
"""

from __future__ import annotations

import functools

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints, Mask, Words
from imbalance_plugin.resample.class_sizes import ClassSizes
from imbalance_plugin.resample.request import ResampleRequest
from imbalance_plugin.table.bottom_k import RandomNumbers, RandomOrder
from imbalance_plugin.table.strata import Strata, sizes_of, spans
from imbalance_plugin.table.table import Table


class KeyedDraws:
    """Draws rows by key, for all strata.

    A draw takes several passes over the table. So the draws that random over- or undersampling will
    ask for are made together, in advance.
    """

    def __init__(self, table: Table, request: ResampleRequest, class_sizes: ClassSizes) -> None:
        self._strata = strata = class_sizes.strata
        deciding = table.select(list(dict.fromkeys([*strata.columns, *request.key]))).read_once()
        numbers = RandomNumbers(request.key, f"resample {request.seed}")
        self._order = RandomOrder(
            deciding, strata.counts, numbers, functools.partial(_by_random_number, strata)
        )
        self._likely = np.array(class_sizes.sizes) % strata.counts
        self._marks = self._marked(self._likely)

    def draw(self, strata: Ints, sizes: Ints) -> Ints:
        """Draw ``sizes`` rows from these strata. Rows are numbered one stratum after another."""
        marks = self._marks
        if (sizes != self._likely[strata]).any():
            wanted = np.zeros_like(self._likely)
            wanted[strata] = sizes
            marks = self._marked(wanted)
        starts, counts = self._strata.starts[strata].tolist(), self._strata.counts[strata].tolist()
        parts = [marks[start : start + count] for start, count in zip(starts, counts, strict=True)]
        return np.flatnonzero(np.concatenate(parts))

    def draw_one(self, first: int, code: int, size: int) -> Ints:
        """Draw from one class of the group whose strata begin at ``first``."""
        return self.draw(np.array([first + code]), np.array([size]))

    def _marked(self, sizes: Ints) -> Mask:
        """Mark the rows that are drawn, stratum by stratum."""
        marks, reached = np.zeros(self._strata.counts.sum(), bool), self._strata.starts.copy()
        for codes, drawn in self._order.map_batches(self._order.first_rows(sizes).of):
            found = sizes_of(codes, len(reached))
            marks[spans(reached, found)] = drawn[np.argsort(codes, kind="stable")]
            reached += found
        return marks


def _by_random_number(
    strata: Strata, batch: pl.DataFrame, numbers: Words
) -> tuple[Ints, Words, dict[str, np.ndarray]]:
    return strata.codes(batch), numbers, {}
