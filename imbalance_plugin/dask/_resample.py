"""The local resample, with its reads, searches and writes spread over the workers.

The strategy itself runs on the client, on the classes that it grows. A plugin therefore needs no
changes, and need not be installed on the workers.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl
from distributed import Client
from numpy.typing import NDArray

from imbalance_plugin.arrays import Ints, Mask
from imbalance_plugin.dask._cluster import Cluster
from imbalance_plugin.dask._files import PIECE_CELLS, Files, Location, Locations, Piece
from imbalance_plugin.dask._output import Output
from imbalance_plugin.dask._search import search_on
from imbalance_plugin.errors import ImbalanceError, listed
from imbalance_plugin.frames.strata import Strata
from imbalance_plugin.neighbors.settings import searching
from imbalance_plugin.plugins import registry
from imbalance_plugin.plugins.strategy import Strategy
from imbalance_plugin.resample import safeguards
from imbalance_plugin.resample.builder import Builder
from imbalance_plugin.resample.class_sizes import ClassSizes
from imbalance_plugin.resample.plan import Plan
from imbalance_plugin.resample.request import checked_requests
from imbalance_plugin.resample.source import FrameSource, Held, bounds_of

Result = TypeVar("Result")


def resample(
    source: Locations,
    target: str,
    strategy: str | Strategy,
    output: Location,
    *,
    overwrite: bool = False,
    client: Client | None = None,
    **options: Any,
) -> Path:
    """Resample into the folder ``output``, and return it.

    For one seed, its files hold the rows that ``df.imbalance.resample`` gives, in that order.

    Parameters
    ----------
    source
        A Parquet file, folder or glob, or a list of them.
    target
        The column of class labels.
    strategy
        A name or an object that needs only class counts, or the classes that it grows.
    output
        The folder to create. It appears only once it is complete.
    overwrite
        Replace ``output`` if it holds anything.
    client
        By default, the current Dask client.
    **options
        Those of ``df.imbalance.resample``, and of the strategy.
    """
    cluster = Cluster(client)
    files = Files.of(cluster, source)
    request, *later_steps = checked_requests(files.schema, target, strategy, **options)
    if later_steps or request.strategy.needs == "all":
        able = registry.strategies().filter(pl.col("needs").is_in(["counts", "grown"]))["name"]
        name = strategy if isinstance(strategy, str) else type(strategy).__name__
        raise ImbalanceError(
            f"The strategy {name!r} needs all rows in one place, so it cannot run on a cluster. "
            f"Use one of {listed(able)}, or undersample here and run it on the smaller table."
        )
    destination = Output.checked(output, files.paths, overwrite=overwrite)

    pieces = _Pieces.counted(cluster, files, request.strata_columns)
    with request.caller.gathering() as warn:
        class_sizes = ClassSizes.of(pieces.strata, request, warn)
        if request.adds_provenance:  # Row numbers have Polars' index type.
            safeguards.refuse_too_many_rows(class_sizes)
        with searching(run=functools.partial(search_on, cluster)):
            plan = Plan.of(
                pieces, request, class_sizes, warn, max(1, PIECE_CELLS // 4 // len(files.schema))
            )

    columns, builder = request.result_schema.names(), cluster.share(plan.builder)
    staying = (
        (destination, number, piece, columns, kept, request.adds_provenance)
        for number, (piece, kept) in enumerate(
            zip(pieces.each(), pieces.cut(plan.kept), strict=True)
        )
    )
    new = (
        (destination, number, builder, columns, recipes)
        for number, recipes in enumerate(plan.recipes.batches(), start=len(files.pieces))
    )
    with destination.writing():
        list(cluster.map(_write_staying, staying))
        list(cluster.map(_write_new, new))
    return destination.folder


@dataclass(frozen=True)
class _Counted:
    """A piece with the strata of the whole table, and its own count of each."""

    piece: Piece
    strata: Strata

    def source(self) -> FrameSource:
        return FrameSource(self.piece.scan(), self.strata, self.piece.first)


@dataclass(frozen=True)
class _Pieces:
    """The whole table as a `Source`. ``counts`` has a line for each piece."""

    cluster: Cluster
    files: Files
    strata: Strata
    counts: NDArray[np.int64]

    @classmethod
    def counted(cls, cluster: Cluster, files: Files, columns: tuple[str, ...]) -> _Pieces:
        found = list(cluster.map(_strata, ((piece, columns) for piece in files.pieces)))
        keys = pl.concat(each.keys for each in found)
        strata = Strata.of(keys, keys.columns)
        counts = np.zeros((len(found), len(strata)), np.int64)
        for line, each in zip(counts, found, strict=True):
            line[strata.codes(each.keys)] = each.counts
        return cls(cluster, files, Strata(columns, strata.keys, counts.sum(axis=0)), counts)

    def each(self) -> Iterator[_Counted]:
        for piece, counts in zip(self.files.pieces, self.counts, strict=True):
            yield _Counted(piece, replace(self.strata, counts=counts))

    def cut(self, kept: Mask | None) -> Iterator[NDArray[np.uint8] | None]:
        """Yield each piece's part of a mask in stratum order, packed to a bit a row."""
        starts = self.strata.starts + self.counts.cumsum(axis=0) - self.counts
        for firsts, counts in zip(starts, self.counts, strict=True):
            spans = zip(firsts, firsts + counts, strict=True)
            yield (
                None if kept is None else np.packbits(np.concatenate([kept[a:b] for a, b in spans]))
            )

    def hold(self, strata: Ints | None) -> Held:
        having = (each for each in self.each() if each.strata.counts[strata].any())
        calls = ((FrameSource.hold, each, strata) for each in having)
        return Held.joined(list(self.cluster.map(_ask, calls)))

    def bounds(self, names: Sequence[str]) -> pl.DataFrame:
        return bounds_of(pl.concat(self._ask_all(FrameSource.bounds, names)), names)

    def some_values(self, name: str) -> pl.Series:
        return pl.concat(self._ask_all(FrameSource.some_values, name))

    def _ask_all(self, method: Callable[[FrameSource, Any], Result], argument: Any) -> list[Result]:
        return list(self.cluster.map(_ask, ((method, each, argument) for each in self.each())))


def _strata(piece: Piece, columns: tuple[str, ...]) -> Strata:
    return Strata.of(piece.scan(), columns)


def _ask(method: Callable[[FrameSource, Any], Result], piece: _Counted, argument: Any) -> Result:
    return method(piece.source(), argument)


def _write_staying(
    output: Output,
    number: int,
    piece: _Counted,
    columns: list[str],
    packed: NDArray[np.uint8] | None,
    numbered: bool,
) -> None:
    kept = None if packed is None else np.unpackbits(packed).view(bool)
    rows = piece.source().staying(columns, kept, in_row_order=False, numbered=numbered)
    output.write(pl.concat(rows), number)


def _write_new(
    output: Output, number: int, builder: Builder, columns: list[str], recipes: pl.DataFrame
) -> None:
    output.write(builder.rows(recipes, columns), number)
