"""Draw a bounded random sample of a table's rows, from the whole table or from each stratum.

Both are simple random samples without replacement. Rows are chosen by their position, from the
row counts and the seed alone, and then read. So a DataFrame, a lazy query and a table on a cluster
give the same rows, and only the sample is held in memory.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.lazy import AnyFrame, batches, detached
from imbalance_plugin.options import random_stream
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.names import collected, count_rows, selected, series
from imbalance_plugin.table.strata import Cursor, Strata, count_strata, sizes_of, spans
from imbalance_plugin.table.table import Table

MOST_SAMPLED_CELLS = 4_000_000
"""The values that a sample may hold: 32 MB of numbers, so that a few copies fit in any memory."""
GLANCED_ROWS = 1000
"""The first rows that are read for a rough idea of a table. So few cost next to nothing."""

# However wide the table, this many rows are sampled. They give a share to within 2.2 points.
_FEWEST_ROWS = 2_000
# Text and lists count in whole steps of this many bytes, so that short text counts as one number,
# and a small change to the first rows does not change the size of the sample.
_BYTES_STEP = 256
_VARIABLE_SIZE = (pl.String, pl.Binary, pl.List)


@dataclass(frozen=True)
class RowSample:
    """The sampled ``rows`` in table order, their ``positions``, and the table's ``total`` rows."""

    rows: pl.DataFrame
    positions: Ints
    total: int


@dataclass(frozen=True)
class StratifiedRowSample(RowSample):
    """A `RowSample` that also has, for each row, its stratum and its rank in that stratum's draw.

    The rows of a stratum whose rank is below ``k`` are a simple random sample of ``k`` rows.
    """

    strata: Ints
    ranks: Ints


def sample_rows(
    table: Table, columns: Sequence[str], size: int | None = None, *, seed: int = 0
) -> RowSample:
    """Draw ``size`` rows, or all rows if there are fewer. The default size is `sample_size`."""
    total = table.once(count_table)
    size = sample_size(table, columns) if size is None else size
    positions = sample_positions(total, size, seed=seed)
    return RowSample(table.take(positions, columns), positions, total)


def sample_strata(
    table: Table, columns: Sequence[str], by: Sequence[str], sizes: Ints, *, seed: int = 0
) -> StratifiedRowSample:
    """Draw ``sizes[i]`` rows from stratum ``i``, or all its rows if it has fewer.

    The strata are those of ``table.once(count_strata, tuple(by))``. After that count, this takes
    one pass. Of a DataFrame, the pass reads only the columns in ``by``.
    """
    strata, pieces = table.once(count_strata, tuple(by))
    sizes, rng = np.minimum(sizes, strata.counts), random_stream("sample", seed)
    # A row's address is the position that it would have if the table were sorted by stratum.
    drawn = [
        strata.starts[stratum] + rng.choice(strata.counts[stratum], sizes[stratum], replace=False)
        for stratum in np.flatnonzero(sizes)
    ]
    addresses = np.concatenate([np.empty(0, np.int64), *drawn])
    order = addresses.argsort()

    counts = np.array([piece.counts for piece in pieces])
    rows_before = counts.cumsum(axis=0) - counts
    read = functools.partial(_read_addresses, list(columns), addresses[order])
    parts = [
        part
        for found in table.map(read, pieces, strata.starts + rows_before, rows_before.sum(axis=1))
        for part in found
    ]
    frames, positions, found = zip(*parts, strict=True)
    draws = order[np.concatenate(found)]
    return StratifiedRowSample(
        rows=pl.concat(frames, rechunk=True),
        positions=np.concatenate(positions),
        total=int(strata.counts.sum()),
        strata=np.arange(len(strata)).repeat(sizes)[draws],
        ranks=spans(np.zeros_like(sizes), sizes)[draws],
    )


def sample_positions(total: int, size: int, *, seed: int = 0) -> Ints:
    """Return the sorted positions of ``size`` random rows out of ``total``, or of all if fewer."""
    if total <= size:
        return np.arange(total)
    return np.sort(random_stream("sample", seed).choice(total, size, replace=False))


def sample_size(table: Table, columns: Sequence[str]) -> int:
    """Return how many rows of these columns a sample may hold. Wide rows allow fewer."""
    if table.frame is None:
        first = np.arange(min(GLANCED_ROWS, table.once(count_table)))
        cells = row_cells(table.take(first, columns))
    else:
        cells = row_cells(selected(table.frame, columns))
    return max(_FEWEST_ROWS, min(capacity.sample_rows, MOST_SAMPLED_CELLS // cells))


def row_cells(frame: AnyFrame) -> int:
    """Return the size of a row, in 8-byte numbers. Text and lists are judged by the first rows."""
    schema = frame.collect_schema()
    cells = fixed_cells(schema)
    if varying := [name for name, dtype in schema.items() if dtype in _VARIABLE_SIZE]:
        first = collected(selected(frame, varying).head(GLANCED_ROWS))
        sizes = row_bytes(first).mean() if first.height else 0
        cells += int(sizes) // _BYTES_STEP * _BYTES_STEP // 8
    return max(1, cells)


def fixed_cells(schema: pl.Schema) -> int:
    """Return the size of a row whose text and lists are short, in 8-byte numbers."""
    return sum(getattr(dtype, "size", 1) for dtype in schema.values())


def row_bytes(rows: pl.DataFrame) -> Ints:
    """Return about how many bytes each row holds in text and lists, however it is stored."""
    sizes = np.zeros(rows.height, np.int64)
    for name, dtype in rows.schema.items():
        if dtype in _VARIABLE_SIZE:
            values = series(rows, name)
            own = 8 * values.list.len() if dtype == pl.List else values.cast(pl.Binary).bin.size()
            sizes += own.fill_null(0).to_numpy()
    return sizes


def count_table(table: Table) -> int:
    """Count the rows of a table. Use it through ``table.once``."""
    return sum(table.map(count_rows))


def _read_addresses(
    columns: list[str],
    addresses: Ints,
    frame: AnyFrame,
    strata: Strata,
    next_addresses: Ints,
    position: int,
) -> list[tuple[pl.DataFrame, Ints, Ints]]:
    """Read the rows of one piece that have these sorted addresses.

    ``next_addresses`` has the address of the piece's first row in each stratum, and ``position``
    is that of its first row in the table. For each batch, return the rows, their positions, and
    their indices in ``addresses``.
    """
    cursor, nothing = Cursor(strata), np.empty(0, np.int64)
    no_rows = frame.collect_schema().to_frame()[columns]
    parts: list[tuple[pl.DataFrame, Ints, Ints]] = [(no_rows, nothing, nothing)]
    for batch in _bounded_batches(frame, list(dict.fromkeys([*columns, *strata.columns]))):
        codes = cursor.advance(batch)
        sizes = sizes_of(codes, len(strata))
        low, high = addresses.searchsorted([next_addresses, next_addresses + sizes])
        found = spans(low, high - low)
        # In the batch sorted by stratum, a row's position differs from its address by this shift.
        shifts = (sizes.cumsum() - sizes - next_addresses).repeat(high - low)
        rows = codes.argsort(kind="stable")[addresses[found] + shifts]
        order = rows.argsort()
        chosen = batch[columns][rows[order]] if columns else pl.DataFrame()
        chosen = chosen if isinstance(frame, pl.DataFrame) else detached(chosen)
        parts.append((chosen, position + rows[order], found[order]))
        next_addresses, position = next_addresses + sizes, position + batch.height
    cursor.finish()
    return parts


def _bounded_batches(frame: AnyFrame, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
    for batch in batches(frame, columns):
        yield from batch.iter_slices(capacity.held_values)
