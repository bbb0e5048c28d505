"""The local resample, with its reads, searches and writes spread over the workers.

The strategy itself runs on the client, on the classes that it grows or on batches that the workers
read for it. A plugin therefore needs no changes, and need not be installed on the workers.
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

LEAST_PAIRS = 10**6
"""A smaller search ends before its tasks could have been sent."""

_TASK_PAIRS = 10**10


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

    On a store, it returns the URL of this run's folder within ``output``.

    For one seed, its files hold the rows that ``df.imbalance.resample`` gives, in that order.

    Parameters
    ----------
    source
        A Parquet file, folder or glob, or a list of them. Each is a path or a URL.
    target
        The column of class labels.
    strategy
        A name or an object that does not need all rows at once.
    output
        The folder to create, as a path or a URL. A run that fails leaves it as it was.
    overwrite
        Replace ``output`` if it holds anything.
    storage_options
        How to reach an object store, as in `polars.scan_parquet`.
    client
        By default, the current Dask client.
    **options
        Those of ``df.imbalance.resample``, and of the strategy.

    Examples
    --------
    >>> folder = resample("payments.parquet", "fraud", "smote", "grown", balance=0.5, seed=0)
    >>> pl.read_parquet(folder)["fraud"].sum()
    450
    """
    table = ClusterTable.of(source, client, storage_options)
    request, *later_steps = checked_requests(table.schema, target, strategy, **options)
    if later_steps or request.strategy.needs == "all":
        able = registry.strategies().filter(pl.col("needs") != "all")["name"]
        name = strategy if isinstance(strategy, str) else type(strategy).__name__
        raise ImbalanceError(
            f"The strategy {name!r} needs all rows in one place, so it cannot run on a cluster. "
            f"Use one of {listed(able)}, or undersample here and run it on the smaller table."
        )
    destination = table.output(output, overwrite=overwrite)

    table, cluster = table.with_columns(request.extra_columns), table.cluster
    with request.caller.gathering() as warn, searching(run=functools.partial(search_on, cluster)):
        plan = ResamplePlan.of(table, request, warn, rows_for_a_task(table))

    columns, builder = request.result_schema.names(), cluster.share(plan.builder)
    write = functools.partial(
        _write_staying, destination, columns, plan.factors, request.adds_provenance
    )
    new = (
        (destination, number, builder, columns, recipes)
        for number, recipes in enumerate(plan.recipes.batches(), start=len(table.pieces))
    )
    with destination.writing(cluster) as written:
        written += table.map(write, itertools.count(), plan.pieces)
        written += cluster.map(_write_new, new)
    return destination.location()


def rows_for_a_task(table: ClusterTable) -> int:
    """Return how many new rows one task makes."""
    first = table.take(np.arange(min(GLANCED_ROWS, table.pieces[0].rows)), table.schema.names())
    return max(1, capacity.piece_cells // 4 // row_cells(first))


def _write_staying(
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


def search_on(cluster: Cluster, method: Method, points: Points, jobs: Jobs, k: int) -> list[Found]:
    pairs = [len(queries) * len(candidates) for queries, candidates in jobs]
    if sum(pairs) < LEAST_PAIRS:
        return run_here(method, points, jobs, k)
    task_pairs = min(_TASK_PAIRS, sum(pairs) // (2 * cluster.threads) + 1)
    tasks = [
        min(len(job[0]), -(-count // task_pairs)) for job, count in zip(jobs, pairs, strict=True)
    ]
    shared = cluster.share(points)
    calls = (
        (shared, part, among, k)
        for (queries, candidates), count in zip(jobs, tasks, strict=True)
        for among in [cluster.share(candidates)]
        for part in np.array_split(queries, count)
    )
    results = iter(list(cluster.map(method, calls)))
    found = []
    for count in tasks:
        rows, squared = zip(*itertools.islice(results, count), strict=True)
        found.append((np.concatenate(rows), np.concatenate(squared)))
    return found
