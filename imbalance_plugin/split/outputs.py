"""What each frame that a split returns takes from a batch, once its rows have their parts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import polars as pl

from imbalance_plugin.arrays import Ints
from imbalance_plugin.split.rules import Rule
from imbalance_plugin.table.strata import rows_where

if TYPE_CHECKING:
    from imbalance_plugin.split.times import ByTime


class Output:
    @property
    def added(self) -> dict[str, pl.DataType]:
        """The columns that follow those of the input."""
        return {}

    def select(
        self, rows: pl.DataFrame, batch: pl.DataFrame, parts: Ints, rule: Rule
    ) -> pl.DataFrame:
        """``rows`` are the wanted columns of ``batch``, and ``parts`` holds each row's part."""
        raise NotImplementedError


@dataclass(frozen=True)
class Part(Output):
    number: int

    def select(
        self, rows: pl.DataFrame, batch: pl.DataFrame, parts: Ints, rule: Rule
    ) -> pl.DataFrame:
        return rows_where(rows, parts == self.number)


class OtherParts(Part):
    """The training rows of a fold."""

    def select(
        self, rows: pl.DataFrame, batch: pl.DataFrame, parts: Ints, rule: Rule
    ) -> pl.DataFrame:
        return rows_where(rows, parts != self.number)


class EarlierRows(Part):
    """The training rows of a fold by time."""

    def select(
        self, rows: pl.DataFrame, batch: pl.DataFrame, parts: Ints, rule: Rule
    ) -> pl.DataFrame:
        return rows_where(rows, cast("ByTime", rule).stages(batch) <= self.number)


@dataclass(frozen=True, eq=False)
class Marked(Output):
    """All rows, with a column that names their part. It is null for a row that is left out."""

    name: str
    marks: pl.Series

    @property
    def added(self) -> dict[str, pl.DataType]:
        return {self.name: self.marks.dtype}

    def select(
        self, rows: pl.DataFrame, batch: pl.DataFrame, parts: Ints, rule: Rule
    ) -> pl.DataFrame:
        return rows.hstack([self.marks.extend_constant(None, 1).gather(parts).alias(self.name)])
