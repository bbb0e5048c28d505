"""A table of Parquet files, divided into row partitions ("pieces") with one task for each.

The pieces depend only on the files, so no result depends on the number of workers.
"""

from __future__ import annotations

import functools
import itertools
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl
from distributed import Client

from imbalance_plugin.arrays import Ints, Words
from imbalance_plugin.dask._cluster import Cluster
from imbalance_plugin.dask._listing import list_files
from imbalance_plugin.dask._output import LocalOutput, Output, require_apart
from imbalance_plugin.dask._parquet import ParquetFile, read_metadata
from imbalance_plugin.dask._storage import Address, Location, Storage
from imbalance_plugin.dask._store_output import StoreOutput
from imbalance_plugin.errors import ImbalanceError, type_name
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.names import selected
from imbalance_plugin.table.table import Measure, Table, by_piece, repeated, rows_at

Result = TypeVar("Result")
Locations = Location | Sequence[Location]


@dataclass(frozen=True)
class Piece:
    """A range of rows in one file, and the ``steps`` that select or add columns when it is read."""

    file: ParquetFile | None
    storage: Storage
    schema: pl.Schema
    offset: int
    rows: int
    steps: tuple[Callable[[pl.LazyFrame], Any], ...] = ()

    def scan(self) -> pl.LazyFrame:
        rows = pl.LazyFrame(schema=self.schema)
        if self.file is not None:
            rows = self.file.scan(self.storage, self.schema, self.offset, self.rows)
        return functools.reduce(pl.LazyFrame.pipe, self.steps, rows)


class ClusterTable(Table):
    """A `Table` that the workers read. Even an empty table has one piece, which has no file."""

    def __init__(self, cluster: Cluster, sources: list[Address], pieces: list[Piece]) -> None:
        super().__init__(cluster.storage.call(pieces[0].scan().collect_schema))
        self.cluster, self.sources, self.pieces = cluster, sources, pieces

    @classmethod
    def of(cls, source: Locations, client: Client | None, storage_options: object) -> ClusterTable:
        cluster = Cluster(client, storage_options)
        locations = [source] if isinstance(source, str | os.PathLike) else source
        if not isinstance(locations, Sequence) or not locations:
            raise ImbalanceError(
                f"source must be a Parquet path, folder or glob, or a list of them; got "
                f"{type_name(source)}. A frame has these methods under .imbalance."
            )
        storage, addresses = cluster.storage, [Address.of("source", each) for each in locations]
        schema, files = read_metadata(list_files(addresses, storage), cluster)
        piece_rows = max(1, capacity.piece_cells // max(1, len(schema)))
        pieces = [
            Piece(file, storage, schema, offset, min(piece_rows, file.rows - offset))
            for file in files
            for offset in range(0, file.rows, piece_rows)
        ]
        return cls(cluster, addresses, pieces or [Piece(None, storage, schema, 0, 0)])

    def map(self, function: Callable[..., Result], *each: Iterable[Any]) -> Iterator[Result]:
        broadcast = self.cluster.broadcast(function)
        return self.cluster.map(_on_scan, zip(itertools.repeat(broadcast), self.pieces, *each))

    def map_batches(self, summarize: Callable[[pl.DataFrame], Result]) -> Iterator[Result]:
        return self.map(functools.partial(_on_rows, summarize))

    def take(self, rows: Ints, columns: Sequence[str]) -> pl.DataFrame:
        parts = by_piece(rows, [piece.rows for piece in self.pieces])
        calls = ((rows_at, self.pieces[at], inside, columns) for at, inside in parts)
        taken: list[pl.DataFrame] = list(self.cluster.map(_on_scan, calls))
        return pl.concat(taken)

    def select(self, columns: Sequence[str]) -> ClusterTable:
        return self._then(functools.partial(selected, names=columns))

    def with_columns(self, columns: Sequence[pl.Expr]) -> ClusterTable:
        return self._then(operator.methodcaller("with_columns", columns))

    def repeats(self, hashes: Measure, rows: int) -> Words:
        """Find repeated hashes by a shuffle on their remainder. Only repeats reach the client."""
        submit, partitions = self.cluster.submit, rows // capacity.compared_hashes + 1
        runs = [submit(_on_scan, functools.partial(_on_rows, hashes), each) for each in self.pieces]
        calls = (
            ([submit(_hash_partition, run, partitions, number) for run in runs],)
            for number in range(partitions)
        )
        return np.concatenate(list(self.cluster.map(_repeated_among, calls)))

    def _then(self, step: Callable[[pl.LazyFrame], Any]) -> ClusterTable:
        pieces = [replace(piece, steps=(*piece.steps, step)) for piece in self.pieces]
        return ClusterTable(self.cluster, self.sources, pieces)

    def output(self, location: Location, *, overwrite: bool) -> Output:
        """Return the destination for a result, or raise if it cannot safely be written there."""
        folder = Address.of("output", location)
        files = [piece.file.address for piece in self.pieces if piece.file]
        if not (folder.is_local or (folder.store and "/" in folder.key)):
            raise ImbalanceError(
                f"Cannot write to {folder}. Name a local folder, or a folder inside a bucket, "
                "such as s3://bucket/out."
            )
        require_apart(folder, self.sources, files)
        if folder.is_local:
            return LocalOutput.checked(folder, overwrite)
        return StoreOutput.checked(folder, self.cluster.storage, overwrite)


def _hash_partition(hashes: Words, divisor: int, remainder: int) -> Words:
    return np.asarray(hashes[hashes % divisor == remainder])


def _repeated_among(runs: list[Words]) -> Words:
    return repeated(np.concatenate(runs))


def _on_scan(function: Callable[..., Result], piece: Piece, *arguments: Any) -> Result:
    return function(piece.scan(), *arguments)


def _on_rows(summarize: Callable[[pl.DataFrame], Result], scan: pl.LazyFrame) -> Result:
    return summarize(scan.collect())
