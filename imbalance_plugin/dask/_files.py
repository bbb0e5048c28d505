"""A table in Parquet files, cut into pieces that depend on the files alone."""

from __future__ import annotations

import glob
import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from imbalance_plugin.dask._cluster import Cluster
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.lazy import scan_hive_file

Location = str | os.PathLike[str]
Locations = Location | Sequence[Location]

PIECE_CELLS = 2**24


@dataclass(frozen=True)
class Piece:
    """``rows`` rows of a file from ``offset`` on. The first is row ``first`` of the whole table."""

    path: Path
    hive_schema: dict[str, pl.DataType | None]
    offset: int
    rows: int
    first: int

    def scan(self) -> pl.LazyFrame:
        hive = {name: dtype or pl.String() for name, dtype in self.hive_schema.items()}
        outer = [name for name, dtype in self.hive_schema.items() if dtype is None]
        return scan_hive_file(self.path, hive).slice(self.offset, self.rows).drop(outer)


@dataclass(frozen=True)
class Files:
    paths: list[Path]
    schema: pl.Schema
    pieces: list[Piece]
    """In the order of the rows. There is at least one, even if it has no rows."""

    @classmethod
    def of(cls, cluster: Cluster, source: Locations) -> Files:
        locations = [source] if isinstance(source, str | os.PathLike) else source
        if not isinstance(locations, Sequence) or not locations:
            raise ImbalanceError(
                f"source must be a Parquet path, folder or glob, or a list of them; got "
                f"{type(source).__name__}. A frame has these methods under .imbalance."
            )
        paths = [path for location in locations for path in _expanded(location)]
        footers = list(cluster.map(_footer, ((path,) for path in paths)))
        stored = footers[0][0]
        for path, (schema, _) in zip(paths, footers, strict=True):
            _require_same(paths[0], stored, path, schema)
        hive_schema = _hive_schema(locations, paths[0])

        most = max(1, PIECE_CELLS // max(1, len(stored)))
        pieces, first = [], 0
        for path, (_, rows) in zip(paths, footers, strict=True):
            for offset in range(0, rows, most):
                size = min(most, rows - offset)
                pieces.append(Piece(path, hive_schema, offset, size, first + offset))
            first += rows
        pieces = pieces or [Piece(paths[0], hive_schema, 0, 0, 0)]
        return cls(paths, pieces[0].scan().collect_schema(), pieces)


def _expanded(location: Location) -> list[Path]:
    path = Path(location).expanduser().absolute()
    if path.is_dir():
        found = [file for file in path.rglob("*.parquet") if file.is_file()]
    elif path.exists():
        found = [path]
    else:
        found = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not found:
        raise ImbalanceError(
            f"There is no Parquet file at {os.fspath(location)!r}. It must be on a file system "
            "that the client and all workers share."
        )
    return sorted(found, key=str)


def _hive_schema(locations: Sequence[Location], file: Path) -> dict[str, pl.DataType | None]:
    """Return the columns that are spelt in folder names. As in Polars, only a folder has them.

    Those above that folder have no dtype. They are not the table's, but Polars asks for them.
    """
    folder = Path(locations[0]).expanduser().absolute()
    if len(locations) > 1 or not folder.is_dir() or "=" not in str(file.parent.relative_to(folder)):
        return {}
    schema = pl.scan_parquet(folder, glob=False).collect_schema()
    names = [part.partition("=")[0] for part in file.parent.parts if "=" in part]
    return {name: schema.get(name) for name in names}


def _footer(path: Path) -> tuple[pl.Schema, int]:
    try:
        file = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        return file.collect_schema(), file.select(pl.len()).collect().item()
    except (pl.exceptions.PolarsError, OSError) as error:
        raise ImbalanceError(f"A worker could not read {path} as Parquet: {error}") from None


def _require_same(first: Path, expected: pl.Schema, path: Path, found: pl.Schema) -> None:
    for ours, theirs in itertools.zip_longest(expected.items(), found.items()):
        if ours != theirs:
            here, there = (
                "no column" if c is None else f"{c[0]!r} ({c[1]})" for c in (theirs, ours)
            )
            raise ImbalanceError(
                f"The files differ in schema: {path} has {here} where {first} has {there}. "
                "Rewrite them with the same columns, order and dtypes."
            )
