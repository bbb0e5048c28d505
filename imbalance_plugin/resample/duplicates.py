"""Warn when a strategy that should make new rows mostly repeats real ones.

That happens where the features have few values: a row between two neighbors is rounded to one of
them, or the neighbors are equal already.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from imbalance_plugin.errors import Warn, counted
from imbalance_plugin.resample.builder import Builder
from imbalance_plugin.resample.edits import Recipes
from imbalance_plugin.table.samples import sample_positions

# A sample of this size gives the share of duplicates to within about 2 points, 19 times in 20.
_SAMPLED_ROWS = 2000
# Some duplicates are normal. Past half, the strategy acts mostly as random oversampling.
_MOST_DUPLICATES = 0.5


def warn_of_duplicates(
    builder: Builder, recipes: Recipes, columns: Sequence[str], warn: Warn
) -> None:
    """Warn if over half of the synthetic rows equal a real row in these columns."""
    if not recipes.are_synthetic:
        return
    sample = _sample(recipes)
    # A duplicate is equal in every column, so a single one often shows that there are few.
    for compared in filter(None, [builder.free_columns[:1], list(dict.fromkeys(columns))]):
        new = pl.concat(builder.rows(part, compared) for part in sample)
        made, real = (rows.hash_rows().to_numpy() for rows in (new, builder.parents[compared]))
        real = np.sort(real)
        share = (real.take(real.searchsorted(made), mode="clip") == made).mean()
        if share <= _MOST_DUPLICATES:
            return
    about = "About " if new.height < recipes.synthetic_rows else ""
    rows = counted(recipes.synthetic_rows, "synthetic row")
    warn(
        "copied_rows",
        f"{about}{share:.0%} of the {rows} have exactly the features of a real row of their "
        "class, so they are no more than copies. That happens when the features have few "
        "distinct values. Add numeric features, or use oversample or with_weights.",
    )


def _sample(recipes: Recipes) -> list[pl.DataFrame]:
    """Draw the same rows however they are batched. Each set of columns gets one frame."""
    chosen = sample_positions(recipes.synthetic_rows, _SAMPLED_ROWS)
    by_columns: dict[tuple[str, ...], list[pl.DataFrame]] = {}
    start = 0
    for batch in (batch for batch in recipes.batches() if batch.width > 1):
        first, last = chosen.searchsorted([start, start + batch.height])
        if last > first:
            part = batch[chosen[first:last] - start]
            by_columns.setdefault(tuple(batch.columns), []).append(part)
        start += batch.height
    return [pl.concat(parts) for parts in by_columns.values()]
