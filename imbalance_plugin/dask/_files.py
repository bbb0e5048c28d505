"""A table in Parquet files, cut into pieces that depend on the files alone."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

import polars as pl

from imbalance_plugin.dask._cluster import Cluster
from imbalance_plugin.dask._listing import parquet_files
from imbalance_plugin.dask._output import LocalOutput, Output
from imbalance_plugin.dask._storage import Address, Location, Storage
from imbalance_plugin.dask._store_output import StoreOutput
from imbalance_plugin.errors import ImbalanceError, type_name
from imbalance_plugin.lazy import scan_hive_file

Locations = Location | Sequence[Location]

PIECE_CELLS = 2**24


@dataclass(frozen=True)
class Piece:
    """``rows`` rows of a file from ``offset`` on. The first is row ``first`` of the whole table."""

    path: Address
    storage: Storage
    hive_schema: dict[str, pl.DataType | None]
    offset: int
    rows: int
    first: int

    def scan(self) -> pl.LazyFrame:
        hive = {name: dtype or pl.String() for name, dtype in self.hive_schema.items()}
        outer = [name for name, dtype in self.hive_schema.items() if dtype is None]
        file = scan_hive_file(self.path.full, hive, self.storage.options_for(self.path))
        return file.slice(self.offset, self.rows).drop(outer)


@dataclass(frozen=True)
class Files:
    paths: list[Address]
    schema: pl.Schema
    pieces: list[Piece]
    """In the order of the rows. There is at least one, even if it has no rows."""

    @classmethod
    def of(cls, cluster: Cluster, source: Locations) -> Files:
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

        most = max(1, PIECE_CELLS // max(1, len(stored)))
        pieces, first = [], 0
        for path, (_, rows) in zip(paths, footers, strict=True):
            for offset in range(0, rows, most):
                size = min(most, rows - offset)
                pieces.append(Piece(path, storage, hive_schema, offset, size, first + offset))
            first += rows
        pieces = pieces or [Piece(paths[0], storage, hive_schema, 0, 0, 0)]
        return cls(paths, storage.call(pieces[0].scan().collect_schema), pieces)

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
