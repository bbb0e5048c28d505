"""Count, profile and check the rows of all files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

import polars as pl
from distributed import Client

from imbalance_plugin.audit.gate import Gate
from imbalance_plugin.audit.request import NamedRules
from imbalance_plugin.columns.bins import CutPoints
from imbalance_plugin.columns.choice import Features, Kinds
from imbalance_plugin.columns.periods import Moment
from imbalance_plugin.columns.roles import GroupOption
from imbalance_plugin.columns.row_weights import WeightOption
from imbalance_plugin.dask._table import ClusterTable, Locations
from imbalance_plugin.describe.distribution import ClassCounter, with_shares
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.profile import run
from imbalance_plugin.profile.profile import Profile
from imbalance_plugin.table.names import Names


def distribution(
    source: Locations,
    target: str,
    *,
    by: Names | None = None,
    bins: int | CutPoints | None = None,
    weight: WeightOption = None,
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
        Count separately for each combination of values in these columns.
    bins
        Cut points, or a number of quantile bins, for a numeric or temporal target.
    weight
        The column of row weights. By default it is ``sample_weight``, if there is one.
    storage_options
        How to reach an object store, as in `polars.scan_parquet`.
    client
        By default, the current Dask client.

    Examples
    --------
    >>> distribution("payments.parquet", "fraud").select("fraud", "count").rows()
    [(False, 900), (True, 100)]
    """
    table = ClusterTable.of(source, client, storage_options)
    counter = ClassCounter.of(table.schema, target, by, bins, weight)
    return with_shares(counter.of_table(table), counter).collect()


def check(
    source: Locations,
    target: str | None = None,
    *,
    fail_on: Names = "error",
    reference: Profile | AnyFrame | None = None,
    features: Features | None = None,
    kinds: Kinds | None = None,
    group: GroupOption = None,
    weight: WeightOption = None,
    classes: Iterable[Any] | None = None,
    expected: Mapping[Any, float] | None = None,
    rules: NamedRules | None = None,
    period: Moment | None = None,
    max_ratio: float | None = None,
    min_count: int | None = None,
    floors: Mapping[str, float] | None = None,
    ignore: Names = (),
    storage_options: Mapping[str, Any] | None = None,
    client: Client | None = None,
) -> Locations:
    """Check the class counts of all files. Warn or raise `CheckError`; return ``source``.

    With ``reference``, it also checks for drift from that profile and from its history.
    The options are those of ``df.imbalance.check``, and ``source``, ``storage_options`` and
    ``client`` those of `distribution`.

    Examples
    --------
    >>> check("payments.parquet", "fraud", max_ratio=10)
    'payments.parquet'
    """
    table = ClusterTable.of(source, client, storage_options)
    gate = Gate.of(
        table.schema,
        target,
        fail_on=fail_on,
        reference=reference,
        features=features,
        kinds=kinds,
        group=group,
        weight=weight,
        classes=classes,
        expected=expected,
        rules=rules,
        period=period,
        max_ratio=max_ratio,
        min_count=min_count,
        floors=floors,
        ignore=ignore,
        seed=0,
    )
    gate.judge(table)
    return source


def profile(
    source: Locations,
    target: str | None = None,
    *,
    features: Features | None = None,
    kinds: Kinds | None = None,
    segments: Names | None = None,
    time: str | None = None,
    every: str | timedelta | float | None = None,
    group: GroupOption = None,
    weight: WeightOption = None,
    storage_options: Mapping[str, Any] | None = None,
    client: Client | None = None,
) -> Profile:
    """Summarize all files into a `Profile`, to pass later as ``reference=``.

    The options are those of ``df.imbalance.profile``, and ``source``, ``storage_options`` and
    ``client`` those of `distribution`. Counts are the same as on one machine. Quantiles are
    approximate, so they can differ slightly.

    Examples
    --------
    >>> profile("payments.parquet", "fraud").rows
    1000
    """
    table = ClusterTable.of(source, client, storage_options)
    return run.profile(
        table,
        target,
        features=features,
        kinds=kinds,
        segments=segments,
        time=time,
        every=every,
        group=group,
        weight=weight,
    )
