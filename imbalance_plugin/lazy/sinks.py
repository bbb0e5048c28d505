"""Find the files and folders that the running query will write."""

from __future__ import annotations

import inspect
import os
import re
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

import polars as pl

from imbalance_plugin.lazy.scans import serialized

# A query is held weakly: it holds the run inside Polars, where the garbage collector cannot see.
Sink = str | pl.PartitionBy | Callable[[], pl.LazyFrame | None]

_FOLDERS = "_imbalance_sink_folders"


def sinks_of_call() -> list[Sink]:
    """Return the ``path`` of the sink that Polars is running, or else the queries that it runs.

    Polars does not tell a step where its rows will go, so we read the arguments of the call.
    """
    queries: dict[int, Sink] = {}
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    while frame is not None and frame.f_globals.get("__name__", "").startswith("polars."):
        given = frame.f_locals
        if frame.f_code.co_name.startswith("sink_"):
            path = given.get("path")
            if isinstance(path, pl.PartitionBy):
                return [path]
            return [os.fsdecode(path)] if isinstance(path, str | os.PathLike) else []
        for value in given.values():
            for each in value if isinstance(value, list | tuple) else [value]:
                if isinstance(each, pl.LazyFrame):
                    queries[id(each)] = weakref.ref(each)
        frame = frame.f_back
    return list(queries.values())


def paths_of(sinks: Sequence[Sink]) -> list[str]:
    """Return the files and folders that these sinks will write, as far as they are known."""
    paths = []
    for sink in sinks:
        if isinstance(sink, str):
            paths.append(sink)
        elif isinstance(sink, pl.PartitionBy):
            paths += _partition_folders(pl.LazyFrame().sink_ipc(sink, lazy=True))
        elif (query := sink()) is not None:
            if _FOLDERS not in vars(query):  # Each step of a `collect_all` asks about each query.
                is_partitioned = "SINK (partition)" in query.explain(optimized=False)
                vars(query)[_FOLDERS] = _partition_folders(query) if is_partitioned else []
            paths += vars(query)[_FOLDERS]
    return paths


def _partition_folders(query: pl.LazyFrame) -> list[str]:
    try:
        data = serialized(query)
    except pl.exceptions.PolarsError:
        return [Path.cwd().anchor]  # It may write anywhere.
    # Not decoded whole, since a DataFrame in the query would become a list of its bytes.
    key = rb"\xa9base_path\x81\xa5inner(?:([\xa0-\xbf])|\xd9(.)|\xda(..))"
    paths = []
    for found in re.finditer(key, data, re.DOTALL):
        length = found[1][0] - 0xA0 if found[1] else int.from_bytes(found[2] or found[3])
        paths.append(os.fsdecode(data[found.end() : found.end() + length]))
    return paths
