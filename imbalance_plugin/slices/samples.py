"""Draw the rows that a search reads, choose their columns, and find which of them are related.

Each class is sampled apart, as in a case-control study, so a rare class keeps all its rows however
large the table is. Each sampled row is weighted by the number of rows that it stands for.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats, Ints, Mask
from imbalance_plugin.columns.choice import ADDED_COLUMNS, FeatureChoice, Kinds
from imbalance_plugin.columns.dtypes import TEXT, comparable, has_order, is_measurable
from imbalance_plugin.columns.roles import group_key
from imbalance_plugin.columns.row_weights import RowWeights
from imbalance_plugin.related.labels import RowLabels
from imbalance_plugin.related.search import find_related
from imbalance_plugin.settings import FEW_ROWS, capacity
from imbalance_plugin.slices.binning import BinnedColumn, by_cuts, by_levels, by_nulls
from imbalance_plugin.table.names import selected, series
from imbalance_plugin.table.samples import MOST_SAMPLED_CELLS, row_cells, sample_rows, sample_strata
from imbalance_plugin.table.strata import count_strata
from imbalance_plugin.table.table import FrameTable, Table
from imbalance_plugin.threads import parallel_map

# A search over many columns has a large correction to overcome, so it needs more rows than other
# samples of a wide table get. With this, 1,000 columns get 16,000 rows.
_MOST_CELLS = 4 * MOST_SAMPLED_CELLS
_FEWEST_ROWS = 4000  # However wide the table. It shows a slice with 2% of the rows as 80 rows.

SIDES = 2
"""A table and its reference share the rows of one sample."""


@dataclass(frozen=True, eq=False)
class WeightedRows:
    """Sampled ``rows``, none of which weighs 0.

    ``weights`` says how many rows of mean weight each stands for, and ``strata`` has its class.
    """

    rows: pl.DataFrame
    weights: Floats
    strata: Ints

    @classmethod
    def of(
        cls, rows: pl.DataFrame, stands_for: Floats, strata: Ints, weights: RowWeights | None
    ) -> WeightedRows:
        combined = stands_for * (1 if weights is None else weights.of(rows))
        return cls(rows, combined, strata).filter(combined > 0)

    def filter(self, keep: Mask) -> WeightedRows:
        if keep.all():
            return self
        return WeightedRows(self.rows.filter(keep), self.weights[keep], self.strata[keep])


def sample_classes(
    table: Table, columns: Sequence[str], target: str, weights: RowWeights | None
) -> WeightedRows:
    """Sample each class of the target, and no row without a label."""
    strata, _ = table.once(count_strata, (target,))
    is_labelled = strata.keys.to_series().is_not_null().to_numpy()
    each = max(FEW_ROWS, _most_rows(table, columns) // max(2, int(is_labelled.sum())))
    sizes = np.minimum(strata.counts, each) * is_labelled
    sample = sample_strata(table, _with_weights([*columns, target], weights), [target], sizes)
    stands_for = (strata.counts / sizes.clip(1))[sample.strata]
    return WeightedRows.of(sample.rows, stands_for, sample.strata, weights)


def sample_side(table: Table, columns: Sequence[str], weights: RowWeights | None) -> WeightedRows:
    """Sample one of two tables that are compared."""
    sample = sample_rows(
        table, _with_weights(columns, weights), _most_rows(table, columns) // SIDES
    )
    height = sample.rows.height
    stands_for = np.full(height, sample.total / max(height, 1))
    return WeightedRows.of(sample.rows, stands_for, np.zeros(height, np.int64), weights)


def can_stack(current: pl.Schema, reference: pl.Schema, name: str) -> bool:
    """Return whether two tables both hold a column, in plain types that can be compared."""
    if name not in current or name not in reference:
        return False
    return is_measurable(current[name]) and comparable(current[name], reference[name])


def stacked(current: WeightedRows, reference: WeightedRows, columns: Sequence[str]) -> WeightedRows:
    """Put a table's rows, as stratum 1, above those of its reference, as stratum 0."""
    frames = [
        pl.DataFrame([_comparable(side.rows, other.rows, name).alias(name) for name in columns])
        for side, other in ((current, reference), (reference, current))
    ]
    return WeightedRows(
        pl.concat(frames, how="vertical_relaxed", rechunk=True),
        np.append(current.weights, reference.weights),
        np.repeat([1, 0], [len(current.weights), len(reference.weights)]),
    )


def binned_columns(
    rows: pl.DataFrame, kinds: Kinds, *, with_times: bool = True
) -> list[BinnedColumn]:
    """Bin these columns by their kinds. Of one that is no feature, only the nulls count."""

    def binned(name: str) -> BinnedColumn:
        values, kind = series(rows, name), kinds[name]
        if not is_measurable(values.dtype) or values.null_count() == len(values):
            return by_nulls(name, values)
        if values.dtype.is_temporal() and (with_times or kind != "carried"):
            return by_cuts(name, values)
        if kind == "carried":
            return by_nulls(name, values)
        if kind == "category" or not has_order(values.dtype):
            return by_levels(name, values)
        return by_cuts(name, values)

    return parallel_map(binned, list(kinds))


def searched_columns(choice: FeatureChoice, but: Collection[str | None] = ()) -> list[str]:
    """Return the features, and unless ``features=`` chose those, the columns that are carried."""
    unwanted = {choice.target, *choice.declined, *ADDED_COLUMNS, *but}
    others = choice.carried if choice.by_default else ()
    return [
        name
        for name, dtype in choice.schema.items()
        if name in choice.candidates
        or (name in others and name not in unwanted and dtype != pl.Object)
    ]


def other_columns(choice: FeatureChoice, but: Collection[str | None] = ()) -> list[str]:
    """Return every column that could be searched, whatever ``features=`` and ``kinds=`` say."""
    return searched_columns(replace(choice, by_default=True, declined=()), but)


def named_groups(rows: pl.DataFrame, group: Sequence[str]) -> Ints | None:
    """Number the groups of these columns. A row that is null in all of them stands alone."""
    return numbered(rows.select(group_key(rows.schema, group)).to_series()) if group else None


def groups_of_both(current: Ints | None, reference: Ints | None, is_current: Mask) -> Ints | None:
    """Number the groups of two stacked samples. No group spans both."""
    if current is None and reference is None:
        return None
    first = np.arange(is_current.sum()) if current is None else current
    second = np.arange((~is_current).sum()) if reference is None else reference
    return np.append(first, second + first.max() + 1)


def related_groups(rows: pl.DataFrame, target: str) -> Ints | None:
    """Number the groups of rows that agree in the target beyond chance, if there are any."""
    table = FrameTable(rows)
    related = find_related(table, RowLabels.of(table, target))
    return None if related is None else numbered(rows.select(related.keys(table)).to_series())


def numbered(keys: pl.Series) -> Ints | None:
    """Number equal keys alike, and each null apart. Return None if no two rows share a number."""
    is_alone = keys.is_null().to_numpy()
    numbers = np.unique(keys.hash().to_numpy(), return_inverse=True)[1]
    numbers[is_alone] = numbers.max(initial=0) + 1 + np.arange(is_alone.sum())
    return numbers if np.bincount(numbers).max(initial=0) > 1 else None


def _most_rows(table: Table, columns: Sequence[str]) -> int:
    columns = list(dict.fromkeys(columns))
    cells = len(columns) if table.frame is None else row_cells(selected(table.frame, columns))
    return min(capacity.sample_rows, max(_FEWEST_ROWS, _MOST_CELLS // max(cells, 1)))


def _with_weights(columns: Sequence[str], weights: RowWeights | None) -> list[str]:
    return list(dict.fromkeys([*columns, *([weights.column] if weights else [])]))


def _comparable(rows: pl.DataFrame, other: pl.DataFrame, name: str) -> pl.Series:
    """Return a column in a dtype that can be stacked with the other table's, and equal it."""
    values, dtypes = series(rows, name), {rows.schema[name], other.schema[name]}
    if values.dtype in TEXT:
        return values.cast(pl.String)
    if dtypes == {pl.Float32(), pl.Float64()}:  # As a Float64, the 0.1 of a Float32 is not 0.1.
        return values.cast(pl.Float32)
    if len({getattr(each, "time_zone", None) for each in dtypes}) > 1:
        return values.dt.convert_time_zone("UTC") if values.dtype == pl.Datetime else values
    return values
