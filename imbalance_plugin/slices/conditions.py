"""A slice and its conditions, each as a Polars expression and as SQL that selects the same rows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, Literal

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Mask
from imbalance_plugin.columns.dtypes import TEXT
from imbalance_plugin.table.names import column, is_pattern

_NAN = "CAST('NaN' AS DOUBLE)"
# SQL reads a number without an exponent as a decimal. Up to so many digits, that converts to the
# nearest float in any engine.
_EXACT_DIGITS_32, _EXACT_DIGITS_64 = 7, 15


@dataclass(frozen=True)
class Condition:
    """A test of one column.

    A ``"level"`` equals ``value``. A ``"range"`` lies above ``low`` and at or below ``high``, of
    which one may be None. SQL takes NaN for the largest number, so a range that is open at the top
    rules it out if the column ``has_nan``.
    """

    column: str
    dtype: pl.DataType
    test: Literal["level", "range", "null", "not null", "nan"]
    value: Any = None
    low: Any = None
    high: Any = None
    has_nan: bool = False

    @property
    def values(self) -> list[Any]:
        """The values of the column that the condition names."""
        return [each for each in (self.value, self.low, self.high) if each is not None]

    def expression(self, schema: pl.Schema) -> pl.Expr:
        """Return the test for a frame that holds the column in this or a comparable dtype."""
        values, dtype = column(self.column), schema[self.column]
        if self.test in ("null", "not null"):
            return values.is_null() if self.test == "null" else values.is_not_null()
        if self.test == "nan":
            return values.cast(pl.Float64).is_nan().fill_null(False)
        if self.dtype in TEXT:
            return values.cast(pl.String).eq_missing(pl.lit(self.value))
        values = values if dtype == self.dtype else values.cast(self.dtype, strict=False)
        if self.test == "level":
            return values.eq_missing(self._lit(self.value))
        tests = [values > self._lit(self.low)] if self.low is not None else []
        tests += [values <= self._lit(self.high)] if self.high is not None else []
        tests += [values.is_not_nan()] if self._rules_out_nan else []
        return pl.all_horizontal(tests).fill_null(False)

    @property
    def sql(self) -> str:
        name = '"' + self.column.replace('"', '""') + '"'
        if self.test in ("null", "not null"):
            return f"{name} IS {self.test.upper()}"
        if self.test == "nan":
            return f"{name} = {_NAN}"
        if self.dtype == pl.Time:  # DuckDB does not compare a time in nanoseconds with a literal.
            name = f"CAST({name} AS TIME)"
        elif getattr(self.dtype, "time_zone", None):  # Polars' SQL has no literal with a time zone.
            name = f"EXTRACT(EPOCH FROM {name})"
        tests = [
            f"{name} {operator} {_literal(value, self.dtype)}"
            for operator, value in (("=", self.value), (">", self.low), ("<=", self.high))
            if value is not None
        ]
        return " AND ".join([*tests, *[f"{name} <> {_NAN}"] * self._rules_out_nan])

    @property
    def _rules_out_nan(self) -> bool:
        return self.has_nan and self.test == "range" and self.high is None

    def _lit(self, value: Any) -> pl.Expr:
        return pl.lit(pl.Series([value], dtype=self.dtype)).first()


@dataclass(frozen=True)
class Slice:
    """The rows that meet one condition, or two on different columns."""

    conditions: tuple[Condition, ...]

    @property
    def columns(self) -> list[str]:
        return [each.column for each in self.conditions]

    @property
    def sql(self) -> str:
        return " AND ".join(each.sql for each in self.conditions)

    def expression(self, schema: pl.Schema) -> pl.Expr:
        """Return a Boolean expression that is never null."""
        return pl.all_horizontal(each.expression(schema) for each in self.conditions)

    def holds_in(self, rows: pl.DataFrame) -> Mask:
        return rows.select(self.expression(rows.schema).alias("holds")).to_series().to_numpy()


def can_be_named(name: str) -> bool:
    """Return whether SQL can name this column. Polars reads ``*`` and ``^a.*$`` as patterns."""
    return bool(name) and "\0" not in name and not is_pattern(name)


def _literal(value: Any, dtype: pl.DataType) -> str:
    if isinstance(value, str):
        # A query cannot hold the character NUL.
        return "'" + value.replace("'", "''").replace("\0", "' || CHR(0) || '") + "'"
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int):
        return str(value) if -(2**63) <= value < 2**64 else f"CAST('{value}' AS HUGEINT)"
    if isinstance(value, float):
        return _float_literal(value, is_double=dtype == pl.Float64)
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, datetime):
        return f"{value.timestamp():.0f}" if value.tzinfo else f"TIMESTAMP '{value}'"
    if isinstance(value, date | time):
        return f"{'DATE' if isinstance(value, date) else 'TIME'} '{value}'"
    microseconds = value // timedelta(microseconds=1)
    seconds, rest = divmod(microseconds, 10**6)
    return f"INTERVAL '{microseconds} microseconds'" if rest else f"INTERVAL '{seconds} seconds'"


def _float_literal(value: float, *, is_double: bool) -> str:
    text = (repr(value) if is_double else str(np.float32(value))).removesuffix(".0")
    digits = len(text.replace("-", "").replace(".", "").lstrip("0"))
    most_digits = _EXACT_DIGITS_64 if is_double else _EXACT_DIGITS_32
    if math.isfinite(value) and "e" not in text and digits <= most_digits:
        return text
    return f"CAST('{text}' AS {'DOUBLE' if is_double else 'REAL'})"
