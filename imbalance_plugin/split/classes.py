"""What a split keeps in proportion: labels, their combinations, bins or sets of labels."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.columns import labels
from imbalance_plugin.columns.bins import Bins, quantile_bins
from imbalance_plugin.columns.dtypes import has_order
from imbalance_plugin.related.labels import RowLabels
from imbalance_plugin.split.request import BINS_ADVICE, SplitRequest
from imbalance_plugin.split.sizes import CrossTable
from imbalance_plugin.table.names import series
from imbalance_plugin.table.strata import Strata, count_strata
from imbalance_plugin.table.table import Table, merged


@dataclass(frozen=True)
class Classes:
    """Each row is in one stratum. A stratum is one class, or with lists of labels, several."""

    targets: tuple[str, ...]
    bins: dict[str, Bins]
    strata: Strata

    @classmethod
    def of(cls, table: Table, request: SplitRequest) -> Classes:
        bins = {
            name: quantile_bins(table, name, asked) if isinstance(asked, int) else asked
            for name, asked in request.bins.items()
        }
        strata = _strata(table, request.targets, bins)
        for name, key in zip(request.targets, strata.keys, strict=True):
            if name not in request.bins and key.dtype != pl.List:
                distinct, counts = key, strata.counts
                if key.has_nulls():
                    distinct, counts = key.drop_nulls(), counts[key.is_not_null().to_numpy()]
                rows = int(counts.sum())
                advice = BINS_ADVICE if has_order(key.dtype) else "Name another target."
                distinct = distinct.unique().sort() if len(request.targets) > 1 else distinct
                labels.require_categorical(name, distinct, rows, advice, request.caller)
        return cls(request.targets, bins, strata)

    @property
    def rows(self) -> int:
        return int(self.strata.counts.sum())

    @property
    def is_multilabel(self) -> bool:
        return self.strata.keys.dtypes[0] == pl.List

    @property
    def labels(self) -> RowLabels:
        return RowLabels(self.targets, self.strata, self.codes)

    def keys(self, batch: pl.DataFrame) -> pl.DataFrame:
        return _keys(self.targets, self.bins, batch)

    def codes(self, batch: pl.DataFrame) -> Ints:
        """Return the number of each row's stratum."""
        return self.strata.codes(self.keys(batch))

    @functools.cached_property
    def members(self) -> tuple[Ints, Ints, list[object]]:
        """Return which classes each stratum belongs to, and the name of each class.

        The first two arrays list pairs of a stratum and a class. A class's name is None if its rows
        have no label.
        """
        keys = self.strata.keys
        if self.is_multilabel:
            pairs = keys.with_row_index().explode("key0").drop_nulls()
            numbers = pairs["key0"].rank("dense").to_numpy().astype(np.int64) - 1
            return pairs["index"].to_numpy(), numbers, pairs["key0"].unique().sort().to_list()
        shown = pl.DataFrame(
            [
                pl.Series(key.name, self.bins[name].names()).gather(key)
                if name in self.bins
                else key
                for name, key in zip(self.targets, keys, strict=True)
            ]
        )
        names = [row if len(row) > 1 else row[0] for row in shown.rows()]
        return np.arange(len(names)), np.arange(len(names)), names

    def by_class(self, by_stratum: CrossTable) -> CrossTable:
        """Turn counts of each stratum in each part into counts of each class."""
        strata, classes, names = self.members
        table = np.zeros((len(names), by_stratum.shape[1]), np.int64)
        np.add.at(table, classes, by_stratum[strata])
        return table


def cross_table(rows: Ints, columns: Ints, shape: tuple[int, int]) -> CrossTable:
    cells = rows.astype(np.int64) * shape[1] + columns
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def _strata(table: Table, targets: tuple[str, ...], bins: dict[str, Bins]) -> Strata:
    """Count the strata, whose columns are those of `_keys`."""
    if not bins and table.schema[targets[0]] != pl.List:
        strata, _ = table.once(count_strata, targets)  # Later checks need the same counts.
        return replace(strata, columns=tuple(strata.keys.columns))
    tables = table.map_batches(functools.partial(_count, targets, bins))
    counts = merged(tables, pl.col("len").sum())
    keys = counts.drop("len")
    return Strata(tuple(keys.columns), keys, counts["len"].to_numpy())


def _keys(targets: tuple[str, ...], bins: dict[str, Bins], batch: pl.DataFrame) -> pl.DataFrame:
    keys = {}
    for i, name in enumerate(targets):
        key = series(batch, name)
        if name in bins:
            key = bins[name].numbers(key)
        elif isinstance(key.dtype, pl.List):
            if key.dtype.inner in (pl.Categorical, pl.Enum, pl.Null):
                key = key.cast(pl.List(pl.String))
            key = pl.select(labels.label_sets(pl.lit(key), key.dtype)).to_series()
        keys[f"key{i}"] = key
    return pl.DataFrame(keys)


def _count(targets: tuple[str, ...], bins: dict[str, Bins], batch: pl.DataFrame) -> pl.DataFrame:
    keys = _keys(targets, bins, batch)
    strata = Strata.of(keys, keys.columns)
    return strata.keys.with_columns(len=pl.Series(strata.counts))
