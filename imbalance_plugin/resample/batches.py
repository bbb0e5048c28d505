"""Class-balanced mini-batches for a training loop, in Arrow format.

The classes take turns to fill each batch. Each is sampled without replacement, and is reshuffled
when it runs out.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from imbalance_plugin.arrays import Ints
from imbalance_plugin.columns.labels import label_column
from imbalance_plugin.errors import Caller, ImbalanceError, counted
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.log import log_step
from imbalance_plugin.options import fixed_seed, random_stream, whole_number
from imbalance_plugin.resample.class_sizes import checked_labels
from imbalance_plugin.table.names import collected
from imbalance_plugin.table.strata import Strata

# Small batches are gathered together up to this many cells, to spread the cost of a call.
_GATHERED_CELLS = 2**18
_NOT_IN_ARROW = (pl.Object, pl.Int128, pl.UInt128)


def batches(
    frame: AnyFrame, target: str, batch_size: int, *, n_batches: int | None, seed: int | None
) -> pa.RecordBatchReader:
    schema = frame.collect_schema()
    target = label_column(schema, target)
    batch_size = whole_number("batch_size", batch_size)
    n_batches = None if n_batches is None else whole_number("n_batches", n_batches)
    rng = random_stream("batches", seed := fixed_seed(seed))
    for name, dtype in schema.items():
        if dtype in _NOT_IN_ARROW:
            raise ImbalanceError(f"Column {name!r} is {dtype}, which Arrow lacks. Cast or drop it.")

    table = collected(frame)
    strata = Strata.of(table, [target])
    with (caller := Caller.find()).gathering() as warn:
        classes = len(checked_labels(strata, caller, warn, "in no batch. Filter them away first."))
        if batch_size < classes:
            raise ImbalanceError(
                f"A batch of {counted(batch_size)} cannot hold each of the {classes:,} classes of "
                f"{target!r}. Raise batch_size=."
            )
    by_class = np.split(np.argsort(strata.codes(table), kind="stable"), strata.starts[1:])
    cycles = [_ShuffledCycle(rows, rng) for rows in by_class[:classes]]
    if n_batches is None:
        n_batches = -(-int(strata.counts[:classes].max()) * classes // batch_size)
    options = {"target": target, "batch_size": batch_size}
    log_step("batches", options, seed, {"rows": table.height, "batches": n_batches})
    return pa.RecordBatchReader.from_batches(
        table.clear().to_arrow().schema, _round_robin(table, cycles, batch_size, n_batches, rng)
    )


def _round_robin(
    table: pl.DataFrame,
    cycles: list[_ShuffledCycle],
    size: int,
    count: int,
    rng: np.random.Generator,
) -> Iterator[pa.RecordBatch]:
    """Yield ``count`` batches. Turns carry over, so no class always gets a batch's odd row."""
    at_once = max(1, _GATHERED_CELLS // (size * table.width))
    for first in range(0, count, at_once):
        rows = np.empty(min(at_once, count - first) * size, np.int64)
        for code, cycle in enumerate(cycles):
            turns = rows[(code - first * size) % len(cycles) :: len(cycles)]
            turns[:] = cycle.draw(len(turns))
        shuffled = rng.permuted(rows.reshape(-1, size), axis=1).ravel()
        yield from table[shuffled].rechunk().to_arrow().to_batches(max_chunksize=size)


class _ShuffledCycle:
    """The rows of one class in random order, reshuffled each time that all have been drawn."""

    def __init__(self, rows: Ints, rng: np.random.Generator) -> None:
        self._rows, self._rng, self._left = rows, rng, rows[:0]

    def draw(self, count: int) -> Ints:
        if (short := count - len(self._left)) > 0:
            passes = np.tile(self._rows, (-(-short // len(self._rows)), 1))
            self._left = np.append(self._left, self._rng.permuted(passes, axis=1))
        drawn, self._left = self._left[:count], self._left[count:]
        return drawn
