"""The base class `Statistic`: how the gate measures, judges, ranks and describes one figure.

To add one, write a subclass with a ``topic`` in a module of `statistics/`. Profiles then save it,
and the gate, ``quarantine`` and ``Profile.limits`` use it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Floats
from imbalance_plugin.columns.periods import Clock
from imbalance_plugin.drift.series import PeriodSeries
from imbalance_plugin.errors import quoted
from imbalance_plugin.phrases import WITHHELD

FieldRole = Literal["target", "category", "number", "identifier", "text", "time", "clock", "other"]

KINDS: dict[str, type[Statistic]] = {}
"""Each class of statistic, by its topic."""

PARTS = 10_000
"""Figures other than amounts are saved as whole multiples of 1 / PARTS."""

NEARLY = 0.2
"""A judgement: two figures within this relative distance are taken to have one cause."""


class Cause(IntEnum):
    """The likely cause of a violation.

    An earlier one can explain a later, and is reported first.
    """

    EXTRA_ROWS = auto()
    WHOLE_COLUMN = auto()
    DAMAGED_ROWS = auto()
    NEW_VALUES = auto()
    DUPLICATES = auto()
    LOST_SOURCE = auto()
    MISSING_ROWS = auto()
    TIME_OF_DAY = auto()
    DRIFT = auto()
    RELATION = auto()


@dataclass(frozen=True)
class Field:
    """A column to measure, or with a ``path``, a field inside a Struct column."""

    column: str
    dtype: pl.DataType
    role: FieldRole
    path: tuple[str, ...] = ()


class Scale(NamedTuple):
    """An increasing transformation that makes changes comparable in size, and its inverse."""

    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]


class Limit(NamedTuple):
    """What a statistic should be in one period, in its own units.

    Attributes
    ----------
    usual
        The figure to expect.
    low, high
        The control limits.
    least_seen, most_seen
        The range of the comparable past periods that were within those.
    has_trend
        Whether the limits move on with time.
    """

    usual: float
    low: float
    high: float
    least_seen: float
    most_seen: float
    has_trend: bool = False


@dataclass(frozen=True)
class Violation:
    """A statistic whose ``figure`` is outside its ``limit`` in the period with the number ``at``.

    Attributes
    ----------
    rows
        The rows that the figure rests on.
    excess
        How far out it is, as a multiple of the distance that is allowed.
    hits
        How many rows are to blame, if that is known.
    """

    statistic: Statistic
    at: int
    figure: float
    rows: float
    limit: Limit
    excess: float
    hits: int | None = None
    cause: Cause = Cause.DRIFT

    @property
    def is_high(self) -> bool:
        return self.figure > self.limit.usual

    @property
    def ratio(self) -> float:
        return self.figure / self.limit.usual if self.limit.usual else math.inf


@dataclass(frozen=True)
class Wording:
    """What a message needs of the reference: its ``dtypes``, and which levels it ``may_name``."""

    dtypes: Mapping[str, pl.DataType]
    may_name: Callable[[str, Any], bool]

    def level(self, column: str, value: Any) -> str:
        return quoted(value) if self.may_name(column, value) else WITHHELD


@dataclass(frozen=True)
class Statistic:
    """A figure that is measured in each period, for one ``column``, or for whole rows if None.

    ``detail`` distinguishes statistics of the same class and column, such as the shares of
    different levels. ``path`` leads to a field of a Struct. A subclass of `measure.RowStatistic` or
    `measure.SampleStatistic` says how to measure the figure. Any other subclass computes its figure
    from measured ones, in `read`.

    Attributes
    ----------
    topic
        Its name in saved profiles and in a finding's evidence.
    roles
        The roles of the columns that have it.
    floor
        The smallest change, on its `scale`, that is worth stopping for.
    tolerance, margin
        Its limits lie ``tolerance`` times as far out as the large past deviations do, but no more
        than ``margin`` beyond them.
    follows_odd_periods
        Whether the latest period is an accepted change once it lies half way to a limit, since the
        next such period may well cross it. Otherwise it must lie outside the limits.
    deviation
        The standard deviation of one row on that scale, which gives the sampling error.
    fewest_rows
        The rows that it takes to judge it.
    side
        The direction in which a change is a fault.
    is_amount
        Whether its figures are in the column's units, and so could reveal one person's value.
    is_defect
        Whether it counts rows that are malformed. That is judged without a history too.
    concerns_values
        Whether it changes with the values of a column that follows the time, such as the month.
    may_drift
        Whether a gradual twofold change deserves a warning.
    """

    column: str | None = None
    detail: Any = None
    path: tuple[str, ...] = ()

    topic: ClassVar[str]
    roles: ClassVar[Collection[str]] = ()
    floor: ClassVar[float] = 0
    tolerance: ClassVar[float] = 4.5  # Tuned on three of the tables of benchmarks/gate.py.
    margin: ClassVar[float] = math.inf
    follows_odd_periods: ClassVar[bool] = True
    deviation: ClassVar[float] = 1
    fewest_rows: ClassVar[int] = 5
    side: ClassVar[Literal["both", "above", "below"]] = "both"
    cause: ClassVar[Cause] = Cause.DRIFT
    is_amount: ClassVar[bool] = False
    is_defect: ClassVar[bool] = False
    concerns_values: ClassVar[bool] = True
    may_drift: ClassVar[bool] = False
    remedy: ClassVar[str] = "Look for a change in the source, or in a step before this one."

    def __init_subclass__(cls) -> None:
        if "topic" in vars(cls):
            KINDS[cls.topic] = cls

    # Measuring and saving

    @classmethod
    def of_field(cls, field: Field) -> Sequence[Self]:
        """Return the statistics of this class that a profile measures in a field."""
        return [cls(field.column, None, field.path)] if field.role in cls.roles else []

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it is about."""
        return () if self.column is None else (self.column,)

    def sibling(self, kind: type[Statistic], detail: Any = None) -> Statistic:
        """Return another statistic of the same field."""
        return kind(self.column, detail, self.path)

    def read(self, periods: PeriodSeries) -> Floats:
        """Return its figure in each period."""
        return periods.figures(self)

    def merged(self, figures: Floats, rows: Floats) -> Floats:
        """Combine two parts of each period, weighted by their rows.

        If one part has no figure, the other's is used only if that part has at least half the rows.
        """
        known = np.where(np.isnan(figures), 0, rows)
        total = known.sum(axis=0)
        mean = np.nansum(figures * (known / np.maximum(total, 1)), axis=0)
        return np.where(2 * total >= rows.sum(axis=0), mean, np.nan)

    def rounded(self, periods: PeriodSeries) -> Floats:
        """Return its figures with the digits that are saved."""
        return periods.figures(self).round(4)

    # Judging

    @property
    def needs_no_history(self) -> bool:
        """Whether the figure is useful for a whole table, so that every profile saves it."""
        return self.is_defect

    def judged_as(self, history: PeriodSeries) -> Sequence[Statistic]:
        """Return the statistics to judge for this saved one: itself, none, or derived ones."""
        return [self]

    def past(self, history: PeriodSeries) -> Floats:
        """Return its figures in the history, as each was when its period was new."""
        return self.read(history)

    def reliable_past(self, history: PeriodSeries) -> Floats:
        """Return the `past`, with NaN for the periods that have only a few stray rows."""
        return np.where(history.is_substantial, self.past(history), np.nan)

    def current(self, periods: PeriodSeries, history: PeriodSeries) -> Floats:
        """Return its figures in the periods under judgement."""
        return self.read(periods)

    @property
    def basis(self) -> Statistic:
        """The measured statistic whose sample size applies to this one."""
        return self

    def scale(self, history: PeriodSeries) -> Scale:
        return Scale(np.asarray, np.asarray)

    def floor_in(self, history: PeriodSeries) -> float:
        return self.floor

    def accepts(self, violation: Violation, history: PeriodSeries) -> bool:
        """Return whether this violation is harmless, such as a fall in the share of defects."""
        return self.side == ("below" if violation.is_high else "above")

    def breaks_constraint(
        self, history: PeriodSeries, figure: float, rows: float, design_effect: float
    ) -> bool:
        """Return whether a figure violates a constraint, which it can do within the limits too."""
        return False

    def diagnose(
        self, violation: Violation, periods: PeriodSeries, history: PeriodSeries
    ) -> Cause | None:
        """Return the likely cause, or None if the period's other figures show it to be harmless."""
        return self.cause

    def may_follow_from_lost_rows(
        self, violation: Violation, kept: float, periods: PeriodSeries, history: PeriodSeries
    ) -> bool:
        """Return whether keeping only the share ``kept`` of a period could explain the figure."""
        return False

    def effect(self, violation: Violation, history: PeriodSeries) -> float:
        """Return the change in standard deviations, to compare with the user's ``floors``."""
        return math.inf

    # Finding the rows

    def rows_behind(
        self, violation: Violation, schema: pl.Schema, history: PeriodSeries
    ) -> pl.Expr | None:
        """Return an expression for the rows that are to blame, if some are."""
        return None

    def constraint(
        self, schema: pl.Schema, history: PeriodSeries, limit: Callable[[], Limit]
    ) -> pl.Expr | None:
        """Return an expression for the rows that the history rules out, if it rules out any."""
        return None

    # Wording

    @property
    def field_name(self) -> str:
        return repr(".".join([str(self.column), *self.path]))

    @property
    def label(self) -> str:
        """Its name in a table, such as ``"quantile 0.5"``."""
        details = self.detail if isinstance(self.detail, tuple) else [self.detail]
        parts = [".".join(self.path), self.topic, *(str(x) for x in details if x is not None)]
        return " ".join(filter(None, parts))

    def name(self, wording: Wording) -> str:
        """Name the figure, as in "the median of 'amount'"."""
        return f"the {self.topic} of {self.field_name}"

    def text(self, figure: float, wording: Wording) -> str:
        return f"{figure:.2f}"

    def shown(self, figure: float, violation: Violation) -> float:
        """Return a figure, rounded so that a report may show it."""
        return figure

    def clause(self, violation: Violation, wording: Wording) -> str:
        """Describe what happened, in a clause to which the usual range can be appended."""
        figure = self.text(self.shown(violation.figure, violation), wording)
        return f"{self.name(wording)} is {figure}"

    def comment(self, violation: Violation) -> str:
        """Return a further sentence, if there is more to say."""
        return ""

    def advice(self, violation: Violation) -> str:
        return self.remedy

    def evidence(self, violation: Violation, wording: Wording) -> dict[str, Any]:
        return {}


def field_of(statistic: Statistic, schema: pl.Schema) -> tuple[pl.Expr, pl.DataType]:
    """Select a statistic's field, and return its dtype. A field that a Struct lacks is null."""
    name = str(statistic.column)
    values, dtype = pl.selectors.by_name(name).as_expr(), schema[name]
    for step in statistic.path:
        fields = dtype.to_schema() if isinstance(dtype, pl.Struct) else {}
        if step not in fields:
            return pl.repeat(None, pl.len()), pl.Null()
        values, dtype = values.struct[list(fields).index(step)], fields[step]  # type: ignore[assignment]
    return values, dtype


def period_of(schema: pl.Schema, clock: Clock | None) -> list[pl.Expr]:
    """Return the start of each row's period, if the table has periods."""
    return [clock.starts(schema)] if clock and clock.fits(schema) else []
