"""Sample and mix Parquet files. The client chooses the rows, and the workers read and write."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from distributed import Client

from imbalance_plugin.arrays import Ints
from imbalance_plugin.dask._output import Output
from imbalance_plugin.dask._resample import new_rows_per_task
from imbalance_plugin.dask._storage import Location
from imbalance_plugin.dask._table import ClusterTable, Locations, Piece
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.lazy import is_row_wise
from imbalance_plugin.sampling.mix import MixPlan, MixRequest, WeightFactors, copies
from imbalance_plugin.sampling.sample import SampleRequest, Selection, select
from imbalance_plugin.table.names import Names
from imbalance_plugin.table.strata import repeated_positions, rows_where


def sample(
    source: Locations,
    target: Names | None,
    output: Location,
    *,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    client: Client | None = None,
    **options: Any,
) -> Path | str:
    """Draw a sample into the folder ``output``, and return it.

    With the same seed, the files hold the same rows as ``df.imbalance.sample``, in order.

    Parameters
    ----------
    source, output, overwrite, storage_options, client
        As in `resample`.
    target, **options
        As in ``df.imbalance.sample``. An expression for ``chance`` must be elementwise.

    Examples
    --------
    >>> folder = sample("payments.parquet", None, "drawn", n=50, chance=1 + pl.col("fraud"))
    >>> pl.read_parquet(folder).height
    50
    """
    table = ClusterTable.of(source, client, storage_options)
    request = SampleRequest.of(table.schema, target, **options)
    if isinstance(request.chance, pl.Expr) and not is_row_wise(request.chance, table.schema):
        raise ImbalanceError(
            "A worker sees only some of the rows, so chance= cannot use other rows, as a sum, a "
            "rank or .over() does. Write the chances to a column first, and name that."
        )
    destination = table.output(output, overwrite=overwrite)
    ends = itertools.accumulate((piece.rows for piece in table.pieces), initial=0)
    selections = map(
        select(table, request).within, itertools.starmap(slice, itertools.pairwise(ends))
    )
    write = functools.partial(_write_selected, destination)
    with destination.writing(table.cluster) as written:
        written += table.map(write, itertools.count(), selections)
    return destination.location()


def mix(
    source: Locations,
    target: Names,
    output: Location,
    *,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    client: Client | None = None,
    **options: Any,
) -> Path | str:
    """Mix the classes in chosen proportions into the folder ``output``, and return it.

    With the same seed, the files hold the same rows as ``df.imbalance.mix``, in order.

    Parameters
    ----------
    source, output, overwrite, storage_options, client
        As in `resample`.
    target, **options
        As in ``df.imbalance.mix``.

    Examples
    --------
    >>> folder = mix("payments.parquet", "fraud", "mixed", n=600, max_repeats=2)
    >>> pl.read_parquet(folder)["fraud"].sum()
    200
    """
    table = ClusterTable.of(source, client, storage_options)
    request = MixRequest.of(table.schema, target, **options)
    destination = table.output(output, overwrite=overwrite)
    table = table.with_columns(request.extra_columns)
    plan, heights = MixPlan.of(table, request), [piece.rows for piece in table.pieces]
    times, factors = np.split(plan.times, np.cumsum(heights)[:-1]), plan.factors

    batch_rows = new_rows_per_task(table)
    numbers, shared = itertools.count(len(heights)), table.cluster.broadcast(factors)
    duplicates = (
        (destination, shared, piece, next(numbers), positions.astype(np.uint32))
        for piece, own in zip(table.pieces, times, strict=True)
        for positions in repeated_positions(np.maximum(own, 1) - 1, batch_rows)
    )
    write = functools.partial(_write_kept, destination, factors)
    with destination.writing(table.cluster) as written:
        written += table.map(write, itertools.count(), times)
        written += table.cluster.map(_write_duplicates, duplicates)
    return destination.location()


def _write_selected(output: Output, piece: pl.LazyFrame, number: int, selection: Selection) -> str:
    return output.write(selection.of(piece.collect()), number)


def _write_kept(
    output: Output, factors: WeightFactors, piece: pl.LazyFrame, number: int, times: Ints
) -> str:
    return output.write(factors.of(rows_where(piece.collect(), times > 0)), number)


def _write_duplicates(
    output: Output, factors: WeightFactors, piece: Piece, number: int, positions: Ints
) -> str:
    rows = piece.scan().slice(positions[0], positions[-1] + 1 - positions[0]).collect()
    return output.write(factors.of(copies(rows, positions - positions[0])), number)
