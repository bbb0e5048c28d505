"""What a split keeps in proportion: labels, their combinations, quantile bins or label sets."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from imbalance_plugin.arrays import Ints, Words
from imbalance_plugin.errors import ImbalanceError
from imbalance_plugin.frames import labels
from imbalance_plugin.frames.columns import series
from imbalance_plugin.frames.ranks import ordinals, values_at
from imbalance_plugin.frames.scan import Scan, merged
from imbalance_plugin.frames.strata import Strata
from imbalance_plugin.split.request import Request

Table = NDArray[np.int64]


@dataclass(frozen=True)
class Classes:
    """Each row is in one stratum. A stratum is one class, or with lists of labels, several."""

    targets: tuple[str, ...]
    edges: dict[str, Words]
    """For each binned target, the largest ordinal of each bin but the last."""
    strata: Strata

    @classmethod
    def of(cls, scan: Scan, request: Request) -> Classes:
        edges = {
            name: found
            for name, bins in request.bins.items()
            if (found := _edges(scan, name, bins)) is not None
        }
        tables = scan.map(functools.partial(_count, request.targets, edges))
        table = merged(tables, pl.col("len").sum())
        keys = table.drop("len")
        for name, key in zip(request.targets, keys, strict=True):
            if name not in request.bins and key.dtype != pl.List:
                rows = int(table["len"].filter(key.is_not_null()).sum())
                if reason := labels.why_not_categorical(name, key.drop_nulls().unique(), rows):
                    raise ImbalanceError(f"{reason} Pass bins=10 to stratify by its quantiles.")
        strata = Strata(tuple(keys.columns), keys, table["len"].to_numpy())
        return cls(request.targets, edges, strata)

    @property
    def rows(self) -> int:
        return int(self.strata.counts.sum())

    @property
    def is_multilabel(self) -> bool:
        return self.strata.keys.dtypes[0] == pl.List

    def keys(self, batch: pl.DataFrame) -> pl.DataFrame:
        return _keys(self.targets, self.edges, batch)

    def codes(self, batch: pl.DataFrame) -> Ints:
        """Return the number of each row's stratum."""
        return self.strata.codes(self.keys(batch))

    @functools.cached_property
    def members(self) -> tuple[Ints, Ints, list[object]]:
        """Return pairs of a stratum and a class of its rows, then the name of each class.

        A class's name is None if its rows have no label.
        """
        keys = self.strata.keys
        if self.is_multilabel:
            pairs = keys.with_row_index().explode("key0").drop_nulls()
            numbers = pairs["key0"].rank("dense").to_numpy().astype(np.int64) - 1
            return pairs["index"].to_numpy(), numbers, pairs["key0"].unique().sort().to_list()
        shown = keys.select(
            pl.format("bin {}", pl.col(key) + 1).alias(key) if name in self.edges else key
            for name, key in zip(self.targets, keys.columns, strict=True)
        )
        names = [row if len(row) > 1 else row[0] for row in shown.rows()]
        return np.arange(len(names)), np.arange(len(names)), names

    def by_class(self, by_stratum: Table) -> Table:
        """Turn counts of each stratum in each part into counts of each class."""
        strata, classes, names = self.members
        table = np.zeros((len(names), by_stratum.shape[1]), np.int64)
        np.add.at(table, classes, by_stratum[strata])
        return table


def cross_table(rows: Ints, columns: Ints, shape: tuple[int, int]) -> Table:
    cells = rows.astype(np.int64) * shape[1] + columns
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def _keys(targets: tuple[str, ...], edges: dict[str, Words], batch: pl.DataFrame) -> pl.DataFrame:
    keys = {}
    for i, name in enumerate(targets):
        key = series(batch, name)
        if name in edges:
            known = _is_known(key).to_numpy()
            bins = np.zeros(len(key), np.int64)
            bins[known] = edges[name].searchsorted(ordinals(key.filter(known)))
            key = pl.Series(bins).set(pl.Series(~known), None)
        elif isinstance(key.dtype, pl.List):
            label = labels.nan_as_null(pl.element(), key.dtype.inner)  # type: ignore[arg-type]
            if key.dtype.inner in (pl.Categorical, pl.Enum, pl.Null):
                label = label.cast(pl.String)
            key = key.list.eval(label).list.drop_nulls().list.unique().list.sort()
        keys[f"key{i}"] = key
    return pl.DataFrame(keys)


def _count(targets: tuple[str, ...], edges: dict[str, Words], batch: pl.DataFrame) -> pl.DataFrame:
    keys = _keys(targets, edges, batch)
    strata = Strata.of(keys, keys.columns)
    return strata.keys.with_columns(len=pl.Series(strata.counts))


def _edges(scan: Scan, name: str, bins: int) -> Words | None:
    """Return the edges of quantile bins, or None if each value can be a stratum of its own."""
    rows, seen = 0, set[int]()
    for count, some in scan.map(functools.partial(_count_and_list_values, name, bins)):
        rows += count
        seen.update(some if len(seen) <= bins else ())
    if len(seen) <= bins:
        return None
    ranks = (np.arange(1, bins) * rows - 1) // bins
    found = values_at(scan, functools.partial(_known_ordinals, name), rows, ranks)
    edges, spans = np.unique(found, return_counts=True)
    # A value that fills a bin, as zero often does, shares it with no smaller one.
    return np.union1d(edges, edges[(spans > 1) & (edges > 0)] - 1)


def _count_and_list_values(name: str, bins: int, batch: pl.DataFrame) -> tuple[int, list[int]]:
    values = _known_ordinals(name, batch)
    return len(values), pl.Series(values).unique().head(bins + 1).to_list()


def _known_ordinals(name: str, batch: pl.DataFrame) -> Words:
    values = series(batch, name)
    return ordinals(values.filter(_is_known(values)))


def _is_known(values: pl.Series) -> pl.Series:
    return (values.fill_nan(None) if values.dtype.is_float() else values).is_not_null()
