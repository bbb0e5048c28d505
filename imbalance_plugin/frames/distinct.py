"""Measure how seldom the values of a column repeat, in bounded memory.

Only the smallest hashes of the values are kept (Bar-Yossef and others, 2002). The count is exact
while all fit, and otherwise within about 1%. It never depends on the order of the rows.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import polars as pl

from imbalance_plugin.frames import labels
from imbalance_plugin.lazy import AnyFrame, batches

EachPiece = Callable[[Callable[[AnyFrame], Any]], Iterable[Any]]
"""Calls a function, which can be pickled, on each piece of a table, and gives the results."""

_KEPT_HASHES = 2**17
_LEAST_CLASS_SHARE = 0.05


def in_one_piece(frame: AnyFrame) -> EachPiece:
    return lambda function: [function(frame)]


def distinct_shares(
    each_piece: EachPiece, names: Sequence[str], *, in_largest_class_of: str | None
) -> dict[str, float]:
    """Return each column's distinct values as a share of its values that are not null.

    Of several classes that are equally large, the one with the greatest share counts. If even the
    largest is a sliver of the table, as with a target of amounts, all rows count.
    """
    if not names:
        return {}
    found = list(each_piece(functools.partial(_sketches, names=names, target=in_largest_class_of)))
    return {name: _Sketch.merged([each[name] for each in found]).share() for name in names}


def _sketches(frame: AnyFrame, names: Sequence[str], target: str | None) -> dict[str, _Sketch]:
    schema = frame.collect_schema()
    label = pl.lit(0, pl.UInt64) if target is None else _hashes(schema, target)
    sketches = {name: _Sketch.of(schema.to_frame(), label, name) for name in names}
    for batch in batches(frame, [name for name in schema if name in names or name == target]):
        for name, sketch in sketches.items():
            sketches[name] = _Sketch.merged([sketch, _Sketch.of(batch, label, name, sketch.limit)])
    return sketches


def _hashes(schema: pl.Schema, name: str) -> pl.Expr:
    values = labels.values(schema, name)
    if schema[name] == pl.Categorical:  # Its codes depend on the process.
        values = values.cast(pl.String)
    return pl.when(values.is_not_null()).then(values.hash())


class _Sketch:
    """The size of each class, and the smallest distinct pairs of a value's hash and its class."""

    def __init__(self, sizes: pl.DataFrame, pairs: pl.DataFrame) -> None:
        self._sizes = sizes.group_by("label").sum()
        self._pairs = pairs.unique().bottom_k(_KEPT_HASHES, by=["value", "label"])

    @classmethod
    def of(cls, batch: pl.DataFrame, label: pl.Expr, name: str, limit: int = 2**64 - 1) -> _Sketch:
        hashed = batch.select(value=_hashes(batch.schema, name), label=label)
        known = pl.col("value").is_not_null().cast(pl.Int64)
        sizes = hashed.select("label", rows=pl.lit(1, pl.Int64), known=known)
        return cls(sizes, hashed.filter(pl.col("value") <= pl.lit(limit, pl.UInt64)))

    @classmethod
    def merged(cls, sketches: Sequence[_Sketch]) -> _Sketch:
        sizes = pl.concat(sketch._sizes for sketch in sketches)
        return cls(sizes, pl.concat(sketch._pairs for sketch in sketches))

    @property
    def limit(self) -> int:
        """The greatest hash that could still be kept."""
        if self._pairs.height < _KEPT_HASHES:
            return 2**64 - 1
        return int(self._pairs.select(pl.col("value").max()).item())

    def share(self) -> float:
        classes = self._sizes.drop_nulls("label") if self._sizes.height > 1 else self._sizes
        rows = pl.col("rows")
        largest = classes.filter(rows == rows.max(), rows >= _LEAST_CLASS_SHARE * rows.sum())
        if largest.height:
            kept = largest.join(self._pairs.group_by("label").len(), on="label", nulls_equal=True)
        else:
            kept = self._sizes.select(pl.sum("known"), len=self._pairs["value"].n_unique())
        shares = (pl.col("len") / pl.col("known")).filter(pl.col("known") > 1)
        share = kept.select(shares.max()).item() or 0
        return float(share * 2**64 / (self.limit + 1))
