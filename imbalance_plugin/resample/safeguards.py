"""Refuse or warn of a resample that can be done as asked, but is probably a mistake."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.columns.row_weights import WEIGHT
from imbalance_plugin.columns.schema.inference import InferredSchema
from imbalance_plugin.columns.texts import check_numbers_as_text
from imbalance_plugin.errors import Caller, ImbalanceError, Warn, counted, listed
from imbalance_plugin.resample.class_sizes import ClassSizes, Group
from imbalance_plugin.resample.request import ResampleRequest
from imbalance_plugin.settings import FEW_ROWS
from imbalance_plugin.table.spool import require_memory
from imbalance_plugin.table.strata import Strata

# A judgement: past this factor, over 95% of a small class is made from its few real rows.
_STEEP_GROWTH = 20


def refuse_too_many_rows(strata: Strata, added_rows: int, remedy: str) -> None:
    rows = int(strata.counts.sum()) + added_rows
    if rows >= (most := _largest_row_number()):
        raise ImbalanceError(
            f"The result would have {counted(rows)}, and a Polars frame holds {most - 1:,} at "
            f"most. {remedy}."
        )


@functools.cache
def _largest_row_number() -> int:
    return int(pl.select(pl.lit(0, pl.get_index_type()).upper_bound()).item())


def refuse_too_much_memory(frame: pl.DataFrame, added_rows: int, remedy: str) -> None:
    if not added_rows:
        return
    # Polars' estimate leaves out the 16 bytes by which each string is referred to.
    row_bytes = frame.estimated_size() / frame.height + 16 * frame.dtypes.count(pl.String())
    require_memory(
        added_rows * (row_bytes + 16),  # The edit that makes a row is held too.
        f"The {counted(added_rows, 'new row')}",
        f"{remedy}, or call .lazy() first and write the result with sink_parquet.",
    )


def refuse_misread_columns(
    held: pl.DataFrame, request: ResampleRequest, inferred: InferredSchema, warn: Warn
) -> None:
    for name in request.choice.candidates:
        if request.schema[name] == pl.Array and inferred[name].kind == "carried":
            request.caller.refuse(
                "infinite_embedding",
                f"Column {name!r} holds infinite values, so it cannot be used as a feature. "
                "Replace those values with null or a finite number, or leave it out of features=.",
                warn,
            )
    categories = request.choice.guessed(inferred.of_kind("category"))
    check_numbers_as_text(held, categories, request.caller, warn)


def refuse_dropped_weights(request: ResampleRequest, warn: Warn) -> None:
    request.caller.refuse(
        "weights_dropped",
        f"The strategy {request.strategy_name!r} keeps some rows of a class more readily than "
        "others, so a model that is fitted on them without weights is biased. Pass reweight=True, "
        f"and give the column {WEIGHT!r} to the model.",
        warn,
    )


def check_drastic_changes(
    class_sizes: ClassSizes, groups: Ints, sizes: Ints, caller: Caller, warn: Warn
) -> None:
    """Refuse to lose a class. Warn if a tiny class grows steeply, or if few rows remain at all.

    ``groups`` has the indices of the groups to check, and ``sizes`` has each stratum's final size.
    """
    counts, per_group = class_sizes.strata.counts, class_sizes.per_group
    for stratum in np.flatnonzero((sizes == 0) & (sizes != class_sizes.sizes)).tolist():
        caller.refuse(
            "class_lost",
            f"No row is left of {class_sizes.name(stratum)}, which had {counts[stratum]:,}. Use a "
            "gentler strategy, or grow the class first.",
            warn,
        )

    # Thousands of groups may warn, so only the few messages that are shown get written.
    def message(describe: Callable[[Group, list[int]], str], index: int) -> str:
        group = class_sizes.group(index)
        return describe(group, sizes[group.strata].tolist())

    grows_steeply = per_group(np.logical_or, is_steep(counts, sizes))
    for index in groups[grows_steeply[groups]].tolist():
        warn("steep_growth", functools.partial(message, _steep_growth_in_group, index))
    loses_most = per_group(np.add, 2 * sizes - counts) < 0
    ends_small = per_group(np.maximum, sizes) < FEW_ROWS
    for index in groups[(loses_most & ends_small)[groups]].tolist():
        warn("heavy_loss", functools.partial(message, _heavy_loss, index))


def is_steep(count: int | Ints, size: int | Ints) -> Any:
    """Return whether a tiny class grows to many times its rows, for one class or for an array."""
    return (count < FEW_ROWS) & (size > _STEEP_GROWTH * count)


def steep_growth(name: str, count: int, size: int, remedy: str) -> str:
    return (
        f"The {counted(count)} of {name} grew to {size:,}, and a model will learn those few by "
        f"heart. Collect more rows, {remedy}, or use weights."
    )


def _steep_growth_in_group(group: Group, sizes: Sequence[int]) -> str:
    """Describe the smallest of the classes that grew steeply, and count the others."""
    steep = [code for code, size in enumerate(sizes) if is_steep(group.counts[code], size)]
    first, *others = sorted(steep, key=lambda code: group.counts[code])
    message = steep_growth(group.name(first), group.counts[first], sizes[first], "lower balance=")
    if not others:
        return message
    largest = f"{group.name(others[-1])}, with {counted(group.counts[others[-1]])}"
    more = f"{len(others):,} more classes, of which the largest is " if len(others) > 1 else ""
    return f"{message} The same goes for {more}{largest}."


def _heavy_loss(group: Group, sizes: Sequence[int]) -> str:
    smallest = group.counts.index(min(group.counts))
    spread = f"in classes of {listed(sizes)}"
    if len(set(sizes)) == 1:
        spread = f"{sizes[0]:,} in each of {len(sizes):,} classes"
    return (
        f"Only {sum(sizes):,} of {counted(sum(group.counts))} remain, {spread}, because "
        f"{group.name(smallest)} had {group.counts[smallest]:,}. Grow the "
        "small classes instead, leave that class out, or ask to keep more rows."
    )
