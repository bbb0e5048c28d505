"""Passes over all files, with one task for each piece."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Words
from imbalance_plugin.dask._cluster import Cluster
from imbalance_plugin.dask._files import Files, Piece
from imbalance_plugin.frames.scan import Measure, repeated

Summary = TypeVar("Summary")

_COMPARED_HASHES = 2**24


def each_piece(
    cluster: Cluster, files: Files, summarize: Callable[[pl.LazyFrame], Summary]
) -> Iterator[Summary]:
    """Apply a function to the scan of each piece, and yield the results in order."""
    shared = cluster.share(summarize)
    return cluster.map(_on_scan, ((shared, piece) for piece in files.pieces))


def _on_scan(summarize: Callable[[pl.LazyFrame], Summary], piece: Piece) -> Summary:
    return summarize(piece.scan())


@dataclass(frozen=True)
class ClusterScan:
    cluster: Cluster
    files: Files
    columns: list[str]

    def map(self, summarize: Callable[[pl.DataFrame], Summary]) -> Iterator[Summary]:
        shared = self.cluster.share(summarize)
        calls = ((shared, piece, self.columns) for piece in self.files.pieces)
        return self.cluster.map(_summarized, calls)

    def repeats(self, hashes: Measure, rows: int) -> Words:
        """Compare the hashes a range at a time. They move between workers, never to the client."""
        submit, ranges = self.cluster.submit, rows // _COMPARED_HASHES + 1
        runs = [submit(_summarized, hashes, piece, self.columns) for piece in self.files.pieces]
        calls = (
            ([submit(_remainders, run, ranges, number) for run in runs],)
            for number in range(ranges)
        )
        return np.concatenate(list(self.cluster.map(_repeated_among, calls)))


def _summarized(
    summarize: Callable[[pl.DataFrame], Summary], piece: Piece, columns: list[str]
) -> Summary:
    return summarize(piece.scan().select(pl.selectors.by_name(columns)).collect())


def _remainders(hashes: Words, divisor: int, remainder: int) -> Words:
    return np.asarray(hashes[hashes % divisor == remainder])


def _repeated_among(runs: list[Words]) -> Words:
    return repeated(np.concatenate(runs))
