"""The cross-validation scheme that a comparison and the models that it returns have in common."""

from __future__ import annotations

from dataclasses import dataclass, replace

import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.errors import Caller
from imbalance_plugin.related.groups import RelatedGroups
from imbalance_plugin.related.keeping import groups_to_keep
from imbalance_plugin.related.labels import RowLabels
from imbalance_plugin.split.gaps import Gap, gap_columns
from imbalance_plugin.split.run import fold_rows
from imbalance_plugin.table.names import unused_name
from imbalance_plugin.table.table import FrameTable


@dataclass(frozen=True)
class Folding:
    """How rows are divided into folds.

    Attributes
    ----------
    related
        The groups that were found in a table. Their keys can hold its values, such as a default id
        or the hash of a row. So a model is not given them, and finds them again when it is fitted.
    ignored
        The columns that the search for related rows leaves out, or None if there is no search.
    """

    group: tuple[str, ...]
    time: str | None
    seed: int
    # Pickles of 0.1.0 and 0.2.0 need these defaults, and those of 0.3.0 the last.
    gap: Gap | None = None
    related: RelatedGroups | None = None
    ignored: tuple[str, ...] | None = None

    @property
    def named(self) -> list[str]:
        """The columns that the user named as ``group``, ``time`` or ``gap``."""
        times = [self.time, *gap_columns(self.gap)] if self.time else []
        return list(dict.fromkeys([*self.group, *times]))

    @property
    def columns(self) -> list[str]:
        """The columns that are needed to assign the folds."""
        return self.related.columns if self.related else self.named

    def with_related(self, frame: pl.DataFrame, target: str, caller: Caller) -> Folding:
        """Search a labelled frame for related rows, unless that is off, and announce them."""
        if self.ignored is None:
            return self
        table, but = FrameTable(frame), [name for name in self.ignored if name in frame.columns]
        labels = RowLabels.of(table, target)
        return replace(self, related=groups_to_keep(table, labels, self.group, caller, but))

    def keys(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, tuple[str, ...]]:
        """Return the columns that decide the folds, and those of them that group the rows."""
        if self.related is None:
            return pl.DataFrame({name: frame[name] for name in self.named}), self.group
        return frame.select(group=self.related.keys(FrameTable(frame))), ("group",)

    def rows(self, frame: pl.DataFrame, labels: pl.Series, k: int) -> list[tuple[Ints, Ints]]:
        """Return the numbers of each fold's training and test rows."""
        keys, group = self.keys(frame)
        target = unused_name(labels.name or "y", keys.columns)
        return fold_rows(
            pl.DataFrame([*keys, labels.alias(target)]),
            target,
            k,
            group=group or False,
            time=self.time,
            gap=self.gap,
            key=None,
            stable=False,
            bins=None,
            seed=self.seed,
        )
