"""The local resample, with its reads, searches and writes spread over the workers.

The strategy itself runs on the client, on the classes that it grows or on batches that the workers
read for it. A plugin therefore needs no changes, and need not be installed on the workers.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl
from distributed import Client
from numpy.typing import NDArray

from imbalance_plugin.arrays import Floats, Ints
from imbalance_plugin.dask._cluster import Cluster
from imbalance_plugin.dask._files import PIECE_CELLS, Files, Locations, Piece
from imbalance_plugin.dask._output import Output
from imbalance_plugin.dask._search import search_on
from imbalance_plugin.dask._storage import Location
from imbalance_plugin.errors import ImbalanceError, listed
from imbalance_plugin.frames.strata import Strata
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.neighbors.settings import searching
from imbalance_plugin.plugins import registry
from imbalance_plugin.plugins.strategy import Strategy
from imbalance_plugin.resample import exact_sums, safeguards
from imbalance_plugin.resample.builder import Builder
from imbalance_plugin.resample.class_sizes import ClassSizes
from imbalance_plugin.resample.kept import Kept
from imbalance_plugin.resample.plan import Plan, hold_for_strategy, read_features
from imbalance_plugin.resample.request import Request, checked_requests, with_plugin_options_apart
from imbalance_plugin.resample.source import FrameSource, Held

Result = TypeVar("Result")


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
    cluster = Cluster(client, storage_options)
    files = Files.of(cluster, source)
    options = with_plugin_options_apart(strategy, options)
    request, *later_steps = checked_requests(files.schema, target, strategy, **options)
    if later_steps or request.strategy.needs == "all":
        able = registry.strategies().filter(pl.col("needs") != "all")["name"]
        name = strategy if isinstance(strategy, str) else type(strategy).__name__
        raise ImbalanceError(
            f"The strategy {name!r} needs all rows in one place, so it cannot run on a cluster. "
            f"Use one of {listed(able)}, or undersample here and run it on the smaller table."
        )
    destination = files.output(output, overwrite=overwrite)

    pieces = _Pieces.counted(cluster, files, request)
    with request.caller.gathering() as warn:
        class_sizes = ClassSizes.of(pieces.strata, request, warn)
        if request.adds_provenance:  # Row numbers have Polars' index type.
            safeguards.refuse_too_many_rows(class_sizes)
        warn = safeguards.minding_amounts(pieces.strata, request, warn)
        readings = read_features(pieces, [request])
        held = hold_for_strategy(pieces, request, class_sizes)
        batch_rows = max(1, PIECE_CELLS // 4 // request.row_cells)
        with searching(run=functools.partial(search_on, cluster)):
            plan = Plan.of(pieces, request, class_sizes, held, readings, warn, batch_rows)

    columns, builder = request.result_schema.names(), cluster.share(plan.builder)
    staying = (
        (destination, number, piece, columns, kept, plan.factors, request.adds_provenance)
        for number, (piece, kept) in enumerate(
            zip(pieces.each(), pieces.cut(plan.kept), strict=True)
        )
    )
    new = (
        (destination, number, builder, columns, recipes)
        for number, recipes in enumerate(plan.recipes.batches(), start=len(files.pieces))
    )
    with destination.writing(cluster):
        list(cluster.map(_write_staying, staying))
        list(cluster.map(_write_new, new))
    return destination.location()


@dataclass(frozen=True)
class _Counted:
    """A piece with the strata of the whole table, and its own count of each."""

    piece: Piece
    extra_columns: tuple[pl.Expr, ...]
    strata: Strata

    def source(self) -> FrameSource:
        frame = self.piece.scan().with_columns(self.extra_columns)
        return FrameSource(frame, self.strata, self.piece.first)


@dataclass(frozen=True)
class _Pieces:
    """The whole table as a `Source`. ``counts`` has a line for each piece."""

    cluster: Cluster
    files: Files
    extra_columns: tuple[pl.Expr, ...]
    strata: Strata
    counts: NDArray[np.int64]

    @classmethod
    def counted(cls, cluster: Cluster, files: Files, request: Request) -> _Pieces:
        extra, columns = request.extra_columns, request.strata_columns
        found = list(cluster.map(_strata, ((piece, extra, columns) for piece in files.pieces)))
        keys = pl.concat(each.keys for each in found)
        strata = Strata.of(keys, keys.columns)
        counts = np.zeros((len(found), len(strata)), np.int64)
        for line, each in zip(counts, found, strict=True):
            line[strata.codes(each.keys)] = each.counts
        return cls(cluster, files, extra, Strata(columns, strata.keys, counts.sum(axis=0)), counts)

    def each(self) -> Iterator[_Counted]:
        for piece, counts in zip(self.files.pieces, self.counts, strict=True):
            yield _Counted(piece, self.extra_columns, replace(self.strata, counts=counts))

    def cut(self, kept: Kept | None) -> Sequence[Kept | None]:
        """Return each piece's part of the rows that stay."""
        if kept is None:
            return [None] * len(self.counts)
        if kept.in_row_order:
            return kept.parts([[slice(p.first, p.first + p.rows)] for p in self.files.pieces])
        ends = self.strata.starts + self.counts.cumsum(axis=0)
        spans = zip(ends - self.counts, ends, strict=True)
        return kept.parts([list(map(slice, starts, stops)) for starts, stops in spans])

    def each_piece(self, function: Callable[[AnyFrame], Result]) -> list[Result]:
        calls = ((FrameSource.each_piece, each, function) for each in self.each())
        return [result for (result,) in self.cluster.map(_ask, calls)]

    def hold(self, strata: Ints | None) -> Held:
        having = (each for each in self.each() if each.strata.counts[strata].any())
        calls = ((FrameSource.hold, each, strata) for each in having)
        return Held.joined(list(self.cluster.map(_ask, calls)))

    def row_strata(self) -> Ints:
        calls = ((FrameSource.row_strata, each) for each in self.each())
        return np.concatenate(list(self.cluster.map(_ask, calls)))

    def take(self, rows: Ints, columns: Sequence[str]) -> pl.DataFrame:
        parts = np.split(rows, np.searchsorted(rows, [p.first for p in self.files.pieces[1:]]))
        having = [pair for pair in zip(self.each(), parts, strict=True) if len(pair[1])]
        calls = (
            (FrameSource.take, each, part, columns)
            for each, part in having or [(next(self.each()), rows)]
        )
        taken: list[pl.DataFrame] = list(self.cluster.map(_ask, calls))
        return pl.concat(taken)

    def weight_sums(self, kept: Kept | None) -> pl.DataFrame:
        pairs = zip(self.each(), self.cut(kept), strict=True)
        calls = ((FrameSource.weight_sums, each, part) for each, part in pairs)
        return exact_sums.merged(self.cluster.map(_ask, calls))


def _strata(piece: Piece, extra_columns: tuple[pl.Expr, ...], columns: tuple[str, ...]) -> Strata:
    return Strata.of(piece.scan().with_columns(extra_columns), columns)


def _ask(method: Callable[..., Result], piece: _Counted, *arguments: Any) -> Result:
    return method(piece.source(), *arguments)


def _write_staying(
    output: Output,
    number: int,
    piece: _Counted,
    columns: list[str],
    kept: Kept | None,
    factors: Floats | None,
    numbered: bool,
) -> None:
    rows = piece.source().staying(columns, kept, factors, numbered=numbered)
    output.write(pl.concat(rows), number)


def _write_new(
    output: Output, number: int, builder: Builder, columns: list[str], recipes: pl.DataFrame
) -> None:
    output.write(builder.rows(recipes, columns), number)
