"""Statistics of the form of text, which show damage without revealing any value."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import ClassVar, Self

import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.columns.periods import Clock
from imbalance_plugin.columns.texts import PLACEHOLDER
from imbalance_plugin.drift.expressions import (
    Defect,
    ExpressionStatistic,
    Extreme,
    RowCondition,
    SamplingCounter,
    as_text,
)
from imbalance_plugin.drift.series import PeriodSeries
from imbalance_plugin.drift.shares import FEWEST_HITS
from imbalance_plugin.drift.statistic import Cause, Field, Statistic, Violation, Wording
from imbalance_plugin.drift.statistics.levels import NewValues
from imbalance_plugin.drift.statistics.missing import as_list_length
from imbalance_plugin.errors import counted


def _as_stripped(statistic: Statistic, schema: pl.Schema, clock: Clock | None) -> pl.Expr:
    return as_text(statistic, schema, clock).str.strip_chars()


class _OfText(ExpressionStatistic):
    values = as_text
    roles: ClassVar[Collection[str]] = ("category", "identifier", "text", "time")

    @classmethod
    def of_field(cls, field: Field) -> Sequence[Self]:
        return super().of_field(field) if field.dtype in TEXT else []


class _TextDefect(_OfText, Defect):
    concerns_values = False


class Blank(_TextDefect):
    topic = "blank"
    state = "is blank"
    values = _as_stripped
    remedy = (
        "Look for an export that writes nulls as empty text, or a field that was not filled in."
    )

    def expression(self, values: pl.Expr) -> pl.Expr:
        return values.str.len_bytes() == 0


class Padded(_TextDefect):
    topic = "padded"
    state = "has spaces around its text"
    remedy = "Look for a fixed-width export, and remove the spaces with .str.strip_chars()."

    def expression(self, values: pl.Expr) -> pl.Expr:
        kept = values.str.strip_chars().str.len_bytes()
        return kept.is_between(0, values.str.len_bytes(), closed="none")


class NotAscii(_TextDefect):
    topic = "not_ascii"
    state = "has characters outside ASCII"
    remedy = "Look for a file that was read in the wrong encoding."

    def expression(self, values: pl.Expr) -> pl.Expr:
        return values.str.len_chars() < values.str.len_bytes()


class MissingWords(_TextDefect):
    topic = "placeholders"
    state = "has a placeholder such as 'N/A' or '?'"
    values = _as_stripped
    remedy = "Look for an export that writes nulls as words, and read those as nulls."

    def expression(self, values: pl.Expr) -> pl.Expr:
        return values.str.contains(PLACEHOLDER) & (values.str.len_bytes() > 0)

    def judged_as(self, history: PeriodSeries) -> Sequence[Statistic]:
        """Skip a column whose history lists a placeholder such as "Unspecified" as a level."""
        levels = pl.Series(map(str, history.levels.get(str(self.column), [])), dtype=pl.String)
        is_a_level = levels.str.contains(PLACEHOLDER).any()
        return [] if is_a_level and not self.path else [self]


class _TextStyle(_OfText):
    """A statistic that is judged in place of the levels, if most rows have an unlisted level."""

    counter = SamplingCounter
    roles: ClassVar[Collection[str]] = ("category", "identifier", "text")
    cause = Cause.NEW_VALUES
    remedy = NewValues.remedy

    def judged_as(self, history: PeriodSeries) -> Sequence[Statistic]:
        return [] if history.typical(self.sibling(NewValues)) < 0.5 else [self]


class Capitals(_TextStyle, RowCondition):
    topic = "capitals"
    state = "has capital letters"
    floor = 0.2  # From none to 4% of the rows.

    def expression(self, values: pl.Expr) -> pl.Expr:
        return values.str.contains(r"\p{Lu}")


class SmallLetters(Capitals):
    topic = "small_letters"
    state = "has small letters"

    def expression(self, values: pl.Expr) -> pl.Expr:
        return values.str.contains(r"\p{Ll}")


class RisingEnds(Capitals):
    """The share of values whose first character sorts before their last.

    It reveals values that were renamed without a change of length or case.
    """

    topic = "ends"
    roles = ("category", "text")
    state = "has a first character that sorts before its last"

    def expression(self, values: pl.Expr) -> pl.Expr:
        return values.str.head(1) < values.str.tail(1)


class MeanLength(_TextStyle):
    """The mean number of characters, also of an identifier that is a number."""

    topic = "length"
    is_amount = True
    floor = 1.2  # Just over 1, since a counter may gain one digit.

    @classmethod
    def of_field(cls, field: Field) -> Sequence[Self]:
        is_digits = field.role == "identifier" and field.dtype.is_integer()
        return [cls(field.column)] if is_digits else super().of_field(field)

    def expression(self, values: pl.Expr) -> pl.Expr:
        return values.str.len_chars()

    def rounded(self, periods: PeriodSeries) -> Floats:
        return periods.figures(self).round(2)

    def name(self, wording: Wording) -> str:
        return f"the mean length of {self.field_name}"

    def text(self, figure: float, wording: Wording) -> str:
        return f"{figure:,.1f}"


class MeanListLength(MeanLength):
    topic = "list_length"
    values = as_list_length
    floor = 0.5
    cause = Cause.DRIFT
    remedy = Statistic.remedy

    @classmethod
    def of_field(cls, field: Field) -> Sequence[Self]:
        return [cls(field.column, None, field.path)] if field.dtype == pl.List else []

    def expression(self, values: pl.Expr) -> pl.Expr:
        return values


class ShortestLength(_OfText, Extreme):
    """The fewest characters of a value. It is judged in codes that have always had one length."""

    topic = "shortest"
    aggregate = "min"
    roles = ("category", "identifier", "text")
    floor = 0.5
    fewest_hits = FEWEST_HITS
    cause = Cause.NEW_VALUES
    remedy = "Look for a field that is too narrow, or for leading zeros that were lost."

    def expression(self, values: pl.Expr) -> pl.Expr:
        return values.str.len_bytes()

    def judged_as(self, history: PeriodSeries) -> Sequence[Statistic]:
        has_one_length = history.typical(self.sibling(MeanLength)) == history.typical(self)
        is_listed = history.typical(self.sibling(NewValues)) < 0.5
        return [self] if has_one_length and not is_listed else []

    def name(self, wording: Wording) -> str:
        return f"the least length of {self.field_name}"

    def text(self, figure: float, wording: Wording) -> str:
        return f"{figure:,.0f}"

    def clause(self, violation: Violation, wording: Wording) -> str:
        return (
            f"column {self.field_name} is too short in {counted(violation.hits or 0)}. Its least "
            f"length is {self.text(violation.figure, wording)}"
        )
