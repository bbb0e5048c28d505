"""The input of an audit check: the table, its class counts, a sample, and the user's options."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from imbalance_plugin.arrays import Ints, Mask
from imbalance_plugin.columns import labels, provenance
from imbalance_plugin.columns.choice import ADDED_COLUMNS, FeatureChoice, Kind
from imbalance_plugin.columns.periods import Moment
from imbalance_plugin.columns.roles import group_key
from imbalance_plugin.columns.row_weights import RowWeights, WeightOption
from imbalance_plugin.columns.rules.user_rules import UserRule
from imbalance_plugin.columns.schema.inference import InferredSchema
from imbalance_plugin.drift.statistic import Statistic, Violation
from imbalance_plugin.lazy import AnyFrame
from imbalance_plugin.options import random_stream
from imbalance_plugin.profile.profile import Profile
from imbalance_plugin.profile.reference import Reference
from imbalance_plugin.profile.scan import with_groups
from imbalance_plugin.related.features import infer_features
from imbalance_plugin.related.grouping import Grouping
from imbalance_plugin.related.search import find_group_column
from imbalance_plugin.settings import FEW_ROWS, capacity
from imbalance_plugin.table.names import collected, known_values
from imbalance_plugin.table.samples import sample_rows, sample_size, sample_strata
from imbalance_plugin.table.strata import count_strata
from imbalance_plugin.table.table import Table

Result = TypeVar("Result")


@dataclass(frozen=True)
class AuditOptions:
    """The arguments of ``audit`` or ``check``, validated. Columns are given by name.

    ``features`` holds the scalar columns whose dtypes allow them to be features. `Subject.features`
    is also based on their values, and includes embeddings. ``reference`` is a frame or None.
    ``rules`` are by name, which for a list is the position.
    """

    target: str | None
    features: tuple[str, ...]
    choice: FeatureChoice
    segments: tuple[str, ...]
    time: str | None
    every: str | timedelta | float | None
    group: tuple[str, ...]
    classes: tuple[Any, ...] | None
    expected: Mapping[Any, float] | None
    population: Reference | None
    test: AnyFrame | None
    max_ratio: float | None
    min_count: int | None
    seed: int
    weight: WeightOption = False
    infers_groups: bool = False
    floors: Mapping[str, float] = field(default_factory=dict)
    rules: Mapping[str, UserRule] = field(default_factory=dict)
    period: Moment | None = None
    ignore: frozenset[str] = frozenset()
    # What `quarantine` has found before the gate runs: the statistics whose rows it has taken out,
    # and its own findings.
    enforced: frozenset[Statistic] = frozenset()
    quarantine_findings: tuple[Any, ...] = ()

    @property
    def reference(self) -> AnyFrame | None:
        return None if self.population is None else self.population.frame

    @property
    def profile(self) -> Profile | None:
        """The `Profile` that was given as ``reference``, or that of the frame."""
        if self.population is None:
            return None
        return Profile(
            self.population.summary(
                self.segments, self.group, whole=True, infers_groups=self.infers_groups
            )
        )


@dataclass
class Log:
    """What one check records besides its findings: its tests, notes and data for charts.

    The HTML report draws all ``rates``, and the ``shifts`` and ``histories`` of those columns that
    end up with a finding. ``violations`` has the control limit, if any, behind a column's finding.
    ``unsettled`` has the columns whose difference from the population may be past the floor.
    """

    p_values: list[float] = field(default_factory=list)
    within_floor: list[bool] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: str | None = None
    rates: list[dict[str, Any]] = field(default_factory=list)
    shifts: dict[str | None, Callable[[], dict[str, Any]]] = field(default_factory=dict)
    histories: dict[str | None, Callable[[], dict[str, Any]]] = field(default_factory=dict)
    violations: dict[str | None, Violation] = field(default_factory=dict)
    unsettled: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ClassSample:
    """A stratified sample of the labelled rows, in the frame's order. Small classes are complete.

    Attributes
    ----------
    rows
        The rows, with every column but those of Python objects.
    classes
        The class of each row, as a number: 0 is the largest class.
    proportional
        A mask for a subsample in which the classes have their true shares.
    least
        The minimum number of rows sampled from a class. A smaller class has all its rows.
    """

    rows: pl.DataFrame
    classes: Ints
    proportional: Mask
    least: int
    _group: tuple[str, ...]
    _seed: int
    _tie: Grouping | None = None

    @classmethod
    def draw(
        cls, table: Table, target: str, tally: pl.DataFrame, *, group: Sequence[str], seed: int
    ) -> ClassSample:
        """Sample a table. ``tally`` has the ``count`` of each ``label``, largest class first."""
        names = [name for name, dtype in table.schema.items() if dtype != pl.Object]
        strata, _ = table.once(count_strata, (target,))
        budget = sample_size(table, names)
        least = max(FEW_ROWS, min(capacity.class_rows, budget // tally.height))
        fraction = min(1.0, budget / int(tally["count"].sum()))

        shares = np.round(strata.counts * fraction).astype(np.int64)
        sizes = np.maximum(shares, least)
        sizes[tally.height :] = 0  # The last stratum may be that of the rows without a label.
        sample = sample_strata(table, names, [target], sizes, seed=seed)
        by_label = tally["label"].arg_sort().to_numpy().astype(np.int64)
        proportional = sample.ranks < shares[sample.strata]
        return cls(sample.rows, by_label[sample.strata], proportional, least, tuple(group), seed)

    @cached_property
    def originals(self) -> Ints:
        """The positions of the rows that were not made by resampling, shuffled."""
        positions = random_stream("shuffle", self._seed).permutation(self.rows.height)
        if provenance.ORIGIN in provenance.present(self.rows.schema):
            is_new = self.rows.select(provenance.is_new_row().fill_null(False)).to_series()
            positions = positions[~is_new.to_numpy()[positions]]
        return positions

    @cached_property
    def groups(self) -> pl.Series | None:
        """A key for each row's group, or None if no groups are named and no entity is inferred."""
        rows, group = with_groups(self.rows, self._group, self._tie)
        if not group:
            return None
        return collected(rows.select(group_key(rows.collect_schema(), group))).to_series()

    @cached_property
    def independent(self) -> Ints:
        """The positions of statistically independent rows, shuffled.

        That is one row of each class from each group, and none that was made by resampling.
        """
        positions = self.originals
        if self.groups is None:
            return positions
        pairs = pl.DataFrame(
            {"group": self.groups.gather(positions), "class": self.classes[positions]}
        )
        first = pairs.select(pl.struct("group", "class").is_first_distinct()).to_series()
        return np.asarray(positions[first.to_numpy()])


class Subject:
    """The table under audit. Whatever it computes is shared by all the checks.

    Attributes
    ----------
    frame
        The whole table, which may be a LazyFrame larger than memory. Aggregate it, or use `sample`.
    options
        The arguments of the call.
    target, schema
        The column of labels, and the frame's schema. Without a target, that is None, and all rows
        count as labelled, in one class whose label is None.
    rows, labelled
        The number of rows, and of those that have a label.
    tally
        A DataFrame with the ``count`` of each ``label``, largest first. `counts` is its dict.
    weights
        The row weights in use, or None. Their attribute ``column`` names the column.
    """

    def __init__(
        self, table: Table, options: AuditOptions, tally: pl.DataFrame, weights: RowWeights | None
    ) -> None:
        self.table = table
        self.weights = weights
        self.frame = table.schema.to_frame() if table.frame is None else table.frame
        self.options = options
        self.target = cast(str, options.target)  # Only a check that needs none sees None.
        self.schema = table.schema
        self.log = Log()
        self.given_floors: Mapping[str, float] = {}
        classes = tally if options.target is None else tally.drop_nulls("label")
        self.tally = classes.sort("count", "label", descending=[True, False])
        self.labelled = int(self.tally["count"].sum())
        self.rows = int(tally["count"].sum())
        self._shared: dict[Hashable, Any] = {}

    @cached_property
    def counts(self) -> dict[Any, int]:
        """The number of rows in each class, largest first. Null is no class."""
        return dict(zip(self.tally["label"], self.tally["count"], strict=True))

    @cached_property
    def why_not_categorical(self) -> str | None:
        """Why the target looks like an id or a measurement, or None if it holds classes."""
        return labels.why_not_categorical(self.target, self.tally["label"], self.labelled)

    @cached_property
    def tie(self) -> Grouping | None:
        """The inferred groups, such as customers or days, whose rows tend to share a label.

        It is None if there are none, or if the user passed ``group``.
        """
        if (
            self.options.target is None
            or not self.options.infers_groups
            or self.why_not_categorical
        ):
            return None
        return self.table.once(find_group_column, self.target)

    @property
    def entity_tie(self) -> Grouping | None:
        """The inferred groups, if they are entities such as customers, and not days."""
        return self.tie if self.tie and self.tie.kind == "entity" else None

    @cached_property
    def readings(self) -> InferredSchema:
        """The result of type inference for every column."""
        return infer_features(self.table, self.options.choice, every_column=True)

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """The kind of each column but the target, as ``df.imbalance.features`` gives it."""
        return {name: reading.kind for name, reading in self.readings.columns.items()}

    @cached_property
    def identifiers(self) -> list[str]:
        """The columns that name a row or an entity, and do not describe it."""
        names = (name for name in self.columns if name != self.options.time)
        return [name for name in names if self.readings[name].identifies]

    @cached_property
    def features(self) -> tuple[str, ...]:
        """The columns by which rows are compared: those whose kind is not ``"carried"``."""
        return tuple(name for name, kind in self.kinds.items() if kind != "carried")

    @cached_property
    def columns(self) -> list[str]:
        """The columns to inspect: all but the target, Python objects and those that we added."""
        return [
            name
            for name, dtype in self.schema.items()
            if dtype != pl.Object
            and name not in (self.target, self.options.weight)
            and (name not in ADDED_COLUMNS or name in self.options.features)
        ]

    def sample(self) -> ClassSample:
        """Return labelled rows in memory: all of each small class, and a draw from each large one.

        If that leaves rows out, the report says that this check sampled.
        """
        sample = self.shared(_draw_sample)
        if sample.rows.height < self.labelled:
            whole = f", with every row of each class that has {sample.least:,} or fewer"
            rows = "rows" if self.options.target is None else f"labelled rows{whole}"
            self.note(f"read a sample of {sample.rows.height:,} of the {self.labelled:,} {rows}")
        return sample

    def shared(self, compute: Callable[..., Result], *arguments: Hashable) -> Result:
        """Return ``compute(subject, *arguments)``, which runs once in an audit."""
        key = (compute, arguments)
        if key not in self._shared:
            self._shared[key] = compute(self, *arguments)
        result: Result = self._shared[key]
        return result

    def tested(self, p_values: ArrayLike) -> None:
        """Record p-values for the multiple-testing correction, also those that gave no finding."""
        self.log.p_values.extend(np.ravel(p_values).tolist())

    def compared(self, within_floor: bool | np.bool_) -> None:
        """Record an equivalence test against the population.

        ``within_floor`` says whether the whole confidence interval of the difference lies within
        the floor. The report's ``sampling_bias`` is ``"consistent"`` only if all do.
        """
        self.log.within_floor.append(bool(within_floor))

    def note(self, what_it_did: str) -> None:
        """Add a note on a limitation of this check, such as ``"left out column 'x'"``."""
        if what_it_did not in self.log.notes:
            self.log.notes.append(what_it_did)

    def skip(self, reason: str) -> None:
        """Record why this check cannot run on this table."""
        self.log.skipped = reason


class UnlabelledSubject(Subject):
    """A subject with no target, which refuses a check that turns out to need one."""

    def __init__(self, subject: Subject) -> None:
        vars(self).update(vars(subject))

    def __getattribute__(self, name: str) -> Any:
        if name in ("target", "counts", "tally"):
            raise LookupError(f"it reads subject.{name}, and there is no target")
        return super().__getattribute__(name)


def _draw_sample(subject: Subject) -> ClassSample:
    options = subject.options
    if options.target is None:
        names = [name for name, dtype in subject.schema.items() if dtype != pl.Object]
        rows = sample_rows(subject.table, names, seed=options.seed).rows
        one_class, every_row = np.zeros(rows.height, np.int64), np.ones(rows.height, bool)
        return ClassSample(rows, one_class, every_row, rows.height, options.group, options.seed)
    sample = ClassSample.draw(
        subject.table, subject.target, subject.tally, group=options.group, seed=options.seed
    )
    return replace(sample, _tie=subject.entity_tie)


def tally_table(table: Table, target: str | None) -> pl.DataFrame:
    """Return the `tally` of a table. If it is in several pieces, only ``count`` is kept."""
    first, *others = table.map(functools.partial(tally, target=target))
    return pl.concat([first, *others]).group_by("label").agg(pl.sum("count")) if others else first


def tally(frame: AnyFrame, target: str | None) -> pl.DataFrame:
    """Return the ``count`` of each ``label``, null included, and statistics of its rows' order.

    ``runs`` counts its unbroken stretches of rows. ``rank_sum`` adds up the positions of its rows,
    from 1. Only the last row of each run is aggregated. Without a target, all rows have the label
    null, and only their count is given.
    """
    if target is None:
        rows = frame.lazy().select(label=None, count=pl.len().cast(pl.Int64))
        return rows.collect().filter(pl.col("count") > 0)
    label, place, length = pl.col("label"), pl.col("place"), pl.col("length")
    # Not `rle`, which panics in the streaming engine of Polars 2.2 on input of several chunks.
    ends_a_run = label.ne_missing(label.shift(-1)) | place.shift(-1).is_null()
    return (
        frame.lazy()
        .select(known_values(frame.collect_schema(), target).alias("label"))
        .with_row_index("place", offset=1)
        .filter(ends_a_run)
        .with_columns(length=place - place.shift(fill_value=0))
        .with_columns(rank_sum=length * (place - (length - 1) * 0.5))
        .group_by("label")
        .agg(count=length.sum().cast(pl.Int64), runs=pl.len(), rank_sum=pl.col("rank_sum").sum())
        .collect()
    )
