"""What each search for related rows starts from: the labels of a table, and its first rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from imbalance_plugin.arrays import Ints, Mask
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.table.names import collected
from imbalance_plugin.table.samples import GLANCED_ROWS
from imbalance_plugin.table.strata import Strata, count_strata
from imbalance_plugin.table.table import Table


@dataclass(frozen=True)
class RowLabels:
    """The ``strata`` of the target's ``columns``, and how to find each row's stratum."""

    columns: tuple[str, ...]
    strata: Strata
    codes: Callable[[pl.DataFrame], Ints]

    @classmethod
    def of(cls, table: Table, target: str) -> RowLabels:
        strata, _ = table.once(count_strata, (target,))
        return cls((target,), strata, strata.codes)

    @property
    def rows(self) -> int:
        return int(self.strata.counts.sum())

    @cached_property
    def is_labelled(self) -> Mask:
        """Mark the strata that have a label."""
        return (
            self.strata.keys.select(pl.any_horizontal(pl.all().is_not_null()))
            .to_series()
            .to_numpy()
        )


def glance(table: Table) -> pl.DataFrame:
    """Return the table's first rows. Use them only to save work, never to decide a result."""
    return next(iter(table.map(_first_rows)))


def _first_rows(piece: AnyFrame) -> pl.DataFrame:
    return collected(piece.head(GLANCED_ROWS))
