"""The local split's passes, with one task for each piece."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl
from distributed import Client

from imbalance_plugin.arrays import Ints, Words
from imbalance_plugin.dask._cluster import Cluster
from imbalance_plugin.dask._files import Files, Location, Locations, Piece
from imbalance_plugin.dask._output import Output
from imbalance_plugin.frames.columns import Names
from imbalance_plugin.frames.scan import Measure, repeated
from imbalance_plugin.frames.strata import changed, drawn_from_each, rows_where, sizes_of
from imbalance_plugin.split.assignment import assign
from imbalance_plugin.split.classes import Classes
from imbalance_plugin.split.groups import ByGroup
from imbalance_plugin.split.hashing import lacks_id
from imbalance_plugin.split.request import BinsOption, Gap, Request
from imbalance_plugin.split.rules import SEED_PURPOSE, ByPosition, Rule
from imbalance_plugin.split.sizes import Sizes

Summary = TypeVar("Summary")

_PARTS = ("train", "test")
_COMPARED_HASHES = 2**24


def split(
    source: Locations,
    target: Names,
    output: Location,
    *,
    test_size: float = 0.2,
    group: Names | None = None,
    time: str | None = None,
    gap: Gap | None = None,
    key: Names | None = None,
    stable: bool = False,
    bins: BinsOption | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    client: Client | None = None,
) -> tuple[Path, Path]:
    """Split into the folders ``output/train`` and ``output/test``, and return those two.

    The options are those of ``df.imbalance.split``, and counts are exact across all files. With
    ``key``, ``group`` or ``time``, the parts have the same members as on one machine.

    Parameters
    ----------
    source
        A Parquet file, folder or glob, or a list of them.
    target
        The column or columns whose shares are kept.
    output
        The folder to create. It appears only once it is complete.
    overwrite
        Replace ``output`` if it holds anything.
    client
        By default, the current Dask client.
    """
    cluster = Cluster(client)
    files = Files.of(cluster, source)
    sizes = Sizes.hold_out(test_size)
    request = Request.of(
        files.schema,
        sizes,
        target,
        group=group,
        time=time,
        gap=gap,
        key=key,
        stable=stable,
        bins=bins,
        seed=seed,
    )
    destination = Output.checked(output, files.paths, overwrite=overwrite)
    scan = _PieceScan(cluster, files, request.schema.names())
    assignment = assign(scan, request)

    rule = cluster.share(assignment.rule)
    shares = _positional_shares(scan, assignment.rule, request)
    calls = (
        (destination, number, piece, rule, share)
        for number, (piece, share) in enumerate(zip(files.pieces, shares, strict=False))
    )
    with destination.writing(*_PARTS):
        written = np.sum(list(cluster.map(_write_parts, calls)), axis=0)
        if (written != assignment.placed.sum(axis=0)).any():
            raise changed()
    return destination.folder / _PARTS[0], destination.folder / _PARTS[1]


@dataclass(frozen=True)
class _PieceScan:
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


def _positional_shares(
    scan: _PieceScan, rule: Rule, request: Request
) -> Iterator[ByPosition | None]:
    """Give each piece its own quotas for the rows that are placed by position, if any are."""
    whole = rule.ungrouped if isinstance(rule, ByGroup) else rule
    if not isinstance(whole, ByPosition) or not whole.quotas.any():
        return itertools.repeat(None)
    counts = np.array(list(scan.map(functools.partial(_count, whole.classes, request.group))))
    rng = np.random.default_rng([SEED_PURPOSE, request.seed, 2])
    draws = zip(counts.T, whole.quotas[:, 1].tolist(), strict=True)
    held_out = np.column_stack([drawn_from_each(rng, lengths, size) for lengths, size in draws])
    return (
        ByPosition(whole.classes, np.column_stack([count - test, test]), int(rng.integers(2**63)))
        for count, test in zip(counts, held_out, strict=True)
    )


def _count(classes: Classes, group: tuple[str, ...], batch: pl.DataFrame) -> Ints:
    ungrouped = batch.filter(lacks_id(batch, group)) if group else batch
    return sizes_of(classes.codes(ungrouped), len(classes.strata))


def _write_parts(
    output: Output, number: int, piece: Piece, rule: Rule, share: ByPosition | None
) -> Ints:
    if share is not None:
        rule = replace(rule, ungrouped=share) if isinstance(rule, ByGroup) else share
    rows = piece.scan().collect()
    parts = rule.reader()(rows)
    for part, name in enumerate(_PARTS):
        output.write(rows_where(rows, parts == part), number, name)
    return sizes_of(parts, len(_PARTS))
