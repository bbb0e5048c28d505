"""Results that are exact, and yet probably not what the user wants."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from imbalance_plugin.errors import ImbalanceError, Warn, counted, listed
from imbalance_plugin.frames.features import PART_COLUMNS, numbers_as_text_message
from imbalance_plugin.frames.labels import FEW_ROWS
from imbalance_plugin.frames.memory import require_memory
from imbalance_plugin.resample.class_sizes import ClassSizes, Group
from imbalance_plugin.resample.request import Request
from imbalance_plugin.resample.source import Source

_STEEP_GROWTH = 20


def refuse_too_many_rows(class_sizes: ClassSizes) -> None:
    rows = int(class_sizes.strata.counts.sum()) + class_sizes.added_rows
    most = pl.select(pl.lit(0, pl.get_index_type()).upper_bound()).item()
    if rows >= most:
        raise ImbalanceError(
            f"The result would have {counted(rows)}, and a Polars frame holds {most - 1:,} at "
            "most. Lower balance or counts."
        )


def refuse_too_much_memory(frame: pl.DataFrame, class_sizes: ClassSizes) -> None:
    # Polars' estimate leaves out the 16 bytes by which each string is referred to.
    row_bytes = frame.estimated_size() / frame.height + 16 * frame.dtypes.count(pl.String())
    require_memory(
        class_sizes.added_rows * (row_bytes + 16),  # The edit that makes a row is held too.
        f"The {counted(class_sizes.added_rows, 'new row')}",
        "Lower balance or counts, or call .lazy() first and write the result with sink_parquet.",
    )


def warn_of_mixed_parts(source: Source, request: Request, warn: Warn) -> None:
    """Warn if rows of train and test are resampled as one."""
    for name in PART_COLUMNS:
        if request.schema.get(name, pl.Object) == pl.Object or name in request.strata_columns:
            continue
        if source.some_values(name).n_unique() > 1:
            warn(
                "resampled_across_parts",
                f"Column {name!r} divides these rows into parts, and resampling across them leaks "
                "one into another, so that even pure noise scores well. Split first, then "
                f"resample the training part alone, or pass by={name!r}.",
            )


def warn_of_numbers_as_text(held: pl.DataFrame, request: Request, warn: Warn) -> None:
    for name in request.features:
        if message := numbers_as_text_message(held, name):
            warn("numbers_as_text", message)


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
                "learn those few by heart. Collect more rows, lower balance, or use class weights.",
            )
    if 2 * sum(sizes) < sum(group.counts) and max(sizes) < FEW_ROWS:
        smallest = group.counts.index(min(group.counts))
        warn(
            "heavy_loss",
            f"Only {sum(sizes):,} of {counted(sum(group.counts))} remain, {listed(sizes)} by "
            f"class; the smallest, {group.name(smallest)}, had {group.counts[smallest]:,}. Grow "
            "the small classes instead, leave that class out, or ask to keep more rows.",
        )
