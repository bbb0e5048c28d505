"""Resample Parquet files, with the reads, neighbor searches and writes spread over the workers.

The strategy itself runs on the client, on the classes that it oversamples or on batches that the
workers read for it. A plugin therefore needs no changes, and need not be installed on the workers.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from distributed import Client

from imbalance_plugin.arrays import Floats
from imbalance_plugin.dask._cluster import Cluster
from imbalance_plugin.dask._output import Output
from imbalance_plugin.dask._storage import Location
from imbalance_plugin.dask._table import ClusterTable, Locations
from imbalance_plugin.errors import ImbalanceError, listed
from imbalance_plugin.neighbors.points import Points
from imbalance_plugin.neighbors.settings import Jobs, Method, run_here, searching
from imbalance_plugin.neighbors.tiles import Found
from imbalance_plugin.plugin_api import registry
from imbalance_plugin.plugin_api.strategy import Strategy
from imbalance_plugin.resample.builder import Builder
from imbalance_plugin.resample.plan import ResamplePlan
from imbalance_plugin.resample.request import checked_requests
from imbalance_plugin.resample.source import CountedPiece
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.names import collected, selected
from imbalance_plugin.table.samples import GLANCED_ROWS, row_cells

# A search of fewer query-candidate pairs takes milliseconds, which is less than sending its tasks.
_MIN_DISTRIBUTED_PAIRS = 10**6
# This many pairs take one core some seconds, which bounds the work that a lost worker wastes.
_MAX_TASK_PAIRS = 10**10
# The search is cut into at least this many tasks per thread, so that a slow one can be evened out.
_SEARCHES_PER_THREAD = 2
# A task holds about this many arrays the size of its new rows: two parents, the result and a copy.
_COPIES_OF_NEW_ROWS = 4


def resample(
    source: Locations,
    target: str,
    strategy: str | Strategy,
    output: Location,
    *,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    client: Client | None = None,
    **options: Any,
) -> Path | str:
    """Resample into the folder ``output``, and return it.

    On an object store, each run writes to a subfolder of its own, and that URL is returned.

    With the same seed, the files hold the same rows as ``df.imbalance.resample``, in order.

    Parameters
    ----------
    source
        A Parquet file, folder or glob, or a list of them. Each is a path or a URL.
    target
        The column of class labels.
    strategy
        The name of a strategy, or a `Strategy`. It must not need all rows in memory at once.
    output
        The folder to create, as a path or a URL. If the run fails, it is left unchanged.
    overwrite
        Replace an earlier result in ``output``. A folder that holds other files is refused.
    storage_options
        How to reach an object store, as in `polars.scan_parquet`.
    client
        By default, the current Dask client.
    **options
        The options of ``df.imbalance.resample``, and of the strategy.

    Examples
    --------
    >>> folder = resample("payments.parquet", "fraud", "smote", "grown", balance=0.5, seed=0)
    >>> pl.read_parquet(folder)["fraud"].sum()
    450
    """
    table = ClusterTable.of(source, client, storage_options)
    request, *later_steps = checked_requests(table.schema, target, strategy, **options)
    if later_steps or request.strategy.needs == "all":
        supported = registry.strategies().filter(pl.col("needs") != "all")["name"]
        name = strategy if isinstance(strategy, str) else type(strategy).__name__
        raise ImbalanceError(
            f"The strategy {name!r} needs all rows in one place, so it cannot run on a cluster. "
            f"Use one of {listed(supported)}, or undersample first and run it on one machine."
        )
    _refuse_row_number_overflow(table, request.strategy)
    destination = table.output(output, overwrite=overwrite)

    table, cluster = table.with_columns(request.extra_columns), table.cluster
    with (
        request.caller.gathering() as warn,
        searching(run=functools.partial(_distributed_search, cluster)),
    ):
        plan = ResamplePlan.of(table, request, warn, new_rows_per_task(table))

    columns, builder = request.result_schema.names(), cluster.broadcast(plan.builder)
    write = functools.partial(
        _write_kept, destination, columns, plan.factors, request.adds_provenance
    )
    new = (
        (destination, number, builder, columns, recipes)
        for number, recipes in enumerate(plan.recipes.batches(), start=len(table.pieces))
    )
    with destination.writing(cluster) as written:
        written += table.map(write, itertools.count(), plan.pieces)
        written += cluster.map(_write_new, new)
    return destination.location()


def _refuse_row_number_overflow(table: ClusterTable, strategy: Strategy) -> None:
    """Raise if the strategy would index the whole table with more rows than 32 bits can number."""
    rows = sum(piece.rows for piece in table.pieces)
    only_counts = strategy.needs == "counts" and strategy.effect == "shrink"
    if rows > np.iinfo(np.uint32).max and not (only_counts or strategy.needs == "grown"):
        raise ImbalanceError(
            f"The source has {rows:,} rows, and this strategy can index at most 2**32. Shrink the "
            "table with 'random_under' first."
        )


def new_rows_per_task(table: ClusterTable) -> int:
    """Return how many new rows one task can make within the memory of a piece."""
    first = table.take(np.arange(min(GLANCED_ROWS, table.pieces[0].rows)), table.schema.names())
    return max(1, capacity.piece_cells // _COPIES_OF_NEW_ROWS // row_cells(first))


def _write_kept(
    output: Output,
    columns: list[str],
    factors: Floats | None,
    numbered: bool,
    frame: pl.LazyFrame,
    number: int,
    piece: CountedPiece,
) -> str:
    return output.write(
        collected(selected(piece.staying(frame.collect(), factors, numbered=numbered), columns)),
        number,
    )


def _write_new(
    output: Output, number: int, builder: Builder, columns: list[str], recipes: pl.DataFrame
) -> str:
    return output.write(builder.rows(recipes, columns), number)


def _distributed_search(
    cluster: Cluster, method: Method, points: Points, jobs: Jobs, k: int
) -> list[Found]:
    """Find nearest neighbors, with the queries of each job divided among the workers."""
    pairs = [len(queries) * len(candidates) for queries, candidates in jobs]
    if sum(pairs) < _MIN_DISTRIBUTED_PAIRS:
        return run_here(method, points, jobs, k)
    task_pairs = min(_MAX_TASK_PAIRS, sum(pairs) // (_SEARCHES_PER_THREAD * cluster.threads) + 1)
    tasks = [
        min(len(job[0]), -(-count // task_pairs)) for job, count in zip(jobs, pairs, strict=True)
    ]
    all_points = cluster.broadcast(points)
    calls = (
        (all_points, part, broadcast_candidates, k)
        for (queries, candidates), count in zip(jobs, tasks, strict=True)
        for broadcast_candidates in [cluster.broadcast(candidates)]
        for part in np.array_split(queries, count)
    )
    results = iter(list(cluster.map(method, calls)))
    found = []
    for count in tasks:
        rows, squared = zip(*itertools.islice(results, count), strict=True)
        found.append((np.concatenate(rows), np.concatenate(squared)))
    return found
