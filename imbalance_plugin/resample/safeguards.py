"""Results that are exact, and yet probably not what the user wants."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import polars as pl

from imbalance_plugin.columns.choice import PART_COLUMNS
from imbalance_plugin.columns.labels import FEW_ROWS
from imbalance_plugin.columns.placeholders import numbers_as_text_message
from imbalance_plugin.columns.reading import Readings
from imbalance_plugin.columns.roles import WEIGHT
from imbalance_plugin.errors import ImbalanceError, Warn, counted, listed
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.resample.class_sizes import ClassSizes, Group
from imbalance_plugin.resample.request import ResampleRequest
from imbalance_plugin.table.names import column
from imbalance_plugin.table.spool import require_memory
from imbalance_plugin.table.strata import Strata
from imbalance_plugin.table.table import Table

_STEEP_GROWTH = 20
_MANY_AMOUNTS = 20
_RARE_ROWS = 10
_OF_SMALL_CLASSES = (
    *("steep_growth", "heavy_loss", "class_lost"),
    *("few_neighbors", "copied_rows", "smote_fallback", "short_shortlist", "few_clusters"),
)


def refuse_too_many_rows(class_sizes: ClassSizes) -> None:
    rows = int(class_sizes.strata.counts.sum()) + class_sizes.added_rows
    most = pl.select(pl.lit(0, pl.get_index_type()).upper_bound()).item()
    if rows >= most:
        raise ImbalanceError(
            f"The result would have {counted(rows)}, and a Polars frame holds {most - 1:,} at "
            "most. Lower balance= or counts=."
        )


def refuse_too_much_memory(frame: pl.DataFrame, class_sizes: ClassSizes) -> None:
    # Polars' estimate leaves out the 16 bytes by which each string is referred to.
    row_bytes = frame.estimated_size() / frame.height + 16 * frame.dtypes.count(pl.String())
    require_memory(
        class_sizes.added_rows * (row_bytes + 16),  # The edit that makes a row is held too.
        f"The {counted(class_sizes.added_rows, 'new row')}",
        "Lower balance= or counts=, or call .lazy() first and write the result with sink_parquet.",
    )


def warn_of_mixed_parts(table: Table, request: ResampleRequest, warn: Warn) -> None:
    """Warn if rows of train and test are resampled as one."""
    for name in PART_COLUMNS:
        if request.schema.get(name, pl.Object) == pl.Object or name in request.strata_columns:
            continue
        if pl.concat(table.map(functools.partial(_some_values, name))).n_unique() > 1:
            warn(
                "resampled_across_parts",
                f"Column {name!r} divides these rows into parts, and resampling across them leaks "
                "one into another, so that even pure noise scores well. Split first, then "
                f"resample the training part alone, or pass by={name!r}.",
            )


def _some_values(name: str, piece: AnyFrame) -> pl.Series:
    values = column(name).drop_nulls().unique().head(2).alias("")
    return piece.lazy().select(values).collect().to_series()


def warn_of_misread_columns(
    held: pl.DataFrame, request: ResampleRequest, readings: Readings, warn: Warn
) -> None:
    for name in request.choice.candidates:
        if request.schema[name] == pl.Array and readings[name].kind == "carried":
            warn(
                "infinite_embedding",
                f"Column {name!r} holds infinite values, so it was carried along and not used as "
                "a feature. Replace those values with null or a finite number.",
            )
        if request.schema[name] != pl.String or name in request.choice.kinds:
            continue
        if readings[name].kind == "category" and (message := numbers_as_text_message(held, name)):
            warn("numbers_as_text", message)


def warn_of_stale_weights(warn: Warn) -> None:
    warn(
        "stale_weights",
        f"Column {WEIGHT!r} was carried along as it is while the class sizes changed, so each "
        "class now has another total weight. Pass reweight=True to keep those totals, or drop "
        "the column and weigh the rows after resampling.",
    )


def warn_of_dropped_weights(request: ResampleRequest, warn: Warn) -> None:
    warn(
        "weights_dropped",
        f"The strategy {request.strategy_name!r} keeps some rows of a class more readily than "
        "others, so a model that is fitted on them without weights is biased. Pass reweight=True, "
        f"and give the column {WEIGHT!r} to the model.",
    )


def minding_amounts(strata: Strata, request: ResampleRequest, warn: Warn) -> Warn:
    """Warn once if the target holds amounts, and then hold back the warnings about each class."""
    labels = strata.keys.to_series(-1)
    if request.bins or not labels.dtype.is_numeric() or labels.n_unique() <= _MANY_AMOUNTS:
        return warn
    rows = pl.DataFrame({"label": labels, "rows": strata.counts}).drop_nulls().group_by("label")
    sizes = rows.sum()["rows"].to_numpy()
    if 2 * (rare := int((sizes < _RARE_ROWS).sum())) <= len(sizes):
        return warn
    warn(
        "numeric_target",
        f"Column {request.target!r} has {len(sizes):,} different numbers, and each counts as its "
        f"own class, though {rare:,} of them have fewer than {_RARE_ROWS} rows. If they are "
        "amounts, pass cut points such as bins=[0, 1000], to resample ranges of them.",
    )
    return lambda code, message: None if code in _OF_SMALL_CLASSES else warn(code, message)


def warn_of_drastic_changes(group: Group, sizes: Sequence[int], warn: Warn) -> None:
    """Warn of a group's classes that vanished, were stretched thin, or dragged the rest down."""
    for code, (count, size) in enumerate(zip(group.counts, sizes, strict=True)):
        if not size:
            warn(
                "class_lost",
                f"No row is left of {group.name(code)}, which had {count:,}. Use a gentler "
                "strategy, or grow the class first.",
            )
        elif count < FEW_ROWS and size > _STEEP_GROWTH * count:
            warn(
                "steep_growth",
                f"The {counted(count)} of {group.name(code)} grew to {size:,}, and a model will "
                "learn those few by heart. Collect more rows, lower balance=, or use weights.",
            )
    if 2 * sum(sizes) < sum(group.counts) and max(sizes) < FEW_ROWS:
        warn("heavy_loss", functools.partial(_heavy_loss, group, sizes))  # Often in every group.


def _heavy_loss(group: Group, sizes: Sequence[int]) -> str:
    smallest = group.counts.index(min(group.counts))
    return (
        f"Only {sum(sizes):,} of {counted(sum(group.counts))} remain, in classes of "
        f"{listed(sizes)}, because {group.name(smallest)} had {group.counts[smallest]:,}. Grow the "
        "small classes instead, leave that class out, or ask to keep more rows."
    )
