"""Cut the rows into windows of time. Times are compared as `ranks.ordinals`."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from datetime import timedelta
from fractions import Fraction
from typing import NoReturn

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Ints, Mask, Words
from imbalance_plugin.columns.schema.times import TimeAxis, time_axis
from imbalance_plugin.errors import ImbalanceError, counted
from imbalance_plugin.split.classes import Classes, cross_table
from imbalance_plugin.split.gaps import label_time, require_gap_fits
from imbalance_plugin.split.groups import GroupValues
from imbalance_plugin.split.moments import converted, kind_of
from imbalance_plugin.split.request import SplitRequest
from imbalance_plugin.split.rules import Reader, lacks_id
from imbalance_plugin.split.sizes import CrossTable
from imbalance_plugin.table.hashing import hashed
from imbalance_plugin.table.names import column, series, unused_name
from imbalance_plugin.table.ranks import count_reached, from_ordinals, ordinals, values_at
from imbalance_plugin.table.table import FrameTable, Table, merged
from imbalance_plugin.table.time_units import nanoseconds_in_tick

_DELAY_ADVICE = (
    "A column or an expression in gap= must give the moment at which each row's label became "
    "known. If you have a delay, add it to the row's time."
)


@dataclass(frozen=True, eq=False)
class LabelTimes:
    """When each row's label became known. A window trains only on labels known before its start."""

    column: pl.Expr
    """What ``gap`` gives, under the name that ``axis`` reads."""
    axis: TimeAxis
    starts: Words
    """The windows' starts, on that axis."""

    def of(self, batch: pl.DataFrame) -> pl.Series:
        """Return the times, with null for a label that is not known yet."""
        times = self.axis.of(batch.with_columns(self.column))
        if self.axis.unit is not None:  # Among dates that are stored as numbers, 0 means "none".
            return times.set(times.to_physical() <= 0, None)
        return times.fill_nan(None) if times.dtype.is_float() else times

    def stages(self, batch: pl.DataFrame) -> Ints:
        """Count the windows that start too early to train on each label."""
        times = self.of(batch)
        stages = np.full(batch.height, len(self.starts), np.int32)
        is_known = times.is_not_null().to_numpy()
        stages[is_known] = count_reached(self.starts, ordinals(times.drop_nulls()))
        return stages


@dataclass(frozen=True)
class ByTime:
    """Each window is a part. Folds have one window more, the first, which is only trained on."""

    time: TimeAxis
    is_folds: bool
    starts: Words
    """The first time of each window but the first."""
    stops: Words
    """Each start less the gap. What a window is tested against lies before its stop."""
    label_times: LabelTimes | None = None
    first_stages: GroupValues | None = None

    def reader(self) -> Reader:
        return lambda batch: self.place(batch)[0]

    def place(self, batch: pl.DataFrame) -> tuple[Ints, Mask]:
        """Return each row's part, and whether it was left out for its group."""
        windows = count_reached(self.starts, _times(self.time, batch)).astype(np.int32)
        if self.is_folds:
            left_out = len(self.starts)
            parts = np.where(windows == 0, left_out, windows - 1)
        else:
            left_out = len(self.starts) + 1
            parts = self.stages(batch)
        is_known = np.zeros(batch.height, bool)
        if self.first_stages is not None:
            tested = ~lacks_id(batch, self.first_stages.group) & (parts != left_out)
            is_known[tested] = self.first_stages.look_up(batch.filter(tested)) < windows[tested]
        return np.where(is_known, left_out, parts), is_known

    def stages(self, batch: pl.DataFrame) -> Ints:
        """Return the first fold that trains on each row. In a split, return its part by time."""
        times = _times(self.time, batch)
        stages = count_reached(self.stops, times).astype(np.int32)
        if self.label_times is not None:
            stages = np.maximum(stages, self.label_times.stages(batch))
        if self.is_folds:
            return stages
        return np.where(stages == count_reached(self.starts, times), stages, len(self.starts) + 1)


def by_time(
    table: Table, request: SplitRequest, classes: Classes
) -> tuple[ByTime, CrossTable, CrossTable]:
    """Return the rule, and the rows of each stratum in each part and in each training fold."""
    assert request.time is not None
    time, sizes = time_axis(table, request.time), request.sizes
    if nulls := sum(table.map_batches(functools.partial(_count_nulls, time))):
        raise ImbalanceError(
            f"time: column {time.name!r} is null in {counted(nulls)}, which are neither before "
            "nor after a cut. Fill or drop them first."
        )
    is_folds = sizes.kind == "folds"
    if request.at is not None:
        starts = _start_at(table, time, request.at)
    else:
        windows = len(sizes) + is_folds
        wanted = replace(sizes, names=("",) * windows, shares=(Fraction(1, windows),) * windows)
        starts = _starts(table, time, (wanted if is_folds else sizes).totals(classes.rows))
    if (known_at := label_time(request.gap)) is None:
        rule = ByTime(time, is_folds, starts, _less_gap(starts, request, time))
    else:
        rule = ByTime(time, is_folds, starts, starts, _label_times(table, known_at, time, starts))
        _check_label_times(table, rule, request)
    if request.group:
        tables = table.map_batches(functools.partial(_first_stages, rule, request))
        hashes, stages = (c.to_numpy() for c in merged(tables, pl.col("stage").min()))
        rule = replace(rule, first_stages=GroupValues(request.group, 0, hashes, stages))

    summaries = table.map_batches(functools.partial(_count, rule, classes, len(sizes)))
    placed, known, stages = functools.reduce(np.add, summaries)[:, :, :-1]
    trained = stages.cumsum(axis=1) if is_folds else placed[:, :0]
    _refuse_empty(request, placed, known, trained)
    if dropped := int(known.sum()):
        request.caller.warn(
            "rows_left_out",
            f"Left out {counted(dropped)} whose {', '.join(map(repr, request.group))} was seen "
            "earlier, in training, so that only new groups are tested. To test on returning "
            "groups too, leave out group=.",
        )
    return rule, placed, trained


def _starts(table: Table, time: TimeAxis, totals: list[int]) -> Words:
    """Cut just before or just after the timestamp at each wanted rank, whichever is nearer."""
    rows, measure = sum(totals), functools.partial(_times, time)
    if rows < len(totals):
        _too_few_times(time, len(totals))
    ranks = np.cumsum(totals[:-1])
    found = np.unique(values_at(table, measure, rows, ranks.clip(max=rows - 1)))
    counts = functools.reduce(np.add, table.map_batches(functools.partial(_around, time, found)))
    options = np.setdiff1d(counts.cumsum(), [0, rows]).tolist()
    if len(options) < len(ranks):
        _too_few_times(time, len(totals))
    cuts = []
    for later, rank in zip(reversed(range(len(ranks))), ranks, strict=True):
        nearest = int(np.abs(np.array(options[: len(options) - later]) - rank).argmin())
        cuts.append(options[nearest])
        options = options[nearest + 1 :]
    return values_at(table, measure, rows, cuts)


def _start_at(table: Table, time: TimeAxis, at: object) -> Words:
    """Convert ``at`` to the first time of test, and require rows on both sides of it."""
    unfit = ImbalanceError(
        f"at= must be one moment like those in column {time.name!r}, which holds "
        f"{kind_of(time.dtype)}; got {at!r}. Write a date as text with the year first, as in "
        "'2025-03-05'."
    )
    try:
        given = pl.DataFrame({"at": np.array([at]) if isinstance(at, np.generic) else [at]})
        axis = _axis_like(time, FrameTable(given), "at", "at")
    except (ImbalanceError, TypeError, ValueError) as error:
        raise unfit from error
    if kind_of(axis.dtype) != kind_of(time.dtype) or _count_nulls(axis, given):
        raise unfit
    start = converted(axis.of(given), axis, time, round_up=True)
    before, *others = sum(table.map_batches(functools.partial(_around, time, start)), np.zeros(3))
    if not (before and any(others)):
        part, place = ("test", "at or after") if before else ("train", "before")
        raise ImbalanceError(
            f"Part {part!r} would be empty, since no row of {time.name!r} lies {place} at={at!r}."
        )
    return start


def _axis_like(time: TimeAxis, table: Table, name: str, option: str) -> TimeAxis:
    """Read a column to compare with ``time``. If that holds plain numbers, so does this one."""
    if time.dtype.is_numeric():
        return TimeAxis(name, column(name), table.schema[name])
    return time_axis(table, name, option)


def _label_times(table: Table, known_at: pl.Expr, time: TimeAxis, starts: Words) -> LabelTimes:
    # A plain column keeps its name, so that a message about its text can quote it.
    is_column = known_at.meta.is_column_selection()
    names = table.schema.to_frame().select(known_at).columns
    name = names[0] if is_column else unused_name("gap", table.schema)
    known_at = known_at.alias(name)
    axis = _axis_like(time, table.with_columns([known_at]), name, "gap")
    if kind_of(axis.dtype) != kind_of(time.dtype):
        raise ImbalanceError(
            f"gap= gives {kind_of(axis.dtype) or axis.dtype}, but column {time.name!r} holds "
            f"{kind_of(time.dtype)}. {_DELAY_ADVICE}"
        )
    # A label that has only a day may have arrived at the end of that day.
    round_up = axis.dtype != pl.Date
    moments = from_ordinals(starts, time.dtype)
    return LabelTimes(known_at, axis, converted(moments, time, axis, round_up=round_up))


def _check_label_times(table: Table, rule: ByTime, request: SplitRequest) -> None:
    counts = table.map_batches(functools.partial(_count_label_times, rule, request.targets[0]))
    unknown, early, dated = np.sum(list(counts), axis=0).tolist()
    if 2 * early > dated:
        raise ImbalanceError(
            f"gap= is less than {rule.time.name!r} in {counted(early)}, so it seems to be a delay. "
            f"{_DELAY_ADVICE}"
        )
    if unknown:
        request.caller.warn(
            "rows_left_out",
            f"gap= is null in {counted(unknown)} with a label. Such a label counts as not known "
            "yet, so no model trains on it. If a label is settled once some time has passed, give "
            "that moment with fill_null.",
        )


def _count_label_times(rule: ByTime, target: str, batch: pl.DataFrame) -> tuple[int, int, int]:
    """Count the missing label times that matter, those before their row's time, and all known.

    A missing time matters if the row has a label and could otherwise be trained on.
    """
    assert rule.label_times is not None
    known_at = rule.label_times.of(batch)
    unknown = (known_at.is_null() & series(batch, target).is_not_null()).to_numpy()
    unknown = unknown & (_times(rule.time, batch) < rule.starts[-1])
    early = 0
    if known_at.dtype.is_numeric():
        # Only a numeric column can be a delay that was mistaken for a time.
        early = int((known_at.cast(pl.Float64) < rule.time.of(batch).cast(pl.Float64)).sum())
    return int(unknown.sum()), early, known_at.count()


def _less_gap(starts: Words, request: SplitRequest, time: TimeAxis) -> Words:
    assert not isinstance(request.gap, pl.Expr)
    if (gap := time.duration(request.gap)) is None:
        return starts
    require_gap_fits(gap, time.name, request.schema[time.name], time.dtype)
    times = from_ordinals(starts, time.dtype)
    if times.dtype.is_float():
        return ordinals(times - gap)
    if isinstance(gap, str):
        if times.dtype == pl.Date:
            # Subtracting part of a day must not round a date down to the day before.
            moments = times.cast(pl.Datetime).dt.offset_by(f"-{gap}")
            return ordinals((moments - timedelta(microseconds=1)).cast(pl.Date)) + 1
        return ordinals(times.dt.offset_by(f"-{gap}"))
    if isinstance(gap, timedelta):
        gap = gap // timedelta(microseconds=1) * 1000 // nanoseconds_in_tick(times.dtype)
    return np.array([max(0, start - int(gap)) for start in starts.tolist()], np.uint64)


def _refuse_empty(
    request: SplitRequest, placed: CrossTable, known: CrossTable, trained: CrossTable
) -> None:
    names = request.sizes.names
    if label_time(request.gap) is None:
        too_wide = f"The gap of {request.gap} covers all of its time. Pass a smaller gap=."
    else:
        too_wide = "By gap=, none of its labels was known before the rows that follow it began."
    if trained.size and not trained[:, 0].any():
        raise ImbalanceError(f"The training part of {names[0]} would be empty. {too_wide}")
    for name, rows, dropped in zip(names, placed.sum(axis=0), known.sum(axis=0), strict=True):
        if not rows:
            all_known = (
                f"Each of its {counted(int(dropped))} has a group that was seen earlier. Split "
                "by time alone, or by group alone."
            )
            raise ImbalanceError(
                f"Part {name!r} would be empty. {all_known if dropped else too_wide}"
            )


def _too_few_times(time: TimeAxis, windows: int) -> NoReturn:
    raise ImbalanceError(
        f"time: column {time.name!r} has too few different values to fill {windows} windows of "
        "about the wanted size, so a part would be empty: rows with the same time are never "
        "parted. Ask for fewer parts, or use a finer time."
    )


def _times(time: TimeAxis, batch: pl.DataFrame) -> Words:
    return ordinals(time.of(batch))


def _count_nulls(time: TimeAxis, batch: pl.DataFrame) -> int:
    times = time.of(batch)
    return (times.fill_nan(None) if times.dtype.is_float() else times).null_count()


def _around(time: TimeAxis, marks: Words, batch: pl.DataFrame) -> Ints:
    """Count the times before the first mark, at it, between it and the next, and so on."""
    times = _times(time, batch)
    places = marks.searchsorted(times) + marks.searchsorted(times, side="right")
    return np.bincount(places, minlength=2 * len(marks) + 1)


def _first_stages(rule: ByTime, request: SplitRequest, batch: pl.DataFrame) -> pl.DataFrame:
    rows = pl.DataFrame({"group": hashed(batch, request.group, 0), "stage": rule.stages(batch)})
    return rows.group_by("group").min()


def _count(rule: ByTime, classes: Classes, parts: int, batch: pl.DataFrame) -> CrossTable:
    """Count each stratum's rows by part, its dropped rows by part, and its rows by stage.

    A row is dropped from a part if its group already has a row in an earlier one.
    """
    codes, shape = classes.codes(batch), (len(classes.strata), parts + 1)
    placed, is_known = rule.place(batch)
    by_time_alone, _ = replace(rule, first_stages=None).place(batch)
    known = cross_table(codes[is_known], by_time_alone[is_known], shape)
    stages = cross_table(codes, rule.stages(batch), shape)
    return np.stack([cross_table(codes, placed, shape), known, stages])
