"""Count and check the classes."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import polars as pl
from distributed import Client

from imbalance_plugin.audit.gate import Gate
from imbalance_plugin.dask._cluster import Cluster
from imbalance_plugin.dask._files import Files, Locations
from imbalance_plugin.dask._scan import ClusterScan, each_piece
from imbalance_plugin.describe.distribution import ClassCounter, largest_first, with_shares
from imbalance_plugin.frames.bins import CutPoints
from imbalance_plugin.frames.columns import Names
from imbalance_plugin.frames.features import Features, Kinds
from imbalance_plugin.frames.quantile_bins import quantile_bins
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.profile.profile import Profile


def distribution(
    source: Locations,
    target: str,
    *,
    by: Names | None = None,
    bins: int | CutPoints | None = None,
    storage_options: Mapping[str, Any] | None = None,
    client: Client | None = None,
) -> pl.DataFrame:
    """Count the rows of each class across all files, as ``df.imbalance.distribution`` does.

    Parameters
    ----------
    source
        A Parquet file, folder or glob, or a list of them. Each is a path or a URL.
    target
        The column of class labels.
    by
        Columns whose groups are counted apart.
    bins
        Cut points, or a number of quantile bins, for a target of numbers or times.
    storage_options
        How to reach an object store, as in `polars.scan_parquet`.
    client
        By default, the current Dask client.

    Examples
    --------
    >>> distribution("payments.parquet", "fraud").select("fraud", "count").rows()
    [(False, 900), (True, 100)]
    """
    cluster = Cluster(client, storage_options)
    files = Files.of(cluster, source)
    counter = ClassCounter.of(files.schema, target, by, bins)
    if isinstance(counter.bins, int):
        scan = ClusterScan(cluster, files, [target])
        counter = replace(counter, bins=quantile_bins(scan, target, counter.bins))
    return with_shares(counter.finished(_counts(cluster, files, counter)), counter).collect()


def check(
    source: Locations,
    target: str | None = None,
    *,
    fail_on: Names = "error",
    reference: Profile | AnyFrame | None = None,
    features: Features | None = None,
    kinds: Kinds | None = None,
    classes: Iterable[Any] | None = None,
    expected: Mapping[Any, float] | None = None,
    max_ratio: float | None = None,
    min_count: int | None = None,
    floors: Mapping[str, float] | None = None,
    ignore: Names = (),
    storage_options: Mapping[str, Any] | None = None,
    client: Client | None = None,
) -> Locations:
    """Check the class counts of all files. Warn or raise `CheckError`; return ``source``.

    With ``reference``, it also compares the schema, the features and a profile's segments.
    The options are those of ``df.imbalance.check``, and ``source``, ``storage_options`` and
    ``client`` those of `distribution`.

    Examples
    --------
    >>> check("payments.parquet", "fraud", max_ratio=10)
    'payments.parquet'
    """
    cluster = Cluster(client, storage_options)
    files = Files.of(cluster, source)
    gate = Gate.of(
        files.schema,
        target,
        fail_on=fail_on,
        reference=reference,
        features=features,
        kinds=kinds,
        classes=classes,
        expected=expected,
        max_ratio=max_ratio,
        min_count=min_count,
        floors=floors,
        ignore=ignore,
        seed=0,
    )
    gate.judge_pieces(functools.partial(each_piece, cluster, files))
    return source


def _counts(cluster: Cluster, files: Files, counter: ClassCounter) -> pl.DataFrame:
    tables = each_piece(cluster, files, functools.partial(_collected_counts, counter))
    rows = sum(piece.rows for piece in files.pieces)
    totals = pl.all().cast(pl.get_index_type() if rows < 2**32 else pl.UInt64).sum()
    counts = pl.concat(tables).lazy().group_by(*counter.groups, "label").agg(totals)
    return largest_first(counts, counter.groups).collect()


def _collected_counts(counter: ClassCounter, rows: pl.LazyFrame) -> pl.DataFrame:
    return counter.counts(rows).collect()
