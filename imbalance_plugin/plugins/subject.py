"""What a check gets to see: the table, its class counts, a sample, and the user's options."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from imbalance_plugin.frames import labels
from imbalance_plugin.frames.features import ADDED_COLUMNS, FeatureChoice, Kind
from imbalance_plugin.frames.kinds import read_kinds
from imbalance_plugin.frames.samples import ClassSample, uniform_sample
from imbalance_plugin.lazy import AnyFrame

Result = TypeVar("Result")


@dataclass(frozen=True)
class AuditOptions:
    """The arguments of ``audit`` or ``check``, validated. Columns are given by name.

    ``features`` holds the plain columns that the schema allows. `Subject.features` also knows
    their values, and includes embeddings. ``reference`` is a frame or None, and ``profile`` is
    the `Profile` that was given, or that of the frame.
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
    reference: AnyFrame | None
    reference_schema: pl.Schema
    reference_features: tuple[str, ...]
    test: AnyFrame | None
    max_ratio: float | None
    min_count: int | None
    seed: int
    # The rest is filled in for each run.
    floors: Mapping[str, float] = field(default_factory=dict)
    profile: Any = None
    each_piece: Any = None


@dataclass
class Log:
    """What one check has to say besides its findings."""

    p_values: list[float] = field(default_factory=list)
    within_floor: list[bool] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    skipped: str | None = None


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
    """

    def __init__(self, frame: AnyFrame, options: AuditOptions, tally: pl.DataFrame) -> None:
        self.frame = frame
        self.options = options
        self.target = cast(str, options.target)  # Only a check that needs none sees None.
        self.schema = frame.collect_schema()
        self.log = Log()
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
        return labels.why_not_categorical(self.target, self.tally["label"], self.labelled)

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """The kind of each column but the target, as ``df.imbalance.features`` gives it."""
        readings = read_kinds(self.frame, self.options.choice)
        return {name: reading.kind for name, reading in readings.columns.items()}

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
            and name != self.target
            and (name not in ADDED_COLUMNS or name in self.options.features)
        ]

    def sample(self) -> ClassSample:
        """Return labelled rows in memory: all of each small class, and a draw from each large one.

        If that leaves rows out, the report says that this check sampled.
        """
        sample = self.shared(_draw)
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
        """Count tests toward the correction. A check that picks among tests must give them all."""
        self.log.p_values.extend(np.ravel(p_values).tolist())

    def compared(self, within_floor: bool | np.bool_) -> None:
        """Record whether a comparison with the population has its whole interval in the floor."""
        self.log.within_floor.append(bool(within_floor))

    def note(self, what_it_did: str) -> None:
        """Tell the reader of a limit to this check, as in ``"left out column 'x'"``."""
        if what_it_did not in self.log.notes:
            self.log.notes.append(what_it_did)

    def skip(self, reason: str) -> None:
        """Say why this check cannot run on this table."""
        self.log.skipped = reason


def _draw(subject: Subject) -> ClassSample:
    options = subject.options
    if options.target is None:
        names = [name for name, dtype in subject.schema.items() if dtype != pl.Object]
        rows, _ = uniform_sample(subject.frame, names, options.seed)
        one_class, every_row = np.zeros(rows.height, np.int64), np.ones(rows.height, bool)
        return ClassSample(rows, one_class, every_row, rows.height, options.group, options.seed)
    return ClassSample.draw(
        subject.frame, subject.target, subject.tally, group=options.group, seed=options.seed
    )
