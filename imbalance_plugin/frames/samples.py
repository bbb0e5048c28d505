"""Draw a bounded number of rows from a frame of any size, in one pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints, Mask
from imbalance_plugin.frames import labels, provenance
from imbalance_plugin.frames.strata import Cursor, Strata, rows_where
from imbalance_plugin.lazy import AnyFrame, batches, to_bytes

MOST_ROWS = 100_000
_FEWEST_ROWS = 2_000
_MOST_CELLS = 4_000_000
_CLASS_ROWS = 20_000

_LEFT_OUT, _EXTRA, _PROPORTIONAL = 0, 1, 2


@dataclass(frozen=True)
class ClassSample:
    """Labelled rows of a frame, in their order, with rare classes kept whole.

    Attributes
    ----------
    rows
        The rows, with every column but those of Python objects.
    classes
        The class of each row, as a number: 0 is the largest class.
    proportional
        Marks a part of the rows in which the classes have their true shares.
    least
        How many rows of each class were kept, if it has that many.
    """

    rows: pl.DataFrame
    classes: Ints
    proportional: Mask
    least: int
    _group: tuple[str, ...]
    _seed: int

    @classmethod
    def draw(
        cls, frame: AnyFrame, target: str, tally: pl.DataFrame, *, group: Sequence[str], seed: int
    ) -> ClassSample:
        """Sample a frame, given each ``label`` in it, largest class first."""
        names = [name for name, dtype in frame.collect_schema().items() if dtype != pl.Object]
        strata = Strata.of(frame, [target])
        budget = _budget(len(names))
        least = max(labels.FEW_ROWS, min(_CLASS_ROWS, budget // tally.height))
        fraction = min(1.0, budget / int(tally["count"].sum()))

        rng = np.random.default_rng(seed)
        roles = np.full(strata.counts.sum(), _LEFT_OUT, np.uint8)
        for start, count in zip(strata.starts[: tally.height], strata.counts, strict=False):
            fair = round(count * fraction)
            chosen = start + rng.choice(count, max(fair, min(count, least)), replace=False)
            roles[chosen[:fair]], roles[chosen[fair:]] = _PROPORTIONAL, _EXTRA

        cursor, kept, kept_roles = Cursor(strata), [], []
        for batch in batches(frame, names):
            role = cursor.look_up(batch, roles)
            kept.append(_detached(rows_where(batch, role != _LEFT_OUT)))
            kept_roles.append(role[role != _LEFT_OUT])
        cursor.finish()

        rows = pl.concat(kept, rechunk=True)
        by_label = tally["label"].arg_sort().to_numpy().astype(np.int64)
        proportional = np.concatenate(kept_roles) == _PROPORTIONAL
        return cls(rows, by_label[strata.codes(rows)], proportional, least, tuple(group), seed)

    @cached_property
    def independent(self) -> Ints:
        """The places of rows that are separate evidence, shuffled.

        That is one row of each class in each ``group``, and none that resampling made.
        """
        places = np.random.default_rng(self._seed).permutation(self.rows.height)
        if provenance.ORIGIN in provenance.present(self.rows.schema):
            is_new = self.rows.select(provenance.is_new_row().fill_null(False)).to_series()
            places = places[~is_new.to_numpy()[places]]
        if self._group:
            keys = self.rows.select(group_key(self.rows.schema, self._group)).to_series()
            pairs = pl.DataFrame({"group": keys.gather(places), "class": self.classes[places]})
            first = pairs.select(pl.struct("group", "class").is_first_distinct()).to_series()
            places = places[first.to_numpy()]
        return places


def uniform_sample(frame: AnyFrame, columns: Sequence[str], seed: int) -> tuple[pl.DataFrame, int]:
    """Return rows that all had the same chance, and the number of rows in the frame."""
    total = int(frame.lazy().select(pl.len()).collect().item())
    size = min(total, _budget(len(columns)))
    chosen = np.sort(np.random.default_rng(seed).choice(total, size, replace=False))
    kept, start = [pl.DataFrame(schema=frame.collect_schema())[list(columns)]], 0
    for batch in batches(frame, columns):
        first, last = np.searchsorted(chosen, [start, start + batch.height])
        kept.append(_detached(batch[chosen[first:last] - start]))
        start += batch.height
    return pl.concat(kept, rechunk=True), total


def group_key(schema: pl.Schema, group: Sequence[str]) -> pl.Expr:
    """Give each group one number. As in a split, a row that is null throughout stands alone."""
    parts = [labels.values(schema, name).alias(f"part{i}") for i, name in enumerate(group)]
    alone = pl.all_horizontal(part.is_null() for part in parts)
    key = pl.when(alone).then(alone.cum_sum().cast(pl.UInt64)).otherwise(pl.struct(parts).hash())
    return key.alias("group")


def _budget(width: int) -> int:
    return max(_FEWEST_ROWS, min(MOST_ROWS, _MOST_CELLS // max(width, 1)))


def _detached(rows: pl.DataFrame) -> pl.DataFrame:
    """Copy text out of its batch, whose buffers a few chosen rows would otherwise keep alive."""
    if all(dtype.is_numeric() or dtype.is_temporal() for dtype in rows.dtypes):
        return rows
    return pl.read_ipc(bytes(to_bytes(rows)))
