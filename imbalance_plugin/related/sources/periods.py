"""Rows that are close in time, as the readings of a sensor or overlapping windows are.

A model can look a row's label up in its neighbors if both the label and the features change slowly.
The remedy is blocked cross-validation: whole periods, each much longer than the autocorrelation
lasts (Roberts and others, 2017).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from datetime import timedelta

import numpy as np
import polars as pl

from imbalance_plugin.arrays import Array, Floats
from imbalance_plugin.columns.schema.times import as_datetime
from imbalance_plugin.related.grouping import Grouping
from imbalance_plugin.related.samples import CodedSample, comparable_values
from imbalance_plugin.related.sources.base import Context, GroupSource, Proposal
from imbalance_plugin.settings import FEW_ROWS
from imbalance_plugin.table.names import column
from imbalance_plugin.table.time_units import DAY, HOUR

# Neighbors must correlate this well, in the label and in two features. Episodes and moving windows
# give 0.8 or more, and a label that is drawn from a seasonal rate seldom reaches 0.3.
_ALIKE, _ALIKE_FEATURES = 0.5, 2
# Judgements: the *memory* is the lag at which the autocorrelation has fallen to a quarter of its
# first value. A memory of over a tenth of the rows is a trend, which new rows will show too.
_FADED, _LONGEST_MEMORY = 0.25, 0.1
# Only rows near the edge of a period have neighbors in another part. With periods this many times
# as long as the memory, those inflate the ROC AUC of noise by about 0.02.
_MEMORIES_A_PERIOD = 16
# A judgement: periods are shortened until there are this many, so that a split has enough to
# divide.
_FEWEST_PERIODS = 8
_MOST_AXES, _MOST_FEATURES = 3, 64  # These only bound the time.


class RunsInTime(GroupSource):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._axes = [(name, self._samples(name)) for name in self._time_columns()[:_MOST_AXES]]

    def _time_columns(self) -> list[str]:
        """Return the times that hardly repeat, and then the whole numbers that never do."""
        sample, forms = self.context.sampler.uniform, self.context.time_forms
        levels = dict(zip(sample.names, sample.levels, strict=True))
        times = [n for n in forms if forms[n] not in ("ambiguous text", "time of day")]
        counters = [n for n in levels if n not in forms and self.context.schema[n].is_integer()]
        return [name for name in times if 2 * levels[name] > len(sample)] + [
            name for name in counters if levels[name] == len(sample)
        ]

    def _samples(self, name: str) -> list[Callable[[], CodedSample]]:
        """Request a uniform sample for long memories, and one span of time for short ones."""
        sampler = self.context.sampler
        uniform = sampler.uniform
        if uniform.share == 1:
            return [lambda: uniform]
        values = comparable_values(self.context.schema, name)
        ends = [0.5 - uniform.share / 4, 0.5 + uniform.share / 4]
        known = uniform.rows.select(values.drop_nulls().sort()).to_series()
        first, last = (pl.lit(known[[int(end * len(known))]]).first() for end in ends)
        return [lambda: uniform, sampler.where(values.is_between(first, last), uniform.share)]

    def proposals(self) -> Iterator[Proposal]:
        for name, samples in self._axes:
            if found := next(
                filter(None, (self._proposal(name, draw()) for draw in samples)), None
            ):
                yield found
                return

    def _proposal(self, name: str, sample: CodedSample) -> Proposal | None:
        axis = self._axis(name)
        times = sample.rows.select(axis).to_series().to_numpy()
        order = times.argsort(kind="stable")
        order = order[np.isfinite(times[order])]
        if len(order) < 2 * FEW_ROWS or (memory := _label_memory(sample.classes[order])) is None:
            return None
        if len(alike := _slow_features(sample, name, order)) < _ALIKE_FEATURES:
            return None

        in_order = times[order]
        every_time = self.context.sampler.uniform.rows.select(axis.drop_nans().drop_nulls())
        low, high = np.quantile(every_time.to_series().to_numpy(), [0.01, 0.99])
        wanted = _MEMORIES_A_PERIOD * np.median(in_order[memory:] - in_order[:-memory])
        if not (longest := min(wanted, (high - low) / _FEWEST_PERIODS)) > 0:
            return None
        # Powers of two keep days whole, and keep the periods the same as new rows arrive.
        unit = DAY if name in self.context.time_forms else 1
        length = unit * 2.0 ** math.floor(math.log2(longest / unit))
        span = _as_duration(length) if unit == DAY else f"{length:,.0f}"
        shared, noun = f"are close in {name!r}", f"period of {span}"
        key = (axis // length).cast(pl.Int64, strict=False)
        grouping = Grouping(name, "period", key, shared, noun, is_ordered=True)
        neighbors = np.full(len(sample), -1)
        neighbors[order] = np.arange(len(order)) // 2
        evidence = [f"{alike[0]!r} and {alike[1]!r} change slowly too"]
        return Proposal(grouping, sample, neighbors, lambda *_: evidence)

    def _axis(self, name: str) -> pl.Expr:
        """Select a time as local seconds since 1970, or a counter as it is."""
        dtype = self.context.schema[name]
        if name not in self.context.time_forms:
            return column(name).cast(pl.Float64)
        moments = column(name) if dtype.is_temporal() else as_datetime(name, dtype)
        if getattr(dtype, "time_zone", None):
            moments = moments.dt.replace_time_zone(None)
        return moments.dt.epoch("us") / 1e6


def _label_memory(classes: Array) -> int | None:
    by_chance = float(np.square(np.bincount(classes) / len(classes)).sum())

    def correlations(lag: int) -> Floats:
        same = np.mean(classes[lag:] == classes[:-lag], keepdims=True)
        return np.asarray((same - by_chance) / max(1 - by_chance, 1e-12))

    return int(_memories(correlations, len(classes))[0]) or None


def _slow_features(sample: CodedSample, time: str, order: Array) -> list[str]:
    columns = np.flatnonzero(sample.is_number & (np.array(sample.names) != time))[:_MOST_FEATURES]
    ranks = sample.ranks.take(order, axis=0).T[columns].astype(np.float64) / len(sample)
    ranks -= ranks.mean(axis=1, keepdims=True)
    variances = np.maximum(np.square(ranks).mean(axis=1), 1e-12)

    def correlations(lag: int) -> Floats:
        return np.asarray((ranks[:, lag:] * ranks[:, :-lag]).mean(axis=1) / variances)

    return [sample.names[at] for at in columns[_memories(correlations, len(order)) > 0]]


def _memories(correlations: Callable[[int], Floats], rows: int) -> Array:
    """Return the lag at which each autocorrelation has faded, or 0 if it is weak or never fades."""
    first, lag = correlations(1), 2
    memories, is_open = np.zeros(len(first), int), first >= _ALIKE
    while is_open.any() and lag <= _LONGEST_MEMORY * rows:
        has_faded = is_open & (correlations(lag) <= _FADED * first)
        memories[has_faded], is_open = lag, is_open & ~has_faded
        lag = math.ceil(lag * 1.5)
    return memories


def _as_duration(seconds: float) -> str:
    if seconds >= DAY:
        return "one day" if seconds == DAY else f"{seconds / DAY:,.0f} days"
    return f"{seconds / HOUR:g} hours" if seconds >= HOUR else str(timedelta(seconds=seconds))
