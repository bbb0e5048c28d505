"""Split Parquet files into training and test folders, by the same rules as on one machine."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from distributed import Client

from imbalance_plugin.arrays import Ints
from imbalance_plugin.columns.roles import GroupOption
from imbalance_plugin.dask._output import PARTS, Output
from imbalance_plugin.dask._storage import Location
from imbalance_plugin.dask._table import ClusterTable, Locations
from imbalance_plugin.namespace.split import DEFAULT_TEST_SIZE, refuse_two_cuts
from imbalance_plugin.options import random_stream
from imbalance_plugin.split.assignment import assign
from imbalance_plugin.split.classes import Classes
from imbalance_plugin.split.gaps import Gap
from imbalance_plugin.split.groups import ByGroup
from imbalance_plugin.split.request import BinsOption, Moment, SplitRequest
from imbalance_plugin.split.rules import ByPosition, Rule, lacks_id
from imbalance_plugin.split.sizes import Sizes
from imbalance_plugin.table.names import Names
from imbalance_plugin.table.strata import changed, drawn_from_each, rows_where, sizes_of
from imbalance_plugin.table.table import Table


def split(
    source: Locations,
    target: Names,
    output: Location,
    *,
    test_size: float = DEFAULT_TEST_SIZE,
    group: GroupOption = None,
    time: str | None = None,
    at: Moment | None = None,
    gap: Gap | None = None,
    key: Names | None = None,
    stable: bool = False,
    bins: BinsOption | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    client: Client | None = None,
) -> tuple[Path | str, Path | str]:
    """Split into the folders ``output/train`` and ``output/test``, and return those two.

    On an object store, each run writes to subfolders of its own, and their URLs are returned.

    The options are those of ``df.imbalance.split``, and counts are exact across all files. With
    ``key``, ``group`` or ``time``, each part has the same rows as on one machine.

    Parameters
    ----------
    source
        A Parquet file, folder or glob, or a list of them. Each is a path or a URL.
    target
        The column or columns to stratify by.
    output
        The folder to create, as a path or a URL. If the run fails, it is left unchanged.
    overwrite
        Replace an earlier result in ``output``. A folder that holds other files is refused.
    storage_options
        How to reach an object store, as in `polars.scan_parquet`.
    client
        By default, the current Dask client.

    Examples
    --------
    >>> train, test = split("payments.parquet", "fraud", "parts", key="id", seed=0)
    >>> pl.read_parquet(test)["fraud"].sum()
    20
    """
    refuse_two_cuts(test_size, at)
    table = ClusterTable.of(source, client, storage_options)
    sizes = Sizes.hold_out(test_size)
    request = SplitRequest.of(
        table.schema,
        sizes,
        target,
        group=group,
        time=time,
        at=at,
        gap=gap,
        key=key,
        stable=stable,
        bins=bins,
        seed=seed,
    )
    destination = table.output(output, overwrite=overwrite)
    assignment = assign(table, request)
    request = assignment.request

    write = functools.partial(_write_parts, destination, assignment.rule, request.found)
    piece_rules = _rules_by_piece(assignment.table, assignment.rule, request)
    with destination.writing(table.cluster, *PARTS) as written:
        names, part_sizes = zip(*table.map(write, itertools.count(), piece_rules), strict=True)
        written.extend(itertools.chain(*names))
        if (np.sum(part_sizes, axis=0) != assignment.placed.sum(axis=0)).any():
            raise changed()
    return destination.location(PARTS[0]), destination.location(PARTS[1])


def _rules_by_piece(table: Table, rule: Rule, request: SplitRequest) -> Iterator[ByPosition | None]:
    """Divide each class's test rows among the pieces, as a multivariate hypergeometric draw.

    This concerns rows with no key, group or time to decide their part. Without any, it yields None.
    """
    whole = rule.ungrouped if isinstance(rule, ByGroup) else rule
    if not isinstance(whole, ByPosition) or not whole.quotas.any():
        return itertools.repeat(None)
    counts = np.array(
        list(table.map_batches(functools.partial(_count_ungrouped, whole.classes, request.group)))
    )
    rng = random_stream("split", request.own_seed, 2)
    draws = zip(counts.T, whole.quotas[:, 1].tolist(), strict=True)
    held_out = np.column_stack([drawn_from_each(rng, lengths, size) for lengths, size in draws])
    return (
        ByPosition(whole.classes, np.column_stack([count - test, test]), int(rng.integers(2**63)))
        for count, test in zip(counts, held_out, strict=True)
    )


def _count_ungrouped(classes: Classes, group: tuple[str, ...], batch: pl.DataFrame) -> Ints:
    ungrouped = batch.filter(lacks_id(batch, group)) if group else batch
    return sizes_of(classes.codes(ungrouped), len(classes.strata))


def _write_parts(
    output: Output,
    rule: Rule,
    group_columns: Sequence[pl.Expr],
    piece: pl.LazyFrame,
    number: int,
    piece_rule: ByPosition | None,
) -> tuple[list[str], Ints]:
    """Write a piece's training and test rows. Return the file names and their row counts."""
    if piece_rule is not None:
        rule = replace(rule, ungrouped=piece_rule) if isinstance(rule, ByGroup) else piece_rule
    rows = piece.collect()
    parts = rule.reader()(rows.with_columns(group_columns))
    names = [
        output.write(rows_where(rows, parts == at), number, part) for at, part in enumerate(PARTS)
    ]
    return names, sizes_of(parts, len(PARTS))
