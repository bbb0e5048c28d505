"""A table in Parquet files, cut into pieces that depend on the files alone."""

from __future__ import annotations

import functools
import itertools
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, TypeVar

import numpy as np
import polars as pl
from distributed import Client

from imbalance_plugin.arrays import Ints, Words
from imbalance_plugin.dask._cluster import Cluster
from imbalance_plugin.dask._listing import parquet_files
from imbalance_plugin.dask._output import LocalOutput, Output
from imbalance_plugin.dask._storage import Address, Location, Storage
from imbalance_plugin.dask._store_output import StoreOutput
from imbalance_plugin.errors import ImbalanceError, type_name
from imbalance_plugin.lazy import scan_hive_file
from imbalance_plugin.settings import capacity
from imbalance_plugin.table.names import selected
from imbalance_plugin.table.table import Measure, Table, by_piece, repeated, rows_at

Result = TypeVar("Result")
Locations = Location | Sequence[Location]


@dataclass(frozen=True)
class Piece:
    """``rows`` rows of a file from ``offset`` on, after some ``steps`` that keep every row."""

    path: Address
    storage: Storage
    hive_schema: dict[str, pl.DataType | None]
    offset: int
    rows: int
    steps: tuple[Callable[[pl.LazyFrame], Any], ...] = ()

    def scan(self) -> pl.LazyFrame:
        hive = {name: dtype or pl.String() for name, dtype in self.hive_schema.items()}
        outer = [name for name, dtype in self.hive_schema.items() if dtype is None]
        file = scan_hive_file(self.path.full, hive, self.storage.options_for(self.path))
        rows = file.slice(self.offset, self.rows).drop(outer)
        return functools.reduce(pl.LazyFrame.pipe, self.steps, rows)


class ClusterTable(Table):
    """Passes run on the workers, with one task for each piece. There is at least one piece."""

    def __init__(self, cluster: Cluster, paths: list[Address], pieces: list[Piece]) -> None:
        super().__init__(cluster.storage.call(pieces[0].scan().collect_schema))
        self.cluster, self.paths, self.pieces = cluster, paths, pieces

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
        paths = [path for address in addresses for path in parquet_files(address, storage)]
        footers = list(cluster.map(_footer, ((path, storage) for path in paths)))
        stored = footers[0][0]
        for path, (schema, _) in zip(paths, footers, strict=True):
            _require_same(paths[0], stored, path, schema)
        hive_schema = storage.call(_hive_schema, addresses, paths[0], storage)

        most = max(1, capacity.piece_cells // max(1, len(stored)))
        pieces = [
            Piece(path, storage, hive_schema, offset, min(most, rows - offset))
            for path, (_, rows) in zip(paths, footers, strict=True)
            for offset in range(0, rows, most)
        ]
        return cls(cluster, paths, pieces or [Piece(paths[0], storage, hive_schema, 0, 0)])

    def map(self, function: Callable[..., Result], *each: Iterable[Any]) -> Iterator[Result]:
        shared = self.cluster.share(function)
        return self.cluster.map(_on_scan, zip(itertools.repeat(shared), self.pieces, *each))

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
        """Compare the hashes a range at a time. They move between workers, never to the client."""
        submit, ranges = self.cluster.submit, rows // capacity.compared_hashes + 1
        runs = [submit(_on_scan, functools.partial(_on_rows, hashes), each) for each in self.pieces]
        calls = (
            ([submit(_remainders, run, ranges, number) for run in runs],)
            for number in range(ranges)
        )
        return np.concatenate(list(self.cluster.map(_repeated_among, calls)))

    def _then(self, step: Callable[[pl.LazyFrame], Any]) -> ClusterTable:
        pieces = [replace(piece, steps=(*piece.steps, step)) for piece in self.pieces]
        return ClusterTable(self.cluster, self.paths, pieces)

    def output(self, location: Location, *, overwrite: bool) -> Output:
        """Return the place for a result of these files, or raise if it cannot go there."""
        folder = Address.of("output", location)
        if folder.is_local:
            return LocalOutput.checked(folder, self.paths, overwrite)
        return StoreOutput.checked(folder, self.paths, self.pieces[0].storage, overwrite)


def _hive_schema(
    sources: Sequence[Address], file: Address, storage: Storage
) -> dict[str, pl.DataType | None]:
    """Return the columns that are spelt in folder names. As in Polars, only a folder has them.

    Those above that folder have no dtype. They are not the table's, but Polars asks for them.
    """
    folder, parent = sources[0], PurePath(file.full).parent
    if len(sources) > 1 or not parent.is_relative_to(folder.full):
        return {}
    if "=" not in str(parent.relative_to(folder.full)):
        return {}
    scan = pl.scan_parquet(
        f"{folder.full}/", glob=False, storage_options=storage.options_for(folder)
    )
    schema = scan.collect_schema()
    names = [part.partition("=")[0] for part in parent.parts if "=" in part]
    return {name: schema.get(name) for name in names}


def _footer(path: Address, storage: Storage) -> tuple[pl.Schema, int]:
    def read() -> tuple[pl.Schema, int]:
        file = scan_hive_file(path.full, {}, storage.options_for(path))
        return file.collect_schema(), file.select(pl.len()).collect().item()

    return storage.attempt(f"read {path} as Parquet on a worker", read)


def _require_same(first: Address, expected: pl.Schema, path: Address, found: pl.Schema) -> None:
    for ours, theirs in itertools.zip_longest(expected.items(), found.items()):
        if ours != theirs:
            here, there = (
                "no column" if c is None else f"{c[0]!r} ({c[1]})" for c in (theirs, ours)
            )
            raise ImbalanceError(
                f"The files differ in schema: {path} has {here} where {first} has {there}. "
                "Rewrite them with the same columns, order and dtypes."
            )


def _remainders(hashes: Words, divisor: int, remainder: int) -> Words:
    return np.asarray(hashes[hashes % divisor == remainder])


def _repeated_among(runs: list[Words]) -> Words:
    return repeated(np.concatenate(runs))


def _on_scan(function: Callable[..., Result], piece: Piece, *arguments: Any) -> Result:
    return function(piece.scan(), *arguments)


def _on_rows(summarize: Callable[[pl.DataFrame], Result], scan: pl.LazyFrame) -> Result:
    return summarize(scan.collect())
